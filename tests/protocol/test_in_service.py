"""Alarms, rollbacks and standing, and the passes that they hold for a person."""

from dataclasses import replace

import pytest

from medagentrx import InputError
from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED
from medagentrx.protocol import approvals
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.monitor import readings
from medagentrx.protocol.records import Adoption, Approval, Disclosure, Retest
from medagentrx.protocol.rollbacks import roll_back, way_back
from medagentrx.protocol.standing import standing_of, standings, undermined
from tests.protocol.books import SEALED, TODAY, checks
from tests.protocol.journal import Journal
from tests.protocol.test_fold import planned


def alarms(books):
    return [(each.chart, each.action) for each in readings.standing(books.state, books.plan)]


def standing(books):
    return [each["standing"] for each in standings(books.state).values()]


def test_a_release_is_current_until_it_is_alarmed_replaced_or_withdrawn():
    books = Journal()
    books.release("v1")
    books.add("q1")
    books.monitor()
    assert standings(books.state) == {
        "hash 4": {"standing": "current", "why": "Release 1 is in service, and no alarm stands."}
    }
    books.add("q2")
    books.monitor(ABOVE, PAIRED)
    assert (standing(books), alarms(books)) == (["alarmed"], [(PAIRED, "roll back"), (ABOVE, "recalibrate")])
    assert standing_of(books.state, 1)[1].endswith("The advice is to roll back.")
    books.release("v2")
    assert standing(books) == ["replaced", "current"]
    assert standing_of(books.state, 1)[1].endswith("Use release 2.")
    books.roll_back()
    assert standing(books) == ["alarmed", "withdrawn"], "an alarm comes back with its model"
    books.roll_back(release=1)
    assert (standing(books), alarms(books)) == (["withdrawn", "withdrawn"], [])
    assert standing_of(books.state, 1)[1].endswith("Use the model that the study began with.")


def test_only_an_alarm_on_a_chart_that_the_plan_keeps_stands():
    books = Journal()
    books.add("q1")
    books.monitor(ABOVE, BELOW)
    books.plan = planned(deployment_qc={"cusum_charts": {"watch": [BELOW]}})
    assert alarms(books) == [(BELOW, "recalibrate")]


def test_a_release_is_undermined_from_the_first_change_that_fails_it_until_one_that_passes_it():
    books = Journal()
    look = books.release("v1").look
    assert undermined(books.state, 0) is undermined(books.state, 1) is None
    first = books.update(retests=(Retest(look, ("PERF-001",)),))
    books.update(retests=(Retest(look, ("PERF-002",)),))
    assert "PERF-001" in (said := books.status("undermined")) and f"in entry {first}." in said
    assert standing_of(books.state, 1)[1].endswith("would fail its check on today's records.")
    books.update(retests=(Retest(look, ()),))
    assert books.status("undermined") is None


def held_for(books, scores, *parts, model=None):
    result = books.passes(scores, *parts, model=model)
    said = [each.message for each in result.warnings if each.check == "LIFE-008"]
    assert (result.verdict, result.told.allowed) == (("PENDING", False) if said else ("ACCEPTED", True))
    return " | ".join(said)


def test_a_withdrawn_model_is_known_by_its_bytes_or_by_its_scores_on_any_part():
    books = Journal()
    books.release("v1", model="bytes")
    books.roll_back()
    books.add("q1")
    for scores, model in (("v1", None), ("saved anew", "bytes")):
        said = held_for(books, scores, "q1", model=model)
        assert said.startswith("This is 2@bytes, which was withdrawn") and "|" not in said
    assert held_for(books, "v2", "q1", model="other bytes").startswith("The last release, 2@bytes, passed")
    books.release("v2", "q1")
    assert held_for(books, "v3", "q1") == ""


def test_a_pass_does_not_end_an_alarm_by_itself():
    books = Journal()
    books.add("q1")
    books.monitor(ABOVE)
    assert held_for(books, "v1", "q1").startswith("The model in service is under the monitor's alarm")
    books.release("v1", "q1")
    assert held_for(books, "v0", "q1").startswith(
        "This is the first model, which left service under an alarm"
    )
    assert held_for(books, "v2", "q1") == ""
    books.roll_back()
    books.state.method = 3
    assert held_for(books, "v2", "q1") == ""


def test_an_approved_release_says_what_it_was_held_for():
    books = Journal()
    books.add("q1")
    books.monitor(ABOVE)
    result = books.passes("v1", "q1")
    [(entry, hold)] = ((each.entry, each) for each in books.state.holds.values())
    assert hold.last_entry == entry
    assert (hold.state, hold.needed, str(hold)) == ("waiting", 1, "waiting, with 0 of 1 approvals")
    assert approvals.released_by(books.state, entry, "Lead") is None
    books.approve(result)
    [said] = approvals.messages_of(result, ["Lead"])
    assert said.startswith("It was held for LIFE-008") and said.endswith("approved by Lead.")
    found = [
        approvals.released_by(books.state, *each) for each in ((entry, "lead"), (entry, "Other"), (0, "Lead"))
    ]
    assert [each and each.result for each in found] == [result, None, None]
    books.roll_back()
    assert approvals.released_by(books.state, entry, "Lead") is None


def test_a_hold_needs_as_many_approvals_as_its_own_plan_asked_for():
    books, keys = Journal(max_gain=0.05), {name: name * 64 for name in "ab"}
    text = planned(approvals={"release": 2, "approvers": keys}).source.decode()
    books.enter(Adoption("TEST", 2, books.plan.digest, text))
    books.passes("v1")
    books.revise()
    [hold] = books.state.holds.values()
    assert hold.to_json() == {
        "entry": 5,
        "needed": 2,
        "last_entry": 6,
        "approvals": (),
        "state": "lapsed",
        "lapsed_because": "the plan was revised",
    }


