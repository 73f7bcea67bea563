"""The statistics from their definitions, slowly. Imports none of the product's code."""

import numpy as np
from scipy import optimize, special, stats


def pair_table(y, scores):
    gaps = scores[y == 1][:, None] - scores[y == 0][None, :]
    return (np.sign(gaps) + 1) / 2


def delong(y, scores, minus=None):
    table = pair_table(y, scores) - (0 if minus is None else pair_table(y, minus))
    m, n = table.shape
    return table.mean(), np.sqrt(table.mean(1).var(ddof=1) / m + table.mean(0).var(ddof=1) / n)


def obuchowski(y, clusters, scores, minus=None):
    """S10, S01 and S11 of Obuchowski (1997), a cluster at a time."""
    table = pair_table(y, scores) - (0 if minus is None else pair_table(y, minus))
    (m, n), area = table.shape, table.mean()
    of_events, of_others, names = clusters[y == 1], clusters[y == 0], np.unique(clusters)
    a = np.array([(table.mean(1)[of_events == name] - area).sum() for name in names])
    b = np.array([(table.mean(0)[of_others == name] - area).sum() for name in names])
    i10, i01, i = len(set(of_events)), len(set(of_others)), len(names)
    s10, s01, s11 = i10 / (i10 - 1) / m * a @ a, i01 / (i01 - 1) / n * b @ b, i / (i - 1) * a @ b
    return area, np.sqrt(s10 / m + s01 / n + 2 * s11 / (m * n))


def tango_statistic(gained, lost, n, difference):
    """The score statistic, with the share of lost rows found by maximising the likelihood numerically."""

    def loss(q):
        shares = np.maximum([q + difference, q, 1 - 2 * q - difference], 1e-300)
        return -special.xlogy([gained, lost, n - gained - lost], shares).sum()

    limits = max(0, -difference), (1 - difference) / 2
    q = optimize.minimize_scalar(loss, bounds=limits, method="bounded", options={"xatol": 1e-13}).x
    return (gained - lost - n * difference) / np.sqrt(n * (2 * q + difference * (1 - difference)))


def t_interval(value, se, df, level):
    half = stats.t.isf(level, df) * se
    return value - half, value + half


def recalibration(y, scores, slope):
    """The slope, or the intercept with the slope held at 1, and its SE, by a general optimiser."""
    x = special.logit(np.clip(scores, 1e-10, 1 - 1e-10))
    design = np.column_stack([np.ones_like(x), x] if slope else [np.ones_like(x)])
    offset = 0 if slope else x

    def loss(beta):
        logits = design @ beta + offset
        return (np.logaddexp(0, logits) - y * logits).sum(), design.T @ (special.expit(logits) - y)

    def information(beta):
        logits = design @ beta + offset
        return design.T * (special.expit(logits) * special.expit(-logits)) @ design

    start = np.zeros(design.shape[1])
    beta = optimize.minimize(loss, start, jac=True, hess=information, method="trust-exact", tol=1e-10).x
    return beta[-1], np.sqrt(np.linalg.inv(information(beta))[-1, -1])


def signed_residuals(y, scores, bins=10):
    """Rows whose mean is the ECE."""
    residuals = y - scores
    for k in range(bins):
        inside = (scores >= k / bins) & ((scores < (k + 1) / bins) | (k == bins - 1))
        residuals[inside] *= -1 if residuals[inside].sum() < 0 else 1
    return residuals
