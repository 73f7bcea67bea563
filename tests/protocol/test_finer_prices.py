"""Which questions an answer is priced for, and under which names the ledger keeps them."""

from dataclasses import replace
from math import log2

import pytest
from pytest import approx
from scipy.stats import norm

from medagentrx.criteria.shift import Shift
from medagentrx.criteria.suite import Rules
from medagentrx.protocol import budget, decisions
from medagentrx.protocol.answers import chance
from medagentrx.protocol.answers.ladder import is_ahead
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Answer, Noise
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.records import Observed
from tests.protocol.books import KEY, TODAY, Books, checks, inputs, measurement
from tests.protocol.journal import Journal
from tests.protocol.test_fold import planned
from tests.protocol.test_years import EARLY, LAST
from tests.support import AUROC

BRIER = AUROC | {"metric": "brier"}
DRIFT = {"performance": {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": 0.02}}}


class Priced(Journal):
    """With the criteria of a real plan."""

    def __init__(self, **plan):
        real = planned(**plan)
        super().__init__(criteria=real.criteria, drift=real.drift)
        self.rules = Rules.of(self.plan)

    def answer(self, job="check", failing=(), read=None):
        found = (measurement(-1 if each in failing else 1, check=each) for each in self.rules.check.checks)
        begun = self.reserve(job, read)
        self.enter(result := decisions.conclude(self.state, self.rules, begun, Observed((*found,)), KEY))
        return result


def test_a_check_that_passes_is_one_answer_and_one_that_fails_tells_of_each_criterion():
    books = Priced(criteria=[AUROC, BRIER])
    first, second = books.rules.check.checks
    assert books.answer().chances == {"passed": 0.5}
    failed = books.answer(failing=[second])
    assert failed.chances == {"passed": 0.75, first: 0.75, second: 0.75}
    assert failed.bits == approx(-log2(0.25 * 0.75 * 0.25))
    books.answer()
    assert books.answer().chances == {"passed": 2.5 / 4}
    assert [*books.answer("look").chances] == [first, second]
    books.state.method = 3
    assert [*books.answer().chances] == [first, second]


@pytest.mark.parametrize(
    ("anchors", "margin", "method", "priced"),
    [
        (["v0", "v0"], 0.02, 4, False),
        (["v0", "older"], 0.02, 4, True),
        ([None, None], 0.02, 4, True),
        (["v0", "v0"], 0.01, 4, True),
        (["v0", "v0"], 0.02, 2, True),
    ],
)
def test_the_drift_test_is_free_only_while_it_repeats_another(anchors, margin, method, priced):
    books = Priced(criteria=[AUROC | {"margin": margin}], **DRIFT)
    books.state.method = method
    first, second = (
        inputs(part, anchor=each and ScoresRef(each)) for part, each in zip("ab", anchors, strict=True)
    )
    told = books.answer("look", read=replace(first, added=(second,))).chances
    assert set(told) == {"PERF-001", *["LIFE-001"] * priced}


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(("most", "weight_by"), [(0.2, "weight"), (0.2, None), (None, "weight")])
def test_a_shift_holds_a_pass_and_is_priced_only_where_weights_could_tell_of_labels(most, weight_by, shifted):
    books = Books(max_shift=most, weight_by=weight_by)
    shifts = (Shift("previous", None, None, None, 0.1, 0.2),) * (shifted and bool(most))
    result = books.conclude(books.reserve(), 1.0, shifts=shifts)
    assert (result.verdict, checks(result.warnings)) == (
        ("PENDING", ["PERF-009"]) if shifts else ("ACCEPTED", [])
    )
    assert result.bits == approx(1 - log2(0.1 if shifts else 0.9) * bool(most and weight_by))


def test_an_undecided_stage_has_failed_nothing_and_waits_for_nobody():
    books = Journal(max_gain=0.05, min_power=0.9)
    short = measurement(1, critical=2.0, test="non_inferiority", boundary=-0.02)
    result = books.conclude(books.reserve(), measurements=(short,), stage=EARLY)
    assert (result.failed_checks, result.warnings, result.chances) == ((), (), {"decided": 0.5})
    assert books.conclude(books.reserve(continues=True), stage=LAST).warnings == ()


def test_a_look_that_asks_better_tells_one_bit_and_a_yes_takes_the_lead():
    books = Books()

    def ask(lead, candidate, **request):
        begun = books.reserve("look", inputs(candidate=candidate), ask="better", caller="a", **request)
        result = books.conclude(begun, -lead, lead=measurement(lead))
        return result, books.state.with_leader("a", inputs()).leader

    assert books.look(1.0, caller="a", noise=Noise(0.01, 2)).chances == {"allowed": 0.5}
    result, leader = ask(-1.0, "worse")
    assert (result.answer, result.chances, leader) == (
        Answer("exact", False, "exact"),
        {"better": 0.5},
        ScoresRef("v0"),
    )
    assert (result.told.verdict, result.told.reason[:3]) == (None, "No,")
    result, leader = ask(1.0, "ahead", noise=Noise(0.01, 2))
    assert (result.told.allowed, result.told.reason[:3], result.bits, leader) == (
        True,
        "Yes",
        2,
        ScoresRef("ahead"),
    )
    assert books.state.with_leader("b", inputs(previous=ScoresRef("v0", "file"))).leader == ScoresRef("v0")
    assert books.state.with_leader("a", inputs(previous=None)).leader is None


def test_a_lead_that_the_noise_just_cancels_is_no_lead():
    _, draws = is_ahead(0.0, Noise(0.5, 2), KEY, 1)
    assert not is_ahead(-draws.answer, Noise(0.5, 2), KEY, 1)[0].allowed


def test_a_noise_key_shows_its_commitment_and_its_repr_shows_no_secret():
    key = NoiseKey.new()
    assert (len(key.commitment), repr(key)) == (64, "NoiseKey()")


def test_a_test_that_divides_by_more_than_the_samples_se_is_surer_of_its_slack():
    paired = measurement(1.0, vs="previous", se=1.0, test_se=2.0)
    assert chance.of_passing([paired], 1.0) == approx(norm.cdf(0.5 / (0.5 * 2**0.5)))


def test_a_quota_that_was_lowered_leaves_zero_looks_and_never_less():
    books = Books()
    books.look(caller="a"), books.look(caller="a")
    assert budget.looks_left(books.state, books.plan, "a", quota=1) == 0


def test_the_next_check_day_is_today_while_a_check_is_left():
    books = Books(checks_a_year=2, max_updates=None, looks=1)
    assert books.status("checks_remaining", "alpha_remaining") == (1, 0.1)
    books.check()
    assert budget.next_check_day(books.state, books.plan, TODAY) == TODAY
    books.plan = replace(books.plan, alpha_total=0.01)
    assert books.status("alpha_used", "alpha_remaining") == (0.05, 0)


def test_status_counts_the_checks_and_the_alpha_of_the_last_365_days():
    books = Books(checks_a_year=2, max_updates=None)
    books.check(date="2020-01-01"), books.check()
    assert books.status("checks_remaining", "alpha_used", "alpha_remaining") == (1, 0.05, 0.05)
