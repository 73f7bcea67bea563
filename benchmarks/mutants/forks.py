"""Running tests in forks of one process. A mutant exists only in the memory of its fork."""

import gc
import json
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType

import pytest

from benchmarks.mutants.probes import MET

PROJECT = ("medagentrx", "ledger_store", "tests", "benchmarks", "tools")
PATIENCE = 3.0
"""A test loops for ever if it takes this many seconds of CPU time more than five times its usual time."""
STALL, SLOWDOWN = 8.0, 60.0
"""A test hangs if, by the clock, it takes this many seconds more than so many times its usual time."""
SLOW = 4.0
"""A test that needs more seconds of CPU time is left out."""
CODE = {}
"""What to import in place of a file's own code, by its path."""
_SHARED = {}
"""The seconds and the mutants met of each fixture that several tests share."""
_usual_code = SourceFileLoader.get_code
SourceFileLoader.get_code = lambda self, name: CODE.get(self.path) or _usual_code(self, name)


class Broken(Exception):
    """The run itself is at fault, so it says nothing about any mutant."""


def forked(work):
    """What `work(say)` said in a child, and the child's exit code."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        code, errors = 2, os.fdopen(os.dup(2), "w")
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            pipe = os.fdopen(writing, "w")
            work(lambda value: print(json.dumps(value), file=pipe, flush=True))
            code = 0
        except BaseException:
            traceback.print_exc(file=errors)
            errors.flush()
        finally:
            os._exit(code)
    os.close(writing)
    try:
        with os.fdopen(reading) as pipe:
            said = [json.loads(line) for line in pipe]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)  # whatever a test that was cut short has left running
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == 2:
        raise Broken("A fork failed outside any test.")
    return said, code


def _cpu():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


class _Plugin:
    def __init__(self, loop):
        self.loop = loop

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        self.result = self.loop({item.nodeid: item for item in session.items})
        return True

    def pytest_collectreport(self, report):
        if report.failed:
            print(report.longrepr)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        start = _cpu()
        value = yield
        if fixturedef.scope != "function":
            _SHARED[fixturedef.argname] = _cpu() - start, set(MET)
        return value


def collected(arguments, loop):
    """What `loop(items by id)` returns, or None if pytest cannot start."""
    plugin = _Plugin(loop)
    quiet = ["-o", "addopts=", "--import-mode=importlib", "--assert=plain", "--capture=no"]
    for name in ("terminal", "cacheprovider", "faulthandler", "unraisableexception"):
        quiet += ["-p", f"no:{name}"]
    pytest.main([*quiet, *arguments], [plugin])
    return getattr(plugin, "result", None)


def _limit(usual, most=None):
    signal.setitimer(signal.ITIMER_PROF, most or PATIENCE + 5 * usual)
    signal.setitimer(signal.ITIMER_REAL, STALL + SLOWDOWN * usual)


def _in_turn(items):
    return zip(items, [*items[1:], None], strict=True)


def survey(items):
    """Each test's seconds, mutants met and imports, until one fails or is slow. Then the exit code."""

    def work(say):
        for item, following in _in_turn(items):
            MET.clear()
            known, ready, start = set(sys.modules), dict(_SHARED), _cpu()
            _limit(SLOW / 5, most=SLOW)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            shared = [ready[name] for name in item.fixturenames if name in ready]
            seconds = _cpu() - start + sum(seconds for seconds, _ in shared)
            met = MET.union(*(met for _, met in shared))
            say([seconds, list(met), [name for name in list(sys.modules) if name not in known]])

    return forked(work)


def _run_all(items, seconds, say):
    for item, following in _in_turn([items[name] for name in seconds]):
        say(item.nodeid)
        _limit(seconds[item.nodeid])
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
    os._exit(0)


def live_functions(paths):
    """Every function that `paths` have defined, by file and name, beneath whatever decorates it."""
    names = set(map(str, paths))
    return {
        (each.__code__.co_filename, each.__code__.co_qualname): each
        for each in gc.get_objects()
        if type(each) is FunctionType and each.__code__.co_filename in names
    }


def mutated_code(code, name):
    for inner in code.co_consts:
        if not isinstance(inner, CodeType):
            continue
        if found := inner if inner.co_qualname == name else mutated_code(inner, name):
            return found
    return None


def by_swap(function, items, code, seconds):
    """The tests in `seconds` that were begun once `function` ran `code`, and the exit code of the last."""

    def work(say):
        function.__code__ = code or function.__code__
        _run_all(items, seconds, say)

    return forked(work)


def by_import(path, options, code, seconds):
    """The same for a change that acts as its module is imported, so that the project is imported anew."""

    def work(say):
        for name in [name for name in sys.modules if name.partition(".")[0] in PROJECT]:
            del sys.modules[name]
        CODE[str(path)] = code
        say(next(iter(seconds)))
        _limit(PATIENCE)
        files = dict.fromkeys(name.partition("::")[0] for name in seconds)
        collected(
            [*options, *files], lambda items: seconds.keys() <= items.keys() and _run_all(items, seconds, say)
        )
        os._exit(1)

    return forked(work)
