import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, ndtr

from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from tests.criteria.trials import measure, patients, text, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with
from tests.stats import by_hand

PATIENTS, VISITS, TRIALS, LEVEL = 200, 5, 600, 0.05
BEFORE, AFTER = 1.5, 1.2
"""How far events score above non-events under each model, in SDs. The threshold is at 0.5 SD."""


def brier(lift):
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    losses = 0.4 * (1 - expit(z + lift - 0.5)) ** 2 + 0.6 * expit(z - 0.5) ** 2
    return losses @ weights / weights.sum()


TRUE_LOSS = {
    "auroc": ndtr(BEFORE / 2**0.5) - ndtr(AFTER / 2**0.5),
    "sensitivity_at_threshold": ndtr(BEFORE - 0.5) - ndtr(AFTER - 0.5),
    "net_benefit": 0.4 * (ndtr(BEFORE - 0.5) - ndtr(AFTER - 0.5)),
    "brier": brier(AFTER) - brier(BEFORE),
}


def test_five_correlated_rows_a_patient_break_the_level_unless_clustered():
    criteria = (
        NON_INFERIOR | {"metric": metric, "margin": float(loss)} for metric, loss in TRUE_LOSS.items()
    )
    suite = rules_with(*criteria, operating_threshold=0.5).look
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(PATIENTS), VISITS)
    rows, passes = Rows(text(range(len(patient))), {"patient": text(patient)}), {"patient": [], None: []}

    def shared_by_visits():
        return 0.8**0.5 * rng.normal(size=PATIENTS)[patient] + 0.2**0.5 * rng.normal(size=len(patient))

    for _ in range(TRIALS):
        y, common = (ndtr(shared_by_visits()) < 0.4).astype(float), shared_by_visits()
        scores = [expit(lift * y + 0.8 * common + 0.6 * shared_by_visits() - 0.5) for lift in (AFTER, BEFORE)]
        for cluster_by, tally in passes.items():
            measured = suite.measure(
                Trial(Cohort(rows, y, cluster_by=cluster_by), *map(Scores, scores)), LEVEL
            )
            tally.append([each.passed for each in measured.measurements])
    fewest, most = stats.binom.interval(0.999, TRIALS, LEVEL)
    clustered, ignored = (np.sum(tally, axis=0) for tally in passes.values())
    assert fewest <= clustered.min() and clustered.max() <= most
    assert ignored.min() > most


def test_a_plans_clusters_reach_obuchowskis_error():
    rng = np.random.default_rng(0)
    (y, candidate, previous), patient = patients(rng, 300), rng.integers(0, 60, 300)
    found = measure(NON_INFERIOR, trial_of(y, candidate, previous, patient=patient))
    assert (found.estimate, found.se) == pytest.approx(by_hand.obuchowski(y, patient, candidate, previous))


def test_the_floor_counts_patients_and_not_their_visits():
    y, scores, _ = patients(np.random.default_rng(0), 1000)
    once = measure(NON_INFERIOR, trial_of(y, scores, scores), se_floor=True)
    y, scores, patient = (np.tile(each, 5) for each in (y, scores, np.arange(1000)))
    five_times = measure(NON_INFERIOR, trial_of(y, scores, scores, patient=patient), se_floor=True)
    assert five_times.slack == pytest.approx(once.slack)


def test_rows_without_a_patient_count_as_one():
    arrays = patients(np.random.default_rng(0), 100)
    unknown, named = (
        measure(NON_INFERIOR, trial_of(*arrays, patient=[*range(80), *[x] * 20])) for x in (None, "x")
    )
    assert unknown == named
