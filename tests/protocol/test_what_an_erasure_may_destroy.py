"""An erasure destroys ids and inputs alone, and an erased row never helps a candidate."""

from dataclasses import replace
from math import nan
from types import SimpleNamespace

import numpy as np
import pytest

from medagentrx.outcomes.tasks.graded import Graded
from medagentrx.protocol.erasure import Inventory
from medagentrx.protocol.evidence.loader import Loader, _with_stand_ins
from medagentrx.protocol.evidence.references import (
    Conditions,
    Inputs,
    ManifestRef,
    ScoresRef,
    SetRef,
    Version,
)
from medagentrx.protocol.records import Addition, Change, Nomination, PartChange, Pin
from tests.protocol.books import TODAY, Books, plan
from tests.protocol.parts import Parts

PLAN = plan(forbid_overlap_on=("mrn",), cluster_by="site", clusters_are="sites")


def part(name):
    """Whatever may be destroyed begins with `!`."""
    keys = {"mrn": f"!{name} mrn", "site": f"{name} site", "sex": f"{name} sex"}
    version = Version(f"!{name} ids", f"{name} outcomes", 1, 1)
    return SetRef(
        name, keys, {"age": f"!{name} age"}, {"bmi": f"!{name} bmi"}, weights=f"{name} w", version=version
    )


def run(name):
    return ScoresRef(f"{name} scores", model=name, conditions=Conditions(known_answers=f"!{name} answers"))


READ = Inputs(
    part("set"),
    *map(run, ("previous", "anchor", "candidate")),
    manifest=ManifestRef(
        1, None, {"mrn": "!training mrn", "ward": "!ward"}, {"age": "!training age"}, "labels"
    ),
    secondary=Inputs(part("second")),
    validation=Inputs(SetRef("!validation"), ScoresRef("validation scores")),
    uncorrected=Inputs(part("as read")),
    added=(Inputs(part("batch")),),
)
CHANGED = PartChange(part("set"), uncorrected=Version("!uncorrected ids", "uncorrected outcomes", 1, 1))


@pytest.mark.parametrize(
    "record",
    [
        lambda: Pin(READ),
        lambda: Books().preflight(READ),
        lambda: Books().reserve(read=READ),
        lambda: Addition(Inputs(part("batch")), True, TODAY, 1, 1, "arrival", (run("older"),)),
        lambda: Change(
            "erasure", "", "", TODAY, (CHANGED, PartChange(part("b"))), replaces={"old": "!stand-in"}
        ),
    ],
)
def test_only_ids_and_inputs_are_erasable(record):
    inventory = Inventory()
    inventory.take(record(), PLAN)
    assert inventory.erasable == {digest for digest in inventory.named if digest.startswith("!")} != set()


def test_each_erasable_piece_is_listed_under_its_table():
    inventory = Inventory()
    inventory.take(Pin(READ), PLAN)
    inventory.take(Books().look(read=READ), PLAN)
    tables = inventory.tables
    assert (
        set().union(inventory.known_answers, *(each.digests for each in tables.values()))
        == inventory.erasable
    )
    assert (tables["set"].ids, tables["set"].labels) == ({"!set mrn": "mrn", "!set ids": "row_id"}, None)
    [manifest] = (each for each in tables.values() if "!ward" in each.digests)
    assert (manifest.ids, manifest.values) == (
        {"!training mrn": "mrn"},
        {"!ward": "ward", "!training age": "age"},
    )


def test_an_input_with_the_very_bytes_of_an_outcome_stays():
    inventory = Inventory()
    inventory.take(Pin(Inputs(replace(part("set"), features={"leak": "set outcomes"}))), PLAN)
    assert "set outcomes" not in inventory.erasable


def test_an_erased_row_gets_the_candidates_worst_score_and_the_best_of_any_other_model():
    parts = Parts()
    ref = parts.ref("set", "abcd", "0101")
    ref = replace(ref, version=replace(ref.version, erased=parts.evidence.add_rows(np.arange(4) > 1)))
    scores = parts.scores([0.3, 0.6, nan, nan])
    whole = Inputs(
        parts.ref("batch", "e", "1"), *[parts.scores([0.5])] * 3, {"shuffled": parts.column([0.5])}
    )
    read = Inputs(ref, scores, scores, scores, {"shuffled": scores.scores}, added=(whole,))
    trial = Loader(parts.plan).trial(parts.evidence, read)
    assert trial.candidate.values.tolist() == [0.3, 0.6, 0.6, 0.3, 0.5]
    for best in (trial.previous.values, trial.anchor.values, trial.controls["shuffled"]):
        assert best.tolist() == [0.3, 0.6, 0.3, 0.6, 0.5]


def test_a_nominees_known_answers_are_destroyed_and_its_model_is_not():
    (inventory := Inventory()).take(Nomination(None, "", "", 0, TODAY, candidate=run("nominee")), PLAN)
    assert (inventory.known_answers, inventory.lasting) == (
        {"!nominee answers"},
        {"nominee", "nominee scores"},
    )


def test_an_erased_case_has_the_worst_grade_for_a_candidate_and_the_best_for_a_comparator():
    cohort = SimpleNamespace(task=Graded.of({"grader": "exact"}))
    found = [_with_stand_ins(np.array([0.5, nan]), cohort, worst=each).tolist() for each in (True, False)]
    assert found == [[0.5, 0], [0.5, 1]]
