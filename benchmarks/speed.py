"""A running guard's whole `submit`, in CPU time, as a multiple of reading the candidate and sorting it."""

import argparse
import multiprocessing
import re
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.looks import AUROC_ALONE, FULL, META, Workload, floor, timed
from medagentrx.guard import Guard


def measure(plan, previous, first, usual, reordered):
    """Runs in a process of its own, so that the peak of memory is the guard's."""
    guard = Guard(plan, previous=previous)
    cold = timed(guard.submit, first, META)

    def look(path):
        assert not guard.submit(path, META).failed_checks

    def medians(paths):
        times = [(timed(floor, path), timed(look, path)) for path in paths]
        return [median(each) for each in zip(*times, strict=True)]

    (least, taken), shuffled = medians(usual), medians(reordered)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20
    ratios = f"{taken / least:.1f} | {shuffled[1] / shuffled[0]:.1f}"
    return f"{1000 * least:,.0f} | {1000 * taken:,.0f} | {ratios} | {cold:.1f} | {peak:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    print("| Rows | Plan | Floor, ms | Look, ms | Ratio | Ratio, ids reordered | First look, s | Peak, GiB |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            work, repeats = Workload(folder, rows), min(max(15_000_000 // rows, 5), 25)
            reorder = [False] * (repeats + 1) + [True] * repeats
            files = [
                work.candidate(each).rename(Path(folder, f"{n}.parquet")) for n, each in enumerate(reorder)
            ]
            parts = files[0], files[1:-repeats], files[-repeats:]
            for name, performance in (("full", FULL), ("AUROC alone", AUROC_ALONE)):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    cells = pool.apply(measure, (work.plan(name, performance), work.previous, *parts))
                print(f"| {rows:,} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
