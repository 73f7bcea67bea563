import pytest


@pytest.fixture(autouse=True)
def no_forecast(monkeypatch):
    """It is most of the time that `init` takes, and reads no file of the hospital's."""
    monkeypatch.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")


@pytest.fixture(autouse=True)
def few_draws(request, monkeypatch):
    """They are most of the time that a rehearsal takes. Only the test against a formula needs them all."""
    if "formula" not in request.node.name:
        monkeypatch.setattr("medagentrx.criteria.rehearsal._MOST_DRAWS", 12)
