"""Censoring, classes and weights against R. `tests/reference/outcomes.R` made the cohorts and the values."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.outcomes import World

FOLDER = Path(__file__).parents[1] / "reference"
R = json.loads((FOLDER / "outcomes.json").read_text())


def measured(folder, world, file, metrics, **plan):
    """By endpoint and metric, under the names that R's values have."""
    table = pd.read_csv(FOLDER / file)
    previous, candidate = (
        table.rename(columns=lambda name, model=model: name.replace(model, "y_score"))
        for model in ("previous", "candidate")
    )
    criteria = [{"metric": metric, "test": "at_most", "value": 0.9} for metric in metrics]
    paired = [each for each in metrics if not each.startswith(("calibration", "observed"))]
    criteria += [{"metric": metric, "test": "superiority", "vs": ["previous"]} for metric in paired]
    found = {}
    for each in world.site(folder, previous, criteria=criteria, **plan).check(candidate).criteria:
        name = "difference" if each.vs else "candidate"
        found.setdefault((each.endpoint, each.metric), {}).update(
            {name: each.estimate, f"se_{name}": each.se}
        )
    return found


def agree(found, expected):
    for name, value in expected.items():
        tolerance = {"rel": 0.03} if name.startswith("se_") else {"abs": 1e-6}
        assert found[name] == pytest.approx(value, **tolerance), name


@pytest.mark.parametrize("competing", ["as_competing", "as_censored"])
def test_censored(tmp_path, competing, monkeypatch):
    monkeypatch.setattr("medagentrx.criteria.censoring._LEVEL", 0)  # R has one curve for all patients
    world = World("survival", {"horizons": [2, 5], "competing": competing})
    found = measured(tmp_path, world, "censored.csv", list(R[competing]["5"]))
    for horizon, metrics in R[competing].items():
        for metric, expected in metrics.items():
            agree(found[horizon, metric], expected)


def test_classes(tmp_path):
    found = measured(tmp_path, World("multiclass"), "classes.csv", ["auroc", "accuracy", "log_loss"])
    assert len(found) == 5
    for endpoint, metrics in R["classes"].items():
        for metric, expected in metrics.items():
            agree(found[None if endpoint == "rows" else endpoint, metric], expected)


def test_weighted(tmp_path):
    world, threshold = World("binary", weighted=True), {"operating_threshold": 0.15}
    found = measured(tmp_path, world, "weighted.csv", list(R["weighted"]), performance=threshold)
    for metric, expected in R["weighted"].items():
        agree(found[None, metric], expected)
