"""Outcomes that are no fair sample are noticed, and those that are merely late or lost are not."""

import numpy as np
import pytest

from medagentrx.criteria.completeness import follow_up_gap, missing_by_score, verified_by_score
from medagentrx.outcomes.task import columns_of
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.survival import Survival
from tests.criteria.test_review import every_task, scored, text

N = 4000
DRAW = np.random.default_rng(5).random(N)
SURVIVAL = Survival.of({"horizons": [4, 8]})


def asked(question, task, y, known, scores, **options):
    y = y.copy()
    y[~known] = np.nan
    return question(task, y, known, scores, **options)


@every_task
def test_verifying_the_flagged_is_told_from_events_first_and_from_chance(task):
    y, scores = scored(task, N, 0)
    own, first = columns_of(scores)[-1], task.endpoints(y)[-1].y if task.names else y
    flagged, early = own > np.quantile(own, 0.7), (first > np.quantile(first, 0.6)) | (DRAW < 0.3)
    said = asked(verified_by_score, task, y, flagged, scores)
    assert "the share is" in said and "--weight-by" in said
    assert asked(verified_by_score, task, y, early, scores) is None
    assert "depends on the score" in asked(missing_by_score, task, y, early, scores)
    for known in (DRAW < 0.6, DRAW < 0, DRAW < 1):
        assert asked(verified_by_score, task, y, known, scores) is None
        assert asked(missing_by_score, task, y, known, scores) is None


def test_a_u_shape_and_a_stratum_are_noticed():
    y, scores = scored(BINARY, N, 0)
    ends = np.abs(scores.argsort().argsort() - (N - 1) / 2) > 0.3 * N
    assert "100%, 0%, 0%, 0%, 100%" in asked(missing_by_score, BINARY, y, ends, scores)
    strata = {"site": text(np.where(DRAW < 0.1, "North", "South"))}
    assert "0% of the rows with 'North'" in asked(
        missing_by_score, BINARY, y, DRAW > 0.1, scores, strata=strata
    )


def test_events_first_is_noticed_under_a_weak_model_and_a_true_drift_is_not():
    stops = np.zeros(2)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        scores, draw = rng.uniform(0.05, 0.35, 600), rng.random(600)
        y, drifted = BINARY.invent(scores, rng), BINARY.invent(2.5 * scores, rng)
        worlds = (y, (y == 1) | (draw < 0.3)), (drifted, draw < 0.7)
        stops += [bool(asked(missing_by_score, BINARY, *world, scores)) for world in worlds]
    assert stops[0] >= 34 and stops[1] <= 3


def test_copies_of_a_patient_are_no_more_evidence():
    y, scores = scored(BINARY, 60, 0)
    patients, stops = np.repeat(np.arange(60), 30), np.zeros(2)
    for seed in range(40):
        rows = BINARY, y[patients], (np.random.default_rng(seed).random(60) < 0.5)[patients], scores[patients]
        stops += [bool(missing_by_score(*rows, clusters=each)) for each in (None, patients)]
    assert stops[0] > 20 and stops[1] <= 2


def followed(until, hazard=0.05, seed=1):
    """Everyone has the usual hazard until time 2."""
    time = np.random.default_rng(seed).exponential(20, N)
    time = np.where(time > 2, 2 + (time - 2) * 0.05 / hazard, time)
    return np.c_[np.minimum(time, until), time <= until]


def gap(reported, hazard=0.05):
    after = np.where(reported[:, None], followed(3, hazard), followed(2))
    return follow_up_gap(SURVIVAL, followed(2), after, followed(10, seed=2))


@pytest.mark.parametrize(("share", "hazard"), [(1, 0.05), (0.7, 0.05), (0.1, 0.05), (0.95, 0.1), (0, 0.05)])
def test_an_ordinary_quarter_has_no_gap(share, hazard):
    assert gap(share > DRAW, hazard) is None


def test_events_first_is_a_gap_however_few():
    died = followed(3)[:, 1] > followed(2)[:, 1]
    assert f"{died.sum()} now have an event, and only 0 others" in gap(died)
    assert "1 now have an event" in gap(np.arange(N) == died.argmax())
    assert "hazard would give about" in gap(died | (DRAW < 0.3))


def test_there_is_no_gap_past_the_last_horizon_or_without_censoring():
    later = np.where(followed(12)[:, 1:] == 1, followed(12), followed(9))
    assert follow_up_gap(SURVIVAL, followed(9), later, followed(9)) is None
    assert follow_up_gap(BINARY, np.zeros(9), np.ones(9), np.zeros(9)) is None
