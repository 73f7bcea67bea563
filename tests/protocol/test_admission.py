"""Each refusal, just inside and just outside its limit."""

import pytest

from medagentrx import InputError, PlanError
from medagentrx.plan.model import Frequency, GuardSpec, Modification
from medagentrx.protocol.admission import next_check_refusals
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.protocol.evidence.references import ManifestRef, RefitRef, ScoresRef, SetRef
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.settings import noise_of
from tests.protocol.books import (
    LOCKED,
    OTHER,
    OVERLAPPING,
    RELEASE_SET,
    SEALED,
    SECOND,
    TODAY,
    Books,
    checks,
    inputs,
    plan,
)


@pytest.mark.parametrize(
    ("period", "released", "same", "later"),
    [
        (
            "month",
            "2025-10-01",
            "2025-10-31",
            ["2025-11-01", "2026-10-01", "2025-01-01", "2024-11-01", "2024-12-01", "2025-09-30"],
        ),
        ("month", "2025-11-01", "2025-11-30", ["2025-01-01"]),
        ("quarter", "2025-04-01", "2025-06-30", ["2025-07-01", "2026-04-01", "2025-03-31"]),
        ("year", "2025-01-01", "2025-12-31", ["2026-01-01", "2024-12-31"]),
        ("year", "2024-01-01", "2024-12-31", ["2025-01-01"]),
    ],
)
def test_updates_are_counted_by_the_calendar(period, released, same, later):
    books = Books(update_frequency=Frequency(period, 2))
    books.check(1, date=released)
    assert books.refused("check", date=same) == []
    books.check(1, date=released)
    assert books.refused("check", date=same) == ["PLAN-004"]
    assert books.refused("look", date=same) == []
    assert [date for date in later if books.refused("check", date=date)] == []


def test_a_resumed_check_counts_in_the_period_that_it_began_in():
    books = Books(update_frequency=Frequency("month", 1))
    begun = books.reserve(date="2025-01-31")
    books.check(1, date="2025-01-31")
    assert books.refused("check", resumed=begun, date="2025-02-01") == ["PLAN-004"]


def test_no_check_follows_the_last_update():
    books = Books(max_updates=1)
    books.check(1)
    books.revise(max_updates=1, **RELEASE_SET)
    assert (books.refused("check"), books.status("checks_remaining")) == (["PLAN-004"], 0)


@pytest.mark.parametrize("screened", [{}, {"screened": OVERLAPPING}])
def test_a_resumed_request_has_paid_already(screened):
    books = Books(looks=1, max_updates=1)
    begun = books.reserve(**screened)
    assert "DATA-004" in books.refused("check")
    assert books.refused("check", inputs(), resumed=begun) == []


def test_looks_stop_at_the_reserve_and_checks_at_the_last_evaluation():
    books = Books(looks=2, reserved=1)
    books.look()
    assert [books.refused(job) for job in ("look", "preflight", "check")] == [["DATA-004"], ["DATA-004"], []]
    assert "ask for a formal check" in books.refusals()[0].message
    books.check()
    assert "fresh data" in books.refusals("check")[0].message
    assert "tell the custodian" in books.refusals(quota=3)[0].message
    assert checks(next_check_refusals(books.state, books.plan, TODAY)) == ["DATA-004"]


@pytest.mark.parametrize("job", ["look", "check"])
def test_a_quota_stops_its_caller_alone_and_adds_nothing_to_the_set(job):
    books = Books(looks=2)
    books.look(caller="a")
    assert "quota of 1" in books.refusals(job, caller="a", quota=1)[0].message
    assert books.refused(job, caller="a", quota=2) == books.refused(job, caller="b", quota=1) == []
    books.look(caller="a")
    assert books.refused(job, caller="b", quota=1) == ["DATA-004"]


def test_preflights_have_their_own_limit():
    books = Books(guard=GuardSpec(2))
    books.preflight()
    assert books.refused("preflight") == []
    books.preflight()
    assert (books.refused("preflight"), books.refused("look")) == (["DATA-004"], [])


