"""Updates, retractions and erasures give nothing back, and a pass that rests on one waits for a person."""

from dataclasses import replace
from math import log2

import pytest
from pytest import approx

from medagentrx import InputError
from medagentrx.plan.monitoring import ABOVE, BELOW
from medagentrx.protocol import budget, changes, rows
from medagentrx.protocol.evidence.references import LIST_OF_FEATURES, Inputs, ScoresRef, SetRef
from medagentrx.protocol.records import (
    Addition,
    Change,
    Doubt,
    PartChange,
    Pin,
    Retest,
    asker_of,
    evidence_of,
    tables_of,
)
from tests.protocol.books import (
    LOCKED,
    OTHER,
    OVERLAPPING,
    SEALED,
    SECOND,
    TODAY,
    checks,
    inputs,
    measurement,
)
from tests.protocol.journal import READY, Journal
from tests.protocol.test_in_service import alarms

WAITING, MENDED = replace(READY, used=0), replace(READY, outcomes="mended", used=8)
OF_OUTCOMES, OF_AN_INPUT = Doubt("y_true", "Too many events.", True), Doubt("age", "In months?")


def mended(part, version=MENDED, keys=(), features=(), weights=None, **more):
    return PartChange(SetRef(part, dict(keys), dict(features), weights=weights, version=version), **more)


def parts(books):
    return rows.for_new_check(books.state, books.plan), rows.for_looks(books.state, books.plan)


def test_no_request_reads_a_batch_that_waits_or_is_retracted():
    books = Journal()
    for name, version in (("waits", WAITING), ("gone", READY), ("one", replace(READY, used=1))):
        books.add(name, version=version), books.add(f"open {name}", sealed=False, version=version)
    (
        books.retract("gone"),
        books.retract("open gone"),
        books.add("third", version=WAITING),
        books.retract("third"),
    )
    assert parts(books) == ((SEALED, "one"), (LOCKED, "open one"))
    assert (books.state.watch.waiting, books.status("added_rows")) == (["one", "open one"], 20)
    assert books.status("waiting_batches") == (f"patients, added {TODAY}",) * 2
    books.update(mended("waits", events=3), mended("one", WAITING))
    assert (parts(books)[0], books.state.watch.waiting) == ((SEALED, "waits"), ["waits", "open one"])
    assert [(e.rows, e.events) for e in map(books.state.batches.get, ("waits", "one"))] == [
        (8, 3),
        (10, None),
    ]


@pytest.mark.parametrize(
    ("telling", "told"),
    [
        (lambda books: books.add("q1", accepted=(OF_AN_INPUT,)), False),
        (lambda books: books.add("q1", accepted=(OF_AN_INPUT, OF_OUTCOMES)), True),
        (lambda books: books.add("q1", inherits_from=(LOCKED,)), True),
        (lambda books: (books.add("q1"), books.monitor(), books.release("v1")), True),
        (lambda books: (books.add("q1"), books.check(read=books.on(SEALED, "q1"))), True),
        (lambda books: (books.add("q1"), books.check()), False),
        (lambda books: (books.add("q1"), books.update(mended("q1"), accepted=(OF_OUTCOMES,))), True),
        (
            lambda books: (
                books.add("q1"),
                books.add("q2", False),
                books.update(mended("q2"), accepted=(OF_OUTCOMES,)),
            ),
            False,
        ),
    ],
)
def test_a_check_goes_on_paying_for_a_retracted_batch_that_has_told_anything(telling, told):
    books = Journal()
    telling(books)
    assert rows.retracted_from(books.state, books.plan) == ()
    books.retract("q1")
    assert rows.sets_checked(books.state, books.plan) == (SEALED, *["q1"] * told)
    for retracted in ((), ("q1",)):
        read = books.on(SEALED, retracted=retracted)
        assert books.refused("check", read) == ([] if bool(retracted) == told else ["DATA-001"])
    assert books.refused("look", books.on(LOCKED)) == []


def test_what_a_retracted_batch_told_lowers_the_level_and_follows_its_patients():
    books = Journal(max_updates=4)
    books.add("q1", bits=1.0), books.monitor(bits=2.0), books.retract("q1")
    begun = books.reserve("check", books.on(SEALED, retracted=("q1",)))
    assert budget.reserved_level(books.state, books.plan, begun) == books.status("next_level") == 0.025 / 8
    books.add("again", inherits_from=("q1",))
    assert (books.state.bits("again"), books.state.has_answered(SEALED)) == (3, False)


