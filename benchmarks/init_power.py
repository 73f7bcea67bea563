"""How often a good model passes the plan that `init` writes, and what `plan power` forecasts of that.

python -m benchmarks.init_power [--cohorts N] [--trials N]. Two tables of docs/guides/custodian/power.md.

"Real" is over 2,000 new sets, under the plans and splits that `init` wrote for eight cohorts. The forecasts'
means and ranges are over those cohorts. The second table is for checks that were undecided after a first
stage on 1,000 rows, with `--accrue-to 600`.
"""

import argparse
import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, logit, ndtr, ndtri

from medagentrx.criteria.suite import Rules
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan
from medagentrx.power import forecast
from medagentrx.protocol.budget import adjusted
from medagentrx.protocol.records import Observed
from medagentrx.protocol.stages import goes_on, measured_at, stage_of
from medagentrx.release import check
from medagentrx.store import names
from medagentrx.study.init.choices import Choices, Columns
from medagentrx.study.init.folder import initialise

RATE, AREA = 0.15, 0.8
stage_at = cache(stage_of)


@dataclass(frozen=True)
class Hospital:
    """Calibrated models with normal log odds. A unit is a row, a site or a patient."""

    units: int
    correlation: float = 0.9
    bits: float = 0.0
    site_size: int = 0
    visits: bool = False
    same_outcome: bool = False

    def draw(self, rng, units):
        """Sites differ in their event rates. A patient's visits share half their risk and their noise."""
        if self.visits:
            sizes = np.ceil(rng.lognormal(0.7, 0.9, units)).astype(int)
        else:
            sizes = np.full(units, self.site_size or 1)
        unit = np.arange(units).repeat(sizes)
        shared = 0.5 if self.visits else 0.02 if self.site_size else 0.0

        def normal(share=shared):
            return share**0.5 * rng.normal(size=units)[unit] + (1 - share) ** 0.5 * rng.normal(size=len(unit))

        y, own = ndtr(normal(1.0 if self.same_outcome else shared)) < RATE, normal()
        other = self.correlation * own + (1 - self.correlation**2) ** 0.5 * normal()

        def model(noise):
            gap = 2**0.5 * ndtri(AREA)
            return expit(gap * (noise + gap * y) - gap**2 / 2 + logit(RATE))

        return pd.DataFrame({"y_true": y * 1.0, "y_score": model(own), "equal": model(other), "unit": unit})

    def locked(self, folder, rng, **options):
        """Runs `init` on a new cohort, beside an equal model's scores. Gives the plan and checked size."""
        table = self.draw(rng, self.units).rename_axis("row_id").reset_index()
        table[["row_id"]].assign(y_score=table.pop("equal")).to_parquet(folder / "equal.parquet")
        clustered = self.visits or self.site_size
        named = {"sites" if self.site_size else "cluster_by": "unit"} if clustered else {"drop": ("unit",)}
        columns = Columns(**named)
        initialise(table, folder, Choices(columns, seed=int(rng.integers(1 << 30)), **options), lambda _: "")
        plan = load_plan(folder / names.PLAN)
        checked = pd.read_parquet(folder / (names.RELEASE if plan.release_test_set else names.LOCKED))
        return plan, checked["unit"].nunique() if clustered else len(checked)


def trial_of(plan, drawn):
    keys = {"unit": pa.array(drawn["unit"].to_numpy()).cast(pa.large_string())} if plan.cluster_by else {}
    rows, previous = Rows(pa.nulls(len(drawn), pa.large_string()), keys), Scores(drawn["y_score"].to_numpy())
    cohort = Cohort(rows, drawn["y_true"].to_numpy(), plan.outcome, plan.cluster_by)
    return Trial(cohort, Scores(drawn["equal"].to_numpy()), previous, previous, best=previous)


HOSPITALS = {
    "1,500 rows, after 5 bits of looks": Hospital(1500, bits=5),
    "3,000 rows": Hospital(3000),
    "5,000 rows": Hospital(5000),
    "600 rows, a near copy (0.99)": Hospital(600, correlation=0.99),
    "20 sites of 300 rows": Hospital(20, site_size=300),
    "2,000 patients, skewed numbers of visits": Hospital(2000, visits=True),
    "the same, with one outcome for all of a patient's visits": Hospital(
        2000, visits=True, same_outcome=True
    ),
}