def test_a_modification_that_is_not_automatic_needs_a_check():
    books, manual, unknown = Books(), {"modification_id": "M2"}, {"modification_id": "M9"}
    assert books.refused("check", model=manual) == []
    assert "needs a supervisor" in books.refusals("look", model=manual)[0].message
    assert "not in the plan" in books.refusals("check", model=unknown)[0].message


def test_the_architecture_is_the_last_one_released_under_this_plan():
    def refused():
        return [name for name in (None, "a", "b") if books.refused(model={"architecture_sha256": name})]

    books = Books()
    books.check(1, model={"architecture_sha256": "a"})
    books.check(1)
    assert refused() == ["b"]
    assert books.refused(model={"architecture_sha256": "b"}) == ["PLAN-002"]
    books.revise()
    assert refused() == []


@pytest.mark.parametrize(
    ("planned", "given", "refused"),
    [("a", "a", []), ("a", None, []), (None, "b", []), ("a", "b", ["PLAN-003"])],
)
def test_an_intended_use_must_be_the_plans(planned, given, refused):
    assert Books(intended_use_sha256=planned).refused(model={"intended_use_sha256": given}) == refused


def test_each_job_reads_the_sets_that_the_plan_pins():
    books = Books(**RELEASE_SET, secondary_holdout_sha256=SECOND)
    assert books.refused("look", inputs(LOCKED)) == books.refused("check", inputs(SEALED)) == []
    assert books.refused("look", inputs(SEALED)) == books.refused("check", inputs(LOCKED)) == ["DATA-001"]
    assert books.refused("check", inputs(SEALED, secondary=inputs(SECOND))) == []
    assert books.refused("check", inputs(SEALED, secondary=inputs(OTHER))) == ["DATA-001"]


def test_columns_are_pinned_until_the_next_revision():
    books = Books()
    books.pin(inputs(SetRef(LOCKED, {"sex": "1", "site": "1"}, from_candidate=("site",))))
    sex, site = (inputs(SetRef(LOCKED, {name: "2"}, from_candidate=("site",))) for name in ("sex", "site"))
    assert "changed in: sex. The custodian" in books.refusals("look", sex)[0].message
    assert "changed in: site. The first candidate" in books.refusals("look", site)[0].message
    assert books.status("columns_from_candidate") == ("site",)
    books.revise()
    assert (books.refused("look", sex), books.status("columns_from_candidate")) == ([], ())
    books.pin(site)
    assert books.refused("look", inputs(SetRef(LOCKED, {"site": "3"}))) == ["DATA-001"]


def test_the_comparators_are_those_first_pinned():
    books = Books()
    assert books.refused("look", inputs(previous="any", anchor=ScoresRef("any"))) == []
    books.pin(inputs(anchor=ScoresRef("anchor")))
    books.pin(inputs(previous=None))
    assert books.refused("look", inputs(anchor=ScoresRef("anchor"))) == []
    assert books.refused("look", inputs(previous=None)) == []
    assert books.refused("look", inputs(previous="weak")) == ["DATA-006"]
    assert books.refused("look", inputs(anchor=ScoresRef("weak"))) == ["DATA-006"]


@pytest.mark.parametrize(("file", "refused"), [("named", []), ("other", ["DATA-006"]), (None, ["DATA-006"])])
def test_a_file_that_is_named_by_its_digest_must_be_that_file(file, refused):
    scores, manifest = ScoresRef("scores", file), inputs(manifest=ManifestRef(1, file))
    assert Books(anchor_predictions_sha256="named").refused("look", inputs(anchor=scores)) == refused
    assert Books().refused("look", inputs(candidate=scores), model={"predictions_sha256": "named"}) == refused
    assert Books().refused("look", manifest, model={"training_manifest_sha256": "named"}) == refused
    assert Books().refused("look", inputs(candidate=scores, anchor=scores)) == []
    assert Books().refused("look", inputs(), model={"training_manifest_sha256": "named"}) == []


