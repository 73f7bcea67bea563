"""A regular package, so that no installed one named `benchmarks` can hide it from the tests."""

import os
import tempfile

_STATE = tempfile.TemporaryDirectory(prefix="medagentrx-state-")


def forget_ledgers():
    """Act as another machine, so that a copy of a study gives a second check."""
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=_STATE.name)


forget_ledgers()
