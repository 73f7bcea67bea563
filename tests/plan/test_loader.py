import contextlib
import copy
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from medagentrx import PlanError
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.suite import Rules
from medagentrx.plan.loader import load_plan, parse_plan, plan_schema
from tests.plan.plans import MINIMAL, NON_INFERIOR, rules_of, rules_with

ROOT = Path(__file__).parents[2]
FULL = ROOT / "plans" / "full.yaml"
RELEASE = {"release_test_set": {"sha256": "b" * 64, "max_evaluations": 1}}


def keys_in(value, only_under=None):
    """The keys of all nested mappings or, for a schema, of those under `properties`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        if only_under is None:
            yield key
        elif key == only_under:
            yield from item
        yield from keys_in(item, only_under)


@pytest.mark.parametrize("path", sorted((ROOT / "plans").glob("*.yaml")), ids=lambda path: path.name)
def test_every_shipped_plan_loads(path):
    assert Rules.of(load_plan(path)).look.criteria


def test_the_schema_is_valid_and_names_every_metric():
    Draft202012Validator.check_schema(plan_schema())
    assert set(plan_schema()["$defs"]["criterion"]["properties"]["metric"]["enum"]) == set(METRICS)


def test_the_shipped_plans_and_the_reference_hold_every_key():
    keys = set(keys_in(plan_schema(), "properties"))
    assert keys <= {
        key for path in (ROOT / "plans").glob("*.yaml") for key in keys_in(load_plan(path).values)
    }
    reference = (ROOT / "docs/reference/plan-keys.md").read_text()
    assert not [key for key in {*keys, *METRICS} if f"{key}`" not in reference]


def test_the_references_example_loads():
    example = (ROOT / "docs/guides/custodian/plans.md").read_text().split("```yaml\n")[1].split("```")[0]
    assert rules_of(example).look.checks == ("PERF-001",)


@pytest.mark.parametrize(
    ("data", "adjusted", "se_floor"),
    [
        ({}, False, False),
        ({"reuse": "adjusted"}, True, True),
        (RELEASE, True, True),
        (RELEASE | {"reuse": "unadjusted"}, False, True),
    ],
)
def test_every_plan_is_adjusted_and_floored_though_method_3_read_it_otherwise(data, adjusted, se_floor):
    old = rules_with(data=data, method=3).plan
    assert (old.adjusted, old.se_floor, old.adaptive_floor) == (adjusted, se_floor, False)
    for plan in (rules_with(data=data).plan, rules_with(data=data, se_floor=False).plan):
        assert (plan.adjusted, plan.se_floor, plan.adaptive_floor) == (True, True, True)
    assert "`se_floor: false` has no effect" in plan.notices[-1]


def test_a_look_runs_at_the_level_of_a_first_check():
    assert rules_with(top={"max_updates": 5}).plan.look_level == pytest.approx(0.005)
    investing = rules_with(top={"max_updates": 5}, alpha_spending="alpha_investing").plan
    assert investing.look_level == pytest.approx(0.024375 / 1.024375 / 5)


def test_deployment_qc_loads_with_a_notice():
    (notice,) = rules_with(top={"deployment_qc": {"rules": ["1_3s"]}}).plan.notices
    assert "not enforced" in notice


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_evaluations", "max_evaluation", r"line 9: .* not a known key. Did you mean `max_evaluations`"),
        ("max_updates: 1\n", "", "`max_updates` is missing. Add it, or give each year"),
        ("auroc", "auc", "line 13: .*Did you mean `auroc`"),
        ("a" * 64, "<fingerprint>", "line 8: .*run `medagentrx fingerprint TABLE`"),
        ("0.025", "2.5%", "line 11: `performance.alpha_total` must be a number, such as 0.02"),
        ("0.025", "0.95", "line 11: .*must be below 0.5"),
        ("20\n", "true\n", "line 9: .*must be a whole number"),
        ("20\n", "20\n    reserved_for_checks: 21\n", "line 10: .*Lower it"),
        ("automatic: true", "automatic: yes", "line 5: .*must be true or false"),
        ("revision: 1", "revision: 1, authorised: 2026-31-01", "line 2: .*year-month-day"),
        ("true}\n", "true}\n  - {id: M1, type: recalibrate, automatic: false}\n", "line 6: .*used twice"),
        ("[previous]", "previous", "line 13: .*must be a list"),
        ("[previous]", "[]", "line 13: .*must list at least 1"),
        ("[previous]", "[previous, previous]", "line 13: .*lists 'previous' twice"),
        (", margin: 0.02", "", "line 13: .*margin` is missing"),
        ("margin: 0.02", "margin: 2", "line 13: .*Write 2% as 0.02"),
        ("margin: 0.02", "margin: -0.02", "line 13: .*must be at least 0"),
        ("margin: 0.02", "margin: 0.02, bins: 5", "line 13: .*has no meaning .* Remove it"),
        ("auroc", "sensitivity_at_threshold", "line 13: .*Set `performance.operating_threshold`"),
        ("auroc", "ece", "line 13: .*Use: within, at_most"),
        ("max_updates", "task: regression\nmax_updates", "line 14: .*Use `mse` or `mae`"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_fix(old, new, message):
    with pytest.raises(PlanError, match=f"^plan.yaml.*{message}"):
        rules_of(MINIMAL.replace(old, new))


@pytest.mark.parametrize(
    ("criterion", "data", "message"),
    [
        ({"metric": "auroc", "test": "within", "bounds": [0, 1]}, {}, "cannot fail"),
        ({"metric": "auroc", "test": "within", "bounds": [70, 90]}, {}, "cannot be met"),
        ({"metric": "auroc", "test": "within", "bounds": [0.9, 0.7]}, {}, "low below high"),
        ({"metric": "auroc", "test": "at_least", "value": 85}, {}, "between 0 and 1"),
        (NON_INFERIOR, {"forbid_overlap_on": ["Y_True"]}, "cannot name `y_true`"),
        (NON_INFERIOR, {"release_test_set": {"sha256": "A" * 64, "max_evaluations": 1}}, "is the locked set"),
        (NON_INFERIOR, {"secondary_holdout": {"sha256": "b" * 64}}, "read by no criterion"),
        (NON_INFERIOR, {"training_inclusion": {}}, "just one of"),
        (NON_INFERIOR, {"training_inclusion": {"field": "x", "op": "in", "value": 1}}, "a list of values"),
        (NON_INFERIOR, {"training_inclusion": {"field": "x", "op": "between", "value": [2, 1]}}, "low, high"),
    ],
)
def test_what_cannot_mean_anything_is_refused(criterion, data, message):
    with pytest.raises(PlanError, match=message):
        rules_with(criterion, data=data)


def loads_or_is_a_plan_error(source):
    with contextlib.suppress(PlanError):
        assert rules_of(source).plan.digest


SEEDED = settings(max_examples=100, derandomize=True, deadline=None)
PIECES = st.sampled_from([*"{}[]:,-?&*!|>'\"#%\n\t ", "&a ", "*a", "---\n", "\\ud800", "\x85"]).map(
    str.encode
)


@SEEDED
@given(
    st.integers(0, len(MINIMAL)), st.integers(0, 600), st.lists(PIECES | st.binary(max_size=4), max_size=6)
)
def test_any_bytes_give_a_plan_or_a_plan_error(start, dropped, pieces):
    source = MINIMAL.encode()
    loads_or_is_a_plan_error(source[:start] + b"".join(pieces) + source[start + dropped :])
    loads_or_is_a_plan_error(source[:start] + b"".join(pieces) + source[start:])
    loads_or_is_a_plan_error(b"".join(pieces))


def places_in(value, place=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*place, key)
        yield from places_in(item, (*place, key))


WHOLE = yaml.load(FULL.read_text(), yaml.SafeLoader)
ODD = [
    None,
    True,
    0,
    -1,
    0.5,
    2.0,
    1e308,
    10**40,
    "",
    "x",
    "auroc",
    "within",
    [],
    [1, "a"],
    [[]],
    {},
    {"x": 1},
]


def mutated(place, value):
    parent = plan = copy.deepcopy(WHOLE)
    for part in place[:-1]:
        parent = parent[part]
    if value is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return json.dumps(plan, default=str)


@SEEDED
@given(st.sampled_from(list(places_in(WHOLE))), st.sampled_from([..., *ODD]))
def test_any_value_in_any_place_gives_a_plan_or_a_plan_error(place, value):
    loads_or_is_a_plan_error(mutated(place, value))


def test_a_rule_that_is_spelt_otherwise_is_another_plan():
    def digest(value):
        text = MINIMAL.replace(
            "data_management:",
            f"data_management:\n  training_inclusion: {{field: a, op: eq, value: {value}}}",
        )
        return parse_plan(text.encode(), "plan").digest

    assert digest("007") != digest("7") == digest("7 ")
