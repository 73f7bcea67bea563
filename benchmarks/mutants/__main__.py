"""Put one small fault at a time into the code that decides and records, and see whether a test notices.

python -m benchmarks.mutants [--only TEXT] [--record FILE [--resume]] [--seconds S] [--listed] [TESTS ...]

Exits with 1 if a mutant survives that `harmless.toml` does not list, or if that lists one in vain.

A fault is a swapped operator, a changed constant, a forced condition, or a dropped operand, call, assignment
or `raise`. Decorators, type annotations, assertions, strings with spaces and all that is inside an f-string
are not mutated. Nor are statements reordered, or one name put for another. Tests that draw with Hypothesis,
are expected to fail or race processes are left out.
"""

import argparse
import gc
import importlib
import json
import os
import re
import sys
import tempfile
import time
import tomllib
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.mutants import forks
from benchmarks.mutants.operators import mutants_of

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("medagentrx/protocol", "ledger_store")
PATHS = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]
TESTS = ("tests/protocol", "tests/ledger_store")
LEFT_OUT = re.compile(r"(?<![a-z])(process|killed|serve[rd]|test_(adaptive_agents|against_a_model|init_))")
"""Tests with these in their ids are slow, or start processes, which would not hold the mutant."""


def place(mutant):
    return f"{mutant.path.relative_to(ROOT)} {mutant.scope}".strip()


def name_of(mutant):
    return f"{place(mutant)}: {mutant.change}"


def harmless():
    listed = tomllib.loads(Path(__file__).with_name("harmless.toml").read_text())
    return {f"{where}: {change}" for where, changes in listed.items() for change in changes}


def can_kill(item):
    """A test that draws its examples at random would make two runs differ."""
    unsteady = hasattr(item.function, "hypothesis") or item.get_closest_marker("xfail")
    return not unsteady and not LEFT_OUT.search(item.nodeid)


class Bench:
    """The killing tests, with what each costs and covers."""

    def __init__(self, items, options, at_import):
        self.items, self.options, self.at_import = items, options, at_import
        self.seconds, self.covering, self.kills = {}, defaultdict(set), defaultdict(Counter)
        for name in filter(lambda name: can_kill(items[name]), items):
            gc.freeze()
            self.seconds[name], lines, imported = forks.survey(items[name], PATHS)
            for path, numbers in lines.items():
                for number in numbers:
                    self.covering[path, number].add(name)
            for module in imported:  # once here, so that no later fork pays for it
                with suppress(ImportError):
                    importlib.import_module(module)
        gc.unfreeze()
        self.functions = forks.live_functions(PATHS)
        gc.freeze()

    def _covering(self, path, lines):
        return set().union(*(self.covering[path, line] for line in lines))

    def _ordered(self, names, mutant, first, near, most):
        """The likeliest killers for their cost come first: those that have killed close by."""
        here, file = self.kills[place(mutant)], self.kills[mutant.path]

        def rank(name):
            promise = 1 + 20 * here[name] + min(file[name], 3) + 5 * (name in near)
            promise *= 10 if name.startswith(f"tests/{mutant.path.parent.name}/") else 1
            return first not in (name, name + forks.HUNG), self.seconds[name] / promise

        chosen, total = {}, 0.0
        for name in sorted(sorted(names), key=rank):
            if total < most:
                chosen[name], total = self.seconds[name], total + self.seconds[name]
        return chosen

    def killer(self, mutant, first, most):
        """The id of a test that fails with `mutant`, or None."""
        path, code = str(mutant.path), mutant.compiled()
        function = self.functions.get((path, mutant.scope)) if mutant.function else None
        swapped = function and forks.mutated_code(code, mutant.scope)
        imported = not function or self.at_import[path].intersection(mutant.lines)
        if imported or swapped.co_freevars != function.__code__.co_freevars:
            near = self._covering(path, range(mutant.tree.body[-1].end_lineno + 1))
            tests = self._ordered(self.seconds, mutant, first, near, most)
            found = forks.killer_by_import(path, code, self.options, tests)
        else:
            tests = self._ordered(self._covering(path, mutant.lines), mutant, first, (), most)
            found = forks.killer_by_swap(function, swapped, self.items, tests) if tests else None
        self.kills[place(mutant)][found] += 1
        self.kills[mutant.path][found] += 1
        return found

    def check_itself(self):
        """Unless the tests pass in one fork with nothing changed, a failure there would mean nothing."""
        code = compile(PATHS[0].read_text(), str(PATHS[0]), "exec")
        if failed := forks.killer_by_import(PATHS[0], code, self.options, self.seconds):
            raise forks.Broken(f"{failed} fails without any mutant, once the project is imported anew.")


