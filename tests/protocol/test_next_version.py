"""What an update does to a few rows' outcomes, to the checks that read them, and what that costs."""

from dataclasses import replace
from math import log2, nan

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from medagentrx import InputError
from medagentrx.protocol import changes
from medagentrx.protocol.changes import Outcomes
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.records import Addition, Change, Doubt, PartChange, Retest
from tests.protocol.books import SEALED, TODAY
from tests.protocol.journal import Journal
from tests.protocol.test_fold import planned, survival

SURVIVAL, REGRESSION = (
    planned(**survival(2)).outcome,
    planned(
        task="regression",
        criteria=[{"metric": "mse", "test": "non_inferiority", "vs": ["previous"], "margin": 0.02}],
    ).outcome,
)


def values(y):
    """In text, each character is a row's outcome, and `?` is unknown."""
    return np.array([nan if each == "?" else float(each) for each in y] if isinstance(y, str) else y, float)


def text(y, used=True):
    return "".join("?" if np.isnan(each) else str(int(each)) for each in np.where(used, y, nan))


class Records(Journal):
    def __init__(self, y, complete=True, **plan):
        super().__init__(**plan)
        self.evidence, self.rows = Evidence({}.__getitem__), {}
        self.bring("q1", y, **{} if complete else {"complete": False})

    def bring(self, name, y, **first):
        ids = self.evidence.add_column(
            pa.array([f"{name} {row}" for row in range(len(y))], pa.large_string())
        )
        version = changes.first_outcomes(self.plan.outcome, values(y), **first)
        ref = SetRef(name, version=version.stored(self.evidence, ids, "first"))
        self.enter(Addition(Inputs(ref), True, TODAY, len(y), None, ""))

    def read(self):
        self.look(read=self.on("q1"))
        return self

    def asked(self, y, erase=(), name="q1", keys=(), weights=None, **more):
        y, erased = values(y), np.isin(np.arange(len(y)), erase)
        version = Outcomes(y, y, ~erased, erased).stored(
            self.evidence, self.state.pins[name].version.ids, "new"
        )
        return PartChange(SetRef(name, dict(keys), weights=weights, version=version), **more)

    def change(self, action="update", *parts, by="Custodian", reason="Mended.", **more):
        asked = Change(action, by, reason, TODAY, parts, **more)
        self.enter(change := changes.completed(self.state, self.plan, self.evidence, asked))
        return change

    def put(self, y, erase=(), accepted=(), **more):
        return self.change("erasure" if erase else "update", self.asked(y, erase, **more), accepted=accepted)

    def outcomes(self):
        """Those that tests read, all that are reported, and those of the uncorrected version."""
        pins = self.state.pins["q1"]
        now, old = (each and Outcomes.of(self.evidence, each) for each in (pins.version, pins.uncorrected))
        return text(now.tested, now.used), text(now.reported), old and text(old.tested, old.used)


def counts(change):
    [part] = change.parts
    return part.filled, part.extended, part.corrected, part.erased, part.events, part.moves_charts


def test_new_outcomes_wait_until_they_are_complete_and_a_correction_is_read_at_once():
    books = Records("011???")
    assert counts(books.put("0011??")) == (1, 0, 1, 0, 1, True)
    assert books.outcomes() == ("001???", "0011??", None)
    assert counts(books.put("00100?")) == (1, 0, 1, 0, 1, False)
    assert counts(books.put("00100?", complete=True)) == (0, 0, 0, 0, 1, True)
    assert books.outcomes() == ("00100?", "00100?", None)
    assert books.state.pins["q1"].version.reported is None
    assert counts(books.put("0?100?")) == (0, 0, 1, 0, 1, False)
    assert books.outcomes()[0] == "0?100?"


def test_a_batch_that_is_not_complete_is_read_only_once_it_is_and_its_review_is_priced_then():
    books = Records("01?", complete=False)
    change = books.put("11?")
    assert (books.outcomes()[0], counts(change)[4:], change.bits) == ("???", (None, False), 0)
    assert books.put("110", complete=True).bits == approx(-log2(0.999))
    assert books.outcomes()[0] == "110"
    doubts = Doubt("age", "Odd."), Doubt("y_true", "Odd.", True)
    assert [books.put("111", accepted=doubts[:n]).bits for n in (1, 2)] == approx([0, -log2(0.001)])


def test_records_that_were_read_keep_an_uncorrected_version_which_takes_only_what_is_new():
    books = Records("011??").read()
    books.put("0110?", complete=True)
    assert books.outcomes()[2] is None
    books.put("1?10?")
    assert books.outcomes() == ("1?10?", "1?10?", "0110?")
    books.put("1?101", complete=True, uncorrected=replace(books.state.pins["q1"].version, table="as read"))
    pins = books.state.pins["q1"]
    assert (books.outcomes()[2], pins.uncorrected.table, pins.version.table) == ("01101", "as read", "new")
    assert books.put("1?101").parts[0].uncorrected.table == "new"


