import pytest


@pytest.fixture(autouse=True)
def no_forecast(monkeypatch):
    monkeypatch.setattr("medagentrx.power.advice._DRAWS", 2)
