"""When a look speaks for a larger check, and for how many rows."""

from dataclasses import dataclass, replace

import pytest

from medagentrx.criteria import Assessment
from medagentrx.criteria.suite import Measured
from medagentrx.plan.model import Accrual
from medagentrx.protocol import observation, rows, stages
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.protocol.records import Foretold
from tests.protocol.books import LOCKED, RELEASE_SET, SEALED, Books, inputs, measurement
from tests.protocol.journal import READY, Journal
from tests.protocol.test_observation import NOISE, Given, Observer, _without_arrays, trial  # noqa: F401


def test_a_look_foretells_only_a_larger_check_on_other_patients():
    def foretells(size, *parts, **changes):
        return observation.foretells(journal.state, replace(journal.plan, **changes), parts or [LOCKED], size)

    journal = Journal()
    journal.add("q1")
    assert rows.checked_rows(journal.state, journal.plan) == 20
    assert foretells(19) and not foretells(20) and foretells(20, accrual=Accrual(50))
    assert not foretells(1, LOCKED, "q1") and not foretells(1, "other", release_test_set=None)
    assert not observation.foretells(Books(**RELEASE_SET).state, journal.plan, [LOCKED], 0)


def test_a_batch_counts_with_the_rows_that_it_came_with():
    (journal := Journal()).add("q1", version=replace(READY, used=3))
    assert rows.checked_rows(journal.state, journal.plan) == 20


@pytest.mark.parametrize(
    ("size", "events", "most", "expected"),
    [(4, 1, None, 10), (12, 1, None, 12), (4, 2, 50, 100), (4, 1, 50, 200), (4, 0, 50, 200), (4, 2, 3, 10)],
)
def test_the_check_has_its_own_rows_or_those_of_its_last_stage(monkeypatch, size, events, most, expected):
    monkeypatch.setattr(stages, "information", lambda cohort: events)
    journal = Journal(accrual=most and Accrual(most))
    assert observation.rows_foretold(journal.state, journal.plan, range(size)) == expected
    assert (
        observation.rows_foretold(Books(**RELEASE_SET).state, Books(**RELEASE_SET).plan, range(size)) == size
    )


@dataclass
class Own(Given):
    stands_for: int | None = None
    foretells: bool = False


@pytest.mark.parametrize(("sealed", "known"), [(10, 10), (2, 4), (None, 4)])
@pytest.mark.parametrize("noise", [None, NOISE])
def test_the_agents_rows_stand_for_the_check_and_only_under_noise(monkeypatch, sealed, known, noise):
    monkeypatch.setattr(observation, "foretell", lambda *_: Measured((Assessment((measurement(3),)),)))
    monkeypatch.setattr(stages, "information", lambda cohort: 1)
    books = Observer(**RELEASE_SET, accrual=Accrual(50))
    if sealed:
        books.pin(inputs(SetRef(SEALED, version=replace(READY, used=sealed))))
    seen = books.observe("look", trial(measurement(-1)), Own(**vars(trial(measurement(1)))), noise=noise)
    assert seen.foretold == Foretold(200, 3, ()) and seen.validation_slack == (1 if noise else None)
    rehearsed = [(each.stands_for, each.foretells) for each, _ in books.measured if isinstance(each, Own)]
    assert rehearsed == [(known, True)] * bool(noise)
    assert books.observe("look", trial(measurement(-1)), noise=noise).validation_slack is None


def test_the_stages_of_an_exact_test_get_only_the_alpha_that_is_newly_spent():
    exact, usual = (stages.stage_of(Accrual(100, exact=each), 0.025, [50], 100) for each in (True, False))
    assert exact.level == stages.stage_of(Accrual(100), 0.025, [50], 100, revised=True).level < usual.level


@pytest.mark.parametrize(("short", "chance"), [((), 0.25), (("PERF-001",), 0.75)])
def test_a_look_pays_for_the_answer_that_is_foretold(short, chance):
    books, foretold = Books(**RELEASE_SET), Foretold(200, -1 if short else 1, short)
    result = books.conclude(books.reserve("look"), foretold=foretold, chances={"PERF-001": 0.25})
    assert (result.told.allowed, 2**-result.bits) == (not short, pytest.approx(chance))
    assert ("fail: " in result.told.reason) is bool(short)


def test_a_foretold_answer_is_as_noisy_as_any_other():
    books = Books(**RELEASE_SET)
    result = books.conclude(books.reserve("look", noise=NOISE), foretold=Foretold(200, -50, ("PERF-001",)))
    assert result.draws and not result.told.allowed and not result.told.failed_checks


def test_later_looks_are_priced_by_the_answers_that_were_told_and_not_by_those_measured():
    books = Books(**RELEASE_SET)
    books.conclude(books.reserve("look"), slack=-1.0, foretold=Foretold(200, 1, ()))
    told = Books(**RELEASE_SET)
    told.look(1.0)
    assert books.state.replies(LOCKED, "PERF-001") == told.state.replies(LOCKED, "PERF-001") != (0, 0)
