"""Chosen cells under the keys that `init` writes: the adaptive floor and a clip.

They are each metric's highest cells of grid.md, drawn afresh, and the highest of a shorter search that added:

- visits: 1,000 patients with 2.4 visits on average. One in 100 has 15 or more. Harm falls on all of a
  patient's visits.
- sites: 20 of unequal size, 300 rows on average, which differ in risk and in how noisy the candidate is.
- hidden harm: a retrained candidate, a little better for most, that sends 4% of the events to the bottom.
"""

import zlib

import numpy as np

from benchmarks.levels import truth
from benchmarks.levels.cells import LEVEL, Cell, rules_for, tests_on_the_margin
from benchmarks.levels.worlds import CANDIDATES, CLUSTERED, WORLDS, Population, hidden_harm

_CLIPPED = ("log_loss", "calibration_slope", "calibration_intercept")
_PAIRED, _AT_LEAST, _AT_MOST = (("noisier", test) for test in ("paired", "at_least", "at_most"))
_RARE, _HIDDEN = ("rare harm", "paired"), ("hidden harm", "paired")

CELLS = {
    "binary": {
        _PAIRED: [
            "net_benefit",
            "ppv_at_threshold",
            "npv_at_threshold",
            "sensitivity_at_threshold",
            "sensitivity_at_specificity",
        ],
        _AT_LEAST: ["specificity_at_threshold"],
        _AT_MOST: ["brier"],
        _RARE: ["auroc", "brier", "net_benefit"],
        _HIDDEN: ["auroc", "brier", "net_benefit", "ppv_at_threshold"],
    },
    "case-control": {_AT_LEAST: ["auroc", "sensitivity_at_rate"]},
    "case-control, few alerts": {_AT_MOST: ["observed_over_expected"], _RARE: ["auroc", "brier"]},
    "survey": {_RARE: ["auroc", "net_benefit"], _HIDDEN: ["auroc", "brier"]},
    "censored": {_AT_LEAST: ["c_index"], _HIDDEN: ["auroc", "brier"]},
    "censored, competing, survey": {_AT_LEAST: ["average_precision", "ppv_at_rate"]},
    "classes": {
        _PAIRED: ["log_loss"],
        _AT_LEAST: ["accuracy", "calibration_intercept", "sensitivity_at_threshold"],
        _AT_MOST: ["brier, macro", "calibration_slope", "log_loss"],
        _RARE: ["auroc"],
    },
    "visits": {
        _PAIRED: ["sensitivity_at_rate", *truth.OF_PATIENTS],
        _AT_LEAST: ["specificity_at_threshold", *truth.OF_PATIENTS],
        _AT_MOST: ["calibration_intercept", "observed_over_expected"],
        _RARE: ["auroc", "brier", "patient_sensitivity_at_threshold"],
        _HIDDEN: [
            "auroc",
            "brier",
            "net_benefit",
            "average_precision",
            "sensitivity_at_specificity",
            "sensitivity_at_threshold",
        ],
    },
    "sites": {_PAIRED: ["brier", "average_precision"], _RARE: ["auroc"]},
}
"""By world, then by candidate and test: each metric's highest cells in `benchmarks.levels`, those where
only the floor holds the level, and the highest of a shorter search with hidden harm and with clusters."""


def run(world, trials, size=400_000, seed=1):
    """That world's `CELLS`. The seed is not that of the searches which chose them."""
    rng = np.random.default_rng([seed, zlib.crc32(world.encode())])
    candidates = CANDIDATES | {"hidden harm": hidden_harm}
    population = Population((WORLDS | CLUSTERED)[world], rng, size, candidates)
    patients, cells = population.patients, []
    clip = min(0.01, float(f"{patients.y.mean(axis=0).min() / 10:.1g}"))
    for metric, option, true_value in patients.questions():
        wanted = [
            key for key, names in CELLS[world].items() if metric + ", macro" * ("average" in option) in names
        ]
        for candidate, scores in population.candidates.items():
            if candidate not in dict(wanted):
                continue
            edge = clip if metric in _CLIPPED else 0
            before, after = (float(true_value(s.clip(edge, 1 - edge))) for s in (population.previous, scores))
            for name, test in tests_on_the_margin(metric, candidate, before, after).items():
                if (candidate, name) in wanted:
                    criterion = {"metric": metric, **truth.SETTINGS.get(metric, {}), **option, **test}
                    rules = rules_for(patients, criterion, "adaptive", clip_scores=clip)
                    cell = Cell(
                        world, metric, option.get("average", ""), candidate, test["test"], True, trials
                    )
                    cells.append((cell, *rules.check.criteria))
    for _ in range(trials):
        drawn = population.draw(rules.plan.outcome, rng)
        for cell, criterion in cells:
            (found,) = criterion.measure(drawn[cell.candidate], LEVEL).measurements
            cell.passes += found.passed
            cell.estimable += found.estimable
    return [cell for cell, _ in cells]
