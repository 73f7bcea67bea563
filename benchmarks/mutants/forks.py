"""Running tests in forks of one process. A mutant exists only in the memory of its fork."""

import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections import defaultdict
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType

import pytest

PROJECT = ("medagentrx", "ledger_store", "tests")
PATIENCE = 3.0
"""A test hangs if it takes this many seconds more than five times its usual time."""
HUNG = " (hung)"
"""Marks such a killer in the record, since on a busy machine a sound test can run out of time too."""


class Broken(Exception):
    """The run itself is at fault, so it says nothing about any mutant."""


def forked(work):
    """What `work(say)` said in a child, and the child's exit code."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        code = 2
        try:
            work(lambda value: os.write(writing, json.dumps(value).encode() + b"\n"))
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        said = [json.loads(line) for line in pipe]
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == 2:
        raise Broken("A fork failed outside any test.")
    return said, code


@contextmanager
def tracing(paths):
    """Gives the lines of `paths` that run inside the block, by file."""
    lines, names = defaultdict(set), set(map(str, paths))

    def note(frame, event, _):
        if event == "line":
            lines[frame.f_code.co_filename].add(frame.f_lineno)
        return note

    def enter(frame, *_):
        return note if frame.f_code.co_filename in names else None

    sys.settrace(enter)
    threading.settrace(enter)
    try:
        yield lines
    finally:
        sys.settrace(None)
        threading.settrace(None)


class _Plugin:
    def __init__(self, loop):
        self.loop = loop

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if not session.testsfailed:
            self.result = self.loop({item.nodeid: item for item in session.items})
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)


def collected(arguments, loop):
    """What `loop(items by id)` returns, or None if the tests cannot be imported."""
    plugin = _Plugin(loop)
    quiet = ["-o", "addopts=", "--import-mode=importlib", "--assert=plain", "--capture=no"]
    quiet += ["-p", "no:terminal", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    pytest.main([*quiet, *arguments], [plugin])
    return getattr(plugin, "result", None)


def _silence():
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _run(item, following):
    item.ihook.pytest_runtest_protocol(item=item, nextitem=following)


def survey(item, paths):
    """The seconds that a test takes, the lines that it runs and the modules that it imports."""

    def work(say):
        _silence()
        known, start = set(sys.modules), time.perf_counter()
        with tracing(paths) as lines:
            _run(item, None)
        ran = {path: sorted(numbers) for path, numbers in lines.items()}
        say([time.perf_counter() - start, ran, [name for name in sys.modules if name not in known]])

    said, code = forked(work)
    if code:
        raise Broken(f"{item.nodeid} fails without any mutant.")
    return said[0]


def _run_all(items, seconds, say):
    names = list(seconds)
    for name, following in zip(names, [*names[1:], None], strict=True):
        say(name)
        signal.setitimer(signal.ITIMER_REAL, PATIENCE + 5 * seconds[name])
        _run(items[name], items.get(following))
    return True


def _killer(work):
    said, code = forked(work)
    return said[-1] + (HUNG if code == -signal.SIGALRM else "") if code else None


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


def killer_by_swap(function, code, items, seconds):
    """The first of the tests in `seconds` that fails once `function` runs `code`, or None."""

    def work(say):
        _silence()
        function.__code__ = code
        _run_all(items, seconds, say)

    return _killer(work)


def killer_by_import(path, code, options, seconds):
    """The same for a change that acts as its module is imported, so that the project is imported anew."""

    def work(say):
        _silence()
        for name in [name for name in sys.modules if name.partition(".")[0] in PROJECT]:
            del sys.modules[name]
        usual = SourceFileLoader.get_code
        SourceFileLoader.get_code = lambda self, name: code if self.path == str(path) else usual(self, name)
        say("import")
        signal.alarm(60)
        files = dict.fromkeys(name.partition("::")[0] for name in seconds)

        def loop(items):
            return seconds.keys() <= items.keys() and _run_all(items, seconds, say)

        if not collected([*options, *files], loop):
            os._exit(1)

    return _killer(work)
