"""Choosing the tests for each mutant, and keeping what they found."""

import ast
import gc
import importlib
import inspect
import pickle
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from benchmarks.mutants import forks
from benchmarks.mutants.scope import can_kill, name_of, place


@dataclass
class Record:
    """A mutant is known by its name and its function's code, so an edit there undoes its results."""

    surveys: dict = field(default_factory=dict)
    """For each test: its source, its seconds (None if it is left out), and the mutants that it meets."""
    killers: dict = field(default_factory=dict)
    passed: dict = field(default_factory=dict)
    """The tests that each mutant has survived."""
    imports: set = field(default_factory=set)
    trusted: set = field(default_factory=set)
    """The tests that have passed alone in a fork, each with the way in which it was run."""
    hints: dict = field(default_factory=dict)
    """The last killer by the mutant's name alone. After an edit it is tried first."""

    @classmethod
    def read(cls, path):
        return pickle.loads(path.read_bytes()) if path and path.exists() else cls()

    def forget(self, test):
        """What an edited test found may no longer hold."""
        self.killers = {key: name for key, name in self.killers.items() if name != test}
        self.trusted = {(way, name) for way, name in self.trusted if name != test}
        for passed in self.passed.values():
            passed.discard(test)

    def write(self, path):
        if path:
            path.with_suffix(".new").write_bytes(pickle.dumps(self))
            path.with_suffix(".new").replace(path)


@cache
def key_of(mutant):
    return sys.intern(f"{name_of(mutant)} {mutant.digest}")


