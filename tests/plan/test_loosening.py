"""Each key, moved both ways."""

from pathlib import Path

import pytest
import yaml

from medagentrx.plan.loader import load_plan, parse_plan, plan_schema
from medagentrx.plan.loosening import NEUTRAL, RULES, loosenings
from tests.plan.plans import MINIMAL, NON_INFERIOR

PLANS = sorted((Path(__file__).parents[2] / "plans").glob("*.yaml"))
A, B, C, D = (letter * 64 for letter in "abcd")
CRITERIA, CHARTS = "performance.criteria", "deployment_qc.cusum_charts"
LOCKED, RELEASE = "data_management.locked_test_set", "data_management.release_test_set"
SEALED = {RELEASE: {"sha256": B, "max_evaluations": 2}}
SUBGROUPS = {"performance.subgroups": {"by": ["sex"], "max_drop": 0.05}}
SCREENED = SUBGROUPS | {"performance.subgroups.on_insufficient": "screen"}
MODEL = {"model": {"inputs": ["age", "sex"]}}
PEOPLE = {"approvals.approvers": {"Clinical lead": A, "Quality lead": B}}
SLOPE = {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.2]}
SENSITIVITY = NON_INFERIOR | {"metric": "sensitivity_at_threshold"}
PROXY = {"validator": "honest_eval.label_proxy", "threshold": 0.95}
ADULT, ICU = {"field": "age", "op": "ge", "value": 18}, {"field": "unit", "op": "in", "value": ["ICU"]}
LABELS = {"task": "multilabel", "outcome": {"labels": ["a", "b"]}}


def plan(changes):
    """The smallest plan, with values put at dotted keys. None leaves a key out."""
    values = yaml.safe_load(MINIMAL)
    for key, value in changes.items():
        if value is not None:
            *parents, last = key.split(".")
            section = values
            for parent in parents:
                section = section.setdefault(parent, {})
            section[last] = yaml.safe_load(yaml.safe_dump(value))
    return parse_plan(yaml.safe_dump(values).encode(), "plan.yaml")


def found(old, new):
    return [(each.key, each.acceptance) for each in loosenings(plan(old), plan(new))]


def keys_of(schema, path="", seen=()):
    """The dotted path of every key that holds a value, or that may hold keys of the user's own."""
    if "$ref" in schema:
        if (name := schema["$ref"].rpartition("/")[2]) in seen:
            return {path}
        return keys_of(plan_schema()["$defs"][name], path, (*seen, name))
    inner = [schema[word] for word in ("items", "then", "else") if word in schema]
    keys = {key for each in inner for key in keys_of(each, path, seen)}
    for name, each in schema.get("properties", {}).items():
        keys |= keys_of(each, f"{path}.{name}".lstrip("."), seen)
    return keys | {path} if not keys or schema.get("additionalProperties") is True else keys


def test_every_key_of_the_schema_is_classified():
    """A new key needs a rule in `plan/loosening.py`, and a row below."""
    assert keys_of(plan_schema()) == {*RULES, *NEUTRAL}


@pytest.mark.parametrize("path", PLANS, ids=lambda path: path.name)
def test_a_plan_is_no_looser_than_itself_and_is_not_tied_with_another(path):
    own = load_plan(path)
    assert loosenings(own, load_plan(path)) == ()
    other = load_plan(PLANS[PLANS.index(path) - 1])
    assert loosenings(own, other) or loosenings(other, own)


def one(**changes):
    return [NON_INFERIOR | changes]


def modified(**changes):
    return [{"id": "M1", "type": "retrain_same_architecture", "automatic": True} | changes]