def test_a_rollback_passes_over_other_releases_of_a_model_that_is_withdrawn():
    books = Journal()
    for scores, model in (("v1", "a"), ("v2", "b"), ("v3", "c"), ("v4", "a")):
        books.release(scores, model=model)
    assert (way_back(books.state), way_back(replace(books.state, method=3))) == ([3, 2, 0], [3, 2, 1, 0])
    assert books.roll_back(to=2) == 2
    assert way_back(books.state) == [0]
    for scores, model in (("v5", "a"), ("v6", "d")):
        books.release(scores, model=model)
    assert way_back(books.state) == [5, 2, 0], "a model that was released again since can come back"


def test_a_rollback_withdraws_only_the_release_that_it_names():
    books = Journal()
    with pytest.raises(InputError, match="The first model is in service"):
        books.roll_back()
    books.release("v1"), books.release("v2")
    with pytest.raises(InputError, match=r"Release 1 is not in service.*release 2, 2@v2"):
        books.roll_back(release=1)
    for by, reason in ((" ", "Why."), ("Lead", " ")):
        with pytest.raises(InputError, match="1 to 2"):
            roll_back(books.state, None, by, reason, TODAY, None)
    books.roll_back(release=2)
    for release, why in ((2, "was already rolled back by Lead"), (True, "is not in service")):
        with pytest.raises(InputError, match=why):
            books.roll_back(release=release)


def test_an_alarm_on_a_later_release_of_a_model_holds_for_its_earlier_one():
    books = Journal()
    for scores, model in (("v1", "a"), ("v2", "b"), ("v3", "a")):
        books.release(scores, model=model)
    books.add("q1")
    books.monitor(ABOVE)
    books.release("v4", "q1", model="c")
    for to, expected in ((2, []), (1, [(ABOVE, "recalibrate")])):
        books.roll_back(to, books.state.in_service)
        assert alarms(books) == expected


def test_the_monitor_waits_for_batches_with_scores_and_outcomes_and_starts_afresh_at_a_release():
    books, watch = (books := Journal()), books.state.watch
    books.add("q1")
    books.add("unscored", scored=False)
    books.add("first cohort", monitored=False)
    assert (watch.waiting, books.state.unmonitored_rows, books.state.unscored_rows) == (["q1"], 10, 10)
    entry = books.monitor(bits=2.0)
    assert (watch.waiting, watch.arrived, watch.charted) == ([], ["unscored"], ["q1"])
    books.add("unscored")
    assert (watch.waiting, books.state.unscored_rows, books.state.mended) == (["unscored"], 0, {"unscored"})
    books.monitor(bits=1.0)
    assert [books.state.bits(name) for name in ("q1", "unscored", SEALED)] == [3, 1, 0]
    books.add("q2")
    books.release("v1")
    assert [(each.value, each.information) for each in watch.charts.values()] == [(0, 2)]
    assert (watch.missed, watch.arrived, watch.waiting, watch.readings) == (10, [], [], {})
    books.release("v2")
    assert [[*period] for period in watch.earlier] == [[entry, entry + 2]]


def test_drawing_the_charts_of_rows_that_a_check_will_read_is_recorded_and_warned_of():
    books = Journal()
    books.add("first"), books.monitor(BELOW), books.release("v0.5")
    books.add("before")
    books.monitor()
    books.release("v1", "before")
    books.add("alarmed")
    books.monitor(ABOVE)
    books.release("v2", "before", "alarmed")
    books.add("q1"), books.add("open", sealed=False)
    books.monitor()
    shown = readings.disclosure(books.state, books.plan, TODAY, None)
    assert shown == Disclosure(("q1", "alarmed", "first"), TODAY, None, "charts")
    books.enter(shown)
    assert (readings.disclosure(books.state, books.plan, TODAY, None), books.state.disclosed) == (None, set())
    for parts, warned in (([], []), (["q1"], ["LIFE-007"])):
        assert checks(books.check(read=books.on(SEALED, *parts), model={"version": "3"}).warnings) == warned


def test_the_paired_chart_compares_with_the_model_that_the_one_in_service_replaced():
    books, scored = Journal(), [ScoresRef(f"by {number}", release=number) for number in range(2)]
    books.add("first")
    assert readings.before_on(books.state, "first") is None
    books.release("v1"), books.release("v2")
    books.add("q1", others=(*scored,))
    assert readings.before_on(books.state, "q1") == scored[1]


def test_a_model_that_left_service_with_quiet_charts_is_not_held():
    books = Journal()
    books.add("q1"), books.monitor(), books.release("v1", "q1")
    assert held_for(books, "v0", "q1") == ""


def test_opened_looks_at_any_one_part_of_a_check_are_warned_of():
    books = Journal()
    books.add("q1"), books.enter(Disclosure(("q1",), TODAY))
    assert checks(books.check(read=books.on(SEALED, "q1")).warnings) == ["LIFE-007"]


def test_a_hold_lists_every_approval():
    books = Journal(max_gain=0.05)
    look = books.passes("v1").look
    entries = [books.enter(Approval(look, by, "Read.", TODAY, by == "Last")) for by in ("First", "Last")]
    assert books.state.holds[look].entries == (entries[0] - 1, *entries)


def test_an_alarm_holds_for_the_same_model_in_the_release_just_before():
    books = Journal()
    books.release("v1", model="a"), books.release("v2", model="a")
    books.add("q1"), books.monitor(ABOVE), books.release("v3", model="b")
    books.roll_back(1)
    assert alarms(books) == [(ABOVE, "recalibrate")]
