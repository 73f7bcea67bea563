import os

import pytest

# Each worker has one core, so further threads would only wait for each other.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")


@pytest.fixture(autouse=True)
def short_advice(request, monkeypatch):
    """The forecast is most of the time that `init` takes. Only the tests of that advice need it precise."""
    if request.path.name != "test_advice.py" and request.path.parent.name not in (
        "accounting",
        "answers",
        "ledger_store",
    ):
        monkeypatch.setattr("medagentrx.power.advice._DRAWS", 10)