ONE_WAY = [
    # key, the stricter value, the looser value, acceptance, the rest of the plan
    (CRITERIA, one(), one(margin=0.2), True, {}),
    (CRITERIA, one(test="superiority", margin=0.01), one(margin=0.001), True, {}),
    (CRITERIA, one(test="superiority", margin=0.02), one(test="superiority", margin=0.01), True, {}),
    (CRITERIA, one(vs=["previous", "best"]), one(), True, {}),
    (CRITERIA, [SLOPE, NON_INFERIOR], one(), True, {}),
    (CRITERIA, [SLOPE], [SLOPE | {"bounds": [0.8, 1.3]}], True, {}),
    (CRITERIA, [SLOPE], [SLOPE | {"bounds": [0.7, 1.2]}], True, {}),
    (CRITERIA, [SLOPE | {"test": "equivalence"}], [SLOPE], True, {}),
    (CRITERIA, *([{"metric": "auroc", "test": "at_least", "value": v}] for v in (0.8, 0.7)), True, {}),
    (CRITERIA, *([{"metric": "brier", "test": "at_most", "value": v}] for v in (0.1, 0.2)), True, {}),
    (CRITERIA, *([SENSITIVITY | {"at_thresholds": t}] for t in ([0.1, 0.2], [0.2])), True, {}),
    (CRITERIA, one(), one(endpoints=["a"]), True, LABELS),
    (CRITERIA, one(), one(endpoints=["a"]), True, {"task": "multilabel"}),
    (CRITERIA, [PROXY | {"fail_at": "low"}], [PROXY], True, {}),
    ("performance.cumulative_drift", {"metric": "auroc", "max_drop_vs_anchor": 0.03}, None, True, {}),
    ("performance.subgroups", SUBGROUPS["performance.subgroups"], None, True, {}),
    ("performance.subgroups.by", ["site", "sex"], ["sex"], True, SUBGROUPS),
    ("performance.subgroups.max_drop", 0.04, 0.05, True, SUBGROUPS),
    ("performance.subgroups.min_events", None, 10, True, SUBGROUPS),
    ("performance.subgroups.min_events", None, 500, True, SCREENED),
    ("performance.subgroups.on_insufficient", None, "screen", True, SUBGROUPS),
    ("performance.subgroups.screen_low_power", None, True, True, SCREENED),
    ("performance.subgroups.vs", ["previous", "anchor"], None, True, SUBGROUPS),
    ("performance.max_shift", 0.15, 0.3, True, {}),
    ("performance.max_shift", 0.15, None, True, {}),
    ("data_management.sites", "site", None, True, {}),
    ("performance.subgroups.multiplicity", "holm", None, True, SUBGROUPS),
    ("performance.gate", "strict", "relaxed", True, {}),
    ("performance.gate", "relaxed", None, True, {}),
    ("performance.max_gain", 0.1, 0.2, True, {}),
    ("performance.max_gain", 0.1, None, True, {}),
    ("performance.alpha_total", 0.025, 0.05, True, {}),
    ("performance.supervised_refits", True, None, True, {}),
    ("performance.operating_threshold", 0.2, None, True, {}),
    ("performance.power", {"min_power": 0.8}, None, False, {}),
    ("data_management.cluster_by", "patient", None, True, {}),
    ("data_management.clusters_are", None, "sites", True, {"data_management.cluster_by": "site"}),
    ("data_management.forbid_overlap_on", ["patient"], None, True, {}),
    ("data_management.also_named", {"y_true": "died"}, None, True, {}),
    ("data_management.secondary_holdout", {"sha256": C}, None, True, {}),
    ("data_management.training_inclusion", ADULT, None, True, {}),
    ("data_management.training_inclusion", ADULT, ADULT | {"value": 16}, True, {}),
    ("data_management.training_inclusion", {"all": [ICU, ADULT]}, ADULT, True, {}),
    ("data_management.training_inclusion", ADULT, {"any": [ICU, ADULT]}, True, {}),
    ("data_management.training_inclusion", ICU, ICU | {"value": ["ICU", "ED"]}, True, {}),
    (
        "data_management.training_inclusion",
        *(ICU | {"op": "not_in", "value": v} for v in ([1, 2], [1])),
        True,
        {},
    ),
    (
        "data_management.training_inclusion",
        *(ADULT | {"op": "between", "value": [1, v]} for v in (8, 9)),
        True,
        {},
    ),
    ("anchor_predictions_sha256", A, None, True, {}),
    ("model.current", {"sha256": A}, None, True, MODEL),
    (f"{LOCKED}.max_evaluations", 20, 21, False, {}),
    (f"{LOCKED}.reserved_for_checks", 2, None, False, {}),
    (f"{RELEASE}.max_evaluations", 2, 3, False, SEALED),
    ("max_updates", 2, 3, False, {"performance.checks_a_year": 4}),
    ("update_frequency", {"max_per": "year", "count": 2}, None, False, {}),
    ("update_frequency", {"max_per": "year", "count": 2}, {"max_per": "quarter", "count": 2}, False, {}),
    ("modifications", modified(), modified() + modified(id="M2"), False, {}),
    ("modifications", modified(automatic=False), modified(), False, {}),
    ("modifications", modified(scope="local"), modified(), False, {}),
    ("model", None, MODEL["model"], False, {}),
    ("model.inputs", ["age"], ["age", "sex"], False, MODEL | {"model.current": {"sha256": A}}),
    ("model.outputs", ["a", "b"], None, True, MODEL),
    ("model.required", True, None, False, MODEL),
    ("model.limits", {"seconds": 60}, None, False, MODEL),
    ("model.limits", {"memory": "900MB"}, {"memory": "1GB"}, False, MODEL),
    ("guard.modes", ["thresholdout"], None, False, {}),
    ("guard.noise_scale", 1, 0.5, False, {}),
    ("guard.threshold", 2, None, False, {}),
    ("guard.max_preflights", 0, None, False, {}),
    ("approvals.release", 2, 1, False, PEOPLE | {"approvals.loosening": 1}),
    ("approvals.loosening", None, 0, False, PEOPLE | {"approvals.release": 1}),
    ("approvals.approvers", {"Clinical lead": A}, None, False, {"approvals.loosening": 0}),
    ("approvals.approvers", {"clinical-lead": A.upper()}, PEOPLE["approvals.approvers"], False, {}),
    ("update_procedures.require_model_card_update", True, None, False, {}),
    (
        "update_procedures.model_card_fields",
        ["a"],
        None,
        False,
        {"update_procedures.require_model_card_update": True},
    ),
    ("plan.intended_use_sha256", A, None, False, {}),
    ("ledger_signing_key_sha256", A, None, False, {}),
    ("deployment_qc", {"rules": ["1_3s"]}, None, False, {}),
    (f"{CHARTS}.false_alarm_rate", None, 0.01, False, {}),
    (f"{CHARTS}.tolerance", None, 0.5, False, {}),
    (f"{CHARTS}.margin", None, 0.01, False, {}),
    (f"{CHARTS}.watch", None, ["above_expected"], False, {}),
]


