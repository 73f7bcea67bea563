import pytest

from medagentrx import InputError
from medagentrx.data.trial import Training
from medagentrx.label_free.inclusion import by_type, exclusions
from tests.criteria.trials import text
from tests.plan.plans import MINIMAL, rules_of

ADULT = "{field: x, op: ge, value: 18}"


def reasons(rule, values):
    plan = rules_of(
        MINIMAL.replace("data_management:", f"data_management:\n  training_inclusion: {rule}")
    ).plan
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
        ("{field: x, op: eq, value: 1}", ["1", "1.0", "01", "+1.", "1e0"], ["2", "one", "1e999", None]),
        ("{field: x, op: ne, value: ICU}", ["ward"], ["ICU", "icu", None]),
        ("{field: x, op: eq, value: true}", ["TRUE", "yes", "1", "1.0"], ["false", "0", None]),
        ("{field: x, op: ne, value: true}", ["false", "0.0"], ["True", "1.0", None]),
        ("{field: x, op: in, value: [no, on]}", ["no", "on"], ["false", "true"]),
        ("{field: x, op: not_in, value: [3, A]}", ["4", "B"], ["3", "3.0", "A", None]),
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


def test_text_cannot_be_ordered_against_a_number():
    with pytest.raises(InputError, match="holds text"):
        reasons(ADULT, ["18", ">89"])