def test_fresh_rows_pay_for_a_retracted_batch_only_in_the_check_that_would_have_read_it():
    books = Journal(fresh_rows=True)
    books.add("checked"), books.check(read=books.on(SEALED, "checked"))
    books.add("charted"), books.add("q1"), books.monitor()
    books.retract("checked"), books.retract("charted")
    assert rows.retracted_from(books.state, books.plan) == ("charted",)
    books.check(read=books.on("q1"))
    assert rows.retracted_from(books.state, books.plan) == ()
    assert rows.retracted_from(books.state, replace(books.plan, fresh_rows=False)) == ("checked", "charted")


def test_a_request_that_was_cut_off_cannot_be_finished_on_changed_records():
    books = Journal()
    books.add("q1"), books.update(mended(LOCKED))
    read = inputs(SetRef(LOCKED, version=MENDED))
    look, check = books.reserve("look", read), books.reserve("check", books.on(SEALED, "q1"))
    entry = books.update(mended("q1"))
    assert (books.refused("look", read, look), books.refused("check", None, check)) == ([], ["DATA-001"])
    assert (books.status("unfinished_checks"), books.state.last_change) == ((), entry)
    assert (books.state.pins["q1"].changed_at, books.state.added_at) == (entry, {"q1": 3})


@pytest.mark.parametrize(
    ("part", "version", "refused"),
    [
        (LOCKED, MENDED, []),
        (LOCKED, replace(MENDED, table="with a new column"), []),
        (LOCKED, READY, ["DATA-001"]),
        (LOCKED, None, ["DATA-001"]),
        (SEALED, None, []),
    ],
)
def test_a_request_must_read_the_latest_records(part, version, refused):
    books = Journal()
    books.update(mended(LOCKED))
    assert (
        books.refused("look" if part == LOCKED else "check", inputs(SetRef(part, version=version))) == refused
    )


def test_new_outcomes_of_its_own_rows_let_an_undecided_check_go_on():
    books = Journal()
    books.update(mended(SEALED))
    assert not books.status("can_continue")
    books.undecided()
    books.update(mended(LOCKED))
    assert (books.status("can_continue"), books.refused("check", continues=True)) == (False, ["LIFE-005"])
    books.update(mended(SEALED))
    assert (books.status("can_continue"), books.refused("check", continues=True)) == (True, [])


def test_an_update_moves_the_pins_to_the_mended_columns():
    books = Journal()
    old = SetRef(
        LOCKED, {"Sex": "s0", "site": "t0"}, {"age": "a0"}, every_feature=True, weights="w0", version=READY
    )
    books.pin(inputs(old, anchor=ScoresRef("v0", inputs=("age",)), previous=ScoresRef("v0", inputs=("age",))))
    pins = books.state.pins[LOCKED]
    assert books.state.as_it_is(bare := replace(old, version=None)) == bare
    books.update(mended(LOCKED, keys={"sex": "s1", "ward": "x"}, weights="w1"))
    assert books.state.as_it_is(old) == replace(
        old, keys={"Sex": "s1", "site": "t0"}, weights="w1", version=MENDED
    )
    assert books.state.as_it_is(SetRef(LOCKED)) == SetRef(LOCKED, version=MENDED)
    assert (pins.columns["text sex"], "text ward" in pins.columns, pins.keys["ward"]) == ("s1", False, "x")
    assert [*pins.keys] == ["sex", "site", "ward"]
    assert pins.anchor and pins.first_previous and LIST_OF_FEATURES in pins.columns
    books.update(mended(LOCKED, features={"age": "a1"}, columns=("age",)))
    assert not (pins.anchor or pins.first_previous or LIST_OF_FEATURES in pins.columns)


