"""How two samples differ, and the weights that make the first stand for the second."""

import math

import numpy as np
from scipy.special import expit, ndtri

from medagentrx.stats.arrays import Bools, Floats, Ints, dot
from medagentrx.stats.auroc import auroc
from medagentrx.stats.estimate import Estimate, NotEstimable
from medagentrx.stats.shuffles import deal, shuffles

MMD_ROWS = 500


def subsample(rows: int, most: int) -> Ints:
    """Up to `most` row numbers, rising. No period in a table lines up with them."""
    return np.arange(rows) if rows <= most else np.sort(shuffles(rows, 1, "subsample")[0, :most])


def ks(a: Floats, b: Floats) -> float:
    """The Kolmogorov-Smirnov statistic: the widest gap between the two distribution functions."""
    a, b = np.sort(a), np.sort(b)
    at = np.concatenate((a, b))
    return float(np.abs(a.searchsorted(at, "right") / len(a) - b.searchsorted(at, "right") / len(b)).max())


def ks_critical(m: int, n: int, level: float) -> float:
    """What `ks` exceeds by chance at most this often, for large samples. Ties only lower the chance."""
    return math.sqrt(-math.log(level / 2) / 2 * (1 / m + 1 / n))


def normal_scores(values: Floats) -> Floats:
    """Each value's rank, as a normal quantile. Neither units nor outliers then weigh on a fit."""
    _, run, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(ndtri((np.cumsum(counts) - counts / 2) / len(values))[run])


def mmd(a: Floats, b: Floats) -> float:
    """The unbiased squared maximum mean discrepancy, on up to `MMD_ROWS` rows of each matrix.

    The kernel is `exp(-d / median(d))`, where `d` runs over the positive squared distances between rows.
    """
    a, b = (each[subsample(len(each), MMD_ROWS)] for each in (a, b))
    m, n, both = len(a), len(b), np.concatenate((a, b))
    if min(m, n) < 2:
        raise NotEstimable("MMD needs two rows on each side")
    lengths = np.einsum("ij,ij->i", both, both)
    squared = lengths[:, None] + lengths - 2 * both @ both.T
    apart = squared[np.triu(squared > 1e-9, 1)]
    if not len(apart):
        return 0.0
    kernel = np.exp(squared / -np.median(apart))
    within = (kernel[:m, :m].sum() - m) / (m * (m - 1)) + (kernel[m:, m:].sum() - n) / (n * (n - 1))
    return float(within - 2 * kernel[:m, m:].mean())


def logistic_fit(design: Floats, classes: Bools, penalty: float | Floats = 1.0) -> Floats:
    """Coefficients, then the intercept, of a ridge logistic fit. A `penalty` is scikit-learn's `1 / C`."""
    x = np.column_stack((design, np.ones(len(design))))
    ridge = np.append(np.broadcast_to(penalty, design.shape[1]), 0.0)

    def loss(beta: Floats) -> float:
        logits = x @ beta
        return float(np.logaddexp(0, logits).sum() - logits[classes].sum()) + dot(ridge, beta * beta) / 2

    beta = np.zeros(x.shape[1])
    for _ in range(100):
        fitted = expit(x @ beta)
        scaled = x * np.sqrt(fitted * (1 - fitted))[:, None]
        gradient = x.T @ (fitted - classes) + ridge * beta
        step = np.linalg.solve(scaled.T @ scaled + np.diag(ridge), gradient)
        promised = dot(gradient, step)
        if promised < 1e-9:
            return np.asarray(beta - step)
        if promised > 1e-3:  # far from the optimum, where a full step may overshoot
            here = loss(beta)
            while loss(beta - step) > here:
                step /= 2
        beta = beta - step
    raise NotEstimable("the logistic fit does not converge")


def two_sample_auc(design: Floats, second: Bools, folds: int) -> Estimate:
    """How well a logistic fit tells which sample a row is from, out of fold. 0.5 means not at all."""
    if min(second.sum(), (~second).sum()) < folds:
        raise NotEstimable(f"the two-sample test needs {folds} rows on each side")
    fold, logits = deal(len(second), folds, events=second), np.empty(len(second))
    for held in (fold == number for number in range(folds)):
        beta = logistic_fit(design[~held], second[~held])
        logits[held] = design[held] @ beta[:-1] + beta[-1]
    # Equal rows must tie, and a matrix product's last bits depend on the machine.
    return auroc(second, logits.round(8))


def importance_weights(design: Floats, second: Bools, penalty: Floats) -> Floats:
    """For the first sample's rows, the fitted odds of being from the second, scaled to average 1."""
    logits = design[~second] @ logistic_fit(design, second, penalty)[:-1]
    odds = np.exp(logits - logits.max())
    return np.asarray(odds / odds.mean())


def feature_divergence(auc: float) -> float:
    """The same divergence, between two normals of equal covariance that are told apart with this AUC."""
    return 2 * float(ndtri(min(max(auc, 0.5), 0.9999))) ** 2
