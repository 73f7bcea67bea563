"""How often each test passes with the truth on its margin. The tables of docs/levels.md."""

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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--metrics", nargs="+", default=(), help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    options, cells = parser.parse_args(), []
    for world in options.worlds:
        if found := run(world, options.trials, options.metrics, seed=options.seed):
            print(f"### {world}\n", *table(found), "", sep="\n", flush=True)
            cells += found
    print(*summary(cells), sep="\n")
    one, all_ = (100 * limit(options.trials, among) for among in (1, len(cells)))
    print(f"\nThe limit is {one:.2f}% for one cell and {all_:.2f}% for all {len(cells)}.")
    print(f"Every cell was estimable in at least {min(cell.estimable for cell in cells):,} trials.")


if __name__ == "__main__":
    main()