def test_an_erasure_forwards_every_digest_and_remembers_the_ids():
    books, scored = Journal(), ScoresRef("v0", inputs=("age",))
    books.pin(inputs(SetRef(LOCKED, {"id": "i0"}, {"age": "a0"}), scored))
    books.add("q1", renames={"AGE": "age"})
    for old, new in (("a0", "a1"), ("a1", "a2")):
        said = {"replaces": {old: new}, "refused": (f"id {new}",), "renames": {"Sex": "sex"}}
        entry = books.enter(Change("erasure", "Officer", "Asked.", TODAY, **said))
    state, pins = books.state, books.state.pins[LOCKED]
    assert (state.replaced, state.refused) == ({"a0": "a2", "a1": "a2"}, {"id a1", "id a2"})
    assert pins.columns == pins.latest == {"text id": "i0", "feature age": "a2"}
    assert (pins.scored_from["v0"], state.renames) == ({"age": "a2"}, {"AGE": "age", "Sex": "sex"})
    assert (state.changes[entry].replaces, state.changes[entry].refused) == ({}, ())


def test_a_waiting_check_lapses_if_it_would_now_fail_and_its_rows_pay_for_that_news():
    books = Journal(max_gain=0.05)
    books.add("q1"), books.add("q2")
    first, second = books.passes("v1", "q1"), books.passes("v2")
    before = books.state.bits(SEALED)
    books.update(mended("q2"), retests=(Retest(first.look, ("PERF-001",)), Retest(second.look, ())), bits=3.0)
    assert ([*books.state.held], books.state.undermined) == ([second.look], {})
    assert (books.state.holds[first.look].state, books.state.bits(SEALED)) == ("lapsed", approx(before + 3))
    assert (books.state.bits("q2"), books.state.bits(LOCKED)) == (3, 0)


def charted():
    books = Journal()
    books.add("q0"), books.monitor(BELOW, value=7.0), books.release("v1")
    for value, (name, raised) in enumerate((("q1", ()), ("q2", (ABOVE,)), ("q3", ())), 1):
        books.add(name), books.monitor(*raised, value=value)
    books.add("q4")
    return books


def charts(books):
    watch = books.state.watch
    return watch.waiting, [each.value for each in watch.charts.values()], [kind for kind, _ in alarms(books)]


@pytest.mark.parametrize(
    ("change", "after"),
    [
        (mended("q2"), (["q4"], [0, 3], [ABOVE])),
        (mended("q0", moves_charts=True, corrected=1), (["q4"], [0, 3], [ABOVE])),
        (mended("q2", moves_charts=True), (["q2", "q3", "q4"], [0, 1], [ABOVE])),
        (mended("q1", moves_charts=True), (["q1", "q2", "q3", "q4"], [0], [ABOVE])),
        (mended("q2", moves_charts=True, corrected=1), (["q2", "q3", "q4"], [0, 1], [])),
        (mended("q2", moves_charts=True, erased=1), (["q2", "q3", "q4"], [0, 1], [])),
        (mended("q2", moves_charts=True, overwritten=1), (["q2", "q3", "q4"], [0, 1], [])),
        (mended("q3", moves_charts=True, corrected=1), (["q3", "q4"], [0, 2], [ABOVE])),
    ],
)
def test_charts_go_back_to_a_changed_batch_and_only_a_correction_ends_its_alarm(change, after):
    books = charted()
    books.update(change)
    assert charts(books) == after


@pytest.mark.parametrize("charted_again", [False, True])
@pytest.mark.parametrize(("batch", "standing"), [("q1", []), ("q2", []), ("q3", [ABOVE]), ("q4", [ABOVE])])
def test_a_retraction_ends_only_the_alarms_that_rest_on_its_batch(batch, standing, charted_again):
    books = charted()
    if charted_again:
        books.update(mended("q1", moves_charts=True)), books.monitor()
    books.retract(batch)
    assert charts(books)[2] == standing and batch not in books.state.watch.arrived


def test_an_alarm_whose_batches_are_charted_again_leaves_and_comes_back_with_its_model():
    books = charted()
    (
        books.update(mended("q1", moves_charts=True)),
        books.monitor(),
        books.update(mended("q4", moves_charts=True)),
    )
    books.release("v2")
    assert alarms(books) == []
    books.roll_back()
    assert charts(books)[2] == [ABOVE]


def uncorrected(books, *read, **more):
    return rows.uncorrected(books.state, books.on(*read, **more))


