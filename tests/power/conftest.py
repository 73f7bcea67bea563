import sys

import pytest


@pytest.fixture
def one_size(monkeypatch):
    """The search for a size that is enough takes most of a forecast's time."""
    monkeypatch.setattr(sys.modules["medagentrx.power.forecast"], "rungs_for", lambda *_: [200, 300])
