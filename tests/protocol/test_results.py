"""What a result holds and tells, for measurements that are given."""

import pytest

from medagentrx.criteria.gate import Grade
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.protocol.decisions import refuse, report
from medagentrx.protocol.evidence.references import RefitRef
from tests.protocol.books import KEY, LOCKED, OVERLAPPING, Books, checks, inputs, measurement

NOISE = Noise(0.5, 2.0)
FINDING = Finding(Severity.BLOCKER, "It leaks.", validator="leak")


@pytest.mark.parametrize(
    ("slack", "verdict", "failed"), [(0.1, "ACCEPTED", ()), (0, "FAILED", ("PERF-001",))]
)
def test_an_exact_answer_tells_the_verdict_and_only_a_check_releases(slack, verdict, failed):
    books = Books()
    for number, result in enumerate([books.look(slack), books.check(slack)], 1):
        told = result.told
        assert (result.look, result.slack, result.verdict, told.verdict) == (number, slack, verdict, verdict)
        assert (bool(told), result.answer.allowed, told.failed_checks) == (not failed, not failed, failed)
        assert told.reason.startswith("Failed" if failed else "Every")
        assert result.answer.source == "exact"
    assert books.status("updates_used") == (0 if failed else 1)


@pytest.mark.parametrize(("slack", "word"), [(40, "Yes"), (-40, "No")])
def test_a_noisy_answer_tells_one_bit(slack, word):
    told = Books().look(slack, noise=NOISE).told
    assert (told.allowed, told.verdict, told.failed_checks) == (slack > 0, None, ())
    assert told.reason.startswith(word)


def test_a_failure_that_read_no_label_tells_its_verdict_even_where_answers_are_noisy():
    books, spent = Books(), (Reason("DATA-004", "No look is left."),)
    refusal = refuse(books.state, books.plan, books.request(noise=NOISE), None, spent)
    look = books.conclude(books.reserve("look", screened=OVERLAPPING, noise=NOISE))
    records = (refusal, look, books.preflight(screened=OVERLAPPING), books.preflight())
    assert [each.told.verdict for each in records] == ["OUTSIDE_PLAN", "FAILED", "FAILED", None]


def test_gamma_is_drawn_anew_only_after_validation_data_are_overruled():
    books, gammas = Books(), []
    for claimed in (40, None, 40, -40, 40):
        result = books.conclude(books.reserve("look", noise=Noise(0.5, 20)), 40, validation_slack=claimed)
        gammas.append(result.draws.gamma)
    first, second = (KEY.laplace(look, "gamma", 1) for look in (0, 4))
    assert gammas == [first, None, first, first, second]


def test_a_set_has_answered_only_once_labels_were_read():
    books = Books()
    books.conclude(books.reserve("look", screened=OVERLAPPING))
    assert not books.state.has_answered(LOCKED)
    books.look()
    assert books.state.has_answered(LOCKED)


def test_the_outcome_names_what_stopped_the_candidate():
    books, gate = Books(), list(Grade)[-1]
    screened = LabelFreeResult((Reason("leak", "It leaks."),), (FINDING,))
    by_labels = {"measurements": (measurement(-1, check="leak"),), "findings": (FINDING,), "gate": gate}
    for result in (
        books.conclude(books.reserve(screened=screened)),
        books.conclude(books.reserve(), **by_labels),
    ):
        assert (result.outcome, result.findings) == (Grade.BLOCKED_BY_VALIDATOR, (FINDING,))
    assert books.conclude(books.reserve(), findings=(FINDING,), gate=gate).outcome == gate
    assert books.conclude(books.reserve(screened=OVERLAPPING)).outcome == Grade.BLOCKED_BEFORE_RUNNING
    dry = [books.preflight(screened=each) for each in (screened, OVERLAPPING, LabelFreeResult())]
    assert [each.outcome for each in dry] == [Grade.BLOCKED_BY_VALIDATOR, Grade.BLOCKED_BEFORE_RUNNING, None]
    assert [each.told.allowed for each in dry] == [False, False, True]
    reports = [report(None, Finding(each, ""), None).outcome for each in (Severity.BLOCKER, Severity.MEDIUM)]
    assert reports == [Grade.BLOCKED_BEFORE_RUNNING, None]


def test_a_result_says_who_ran_the_refits():
    controls = {"controls": {"sham": "scores"}}
    given = [inputs(), inputs(**controls), inputs(**controls, refit=RefitRef("scores", 0, 0))]
    assert [Books().check(read=read).refits for read in given] == [None, "submitted", "supervised"]


@pytest.mark.parametrize(
    ("job", "version", "scores", "method", "warned"),
    [
        ("check", "2", "other", 2, ["DOC-002"]),
        ("check", "2", "new", 2, []),
        ("check", "3", "other", 2, []),
        ("look", "2", "other", 2, []),
        ("check", "2", "other", 1, []),
    ],
)
def test_a_version_that_names_two_models_is_warned_of(job, version, scores, method, warned):
    books = Books()
    books.check(1)
    books.state.method = method
    begun = books.reserve(job, inputs(previous="new", candidate=scores), model={"version": version})
    assert checks(books.conclude(begun).warnings) == warned


@pytest.mark.parametrize(
    ("asked", "changes", "warned"),
    [
        (0.84, {}, []),
        (0.85, {}, ["PERF-006"]),
        (0.5, {"critical": 3}, []),
        (0.2, {"boundary": 0.0, "critical": 1}, ["PERF-006"]),
        (0.85, {"test": "superiority"}, []),
        (0.6, {"boundary": None, "critical": 0}, ["PERF-006"]),
        (0.5, {"boundary": None, "critical": 0}, []),
        (None, {}, []),
        (None, {"binding": False}, ["PERF-001"]),
    ],
)
def test_low_power_and_untested_subgroups_are_warned_of(asked, changes, warned):
    """A margin of 3 SEs less a critical value of 2 gives a power of 0.841."""
    books = Books(min_power=asked)
    measured = measurement(9, **{"test": "non_inferiority", "boundary": -3, "critical": 2} | changes)
    assert checks(books.conclude(books.reserve(), measurements=(measured,)).warnings) == warned


def test_what_was_observed_of_balance_and_reuse_is_passed_on():
    books, imbalance = Books(adjusted=False), Reason("DATA-005", "Age differs.")
    result = books.conclude(books.reserve(), 1, imbalances=(imbalance,), failed_if_adjusted=())
    assert checks(result.warnings) == ["DATA-005", "LIFE-003"]


@pytest.mark.parametrize(
    ("endpoint", "said"), [(None, "auroc was not"), ("sepsis", "auroc for sepsis was not")]
)
def test_a_warning_names_its_endpoint(endpoint, said):
    books, untested = Books(), measurement(1, binding=False, endpoint=endpoint)
    assert books.conclude(books.reserve(), measurements=(untested,)).warnings[0].message.startswith(said)


def test_a_subgroup_that_was_only_screened_is_warned_of():
    books, screened = Books(), measurement(1, check="PERF-005", test="screen", subgroup="sex=F", note="few")
    [warning] = books.conclude(books.reserve(), measurements=(screened,)).warnings
    assert str(warning) == "PERF-005: sex=F was only screened for gross harm: few."