def test_a_check_is_also_worked_out_on_the_records_as_they_were_read():
    books = Journal()
    books.pin(inputs(SetRef(SECOND, version=READY)))
    books.add("read"), books.check(read=books.on(SEALED, "read")), books.add("charted"), books.monitor()
    books.retract("read"), books.retract("charted")
    assert uncorrected(books, SEALED, retracted=("charted",), secondary=inputs(SECOND)) == ()
    assert uncorrected(books, SEALED, retracted=("read", "charted"), secondary=inputs(SECOND)) == (
        (SEALED, READY),
        ("read", READY),
        (SECOND, READY),
    )
    books.add("again", inherits_from=("read", "charted"), version=MENDED)
    assert uncorrected(books, SEALED, "again", retracted=("read",)) == ((SEALED, READY), ("read", READY))
    books.add("q1"), books.update(mended(SEALED, uncorrected=READY))
    assert uncorrected(books, SEALED, "q1") == ((SEALED, READY), ("q1", READY))


@pytest.mark.parametrize(
    ("read", "alters", "corrected", "former"),
    [
        (True, True, None, (LOCKED,)),
        (True, False, None, ()),
        (False, True, None, ()),
        (True, False, READY, (LOCKED,)),
    ],
)
def test_a_new_edition_remembers_the_one_that_it_corrects(read, alters, corrected, former):
    books = Journal()
    if read:
        books.look()
    books.update(mended(LOCKED, uncorrected=corrected))
    books.enter(Pin(inputs(OTHER), (LOCKED,), alters))
    books.enter(Pin(inputs(SECOND), (OTHER, LOCKED)))
    assert (books.state.pins[OTHER].former, books.state.pins[SECOND].former) == (former, former)


@pytest.mark.parametrize(
    ("read", "digest", "table", "kept"),
    [
        (True, "s1", "new", True),
        (False, "s1", "new", False),
        (True, "s0", "new", False),
        (True, "s1", None, False),
    ],
)
def test_a_revision_that_mends_a_column_from_a_new_table_keeps_the_version_that_was_read(
    read, digest, table, kept
):
    books = Journal()
    books.pin(inputs(SetRef(LOCKED, {"sex": "s0", "site": "t0"}, version=READY)))
    if read:
        books.look()
    for version in (replace(READY, table=table), replace(READY, table=table and "newer")):
        books.revise()
        books.pin(inputs(SetRef(LOCKED, {"sex": digest, "site": "t0", "ward": "w"}, version=version)))
        digest += "!" * kept
        assert (books.state.pins[LOCKED].uncorrected, books.state.pins[LOCKED].version) == (
            READY if kept else None,
            version,
        )


@pytest.mark.parametrize(("before", "held"), [((1.0,), False), ((1.0, -1.0), True), ((), True)])
def test_a_pass_waits_unless_it_would_have_passed_without_the_correction(before, held):
    books = Journal()
    books.add("q1")
    books.update(mended(SEALED, filled=1), caller="Nurse")
    books.update(mended("q1", corrected=1), caller="Clerk")
    entry = books.update(mended(SEALED, corrected=2, uncorrected=READY), mended("q1"), caller="Officer")
    result = books.conclude(books.reserve(), 1.0, uncorrected=tuple(map(measurement, before)))
    assert (result.verdict, checks(result.warnings)) == (
        ("PENDING", ["LIFE-009"]) if held else ("ACCEPTED", [])
    )
    assert result.bits == approx(1 - log2(0.1 if held else 0.9) * bool(before))
    assert [*changes.corrections_of(books.state, result.inputs)] == [entry]
    if held:
        assert f"entry {entry} (2 outcomes corrected: Mended.)" in result.warnings[0].message
        for name in ("Custodian", "officer"):
            with pytest.raises(InputError, match="changed the records of this check"):
                books.approve(result, name)
        books.approve(result, "Clerk")
    assert books.state.in_service == 1


def test_whoever_retracted_a_batch_cannot_approve_only_the_pass_that_it_holds():
    books = Journal(max_gain=0.05)
    books.add("q1"), books.check(read=books.on(SEALED, "q1")), books.retract("q1")
    read = books.on(SEALED, retracted=("q1",))
    held, fine = (
        books.conclude(books.reserve(read=read), 1.0, uncorrected=(measurement(n),)) for n in (-1, 1)
    )
    with pytest.raises(InputError, match="changed the records of this check"):
        books.approve(held, "Custodian")
    books.approve(fine, "Custodian")


