"""What serving costs, and what reply time tells: python -m benchmarks.served [--only cost|timing]

The server is `medagentrx serve` in a process of its own, on loopback. Whatever is compared takes turns in
random order, so that load on the machine falls on both alike.
"""

import argparse
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.special import expit
from scipy.stats import mannwhitneyu

from medagentrx.guard import Validation
from tests.server.servers import Served, in_process
from tests.support import AUROC, META, Site, cohort, scored

ROWS = 100_000
SLOPE = {"metric": "calibration_slope", "test": "within", "bounds": [0.9, 1.1]}
INTERCEPT = {"metric": "calibration_intercept", "test": "within", "bounds": [-0.1, 0.1]}
SUBGROUPS = {"subgroups": {"by": ["sex"], "metric": "auroc", "max_drop": 0.03, "min_events": 30}}
PLANS = {
    "AUROC": {},
    "AUROC, calibration, subgroups": {"criteria": [AUROC, SLOPE, INTERCEPT], "performance": SUBGROUPS},
}


@contextmanager
def serving(table, plan, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), table, looks=10_000, **plan)
        served = Served(site.ledger)
        with served.closing, in_process(site.plan, "--rate", 100_000, *arguments) as process:
            served.url = process.url
            yield site, served.guard()
        for line in site.plan.with_name("serve.log").read_text().splitlines():
            if "padded to" in line or "WARNING" in line:
                print(line, file=sys.stderr)


def shown(steps, what):
    console = Console(stderr=True)
    return track(steps, what, console=console, transient=True, disable=not console.is_terminal)


def timed(guard, *arguments):
    start = time.perf_counter()
    guard.submit(*arguments)
    return 1000 * (time.perf_counter() - start)


def candidate(table, agreement, rng):
    """Its scores have one distribution for every `agreement`. Only the labels tell such candidates apart."""
    signal, noise = table["risk"] + 0.6, rng.normal(0, 1.4, len(table))
    return scored(table, expit(agreement * signal + np.sqrt(1 - agreement**2) * noise - 0.6))


def cost(table, rng, rounds):
    print("| Plan | Candidate | In process, ms | Served, ms | Ratio | Ratio with `--pad 0` |")
    print("|---" * 6 + "|")
    for name, plan in PLANS.items():
        with serving(table, plan, "--pad", 0) as (_, bare), serving(table, plan) as (site, padded):
            guards = Site(site.folder / "local", table, looks=10_000, **plan).guard(), padded, bare
            for form in ("DataFrame", "Parquet file"):
                times = [], [], []
                for _ in shown(range(rounds + 1), f"{name}, {form}"):
                    source = candidate(table, 0.99, rng)
                    if form != "DataFrame":
                        source.to_parquet(source := site.folder / "candidate.parquet")
                    for side in rng.permutation(3):
                        times[side].append(timed(guards[side], source, META))
                near, far, unpadded = (np.median(each[1:]) for each in times)
                ratios = f"{far / near:.2f} | {unpadded / near:.2f}"
                print(f"| {name} | {form} | {near:.0f} | {far:.0f} | {ratios} |", flush=True)


def row(question, padding, a, b):
    """The AUROC is the chance that a reply of the first kind is the slower of a pair. 0.5 tells nothing."""
    test = mannwhitneyu(a, b)
    cells = f"{len(a)}, {len(b)}", f"{np.median(a):.0f}, {np.median(b):.0f}"
    auroc = test.statistic / (len(a) * len(b))
    print(f"| {question} | {padding} | {' | '.join(cells)} | {auroc:.2f} | {test.pvalue:.1g} |", flush=True)


def timing(table, rng, rounds):
    print("| Replies compared | Padding | Looks | Median ms | AUROC of the time | p |")
    print("|---" * 6 + "|")
    own = cohort(2000, 1, "v")
    for padding, arguments in {"off": ("--pad", 0), "on": ()}.items():
        with serving(table, {"criteria": [SLOPE]}, *arguments) as (site, guard):
            agreements = rng.permutation([0.1, 0.9] * rounds)
            times = np.array(
                [timed(guard, candidate(table, a, rng), META) for a in shown(agreements, "Slack")]
            )
            no = np.array([not look["answer"]["allowed"] for look in site.entries("look")])
            far = agreements == 0.1
            row("a no by far, a narrow no", padding, times[no & far], times[no & ~far])

        # Both slacks are at their cap, so with T = 0 the noise alone picks the source of each yes.
        with serving(table, {}, "--threshold", 0, *arguments) as (site, guard):
            validation = Validation(scored(own, own["y_true"].astype(float)), own)
            looks = shown(range(2 * rounds), "Source")
            times = np.array(
                [timed(guard, candidate(table, 0.99, rng), META, None, validation) for _ in looks]
            )
            answers = [look["answer"] for look in site.entries("look")]
            assert all(answer["allowed"] for answer in answers)
            holdout = np.array([answer["source"] == "holdout" for answer in answers])
            row("a yes from the holdout, one from validation", padding, times[holdout], times[~holdout])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cost", "timing"])
    parser.add_argument("--looks", type=int, default=500, help="of each kind, for timing")
    options = parser.parse_args()
    table, rng = cohort(ROWS), np.random.default_rng(0)
    if options.only != "timing":
        cost(table, rng, rounds=20)
        print()
    if options.only != "cost":
        timing(table, rng, rounds=options.looks)


if __name__ == "__main__":
    main()
