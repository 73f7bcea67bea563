"""Runs that were cut off, checks that an act would end, and looks whose true results stay closed."""

from dataclasses import replace

import pytest

from medagentrx import InputError
from medagentrx.plan.model import ApprovalSpec
from medagentrx.protocol import approvals, decisions, endings
from medagentrx.protocol.disclosures import closed_looks, closed_sets
from medagentrx.protocol.evidence.references import ScoresRef, SetRef
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Change, PartChange
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import LOCKED, OTHER, OVERLAPPING, SEALED, TODAY, inputs, plan
from tests.protocol.journal import READY, Journal
from tests.protocol.test_approvals import named
from tests.protocol.test_fold import planned
from tests.support import AUROC


def run(books, job="look", **request):
    read = inputs(SEALED if job == "check" else LOCKED)
    if record := decisions.run(books.state, books.request(job, **{"model_sha256": "m"} | request), read):
        books.enter(record)
    return record is not None


def test_a_run_pays_once_and_an_agent_may_try_it_twice():
    books = Journal(looks=1)
    assert [run(books, caller="a") for _ in range(3)] == [True, True, False]
    assert (books.status("looks_used"), books.state.used_by["a"]) == (1, 1)
    assert books.refused(caller="a", model_sha256="m") == []
    for other in ({"caller": "b"}, {"model_sha256": "n"}, {"request_id": "new"}):
        assert books.refused(**{"caller": "a", "model_sha256": "m"} | other) == ["DATA-004"]
    books.look(caller="a", model_sha256="m")
    assert (books.status("looks_used"), books.state.used_by["a"], books.state.running) == (1, 1, {})


def test_anyone_may_finish_the_run_of_a_check_however_often_it_was_cut_off():
    books = Journal()
    run(books, model_sha256="of a look")
    assert [run(books, "check", caller=name) for name in "abc"] == [True] * 3
    assert books.status("checks_used", "alpha_used", "unfinished_checks") == (1, 0, ("2@m",))
    assert +books.state.used_by == {None: 1, "c": 1}
    run(books, "check", continues=True), run(books, "preflight", caller="c")
    assert (books.status("preflights_used"), books.state.used_by["c"]) == (1, 1)
    assert books.status("checks_used") == 1


def test_which_acts_would_end_which_checks():
    books = Journal(max_gain=0.05)
    books.add("q1"), books.add("q2")
    books.passes("v1")
    waiting = books.state.at[0]
    books.reserve("check", books.on(SEALED, "q1"), OVERLAPPING)
    books.reserve("check", books.on(SEALED, "q1"))
    cut_off = books.state.at[0]
    books.undecided(read=books.on(SEALED, "q2", candidate=ScoresRef("v2", inputs=("Age",))))
    undecided = books.state.at[0]
    books.reserve("check", books.on(SEALED, "q2"), continues=True)

    assert [*endings.open_checks(books.state)] == [waiting, undecided, cut_off]
    assert endings.open_checks(LedgerState()) == {}
    assert [*endings.ended_by_new_check(books.state, books.plan)] == [undecided, waiting]
    assert [*endings.ended_by_new_check(books.state, plan(approvals=ApprovalSpec(1)))] == [undecided]

    def ended(retracted=None, part=None, columns=()):
        parts = (PartChange(SetRef(part, version=READY), columns=columns),) if part else ()
        return [*endings.ended_by_change(books.state, Change("update", "", "", TODAY, parts, retracted))]

    assert (ended("q1"), ended("q2"), ended(part="q1", columns=("age",))) == (
        [cut_off],
        [undecided],
        [cut_off],
    )
    assert (ended(part="q2", columns=("sex",)), ended(part="q2", columns=("AGE",))) == ([], [undecided])
    books.retract("q1")
    assert [*endings.open_checks(books.state)] == [waiting, undecided]
    books.retract("q2")
    assert [*endings.open_checks(books.state)] == [waiting]
    assert endings.ended_by_change(books.state, books.state.records[-1]) == {}


def test_an_act_goes_ahead_only_if_it_names_every_check_that_it_ends():
    ended = {3: "one", 5: "another"}
    endings.require_named("A rollback", ended, [5, 3, 9])
    with pytest.raises(
        endings.WouldEnd, match=r"end checks .* Finish them .* `--end-check 3 --end-check 5`"
    ) as met:
        endings.require_named("A rollback", ended, [3])
    assert met.value.entries == (3, 5)
    with pytest.raises(endings.WouldEnd, match=r"end a check .* Finish it "):
        endings.require_named("A rollback", {3: "one"}, [])
    for wrong in (3, [3, True]):
        with pytest.raises(InputError, match="Give a list of entries"):
            endings.require_named("A rollback", {}, wrong)


def test_whoever_asked_for_any_stage_cannot_approve_the_check():
    books = Journal(max_gain=0.05)
    first = books.undecided(by="Lead")
    resumed = books.reserve("check", continues=True)
    books.enter(
        replace(first, request=resumed.request, look=resumed.look, resumed_by=books.request(by="Officer"))
    )
    result = books.check(1.0, continues=True)
    for name in ("Lead", "Officer"):
        with pytest.raises(InputError, match="asked for this check"):
            books.approve(result, name)
    with pytest.raises(InputError, match="leaves 0 of the plan's approvers"):
        approvals.require_approvable(
            plan(approvals=named(0, "Lead"), max_shift=0.2), "A", None, [first.request]
        )


@pytest.mark.parametrize(("rows", "closed"), [("all", True), ("fresh", False)])
def test_a_look_is_closed_while_a_check_may_read_its_rows(rows, closed):
    books = Journal()

    def revise(number, locked, margin=0.02):
        sets = {"locked_test_set": {"sha256": locked, "max_evaluations": 20}}
        text = planned(
            plan={"id": "TEST", "revision": number},
            data=sets,
            criteria=[AUROC | {"margin": margin}],
            performance={"release_rows": rows},
        )
        books.enter(adopt(books.state, text))
        books.plan = plan_of(books.state.adoption)

    assert closed_sets(LedgerState()) == set()
    revise(2, LOCKED)
    books.add("q1")
    looks = [(books.look(read=inputs(name)), books.state.at[0])[1] for name in (LOCKED, OTHER, "q1")]
    books.conclude(books.reserve("look", screened=OVERLAPPING))
    assert closed_looks(books.state) == {looks[0], looks[2]}
    assert closed_looks(books.state, opened=frozenset({LOCKED})) == {looks[2]}
    books.check(read=books.on(LOCKED, "q1"))
    assert closed_sets(books.state) == ({LOCKED, "q1"} if closed else set())
    revise(3, LOCKED, margin=0.05)
    assert closed_sets(books.state) == ({LOCKED} if closed else set()), "a revision could restore the margin"
    revise(4, "e" * 64)
    assert closed_looks(books.state) == {*looks}, "a new set may turn out to share rows with any of them"
