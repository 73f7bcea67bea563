"""Requests under a looser plan, for a recalibration or a later stage, and the scores that they may bring."""

from dataclasses import replace

import pytest

from ledger_store import VerificationError
from ledger_store.entry import Entry
from medagentrx.plan.model import Frequency, ModelSpec, Modification
from medagentrx.protocol import admission, observation, rows
from medagentrx.protocol.evidence.references import Conditions, Inputs, RefitRef, ScoresRef, SetRef
from medagentrx.protocol.records import Addition, Adoption, Pin, Recovery
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import LOCKED, OVERLAPPING, SEALED, SECOND, TODAY, Books, checks, inputs
from tests.protocol.journal import READY, Journal
from tests.protocol.test_fold import entry, planned
from tests.support import AUROC

RECALIBRATION = {"recalibration": {"intercept": 0.1}}


def under(books, revision, margin=0.02, looks=20, adopted=True, fresh=False, **data):
    sets = {"locked_test_set": {"sha256": LOCKED, "max_evaluations": looks}}
    books.plan = planned(
        plan={"id": "TEST", "revision": revision},
        criteria=[AUROC | {"margin": margin}],
        data=sets | data,
        max_updates=4,
        performance={"release_rows": "fresh" if fresh else "all"},
    )
    if adopted:
        books.enter(adopt(books.state, books.plan))


@pytest.mark.parametrize("adopted", [True, False])
@pytest.mark.parametrize(
    ("margin", "method", "closed"), [(0.05, 4, True), (0.01, 4, False), (0.05, 2, False)]
)
def test_a_plan_that_is_easier_to_pass_cannot_judge_rows_that_a_check_has_read(
    margin, method, closed, adopted
):
    books = Journal()
    under(books, 2)
    books.check()
    books.state.method = method
    under(books, 3, margin, looks=30, adopted=adopted)  # more looks pass no candidate that had failed
    assert checks(admission.next_check_refusals(books.state, books.plan, TODAY)) == ["PLAN-007"] * closed
    books.add("q1", sealed=False)
    assert rows.for_new_check(books.state, books.plan) == (*[LOCKED] * (not closed), "q1")


def test_a_looser_plan_cannot_use_the_secondary_holdout_again_either():
    books, second = Journal(), {"secondary_holdout": {"sha256": SECOND}}
    under(books, 2, **second)
    books.check(read=inputs(secondary=inputs(SECOND)))
    books.add("q1")
    under(books, 3, 0.05, **second)
    assert books.refused("check") == ["PLAN-007"]


def test_with_fresh_rows_a_new_check_needs_new_patients_and_one_that_was_cut_off_does_not():
    books = Journal()
    under(books, 2, fresh=True)
    begun = books.reserve()
    assert (books.refused("check"), books.refused("check", inputs(), begun)) == (["LIFE-005"], [])
    under(books, 3, 0.05, fresh=True)
    assert books.refused("check") == ["LIFE-005"]


def test_a_check_that_was_cut_off_keeps_its_rows_whatever_has_come_since():
    books = Journal()
    books.add("charted"), books.monitor()
    begun = books.reserve(read=(read := books.on(SEALED)))
    books.add("q1"), books.retract("charted")
    assert (books.refused("check", read, begun), books.refused("check", read)) == ([], ["DATA-001"])


def test_a_check_of_added_rows_alone_is_paid_by_the_plans_set():
    books = Journal(fresh_rows=True)
    books.check(), books.add("q1"), books.add("open", sealed=False)
    read = books.on("q1")
    assert [books.refused("check", each) for each in (read, replace(read, account=None))] == [
        [],
        ["DATA-001"],
    ]
    assert books.refused("look", books.on(LOCKED, "open")) == []


