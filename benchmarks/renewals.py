"""Chains of updates under the default plan, through `Study`: renewed each round, or begun as a new study.

python -m benchmarks.renewals [--chains N]. The table of docs/tutorial/years.md.

The first model has an AUROC of 0.80. In each of four rounds 10,000 patients arrive, a fifth with the event,
and one candidate is checked on them. It is calibrated, and its log odds correlate 0.9 with other models'.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from rich.progress import track

from benchmarks.default_plan import META, risks
from medagentrx import Study

ROUNDS, ROWS, RATE, FIRST = 4, 10_000, 0.2, 0.8


def chain(rng, renews, loses):
    """The true AUROC in service at the end, and how many candidates were released."""
    serving, released = (0, FIRST), 0
    with tempfile.TemporaryDirectory() as root:
        for number in range(1, ROUNDS + 1):
            # `init` seals half of its cohort, so every check reads the same number of patients.
            rows = ROWS if renews and number > 1 else 2 * ROWS
            y, ids = rng.random(rows) < RATE, [f"{number}-{row}" for row in rng.permutation(rows)]
            noise = 0.9**0.5 * rng.normal(size=rows) + 0.1**0.5 * rng.normal(size=(ROUNDS + 1, rows))
            candidate = (number, serving[1] - loses * rng.uniform(0.01, 0.015))
            first, current, new = (
                pd.DataFrame({"row_id": ids, "y_score": risks(y, noise[which], RATE, area)})
                for which, area in ((0, FIRST), serving, candidate)
            )
            table = current.assign(y_true=y.astype(int))
            if rows > ROWS:
                out, seed = Path(root, str(number)), int(rng.integers(1 << 30))
                study = Study.create(table, out=out, seal=0.5, seed=seed, quiet=True)
            else:
                study.add_data(table, scored_by=released, anchor=first if released else None)
                study.renew_plan()
            if study.check(new, META | {"version": str(number)}).verdict == "ACCEPTED":
                serving, released = candidate, released + 1
    return serving[1], released


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=50)
    chains = parser.parse_args().chains
    print("| Each candidate | Way on | Released, % | Final AUROC: mean (lowest) | Ends below 0.78, % |")
    print("|---|---|--:|--:|--:|")
    for row, (renews, loses) in enumerate(((False, True), (True, True), (True, False))):
        seeds = track(range(chains), f"Row {row + 1} of 3", transient=True)
        areas, released = np.array([chain(np.random.default_rng([row, n]), renews, loses) for n in seeds]).T
        print(
            f"| {'loses 0.01 to 0.015' if loses else 'is as good'} "
            f"| {'`plan renew`' if renews else 'a new study'} "
            f"| {100 * released.mean() / ROUNDS:.0f} | {areas.mean():.3f} ({areas.min():.3f}) "
            f"| {100 * np.mean(areas < FIRST - 0.02):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
