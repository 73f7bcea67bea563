"""Cohorts and candidates whose fault is known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.support import Site, cohort, scored

SUBGROUPS = {"by": ["site"], "max_drop": 0.05, "min_events": 20}


def equal(table, seed=1):
    """As good as the previous model: the same risk, through a blur as large that it partly shares."""
    own = np.random.default_rng(seed).normal(size=len(table))
    return scored(table, expit(0.8 * (table["risk"] + 0.7 * (0.6 * table["blur"] + 0.8 * own))))


def many_sites(folder):
    """25 sites, and a candidate that is as good as the previous model but guesses at one of the last."""
    table = cohort(3000).assign(site=[f"S{n % 25 + 1:02}" for n in range(3000)])
    candidate, guess = equal(table), np.random.default_rng(2).permutation(table["y_score"])
    candidate["y_score"] = np.where(table["site"] == "S23", guess, candidate["y_score"])
    return Site(folder, table, performance={"subgroups": SUBGROUPS}), candidate


def measured(rows, unit=1.0, seed=0):
    """A continuous outcome. `other` is as good as the previous model, and `wild` much worse."""
    rng = np.random.default_rng(seed)
    truth, noise, one, two = unit * rng.normal(size=(4, rows)) * np.c_[[3, 1, 1, 1]]
    return pd.DataFrame(
        {
            "row_id": [f"r{i:06d}" for i in range(rows)],
            "y_true": truth + noise,
            "y_score": truth + one,
            "other": truth + 0.8 * one + 0.6 * two,
            "wild": truth + one + two,
        }
    )


def regression(folder, table, margin, **plan):
    criterion = {"metric": "mse", "test": "non_inferiority", "vs": ["previous"], "margin": margin}
    return Site(folder, table, criteria=[criterion], task="regression", **plan)
