"""The keys of `deployment_qc`."""

import pytest

from medagentrx import PlanError
from medagentrx.plan.loader import plan_schema
from medagentrx.plan.monitoring import Monitoring
from tests.plan.plans import rules_with


def plan_with(section):
    return rules_with(top={"deployment_qc": section}).plan


@pytest.mark.parametrize("section", [None, {}, {"cusum_charts": {}}])
def test_the_defaults_are_the_schemas_and_bring_no_notice(section):
    keys = plan_schema()["properties"]["deployment_qc"]["properties"]["cusum_charts"]["properties"]
    stated = {name: each.get("default", tuple(keys["watch"]["items"]["enum"])) for name, each in keys.items()}
    plan = plan_with(section)
    assert (Monitoring.of(plan.values), plan.notices) == (Monitoring(**stated), ())


def test_an_older_plan_loads_and_is_told_which_keys_do_nothing():
    plan = plan_with({"margin": "2 SD", "rules": ["1_3s"], "cusum_charts": {"watch": ["below_expected"]}})
    assert Monitoring.of(plan.values) == Monitoring(watch=("below_expected",))
    assert "`margin`, `rules` are accepted but not enforced" in plan.notices[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"tolerence": 0.1}, "Did you mean `tolerance`"), ({"false_alarm_rate": 5}, "at most 0.5")],
)
def test_a_mistake_in_the_keys_that_act_is_refused(keys, message):
    with pytest.raises(PlanError, match=message):
        plan_with({"cusum_charts": keys})
