import numpy as np
import pytest

from medagentrx import InputError
from medagentrx.outcomes.trial import Training
from tests.criteria.validators.judging import column, labels, rules, with_auroc

Y = labels()
NOISE = np.random.default_rng(0).normal(size=2000)


def judge(values, y=Y, task="binary", **settings):
    (proxy,) = rules("honest_eval.label_proxy", task, **settings).look.label_free
    features = {"age": NOISE[: len(y)], "Suspect": column(values)}
    return proxy.judge(Training(len(y), features=features, y=y))


@pytest.mark.parametrize(
    ("area", "expected"), [(0.849, "INFO"), (0.85, "MEDIUM"), (0.949, "MEDIUM"), (0.95, "BLOCKER")]
)
def test_severity_on_each_side_of_each_cut(area, expected):
    # The non-events lie below all the events but the last few, which tie with them.
    finding = judge(np.arange(2000) < round((2 * area - 1) * 1000))
    assert finding.figures["features"][0] == {"name": "Suspect", "strength": area}
    assert finding.severity == expected


@pytest.mark.parametrize(
    "values",
    [
        Y,
        -Y + NOISE / 10,
        np.where(Y == 1, "died", "home"),
        np.where(Y == 1, np.nan, NOISE),
        np.where(Y == 1, 0, NOISE),
        with_auroc(0.5),
        ["ICU" if event else None for event in Y],
    ],
    ids=["copy", "reversed", "text", "missing", "zero", "both extremes", "missing text"],
)
def test_a_copy_is_found_however_it_is_coded(values):
    finding = judge(values)
    assert finding.severity == "BLOCKER"
    assert "`Suspect`" in finding.summary


@pytest.mark.parametrize("values", [[f"id{i}" for i in range(2000)], np.ones(2000), np.full(2000, np.nan)])
def test_ids_and_constants_are_no_proxies(values):
    assert judge(values).figures["features"][0]["strength"] < 0.55


def test_a_copy_of_a_rare_label_is_found():
    rare = (np.arange(2000) < 10).astype(float)
    assert judge(rare, rare).severity == "BLOCKER"


def test_the_plan_can_allow_a_feature():
    assert judge(Y, allow=["suspect"]).severity == "INFO"


def test_a_regression_label_in_other_units_is_found():
    y = np.random.default_rng(1).normal(size=2000)
    assert judge(np.exp(y), y, "regression").severity == "BLOCKER"
    assert judge(y + NOISE, y, "regression").severity == "INFO"


def test_it_is_blind_to_a_label_that_takes_two_features_to_rebuild():
    assert judge(NOISE + Y / 100).severity == "INFO"


def test_too_few_events_are_refused_not_guessed_at():
    with pytest.raises(InputError, match="needs 5 training rows"):
        judge(NOISE, (np.arange(2000) < 4).astype(float))
