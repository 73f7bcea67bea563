"""Patients who come again, in a batch or in a new set, bring what they have spent and told."""

from dataclasses import replace
from math import log2

import numpy as np
import pytest
from pytest import approx

from medagentrx import InputError
from medagentrx.plan.model import SetSpec
from medagentrx.protocol import additions
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.pinning import pin_of
from medagentrx.protocol.records import Addition, Doubt, Pin
from tests.protocol.books import LOCKED, OTHER, SEALED, TODAY, inputs
from tests.protocol.parts import Parts
from tests.protocol.test_years import SEALING


class Ward(Parts):
    def __init__(self, **plan):
        super().__init__(**plan)
        self.lock(LOCKED, "abcd", "0101", **dict.fromkeys(self.plan.identifiers, "pqrs"))

    def bring(self, ref, *scored, sealed=True, **more):
        asked = Addition(Inputs(ref), sealed, TODAY, 0, None, "", scored, **more)
        self.enter(added := additions.checked(self.state, self.plan, asked, self.cohort_of))
        return added


def test_a_batch_is_counted_and_its_review_is_priced_once_its_outcomes_are_read():
    ward = Ward()
    first = ward.bring(ref := ward.ref("q1", "efg", [1, 1, np.nan]))
    assert (first.rows, first.events, first.bits) == (2, 2, approx(-log2(0.999)))
    again = ward.bring(ref, sealed=False)
    assert (again.sealed, again.bits) == (True, 0)
    waiting = ward.bring(ward.ref("q2", "hij", "011", complete=False))
    assert (waiting.rows, waiting.events, waiting.bits) == (3, None, 0)
    doubted = ward.bring(ward.ref("q3", "k", "1"), accepted=(Doubt("y_true", "Odd.", True),))
    assert doubted.bits == approx(-log2(0.001))


