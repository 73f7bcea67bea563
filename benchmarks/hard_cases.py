"""Each metric's false passes in its hardest case, and what `init`'s plan does about harm.

python -m benchmarks.hard_cases [--trials N] [--only levels|screens]. The tables of
docs/explanation/guarantee.md#hard-cases and docs/explanation/levels.md#caps-and-the-floor.

"No cap" is a test as method 3 allowed it, with `se_floor: true` alone. Today's has `clip_scores: 0.01`, or
the `max_error` that `init` would give a cohort of that size, and the adaptive floor. That also raises the SE
of `ece`, which has no cap.

The floors are compared on AUROC non-inferiority alone, with a margin of 0.02, on a set that has not been
looked at. There and for the screens, there are 15% events, the previous AUROC is 0.8, and scores correlate
0.9, or 0.99 for a near copy. A site has 300 rows. An equal model and the screens get a quarter of the trials.
The second table is for a first check with no look spent.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, ndtri

from benchmarks.levels import floor, hardest
from medagentrx.criteria.caps import usual_max_error
from medagentrx.criteria.hypotheses import hypotheses_of
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.suite import Rules
from medagentrx.legacy.plans import read_under
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan, parse_plan
from medagentrx.plan.methods import METHOD
from medagentrx.study.init.choices import Choices, Columns
from medagentrx.study.init.folder import initialise

LEVEL, POPULATION = 0.025, 2_000_000


def risks(rng, n):
    logits = rng.normal(-1.5, 1.2, n)
    return (rng.random(n) < expit(logits)).astype(float), logits


def some_zeros(rng, n):
    y, logits = risks(rng, n)
    return y, np.where(rng.random(n) < 0.005, 0, expit(logits)), expit(logits)


def some_certainties(rng, n):
    y, logits = risks(rng, n)
    return y, np.where(rng.random(n) < 0.003, 0.999, expit(logits)), expit(logits)


def too_steep(rng, n):
    y, logits = risks(rng, n)
    return y, expit(2 * logits + 1.5), expit(logits)


def calibrated(rng, n):
    y, logits = risks(rng, n)
    return y, expit(logits), expit(logits)


def too_low(rng, n):
    logits = rng.normal(-4.4, 1, n)
    return (rng.random(n) < expit(logits)).astype(float), expit(logits - 1.5), expit(logits)


def off_by(candidate, previous):
    """Each model's log odds are the true ones with a little noise, times a slope and plus a shift."""

    def world(rng, n):
        y, logits = risks(rng, n)
        models = (b * (logits + 1.5 + rng.normal(0, 0.3, n)) - 1.5 + a for a, b in (candidate, previous))
        return y, *map(expit, models)

    return world


def some_wild(rng, n):
    mean = rng.normal(size=n)
    return mean + rng.normal(size=n), mean + 6 * (rng.random(n) < 0.005), mean


def hidden_wild(rng, n):
    y, candidate, previous = some_wild(rng, n)
    return y, candidate + 0.2 * rng.normal(size=n), previous + 0.35 * rng.normal(size=n)


def shrunk_stay(rng, n):
    mean = np.exp(rng.normal(1.5, 0.6, n))
    return mean * rng.lognormal(-0.18, 0.6, n), 0.6 * mean + 0.4 * np.exp(1.68), mean


CASES = [
    ("0.5% of risks exactly 0", some_zeros, "log_loss", "non_inferiority", 1000),
    *(
        ("0.5% wild predictions", some_wild, m, "non_inferiority", n)
        for m in ("mse", "mae")
        for n in (200, 1000)
    ),
    *(
        ("0.5% wild predictions, and the rest gain", hidden_wild, m, "non_inferiority", 1000)
        for m in ("mse", "mae")
    ),
    *(("a length of stay, shrunk", shrunk_stay, "mse", "non_inferiority", n) for n in (200, 1000)),
    *(
        ("0.3% of risks at 0.999", some_certainties, "calibration_slope", t, 1000)
        for t in ("at_least", "at_most")
    ),
    *(("a slope of 0.5", too_steep, "calibration_intercept", t, 1000) for t in ("at_least", "at_most")),
    *(("on the lower bound", calibrated, "calibration_slope", t, 1000) for t in ("within", "equivalence")),
    *(
        (name, off_by(*models), metric, "non_inferiority", 1000)
        for name, metric, *models in (
            ("too low, against a calibrated model", "mean_risk_error", (-0.25, 1), (0, 1)),
            ("too high, as is the other", "mean_risk_error", (0.6, 1), (0.35, 1)),
            ("too low, where the other is too high", "mean_risk_error", (-0.6, 1), (0.3, 1)),
            ("too timid, against a calibrated model", "slope_error", (0, 0.7), (0, 0.94)),
            ("too extreme, as is the other", "slope_error", (0, 1.7), (0, 1.25)),
            ("too timid, where the other is too extreme", "slope_error", (0, 0.5), (0, 1.25)),
        )
    ),
    ("2% events, and risks far too low", too_low, "ece", "at_most", 1000),
]