@pytest.mark.parametrize("by_update", [False, True])
@pytest.mark.parametrize(
    ("doubt", "read", "held"), [(OF_OUTCOMES, 1, 1), (OF_OUTCOMES, 0, 0), (OF_AN_INPUT, 1, 0)]
)
def test_a_pass_on_outcomes_that_were_doubted_waits(doubt, read, held, by_update):
    books = Journal()
    books.add("q1", accepted=() if by_update else (doubt,))
    if by_update:
        books.update(mended("q1"), accepted=(doubt,))
    assert checks(books.passes("v1", *["q1"] * read).warnings) == ["LIFE-009"] * held


def test_one_read_edition_makes_its_patients_read_in_every_edition():
    books = Journal()
    books.look()
    books.enter(Pin(inputs(OTHER), (LOCKED,)))
    books.enter(Pin(inputs(SECOND), (OTHER, LOCKED)))
    assert (books.state.was_read(SECOND), books.state.account(SECOND).looks) == (True, 1)
    assert books.state.pins[SECOND].former == ()


def test_a_change_names_both_the_person_and_the_token_where_they_differ():
    change = Change("update", None, "Mended.", TODAY)
    pairs = [("Lead", None), (None, "ci"), ("Lead", "Lead"), ("Lead", "ci")]
    named = [asker_of(replace(change, by=by, caller=caller)) for by, caller in pairs]
    assert named == ["Lead", "ci", "Lead", "Lead (signed in as ci)"]


def test_an_entry_names_every_piece_of_evidence_that_its_replay_reads():
    version = replace(READY, table="table", unused="unused", erased="erased", reported="reported")
    change = Change(
        *("erasure", "Officer", "Asked.", TODAY),
        (mended("q1", version, keys={"sex": "sex"}, uncorrected=replace(READY, outcomes="as read")),),
        replaces={"destroyed": "stand-in"},
    )
    expected = {"ids", "outcomes", "unused", "erased", "reported", "sex", "as read", "stand-in"}
    assert (set(evidence_of(change)), tables_of(change)) == (expected, ["table"])
    added = Addition(Inputs(SetRef("q1", version=version)), True, TODAY, 1, 1, "order", (ScoresRef("older"),))
    assert set(evidence_of(added)) == {"ids", "outcomes", "unused", "erased", "reported", "order", "older"}
    assert (tables_of(added), tables_of(Pin(added.inputs)), tables_of(Pin(inputs()))) == (
        ["table"],
        ["table"],
        [],
    )
    read = Inputs(
        SetRef("q1", version=READY), elsewhere={"q2": "elsewhere"}, uncorrected=inputs("q0", None, "c")
    )
    assert set(read.digests()) == {"ids", "outcomes", "elsewhere", "q0", "c"}


def test_longer_follow_up_ends_no_alarm_however_often_it_comes():
    books = charted()
    for _ in range(2):
        books.update(mended("q1", moves_charts=True)), books.monitor()
    assert charts(books)[2] == [ABOVE]


def test_a_part_that_nothing_was_priced_for_has_not_answered():
    books = Journal()
    books.add("q1"), books.update(mended("q1"))
    assert not books.state.has_answered("q1")


@pytest.mark.parametrize(
    ("ended", "failed"),
    [
        (lambda books: books.check(), True),
        (lambda books: books.look(read=books.on(SEALED)), False),
        (lambda books: books.undecided(), False),
        (lambda books: books.conclude(books.reserve(screened=OVERLAPPING)), False),
    ],
)
def test_after_a_failed_check_any_new_edition_of_its_rows_could_have_been_chosen(ended, failed):
    books = Journal()
    ended(books)
    books.enter(Pin(inputs("of format 1"), (SEALED,)))
    books.enter(Pin(inputs(SetRef(OTHER, version=READY)), (SEALED,)))
    assert [books.state.pins[each].former for each in ("of format 1", OTHER)] == [(), (SEALED,) * failed]


def test_whoever_brought_only_some_outcomes_is_among_those_who_changed_the_records():
    books = Journal()
    entry = books.update(mended(SEALED, partial=True))
    assert [*changes.corrections_of(books.state, books.on(SEALED))] == [entry]
