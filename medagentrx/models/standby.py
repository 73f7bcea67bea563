"""Started workers for the formats that are data, so that a run does not wait for their imports.

A worker never reads a model itself. It forks a copy for each run, so nothing of one run is there in the next.
Where forking is not safe, it serves one run and a new one is started behind it. Wherever bubblewrap works,
the worker lives in a sandbox that has no network, and nowhere to write unless it must read files.
"""

import atexit
import os
import sys
import threading
from collections import defaultdict
from importlib.util import find_spec

from medagentrx.models import installation, sandbox
from medagentrx.models.child import Child
from medagentrx.models.worker.formats import formats

_FORKS = sys.platform == "linux"
_MOST_IDLE = 2
# NumPy's threads would be idle here, and a process that forks must have none.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1"}
_idle: defaultdict[str, list[Child]] = defaultdict(list)
_lock = threading.Lock()


def keep_ready() -> None:
    """Start a worker for each such format that is installed, without waiting for it."""
    for name, each in formats().items():
        if not each.is_code and all(map(find_spec, ("psutil", *each.needs))):
            _keep(name, take(name))


def take(name: str, hidden: sandbox.Hidden = (), scratch: int = 0) -> Child:
    """A worker for that format, which is the caller's until it is given back."""
    mode = "forking" if _FORKS else "once"
    if sandbox.works():
        command = [*sandbox.command(hidden, mode, scratch, _SETTINGS), name]
    else:
        command = [*installation.worker_command(str(installation.START), mode), name]
    with _lock:
        while _idle[name]:
            # One that was started for another study may see what this one must hide.
            if (child := _idle[name].pop()).ready and child.command == command:
                return child
            child.close()
    return _start(command)


def give_back(name: str, child: Child) -> None:
    """End a worker's run, and keep it or a new one waiting."""
    if _FORKS and child.ready:
        child.tell({"do": "end"})
    else:
        child.close()
        child = _start(child.command)
    _keep(name, child)


def _keep(name: str, child: Child) -> None:
    with _lock:
        _idle[name].append(child)
        if len(_idle[name]) > _MOST_IDLE:
            _idle[name].pop(0).close()


def _start(command: list[str]) -> Child:
    needed = {key: os.environ[key] for key in ("SYSTEMROOT", "LD_LIBRARY_PATH") if key in os.environ}
    return Child(command, {**needed, **installation.ENVIRONMENT, **_SETTINGS}, silent=True)


@atexit.register
def close_all() -> None:
    """End the idle workers."""
    with _lock:
        for children in _idle.values():
            while children:
                children.pop().close()


def _forget() -> None:
    """A forked copy of the guard must not talk to its parent's workers."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)
