import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from medagentrx.stats.auroc import auroc
from medagentrx.stats.estimate import NotEstimable, mean
from medagentrx.stats.influence import auroc_by_row, correlation_by_row


def patients(rng, rows=400):
    x = rng.normal(size=rows).round(1)
    weights = np.exp(x / 2)
    return (rng.random(rows) < expit(x)).astype(float), x, weights / weights.mean()


def test_auroc_and_its_se_agree_with_scikit_learn_and_delong():
    y, x, weights = patients(np.random.default_rng(0))
    assert auroc_by_row(y, x).mean() == pytest.approx(roc_auc_score(y, x))
    assert mean(auroc_by_row(y, x)).se == pytest.approx(auroc(y == 1, x).se, rel=0.005)
    assert auroc_by_row(y, x, weights).mean() == pytest.approx(roc_auc_score(y, x, sample_weight=weights))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_correlation_agrees_with_numpy_at_any_scale(scale):
    y, x, weights = patients(np.random.default_rng(0))
    (yy, xy), (_, xx) = np.cov(y, x, aweights=weights)
    assert correlation_by_row(y, x * scale).mean() == pytest.approx(np.corrcoef(y, x)[0, 1])
    assert correlation_by_row(y, x * scale, weights).mean() == pytest.approx(xy / np.sqrt(xx * yy))


@pytest.mark.parametrize("by_row", [auroc_by_row, correlation_by_row])
def test_the_weighted_se_is_the_scatter_between_samples(by_row):
    rng = np.random.default_rng(0)
    found = [mean(by_row(*patients(rng))) for _ in range(600)]
    assert np.mean([e.se for e in found]) == pytest.approx(np.std([e.value for e in found]), rel=0.1)


@pytest.mark.parametrize(("by_row", "chance"), [(auroc_by_row, 0.5), (correlation_by_row, 0)])
def test_constant_scores_are_at_chance_and_equal_labels_are_not_estimable(by_row, chance):
    assert by_row(np.array([0.0, 0, 1, 1]), np.full(4, 0.3)).mean() == chance
    with pytest.raises(NotEstimable):
        by_row(np.ones(4), np.arange(4.0))