def trial_of(plan, y, candidate, previous, **keys):
    texts = {key: pa.array(values).cast(pa.large_string()) for key, values in keys.items()}
    rows = Rows(pa.nulls(len(y), pa.large_string()), texts)
    return Trial(Cohort(rows, y, plan.outcome), Scores(candidate), first := Scores(previous), first)


def hypothesis(metric, test, boundary, keys):
    if test == "non_inferiority" and boundary < 0:  # truly better, so it must be superior by just that much
        test, boundary = "superiority", -boundary
    setting = {
        "superiority": {"vs": ["previous"], "margin": boundary},
        "non_inferiority": {"vs": ["previous"], "margin": boundary},
        "at_least": {"value": boundary},
        "at_most": {"value": boundary},
    }.get(test, {"bounds": [boundary, boundary + 1]})
    plan = {
        "pccp_version": "1.0",
        "plan": {"id": "BENCH", "revision": 1},
        "task": "regression" if metric in ("mse", "mae") else "binary",
        "max_updates": 1,
        "modifications": [{"id": "M1", "type": "recalibrate", "automatic": True}],
        "data_management": {
            "locked_test_set": {"sha256": "a" * 64, "max_evaluations": 1},
            "reuse": "adjusted",
        },
        "performance": {
            "alpha_total": LEVEL,
            "criteria": [{"metric": metric, "test": test, **setting}],
            **keys,
        },
    }
    parsed = read_under(METHOD if keys else 3, parse_plan(json.dumps(plan).encode(), "the benchmark's plan"))
    return parsed, hypotheses_of(parsed.criteria[0], parsed)[0]


def false_passes(world, metric, test, n, trials, rng, *, capped, population=POPULATION):
    """The boundary is the truth of what is measured, as a large population gives it."""
    y, candidate, previous = world(rng, population)
    cap = (
        {"max_error": usual_max_error((y - previous)[:n])}
        if metric in ("mse", "mae")
        else {"clip_scores": 0.01}
    )
    keys = cap if capped else {}

    def measured(boundary, sample):
        plan, tested = boundary
        trial = trial_of(plan, *sample)
        return tested.measure(trial, trial.cohort.whole, LEVEL)

    truth = measured(hypothesis(metric, test, 0.1, keys), (y, candidate, previous))
    on_the_truth = hypothesis(metric, test, (truth.capped or truth).estimate, keys)
    return np.mean([measured(on_the_truth, world(rng, n)).passed for _ in range(trials)])


def hospital(rng, n, groups):
    """15% events, and a calibrated model with an AUROC of 0.8. `groups` are the shares of the subgroups."""
    y = rng.random(n) < 0.15
    group, own = rng.choice(len(groups), n, p=groups), rng.normal(size=n)

    def model(noise, area=0.8, slope=1.0, shift=0.0):
        gap = 2**0.5 * ndtri(area)
        return expit((gap * (noise + gap * y) - gap**2 / 2) / slope + np.log(0.15 / 0.85) + shift)

    alike = 0.9 * own + 0.19**0.5 * rng.normal(size=n)
    candidates = {
        "equal": model(alike),
        "loses 0.15 AUROC in the first group": model(alike, np.where(group == 0, 0.65, 0.8)),
        "slope 0.43": model(alike, slope=0.43),
        "slope 0.43, ECE 0.19": model(alike, slope=0.43, shift=1.55),
    }
    return y.astype(float), model(own), group.astype(str), candidates


