"""The monitor's false alarms over five years, and its delays, through `monitor.charts.advance`.

    uv run python -m benchmarks.monitor [--trials 1000] [--only WORD]

The true log odds have three inputs. The model in service and the one before are equally good and calibrated,
with an AUROC near 0.8: each reads one input through noise of its own. About 15% of patients have the event.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import yaml
from scipy.special import expit

from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import stacked
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED
from medagentrx.protocol.monitor.charts import Batch, advance

MONTHS = 60
INTERCEPT, STRONGEST, SHARED, NOISY = -2.25, 0.9, 0.9, 0.5
"""The log odds' mean, and the standard deviation that each input adds."""


@dataclass(frozen=True)
class World:
    """What is true of the patients and the models. A change holds from month `changes_at`."""

    title: str
    draw: Callable
    patients: int = 200
    """A month."""
    batch: int = MONTHS
    """Months. For independent rows, the charts are about the same however they are divided."""
    plan: tuple = ()
    odds: float = 1.0
    slope: float = 1.0
    intercept: float = INTERCEPT
    broken: str | None = None
    changes_at: int = 0
    months: int = MONTHS


def log_odds(world, rng, rows, changed):
    """The truth's, the model's and those of the model before."""
    strongest, shared, noisy, *noise = rng.normal(size=(6, rows))
    read = {None: strongest, "scrambled": noise[2], "missing": 0.0}[world.broken]
    seen = [SHARED * shared + NOISY * (noisy + each) / 2 for each in noise[:2]]
    truth = STRONGEST * strongest + SHARED * shared + NOISY * noisy
    own = STRONGEST * np.where(changed, read, strongest) + seen[0]
    truth = truth + changed * np.log(world.odds)
    return truth, world.slope * own, world.slope * (STRONGEST * strongest + seen[1])


def risks(world, rng, rows, changed):
    """As `log_odds`. A model allows for what it cannot see (MacKay's approximation), which calibrates it."""
    truth, *models = (each + world.intercept for each in log_odds(world, rng, rows, changed))
    models = [expit(each / np.sqrt(1 + np.pi * NOISY**2 / 16)) for each in models]
    if world.slope != 1:  # wrong for each patient, but right on average
        models = [(each * expit(truth).mean() / each.mean()).clip(0, 1) for each in models]
    return expit(truth), *models


def binary(world, rng, rows, changed):
    truth, *models = risks(world, rng, rows, changed)
    return {"y": (rng.random(rows) < truth) * 1.0}, *models


def case_control(world, rng, rows, changed):
    """Every event, and a fifth of the others."""
    drawn, *models = binary(world, rng, rows, changed)
    kept = (drawn["y"] == 1) | (rng.random(rows) < 0.2)
    y = drawn["y"][kept]
    return {"y": y, "weights": np.where(y == 1, 1.0, 5.0)}, *(each[kept] for each in models)


def visits(world, rng, rows, changed):
    """Four visits a patient on average, all alike in risks and outcome."""
    drawn, *models = binary(world, rng, rows, changed)
    patient = np.repeat(np.arange(rows), rng.geometric(0.25, rows))[:rows]
    return {"y": drawn["y"][patient], "clusters": patient}, *(each[patient] for each in models)


def at_sites(world, rng, rows, changed):
    """Two sexes, and ten sites of unequal size. A change touches only the site that has a fifth."""
    site = rng.choice(10, rows, p=[0.2, 0.3, 0.15, 0.1, 0.1, 0.05, 0.04, 0.03, 0.02, 0.01])
    drawn, *models = binary(world, rng, rows, changed & (site == 0))
    return drawn | {"keys": {"site": site, "sex": rng.integers(2, size=rows)}}, *models


def one_wild_value(world, rng, rows, changed):
    drawn, *models = regression(world, rng, rows, changed)
    drawn["y"][rng.integers(200)] = 1e6
    return drawn, *models


