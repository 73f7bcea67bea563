"""The mark of a test that needs bubblewrap, and a watch on the processes that a test starts."""

import os
import time

import psutil
import pytest

from medagentrx import InputError
from medagentrx.models.sandbox import require_sandbox


def _why_not():
    if os.environ.get("MEDAGENTRX_TEST_SANDBOX") != "required":
        try:
            require_sandbox()
        except InputError as error:
            return str(error)
    return ""


_REASON = _why_not()
needs_sandbox = pytest.mark.skipif(bool(_REASON), reason=_REASON)


def all_end(processes):
    """Whether they end soon. An orphan that nobody has waited for yet has ended too."""

    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(runs, processes))
