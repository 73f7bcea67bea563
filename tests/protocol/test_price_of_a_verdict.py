"""The guarantee needs the chances of all that a check can tell to sum to at most 1."""

import copy
from dataclasses import replace
from itertools import product

import pytest

from medagentrx.protocol import decisions
from medagentrx.protocol.records import Observed
from tests.plan.plans import NON_INFERIOR, rules_with
from tests.protocol.books import KEY, Books, measurement

RULES = rules_with(*(NON_INFERIOR | {"metric": each} for each in ("auroc", "brier", "slope_error")))


def check(books, slacks):
    found = tuple(measurement(s, check=name) for s, name in zip(slacks, RULES.check.checks, strict=True))
    reservation = books.reserve()
    result = decisions.conclude(
        books.state, replace(RULES, plan=books.plan), reservation, Observed(found), KEY
    )
    books.state.enter(result)
    return result.bits


def test_a_pass_costs_one_bit_however_many_criteria_there_are():
    assert check(Books(), (1, 1, 1)) == 1
    assert 2 ** -check(Books(), (1, -1, 1)) == pytest.approx(0.5 * 0.75 * 0.25 * 0.75)


@pytest.mark.parametrize("earlier", [[], [(1, 1, 1)], [(-1, 1, 1), (-1, -1, 1)]])
def test_the_chances_of_all_verdicts_sum_to_at_most_one(earlier):
    books = Books()
    for slacks in earlier:
        check(books, slacks)
    assert 0.6 < sum(2 ** -check(copy.deepcopy(books), each) for each in product((1, -1), repeat=3)) <= 1