def survival(world, rng, rows, changed):
    """The horizon is 1. The later that a patient came in the batch, the shorter the follow-up."""
    truth, *models = risks(world, rng, rows, changed)
    time = rng.exponential(size=rows) / -np.log1p(-truth)
    lost = np.minimum(np.linspace(2.5, 0.1, rows), rng.exponential(5, rows))
    return {"y": stacked([np.minimum(time, lost), (time <= lost) * 1.0])}, *models


def multiclass(world, rng, rows, changed):
    """Two classes as rare as the event, and the rest. A change touches the first."""
    first, second = (risks(world, rng, rows, each) for each in (changed, changed & False))
    truth, *models = (
        stacked([a, (1 - a) * b, (1 - a) * (1 - b)]) for a, b in zip(first, second, strict=True)
    )
    return {"y": (rng.random(rows)[:, None] >= truth.cumsum(axis=1)[:, :-1]).sum(axis=1) * 1.0}, *models


def multilabel(world, rng, rows, changed):
    """Two labels, each blank for a tenth. A change touches the first."""
    labels = (risks(world, rng, rows, each) for each in (changed, changed & False))
    truth, *models = (stacked(each) for each in zip(*labels, strict=True))
    return {"y": np.where(rng.random(truth.shape) < 0.1, np.nan, rng.random(truth.shape) < truth)}, *models


def regression(world, rng, rows, changed):
    truth, *models = log_odds(world, rng, rows, changed)
    return {"y": truth + 1.5 * rng.normal(size=rows)}, *models


def stays(world, rng, rows, changed):
    """A log-normal length of stay, whose errors have a long tail."""
    truth, *models = (each / 3 for each in log_odds(world, rng, rows, changed))
    return {"y": np.exp(truth + 0.8 * rng.normal(size=rows) - 0.32 - NOISY**2 / 36)}, *map(np.exp, models)


def plan_of(world):
    keys = dict(world.plan)
    metric = "mse" if keys.get("task") == "regression" else "auroc"
    values = {
        "pccp_version": "1.0",
        "plan": {"id": "MONITOR", "revision": 1},
        "max_updates": 1,
        "modifications": [{"id": "M1", "type": "recalibrate", "automatic": True}],
        "data_management": {"locked_test_set": {"sha256": "a" * 64, "max_evaluations": 1}},
        "performance": {
            "alpha_total": 0.025,
            "criteria": [{"metric": metric, "test": "non_inferiority", "vs": ["previous"], "margin": 0.02}],
        },
    }
    if world.draw is at_sites:
        values["performance"]["subgroups"] = {"by": ["site", "sex"], "max_drop": 0.06}
    return parse_plan(yaml.safe_dump(values | keys).encode(), world.title)


def batches(world, plan, rng) -> Iterator[Batch]:
    rows = world.patients * world.batch
    for start in range(0, world.months, world.batch):
        changed = start + np.arange(rows) / world.patients >= world.changes_at
        drawn, scores, before = world.draw(world, rng, rows, changed)
        keys = {"patient": pa.array(drawn["clusters"])} if "clusters" in drawn else {}
        keys |= {
            name: pa.array(each.astype(str), pa.large_string())
            for name, each in drawn.get("keys", {}).items()
        }
        table = Rows(pa.nulls(len(scores), pa.large_string()), keys)
        cohort = Cohort(
            table, drawn["y"], plan.outcome, "patient" if "clusters" in drawn else None, drawn.get("weights")
        )
        yield Batch(cohort, Scores(scores), Scores(before))


def first_alarms(world, plan, rng):
    """The month by whose end observed over expected alarms, and that for the paired chart, or infinity."""
    charts, months = (), {ABOVE: np.inf, BELOW: np.inf, PAIRED: np.inf}
    for number, batch in enumerate(batches(world, plan, rng), 1):
        charts = [each.chart for each in advance(charts, batch, plan)]
        for chart in (each for each in charts if each.alarm_at):
            whole = world.batch == world.months and not chart.subgroup
            month = np.ceil(chart.alarm_at / world.patients) if whole else number * world.batch
            months[chart.kind] = min(months[chart.kind], month)
    return min(months[ABOVE], months[BELOW]), months[PAIRED]


