import atexit
import gc
import os
import shutil
import tempfile
import uuid

import pytest

# Each worker has one core, so further threads would only wait for each other.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

# The guard remembers each ledger there. It is set before any fixture runs, so none writes to the real one.
STATE = os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="medagentrx-state-")
atexit.register(shutil.rmtree, STATE, ignore_errors=True)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every library that any test imports


@pytest.fixture(autouse=True)
def another_machine(monkeypatch):
    """Each test remembers no ledger, so it may work on a copy. Call this to forget again."""

    def forget():
        monkeypatch.setenv("XDG_STATE_HOME", f"{STATE}/{uuid.uuid4()}")

    forget()
    return forget


@pytest.fixture(autouse=True)
def short_advice(request, monkeypatch):
    """The forecast is most of the time that `init` takes. Only the tests of that advice need it precise."""
    light = request.path.parent.name in ("protocol", "answers", "ledger_store")  # they import no forecast
    if not (light or request.node.get_closest_marker("long")):
        monkeypatch.setattr("medagentrx.power.advice._DRAWS", 10)
