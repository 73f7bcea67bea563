"""A whole `submit`, in CPU time, as a multiple of reading the candidate's file and sorting it once.

A look reads the file, aligns its ids, measures, stores evidence and appends durably. Each has new scores.
The very first also reads the locked set and starts the ledger. That of a new process finds the ledger and its
cache there. Both include Arrow's import of pandas, which it leaves until its first use, but no other import.
"""

import argparse
import multiprocessing
import re
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.looks import AUROC_ALONE, FULL, META, Workload, floor, timed
from medagentrx.guard import Guard

NEW_PROCESSES = 3


def look(guard, path):
    assert not guard.submit(path, META).failed_checks


def running(plan, previous, first, usual, reordered):
    """The very first look, the floor and the look for each order of ids, and the peak of memory in GiB."""
    guard = Guard(plan, previous=previous)

    def medians(paths):
        times = [(timed(floor, path), timed(look, guard, path)) for path in paths]
        return [median(each) for each in zip(*times, strict=True)]

    found = timed(look, guard, first), medians(usual), medians(reordered)
    return *found, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def first_look(plan, previous, path):
    return timed(look, Guard(plan, previous=previous), path)


def in_a_new_process(action, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(action, arguments)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    print(
        "| Rows | Plan | Floor, ms | Look, ms | Ratio | Ratio, ids reordered | Very first look, s | "
        "New process, s | Over a later look | Peak, GiB |"
    )
    print("|--:|---" + "|--:" * 8 + "|")
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            work, repeats = Workload(folder, rows), min(max(15_000_000 // rows, 5), 25)
            first, later, usual, reordered = (
                [
                    work.candidate(group == 3).rename(Path(folder, f"{group}-{n}.parquet"))
                    for n in range(count)
                ]
                for group, count in enumerate((1, NEW_PROCESSES, repeats, repeats))
            )
            for name, performance in (("full", FULL), ("AUROC alone", AUROC_ALONE)):
                study = work.plan(name, performance), work.previous
                very_first, (least, taken), shuffled, peak = in_a_new_process(
                    running, *study, *first, usual, reordered
                )
                new = median(in_a_new_process(first_look, *study, path) for path in later)
                print(
                    f"| {rows:,} | {name} | {1000 * least:,.0f} | {1000 * taken:,.0f} | "
                    f"{taken / least:.1f} | {shuffled[1] / shuffled[0]:.1f} | {very_first:.1f} | {new:.2f} | "
                    f"{new / taken:.1f} | {peak:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
