"""Old rules live in one place."""

import ast
import re
from pathlib import Path

import pytest

import medagentrx
from medagentrx.plan import methods
from medagentrx.plan.methods import METHOD, Rule, is_known

ELSEWHERE = {
    path: path.read_text()
    for path in Path(medagentrx.__file__).parent.rglob("*.py")
    if path != Path(methods.__file__)
}


def compared_methods(source):
    """The lines that put a method in order, or hold it against a number. HTTP's methods are text."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = " ".join(map(ast.unparse, [node.left, *node.comparators]))
            ordered = any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
            if re.search(r"(?i)(\b|_)method\b", sides) and (ordered or re.search(r"\b(\d+|METHOD)\b", sides)):
                yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        "plan.method > 3",
        "1 == method",
        "state.highest_method != METHOD",
        "x['method'] in (1, 2)",
        "method < a",
    ],
)
def test_a_comparison_of_methods_is_noticed(source):
    assert list(compared_methods(source)) == [1]


def test_no_other_module_compares_a_method():
    naming = {path: text for path, text in ELSEWHERE.items() if "method" in text.lower()}
    assert [f"{path}:{line}" for path, text in naming.items() for line in compared_methods(text)] == []


def test_every_rule_is_asked_for():
    asked = {name for text in ELSEWHERE.values() for name in re.findall(r"Rule\.(\w+)\.applies", text)}
    assert asked == set(Rule.__members__)


def test_every_method_after_the_first_brought_a_rule_and_today_all_apply():
    assert {rule.since for rule in Rule} == set(range(2, METHOD + 1))
    assert all(rule.applies(METHOD) and rule.applies(rule.since) for rule in Rule)
    assert not any(rule.applies(rule.since - 1) for rule in Rule)


def test_only_a_whole_number_up_to_todays_is_a_known_method():
    assert [each for each in (0, 1, METHOD, METHOD + 1, True, "1") if is_known(each)] == [1, METHOD]
