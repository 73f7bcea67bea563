"""Parts, stages, an alpha a year and rollbacks, at the level of accounts."""

from dataclasses import replace
from math import log2

import pytest

from medagentrx import InputError
from medagentrx.plan.model import Accrual, SetSpec
from medagentrx.protocol import admission, approvals, budget, rows
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.records import Addition, Disclosure, Stage
from medagentrx.protocol.rollbacks import earlier_releases, roll_back
from tests.protocol.books import (
    LOCKED,
    OVERLAPPING,
    SEALED,
    SECOND,
    TODAY,
    Books,
    checks,
    inputs,
    measurement,
)

SEALING = {"release_test_set": SetSpec(SEALED, 10)}
EARLY, LAST = Stage((100,), 600, 0.02, 0.001), Stage((100, 600), 600, 0.02, 0.019)


class Years(Books):
    def __init__(self, **changes):
        super().__init__(**SEALING | {"accrual": Accrual(600)} | changes)

    def add(self, name, sealed=True, previous="v0", others=()):
        read = Inputs(SetRef(name), ScoresRef(previous, release=self.state.in_service))
        self.state.enter(Addition(read, sealed, TODAY, 10, 1, "", others))

    def on(self, *parts, **more):
        first, *rest = (inputs(part, **more) for part in parts)
        return replace(first, added=tuple(rest), account=None if parts[0] in (SEALED, LOCKED) else SEALED)

    def stage(self, slack, *parts, stage=EARLY, **request):
        reservation = self.reserve("check", self.on(*parts), **request)
        return self.conclude(reservation, measurements=(measurement(slack + 2, critical=2.0),), stage=stage)

    def parts(self):
        found = (rows.for_new_check, rows.for_next_stage, rows.for_looks)
        return [each(self.state, self.plan) for each in found]


def test_which_rows_each_request_reads_as_a_check_runs_and_ends():
    books = Years(fresh_rows=True)
    books.add("q1")
    books.add("open", sealed=False)
    assert books.parts() == [(SEALED, "q1"), (SEALED, "q1"), (LOCKED, "open")]
    books.conclude(books.reserve("check", books.on(SEALED, "q1"), OVERLAPPING))
    assert books.parts()[0] == (SEALED, "q1"), "a check that read no label leaves its rows fresh"
    cut_off = books.reserve("check", books.on(SEALED, "q1"))
    assert books.parts() == [(), (), (LOCKED, "open")]
    books.conclude(cut_off, 0.0, measurements=(measurement(1, critical=2.0),), stage=EARLY)
    assert "continue the undecided check" in books.refusals("check")[0].message
    books.add("q2")
    assert books.parts() == [("q2",), (SEALED, "q1", "q2"), (LOCKED, "open")]
    books.stage(-1, SEALED, "q1", "q2", stage=LAST, continues=True)
    assert books.parts() == [(), (), (LOCKED, "open", SEALED, "q1", "q2")]
    assert "undecided" not in books.refusals("check")[0].message


def test_a_request_must_read_just_those_parts():
    books = Years()
    for name in ("q1", "q2"):
        books.add(name)
        books.add(f"open {name}", sealed=False)
    whole = books.on(SEALED, "q1", "q2")
    assert books.refused("check", whole) == books.refused("look", books.on(LOCKED, "open q2")) == []
    for job, read in (
        ("check", books.on(SEALED, "q1")),
        ("check", books.on(SEALED, "q2", "q1")),
        ("check", replace(whole, account=LOCKED)),
        ("look", books.on(LOCKED, "q1")),
    ):
        assert set(books.refused(job, read)) == {"DATA-001"}


