"""When a set is pinned, and whose spending it inherits, on cohorts of a few rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from medagentrx import InputError
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.pinning import pin_of
from medagentrx.protocol.records import Pin
from tests.protocol.books import LOCKED, OTHER, RELEASE_SET, SEALED, SECOND, Books, inputs


class Sets(Books):
    """Each character of `ids`, `y` and `patients` is one row's."""

    def __init__(self, method=2, **changes):
        super().__init__(**{"cluster_by": "Patient"} | changes)
        self.state.method, self.tables = method, {}

    def cohort_of(self, ref):
        ids, y = self.tables[ref.labels]
        keys = {name: pa.array(list(patients)) for name, patients in ref.keys.items()}
        return Cohort(
            Rows(pa.array(list(ids)), keys), np.array(list(y), float), cluster_by=self.plan.cluster_by
        )

    def meet(self, read):
        if pin := pin_of(self.state, self.plan, read, self.cohort_of, pytest.fail):
            self.state.enter(pin)
        return pin

    def use(self, labels, ids, y, patients=None):
        self.tables[labels] = ids, y
        return self.meet(inputs(SetRef(labels, {"Patient": patients} if patients else {})))


def after_a_look(*table, **options):
    sets = Sets(**options)
    sets.use(OTHER, *table)
    sets.look(read=inputs(OTHER))
    return sets