@pytest.mark.parametrize(("gap", "refused"), [(1e-6, []), (1.1e-6, ["DATA-006"])])
def test_a_refit_must_give_the_candidates_scores(gap, refused):
    assert Books().refused("check", inputs(refit=RefitRef("refit", 0, gap))) == refused


@pytest.fixture
def released():
    """A check is cut off, and then versions 1 and 2 are released."""
    books = Books(max_updates=9)
    books.pin()
    books.begun = books.reserve()
    for number in (1, 2):
        books.check(
            1, inputs(previous=f"v{number - 1}", candidate=f"v{number}"), model={"version": str(number)}
        )
    return books


def test_only_a_look_may_go_on_against_a_retired_model(released):
    old, current = inputs(previous="v1"), inputs(previous="v2")
    assert released.refused("check", old) == ["LIFE-004"]
    assert released.refused("check", current) == released.refused("look", old) == []
    assert released.refused("check", current, resumed=released.begun) == ["LIFE-004"]
    assert released.refused("look", old, resumed=released.reserve("look", old)) == []
    assert checks(released.look(read=old).warnings) == ["LIFE-004"]
    assert released.look(read=current).warnings == ()


def test_method_1_refused_a_retired_model_only_under_the_latest_name(released):
    released.state.method = 1
    for scores, named, refused in [("v1", "2", ["DATA-006"]), ("v1", "1", []), ("v2", "2", [])]:
        assert (
            released.refused("check", inputs(previous=scores), model={"previous_version": named}) == refused
        )


def test_a_table_cannot_claim_a_release_where_the_set_has_the_current_scores(released):
    assert released.refused("check", inputs(previous=ScoresRef("v1", release=2))) == ["DATA-006", "LIFE-004"]


def test_another_set_takes_the_released_models_scores_once(released):
    released.revise(**RELEASE_SET)
    assert released.status("look_comparator_retired", "check_comparator_retired") == (False, True)
    assert released.refused("check", inputs(SEALED, ScoresRef("old", release=1))) == ["LIFE-004"]
    released.pin(inputs(SEALED, ScoresRef("old", release=1)))
    assert released.refused("check", inputs(SEALED, "old")) == ["LIFE-004"]
    assert released.refused("check", inputs(SEALED, "unknown")) == []
    released.pin(inputs(SEALED, "v2 there"))
    assert released.refused("check", inputs(SEALED, "unknown")) == ["DATA-006"]
    released.check(1, inputs(SEALED, "v2 there", "v3"))
    assert released.status("look_comparator_retired", "check_comparator_retired") == (True, False)
    assert Books().status("look_comparator_retired", "check_comparator_retired") == (False, False)


def test_only_a_check_under_this_plan_and_against_the_current_model_is_unfinished(released):
    released.reserve("look", inputs(previous="v2"))
    released.reserve("check", inputs(previous="v2", candidate="cut"))
    assert released.status("unfinished_checks", "releases") == (("2@cut",), ("1@v1", "2@v2"))
    released.revise()
    assert released.status("unfinished_checks") == ()


@pytest.mark.parametrize(("looks", "least"), [(0, 1), (1, 2), (2, 2)])
def test_a_revision_must_rise_once_the_ledger_is_used(looks, least):
    books = Books()
    for _ in range(looks):
        books.look()
    assert adopt(books.state, plan(digest="new", revision=least)).revision == least
    for changes, why in [
        ({"digest": "new", "revision": least - 1}, "`plan.revision` must rise"),
        ({"digest": "new", "revision": 9, "id": "OTHER"}, "`plan.id` must stay"),
        ({"revision": 9}, "in force already"),
    ]:
        with pytest.raises(PlanError, match=why):
            adopt(books.state, plan(**changes))


