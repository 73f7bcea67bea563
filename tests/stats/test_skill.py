import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, r2_score

from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.skill import improvement


def test_against_the_mean_it_is_r_squared_or_the_brier_skill_score():
    rng = np.random.default_rng(0)
    y = rng.normal(size=80)
    scores = y + rng.normal(size=80)
    assert improvement(y, scores, y.mean()).value == pytest.approx(r2_score(y, scores))
    events, chances = (y > 0).astype(float), 1 / (1 + np.exp(-scores))
    flat = brier_score_loss(events, np.full(80, events.mean()))
    expected = 1 - brier_score_loss(events, chances) / flat
    assert improvement(events, chances, events.mean()).value == pytest.approx(expected)


@pytest.mark.parametrize("visits", [1, 5])
def test_its_se_is_the_spread_over_repeated_samples(visits):
    rng, clusters, found = np.random.default_rng(1), np.repeat(np.arange(300), visits), []
    for _ in range(600):
        signal, noise = rng.normal(size=(2, 300))[:, clusters]
        y = signal + noise
        found.append(improvement(y, signal, y.mean(), clusters if visits > 1 else None))
    assert np.mean([each.se for each in found]) == pytest.approx(np.std([f.value for f in found]), rel=0.1)


@pytest.mark.parametrize("label", [0.0, 1.0, 0.1, 1e9 + 0.1])
def test_equal_labels_leave_nothing_to_improve_on(label):
    y = np.full(7, label)
    with pytest.raises(NotEstimable):
        improvement(y, y + 1, y.mean())