def test_an_overwritten_input_or_an_erased_row_is_a_correction_too():
    books = Records("01").read()
    books.put("01", overwritten=1)
    assert books.outcomes()[2] == "01"
    books = Records("011?").read()
    assert (counts(books.put("011?", erase=[3]))[3:], books.outcomes()[2]) == ((1, 2, False), None)
    assert counts(books.put("011?", erase=[2, 3]))[3:] == (1, 1, False)
    assert counts(books.put("0111", complete=True))[3] == 0
    assert books.outcomes()[::2] == ("01??", "011?")


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ([1, 0], [1.5, 0], (0, 1, 0, True)),
        ([1, 0], [3, 0], (0, 1, 0, True)),
        ([3, 0], [4, 1], (0, 1, 0, False)),  # past the horizon
        ([3, 0], [1, 1], (0, 0, 1, True)),
        ([3, 0], [1, 0], (0, 0, 1, True)),
    ],
)
def test_longer_follow_up_only_adds_and_moves_the_charts_only_before_the_horizon(before, after, found):
    books = Records([before, [3, 0], [1, 1]], outcome=SURVIVAL).read()
    change = books.put([after, [5, 0], [1, 1]], complete=True)
    assert (counts(change)[0], counts(change)[1] - 1, counts(change)[2], counts(change)[5]) == found
    assert bool(books.state.pins["q1"].uncorrected) == bool(found[2])


def test_follow_up_that_waits_for_its_period_is_not_read_yet():
    books, longer = Records([[1, 0], [1, 1]], outcome=SURVIVAL), [[3, 0], [1, 1]]
    asked = books.put(longer).parts[0]
    now = Outcomes.of(books.evidence, asked.records.version)
    assert (now.tested.tolist(), now.reported.tolist()) == ([[1, 0], [1, 1]], longer)
    again = books.change("update", PartChange(asked.records, complete=True))  # as a replay asks
    assert Outcomes.of(books.evidence, again.parts[0].records.version).tested.tolist() == longer


def test_follow_up_past_one_horizon_moves_the_charts_of_the_next():
    books = Records([[3, 0], [1, 1]], outcome=planned(task="survival", outcome={"horizons": [2, 4]}).outcome)
    assert counts(books.put([[5, 0], [1, 1]], complete=True))[5]


def test_the_uncorrected_version_takes_longer_follow_up_and_rows_that_it_had_not_read():
    books = Records([[1, 0], [1, 1], [1, 1]], outcome=SURVIVAL).read()
    books.put([[3, 0], [2, 1], [1, 1]], complete=True)
    kept = Outcomes.of(books.evidence, books.state.pins["q1"].uncorrected)
    assert kept.tested.tolist() == [[3, 0], [1, 1], [1, 1]]


def test_a_subgroup_a_weight_or_a_number_moves_the_charts_of_a_batch_and_never_of_a_set():
    books = Records("01")
    assert [
        counts(books.put("01", **more))[5] for more in ({}, {"keys": {"sex": "s"}}, {"weights": "w"})
    ] == [
        False,
        True,
        True,
    ]
    waited = Records("01", complete=False)
    assert counts(waited.put("0?", complete=True))[5]
    assert [counts(Records("35", outcome=REGRESSION).put(y))[5] for y in ("35", "36")] == [False, True]
    del books.state.batches["q1"]
    books.state.watch.arrived.clear()
    assert not counts(books.put("11"))[5]


@pytest.mark.parametrize(
    ("action", "more", "message"),
    [
        ("update", {"by": " "}, "`by` must be"),
        ("update", {"reason": " "}, "Give a `reason`"),
        ("retraction", {"retracted": SEALED}, "Only a batch that was added"),
        ("retraction", {"retracted": "gone"}, "Only a batch that was added"),
        ("retraction", {}, "That is no retraction"),
        ("update", {"retracted": "q1"}, "That is no update"),
        ("update", {"replaces": {"a": "b"}}, "That is no update"),
        ("update", {"part": {"erase": [0]}}, "Only an erasure removes rows"),
        ("update", {"part": {"name": "gone"}}, "A retracted batch cannot be updated"),
    ],
)
def test_a_change_is_only_what_it_says_that_it_is(action, more, message):
    books, more = Records("01"), dict(more)
    books.bring("gone", "00")
    books.change("retraction", retracted="gone", by=None)
    books.change("erasure", books.asked("00", [0], "gone"), replaces={"c": "d"})
    parts = [books.asked("01"), books.asked("01", **more.pop("part"))] if "part" in more else []
    with pytest.raises(InputError, match=message):
        books.change(action, *parts, **more)


Y = "01" * 100
FLIPPED = "10" * 100


