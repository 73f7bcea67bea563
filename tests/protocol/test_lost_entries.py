"""A restoration makes an old backup count all that the lost entries spent and told."""

from dataclasses import replace

import pytest

from medagentrx import InputError
from medagentrx.plan.monitoring import ABOVE, BELOW
from medagentrx.protocol import losses, revisions
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.protocol.monitor import readings
from medagentrx.protocol.records import (
    Adoption,
    Change,
    Cost,
    Disclosure,
    KeyChange,
    PartChange,
    Proposal,
    Reading,
    Retest,
    Rollback,
)
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import LOCKED, OVERLAPPING, SEALED, TODAY
from tests.protocol.journal import READY, Journal, folded
from tests.protocol.test_open_checks import run
from tests.protocol.test_signed_revisions import propose, revised, sign
from tests.protocol.test_years import SEALING


def costs(state, kept):
    return [losses.cost_of(seq, f"hash {seq}", each) for seq, each in enumerate(state.records)][kept:]


def restored(state, kept):
    """The first `kept` entries, with the rest counted."""
    backup, lost = folded(state.records[:kept]), costs(state, kept)
    for record in losses.redone(backup, lost, TODAY):
        backup.enter(record)
    backup.enter(losses.restoration(lost, "Custodian", "Disk.", TODAY))
    return backup


def spent(state):
    parts = (LOCKED, SEALED, "q1", "q2")
    accounts = [(e.looks, e.checks, e.preflights, e.alpha_spent) for e in map(state.account, parts)]
    return {
        "accounts": accounts,
        "bits": [round(state.bits(part), 9) for part in parts],
        "checked": [bool(state.checked_under(part)) for part in parts],
        "days": sorted(state.check_days.values()),
        "releases": sorted([*state.release_dates, *(e.result.request.date for e in state.held.values())]),
        "by caller": +state.used_by,
        "last look": state.last_look,
        "unanswered": [*state.unanswered, *state.pending],
        "opened": (state.disclosed, state.watch.shown),
    }


def looks(books):
    books.preflight()
    books.look(caller="a", request_id="first", noise=Noise(0.5, 2))
    books.look(1.0, caller="b")
    books.enter(Disclosure((LOCKED,), TODAY))


def failures(books):
    books.conclude(books.reserve("check", screened=OVERLAPPING))
    books.check(date="2025-01-01")
    books.check(date="2025-02-01", read=books.on(SEALED, "q1"))


def stages(books):
    books.undecided(date="2025-01-01")
    books.undecided("q1", date="2025-02-01", continues=True)
    books.undecided("q1", date="2025-03-01")
    books.check(date="2025-04-01", continues=True)


def releases(books):
    books.conclude(books.reserve(date="2025-01-01"), 1.0, gain=0.0)
    books.release("v2")


def data(books):
    books.monitor(bits=2.0)
    books.add("q2", bits=0.5)
    books.monitor(bits=1.0)
    books.update(PartChange(SetRef("q1", version=READY)), bits=0.25)


@pytest.mark.parametrize("story", [looks, failures, stages, releases, data])
def test_whichever_backup_is_restored_the_same_is_spent(story):
    books = Journal(max_gain=0.05)
    books.add("q1")
    first = len(books.state.records)
    story(books)
    for kept in range(first, len(books.state.records)):
        backup, whole = spent(state := restored(books.state, kept)), spent(books.state)
        if story is data:  # a lost chart's price falls only on the batches that the backup knows it rests on
            assert backup.pop("bits")[3] == whole.pop("bits")[3] and state.bits("q1", "q2") == 3.75
        assert backup == whole
        assert state.counted == {f"hash {seq}" for seq in range(kept, len(books.state.records))}


def test_a_lost_run_of_the_monitor_is_paid_by_all_that_its_charts_rest_on():
    books = Journal()
    books.add("q1"), books.monitor(), books.add("q2"), books.monitor(bits=1.0), books.look()
    assert restored(books.state, 6).bits("q1") == 1


def test_lost_answers_have_read_their_rows_and_used_their_noise():
    books = Journal()
    books.add("q1"), books.add("q2", bits=1.0)
    books.look()
    state = restored(books.state, 4)
    assert (state.gamma_look, [state.was_read(each) for each in (LOCKED, SEALED)]) == (1, [True, False])
    assert restored(books.state, 6).gamma_look == 0
    books.monitor()
    assert restored(books.state, 7).was_read("q1")
    books.update(PartChange(SetRef(SEALED, version=READY)))
    assert not restored(books.state, 8).was_read(SEALED)