def run(world, trials):
    """A row for each trial, and a column for each of the two charts and for either."""
    rng, plan = np.random.default_rng(0), plan_of(world)
    months = np.array([first_alarms(world, plan, rng) for _ in range(trials)])
    return np.column_stack([months, months.min(axis=1)])


def false_alarms(world, trials):
    return [f"{100 * np.isfinite(each).mean():.1f}" for each in run(world, trials).T]


def delays(world, trials):
    """The median and the 90th centile, over the trials with no alarm before the change."""
    months = run(world, trials) - world.changes_at
    longest = f"over {world.months - world.changes_at}"
    centiles = np.quantile(months[months[:, 2] > 0], [0.5, 0.9], axis=0, method="higher").T
    shown = [[f"{each:.0f}" if np.isfinite(each) else longest for each in pair] for pair in centiles]
    return [longest if median == longest else f"{median} ({late})" for median, late in shown]


def tolerance(share):
    return (("deployment_qc", {"cusum_charts": {"tolerance": share}}),)


REGRESSION = (("task", "regression"),)
DESIGNS = [
    World("a fifth of non-events sampled", case_control, batch=12),
    World("four like visits a patient", visits, batch=12),
    World(
        "survival, half censored",
        survival,
        batch=12,
        plan=(("task", "survival"), ("outcome", {"horizons": [1]})),
    ),
    World(
        "three classes", multiclass, plan=(("task", "multiclass"), ("outcome", {"classes": ["a", "b", "c"]}))
    ),
    World("two labels", multilabel, plan=(("task", "multilabel"), ("outcome", {"labels": ["a", "b"]}))),
    World("regression", regression, plan=REGRESSION),
    World("regression, length of stay", stays, plan=REGRESSION),
]
QUIET = [
    World("calibrated", binary),
    World("calibrated, `tolerance: 0`", binary, plan=tolerance(0)),
    World("ten sites and two sexes, `tolerance: 0`", at_sites, batch=12, plan=tolerance(0)),
    World("150 events a month, `tolerance: 0`", binary, patients=1000, plan=tolerance(0)),
    World("3 events a month, `tolerance: 0`", binary, patients=20, plan=tolerance(0)),
    World("2% events, `tolerance: 0`", binary, intercept=-4.75, plan=tolerance(0)),
    World("calibration slope 0.8", binary, slope=1.25),
    World("odds x 1.1 from the start", binary, odds=1.1),
    World("odds x 0.9 from the start", binary, odds=0.9),
    World("odds x 1.2 from the start", binary, odds=1.2),
    *(
        replace(each, title=f"{each.title}, `tolerance: 0`", plan=each.plan + tolerance(0))
        for each in DESIGNS
    ),
]
CHANGED = [
    replace(each, changes_at=12, months=36, batch=36 if each.batch == MONTHS else 3)
    for each in (
        World("odds x 1.5", binary, odds=1.5),
        World("odds x 1.5, `tolerance: 0`", binary, odds=1.5, plan=tolerance(0)),
        World("odds / 1.5", binary, odds=1 / 1.5),
        World("odds x 2", binary, odds=2),
        World("an input scrambled", binary, broken="scrambled"),
        World("an input missing", binary, broken="missing"),
        *(replace(each, title=f"{each.title}: both", odds=1.5, broken="scrambled") for each in DESIGNS[2:3]),
        replace(DESIGNS[-2], title="regression: both", odds=1.5, broken="scrambled"),
        World(
            "the same, after one wild value", one_wild_value, plan=REGRESSION, odds=1.5, broken="scrambled"
        ),
        World("odds x 3 at a site with a fifth of the patients", at_sites, batch=3, odds=3),
    )
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="", help="Only the rows whose title holds this.")
    options = parser.parse_args()
    tables = (("False alarms in five years, %", QUIET, false_alarms), ("Months to an alarm", CHANGED, delays))
    for heading, worlds, measure in tables:
        print(f"\n| {heading} | Observed over expected | Paired | Either |\n|---|--:|--:|--:|")
        for world in (each for each in worlds if options.only in each.title):
            print(f"| {world.title} | {' | '.join(measure(world, options.trials))} |")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
