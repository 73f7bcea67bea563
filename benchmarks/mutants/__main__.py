"""Put one small fault at a time into the code that decides, spends or stores, and see whether a test notices.

python -m benchmarks.mutants [--only TEXT] [--record FILE [--again]] [--seconds S ...] [--listed] [TESTS]

Exits with 1 if a mutant survives that `harmless.toml` does not list, or if that lists one in vain.

A fault is a swapped operator, a changed constant, a forced condition, or a dropped operand, call, assignment
or `raise`. Decorators, type annotations, assertions, strings with spaces, the arguments of an exception and
all that is inside an f-string are not mutated. Nor are statements reordered, or one name put for another.
`scope.py` lists the code and the tests.
"""

import argparse
import importlib
import os
import signal
import sys
import tempfile
import time
import tomllib
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.mutants import forks, probes, scope
from benchmarks.mutants.bench import Bench
from benchmarks.mutants.operators import mutants_of
from benchmarks.mutants.scope import ROOT, name_of

FATES = ("Killed", "Harmless", "Survived")


def harmless(mutants):
    """The names that are listed. `*` stands for every change in its function."""
    listed, changes_in = (
        tomllib.loads(Path(__file__).with_name("harmless.toml").read_text()),
        defaultdict(list),
    )
    for mutant in mutants:
        changes_in[scope.place(mutant)].append(mutant.change)
    return {
        f"{where}: {change}"
        for where, reasons in listed.items()
        for changes in reasons.values()
        for change in (changes_in[where] or "*" if changes == "*" else changes)
    }


def run(bench, asked):
    listed = harmless(bench.mutants)
    chosen = [each for text in asked.only or [""] for each in bench.mutants if text in name_of(each)]
    chosen = list(dict.fromkeys(chosen))
    if asked.again:
        bench.forget(chosen)
    for seconds in asked.seconds:
        alive = [each for each in chosen if not bench.killer(each)]
        alive = [each for each in alive if asked.listed or name_of(each) not in listed]
        for number, mutant in enumerate(alive):
            if number % 100 == 0:
                print(f"{number} of {len(alive)} at {seconds} s: {scope.place(mutant)}", flush=True)
            bench.attempt(mutant, seconds)
    wrong = [f"LISTED, BUT GONE  {name}" for name in sorted(listed - set(map(name_of, bench.mutants)))]
    counts = defaultdict(Counter)
    for mutant in chosen:
        name = name_of(mutant)
        fate = "Killed" if bench.killer(mutant) else "Harmless" if name in listed else "Survived"
        counts[str(mutant.path.parent.relative_to(ROOT))][fate] += 1
        if fate == "Survived":
            print(f"SURVIVED  line {mutant.statement.lineno}  {name}")
        elif fate == "Killed" and name in listed and asked.listed:
            print(f"LISTED, BUT KILLED  {name}")
    print(*wrong, f"| Package | Mutants | {' | '.join(FATES)} |\n|---|---|---|---|---|", sep="\n")
    total = sum(counts.values(), Counter())
    for package, count in {**counts, "all": total}.items():
        print("", package, count.total(), *(count[fate] for fate in FATES), "", sep=" | ")
    return int(bool(wrong or total["Survived"]))


def _mutants():
    """Import the code in scope with its probes."""
    mutants, paths = [], scope.paths()
    for path in paths:
        if found := mutants_of(path):
            forks.CODE[str(path)] = probes.reporting(path, len(mutants))
            mutants += found
    for path in paths:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if Path(importlib.import_module(module).__file__) != path:
            raise forks.Broken(f"{module} was imported from another checkout.")
    return mutants


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", action="append", metavar="TEXT", help="mutants with this in their names")
    parser.add_argument(
        "--record", type=lambda text: Path(text).resolve(), help="keeps results for next time"
    )
    parser.add_argument(
        "--seconds", type=float, nargs="*", default=[0.3, 3], help="of tests for each survivor, pass by pass"
    )
    parser.add_argument("--again", action="store_true", help="use the record only to choose the tests")
    parser.add_argument("--listed", action="store_true", help="also run those that are listed as harmless")
    parser.add_argument("tests", nargs="*", default=scope.TESTS, help="in place of the usual ones")
    asked, start = parser.parse_args(), time.perf_counter()
    os.chdir(ROOT)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the record is saved
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    # A sync costs nothing in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        # A mutant may overlook XDG_STATE_HOME, and must not then write in the real home.
        os.environ.update(HOME=scratch, HYPOTHESIS_STORAGE_DIRECTORY=f"{scratch}/hypothesis")
        options, tempfile.tempdir = [f"--basetemp={scratch}/tests"], scratch
        for library in ("pandas", "pyarrow.parquet", "scipy.special", "hypothesis"):
            importlib.import_module(library)
        sys.dont_write_bytecode = False  # some mutants import the project anew
        mutants = _mutants()
        at_import = {mutants[number] for number in probes.MET}

        def loop(items):
            try:
                bench = Bench(mutants, at_import, items, options, asked.record)
                print(f"{len(bench.seconds)} tests, {sum(bench.seconds.values()):.0f} s", flush=True)
                try:
                    return run(bench, asked)
                finally:
                    bench.save()
            except Exception:
                return traceback.format_exc()

        code = forks.collected([*options, *asked.tests], loop)
    print(f"{time.perf_counter() - start:.0f} s")
    return "The tests cannot be collected. Run them with pytest to see why." if code is None else code


if __name__ == "__main__":
    sys.exit(main())