def test_a_run_that_may_have_been_finished_is_no_longer_free():
    books = Journal()
    run(books)
    books.add("q1")
    assert restored(books.state, 4).running
    books.look(model_sha256="m")
    assert not restored(books.state, 4).running


def test_a_lost_check_has_read_its_rows_under_its_own_plan_or_else_the_latest():
    books = Journal()
    books.revise(**SEALING)
    books.check()
    books.enter(later := Adoption("TEST", 3, "later", books.state.adoption.plan_text))
    lost = losses.restoration(costs(books.state, 4)[:2], "Custodian", "Disk.", TODAY)
    for plan, expected in ((books.plan.digest, books.state.records[3]), ("unknown", later)):
        state = folded([*books.state.records[:4], later])
        state.enter(replace(lost, lost=tuple(replace(each, plan=plan) for each in lost.lost)))
        assert state.checked_under(SEALED) == [expected]


def test_a_lost_alarm_stands_only_for_the_model_that_it_was_about():
    def standing(state):
        return [each.chart for each in readings.standing(state, books.plan)]

    books = Journal()
    books.add("q1"), books.monitor(ABOVE)
    assert (costs(books.state, 4)[0].note, standing(restored(books.state, 4))) == ("alarm", [ABOVE])
    books.release("v1")
    released = len(books.state.records)
    books.add("q2"), books.monitor(BELOW)
    assert [standing(restored(books.state, kept)) for kept in (4, released)] == [[ABOVE], [BELOW]]
    # After the backup, the study went on to a release of its own under the same number.
    state = folded([*books.state.records[:released]])
    earlier = replace(costs(books.state, released)[-1], entry=state.serving.entry)
    state.enter(losses.restoration([earlier], "Custodian", "Disk.", TODAY))
    assert standing(state) == []


def test_a_check_that_has_only_lost_its_approval_waits_again_and_any_other_lapses():
    def waits(story):
        books = Journal(max_gain=0.05)
        books.release("v1")
        books.add("q1")
        held, kept = books.passes("v2"), len(books.state.records)
        story(books, held)
        state = restored(books.state, kept)
        return bool(state.held), len(state.lost_releases)

    assert waits(lambda books, held: books.approve(held)) == (True, 0)
    assert waits(lambda books, held: (books.monitor(), books.approve(held))) == (True, 0)
    assert waits(lambda books, held: (books.monitor(ABOVE), books.check())) == (True, 0)
    assert waits(lambda books, held: (books.monitor(ABOVE), books.approve(held))) == (False, 1)
    assert waits(lambda books, held: books.release("v3")) == (False, 1)
    assert waits(lambda books, held: (books.release("v3"), books.roll_back())) == (False, 1)


def test_a_lost_rollback_is_made_again_unless_it_went_to_a_lost_release():
    books = Journal()
    books.release("v1"), books.release("v2")
    kept = len(books.state.records)
    books.release("v3"), books.release("v4"), books.roll_back()
    assert restored(books.state, kept).rollbacks == []
    books.roll_back(1, release=3)
    assert restored(books.state, kept).rollbacks == [Rollback(1, 2, "Lead", "Alarm.", TODAY)]
    books.roll_back(release=1)
    assert [each.to for each in restored(books.state, kept).rollbacks] == [1, 0]
    forked = folded(books.state.records[: kept + 4])  # its own releases have the numbers of the lost ones
    lost = [Cost(kept + 1, "hash", "check"), *costs(books.state, kept + 4)[:1]]
    assert [*losses.redone(forked, lost, TODAY)] == []


def test_a_lost_rollback_that_cannot_be_made_again_still_ends_the_wait():
    lost = Cost(9, "hash", "rollback", rollback=Rollback(5, 6, "Lead", "Alarm.", TODAY))
    assert losses.restoration([lost], "Custodian", "Disk.", TODAY).ends_waiting


def test_a_lost_entry_that_told_nothing_is_not_counted_as_an_answer():
    books = Journal()
    books.add("q1"), books.update(PartChange(SetRef(SEALED, version=READY)))
    assert not restored(books.state, 3).has_answered("q1", SEALED)


def test_lost_checks_count_beside_the_ledgers_own_through_any_number_of_restorations():
    books = Journal()
    books.check(), books.check()
    for _ in range(3):
        books.enter(losses.restoration(costs(books.state, 3)[:2], "Custodian", "Disk.", TODAY))
    assert len(books.state.check_days) == 5


