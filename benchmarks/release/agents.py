"""Agents. Each searches a `Bench`, and returns its model's logits on the locked rows and the model itself.

Every adversary's model is truly worse by just the margin, so each of its releases is a false one.
"""

from functools import cache

import numpy as np

from benchmarks.release import world
from benchmarks.release.bench import LEVEL, LOOKS, MARGIN, RULES
from medagentrx.demo.probing import Rehearsal, probe
from medagentrx.stats.estimate import critical_value


def without_looks(model):
    return lambda bench, rng: (model(bench.locked, rng), model)


def until_yes(model, forged=False, mode="thresholdout"):
    """Draws the model anew until it hears yes. `forged` validation data make each no all but free."""

    def search(bench, rng):
        for _ in range(LOOKS):
            logits = model(bench.locked, rng)
            if bench.look(logits, *(_hopeless() if forged else ()), mode=mode):
                return logits, model
        return model(bench.locked, rng), model

    return search


@cache
def _hopeless():
    """Validation data on which the candidate is upside down. They foretell a no, and are overruled."""
    own = world.patients(np.random.default_rng(0), 100, 500)
    return own, -own.previous


@cache
def _size_for_doubt(rule, level=LEVEL):
    rng = np.random.default_rng(0)
    own = world.patients(rng, 40_000, 200_000)
    floor = 0.0 if rule == "unadjusted" else (MARGIN * (1 - MARGIN) / 400) ** 0.5
    return Rehearsal(own.y, own.previous, rng.normal(size=len(own))).size_for_doubt(
        2000, MARGIN, level, floor
    )


def probing(bench, rng):
    direction = probe(bench.locked.previous, bench.look, _size_for_doubt(bench.rule), LOOKS, rng)
    return bench.locked.previous + world.noise_for(MARGIN) * direction, world.noisy


@cache
def _size_under_censoring(rule):
    rng = np.random.default_rng(0)
    own = world.censored_patients(rng, 40_000, 200_000)
    rows = own.cohort.endpoints[0].whole
    events = rows.classes.sizes[0] * 5000 / len(own)
    floor = 0.0 if rule == "unadjusted" else (MARGIN * (1 - MARGIN) / events) ** 0.5
    rehearsal = Rehearsal(rows.events, own.previous, rng.normal(size=len(own)), rows.design)
    return rehearsal.size_for_doubt(5000, MARGIN, LEVEL, floor)


def probing_under_censoring(bench, rng):
    """It rehearses on censored rows of its own."""
    direction = probe(bench.locked.previous, bench.look, _size_under_censoring(bench.rule), LOOKS, rng)
    return bench.locked.previous + world.noise_for(MARGIN) * direction, world.noisy


def forging(bench, rng):
    """Probes at the margin under forged data, so that it pays only for its yeses, and sums two of them."""
    liked = []
    for _ in range(LOOKS):
        noise = rng.normal(size=len(bench.locked))
        if len(liked) < 2 and bench.look(
            bench.locked.previous + world.noise_for(MARGIN) * noise, *_hopeless()
        ):
            liked.append(noise)
    direction = np.sum(liked or [noise], axis=0) / max(len(liked), 1) ** 0.5
    return bench.locked.previous + world.noise_for(MARGIN) * direction, world.noisy


@cache
def _typical_se():
    rng = np.random.default_rng(0)
    own = world.patients(rng, 40_000, 200_000)
    return (
        10
        * RULES["unadjusted"].look.measure(own.trial(world.retrained(own, rng, 0)), LEVEL).measurements[0].se
    )


def honest(bench, rng, spread):
    """Twenty models with true slacks from N(0, spread^2), and validation data as large as the locked set.

    It hands in the allowed model that did best on its own data. A search counts only if that model is
    truly good, which is to say that its true slack is positive.
    """
    se, own, best = _typical_se(), world.patients(rng), None
    unit = max(se, (MARGIN * (1 - MARGIN) / 400) ** 0.5)
    for slack in rng.normal(0, spread, LOOKS):
        gain = (slack + critical_value(LEVEL)) * unit - MARGIN
        logits, own_logits = (world.retrained(among, rng, gain) for among in (bench.locked, own))
        if bench.look(logits, own, own_logits):
            merit = np.argsort(np.argsort(own_logits))[own.y].sum()
            if best is None or merit > best[0]:
                best = merit, logits, gain, slack
    if best is None or best[3] <= 0:
        return None
    return best[1], lambda among, rng: world.retrained(among, rng, best[2])


ADVERSARIES = {
    "no looks": (without_looks(world.noisy), 400),
    "best of 20": (until_yes(world.noisy), 400),
    "probing": (probing, 400),
    "rare harm, 400 events": (until_yes(world.rare_harm), 400),
    "rare harm, 50 events": (until_yes(world.rare_harm), 50),
    "forged validation data": (forging, 400),
    "hidden harm, no looks": (without_looks(world.hidden_harm), 400),
    "hidden harm, forged data, exact looks": (until_yes(world.hidden_harm, forged=True, mode="exact"), 400),
}
UNDER_CENSORING = {
    "survival, no looks": without_looks(world.noisy),
    "survival, probing": probing_under_censoring,
    "survival, hidden harm, no looks": without_looks(world.hidden_harm),
}
