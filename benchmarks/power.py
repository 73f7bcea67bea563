"""Forecasts of `plan power` beside real pass rates, and how alike retrained models are on SUPPORT2.

The populations' candidates are made in another way than the forecast makes them, and the forecast is given
their true correlation and gain. "Real" is over 1,000 new sets. The forecast's mean and range are over six
locked sets. The last column is the equal model's real rate at the size advised for 80%.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.support2 import support2
from tests.power.worlds import World
from tests.support import AUROC


def not_worse(metric: str, margin: float, **more: object) -> dict[str, object]:
    return AUROC | {"metric": metric, "margin": margin, **more}


SEVERAL = {
    "criteria": (
        AUROC,
        not_worse("sensitivity_at_threshold", 0.05),
        not_worse("net_benefit", 0.01, at_thresholds=[0.2]),
        {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.25]},
    ),
    "performance": {"operating_threshold": 0.2},
}
SUBGROUPS = {"subgroups": {"by": ["group"], "max_drop": 0.04, "multiplicity": "holm"}}
ECE = {"metric": "ece", "test": "within", "bounds": [0, 0.03]}
WORLDS = {
    "AUROC": (World(1200), 0),
    "AUROC, 3% events": (World(6000, mean=-4.4), 0),
    "AUROC, SE floor, 5 bits": (World(4000, {"data": {"reuse": "adjusted"}}), 5),
    "AUROC, 4 visits a patient": (World(3000, {"data": {"cluster_by": "patient_id"}}, visits=4), 0),
    "A weaker subgroup": (World(3000, {"performance": SUBGROUPS}, blur_of_few=2.0), 0),
    "Four criteria": (World(2500, SEVERAL), 0),
    "ECE at most 0.03": (World(1500, {"criteria": (ECE,)}), 0),
    "ECE at most 0.04, risks too high": (
        World(1500, {"criteria": (ECE | {"bounds": [0, 0.04]},)}, shift=0.2),
        0,
    ),
    "MSE": (World(600, {"task": "regression", "criteria": (not_worse("mse", 0.1),)}), 0),
    "MAE, heavy tails": (
        World(1000, {"task": "regression", "criteria": (not_worse("mae", 0.03),)}, heavy_tails=True),
        0,
    ),
}

# In the worlds above the better model nearly always passes, which tests little.
SMALL_GAINS = {
    "AUROC, a small gain": (World(600, sharper=0.93), 0),
    "MSE, a small gain": (
        World(300, {"task": "regression", "criteria": (not_worse("mse", 0.1),)}, sharper=0.96),
        0,
    ),
}


def row(name: str, world: World, bits: float, sets: int, trials: int, rng: np.random.Generator) -> str:
    """Forecasts for a fresh set, as under a sealed plan, from each of `sets` locked sets."""
    outlooks, reached = [], []
    for seed in range(sets):
        with tempfile.TemporaryDirectory() as folder:
            site = world.site(Path(folder), rng)
            outlook = world.forecast(site, rows=world.rows, bits=[bits], draws=200, seed=seed).outlooks[-1]
            outlooks.append(outlook)
            if enough := outlook.together.equal.enough:
                rows = round(enough / site.table["y_true"].mean()) if world.binary else enough
                reached.append(world.real(site, rng, outlook.level, trials // sets, rows)["equal"])
            if seed == 0:
                real = world.real(site, rng, outlook.level, trials)
    cells = [name, f"{world.rows:,}"]
    for model in ("equal", "better"):
        powers = [100 * getattr(each.together, model).power for each in outlooks]
        cells += [
            f"{100 * real[model]:.0f}",
            f"{np.mean(powers):.0f} ({min(powers):.0f} to {max(powers):.0f})",
        ]
    cells.append(f"{100 * np.mean(reached):.0f}" + f" ({len(reached)} sets)" * (len(reached) < sets))
    return f"| {' | '.join(cells)} |"


def likeness(rng: np.random.Generator) -> None:
    features, died = support2()
    x, y = pd.get_dummies(features).to_numpy(float), died.to_numpy()
    test, first, second = np.array_split(rng.permutation(len(y)), 3)
    learners = {
        "Logistic regression": make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(C=0.1)),
        "Gradient boosting": HistGradientBoostingClassifier(random_state=0),
    }
    print("\n| Retrained on | " + " | ".join(learners) + " |\n|---|---|---|")
    for name, new in (
        ("a fifth more patients", np.append(first, second[: len(first) // 5])),
        ("other patients", second),
    ):
        cells = []
        for learner in learners.values():
            scores = pd.DataFrame(
                {
                    key: learner.fit(x[rows], y[rows]).predict_proba(x[test])[:, 1]
                    for key, rows in enumerate((first, new))
                }
            )
            within = scores.groupby(y[test]).transform(lambda own: ndtri((own.rank() - 0.5) / len(own)))
            cells.append(f"{within[0].corr(within[1]):.2f}")
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sets", type=int, default=6)
    parser.add_argument("--trials", type=int, default=1000)
    asked = parser.parse_args()
    print(
        "| Plan | Rows | Equal: real | forecast | Better: real | forecast | Real at the size advised for 80 |"
    )
    print("|---|---|---|---|---|---|---|")
    for worlds in (WORLDS, SMALL_GAINS):
        rng = np.random.default_rng(0)
        for name, (world, bits) in worlds.items():
            print(row(name, world, bits, asked.sets, asked.trials, rng), flush=True)
    likeness(np.random.default_rng(0))


if __name__ == "__main__":
    main()