def test_a_later_stage_spends_nothing_keeps_its_level_and_is_priced():
    books = Years()
    first = books.stage(-1, SEALED, caller="a")
    assert (first.verdict, first.level, first.bits, first.told.allowed) == ("UNDECIDED", 0.001, 1, False)
    assert books.refused("check", continues=True) == ["LIFE-005"]
    books.add("q1")
    assert books.status("can_continue", "undecided_events", "added_rows") == (True, 100, 10)
    assert books.refused("check", books.on(SEALED, "q1"), continues=True) == []
    for changed in ({"model": {"version": "3"}}, {"model_sha256": "m"}):
        assert books.refused("check", books.on(SEALED, "q1"), continues=True, **changed) == ["DATA-006"]
    assert books.refused("check", books.on(SEALED, "q1", candidate="other"), continues=True) == ["DATA-006"]
    reservation = books.reserve("check", books.on(SEALED, "q1"), continues=True, caller="a")
    assert (reservation.alpha, budget.reserved_level(books.state, books.plan, reservation)) == (0, 0.02)
    second = books.conclude(reservation, 1.0, stage=LAST, beats_best=True)
    assert (second.verdict, second.chances) == ("ACCEPTED", {"PERF-001": 0.5, "decided": 0.25, "best": 0.5})
    assert (second.bits, books.state.best, books.state.used_by["a"]) == (-log2(0.5 * 0.25 * 0.5), 1, 1)
    assert books.status("checks_used", "alpha_used", "undecided_check") == (1, 0.025, None)
    assert [books.state.current(part) for part in (SEALED, "q1")] == ["new", "new"]


def test_a_stage_that_was_cut_off_cannot_finish_a_check_that_was_given_up():
    books = Years()
    books.stage(-1, SEALED)
    books.add("q1")
    cut_off = books.reserve("check", read := books.on(SEALED, "q1"), continues=True)
    assert (books.refused("check", read, cut_off, continues=True), books.status("unfinished_checks")) == (
        [],
        ("2@new",),
    )
    assert checks(books.stage(-1, SEALED, "q1").warnings) == ["LIFE-006"]
    assert (books.refused("check", read, cut_off, continues=True), books.status("unfinished_checks")) == (
        ["LIFE-005"],
        (),
    )


def test_only_a_check_of_rows_whose_truth_was_opened_warns():
    books = Years(accrual=None)
    books.state.enter(Disclosure((LOCKED,), TODAY))
    assert books.check().warnings == books.look().warnings == ()
    books.state.enter(Disclosure((SEALED,), TODAY))
    assert checks(books.check().warnings) == ["LIFE-007"]


def test_a_year_is_365_days_and_holds_no_more_checks_or_alpha_than_the_plan():
    books = Years(accrual=None, checks_a_year=2, max_updates=None)
    assert [books.check(date=day).alpha for day in ("2025-01-01", "2025-03-01")] == [0.05, 0.05]

    def left(day, **changes):
        return budget.checks_left_in_year(books.state, replace(books.plan, **changes), day)

    assert [left(day) for day in ("2025-12-31", "2026-01-01", "2026-02-28", "2026-03-01")] == [0, 1, 1, 2]
    assert (left("2026-01-01", checks_a_year=4), left("2026-01-01", checks_a_year=1, alpha_total=0.4)) == (
        2,
        0,
    )
    assert left(TODAY, checks_a_year=1) == 0
    assert budget.next_check_day(books.state, books.plan, TODAY) == "2026-01-01"
    assert books.status("checks_remaining", "alpha_used", "alpha_remaining", "updates_remaining") == (
        0,
        0.1,
        0,
        None,
    )
    assert (books.refused("check"), books.refused("check", date="2026-01-01")) == (["LIFE-002"], [])


def test_a_rollback_follows_the_line_of_models_that_were_in_service():
    books = Years(accrual=None, max_updates=9)
    books.pin(inputs(SEALED))

    def release(name):
        books.check(1.0, inputs(SEALED, books.state.current(SEALED), name))

    def back(to=None, release=None):
        books.state.enter(done := roll_back(books.state, to, "Lead", "Why.", TODAY, None, release))
        return done.to, done.withdrawn, books.state.current(SEALED)

    release("v1"), release("v2")
    assert back() == (1, 2, "v1")
    assert books.refused("check", inputs(SEALED, "v2")) == ["LIFE-004"]
    release("v3")
    (waiting,) = books.state.held  # as the last release was withdrawn
    books.state.enter(approvals.approve(books.state, books.plan, waiting, "Lead", "Mended.", TODAY, None))
    assert (earlier_releases(books.state), books.status("in_service", "rolls_back_to")) == ([1, 0], (3, 1))
    for wrong in (2, 3, True):
        with pytest.raises(InputError, match="must be a release that came before"):
            back(wrong)
    assert back() == (1, 3, "v1")
    with pytest.raises(InputError, match="already rolled back"):
        back()
    assert back(release=1) == (0, 1, "v0")


