import pytest


@pytest.fixture(autouse=True)
def no_forecast(monkeypatch):
    """It is most of the time that `init` takes, and reads no file of the hospital's."""
    monkeypatch.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")