def test_a_recalibration_needs_a_modification_of_that_type_and_no_model():
    kinds = (Modification("M1", "retrain", True), Modification("M2", "recalibrate", True))
    books = Books(modifications=kinds, model=ModelSpec(("age",), required=True))
    assert books.refused(model=RECALIBRATION) == ["PLAN-002"]
    assert books.refusals(model=RECALIBRATION)[0].message.endswith("the plan lists as 'M2'.")
    assert books.refused(model=RECALIBRATION | {"modification_id": "M2"}) == []


def test_a_later_stage_needs_an_undecided_check_and_an_update_on_the_day_that_it_began():
    books = Journal(update_frequency=Frequency("month", 1))
    assert [why.message[:22] for why in books.refusals("check", continues=True)] == ["No check is undecided."]
    books.release("v1"), books.undecided(date="2025-06-01"), books.add("q1")
    assert books.refused("check", continues=True) == ["PLAN-004"]
    begun = books.reserve("check", books.on(SEALED, "q1"), continues=True, date="2025-06-02")
    assert books.refused("check", None, begun, continues=True) == []


def test_only_a_test_of_another_candidate_ends_an_undecided_check():
    books = Journal()
    first = books.undecided()
    books.look(), books.conclude(books.reserve(screened=OVERLAPPING))
    assert books.state.undecided.result == first
    assert books.refused("check", books.on(SEALED, candidate="another")) == []
    books.add("q1")
    cut_off = books.reserve("check", books.on(SEALED, "q1"), OVERLAPPING, continues=True)
    assert not books.state.is_abandoned(cut_off)
    books.revise()
    assert (books.state.undecided, books.state.is_abandoned(cut_off)) == (None, True)


def test_a_later_stage_is_of_the_same_candidate_though_its_file_and_its_refits_are_new():
    books, named = Journal(), {"model": {"predictions_sha256": "e" * 64}}
    refit = {"refit": RefitRef("refit", 0, 0.0), "controls": {"shuffled": "c"}}
    books.undecided(read=books.on(SEALED, candidate=ScoresRef("new", "e" * 64), **refit), **named)
    books.add("q1")
    for candidate, refused in (
        (ScoresRef("new", "longer file"), []),
        (ScoresRef("bytes", unscored="not run"), []),
        (ScoresRef("another"), ["DATA-006"]),
    ):
        read = books.on(SEALED, "q1", candidate=candidate)
        assert books.refused("check", read, continues=True, **named) == refused
    assert books.refused("check", books.on(SEALED, "q1", candidate=None), continues=True, **named) == []


def test_one_part_with_a_retired_comparator_is_enough_to_refuse_a_check():
    books = Journal()
    books.add("q1")
    read = books.on(SEALED, "q1")
    books.release("v1", "q1")
    assert books.refused("check", replace(books.on(SEALED), added=read.added)) == ["LIFE-004"]


def test_a_release_leaves_its_own_scores_on_each_part_and_on_those_that_it_did_not_read():
    books = Journal()
    books.add("q1")
    read = books.on(SEALED, candidate="on the set", elsewhere={LOCKED: "elsewhere"})
    books.check(1.0, replace(read, added=(inputs("q1", "release 0", "on the batch"),)))
    assert [*map(books.state.current, (SEALED, "q1", LOCKED))] == ["on the set", "on the batch", "elsewhere"]


def scored(books, name, **scores):
    refs = [ScoresRef(digest, release=int(release[1:])) for release, digest in scores.items()]
    serving = next((each for each in refs if each.release == books.state.in_service), None)
    others = tuple(each for each in refs if each is not serving)
    books.enter(Addition(Inputs(SetRef(name), serving), True, TODAY, 10, 1, "", others))


def test_scores_that_are_given_again_replace_only_those_that_they_contradict():
    books = Journal()
    books.release("v1"), books.release("v2")
    scored(books, "q1", r0="a", r1="b", r2="c")
    scored(books, "q1", r2="b")
    pins, batch = books.state.pins["q1"], books.state.batches["q1"]
    assert (pins.releases, pins.lineage) == ({0: "a", 2: "b"}, {"a": 0, "b": 2})
    assert (batch.inputs.previous.scores, batch.others) == ("b", (ScoresRef("a", release=0),))
    scored(books, "q1", r1="d", r2="a")
    assert (pins.releases, books.state.last_addition) == ({1: "d", 2: "a"}, books.state.at[0])