class Released(Records):
    """The candidate ranks two batches perfectly, and the previous model does no better than chance."""

    def __init__(self, weights=False, meta=(), **plan):
        super().__init__(Y, **plan)
        self.bring("q2", Y)
        good, blind = map(
            self.evidence.add_column, (values(Y) / 2 + 0.25, np.repeat(np.linspace(0, 1, 100), 2))
        )
        first, second = (
            Inputs(self.state.ref_of(name), ScoresRef(blind), candidate=ScoresRef(good))
            for name in ("q1", "q2")
        )
        if weights:
            self.even = self.evidence.add_column(np.ones(len(Y)))
            first, second = (
                replace(e, test_set=replace(e.test_set, weights=self.even)) for e in (first, second)
            )
            self.pin(first), self.pin(second)
        read = replace(first, added=(second,), account=SEALED)
        self.result = self.check(1.0, read, model=meta)


@pytest.mark.parametrize("held", [False, True])
def test_a_passed_check_is_worked_out_again_on_all_the_changes_so_far(held):
    books = Released(max_gain=0.05 if held else None)
    books.bring("unread", Y)
    assert books.put(FLIPPED, name="unread").retests == books.put(Y).retests == ()
    first = books.put(FLIPPED[:100] + Y[100:])
    assert (first.retests, first.bits) == ((Retest(books.result.look, ()),), approx(-log2(0.98)))
    second = books.put(FLIPPED, name="q2")
    assert (second.retests, second.bits) == ((Retest(books.result.look, ("PERF-001",)),), approx(-log2(0.01)))
    third = books.change("retraction", retracted="q1")
    assert (len(third.retests), third.bits) == ((0, 0) if held else (1, 1))


def test_a_check_is_worked_out_again_without_retracted_batches_and_fails_with_no_rows_left():
    books = Released()

    def failed(change):
        return [each.failed_checks for each in change.retests]

    assert failed(books.put(Y, keys={"sex": "s"})) == failed(books.put(Y, weights="w")) == [()]
    books.put(FLIPPED)
    assert failed(books.change("retraction", retracted="q1")) == [()]
    assert failed(books.put(Y, erase=[0], name="q2")) == [()]
    with pytest.raises(InputError, match="data retract 2"):
        books.put(Y, erase=range(200), name="q2")
    assert failed(books.put("?" * 200, name="q2")) == [("LIFE-009",)]
    assert failed(books.change("retraction", retracted="q2")) == [("LIFE-009",)]


def test_a_check_is_worked_out_again_with_the_new_weights():
    books = Released(weights=True)
    half_wrong = FLIPPED[:100] + Y[100:]
    assert [books.put(half_wrong).retests[0].failed_checks] == [()]
    heavy = books.evidence.add_column(np.repeat([1000.0, 1.0], 100))
    assert books.put(half_wrong, weights=heavy).retests[0].failed_checks == ("PERF-001",)


def test_a_check_is_worked_out_again_as_a_recalibration_if_it_was_one():
    books = Released(meta={"recalibration": {"intercept": 0.1}})
    assert books.put(FLIPPED).retests[0].failed_checks == ()


def test_no_erasure_leaves_a_part_in_use_with_no_row():
    books = Records("01?")
    books.bring("waits", "01", complete=False)
    books.put("01", erase=[0], name="waits")
    for name, number in (("q1", 1), ("waits", 2)):
        with pytest.raises(InputError, match=f"leave batch {number} with no row"):
            books.put("01?"[: 4 - number], erase=[0, 1], name=name)
    books.change("retraction", retracted="waits")
    books.put("01", erase=[0, 1], name="waits")
    del books.state.batches["q1"]
    books.state.watch.arrived.clear()
    sealed = books.plan
    books.plan = replace(sealed, secondary_holdout_sha256="q1")
    with pytest.raises(InputError, match="leave the secondary holdout with no row"):
        books.put("01?", erase=[0, 1])
    books.plan = sealed
    assert books.put("01?", erase=[0, 1]).parts[0].erased == 2


@pytest.mark.parametrize(
    ("y", "complete", "partial", "uncorrected"),
    [
        ("0110", True, False, None),
        ("011?", True, True, "01??"),
        ("011?", False, False, None),
        ("01??", True, False, None),
        ("11??", True, False, "01??"),
    ],
)
def test_after_a_failed_check_outcomes_that_leave_others_unknown_are_treated_as_chosen(
    y, complete, partial, uncorrected
):
    books = Records("01??")
    books.check(read=books.on("q1"))
    assert (books.put(y, complete=complete).parts[0].partial, books.outcomes()[2]) == (partial, uncorrected)


def test_so_is_longer_follow_up_of_some_of_the_censored():
    books = Records([[1, 0], [1, 0], [1, 1]], outcome=SURVIVAL)
    books.check(read=books.on("q1"))
    assert books.put([[3, 0], [1, 0], [1, 1]], complete=True).parts[0].partial


def test_outcomes_that_are_all_read_are_stored_once():
    books = Records("01")
    assert books.put("01").parts[0].records.version.reported is None
