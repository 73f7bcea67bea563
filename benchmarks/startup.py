"""How long the light commands take, as a share of importing pandas and scipy.stats."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

from benchmarks.looks import AUROC_ALONE, META, Workload, timed
from medagentrx.guard import Guard


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Workload(folder, 2000)
        guard = Guard(plan := work.plan("short", AUROC_ALONE), previous=work.previous)
        for _ in range(5):
            guard.submit(work.candidate(), META)
        commands = {
            "import pandas, scipy.stats": ["-c", "import pandas, scipy.stats"],
            "medagentrx --help": ["-m", "medagentrx", "--help"],
            "medagentrx ledger verify": [
                "-m",
                "medagentrx",
                "ledger",
                "verify",
                plan.parent / "ledger.jsonl",
            ],
        }
        run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        rounds = [
            [timed(run, [sys.executable, *command], clock=time.perf_counter) for command in commands.values()]
            for _ in range(11)
        ]
    times = [median(each) for each in zip(*rounds, strict=True)]
    print("| Command | ms | Share |\n|---|---|---|")
    for name, taken in zip(commands, times, strict=True):
        print(f"| `{name}` | {1000 * taken:.0f} | {taken / times[0]:.2f} |")


if __name__ == "__main__":
    main()