def _defined(mutant):
    """The names that a statement outside any function binds."""
    if isinstance(mutant.statement, ast.FunctionDef):
        return {mutant.statement.name}
    names = (each for each in ast.walk(mutant.statement) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


@cache
def _names_in(function):
    return {getattr(node, kind, None) for node in ast.walk(function) for kind in ("id", "attr", "name")}


@cache
def _words(text):
    """A test whose name shares a rare word with a mutant is likelier to kill it."""
    return {word[:5] for word in re.findall("[a-z]{4,}", text.lower())} - {
        "self",
        "state",
        "drop",
        "true",
        "false",
    }


class Bench:
    """The killing tests, with what each costs and which mutants it meets."""

    def __init__(self, mutants, at_import, items, options, record_path):
        self.mutants, self.at_import, self.options, self.record_path = (
            mutants,
            at_import,
            options,
            record_path,
        )
        self.items = {name: item for name, item in items.items() if can_kill(item)}
        self.record, self.saved = Record.read(record_path), time.monotonic()
        self.files = {name.partition("::")[0] for name in items}
        self.fresh = self.items.keys() - self.record.surveys.keys()
        self._import(self.record.imports)
        self.functions = forks.live_functions({mutant.path for mutant in mutants})
        gc.freeze()
        try:
            self._survey()
        finally:
            self.save()
        self.seconds, self.meeting, self.kills = {}, defaultdict(list), defaultdict(Counter)
        for name in self.items:
            _, seconds, met = self.record.surveys[name]
            if seconds is not None:
                self.seconds[name] = seconds
                for key in met:  # by name alone: a test mostly meets the same mutants after an edit
                    self.meeting[key.rpartition(" ")[0]].append(name)
        uses = Counter(word for name in {each.partition("[")[0] for each in items} for word in _words(name))
        self.rarity = {word: 100 / count for word, count in uses.items()}
        for mutant in mutants:
            self._note_kill(mutant)
        gc.freeze()

    def save(self, every=0):
        if time.monotonic() - self.saved >= every:
            self.record.write(self.record_path)
            self.saved = time.monotonic()

    def _import(self, modules):
        """Once here, so that no later fork pays for it."""
        for module in sorted(modules):
            with suppress(ImportError):
                importlib.import_module(module)
        self.record.imports.update(modules)

    def _survey(self):
        """Run each test that is new or edited, and the cheapest of those that met code that was edited."""
        surveys, keys, source = self.record.surveys, list(map(key_of, self.mutants)), cache(inspect.getsource)
        current, times, cheapest = set(keys), Counter(), set()
        for name in sorted(surveys.keys() & self.items, key=lambda name: surveys[name][1] or 0):
            _, seconds, met = surveys[name]
            times.update(met)
            if any(times[key] <= 2 for key in met) or (met and seconds < 0.1):
                cheapest.add(name)

        def stale(item):
            text, _, met = surveys.get(item.nodeid, (None, None, ()))
            if text and text != source(item.function):
                self.record.forget(item.nodeid)
            return text != source(item.function) or (item.nodeid in cheapest and not current.issuperset(met))

        for path, group in groupby([*filter(stale, self.items.values())], lambda item: item.path):
            waiting, start = list(group), time.monotonic()
            while waiting:
                found, code = forks.survey(waiting)
                for seconds, met, imported in found:
                    item = waiting.pop(0)
                    surveys[item.nodeid] = source(item.function), seconds, [keys[number] for number in met]
                    self._import(imported)
                for item in [each for each in waiting if each.function is waiting[0].function]:
                    slow = code == -signal.SIGPROF  # any other is tried again next time
                    print(f"{'SLOW' if slow else 'FAILING'}  {item.nodeid}")
                    surveys[item.nodeid] = source(item.function) if slow else None, None, []
                    waiting.remove(item)
            print(f"Surveyed {path.parent.name}/{path.name} in {time.monotonic() - start:.0f} s", flush=True)
            self.save(every=30)

    def killer(self, mutant):
        """A kill holds for as long as its test is there, even in a file that this run was not given."""
        name = self.record.killers.get(key_of(mutant), "")
        file = name.partition("::")[0]
        return name if name in self.seconds or (file not in self.files and Path(file).is_file()) else None

    def forget(self, mutants):
        for key in map(key_of, mutants):
            self.record.killers.pop(key, None)
            self.record.passed.pop(key, None)

    def _note_kill(self, mutant):
        if name := self.killer(mutant):
            for where in (mutant.statement, place(mutant), mutant.path, None):
                self.kills[where][name] += 1

    def _meeting(self, mutants):
        return set().union(*(self.meeting[name_of(mutant)] for mutant in mutants))

    def _candidates(self, mutant, passed):
        """What runs on import is met by no one test, so those are taken that run code which uses it."""
        if mutant.function and mutant not in self.at_import:
            return self._meeting([mutant]) - passed
        names = _defined(mutant)
        users = [each for each in self.mutants if each.function and names & _names_in(each.function)]
        return (
            self._meeting([mutant, *users]) - passed
            or self._meeting(each for each in self.mutants if each.path == mutant.path) - passed
            or self.seconds.keys() - passed
        )

    def _chosen(self, mutant, most):
        """The likeliest killers for their cost come first, up to `most` seconds of them."""
        passed = self.record.passed.get(key_of(mutant), set()) & self.seconds.keys()
        line, here, file = (self.kills[each] for each in (mutant.statement, place(mutant), mutant.path))
        siblings, worth = Counter(name.partition("[")[0] for name in passed), {}
        hint = self.record.hints.get(name_of(mutant))
        words = _words(f"{mutant.path.stem} {mutant.scope} {mutant.change}")
        for name in sorted(sorted(self._candidates(mutant, passed)), key=self.seconds.get):
            siblings[family := name.partition("[")[0]] += 1
            promise = siblings[family] ** -0.7 + 20 * line[name] + 5 * min(here[name], 3) + min(file[name], 3)
            promise += min(self.kills[None][name], 40) / 10  # a test that has killed anywhere asserts much
            promise *= 10 if name in self.fresh else 1  # it was probably written for a survivor
            promise *= 3 if f"/{mutant.path.parent.name}/" in family else 1
            promise *= 1 + sum(self.rarity[word] for word in words & _words(family))
            promise *= 1000 if name == hint else 1
            worth[name] = promise / (self.seconds[name] + 0.005)
        chosen, total = {}, 0.0
        for name in sorted(worth, key=worth.get, reverse=True):
            if total < most:
                chosen[name], total = self.seconds[name], total + self.seconds[name]
        return chosen

    def _way(self, mutant):
        """How to run tests with some code in place, and the mutant's code."""
        function = self.functions.get((str(mutant.path), mutant.scope))
        if mutant.function and function and mutant not in self.at_import:
            swapped = forks.mutated_code(mutant.compiled(whole=False), mutant.scope)
            if swapped.co_freevars == function.__code__.co_freevars:
                return partial(forks.by_swap, function, self.items), swapped
        return partial(forks.by_import, mutant.path, self.options), mutant.compiled()

    def _sound(self, run, code, name, first):
        """Before its first kill counts, a test must pass alone without the mutant, and fail alone with it."""
        alone = {name: self.seconds[name]}
        if (run.func.__name__, name) not in self.record.trusted:
            if run(None, alone)[1] or (not first and not run(code, alone)[1]):
                print(f"UNSTEADY  {name}")
                return False
            self.record.trusted.add((run.func.__name__, name))
        return True

    def attempt(self, mutant, most):
        """Try the mutant against `most` more seconds of tests."""
        if not (tests := self._chosen(mutant, most)):
            return
        run, code = self._way(mutant)
        begun, failed = run(code, tests)
        if (
            failed == -signal.SIGALRM
        ):  # a busy machine can cause that too, so the test must pass now without it
            self.record.trusted.discard((run.func.__name__, begun[-1]))
        if failed and self._sound(run, code, begun[-1], first=len(set(begun)) == 1):
            self.record.killers[key_of(mutant)] = self.record.hints[name_of(mutant)] = sys.intern(begun[-1])
            self.record.passed.pop(key_of(mutant), None)
            self._note_kill(mutant)
        else:
            self.record.passed.setdefault(key_of(mutant), set()).update(map(sys.intern, begun))
        self.save(every=30)
