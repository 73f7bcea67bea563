"""A running guard's whole `submit`, in CPU time, as a multiple of reading the candidate and sorting it."""

import argparse
import resource
import tempfile
from statistics import median

from benchmarks.looks import AUROC_ALONE, FULL, META, Workload, floor, timed
from medagentrx.guard import Guard


def measure(work, guard, repeats, reorder):
    floors, looks = [], []
    for _ in range(repeats):
        path = work.candidate(reorder)
        floors.append(timed(floor, path))
        looks.append(timed(guard.submit, path, META))
    return median(floors), median(looks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    print("| Rows | Plan | Floor, ms | Look, ms | Ratio | Ratio, ids in a new order each time |")
    print("|---|---|---|---|---|---|")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            work, repeats = Workload(folder, rows), min(max(7_000_000 // rows, 3), 25)
            for name, performance in (("full", FULL), ("AUROC alone", AUROC_ALONE)):
                guard = Guard(work.plan(name, performance), previous=work.previous)
                assert not guard.submit(work.candidate(), META).failed_checks
                (least, look), shuffled = (
                    measure(work, guard, repeats, reorder) for reorder in (False, True)
                )
                times = f"{1000 * least:.1f} | {1000 * look:.1f}"
                print(
                    f"| {rows:,} | {name} | {times} | {look / least:.1f} | {shuffled[1] / shuffled[0]:.1f} |"
                )
                del guard
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"\nPeak memory, with the making of the data: {peak:.2f} GiB")


if __name__ == "__main__":
    main()
