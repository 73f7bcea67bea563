"""What the state keeps of stored entries: retries, undelivered checks and what is fixed for good."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from ledger_store import VerificationError
from ledger_store.entry import Entry
from medagentrx import PlanError
from medagentrx.audit.releases import releases_in
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.plan.loader import parse_plan
from medagentrx.protocol import decisions
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Approval, Pin, Recovery, Rollback
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import status_of
from medagentrx.protocol.stored_format import body_of, kind_of, record_of
from medagentrx.protocol.tallies import Held, Update
from tests.protocol.books import KEY, LOCKED, TODAY, Books, inputs
from tests.support import plan_for


def entry(record, seq):
    fields = json.loads(json.dumps({"seq": seq, "kind": kind_of(record), **body_of(record)}))
    return Entry(b"line %d" % seq, f"hash {seq}", fields)


def folded(*records):
    state = LedgerState()
    for seq, record in enumerate([Books().state.adoption, *records]):
        state.apply(entry(record, seq))
    return state


def test_each_record_is_stored_under_its_kind_and_read_back():
    books = Books()
    request = books.request()
    records = {
        "open": books.state.adoption,
        "plan": Adoption("TEST", 2, "digest", "text"),
        "pin": Pin(inputs(), ("older",)),
        "refusal": decisions.refuse(books.state, books.plan, request, None, ()),
        "preflight": books.preflight(),
        "reservation": books.reserve(),
        "look": books.look(noise=Noise(0.5, 2)),
        "check": books.check(),
        "approval": Approval(2, "Lead", "Read.", TODAY, True, "signed"),
        "report": decisions.report(request.model, Finding(Severity.LOW, "Odd."), "a"),
        "recovery": Recovery(1, None),
    }
    for kind, record in records.items():
        assert (kind_of(record), record_of(entry(record, 1))) == (kind, record)
    assert list(records["look"].chances) == ["allowed"]


def test_a_receipt_is_no_part_of_what_was_told():
    told = Books().look().told
    signed = replace(told, receipt="signed")
    assert (signed, repr(signed)) == (told, repr(told))


@pytest.mark.parametrize(("seq", "commitment"), [(0, None), (1, "again")])
def test_a_ledger_opens_once(seq, commitment):
    with pytest.raises(VerificationError, match="opens once"):
        LedgerState().apply(entry(Adoption("TEST", 1, "", "", commitment), seq))


def test_the_noise_key_and_the_first_comparator_stay_the_first():
    books = Books()
    books.pin(inputs(previous="first"))
    books.revise()
    books.pin(inputs(previous="second"))
    assert books.state.noise_commitment == KEY.commitment
    assert books.state.pins[LOCKED].first_previous == ScoresRef("first")


def test_a_request_is_pending_until_its_result_and_only_under_an_id():
    books = Books()
    named, unnamed = books.reserve(request_id="a"), books.reserve()
    assert books.state.pending == {named.request.key: named}
    assert list(books.state.unanswered) == [1, 2]
    books.conclude(named)
    assert (books.state.pending, books.state.unfinished_checks(books.plan.digest)) == ({}, [unnamed])


def test_an_answer_is_kept_for_the_request_that_began_it_and_the_one_that_finished_it():
    books = Books()
    retry = books.request("check", request_id="b")
    result = replace(books.check(request_id="a"), resumed_by=retry)
    assert folded(books.look(), result).answered == dict.fromkeys(
        [result.request.key, retry.key], (2, b"line 2")
    )


@pytest.mark.parametrize(
    ("job", "unsigned", "undelivered"), [("check", 2, [(1, b"line 1")]), ("check", 1, []), ("look", 2, [])]
)
def test_a_check_is_undelivered_only_if_a_crash_left_it_unsigned(job, unsigned, undelivered):
    result = getattr(Books(), job)()
    assert folded(result, Pin(inputs()), Recovery(unsigned, None)).undelivered == undelivered


def test_a_held_check_keeps_its_entry_and_its_line_for_a_retry():
    result = Books(max_gain=0.05).check(1)
    [held] = folded(Pin(inputs()), result).held.values()
    assert (held.result, held.entry, held.approvers, held.line) == (result, 2, (), b"line 2")
    bare = Held(result, 2)
    assert (held, repr(held), bare.line) == (bare, repr(bare), b"")


@pytest.mark.parametrize("held", [False, True])
def test_a_release_names_its_model_its_plan_and_the_entry_that_released_it(held):
    books, model = Books(max_gain=0.05 if held else None), ScoresRef("new", model="bytes", inputs=("age",))
    result = books.check(1, inputs(candidate=model))
    approved = [Approval(1, "Lead", "Read.", TODAY, True)] if held else []
    assert folded(result, *approved, Pin(inputs())).updates == [
        Update(
            *("2", TODAY, books.plan.digest, None, "new", 1),
            model="bytes",
            inputs=("age",),
            plan_id="TEST",
            revision=1,
            entry=2 if held else 1,
            entry_hash="hash 2" if held else "hash 1",
            approvers=("Lead",) if held else (),
        )
    ]


def test_a_release_in_a_simulation_has_no_plan_and_no_entry():
    state = LedgerState()
    state.enter(result := Books().check(1))
    assert state.updates == [Update("2", TODAY, result.request.plan, None, "new", 1)]


def test_entries_without_a_candidate_or_a_comparator_release_nothing_and_raise_nothing():
    books, bare = Books(), inputs(previous=None, candidate=None)
    books.reserve(read=bare)
    assert books.check(1, bare).warnings == ()
    assert books.status("releases", "unfinished_checks") == ((), ())


@pytest.mark.parametrize("alpha", [1, 1.5])
def test_a_stored_alpha_of_one_or_more_takes_all_wealth(alpha):
    assert folded(replace(Books().reserve(), alpha=alpha)).account(LOCKED).wealth_lost == float("inf")


def planned(**top):
    mapping = plan_for(pd.DataFrame({"row_id": ["a"], "y_true": [1]}), **top)
    return parse_plan(json.dumps(mapping).encode(), "plan")


def survival(horizon):
    return {"task": "survival", "outcome": {"horizons": [horizon]}}


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [({}, survival(1), "task"), ({"task": "multiclass"}, {}, "task"), (survival(1), survival(2), "outcome")],
)
def test_a_revision_cannot_change_the_outcome_since_method_2(old, new, key):
    state = LedgerState()
    state.enter(adopt(state, planned(**old)))
    with pytest.raises(PlanError, match=f"`{key}` cannot change"):
        adopt(state, planned(**new))
    state.method = 1
    assert adopt(state, planned(**new)).plan_digest == planned(**new).digest


def test_a_revision_may_name_the_classes_that_were_left_to_the_table():
    state, named = LedgerState(), planned(task="multiclass", outcome={"classes": ["a", "b", "c"]})
    state.enter(adopt(state, planned(task="multiclass")))
    assert adopt(state, named).plan_digest == named.digest


def test_the_fold_says_what_became_of_each_held_check_and_of_its_release():
    books = Books(max_gain=0.05)
    first, second = books.check(1), books.check(1)
    approval = Approval(second.look, "Lead", "Read.", TODAY, True)
    state = folded(first, second, approval, Rollback(0, 1, "Quality lead", "Alarm.", TODAY, None))
    assert [str(state.hold_at(entry)) for entry in (1, 2, 3, 4)] == [
        "lapsed at entry 3, when another check released a model",
        *["released by the approval in entry 3"] * 2,
        "None",
    ]
    [release] = releases_in(state)
    assert (release.state, release.check_entry, release.entry) == ("rolled back", 2, 3)
    assert (release.approvals[0].by, release.withdrawal.by, release.withdrawal.entry) == (
        "Lead",
        "Quality lead",
        4,
    )


def test_releases_and_status_agree_on_the_best_after_a_revision():
    books = Books()
    books.conclude(books.reserve(), 1.0, beats_best=True)
    for vs, best in (("best", 1), ("anchor", None)):
        text = books.plan.source.decode().replace('["previous"]', f'["previous", "{vs}"]')
        books.state.enter(revision := Adoption("TEST", 2, vs, text))
        assert status_of(books.state, plan_of(revision), TODAY).best == best
        assert [each.best for each in releases_in(books.state)] == [best == 1]