def run(bench, asked):
    mutants, listed = [each for path in PATHS for each in mutants_of(path)], harmless()
    record = json.loads(asked.record.read_text()) if asked.record and asked.record.exists() else {}
    wrong = [f"LISTED, BUT GONE  {name}" for name in sorted(listed - set(map(name_of, mutants)))]
    counts = defaultdict(Counter)
    for mutant in mutants:
        name = name_of(mutant)
        if not any(text in name for text in asked.only or [""]):
            continue
        if not (name in listed and not asked.listed) and not (asked.resume and record.get(name)):
            record[name] = bench.killer(mutant, record.get(name), asked.seconds)
            if asked.record:
                asked.record.write_text(json.dumps(record, indent=0))
            if asked.listed and name in listed and record[name]:
                wrong.append(f"LISTED, BUT KILLED  {name}")
        fate = "harmless" if name in listed else "killed" if record[name] else "survived"
        counts[str(mutant.path.parent.relative_to(ROOT))][fate] += 1
        if fate == "survived":
            print(f"SURVIVED  line {mutant.lines.start}  {name}", flush=True)
    print(*wrong, "| Package | Mutants | Killed | Harmless | Survived |\n|---|---|---|---|---|", sep="\n")
    total = sum(counts.values(), Counter())
    for package, count in {**counts, "all": total}.items():
        print(
            f"| {package} | {count.total()} | {count['killed']} | {count['harmless']} | {count['survived']} |"
        )
    return int(bool(wrong or total["survived"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", action="append", metavar="TEXT", help="mutants with this in their names")
    parser.add_argument("--record", type=lambda text: Path(text).resolve(), help="keeps each one's killer")
    parser.add_argument("--resume", action="store_true", help="pass over those that the record has as killed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="of tests for each, at most")
    parser.add_argument("--listed", action="store_true", help="also run those that are listed as harmless")
    parser.add_argument("tests", nargs="*", default=TESTS, help="in place of the usual ones")
    asked, start = parser.parse_args(), time.perf_counter()
    os.chdir(ROOT)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    # A sync costs nothing in memory.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = f"{scratch}/hypothesis"
        options = [f"--basetemp={scratch}/tests"]
        for library in ("pandas", "pyarrow.parquet", "scipy.special", "hypothesis"):
            importlib.import_module(library)
        sys.dont_write_bytecode, sys.pycache_prefix = False, f"{scratch}/bytecode"
        with forks.tracing(PATHS) as at_import:
            for path in PATHS:
                module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
                if Path(importlib.import_module(module).__file__) != path:
                    raise forks.Broken(f"{module} was imported from another checkout.")

        def loop(items):
            try:
                bench = Bench(items, options, at_import)
                if not asked.resume:
                    bench.check_itself()
                print(f"{len(bench.seconds)} tests, {sum(bench.seconds.values()):.0f} s traced", flush=True)
                return run(bench, asked)
            except forks.Broken as error:
                return str(error)
            except Exception:
                return forks.traceback.format_exc()

        code = forks.collected([*options, *asked.tests], loop)
    print(f"{time.perf_counter() - start:.0f} s")
    return "The tests cannot be collected. Run them with pytest to see why." if code is None else code


if __name__ == "__main__":
    sys.exit(main())
