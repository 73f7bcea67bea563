"""The gap, the fresh draws and the selection null, as a plan's criteria."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import r2_score

from medagentrx import InputError, PlanError
from medagentrx.criteria import Screening, Severity
from medagentrx.outcomes.trial import Training
from tests.criteria.trials import LEVEL, patients, text, trial_of
from tests.plan.plans import rules_with

GAP, FRESH, NULL = (
    f"honest_eval.{n}" for n in ("generalization_gap", "improves_when_fresh", "selection_null")
)


def suite(name, task="regression", data=None, **settings):
    criteria = {"validator": name, **settings}, {"metric": "mse", "test": "at_most", "value": 9}
    return rules_with(*criteria, top={"task": task}, data=data).look


def assessed(suite, trial):
    found = suite.measure(trial, LEVEL).assessments[0]
    return found.measurements[0], found.finding


def rows(rng, n, leaked=0.0):
    """Labels, and scores with an R squared of a half, but for a share that recall their label."""
    signal = rng.normal(size=n)
    y = signal + rng.normal(size=n)
    return y, np.where(np.arange(n) < leaked * n, y, signal)


def reporting(report, fresh, binary=False, **keys):
    training = Training(len(report[0]), {k: text(v) for k, v in keys.items()}, y=report[0], scores=report[1])
    return replace(trial_of(*fresh, binary=binary), training=training)


def test_the_gap_is_the_manifests_r_squared_less_the_locked_sets():
    rng = np.random.default_rng(0)
    report, fresh = rows(rng, 3000, leaked=0.4), rows(rng, 3000)
    measurement, finding = assessed(suite(GAP), reporting(report, fresh))
    assert measurement.estimate == pytest.approx(r2_score(*report) - r2_score(*fresh))
    assert (finding.severity, measurement.boundary, measurement.passed) == ("BLOCKER", 0.1, False)
    assert assessed(suite(GAP, floor=0.3), reporting(report, fresh))[1].severity == "INFO"


def test_blind_spot_locked_rows_in_the_training_set_make_the_gap_negative():
    rng = np.random.default_rng(0)
    measurement, _ = assessed(suite(GAP), reporting(rows(rng, 1000), rows(rng, 1000, leaked=1.0)))
    assert measurement.passed and measurement.estimate < -0.4


def test_one_wild_error_cannot_excuse_itself_by_its_se():
    rng = np.random.default_rng(0)
    report, (y, scores) = rows(rng, 1000), rows(rng, 1000)
    scores[0] = 100
    measurement, finding = assessed(suite(GAP), reporting(report, (y, scores)))
    assert measurement.estimate < 1.6 * measurement.se
    assert (finding.severity, measurement.boundary) == ("BLOCKER", 0.5)


def test_the_bare_floor_would_block_many_honest_models_on_small_samples():
    rng, look = np.random.default_rng(1), suite(GAP)
    found = [assessed(look, reporting(rows(rng, 64), rows(rng, 64)))[1] for _ in range(500)]
    assert np.mean([each.figures["gap"] > 0.1 for each in found]) > 0.15
    assert np.mean([each.severity == "BLOCKER" for each in found]) < 0.08
    assert all("Sampling error widens" in each.summary for each in found)


@pytest.mark.parametrize("fail_at", ["LOW", "MEDIUM", "BLOCKER"])
@pytest.mark.parametrize(("name", "severities"), [(GAP, 3), (FRESH, 2)])
def test_slack_and_finding_agree_at_any_fail_at(name, severities, fail_at):
    rng, look, seen = np.random.default_rng(2), suite(name, fail_at=fail_at), set()
    for _ in range(80):
        measurement, finding = assessed(look, reporting(rows(rng, 30, 0.3), rows(rng, 30)))
        assert measurement.estimable
        assert measurement.passed != finding.severity.reaches(Severity(fail_at))
        seen.add(finding.severity)
    assert len(seen) == severities


def test_a_binary_model_passes_all_three_and_its_shuffled_scores_do_not():
    rng = np.random.default_rng(3)
    (y_own, own, _), (y, scores, _) = patients(rng, 1500), patients(rng, 1500)
    honest = reporting((y_own, own), (y, scores), True)
    broken = reporting((y_own, own), (y, rng.permutation(scores)), True)
    for name in (GAP, FRESH):
        assert assessed(suite(name, "binary"), honest)[0].slack > 2
        assert assessed(suite(name, "binary"), broken)[0].slack < -2
    assert inspected(suite(NULL, "binary"), y_own, own).severity == "INFO"
    assert inspected(suite(NULL, "binary"), y_own, rng.permutation(own)).severity == "BLOCKER"


@pytest.mark.parametrize("draws", [1, 3])
@pytest.mark.parametrize("offset", [0.0, 1e-15, 0.01, -5.0])
def test_no_constant_beats_the_mean_predictor(offset, draws):
    y = np.random.default_rng(4).normal(3, 1, 90)
    measurement, _ = assessed(
        suite(FRESH, draws=draws), trial_of(y, np.full(90, y.mean() + offset), binary=False)
    )
    assert measurement.estimable and not measurement.passed


def test_one_lost_draw_fails_a_candidate_that_wins_on_the_whole():
    y, scores = rows(np.random.default_rng(5), 300)
    scores[0] += 14
    assert r2_score(y, scores) > 0
    measurement, finding = assessed(suite(FRESH), trial_of(y, scores, binary=False))
    assert (finding.figures["wins"], measurement.passed) == (2, False)


def test_rare_events_reach_every_draw():
    y = (np.arange(300) < 3).astype(float)
    _, finding = assessed(suite(FRESH, "binary"), trial_of(y, 0.03 + 0.6 * y))
    assert finding.figures["wins"] == 3


@pytest.mark.parametrize("y", [np.ones(30), np.arange(4.0)])
def test_equal_labels_or_too_few_rows_fail(y):
    measurement, finding = assessed(suite(FRESH), trial_of(y, y, binary=False))
    assert (measurement.slack, finding.severity) == (-50, "BLOCKER")


def inspected(suite, y, scores, **keys):
    return suite.label_free[0].inspect(Screening.of(reporting((y, scores), (y, scores), **keys)))


def test_a_real_model_stands_above_the_whole_null_and_the_figures_can_be_drawn():
    y, scores = rows(np.random.default_rng(6), 200)
    figures = inspected(suite(NULL), y, scores).figures
    assert figures["observed"] == pytest.approx(r2_score(y, scores))
    assert (len(figures["null"]), figures["reached"], figures["p"]) == (100, 0, 1 / 101)


def test_a_constant_ties_with_every_draw():
    y = np.random.default_rng(7).normal(size=50)
    assert inspected(suite(NULL), y, np.full(50, 0.3)).figures["p"] == 1


def test_the_best_of_forty_junk_is_blocked_only_if_the_plan_admits_to_forty():
    rng, told, untold, blocked = np.random.default_rng(8), suite(NULL), suite(NULL, best_of=1), []
    for _ in range(100):
        y, junk = rng.normal(size=64), 0.2 * rng.normal(size=(40, 64))
        best = junk[((y - junk) ** 2).sum(axis=1).argmin()]
        blocked.append([inspected(each, y, best).severity == "BLOCKER" for each in (told, untold)])
    assert np.mean(blocked, axis=0)[0] >= 0.9
    assert np.mean(blocked, axis=0)[1] <= 0.3


def test_repeated_visits_are_no_further_evidence_under_cluster_by():
    rng = np.random.default_rng(9)
    y, junk = rng.normal(size=30), 0.2 * rng.normal(size=(40, 30))
    best = junk[((y - junk) ** 2).sum(axis=1).argmin()]
    y, best, patient = (np.repeat(each, 10) for each in (y, best, np.arange(30)))
    clustered = suite(NULL, data={"cluster_by": "patient"})
    assert "patient" in clustered.needs.training_keys
    assert inspected(suite(NULL), y, best).severity == "INFO"
    assert inspected(clustered, y, best, patient=patient).severity == "BLOCKER"


def test_a_manifest_with_equal_labels_is_bad_input():
    with pytest.raises(InputError, match="out-of-fold"):
        inspected(suite(NULL), np.ones(20), np.ones(20))


def test_a_plan_whose_draws_cannot_reach_its_p_is_invalid():
    suite(NULL, draws=19)
    with pytest.raises(PlanError, match="never as low"):
        suite(NULL, draws=18)
