"""How often each test passes with the truth on its margin.

It gives grid.md, and its summary in docs/explanation/levels.md.

Each world is a population of 400,000 patients whose outcomes are all known. A metric's true value is computed
on all of them, by scikit-learn or plain NumPy. Test sets are drawn with replacement, and only then censored,
blanked or weighted. Each criterion is loaded from a plan whose margin or value is the truth, and measured by
the guard's own code. A trial without an estimate counts as a fail. That is common only in the world with few
alerts, where some cell has none in 30% of trials.

- binary: 2,000 rows, 10% events.
- case-control: 1,000 rows, 2.3% events in the population. Cases weigh 1 and controls 20.
- case-control, few alerts: the same on 150 rows, so that only a few are above the threshold.
- survey: 2,000 rows, 10% events. Weights of 1, 2, 5 and 20, whatever the outcome.
- censored: 1,000 rows, 22% events by the horizon. 60% of rows are censored before it, and times are tied.
- censored, competing, survey: 2,000 rows, 60% censored, with a competing event and the survey's weights.
- classes: 1,500 rows, three classes. An endpoint's metric is tested on the rarest, with about 30 cases.
- labels: 1,500 rows, three labels, a fifth of them blank.

The usual candidate is the previous model with noise added, and is about 0.02 worse in AUROC. The one with
rare harm sends 3% of the events to the bottom, and changes nothing else. The threshold is 0.15, the rate 0.05
and the specificity 0.9. Harrell's C depends on the censoring, so its truth is its limit under that world's.

To add a design, add to `WORLDS` in worlds.py. To add a metric, add to `TRUTHS` in truth.py.
"""

import argparse
from itertools import groupby

from scipy.stats import binom

from benchmarks.levels.cells import LEVEL, run
from benchmarks.levels.worlds import WORLDS

COLUMNS = {
    "Paired": ("noisier", "paired"),
    "Paired, rare harm": ("rare harm", "paired"),
    "`at_least`": ("noisier", "at_least"),
    "`at_most`": ("noisier", "at_most"),
}


def limit(trials, cells=1):
    """The rate that any of so many exact tests would exceed in only one run of 40."""
    return binom.isf(0.025 / cells, trials, LEVEL) / trials


def table(cells):
    """Each entry is the percentage without the SE floor, and then with it. Bold is above `limit`."""

    def shown(cell):
        return ("**{:.1f}**" if cell.rate > limit(cell.trials) else "{:.1f}").format(100 * cell.rate)

    yield f"| Metric | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}"
    for (metric, option), group in groupby(cells, lambda cell: (cell.metric, cell.option)):
        own = list(group)
        entries = (" / ".join(shown(c) for c in own if (c.candidate, c.test) == k) for k in COLUMNS.values())
        yield f"| `{metric}`{option and ', ' + option} | {' | '.join(entries)} |"


def summary(cells):
    yield "| Cells | SE floor | Count | Mean, % | Highest, % | Above the limit for one | For all |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for name, key in COLUMNS.items():
        for floor in (False, True):
            if own := [c for c in cells if (c.candidate, c.test) == key and c.floor == floor]:
                rates = [100 * cell.rate for cell in own]
                above = (sum(c.rate > limit(c.trials, among) for c in own) for among in (1, len(cells)))
                figures = len(own), f"{sum(rates) / len(own):.1f}", f"{max(rates):.1f}", *above
                yield f"| {name} | {'on' if floor else 'off'} | {' | '.join(map(str, figures))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--metrics", nargs="+", default=(), help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    options, cells = parser.parse_args(), []
    for world in options.worlds:
        if found := run(world, options.trials, options.metrics, seed=options.seed):
            print(f"## {world}\n", *table(found), "", sep="\n", flush=True)
            cells += found
    print(*summary(cells), sep="\n")
    one, all_ = (100 * limit(options.trials, among) for among in (1, len(cells)))
    print(f"\nThe limit is {one:.2f}% for one cell and {all_:.2f}% for all {len(cells)}.")
    print(f"Every cell was estimable in at least {min(cell.estimable for cell in cells):,} trials.")


if __name__ == "__main__":
    main()
