"""The level of each stage of a group-sequential check, and when the check goes on."""

from types import SimpleNamespace

import pytest
from pytest import approx

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.plan.model import Accrual
from medagentrx.protocol import observation, stages
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.protocol.records import Observed, PartChange, Stage
from tests.protocol.books import LOCKED, SEALED, measurement
from tests.protocol.journal import READY, Journal


class Rows(list):
    event_count = None


def test_information_is_the_events_or_for_a_number_the_rows():
    assert (stages.information(SimpleNamespace(event_count=0)), stages.information(Rows("abc"))) == (0, 3)


@pytest.mark.parametrize(
    ("overall", "earlier", "events", "level"),
    [
        (0.02, (), 50, 0.02 / 4),
        (0.02, (0,), 1, 0.02 / 100**2),
        (0.02, (), 1, 0.02 / 100**2),
        (0.02, (), 100, 0.02),
        (0.02, (), 0, 0),
        (0.02, (20, 50), 50, 0),  # without new events there is no new alpha
        (0.02, (20, 50), 40, 0),
        (3e-9, (), 50, 0),
        (5e-9, (), 50, 1.25e-9),
        (5e-10, (), 100, 5e-10),  # only the last stage may run below the least level
    ],
)
def test_a_first_test_has_the_square_of_its_share_of_the_events(overall, earlier, events, level):
    stage = stages.stage_of(Accrual(100), overall, earlier, events)
    assert stage == Stage((*earlier, events), 100, overall, approx(level, rel=1e-3, abs=0))


def test_a_later_stage_has_more_than_the_alpha_that_is_left_and_less_than_all():
    assert 0.02 - 0.02 / 4 < stages.stage_of(Accrual(100), 0.02, (50,), 100).level < 0.018


@pytest.mark.parametrize(("earlier", "level"), [((20, 50), 0.02 * (0.64 - 0.25)), ((0,), 0.02 * 0.64)])
def test_once_rows_have_changed_a_stage_has_only_the_alpha_that_is_newly_spent(earlier, level):
    stage = stages.stage_of(Accrual(100), 0.02, earlier, 80, revised=True)
    assert (stage.level, stage.revised) == (approx(level, rel=1e-3), True)


@pytest.mark.parametrize("changed", [None, LOCKED, SEALED])
def test_a_change_to_its_own_rows_holds_for_every_later_stage_of_a_check(changed):
    books, found = Journal(accrual=Accrual(100)), []
    for events in (10, 20, 30):
        begun = books.reserve(continues=events > 10)
        trial = SimpleNamespace(cohort=SimpleNamespace(event_count=events))
        found.append(observation._stage(books.state, books.plan, begun, trial, 0.02))
        books.conclude(begun, measurements=(measurement(1, critical=2.0),), stage=found[-1])
        if changed and events == 10:
            books.update(PartChange(SetRef(changed, version=READY)))
    assert [each.revised for each in found] == [False, *[changed == SEALED] * 2]
    assert found[-1].events == (10, 20, 30)
    assert observation._stage(books.state, books.plan, books.reserve(), trial, 0.02).events == (30,)


def test_a_stage_without_alpha_is_still_measured():
    levels = [stages.measured_at(Stage((n,), 100, 0.02, level)) for n, level in ((9, 0.01), (9, 0), (100, 0))]
    assert levels == [0.01, 1e-9, 1e-300]


@pytest.mark.parametrize(
    ("distance", "more", "events", "goes_on"),
    [
        (9, {}, 10, False),
        (0.5, {}, 99, True),
        (0, {}, 99, True),
        (0.5, {}, 100, False),
        (-0.1, {}, 49, True),
        (-0.1, {}, 50, False),
        (-6, {}, 10, True),
        (-6.1, {}, 10, False),
        (-6.1, {"test_se": 3.0}, 10, True),
        (-6.1, {"test_se": 0.0}, 10, False),
        (-0.9, {"se": 0.25}, 10, False),
        (-0.1, {"se": 0.0}, 10, True),  # a sample with no spread says nothing yet
        (None, {}, 99, True),
        (-9, {"se": None}, 99, True),
        (0.5, {"test": "screen"}, 10, False),
        (0.5, {"check": "a validator"}, 10, False),
        (0.5, {"binding": False}, 10, False),
    ],
)
def test_a_check_goes_on_while_it_is_short_but_not_hopeless(distance, more, events, goes_on):
    found = measurement(distance, **{"se": 2.0, "critical": 2.0} | more)
    finding = Finding(Severity.INFO, "Nothing.", validator="a validator")
    assert stages.goes_on(Observed((found,), (finding,), stage=Stage((events,), 100, 0.02, 0.01))) is goes_on


def test_one_hopeless_criterion_ends_it_and_a_pass_without_alpha_does_not():
    short, hopeless, passed = (measurement(each, critical=2.0) for each in (1, -9, 9))
    assert not stages.goes_on(Observed((short, hopeless), stage=Stage((10,), 100, 0.02, 0.01)))
    assert stages.goes_on(Observed((passed,), stage=Stage((10,), 100, 0.02, 0.0)))