def row(name, hospital, cohorts, trials, rng):
    shares, passes, said = [], [], []
    for seed in range(cohorts):
        with tempfile.TemporaryDirectory() as folder:
            plan, units = hospital.locked(Path(folder), rng)
            bits = 0 if plan.release_test_set else hospital.bits  # looks cost a sealed set nothing
            found = forecast(
                Path(folder, names.PLAN), correlation=hospital.correlation, bits=[bits], draws=100, seed=seed
            )
        shares.append(units / hospital.units if plan.release_test_set else 0)
        said.append(100 * found.outlooks[-1].together.equal.power)
        suite, level = Rules.of(plan).check, adjusted(plan.look_level, bits)
        for _ in range(trials // cohorts):
            passes.append(not suite.measure(trial_of(plan, hospital.draw(rng, units)), level).failed_checks)
    return f"| {name} | {100 * np.mean(shares):.0f} | {100 * np.mean(passes):.0f} | {mean_and_range(said)} |"


def passed_at(plan, hospital, counts, rng):
    """The stage at which a check of new patients ends, and whether it passed. Stages have `counts` events."""
    drawn = hospital.draw(rng, round(1.3 * counts[-1] / RATE))
    suite, events = Rules.of(plan).check, drawn["y_true"].cumsum()
    for place, count in enumerate(counts):
        stage = stage_at(plan.accrual, plan.look_level, counts[:place], count)
        found = suite.measure(trial_of(plan, drawn[events <= count]), measured_at(stage))
        if not goes_on(Observed(found.measurements, stage=stage)):
            return place, not found.failed_checks


def after_undecided(hospital, cohorts, trials, rng, draws=200):
    """By size, for real checks that were undecided: how such checks go on, and what was foretold.

    `check` foretells it from its SEs. `plan power` simulates, and is told the true correlation.
    """
    by_check, by_power, ends = defaultdict(list), defaultdict(list), []
    for _ in range(cohorts):
        with tempfile.TemporaryDirectory() as name:
            plan, _ = hospital.locked(folder := Path(name), rng, accrue_to=600)
            meta = {"version": "2", "modification_id": "M1"}
            result = check(folder / names.PLAN, candidate=folder / "equal.parquet", model_meta=meta)
            if result.verdict != "UNDECIDED":
                continue
            outlook = forecast(folder / names.PLAN, correlation=hospital.correlation, draws=draws).outlooks[0]
        for said, sizes in ((by_check, result.ahead.sizes), (by_power, outlook.equal_by_size)):
            for each in sizes:
                said[each.events].append(100 * each.chance)
        counts = (*result.stage.events, *(each.events for each in result.ahead.sizes))
        found = [passed_at(plan, hospital, counts, rng) for _ in range(trials // cohorts)]
        ends += [counts[place] if passed else math.inf for place, passed in found if place]
    return {at: (100 * np.mean(np.array(ends) <= at), by_check[at], by_power[at]) for at in sorted(by_check)}


def mean_and_range(values):
    return f"{np.mean(values):.0f} ({min(values):.0f} to {max(values):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cohorts", type=int, default=8)
    parser.add_argument("--trials", type=int, default=2000)
    asked = parser.parse_args()
    print("| Cohort | Sealed | Real | Forecast |\n|---|--:|--:|---|")
    for name, hospital in HOSPITALS.items():
        print(row(name, hospital, asked.cohorts, asked.trials, np.random.default_rng(0)), flush=True)
    print("\n| Correlation | By events | Real | `check` | `plan power` |\n|--:|--:|--:|---|---|")
    for correlation in (0.9, 0.8):
        rng = np.random.default_rng(0)
        found = after_undecided(Hospital(1000, correlation), asked.cohorts, asked.trials, rng)
        for events, (real, *said) in found.items():
            foretold = " | ".join(map(mean_and_range, said))
            print(f"| {correlation} | {events} | {real:.0f} | {foretold} |", flush=True)


if __name__ == "__main__":
    main()
