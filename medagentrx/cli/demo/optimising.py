"""An optimiser that picks the best of many prompts, none of which is in truth better than another."""

import math

import numpy as np

from medagentrx.cli.demo.clinic import ALPHA, MARGIN
from medagentrx.stats import gaffke
from medagentrx.stats.arrays import Bools
from medagentrx.stats.estimate import critical_value

PROMPTS, CASES, _RIGHT, _FIXES = 200, 1000, 0.8, 0.3


def answers(rng: np.random.Generator, prompts: int, cases: int = CASES) -> tuple[Bools, Bools]:
    """Where the current prompt is right, and where each new one is. Each loses exactly the margin."""
    current = rng.random(cases) < _RIGHT
    breaks = (_FIXES * (1 - _RIGHT) + MARGIN) / _RIGHT
    return current, rng.random((prompts, cases)) < np.where(current, 1 - breaks, _FIXES)


def rates(rng: np.random.Generator, draws: int) -> tuple[float, float]:
    """How often the best prompt passes a t test on the cases that chose it, and Gaffke's on sealed cases.

    The optimiser sees every grade of the cases that it chooses by, which is far more than looks would tell.
    """
    plain = sealed = 0
    for _ in range(draws):
        current, prompts = answers(rng, PROMPTS)
        seen = prompts[prompts.sum(axis=1).argmax()] - current.astype(float)
        plain += (
            seen.mean() - critical_value(ALPHA, CASES - 1) * seen.std(ddof=1) / math.sqrt(CASES) > -MARGIN
        )
        current, (chosen,) = answers(rng, 1)  # on other cases, it is as good as any of the 200
        sealed += gaffke.lower_bound(1.0 + chosen - current, ALPHA) - 1 > -MARGIN
    return plain / draws, sealed / draws
