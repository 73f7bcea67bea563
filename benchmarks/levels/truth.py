"""Each metric on a whole population, with nothing censored, blank or weighted. It uses no product code.

A function takes one endpoint's labels and scores, which have no ties. To add a metric, add it to `TRUTHS`.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

THRESHOLD, RATE, SPECIFICITY = 0.15, 0.05, 0.9
SETTINGS = {
    "ppv_at_rate": {"rate": RATE},
    "sensitivity_at_rate": {"rate": RATE},
    "sensitivity_at_specificity": {"specificity": SPECIFICITY},
}


def _slope(y, s):
    return LogisticRegression(C=1e12, tol=1e-8).fit(logit(s)[:, None], y).coef_[0, 0]


def _intercept(y, s):
    logits = logit(s)
    return brentq(lambda a: expit(a + logits).mean() - y.mean(), -5, 5)


TRUTHS = {
    "auroc": roc_auc_score,
    "brier": lambda y, s: np.mean((y - s) ** 2),
    "average_precision": average_precision_score,
    "ppv_at_threshold": lambda y, s: y[s >= THRESHOLD].mean(),
    "npv_at_threshold": lambda y, s: 1 - y[s < THRESHOLD].mean(),
    "ppv_at_rate": lambda y, s: y[s > np.quantile(s, 1 - RATE)].mean(),
    "sensitivity_at_rate": lambda y, s: np.mean(s[y] > np.quantile(s, 1 - RATE)),
    "sensitivity_at_specificity": lambda y, s: np.mean(s[y] > np.quantile(s[~y], SPECIFICITY)),
    "observed_over_expected": lambda y, s: y.mean() / s.mean(),
    "sensitivity_at_threshold": lambda y, s: np.mean(s[y] >= THRESHOLD),
    "specificity_at_threshold": lambda y, s: np.mean(s[~y] < THRESHOLD),
    "net_benefit": lambda y, s: np.mean((s >= THRESHOLD) * np.where(y, 1, -THRESHOLD / (1 - THRESHOLD))),
    "calibration_slope": _slope,
    "calibration_intercept": _intercept,
}

OF_PATIENTS = {
    "patient_sensitivity_at_threshold": lambda y, s, patient: (
        len(np.unique(patient[y & (s >= THRESHOLD)])) / len(np.unique(patient[y]))
    ),
    "patient_specificity_at_threshold": lambda y, s, patient: (
        len(np.setdiff1d(patient, patient[y | (s >= THRESHOLD)])) / len(np.setdiff1d(patient, patient[y]))
    ),
}

OF_WHOLE_ROWS = {
    "accuracy": lambda y, s: y[np.arange(len(y)), s.argmax(axis=1)].mean(),
    "log_loss": lambda y, s: -np.log(s[y]).mean(),
}
"""These take a column of labels and of scores for each class."""


def harrell_c(time, scores, still_followed):
    """What Harrell's C estimates, which depends on censoring: a pair counts only while both are followed.

    Times are whole numbers, and `still_followed[t - 1]` is the chance of being followed at time t.
    """
    time, wins, pairs = time[np.argsort(scores)], 0.0, 0.0
    for step, chance in enumerate(still_followed, 1):
        later_below, now = np.cumsum(time > step), time == step
        wins += chance**2 * later_below[now].sum()
        pairs += chance**2 * later_below[-1] * now.sum()
    return wins / pairs