@pytest.mark.parametrize(
    ("fixed", "asked", "noise"),
    [
        ({}, (), (0.5, 2)),
        ({}, (2,), (2, 8)),
        ({}, (1, 0), (1, 0)),
        ({}, (1e6, 4e6), (1e6, 4e6)),
        ({"noise_scale": 3, "threshold": 5}, (), (3, 5)),
        ({"noise_scale": 3}, (3,), (3, 12)),
    ],
)
def test_the_noise_is_the_plans_then_the_callers_then_the_default(fixed, asked, noise):
    planned = plan(guard=GuardSpec(1, **fixed))
    assert noise_of(planned, "thresholdout", *asked) == Noise(*noise)
    assert noise_of(planned, "exact", *asked) is None


@pytest.mark.parametrize(
    ("fixed", "asked", "why"),
    [
        ({}, ("loud",), "Choose"),
        ({"modes": ("thresholdout",)}, ("exact",), "does not allow"),
        ({}, ("thresholdout", 0), "above 0"),
        ({}, ("thresholdout", -0.1), "number of SEs"),
        ({}, ("thresholdout", "1"), "number of SEs"),
        ({}, ("thresholdout", 1.1e6), "number of SEs"),
        ({}, ("thresholdout", 1, 4.1e6), "number of SEs"),
        ({"noise_scale": 3}, ("thresholdout", 1), "plan fixes"),
    ],
)
def test_noise_outside_the_limits_or_the_plan_is_refused(fixed, asked, why):
    with pytest.raises(InputError, match=why):
        noise_of(plan(guard=GuardSpec(1, **fixed)), *asked)


def test_the_first_kind_of_refusal_is_the_only_one_told():
    books, wrong = Books(looks=1), inputs(OTHER)
    books.look()
    assert books.refused("look", wrong) == books.refused("look", wrong, quota=1) == ["DATA-004"]
    assert books.refused("look", wrong, model={"modification_id": "M9"}) == ["PLAN-002"]
    books.plan = plan(digest="not adopted")
    assert books.refused("look", wrong, model={"modification_id": "M9"}) == ["PLAN-001"]


@pytest.mark.parametrize(("updates", "why"), [(2, "told too much"), (1, "No alpha is left")])
def test_advice_and_admission_agree_that_no_level_is_left(updates, why):
    books = Books(max_updates=updates)
    books.tell(25)
    books.check()
    (refused,) = next_check_refusals(books.state, books.plan, TODAY)
    assert (refused.check, why in refused.message, books.refusals("check")) == ("LIFE-002", True, (refused,))


def test_a_check_that_was_reserved_below_the_least_level_is_not_resumed():
    books = Books()
    books.tell(25)
    assert books.refused("check", resumed=books.reserve()) == ["LIFE-002"]


def test_method_1_knew_the_latest_name_after_one_release_too():
    books = Books()
    books.pin()
    books.check(1)
    books.state.method = 1
    assert books.refused("check", inputs(), model={"previous_version": "2"}) == ["DATA-006"]


def test_a_ledger_that_has_no_plan_yet_takes_any():
    books = Books()
    books.state.adoption = None
    assert books.refused("look", inputs()) == []


def test_a_set_that_is_not_the_plans_is_refused_for_that_alone():
    books = Books()
    books.pin(inputs(SetRef(OTHER, {"site": "1"})))
    (refused,) = books.refusals("look", inputs(SetRef(OTHER, {"site": "2"})))
    assert "ids or labels" in refused.message


def test_only_a_new_architecture_may_differ_from_the_released_one():
    kinds = {"M1": "retrain_same_architecture", "M3": "new_architecture"}
    books = Books(modifications=tuple(Modification(*each, automatic=True) for each in kinds.items()))
    books.check(1, model={"architecture_sha256": "a"})
    refused = [books.refused(model={"architecture_sha256": "b", "modification_id": each}) for each in kinds]
    assert refused == [["PLAN-002"], []]
