import pytest

from medagentrx import InputError
from medagentrx.criteria.label_free.inclusion import by_type, exclusions
from medagentrx.outcomes.trial import Training
from tests.criteria.trials import text
from tests.plan.plans import MINIMAL, rules_of

ADULT = "{field: x, op: ge, value: 18}"


def reasons(rule, values, kind=None):
    keys = f"training_inclusion: {rule}" + f"\n  columns: {{x: {kind}}}" * bool(kind)
    plan = rules_of(MINIMAL.replace("data_management:", f"data_management:\n  {keys}")).plan
    return exclusions(
        plan.training_inclusion, Training(len(values), {"x": text(values)}), by_type(plan.schema)
    )


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        (ADULT, ["18", "18.0", "100"], ["17.9", "9", None, "NaN"]),
        ("{field: x, op: gt, value: 18}", ["19"], ["18"]),
        ("{field: x, op: le, value: 1e-3}", ["0.001"], ["0.002"]),
        ("{field: x, op: lt, value: 0}", ["-1"], ["0"]),
        ("{field: x, op: between, value: [18, 65]}", ["18", "65"], ["17", "66", None]),
        ("{field: x, op: ge, value: 2020-01-01}", ["2020-01-01", "2021-05-01"], ["2019-12-31"]),
        ("{field: x, op: eq, value: 1}", ["1", "1.0", "01", "+1.", "1e0"], ["2", "1e999", None]),
        ("{field: x, op: ne, value: ICU}", ["ward"], ["ICU", "icu", None]),
        ("{field: x, op: eq, value: true}", ["TRUE", "yes", "1", "1.0"], ["false", "0", None]),
        ("{field: x, op: ne, value: true}", ["false", "0.0"], ["True", "1.0", None]),
        ("{field: x, op: in, value: [no, on]}", ["no", "on"], ["false", "true"]),
        ("{field: x, op: not_in, value: [3, A]}", ["4", "B"], ["3", "3.0", "A", None]),
        ("{field: x, op: ne, value: ICU}", ["b'ward'"], ["b'ICU'", "b'ICU  '"]),
        ("{field: x, op: ne, value: 'yes'}", ["no", "false"], ["yes", "true", "Y"]),
        ("{field: x, op: ne, value: I50.9}", ["I50.1", "I501"], ["I50.9", "I509"]),
        ("{field: x, op: ne, value: '428.0'}", ["4281", "V45"], ["4280"]),
        ("{field: x, op: lt, value: 2024-06-15}", ["2023", "2024-05"], ["2024", "2024-06", "2025"]),
        ("{field: x, op: ge, value: 2024-06-01}", ["2024-06", "9999-12-31"], ["2024", "2024-05"]),
        ("{field: x, op: gt, value: 2024-06}", ["2024-07", "01JUL2024"], ["2024-06-30 23:59:59"]),
        (
            "{field: x, op: le, value: '2024-06-01 12:00'}",
            ["2024-06-01 11:00:00"],
            ["2024-06-01 01:00:00 PM"],
        ),
        ("{field: x, op: between, value: ['390', '459']}", ["4280", "410.X"], ["V45", "0420"]),
        ("{field: x, op: is_null}", [None], ["0"]),
        ("{field: x, op: not_null}", ["0"], [None]),
        (f"{{not: {ADULT}}}", ["17"], ["18", None]),
        (f"{{any: [{ADULT}, {{field: x, op: is_null}}]}}", ["18", None], ["17"]),
        (f"{{all: [{ADULT}, {{not: {{field: x, op: eq, value: 99}}}}]}}", ["18"], ["17", "99", None]),
    ],
)
def test_a_row_is_in_only_if_the_rule_is_true_of_it(rule, inside, outside):
    assert not reasons(rule, inside)
    for value in outside:
        assert [each.check for each in reasons(rule, [value])] == ["DATA-003"], value
    (reason,) = reasons(rule, inside + outside)
    assert f"{len(outside)} of {len(inside + outside)} training rows" in reason.message
    assert f"first row {len(inside) + 1} " in reason.message


def test_a_condition_that_cannot_match_matters_only_if_a_row_hangs_on_it():
    rule = "{any: [{field: x, op: eq, value: 1}, {field: x, op: eq, value: A}]}"
    assert not reasons(rule, ["A"])
    with pytest.raises(InputError, match="no number"):
        reasons(rule, ["A", "one"])


@pytest.mark.parametrize(
    ("condition", "values", "kind", "said"),
    [
        ("ge, value: 18", ["18", ">89"], None, "holds text"),
        ("eq, value: 1", ["one"], None, "no number"),
        ("ne, value: M", ["1", "2"], "level", "only numbers"),
        ("ne, value: M", ["1", "2"], "number", "only numbers"),
        ("ne, value: 3", ["1", "III"], "number", "'III'"),
        ("ge, value: '18'", ["9", "20"], None, "another order"),
        ("lt, value: 2024-01", ["06/2025"], None, "year-month-day"),
        ("lt, value: '2024'", ["15JUN25"], None, "year of four digits"),
        ("lt, value: 12/31/23", ["06/15/25"], None, "year of four digits"),
    ],
)
def test_what_cannot_be_compared_gets_a_message(condition, values, kind, said):
    with pytest.raises(InputError, match=said):
        reasons(f"{{field: x, op: {condition}}}", values, kind)


@pytest.mark.parametrize(
    ("condition", "kind", "inside", "outside"),
    [
        ("lt, value: 3", "code", "02", "10"),
        ("ge, value: '18'", "number", "100", "9"),
        ("between, value: ['390', '459']", "code", "4280", "5849"),
        ("eq, value: true", "number", "true", "false"),
        ("eq, value: M\u00e9decine A", None, "Me\u0301decine\u00a0A", "Medecine A"),
        ("ne, value: X", "code", "1", "X"),
    ],
)
def test_a_type_settles_a_doubt(condition, kind, inside, outside):
    rule = f"{{field: x, op: {condition}}}"
    assert (len(reasons(rule, [inside], kind)), len(reasons(rule, [outside], kind))) == (0, 1)
