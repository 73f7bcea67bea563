"""Patients and candidates whose true AUROC is known in closed form.

A logit is normal with SD 1, and its mean is higher in events. What a candidate adds to it stands for a
function of features that the previous model leaves out, so on other patients it is drawn afresh.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from benchmarks.release.bench import HORIZON, MARGIN, Patients
from medagentrx.outcomes.task import stacked

AUROC = 0.8
BOTTOM = -20.0


def separation(auroc):
    return math.sqrt(2) * ndtri(auroc)


def patients(rng, events=400, rows=2000):
    y = np.arange(rows) < events
    return Patients(y, rng.normal(size=rows) + separation(AUROC) * y)


def censored_patients(rng, events=1000, rows=5000):
    """`events` have theirs by the horizon, so the true AUROC is as before. 60% are lost before then."""
    whole = patients(rng, events, rows)
    time = np.where(whole.y, rng.uniform(0, HORIZON, rows), 2 * HORIZON)
    lost = rng.uniform(0, 1.5 * HORIZON, rows)
    return Patients(whole.y, whole.previous, stacked([np.minimum(time, lost), (time <= lost) * 1.0]))


def patients_of_sites(rng, events=400, rows=2000, sites=20, shared=0.05):
    """A site's patients share some of their logit's variance. Over all sites, the true AUROC is as before."""
    y, site = np.arange(rows) < events, rng.integers(sites, size=rows)
    noise = shared**0.5 * rng.normal(size=sites)[site] + (1 - shared) ** 0.5 * rng.normal(size=rows)
    return Patients(y, noise + separation(AUROC) * y, sites=site)


def noise_for(loss):
    """The SD of added noise that costs `loss` of AUROC."""
    return math.sqrt((separation(AUROC) / separation(AUROC - loss)) ** 2 - 1)


def noisy(among, rng, loss=MARGIN):
    return among.previous + noise_for(loss) * rng.normal(size=len(among))


def retrained(among, rng, gain, correlation=0.95):
    noise = among.previous - separation(AUROC) * among.y
    fresh = math.sqrt(1 - correlation**2) * rng.normal(size=len(among))
    return separation(AUROC + gain) * among.y + correlation * noise + fresh


def _auroc_when_harmed_above(cut):
    edges = np.linspace(-9, 10, 20_001)
    harmed = 0.1 * (edges[1:] > cut)
    shares = (np.diff(ndtr(edges - shift)) for shift in (separation(AUROC), 0))
    events, others = (np.concatenate([share * harmed, share * (1 - harmed)]) for share in shares)
    return float(events @ (np.cumsum(others) - others / 2))


_CUT = brentq(lambda cut: _auroc_when_harmed_above(cut) - (AUROC - MARGIN), 0, 5)


def rare_harm(among, rng):
    """A random tenth of the highest scores go to the bottom, so that the true loss is the margin."""
    return among.previous + BOTTOM * ((among.previous > _CUT) & (rng.random(len(among)) < 0.1))


def hidden_harm(among, rng, gain=0.03):
    """Better for nearly all, but a few events go to the bottom, so that the true loss is the margin."""
    improved = among.previous + (separation(AUROC + gain) - separation(AUROC)) * among.y
    return improved + BOTTOM * (among.y & (rng.random(len(among)) < (gain + MARGIN) / (AUROC + gain)))
