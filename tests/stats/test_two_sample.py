import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.stats import two_sample
from medagentrx.stats.shuffles import deal


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    return rng.normal(size=(150, 3)).round(1), rng.normal([0.7, 0, 0], 1.2, size=(90, 3)).round(1)


def test_ks_agrees_with_scipy_through_ties(samples):
    for a, b in zip(*(each.T for each in samples), strict=True):
        assert two_sample.ks(a, b) == pytest.approx(stats.ks_2samp(a, b).statistic)
    assert two_sample.ks_critical(800, 800, 0.01) == pytest.approx(stats.kstwobign.isf(0.01) / 20, rel=1e-4)


def test_mmd_agrees_with_its_definition(samples):
    a, b = samples
    width = np.median(pdist(np.vstack(samples), "sqeuclidean"))
    within = sum(np.exp(-pdist(each, "sqeuclidean") / width).mean() for each in samples)
    assert two_sample.mmd(a, b) == pytest.approx(
        within - 2 * np.exp(-cdist(a, b, "sqeuclidean") / width).mean()
    )
    assert two_sample.mmd(np.ones((5, 2)), np.ones((7, 2))) == 0


def test_mmd_stays_far_under_a_gibibyte_at_100_000_rows():
    a, b = np.random.default_rng(0).normal(size=(2, 100_000, 10))
    tracemalloc.start()
    found = two_sample.mmd(a, b + 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found > 0.02
    assert peak < 2**27


def test_the_two_sample_auc_agrees_with_scikit_learn(samples):
    design, second = np.vstack(samples), np.arange(240) >= 150
    folds = PredefinedSplit(deal(240, 5, events=second))
    logits = cross_val_predict(
        LogisticRegression(tol=1e-10), design, second, cv=folds, method="decision_function"
    )
    assert two_sample.two_sample_auc(design, second, 5).value == pytest.approx(roc_auc_score(second, logits))


def test_the_fit_stands_up_to_classes_that_separate():
    design, classes = np.linspace(-50, 50, 100)[:, None], np.arange(100) >= 70
    theirs = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(design, classes)
    assert two_sample.logistic_fit(design, classes) == pytest.approx(
        [*theirs.coef_[0], *theirs.intercept_], 1e-5
    )


def test_the_weights_carry_the_first_sample_to_the_second():
    rng = np.random.default_rng(0)
    x, second = np.concatenate((rng.normal(size=9000), rng.normal(0.8, size=5000))), np.arange(14_000) >= 9000
    weights = two_sample.importance_weights(x[:, None], second, np.array([0.1]))
    assert weights.mean() == pytest.approx(1)
    assert (weights * x[:9000]).mean() == pytest.approx(0.8, abs=0.05)


def test_the_label_divergence_is_kl_both_ways():
    a, b = (np.arange(100) < 20).astype(float), (np.arange(50) < 25).astype(float)
    expected = stats.entropy([0.2, 0.8], [0.5, 0.5]) + stats.entropy([0.5, 0.5], [0.2, 0.8])
    assert BINARY.divergence(a, b) == pytest.approx(expected)
    p, q = (stats.norm(each.mean(), each.std()) for each in (a, b))
    expected = p.expect(lambda x: p.logpdf(x) - q.logpdf(x)) + q.expect(lambda x: q.logpdf(x) - p.logpdf(x))
    assert REGRESSION.divergence(a, b) == pytest.approx(expected)
