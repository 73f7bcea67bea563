"""Looks, alpha and bits, against figures worked out from the formulas."""

from math import log2

import pytest
from pytest import approx

from medagentrx.plan.model import GuardSpec, SetSpec
from medagentrx.protocol import budget
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.protocol.records import Reservation
from tests.protocol.books import (
    CLEAN,
    INVESTING,
    LOCKED,
    OTHER,
    OVERLAPPING,
    RELEASE_SET,
    SEALED,
    SECOND,
    Books,
    inputs,
    measurement,
)

NOISE = Noise(0.5, 2.0)


def test_checks_use_their_reserve_before_they_use_looks():
    books = Books(looks=6, reserved=2)
    left = [books.look().told.looks_remaining] + [books.check().told.looks_remaining for _ in range(4)]
    assert left == [3, 3, 3, 2, 1]
    assert books.status("looks_used", "checks_used") == (5, 4)


def test_a_quota_counts_one_callers_looks_and_checks():
    books = Books(looks=5)
    books.check(caller="a")
    assert books.look(caller="b", quota=2).told.looks_remaining == 1
    assert books.look(caller="a", quota=2).told.looks_remaining == 0
    assert books.look(caller="c", quota=9).told.looks_remaining == 1


def test_a_revision_that_lowers_the_limits_leaves_zero_and_never_less():
    books = Books()
    for slack in (1, 1, -1):
        books.check(slack)
        books.preflight()
    books.revise(looks=1, max_updates=1, guard=GuardSpec(1), alpha_total=0.01)
    left = (
        "looks_remaining",
        "updates_remaining",
        "preflights_remaining",
        "checks_remaining",
        "alpha_remaining",
    )
    assert books.status(*left, "bits_remaining") == (0,) * 6
    assert budget.evaluations_for_checks(books.state, books.plan) == 0


@pytest.mark.parametrize("updates", [1, 3, 7, 10])
def test_bonferroni_funds_exactly_its_shares_whatever_the_rounding(updates):
    books = Books(max_updates=updates, adjusted=False)
    for left in range(updates, 0, -1):
        assert books.status("checks_remaining", "alpha_remaining") == approx((left, left * 0.1 / updates))
        assert books.check().level == 0.1 / updates
    assert books.status("checks_remaining", "alpha_remaining", "next_level") == (0, 0, 0)
    assert books.refused("check") == ["LIFE-002"]


def test_the_last_check_gets_what_is_left_of_a_share():
    books = Books(adjusted=False)
    books.check()
    books.revise(max_updates=2, adjusted=False)
    assert books.status("checks_remaining") == 2
    assert [books.check().alpha, books.check().alpha] == approx([0.05, 0.025])


def test_evaluations_limit_the_checks_that_alpha_would_fund():
    assert [Books(looks=2, **spending).status("checks_remaining") for spending in ({}, INVESTING)] == [2, 2]


def test_alpha_investing_loses_the_stake_of_a_failure_and_earns_by_a_pass():
    books = Books(**INVESTING, adjusted=False)
    first = 0.09 / 1.09 / 4
    assert books.check().level == approx(first)
    wealth = 0.09 - first / (1 - first)
    assert books.status("alpha_remaining") == approx(wealth)
    assert books.check(1).level == approx(wealth / (1 + wealth) / 4)
    wealth += 0.1
    assert books.status("alpha_remaining", "next_level") == approx((wealth, wealth / (1 + wealth) / 3))


def test_alpha_investing_never_tests_above_the_plans_alpha():
    books = Books(**INVESTING, adjusted=False, max_updates=2)
    books.check(1)
    assert books.check(1).level == 0.1
    assert books.status("checks_remaining", "next_level") == (0, 0.1)


@pytest.mark.parametrize("updates", [1, 2, 3])
def test_the_checks_that_wealth_funds_are_those_that_then_run(updates):
    books = Books(**INVESTING, adjusted=False, looks=100, max_updates=updates)
    promised, ran = books.status("checks_remaining"), 0
    while not books.refused("check"):
        ran += not books.check().answer.allowed
    assert promised == ran < 100


def test_looks_and_label_free_failures_spend_no_alpha():
    books = Books()
    assert books.look().alpha == 0
    result = books.conclude(books.reserve("check", screened=OVERLAPPING), 1)
    assert (result.alpha, result.level, result.slack, result.bits) == (0, None, None, 0)
    assert (result.verdict, result.told.allowed, result.answer.allowed) == ("FAILED", False, False)
    assert books.status("alpha_used", "checks_used", "updates_used") == (0, 1, 0)


def test_answers_are_priced_by_the_earlier_answers_to_the_same_question():
    books = Books()
    exact = [books.look(slack).bits for slack in (1, 1, -1, 1)]
    noisy = [books.look(slack, noise=NOISE).bits for slack in (-40, -40, 40, 40)]
    assert exact == approx([1, log2(4 / 3), log2(6), log2(8 / 5)])
    assert noisy == approx([1, log2(4 / 3), log2(6), log2(8 / 3)])
    assert books.status("locked_set_bits") == approx(sum(exact + noisy))