@pytest.mark.parametrize(
    ("old", "new", "inherits"),
    [
        ("00001111", "00001111", True),
        ("00001111", "11110000", True),
        ("00001111", "00011111", True),
        ("00001111", "00111111", True),
        ("00001111", "00010111", False),
        ("00001111", "01010101", False),
        ("00001111", "00000000", False),
        ("00000000", "00001111", False),
        ("00000000", "00000000", True),
        ("00000000", "11111111", False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_shared_ids_are_the_same_patients_only_if_their_labels_agree(old, new, inherits):
    """Agreement is a correlation above 0.5, of either sign. The fourth case has 0.58 and the fifth 0.5."""
    sets = after_a_look("abcdefgh", old)
    assert sets.use(LOCKED, "hgfedcba", new[::-1]).inherits_from == ((OTHER,) if inherits else ())
    assert sets.status("looks_used") == inherits


def test_a_correlation_of_exactly_a_half_is_no_agreement():
    assert after_a_look("abc", "012").use(LOCKED, "abc", "021").inherits_from == ()


def test_a_patients_rows_count_by_their_mean_label():
    sets = after_a_look("abcdef", "111111", "pqqrrr")
    assert sets.use(LOCKED, "uvwxyz", "111111", "ppqqrr").inherits_from == (OTHER,)


def test_a_set_inherits_from_each_earlier_one_that_it_overlaps():
    sets = after_a_look("abcd", "0101")
    assert sets.use(SECOND, "efgh", "0101").inherits_from == ()
    assert sets.use(SEALED, "ijkl", "0101").inherits_from == ()
    assert sets.use(LOCKED, "abcdijkl", "01010101").inherits_from == (OTHER, SEALED)


@pytest.mark.parametrize(
    ("method", "old", "new", "inherits"),
    [
        (2, "pqrs", "PQRS", True),
        (1, "pqrs", "pqrs", False),
        (2, None, "pqrs", False),
        (2, "pqrs", None, False),
    ],
)
def test_patients_under_new_row_ids_bring_their_account(method, old, new, inherits):
    sets = after_a_look("abcd", "0101", old, method=method)
    assert sets.use(LOCKED, "efgh", "0101", new).inherits_from == ((OTHER,) if inherits else ())


def test_other_patients_with_the_same_labels_bring_no_account():
    assert after_a_look("abcd", "0101", "pqrs").use(LOCKED, "efgh", "0101", "tuvw").inherits_from == ()


def test_rows_under_new_patient_ids_bring_their_account():
    sets = after_a_look("abcd", "0101", "pqrs")
    assert sets.use(LOCKED, "abcd", "0101", "tuvw").inherits_from == (OTHER,)


def test_a_set_is_mostly_fresh_if_it_shares_under_half_of_the_smaller_one():
    with pytest.raises(InputError, match=r"would inherit.* 2 of its 5 rows \('a', 'b'\)"):
        after_a_look("abcde", "01010").use(LOCKED, "abxyz", "01010")
    assert after_a_look("abcd", "0101").use(LOCKED, "abxyz", "01010").inherits_from == (OTHER,)
    assert after_a_look("abcde", "01010").use(LOCKED, "abxy", "0101").inherits_from == (OTHER,)


def test_a_mostly_fresh_set_inherits_under_method_1_or_where_nothing_was_spent():
    unspent = Sets()
    unspent.use(OTHER, "abcde", "01010")
    for sets in (unspent, after_a_look("abcde", "01010", method=1)):
        assert sets.use(LOCKED, "abxyz", "01010").inherits_from == (OTHER,)


def test_two_sets_of_one_plan_share_no_row_and_never_an_account():
    sets = Sets(secondary_holdout_sha256=SECOND)
    sets.use(LOCKED, "abcd", "0101", "pqrs")
    with pytest.raises(InputError, match="Two of the plan's sets share rows"):
        sets.use(SECOND, "abcd", "0101")
    assert sets.use(SECOND, "efgh", "0101", "pqrs").inherits_from == ()


@pytest.mark.parametrize(("first", "then", "role"), [(LOCKED, SEALED, "release"), (SEALED, LOCKED, "locked")])
def test_one_patient_in_both_sets_breaks_the_seal(first, then, role):
    sets = Sets(**RELEASE_SET)
    sets.use(first, "abcd", "0101", "pqrs")
    with pytest.raises(InputError, match=rf"not sealed.*In the {role} set those are 1 of its 4 rows \('h'\)"):
        sets.use(then, "efgh", "1010", "tuvs")
    assert sets.use(then, "efgh", "1010", "tuvw").inherits_from == ()


@pytest.mark.parametrize(
    ("options", "then", "old", "new"),
    [
        ({"method": 1}, SEALED, "pqrs", "pqrs"),
        ({"cluster_by": None}, SEALED, "pqrs", "pqrs"),
        ({"secondary_holdout_sha256": SECOND}, SECOND, "pqrs", "pqrs"),
        ({}, SEALED, None, "pqrs"),
        ({}, SEALED, "pqrs", None),
    ],
)
def test_the_seal_is_checked_only_between_the_two_sets_patients(options, then, old, new):
    sets = Sets(**RELEASE_SET, **options)
    sets.use(LOCKED, "abcd", "0101", old)
    assert sets.use(then, "efgh", "0101", new).inherits_from == ()


def test_a_seal_that_method_1_let_pass_stops_checks_but_not_looks():
    sets = Sets(method=1, **RELEASE_SET)
    locked, sealed = (LOCKED, "abcd", "0101", "pqrs"), (SEALED, "efgh", "0101", "pqrs")
    sets.use(*locked)
    sets.use(*sealed)
    sets.state.method = 2
    assert sets.use(*locked) is None
    with pytest.raises(InputError, match="not sealed"):
        sets.use(*sealed)


@pytest.mark.parametrize(("rows", "end"), [(100, r"'99'\)"), (101, r"'99' and 1 more\)")])
def test_a_hundred_shared_rows_are_named(rows, end):
    sets, table = Sets(**RELEASE_SET), (list(map(str, range(rows))), "1" * rows)
    sets.use(LOCKED, *table)
    with pytest.raises(InputError, match=end):
        sets.use(SEALED, *table)


@pytest.mark.parametrize(
    "new",
    [
        {"previous": ScoresRef("v0")},
        {"anchor": ScoresRef("anchor")},
        {"test_set": SetRef(LOCKED, {"sex": "1"})},
    ],
    ids=lambda new: next(iter(new)),
)
def test_a_comparator_or_a_column_is_pinned_once_when_it_first_comes(new):
    sets, bare = Sets(), Inputs(SetRef(LOCKED))
    read = replace(bare, **new)
    assert [sets.meet(each) for each in (bare, bare, read, read, bare)] == [
        Pin(bare),
        None,
        Pin(read),
        None,
        None,
    ]