def test_the_best_is_pinned_like_any_comparator():
    books = Years(accrual=None)
    books.pin(inputs(SEALED))
    books.check(1.0, inputs(SEALED, candidate="v1"))
    books.add("q1", previous="v1", others=(ScoresRef("first", release=0),))

    def refused(best, release=0, previous="v1"):
        read = inputs("q1", previous, best=ScoresRef(best, release=release))
        return checks(admission.comparator_refusals(books.state, books.plan, read))

    assert refused("first") == refused("v1", None) == []
    assert (
        {*refused("v1")} == {*refused("first", 1)} == {*refused("first", previous="mended")} == {"DATA-006"}
    )
    books.add("q1", previous="mended")
    assert (refused("first"), refused("first", previous="mended")) == (["DATA-006"], [])


def test_the_best_must_be_the_right_release_and_have_its_scores():
    books = Years(accrual=None)
    books.pin(inputs(SEALED))

    def refused(part, previous, best, release):
        read = inputs(part, previous, best=ScoresRef(best, release=release))
        return checks(admission.comparator_refusals(books.state, books.plan, read))

    # While the best is in service, it has the scores of `previous`, even on rows that are new.
    assert (refused("new", "x", "x", 0), refused("new", "x", "y", 0)) == ([], ["DATA-006"])
    books.check(1.0, inputs(SEALED, candidate="v1"))
    assert (refused(SEALED, "v1", "v0", 0), refused(SEALED, "v1", "other", 0)) == ([], ["DATA-006"])
    assert (refused("new", "x", "y", 0), refused("new", "x", "y", 1)) == ([], ["DATA-006"])


@pytest.mark.parametrize(("model", "expected"), [(None, ["DATA-006"]), ("run by the guard", [])])
def test_one_request_cannot_give_the_same_scores_as_two_models(model, expected):
    books = Years(accrual=None)
    books.pin(inputs(SEALED))
    books.check(1.0, inputs(SEALED, candidate="v1"))
    read = inputs("new", ScoresRef("x", release=1), anchor=ScoresRef("x", release=0, model=model))
    assert checks(admission.comparator_refusals(books.state, books.plan, read)) == expected


def test_a_later_stage_must_keep_the_scores_and_controls_of_every_set_that_was_read():
    books = Years(secondary_holdout_sha256=SECOND)

    def read(*parts, secondary="new", **more):
        whole = books.on(*parts, **{"controls": {"shuffled": "c"}} | more)
        return replace(whole, secondary=inputs(SECOND, candidate=secondary))

    first = books.reserve("check", read(SEALED))
    books.conclude(first, measurements=(measurement(1, critical=2.0),), stage=EARLY)
    books.add("q1")
    assert books.refused("check", read(SEALED, "q1"), continues=True) == []
    for changed in ({"candidate": "other"}, {"secondary": "other"}, {"controls": {"shuffled": "other"}}):
        assert books.refused("check", read(SEALED, "q1", **changed), continues=True) == ["DATA-006"]


def test_a_larger_alpha_brings_no_more_checks_in_a_year_than_the_plan_counts():
    books = Years(accrual=None, checks_a_year=2, max_updates=None)
    books.check()
    assert budget.checks_left_in_year(books.state, replace(books.plan, alpha_total=0.4), TODAY) == 1
    books.check()
    assert budget.checks_left_in_year(books.state, replace(books.plan, alpha_total=0.4), TODAY) == 0


def test_sealed_rows_never_answer_looks_while_later_checks_will_read_them():
    books = Years(accrual=None)
    books.add("q1")
    books.check(read=books.on(SEALED, "q1"))
    assert books.parts() == [(SEALED, "q1"), (SEALED, "q1"), (LOCKED,)]


def test_a_verdict_after_an_undecided_stage_is_priced_as_the_surprise_that_it_is():
    books = Years()
    books.stage(-1, SEALED)
    books.add("q1")
    second = books.stage(-1, SEALED, "q1", stage=Stage((100, 200), 600, 0.02, 0.002), continues=True)
    books.add("q2")
    last = books.stage(-1, SEALED, "q1", "q2", stage=LAST, continues=True)
    # A second no has the chance 3/4, and then a yes 1/6. The criterion's first answer costs one bit more.
    assert (second.bits, last.bits) == pytest.approx((-log2(3 / 4), log2(6) + 1))


def test_the_best_so_far_starts_again_against_another_model():
    books = Years(accrual=None)
    books.state.leaders[None] = inputs(candidate="ahead")
    leaders = [books.state.with_leader(None, inputs(previous=name)).leader.scores for name in ("v0", "v1")]
    assert leaders == ["ahead", "v1"]