def test_each_bit_halves_an_adjusted_level():
    books = Books()
    books.tell(3)
    assert books.status("next_level", "bits_remaining") == approx((0.025 / 8, log2(0.025 / 8 / 1e-9)))
    result = books.check()
    assert (result.alpha, result.level, result.surprise_bits) == (0.025, 0.025 / 8, 3)


def test_looks_cost_a_sealed_set_nothing():
    books = Books(**RELEASE_SET)
    books.tell(3)
    assert books.status("locked_set_bits", "surprise_bits", "bits_remaining", "sealed") == (3, 0, None, True)
    assert books.check().level == 0.025
    assert books.status("looks_used", "checks_used") == (1, 1)


def test_a_check_pays_for_what_its_secondary_holdout_told_beside_another_set():
    books = Books(secondary_holdout_sha256=SECOND)
    books.tell(3, inputs(OTHER, secondary=inputs(SECOND)))
    books.tell(2, inputs(LOCKED, secondary=inputs(SECOND)))
    books.tell(1, inputs(LOCKED))
    books.tell(7, inputs(OTHER))
    assert books.status("locked_set_bits", "surprise_bits", "next_level") == (3, 6, 0.025 / 64)
    assert books.check(read=inputs(secondary=inputs(SECOND))).level == 0.025 / 64


@pytest.mark.parametrize(("method", "bits"), [(2, 1), (1, 4)])
def test_a_resumed_check_pays_for_the_bits_told_before_it_began(method, bits):
    books = Books()
    books.state.method = method
    books.tell(1)
    begun = books.reserve()
    books.tell(3)
    assert books.conclude(begun).level == 0.025 / 2**bits


@pytest.mark.parametrize(("alpha", "refused"), [(1e-9, []), (0.99e-9, ["LIFE-002"])])
@pytest.mark.parametrize("spending", [{}, INVESTING])
def test_no_check_runs_below_one_in_a_billion(alpha, refused, spending):
    books = Books(alpha_total=alpha * (1.001 if spending else 1), max_updates=1, **spending)
    assert books.refused("check") == refused
    assert books.status("checks_remaining") == (0 if refused else 1)


def test_bits_can_end_the_checks_that_alpha_would_fund():
    books = Books()
    books.tell(25)
    assert books.status("checks_remaining") == 0


def test_a_new_edition_inherits_each_account_once_and_shares_it_from_then_on():
    books = Books(locked_test_set=SetSpec(OTHER, 20))
    books.pin(inputs(OTHER)), books.pin(inputs(SECOND))
    books.tell(2, inputs(OTHER))
    books.check(read=inputs(OTHER))
    books.preflight(inputs(OTHER))
    books.pin(inputs(SEALED), OTHER)
    books.tell(1, inputs(SECOND))
    books.pin(inputs(LOCKED), OTHER, SEALED, SECOND)
    books.tell(3)
    for labels in (LOCKED, OTHER, SEALED, SECOND):
        books.revise(locked_test_set=SetSpec(labels, 20))
        used = books.status("looks_used", "checks_used", "preflights_used", "alpha_used", "surprise_bits")
        assert used == (4, 1, 1, 0.025, 8)


def test_status_is_provisional_only_while_a_new_set_could_inherit():
    books = Books(**RELEASE_SET)
    seen = [books.status("provisional")]
    for labels in (LOCKED, OTHER, SEALED):
        books.pin(inputs(labels))
        seen.append(books.status("provisional"))
    assert seen == [False, False, True, False]


def test_wealth_funds_a_check_at_exactly_the_least_level():
    books = Books(**INVESTING, adjusted=False, alpha_total=1e-9, max_updates=2)
    books.check(1)
    assert (books.refused("check"), books.status("next_level", "checks_remaining")) == ([], (1e-9, 1))


def test_no_more_than_rounding_is_forgiven():
    def with_left(alpha, name):
        books = Books(adjusted=False)
        books.state.enter(Reservation(books.request("check"), inputs(), CLEAN, 1, 0.1 - alpha))
        return books.status(name)

    assert [with_left(0.1 * part, "alpha_remaining") > 0 for part in (0.9e-12, 1.1e-12)] == [False, True]
    assert [with_left(0.025 * (1 - part), "next_level") < 0.025 for part in (0.9e-9, 1.1e-9)] == [False, True]
    assert [with_left(0.025 * (1 + part), "checks_remaining") for part in (0.9e-6, 1.1e-6)] == [1, 2]


def test_a_check_id_that_passed_counts_as_a_yes_though_another_failed():
    books = Books()
    books.conclude(books.reserve("look"), measurements=(measurement(1), measurement(-1, check="PERF-002")))
    assert books.look(1).bits == approx(log2(4 / 3))
