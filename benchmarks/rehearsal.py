"""Whether the chance that `rehearse` states is the rate at which candidates then pass.

python -m benchmarks.rehearsal [--candidates N] [--draws N].
The table of docs/guides/agent/own-rows.md#how-good-the-chance-is.

The plan is the one that `init` writes for a simulated cohort, with its calibration criteria and subgroups.
Each candidate is a little better or worse than the model in service, at random. It is rehearsed on rows of
its own, and then measured as a formal check would measure it, on 3,000 new rows.
"""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from medagentrx import Study
from medagentrx.criteria.rehearsal import chances
from medagentrx.criteria.suite import Rules
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan

CHECK_ROWS, BLUR, SPREAD = 3000, 0.7, 1.4
SHARES = 0.79, 0.15, 0.03, 0.02, 0.01
BANDS = (0, 0.2, 0.5, 0.8, 1.01)


def trial(rng, rows, blur):
    """Each model sees the true risk through noise, part of which they share, and is nearly calibrated."""
    risk, shared, own = rng.normal(0, SPREAD, rows), rng.normal(size=rows), rng.normal(size=rows)

    def model(noise, size):
        return Scores(expit((risk + size * noise) / (1 + 1.2 * size**2 / SPREAD**2) - 0.6))

    ids = pa.array(np.arange(rows)).cast(pa.large_string())
    levels = {"sex": rng.choice(["F", "M"], rows), "race": rng.choice([*"ABCDE"], rows, p=SHARES)}
    keys = {name: pa.array(each, pa.large_string()) for name, each in levels.items()}
    cohort, previous = (
        Cohort(Rows(ids, keys), 1.0 * (rng.random(rows) < expit(risk - 0.6))),
        model(shared, BLUR),
    )
    return Trial(cohort, model(0.6 * shared + 0.8 * own, blur), previous, previous)


def suite_of(rng):
    made = trial(rng, 2 * CHECK_ROWS, BLUR)
    columns = {"row_id": made.cohort.rows.ids, **made.cohort.rows.keys}
    table = pd.DataFrame({name: each.to_pylist() for name, each in columns.items()})
    table = table.assign(y_true=made.cohort.y, y_score=made.previous.values)
    with tempfile.TemporaryDirectory() as folder:
        Study.create(table, out=folder, quiet=True, seed=0, reuse="sealed")
        return Rules.of(load_plan(Path(folder, "change-plan.yaml"))).check


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--draws", type=int, default=40)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    suite = suite_of(rng)
    level = suite.plan.look_level
    print("| Own rows | Stated chance | Candidates | Mean stated | Passed |\n|---|---|---|---|---|")
    for rows in (500, 2500):
        found = []
        for blur in rng.uniform(0.5, 1.0, options.candidates):
            stated = chances(suite, trial(rng, rows, blur), level, CHECK_ROWS, rng, options.draws).together
            found.append((stated, not suite.measure(trial(rng, CHECK_ROWS, blur), level).failed_checks))
        for low, high in pairwise(BANDS):
            if band := [each for each in found if low <= each[0] < high]:
                stated, passed = np.mean(band, axis=0)
                between = f"{low:.0%} to {min(high, 1):.0%}"
                print(f"| {rows:,} | {between} | {len(band)} | {stated:.0%} | {passed:.0%} |", flush=True)


if __name__ == "__main__":
    main()