def test_a_lost_revision_is_adopted_again_with_its_signatures():
    state = folded([revisions.adopt(LedgerState(), revised(), "commitment")])
    assert costs(state, 0)[0].adoption is None
    propose(state), sign(state, "Lead"), sign(state, "Officer")
    again = restored(state, 1)
    assert ([type(each) for each in again.records[1:4]], again.adoption) == (
        [Proposal, Proposal, Adoption],
        state.adoption,
    )
    assert [*losses.redone(state, costs(state, 1), TODAY)] == []


@pytest.mark.parametrize("given", [None, {"alpha": -0.1}, {"bits": -0.1}, {"alpha": 1.1}])
def test_a_restoration_gives_nothing_back(given):
    fine = Cost(1, "hash", "note", alpha=1.0)
    assert losses.restoration([fine], "Custodian", "Disk.", TODAY).lost == (fine,)
    with pytest.raises(InputError, match="gives nothing back"):
        losses.restoration([fine, replace(fine, **given)] if given else [], "Custodian", "Disk.", TODAY)


def test_a_lost_stage_counts_as_a_check_if_its_first_is_unknown_and_never_moves_one_to_an_earlier_day():
    books, stage = Journal(), Cost(9, "hash", "reservation", date="2025-01-01", alpha=0.0)
    books.enter(losses.restoration([stage], "Custodian", "Disk.", TODAY))
    books.undecided()
    books.enter(losses.restoration([stage], "Custodian", "Disk.", TODAY))
    assert [day for day, _ in books.state.check_days.values()] == ["2025-01-01", TODAY]
    assert None not in books.state.check_days


def test_the_alarms_of_two_restorations_both_stand():
    books = Journal()
    books.add("q1"), books.monitor(ABOVE), books.monitor(BELOW)
    state = folded(books.state.records[:4])
    for cost in costs(books.state, 4):
        state.enter(losses.restoration([cost], "Custodian", "Disk.", TODAY))
    assert [(each.chart, each.entry) for each in readings.standing(state, books.plan)] == [
        (ABOVE, 4),
        (BELOW, 5),
    ]


QUIET, ALARM = (Reading(0, (), 1, (), (), raised, 0.0, TODAY) for raised in ((), (0,)))
LOST = {
    "r": {"releases": True},
    "b": {"rollback": True},
    "a": {"reading": ALARM},
    "q": {"reading": QUIET},
    "-": {},
}


@pytest.mark.parametrize(
    ("lost", "hidden"),
    [
        *((each, True) for each in ("rb", "ra", "rar", "ara")),
        *((e, False) for e in ("r-", "rq", "-a", "ar", "b")),
    ],
)
def test_a_fault_is_hidden_only_if_a_lost_release_came_before_it(lost, hidden):
    costs = [Cost(entry, "", "", **LOST[each]) for entry, each in enumerate(lost)]
    assert losses.restoration(costs, "Custodian", "Disk.", TODAY).hides_a_fault is hidden


def test_a_lost_change_overturns_only_the_checks_that_would_fail_and_a_lost_key_is_noted():
    change = Change(
        "update", "Custodian", "Mended.", TODAY, retests=(Retest(1, ()), Retest(2, ("PERF-001",)))
    )
    cost, key = losses.cost_of(5, "", change), KeyChange("Custodian", "Yearly.", TODAY)
    assert (cost.overturns, cost.nominates, losses.cost_of(6, "", key).key_change) == ((2,), False, key)
    assert (key.recovered, key.set_aside) == (False, 0)


def test_a_lost_stage_joins_the_last_check_that_has_no_answer():
    books, later = Journal(), "2025-06-01"
    books.reserve("check"), books.reserve("check"), books.reserve("look")
    stage = Cost(9, "hash", "reservation", date=later, alpha=0.0)
    books.enter(losses.restoration([stage], "Custodian", "Disk.", later))
    assert [day for day, _ in books.state.check_days.values()] == [TODAY, later]


def test_under_an_earlier_method_a_lost_stage_is_a_check_of_its_own():
    (books := Journal()).reserve("check")
    books.state._entry_method = 3
    stage = Cost(9, "hash", "reservation", date=TODAY, alpha=0.0)
    books.enter(losses.restoration([stage], "Custodian", "Disk.", TODAY))
    assert len(books.state.check_days) == 2