def test_two_releases_with_the_same_scores_on_some_set_may_share_them_on_any():
    books = Journal()
    books.release("v0")
    assert books.state.are_one_model(0, 1)
    scored(books, "q1", r0="a")
    scored(books, "q1", r1="a")
    assert books.state.pins["q1"].releases == {0: "a", 1: "a"}
    read = inputs("new", ScoresRef("x", release=1), anchor=ScoresRef("x", release=0))
    assert checks(admission.comparator_refusals(books.state, books.plan, read)) == []


def test_the_best_is_pinned_and_may_be_run_again_on_a_mended_column():
    books, old, new = Journal(), *(SetRef("new", features={"age": digest}) for digest in "ab")
    books.release("v1")
    books.pin(inputs(old, "x", best=ScoresRef("stand-in")))
    books.pin(inputs(old, "x", best=ScoresRef("y", release=0, inputs=("age",))))
    assert books.state.pins["new"].lineage == {"x": 1, "y": 0}
    for ref, refused in ((old, ["DATA-006"]), (new, [])):
        read = inputs(ref, "x", best=ScoresRef("z", release=0))
        assert checks(admission.comparator_refusals(books.state, books.plan, read)) == refused


def test_each_model_keeps_the_conditions_of_its_first_run():
    books, runs = Journal(), [Conditions(known_rows=number) for number in range(4)]
    for run in (runs[0], runs[3]):
        books.pin(inputs(previous=ScoresRef("v0", release=0, model="first", conditions=run)))
    for number in (1, 2):
        books.check(1.0, books.on(SEALED, candidate=ScoresRef(f"v{number}", conditions=runs[number])))
    assert [*map(books.state.conditions_of, range(3))] == runs[:3]
    assert (books.state.model_of(0), books.state.are_one_model(0, 1)) == ("first", False)


@pytest.mark.parametrize(
    ("releases", "anchor", "previous", "ranks_as"),
    [
        ([], "v0", None, ("previous", "best", "anchor")),
        ([RECALIBRATION] * 2, "v0", None, ("previous", "best", "anchor")),
        ([RECALIBRATION], "older than the ledger", None, ("previous", "best")),
        ([RECALIBRATION], None, None, ("previous", "best")),
        ([RECALIBRATION], "v0", "v0", ("previous",)),
        ([{}, RECALIBRATION], "v0", None, ("previous",)),
    ],
)
def test_a_recalibration_ranks_as_the_models_that_it_descends_from_by_recalibrations(
    releases, anchor, previous, ranks_as
):
    books = Journal()
    for number, meta in enumerate(releases, 1):
        books.check(1.0, books.on(SEALED, candidate=f"v{number}"), model=meta)
    read = inputs(SEALED, previous or books.state.current(SEALED), anchor=anchor and ScoresRef(anchor))
    found = [
        observation._ranks_as(books.state, books.reserve(read=read, model=m)) for m in (RECALIBRATION, {})
    ]
    assert found == [ranks_as, ()]


def stored(record, seq, method, **fields):
    found = entry(record, seq)
    return Entry(found.line, found.hash, {**found.fields, "method": method, **fields})


@pytest.mark.parametrize(
    ("methods", "record", "falls"),
    [
        ([4, 3], Pin(inputs()), True),
        ([3, 2], Pin(inputs()), False),
        ([3, 2, 2], Adoption("TEST", 2, "", ""), True),
        ([4, None, 3], Pin(inputs()), True),
        ([4, None], Recovery(0, None), False),
    ],
)
def test_a_ledgers_method_never_falls(methods, record, falls):
    state, records = LedgerState(), [Books().state.adoption, *[Pin(inputs())] * (len(methods) - 2)]
    for seq, each in enumerate(records):
        state.apply(stored(each, seq, methods[seq]))
    last = stored(record, len(records), methods[-1])
    if falls:
        with pytest.raises(VerificationError, match=f"when the ledger had reached method {methods[0]}"):
            state.apply(last)
    else:
        assert (state.apply(last), state.highest_method) == (record, methods[0])