def releases(n, groups, trials, rng):
    """How often each candidate passes `init`'s plan, and its tests of AUROC alone, with no screen."""
    y, previous, group, _ = hospital(rng, n, groups)
    table = pd.DataFrame({"row_id": np.arange(n), "y_true": y, "y_score": previous, "group": group})
    with tempfile.TemporaryDirectory() as folder:
        initialise(table, Path(folder), Choices(Columns(subgroups=("group",)), seed=0), lambda _: "")
        rules, sealed = Rules.of(load_plan(Path(folder, "change-plan.yaml"))), Path(folder, "release.parquet")
        rows = len(pd.read_parquet(sealed)) if sealed.exists() else n
    passed = {}
    for _ in range(trials):
        y, previous, group, candidates = hospital(rng, rows, groups)
        for name, scores in candidates.items():
            found = rules.check.measure(trial_of(rules.plan, y, scores, previous, group=group), LEVEL)
            failed = [each for each in found.measurements if each.binding and not each.passed]
            unscreened = [each for each in failed if each.metric == "auroc" and each.test != "screen"]
            passed.setdefault(name, []).append((not unscreened, not failed))
    return {name: np.mean(each, axis=0) for name, each in passed.items()}


def percent(*rates):
    return " | ".join(f"{100 * rate:.1f}" for rate in rates)


def extremes(trials):
    """Prints its table. Gives (metric, test, case, rate) for each tested cell under `init`'s keys."""
    rng = np.random.default_rng(0)
    print("| Metric | Test | Case | Rows | No cap, % | Today, % |\n|---|---|---|--:|--:|--:|")
    for name, world, metric, test, n in CASES:
        plain, capped = (false_passes(world, metric, test, n, trials, rng, capped=c) for c in (False, True))
        print(f"| `{metric}` | `{test}` | {name} | {n:,} | {percent(plain, capped)} |", flush=True)
        if test != "within":
            yield metric, test, f"{name}; {n:,} rows", capped


def floors(trials):
    """As `extremes`. The blind spots are printed too, and stated apart."""
    tables = {
        "An equal model": (floor.EQUAL, trials // 4),
        "Harm falls on": (floor.HARMFUL | floor.BLIND_SPOTS, trials),
    }
    for title, (cases, count) in tables.items():
        print(f"\n| {title} | No floor, % | `true`, % | Adaptive, % |\n|---|--:|--:|--:|")
        for seed, (name, case) in enumerate(cases.items()):
            rates = case.passes(count, np.random.default_rng(seed))
            print(f"| {name} | {percent(*rates)} |", flush=True)
            if name in floor.HARMFUL:
                yield "auroc", "non_inferiority", f"harm to {name}", rates[-1]


def designs(trials):
    """As `extremes`, under weights, censoring, rare classes and clusters."""
    print("\n| World | Metric | Test | Candidate | False passes, % |\n|---|---|---|---|--:|")
    for world in hardest.CELLS:
        for cell in hardest.run(world, trials):
            candidate = ", ".join(filter(None, (cell.candidate, cell.option)))
            print(
                f"| {world} | `{cell.metric}` | `{cell.test}` | {candidate} | {percent(cell.rate)} |",
                flush=True,
            )
            yield cell.metric, cell.test, f"{world}: {candidate}", cell.rate


def levels(trials):
    cells = [*extremes(trials), *floors(trials), *designs(trials)]
    print("\n| Metric | Cases | Hardest | Test | False passes, % |\n|---|--:|---|---|--:|")
    for metric in METRICS:
        own = [cell for cell in cells if cell[0] == metric]
        _, test, case, rate = max(own, key=lambda cell: cell[-1])
        print(f"| `{metric}` | {len(own)} | {case} | `{test}` | {percent(rate)} |")


def screens(trials):
    rng = np.random.default_rng(0)
    print("\n| Cohort | Candidate | AUROC alone, % | `init`'s plan, % |\n|---|---|--:|--:|")
    for n, groups in ((5000, [0.2, 0.8]), (2000, [0.2, 0.8]), (5000, [0.04] * 25)):
        for name, rates in releases(n, groups, trials // 4, rng).items():
            print(f"| {n:,} rows, {len(groups)} groups | {name} | {percent(*rates)} |", flush=True)


def main():
    parts = {"levels": levels, "screens": screens}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.trials)


if __name__ == "__main__":
    main()