@pytest.mark.parametrize(("key", "strict", "lax", "acceptance", "rest"), ONE_WAY)
def test_a_loosening_is_found_and_its_reverse_is_none(key, strict, lax, acceptance, rest):
    ((named, bears),) = found(rest | {key: strict}, rest | {key: lax})
    assert named.startswith(key) and bears == acceptance
    assert found(rest | {key: lax}, rest | {key: strict}) == []


def test_dropping_the_approvers_also_drops_their_say_over_looser_plans():
    assert found(PEOPLE, {}) == [("approvals.approvers", False), ("approvals.loosening", False)]


EITHER_WAY = [
    (CRITERIA, one(), one(vs=["anchor"]), True, {}),
    (CRITERIA, one(), one(metric="brier"), True, {}),
    (CRITERIA, one(), one(average="macro"), True, LABELS),
    (CRITERIA, one(average="macro"), one(average="macro", endpoints=["a"]), True, LABELS),
    (CRITERIA, *(one(metric="ppv_at_rate", rate=rate) for rate in (0.1, 0.2)), True, {}),
    (CRITERIA, [PROXY], [PROXY | {"threshold": 0.9}], True, {}),
    ("performance.operating_threshold", 0.2, 0.3, True, {CRITERIA: [SENSITIVITY]}),
    ("performance.subgroups.metric", None, "brier", True, SUBGROUPS),
    ("performance.clip_scores", None, 0.1, True, {CRITERIA: one(metric="log_loss")}),
    ("performance.max_error", None, 0.001, True, {"task": "regression", CRITERIA: one(metric="mse")}),
    ("performance.se_floor", True, "adaptive", True, {}),
    ("performance.alpha_spending", None, "alpha_investing", True, {}),
    ("performance.checks_a_year", None, 4, True, SEALED),
    ("performance.checks_a_year", 2, 4, True, {}),
    ("performance.release_rows", None, "fresh", True, SEALED),
    ("performance.accrual", None, {"max_events": 600}, True, SEALED),
    ("performance.accrual.spending", None, "pocock", True, {"performance.accrual.max_events": 600}),
    ("data_management.cluster_by", "patient", "site", True, {}),
    ("data_management.weight_by", None, "w", True, {}),
    ("data_management.event_label", None, "Alive", True, {}),
    ("data_management.columns", None, {"Sex": "code"}, True, SUBGROUPS),
    ("data_management.columns", None, {"any": "code"}, True, {CRITERIA: [PROXY]}),
    ("data_management.also_named", None, {"y_score": "leak"}, True, {CRITERIA: [PROXY]}),
    ("data_management.secondary_holdout", {"sha256": C}, {"sha256": D}, True, {}),
    ("data_management.training_inclusion", ADULT, {"not": ADULT}, True, {}),
    ("data_management.training_inclusion", *(ADULT | {"value": v} for v in ("2020-01", "2021-01")), True, {}),
    ("model.current", {"sha256": A}, {"sha256": B}, True, MODEL),
    ("model.current.inputs", ["age"], ["sex"], True, MODEL | {"model.current": {"sha256": A}}),
    ("task", None, "multiclass", True, {}),
    ("outcome", {"horizons": [1]}, {"horizons": [1], "competing": "as_censored"}, True, {"task": "survival"}),
    ("modifications", modified(), modified(type="fine_tune"), False, {}),
    ("approvals.approvers", {"Clinical lead": A}, {"Clinical lead": B}, False, {}),
    ("update_frequency", {"max_per": "year", "count": 3}, {"max_per": "quarter", "count": 1}, False, {}),
]


