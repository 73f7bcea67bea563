"""What a ledger's length costs: a look in a running guard, one in a new process, and verification.

The ledger is filled with real looks at 200 rows, which takes minutes. `--keep` saves that on the next run.
A new process's time is all its CPU time, imports included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

from rich.console import Console
from rich.progress import track

from benchmarks.looks import AUROC_ALONE, META, Workload, timed
from medagentrx.guard import Guard
from medagentrx.store.ledger import Ledger

VERIFY = """
import re, sys, time, ledger_store
entries = ledger_store.verify(sys.argv[1]).entries
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(f"{entries:,} | {time.process_time():.1f} | {peak:.0f}")
"""

SUBMIT = """
import sys, time
from medagentrx.guard import Guard
Guard(sys.argv[1], previous=sys.argv[2]).submit(sys.argv[3], {"version": "2", "modification_id": "M1"})
print(time.process_time())
"""


def new_process(plan, work, candidate):
    return float(subprocess.check_output([sys.executable, "-c", SUBMIT, plan, work.previous, candidate]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--keep", metavar="FOLDER", help="an existing one, in which to keep the long ledger")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Workload(folder, 200)
        candidate = work.candidate()

        def grown(name, length):
            guard = Guard(plan := work.plan(name, AUROC_ALONE), previous=work.previous)
            with Ledger(plan.parent / "ledger.jsonl").peek() as state:
                missing = range(state.last_look, length // 2 - 1)
            with mock.patch.object(os, "fsync"):  # only while the ledger is filled
                for number in track(missing, name, console=Console(stderr=True), transient=True):
                    guard.submit(candidate, META, request_id=str(number))  # as a served look has
            os.sync()
            return plan, guard

        long = grown(str(Path(options.keep or folder, "long").resolve()), options.entries)
        shorts = [grown(f"short-{n}", 10) for n in range(41)]
        # Turn about, so that both see the same disk and the same load.
        pairs = [
            [timed(guard.submit, candidate, META, clock=time.perf_counter) for _, guard in (short, long)]
            for short in shorts
        ]
        looks = [median(times) for times in zip(*pairs, strict=True)]
        print(
            "| Entries | Verify, CPU s | Verify, peak MiB | New process, CPU s | Without a checkpoint | "
            "Look, ms |"
        )
        print("|---|---|---|---|---|---|")
        plans = shorts[0][0], long[0]
        rounds = [[new_process(plan, work, candidate) for plan in plans] for _ in range(7)]
        colds = [median(times) for times in zip(*rounds, strict=True)]
        for plan, look, cold in zip(plans, looks, colds, strict=True):
            command = [sys.executable, "-c", VERIFY, plan.parent / "ledger.jsonl"]
            verified = subprocess.check_output(command, text=True).strip()
            (plan.parent / "ledger.jsonl.checkpoint").unlink(missing_ok=True)
            print(
                f"| {verified} | {cold:.2f} | {new_process(plan, work, candidate):.2f} | {1000 * look:.1f} |"
            )
        stored = len(list((long[0].parent / "ledger.jsonl.evidence").iterdir()))
        print(f"\nA look at the long ledger costs {looks[1] / looks[0]:.2f} times one at the short.")
        print(f"A new process costs {colds[1] / colds[0]:.2f} times as much.")
        print(f"Pieces of evidence in the long ledger: {stored}.")


if __name__ == "__main__":
    main()
