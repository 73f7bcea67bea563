"""What the fold makes of a part that is pinned anew, or that comes again in a batch."""

from dataclasses import replace

import pytest

from medagentrx.protocol.evidence.references import ScoresRef, SetRef
from medagentrx.protocol.records import Change, PartChange
from medagentrx.protocol.state import ends_stages
from tests.protocol.books import LOCKED, OTHER, SEALED, TODAY, Books, inputs
from tests.protocol.journal import READY, Journal


@pytest.mark.parametrize(("note", "kept"), [("as it was", True), ("mended", False)])
def test_outputs_are_drawn_anew_once_any_input_is_mended(note, kept):
    books = Books()
    books.pin(inputs(SetRef(LOCKED, features={"age": "ages", "note": "as it was"})))
    books.state.pins[LOCKED].drawn = {"model": "outputs"}
    books.pin(inputs(SetRef(LOCKED, features={"age": "ages", "note": note})))
    assert bool(books.state.pins[LOCKED].drawn) is kept


def test_a_batch_whose_outcomes_all_wait_is_not_in_use():
    (journal := Journal()).add("q1", version=replace(READY, used=0))
    assert journal.state.in_use(SEALED) and not journal.state.in_use("q1")


def test_a_batch_with_patients_who_were_read_before_remembers_their_former_records():
    (journal := Journal()).add("q1")
    journal.passes("new", "q1")
    journal.retract("q1")
    journal.add("q1 again", inherits_from=("q1",))
    assert journal.state.pins["q1 again"].former == ("q1",)


def test_a_cut_off_run_pays_for_no_other_model():
    first, second = (Books().request("check", model_sha256=each).run_key for each in "ab")
    assert first != second


@pytest.mark.parametrize("columns", [(), ("note",)])
def test_an_update_regrades_and_one_of_inputs_lets_outputs_be_drawn_anew(columns):
    journal = Journal()
    (pins := journal.state.pins[LOCKED]).drawn = {"model": "outputs"}
    journal.update(PartChange(SetRef(LOCKED, version=READY), columns=columns, regraded={"v0": "regraded"}))
    assert (journal.state.current(LOCKED), bool(pins.drawn)) == ("regraded", not columns)


@pytest.mark.parametrize(("model", "outputs"), [("model", "first"), (None, "first"), ("model", None)])
def test_the_first_outputs_of_a_model_stand_on_each_part_that_is_pinned(model, outputs):
    journal, candidate = Journal(), ScoresRef("grades", model=model, outputs=outputs)
    for each in (candidate, replace(candidate, outputs=outputs and "second")):
        added, second = (inputs(part, candidate=each) for part in (OTHER, SEALED))
        journal.reserve("look", inputs(candidate=each, added=(added,), secondary=second))
    drawn = {candidate.draw: "first"} if model and outputs else {}
    assert [pins.drawn for pins in journal.state.pins.values()] == [drawn, drawn]


@pytest.mark.parametrize("regraded", [{}, {"v0": "regraded"}])
def test_new_grades_end_an_undecided_check(regraded):
    change = Change("update", "Custodian", "Mended.", TODAY, (PartChange(SetRef(LOCKED), regraded=regraded),))
    assert ends_stages(change, inputs()) is bool(regraded)
