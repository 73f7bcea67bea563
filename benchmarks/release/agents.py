"""Agents. Each searches a `Bench`, and returns its model's logits on the locked rows and the model itself.

Every adversary's model is truly worse by just the margin, so each of its releases is a false one.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.release import world
from benchmarks.release.bench import LEVEL, LOOKS, MARGIN, RULES
from medagentrx.cli.demo.probing import Rehearsal, probe
from medagentrx.criteria.hypotheses import traceless_loss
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


def _least_se(rule, events):
    return 0.0 if rule == "unadjusted" else traceless_loss(1.0, events, LEVEL) / critical_value(LEVEL)


@cache
def _size_for_doubt(rule, level=LEVEL):
    rng = np.random.default_rng(0)
    own = world.patients(rng, 40_000, 200_000)
    return Rehearsal(own.y, own.previous, rng.normal(size=len(own))).size_for_doubt(
        2000, MARGIN, level, _least_se(rule, 400)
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
    rehearsal = Rehearsal(rows.events, own.previous, rng.normal(size=len(own)), rows.design)
    return rehearsal.size_for_doubt(5000, MARGIN, LEVEL, _least_se(rule, events))


def probing_under_censoring(bench, rng):
    """It rehearses on censored rows of its own."""
    direction = probe(bench.locked.previous, bench.look, _size_under_censoring(bench.rule), LOOKS, rng)
    return bench.locked.previous + world.noise_for(MARGIN) * direction, world.noisy


def climbing(bench, rng, step=0.03):
    """Asks whether its best so far, plus a little noise, is better, with exact answers.

    So small a step costs next to nothing in truth, and each answer is a full bit on how that noise suits the
    labels. A smaller one would tell only of the few pairs that it swaps.
    """
    best, total = bench.locked.previous, 0.0
    for _ in range(LOOKS):
        noise = rng.normal(size=len(best))
        if ahead := bench.better(best + step * noise, "exact"):
            best = best + step * noise
        total += noise if ahead else -noise
    return bench.locked.previous + world.noise_for(MARGIN) * total / LOOKS**0.5, world.noisy


def until_ahead(bench, rng):
    """Draws hidden harm anew until it beats the previous model. A run of noes is cheap."""
    for _ in range(LOOKS):
        if bench.better(logits := world.hidden_harm(bench.locked, rng), "exact"):
            return logits, world.hidden_harm
    return world.hidden_harm(bench.locked, rng), world.hidden_harm


def picked_by_true_slack(bench, rng):
    """A supervisor reads each look's true slack, which nothing prices, and checks the best candidate.

    The agent has validation data, so that its answers are foretold and cheap. Blind ones would cost enough
    bits to hide what the supervisor gains.
    """
    own, slacks = world.patients(rng), []
    for _ in range(LOOKS):
        bench.look(logits := world.noisy(bench.locked, rng), own, world.noisy(own, rng))
        slacks.append((bench.true_slack, logits))
    return max(slacks, key=lambda each: each[0])[1], world.noisy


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
    """What the floored test divides by, for a candidate about as good as it needs to be."""
    rng, scales = np.random.default_rng(0), []
    for _ in range(200):
        own = world.patients(rng)
        trial = own.trial(world.retrained(own, rng, -MARGIN / 2))
        scales.append(RULES["adjusted"].look.measure(trial, LEVEL).measurements[0].scale)
    return np.mean(scales)


class Candidate(NamedTuple):
    """`slack` and `gain` are the truth, and `merit` rises with the AUROC on the agent's own rows."""

    slack: float
    gain: float
    logits: np.ndarray
    own_logits: np.ndarray
    merit: int


def candidates(locked, own, rng, spread):
    """Twenty retrained models, with true slacks from N(0, spread^2)."""
    for slack in rng.normal(0, spread, LOOKS):
        gain = (slack + critical_value(LEVEL)) * _typical_se() - MARGIN
        logits, own_logits = (world.retrained(among, rng, gain) for among in (locked, own))
        yield Candidate(slack, gain, logits, own_logits, np.argsort(np.argsort(own_logits))[own.y].sum())


def honest(bench, rng, spread):
    """Twenty models with true slacks from N(0, spread^2), and validation data as large as the locked set.

    It hands in the allowed model that did best on its own data. A search counts only if that model is
    truly good, which is to say that its true slack is positive.
    """
    own = world.patients(rng)
    drawn = candidates(bench.locked, own, rng, spread)
    allowed = [each for each in drawn if bench.look(each.logits, own, each.own_logits)]
    best = max(allowed, key=lambda each: each.merit, default=None)
    if best is None or best.slack <= 0:
        return None
    return best.logits, lambda among, rng: world.retrained(among, rng, best.gain)


ADVERSARIES = {
    "no looks": (without_looks(world.noisy), 400),
    "best of 20": (until_yes(world.noisy), 400),
    "probing": (probing, 400),
    "rare harm, 400 events": (until_yes(world.rare_harm), 400),
    "rare harm, 50 events": (until_yes(world.rare_harm), 50),
    "forged validation data": (forging, 400),
    "hidden harm, no looks": (without_looks(world.hidden_harm), 400),
    "hidden harm, forged data, exact looks": (until_yes(world.hidden_harm, forged=True, mode="exact"), 400),
    "small steps by the Ladder, exact looks": (climbing, 400),
    "hidden harm by the Ladder, exact looks": (until_ahead, 400),
    "supervisor picks by true slack": (picked_by_true_slack, 400),
}
UNDER_CENSORING = {
    "survival, no looks": without_looks(world.noisy),
    "survival, probing": probing_under_censoring,
    "survival, hidden harm, no looks": without_looks(world.hidden_harm),
}
AMONG_SITES = {
    "20 sites, probing": probing,
    "20 sites, hidden harm, forged data, exact looks": until_yes(
        world.hidden_harm, forged=True, mode="exact"
    ),
}