@pytest.mark.parametrize(("key", "first", "second", "acceptance", "rest"), EITHER_WAY)
def test_a_change_with_no_safe_direction_is_a_loosening_both_ways(key, first, second, acceptance, rest):
    for was, now in ((first, second), (second, first)):
        ((named, bears),) = found(rest | {key: was}, rest | {key: now})
        assert (named.startswith(key) or key.startswith(named)) and bears == acceptance


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            {},
            {
                "plan.revision": 2,
                "plan.device": "x",
                "impact_assessment.benefits": "y",
                "anchor_version": "1",
            },
        ),
        ({}, {"modifications": modified(description="in other words")}),
        ({}, {f"{LOCKED}.sha256": C}),
        ({}, SEALED),
        ({}, {"data_management.cluster_by": "site", "data_management.clusters_are": "sites"}),
        ({f"{LOCKED}.reserved_for_checks": 2}, SEALED),
        (SEALED, SEALED | {f"{LOCKED}.sha256": B, f"{RELEASE}.sha256": C}),
        ({}, {"data_management.reuse": "adjusted", "performance.clip_scores": 0.01}),
        ({}, {"performance.alpha_spending": "bonferroni", "data_management.columns": {"unread": "code"}}),
        ({"max_updates": 2}, {"max_updates": 1, "performance.alpha_total": 0.0125}),
        ({CRITERIA: [SLOPE, PROXY, NON_INFERIOR]}, {CRITERIA: [NON_INFERIOR, SLOPE, PROXY]}),
        ({CRITERIA: one(vs=["previous", "anchor"])}, {CRITERIA: one(vs=["anchor"]) + one(margin=0.01)}),
        ({"task": "multilabel"}, LABELS),
        (SCREENED, SUBGROUPS | {"performance.subgroups.min_events": 5}),
        (
            {CRITERIA: [SENSITIVITY], "performance.operating_threshold": 0.2},
            {CRITERIA: [SENSITIVITY | {"at_thresholds": [0.1, 0.2]}], "performance.operating_threshold": 0.2},
        ),
    ],
)
def test_prose_a_new_set_and_a_rewording_loosen_nothing(old, new):
    assert found(old, new) == []


def test_fewer_updates_give_each_check_more_alpha_and_more_are_a_larger_budget():
    assert found({"max_updates": 4}, {"max_updates": 2}) == [("max_updates", True)]
    assert found({"max_updates": 2}, {"max_updates": 4}) == [("max_updates", False)]


def test_unsealing_is_a_loosening_and_so_is_sealing_rows_that_answered_looks():
    kept = {"data_management.reuse": "adjusted"}
    assert found(SEALED, kept) == found(SEALED, kept | {f"{LOCKED}.sha256": B}) == [(RELEASE, True)]
    swapped = SEALED | {f"{LOCKED}.sha256": B, f"{RELEASE}.sha256": A}
    assert found(SEALED, swapped) == [(f"{RELEASE}.sha256", True)]


def test_loosenings_read_as_differences_with_the_gravest_first():
    old, new = plan({CRITERIA: [NON_INFERIOR, PROXY]}), plan({CRITERIA: one(margin=0.2), "max_updates": 3})
    assert [str(each) for each in loosenings(old, new)] == [
        "`performance.criteria[0]` was {metric: auroc, margin: 0.02}, "
        "and is now {metric: auroc, margin: 0.2}",
        "`performance.criteria[1]` was {threshold: 0.95, validator: honest_eval.label_proxy}, "
        "and is now removed",
        "`max_updates` was 1, and is now 3",
    ]