def test_the_state_keeps_its_first_entrys_name_its_latest_time_and_each_releases_method():
    state, books = LedgerState(), Books()
    state.apply(stored(books.state.adoption, 0, 3, ledger="name", public_key="key", recorded_at="2025"))
    for seq, time in enumerate(("2027", "2027", "2026"), 1):
        state.apply(stored(books.check(1.0), seq, 3, recorded_at=time))
    assert (state.study, state.public_key, state.time, state.latest) == ("name", "key", "2026", ("2027", 1))
    assert state.updates[0].method == 3


def test_scores_that_two_releases_share_still_close_the_set_to_others():
    books = Journal()
    books.release("v1"), books.release("v0")
    books.state.method = 3
    books.roll_back(to=0)
    assert books.refused("check", inputs(SEALED, "unknown")) == ["DATA-006"]


def test_a_model_with_bytes_is_one_with_a_release_of_the_same_scores():
    books = Journal()
    books.release("v1", model="bytes"), books.release("v1")
    assert books.state.are_one_model(1, 2)


def test_scores_that_the_ledger_has_as_another_releases_are_refused_since_method_3():
    books = Journal()
    books.release("v1")
    read = inputs(SEALED, "v1", anchor=ScoresRef("v1", release=0))
    assert books.refused("check", read) == ["DATA-006"]
    books.state.method = 2
    assert books.refused("check", read) == []


def test_the_plans_anchor_file_is_not_asked_of_added_rows():
    books = Journal(anchor_predictions_sha256="e" * 64)
    books.add("q1")
    for part, refused in ((SEALED, ["DATA-006"]), ("q1", [])):
        read = books.on(part, anchor=ScoresRef("first", "another file"))
        assert checks(admission.comparator_refusals(books.state, books.plan, read)) == refused


def test_a_batch_that_was_charted_keeps_the_scores_that_it_was_charted_with():
    books = Journal()
    books.add("q1", encoding="cp1252"), books.monitor()
    first = books.state.batches["q1"]
    books.enter(replace(first, inputs=inputs("q1", "mended", None), encoding="utf-8"))
    assert books.state.batches["q1"] == replace(first, encoding="utf-8")
    assert (books.state.pins["q1"].releases, books.state.pins["q1"].version) == ({0: "mended"}, READY)


def test_a_new_check_beside_an_undecided_one_pays_in_full_and_a_look_is_not_told_of_that():
    books = Journal(max_updates=4)
    books.undecided()
    assert books.state.unanswered[books.reserve("look").look].after is None
    books.check()
    assert books.status("checks_used", "alpha_used", "looks_used") == (2, 0.05, 1)


def test_only_a_later_stage_reads_the_rows_of_the_undecided_check_again():
    books = Journal(fresh_rows=True)
    books.undecided(), books.add("q1")
    assert books.status("undecided_check", "check_parts") == (
        "2@new",
        ("the release set", f"patients, added {TODAY}"),
    )
    assert books.refused("check", books.on("q1")) == []
    assert books.refused("check", books.on(SEALED, "q1"), continues=True) == []


def test_a_recalibration_ranks_as_the_anchor_only_if_that_is_the_first_model_on_every_part():
    books = Journal()
    books.add("q1")
    first, second = (books.on(part, anchor=ScoresRef("v0")) for part in (SEALED, "q1"))
    begun = books.reserve(read=replace(first, added=(second,)), model=RECALIBRATION)
    assert observation._ranks_as(books.state, begun) == ("previous", "best")