@pytest.mark.parametrize(
    ("name", "ids", "patients", "message"),
    [
        ("q2", "ax", "yz", r"\(`row_id`\) who are in the locked set already: 1 of its 2 rows \('a'\)"),
        ("q2", "wx", "yP", r"\(`id`\) who are in the locked set .* `clusters_are: sites`"),
        ("q2", "xe", "yz", "who are among those added on"),
        ("q2", "wx", "tz", "who are among those added on"),
        (LOCKED, "abcd", "pqrs", "who are in the locked set"),
        ("q1", "ef", "tv", "has changed in: id"),
    ],
)
def test_a_batch_holds_no_patient_who_is_there_even_one_who_waits_for_an_outcome(
    name, ids, patients, message
):
    ward = Ward(cluster_by="id")
    ward.bring(ward.ref("q1", "ef", "01", complete=False, id="tu"))
    with pytest.raises(InputError, match=message):
        ward.bring(ward.ref(name, ids, "01" * (len(ids) // 2), complete=False, id=patients))


def test_patients_can_be_added_only_beside_pinned_sets_and_with_the_plans_ids():
    for ward in (Ward(cluster_by="id"), Ward(secondary_holdout_sha256=OTHER)):
        with pytest.raises(InputError, match="only once the plan's sets are pinned"):
            ward.bring(ward.ref("q1", "ef", "01"))


def test_an_id_that_a_spreadsheet_wrote_as_a_power_of_ten_is_the_same_id():
    for held, new in (("3000", "3e3"), ("3e3", "3000")):
        ward = Ward()
        ward.bring(ward.ref("q1", [held], "1"))
        with pytest.raises(InputError, match="among those added"):
            ward.bring(ward.ref("q2", [new], "1"))
        ward.state.method = 3
        assert ward.bring(ward.ref("q2", [new], "1")).rows == 1


@pytest.mark.parametrize(("rows", "new"), [(76, True), (75, False)])
def test_a_column_of_overlap_names_sites_only_with_twenty_rows_to_a_value(rows, new):
    ward = Ward(forbid_overlap_on=("id",))
    ref = ward.ref("q1", [f"new {row}" for row in range(rows)], "0" * rows, id="p" * rows)
    if new:
        assert ward.bring(ref).rows == rows
    else:
        with pytest.raises(InputError, match=r"\(`id`\) who are in the locked set.* update`\.$"):
            ward.bring(ref)


def test_new_patients_may_come_from_the_same_sites():
    ward = Ward(cluster_by="id", clusters_are="sites")
    assert ward.bring(ward.ref("q1", "ef", "01", id="pq")).rows == 2


@pytest.mark.parametrize("told", [False, True])
def test_the_patients_of_a_retracted_batch_come_back_with_what_it_told(told):
    ward = Ward(cluster_by="id")
    ward.bring(ward.ref("q1", "ef", "01", id="tu"))
    if told:
        ward.look(read=inputs("q1"))
    ward.retract("q1")
    assert ward.bring(ward.ref("q2", "gh", "01", id="vw")).inherits_from == ()
    again = ward.ref("q3", "ex", "11", id="tz")
    assert [ward.bring(again).inherits_from for _ in range(2)] == [("q1",) * told, ()]


def by(release, scores, model=None):
    return ScoresRef(scores, release=release, model=model)


@pytest.mark.parametrize(
    ("read", "scored", "message"),
    [
        (False, [by(0, "a"), by(0, "b")], "another release"),
        (False, [by(3, "a")], "another release"),
        (False, [by(1, "x"), by(2, "x", "run")], "also given for another model"),
        (False, [by(1, "x", "run"), by(2, "x", "run")], None),
        (False, [by(None, "b")], None),
        (True, [by(None, "b")], "These rows have answered"),
        (True, [by(1, "a")], "These rows have answered"),
        (True, [by(0, "a"), by(2, "c")], None),
    ],
)
def test_scores_belong_to_one_release_and_stay_once_their_rows_have_answered(read, scored, message):
    ward = Ward()
    for name in ("v1", "v2"):
        ward.check(1.0, inputs(previous=None, candidate=name))
    ward.bring(ref := ward.ref("q1", "ef", "01"), by(0, "a"))
    if read:
        ward.look(read=inputs("q1"))
    if message:
        with pytest.raises(InputError, match=message):
            ward.bring(ref, *scored)
    else:
        ward.bring(ref, *scored)
        assert {each.scores for each in scored} <= ward.state.pins["q1"].lineage.keys()


def meet(parts, ref, previous=None, **more):
    read = Inputs(ref, None if previous is None else parts.scores(previous), **more)
    return pin_of(parts.state, parts.plan, read, parts.cohort_of, parts.evidence)


def numbered(rows, prefix="r"):
    return [f"{prefix}{row}" for row in range(rows)]


RISING, ZIGZAG = np.arange(40) / 40, np.tile([0.1, 0.9, 0.9, 0.1], 10)
Y, UNRELATED = np.tile([0, 1], 20), np.tile([0, 0, 1, 1], 10)


@pytest.mark.parametrize("by_patient", [False, True])
@pytest.mark.parametrize(
    ("rows", "before", "now", "inherits"),
    [
        (40, RISING, ZIGZAG, False),
        (40, RISING, RISING, True),
        (40, RISING, 1 - RISING, True),
        (40, RISING, RISING * 0, False),
        (40, RISING * 0, RISING, False),
        (40, RISING, None, True),
        (40, None, ZIGZAG, True),
        (20, RISING, ZIGZAG, False),
        (19, RISING, ZIGZAG, True),
    ],
)
def test_the_same_ids_with_other_outcomes_are_other_patients_only_if_the_scores_show_it(
    rows, before, now, inherits, by_patient
):
    parts = Parts(cluster_by="id")
    parts.lock(OTHER, numbered(40), Y, previous=before, id=numbered(40, "p"))
    ids, patients = (
        (numbered(rows, "new"), numbered(rows, "p")) if by_patient else (numbered(rows), numbered(rows, "x"))
    )
    pin = meet(
        parts, parts.ref(LOCKED, ids, UNRELATED[:rows], id=patients), None if now is None else now[:rows]
    )
    assert pin.inherits_from == (OTHER,) * inherits


@pytest.mark.parametrize(("flipped", "inherits"), [(68, True), (72, False)])
def test_outcomes_that_agree_by_over_four_standard_errors_are_the_same_patients(flipped, inherits):
    parts, y = Parts(), np.tile([0, 1], 98)  # correlations of 0.306 and 0.265, where 4 / 14 is 0.286
    parts.lock(OTHER, numbered(196), y, previous=np.arange(196))
    now = parts.ref(LOCKED, numbered(196), np.where(np.arange(196) < flipped, 1 - y, y))
    assert meet(parts, now, np.tile([0, 1, 1, 0], 49)).inherits_from == (OTHER,) * inherits


def test_the_plans_own_sets_may_number_their_rows_alike():
    parts = Parts(secondary_holdout_sha256=OTHER)
    parts.lock(OTHER, "abcd", "0101")
    assert meet(parts, parts.ref(LOCKED, "abcd", "0011")).inherits_from == ()


@pytest.mark.parametrize("read", [False, True])
@pytest.mark.parametrize(
    ("ids", "y", "alters"),
    [("abcde", "01011", False), ("bacd", "1001", False), ("abc", "010", True), ("abcd", "0111", True)],
)
def test_a_new_edition_alters_one_that_was_read_if_it_lacks_or_contradicts_a_row(ids, y, alters, read):
    parts = Parts()
    parts.lock(OTHER, [*"abcd", "(erased) 4"], "01011")
    if read:
        parts.look(read=inputs(OTHER))
    pin = meet(parts, parts.ref(LOCKED, ids, y))
    assert (pin.inherits_from, pin.alters) == ((OTHER,), alters and read)


def test_a_set_cannot_hold_added_patients_unless_their_batch_is_retracted():
    ward = Ward()
    ward.bring(ward.ref("q1", "ef", "01"))
    with pytest.raises(InputError, match="has added already"):
        meet(ward, ward.ref(OTHER, "ef", "01"))
    ward.retract("q1")
    assert meet(ward, ward.ref(OTHER, "ef", "01")).inherits_from == ("q1",)


def test_a_new_version_and_the_best_models_scores_are_pinned_once():
    ward = Ward()
    ref = ward.state.ref_of(LOCKED)
    assert (
        meet(ward, ref) is meet(ward, SetRef(LOCKED)) is meet(ward, ref, best=ScoresRef("stand-in")) is None
    )
    for more in ({"ref": replace(ref, version=replace(ref.version, table="new"))}, {"best": by(0, "best")}):
        asked = {"ref": ward.state.ref_of(LOCKED)} | more
        pin = meet(ward, **asked)
        assert pin is not None
        ward.enter(pin)
        assert meet(ward, **asked) is None


@pytest.mark.parametrize(("most", "sites"), [(4, True), (3, False)])
def test_a_column_with_too_many_values_for_sites_names_patients(monkeypatch, most, sites):
    monkeypatch.setattr(additions, "MAX_LEVELS", most)
    parts = Parts()
    with_it, without = parts.ref("a", numbered(80), "0" * 80, id="pqrs" * 20), parts.ref("b", "x", "0")
    assert additions.names_sites(parts.plan, "id", map(parts.cohort_of, (with_it, without))) is sites


def test_a_batch_is_compared_with_a_set_that_has_no_column_of_patients_or_no_row_left():
    ward = Ward(cluster_by="id")
    ward.lock(OTHER, "uv", "01")
    gone = ward.ref("erased", "w", "1", id="w")
    ward.pin(Inputs(replace(gone, version=replace(gone.version, erased=ward.column([0])))))
    assert ward.bring(ward.ref("q1", "ew", "01", id="uw")).rows == 2


def test_the_scores_of_any_release_show_that_a_set_holds_the_same_patients():
    parts = Parts()
    parts.lock(OTHER, numbered(40), Y, previous=ZIGZAG)
    parts.check(1.0, inputs(OTHER, None, parts.scores(RISING)))
    assert meet(parts, parts.ref(LOCKED, numbered(40), UNRELATED), RISING).inherits_from == (OTHER,)


def test_a_set_without_a_column_of_patients_is_compared_by_its_rows_alone():
    parts = Parts(cluster_by="id")
    parts.lock(OTHER, "abcd", "0101")
    assert meet(parts, parts.ref(LOCKED, "wxyz", "0101", id="abcd")).inherits_from == ()


def test_only_the_move_of_an_old_set_into_the_store_is_spared_the_test_of_the_seal():
    parts = Parts(cluster_by="id", **SEALING)
    parts.lock(LOCKED, "ab", "01", id="pq")
    sealed = parts.ref(SEALED, "cd", "01", id="pr")
    parts.pin(Inputs(replace(sealed, version=None)))
    assert meet(parts, sealed).inputs.test_set == sealed
    with_a_column = replace(sealed, features={"age": parts.column([1, 2])})
    for ref, previous in ((sealed, [0.1, 0.2]), (with_a_column, None)):
        with pytest.raises(InputError, match="not sealed"):
            meet(parts, ref, previous)
    parts.pin(Inputs(sealed))
    with pytest.raises(InputError, match="not sealed"):
        meet(parts, sealed)


def test_ids_that_may_be_dates_in_either_order_are_not_taken_as_new():
    ward = Ward()
    ward.bring(ward.ref("q1", ["2020-02-01", "2020-03-04"], "01"))
    with pytest.raises(InputError, match="as year-month-day"):
        ward.bring(ward.ref("q2", ["01/02/2020", "05/06/2020"], "01"))


def test_a_set_of_format_1_alters_nothing_and_is_never_spared_the_test_of_the_seal():
    parts = Parts(cluster_by="id", **SEALING)
    parts.lock(OTHER, "ab", "01"), parts.look(read=inputs(OTHER))
    old = SetRef(parts.evidence.add(b"a\t0\n"))
    assert meet(parts, old) == Pin(Inputs(old), (OTHER,), alters=False)
    sealed = SetRef(parts.evidence.add(b"x\t0\ny\t1\n"), {"id": parts.column("pr")})
    parts.plan = replace(parts.plan, release_test_set=SetSpec(sealed.labels, 10))
    parts.lock(LOCKED, "cd", "01", id="pq"), parts.pin(Inputs(sealed))
    with pytest.raises(InputError, match="not sealed"):
        meet(parts, sealed)
