"""When references change, each release's grades change with them."""

from contextlib import suppress
from dataclasses import replace
from unittest import mock

from medagentrx.protocol import changes
from medagentrx.protocol.evidence.references import Conditions, Inputs, ScoresRef, SetRef
from medagentrx.protocol.records import Change, PartChange
from medagentrx.protocol.tallies import Pins
from tests.protocol.books import SEALED, TODAY
from tests.protocol.journal import READY, Journal


def test_all_that_is_pinned_follows_the_new_grades():
    pins, ref = Pins(anchor=ScoresRef("first"), regraded={"oldest": "first"}), SetRef("set", {}, {"x": "x1"})
    for release, name in enumerate(("first", "second")):
        pins.note(ScoresRef(name, inputs=("x",), conditions=Conditions(canary=f"c{release}")), release, ref)
    pins.note(ScoresRef("third", conditions=Conditions()), 2, ref)
    pins.regrade({"first": "new"})
    assert (pins.anchor, pins.first_previous) == (ScoresRef("new"), None)
    assert pins.regraded == {"oldest": "new", "first": "new"}
    assert pins.lineage == {"new": 0, "second": 1, "third": 2}
    assert pins.releases == {0: "new", 1: "second", 2: "third"}
    assert pins.scored_from["new"] == {"x": "x1"}
    assert pins.canaries == {"first": "c0", "second": "c1", "new": "c0"}


def test_a_passed_check_is_tested_again_on_the_new_grades():
    result = (journal := Journal()).passes("candidate")
    journal.state.pins[SEALED].regrade({"v0": "v0 mended"})
    part = PartChange(SetRef(SEALED, version=READY), regraded={"candidate": "candidate mended"})
    change = Change("update", "Custodian", "Mended.", TODAY, (part,))
    assert "candidate mended" in change.digests()
    for version in (READY, None):
        with (
            mock.patch.object(changes.Loader, "trial", side_effect=LookupError) as trial,
            suppress(LookupError),
        ):
            parts = (replace(part, records=SetRef(SEALED, version=version)),)
            changes._failed_now(journal.state, None, replace(change, parts=parts), result)
        read = trial.call_args.args[1]
        assert (read.previous.scores, read.candidate.scores) == ("v0 mended", "candidate mended")


def test_a_draw_is_known_by_its_model_its_inputs_and_the_canary_alone():
    plain, ran = ScoresRef("a", model="m"), ScoresRef("a", model="m", conditions=Conditions(("numpy 2",)))
    moved = replace(ran, conditions=Conditions(canary="moved"), outputs="outputs")
    assert plain.draw == ran.draw != moved.draw and plain == moved


def test_peoples_grades_are_evidence():
    assert "graded" in Inputs(SetRef("set"), people="graded").digests()
