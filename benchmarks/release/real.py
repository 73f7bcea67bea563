"""The example's search on SUPPORT2, against many test sets drawn from patients whose truth is known.

The models are fitted once. The patients that none was fitted on are the population: a model's true AUROC
is its AUROC on all of them, and every set is drawn from them with replacement.
"""

from functools import cache

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.release.bench import LOOKS, MARGIN, Patients
from benchmarks.support2 import support2
from examples.agent_loop import pipeline, propose

MODELS, LOCKED_ROWS, OWN_ROWS = 40, 2300, 1500


@cache
def population():
    features, y = support2()
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y))
    X, y = features.drop(columns="fac_num_co").iloc[order], y.to_numpy()[order] == 1

    def logits(model, rows):
        chances = model.fit(X[:rows], y[:rows]).predict_proba(X[3000:])[:, 1]
        return logit(chances.clip(1e-9, 1 - 1e-9))

    previous = logits(pipeline(LogisticRegression(C=0.1, max_iter=500)), 1500)
    models = np.array([logits(propose(rng)[1], 3000) for _ in range(MODELS)])
    gains = [roc_auc_score(y[3000:], each) - roc_auc_score(y[3000:], previous) for each in models]
    return y[3000:], previous, models, np.array(gains)


def patients(rng, rows=LOCKED_ROWS):
    y, previous, _, _ = population()
    chosen = rng.integers(len(y), size=rows)
    drawn = Patients(y[chosen], previous[chosen])
    drawn.chosen = chosen
    return drawn


def search(bench, rng):
    _, _, models, gains = population()
    own, allowed = patients(rng, OWN_ROWS), {}
    for number in rng.choice(MODELS, LOOKS, replace=False):
        if bench.look(models[number][bench.locked.chosen], own, on_own := models[number][own.chosen]):
            allowed[number] = np.argsort(np.argsort(on_own))[own.y].sum()
    best = max(allowed, key=allowed.get, default=None)
    if best is None or gains[best] <= -MARGIN:
        return None
    return models[best][bench.locked.chosen], lambda among, rng: models[best][among.chosen]
