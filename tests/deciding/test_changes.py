"""Whoever signs a revision sees all that it changes."""

import yaml

from medagentrx.explanation.changes import changes_between
from medagentrx.plan.loader import load_plan, parse_plan
from medagentrx.protocol.records import Adoption
from medagentrx.study.plan_file import put_in_place
from tests.deciding.ward import TABLE
from tests.support import AUROC, plan_for

BRIER = AUROC | {"metric": "brier"}


def plan(**changes):
    return parse_plan(yaml.safe_dump(plan_for(TABLE, **changes)).encode(), "plan")


def test_stricter_and_neutral_changes_are_shown_too_after_the_looser_ones():
    new = plan(
        looks=10, criteria=[AUROC | {"margin": 0.1}], plan={"id": "TEST", "revision": 2, "device": "X"}
    )
    found = changes_between(plan(), new)
    assert (found[0].key, found[0].was, found[0].now) == ("performance.criteria[0].margin", "0.02", "0.1")
    assert {each.key: each.looser for each in found} == {
        "performance.criteria[0].margin": True,
        "data_management.locked_test_set.max_evaluations": False,
        "plan.device": False,
    }
    assert all(each.meaning for each in found)


def test_a_criterion_that_is_dropped_is_shown():
    [found] = changes_between(plan(criteria=[AUROC, BRIER]), plan())
    assert found.looser and "brier" in found.was and "brier" not in found.now


def test_a_file_with_edits_of_its_own_is_left_alone(tmp_path):
    old, new = (Adoption("TEST", 1, each.digest, each.source.decode()) for each in (plan(), plan(looks=9)))
    (path := tmp_path / "plan.yaml").write_bytes(plan(looks=5).source)
    assert "left alone" in next(put_in_place(path, old, new))
    assert load_plan(path).digest == plan(looks=5).digest
