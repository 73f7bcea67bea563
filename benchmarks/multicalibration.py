"""What MCGrad repairs: planted slice miscalibration, and models of SUPPORT2 as they come.

"Blocked" is the guard's exact verdict under `multi_calibration` with its defaults. The planted error raises
the log-odds of a perfectly calibrated synthetic model by 0.9 for women and lowers them by 0.9 for men, on a
locked set of 2,000 rows.

On SUPPORT2 the outcome is death within 180 days. Each of 10 random splits of the 9,105 patients gives 40% to
the model, 30% to the repair and 30% to the locked set. The slices are sex, four age bands and four disease
classes. Platt scaling, which ignores slices, is there for comparison. Figures are means over the splits.
"""

import logging
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.support2 import support2
from medagentrx.honest import multicalibrate
from medagentrx.stats.calibration import clipped, ece
from tests.support import META, Site, cohort

SLICES = ["sex", "age_band", "disease"]
SEEDS, SPLITS = 50, 10
shown = partial(track, console=Console(stderr=True), transient=True)


def blocked(test, candidates, slices):
    """Whether the guard's `multi_calibration`, with its defaults, fails each candidate."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, test, criteria=[{"validator": "multi_calibration", "slices": slices}])
        guard = site.guard(mode="exact")
        return [not guard.submit(test[["row_id"]].assign(y_score=each), META).allowed for each in candidates]


def shifted(scores, women):
    return expit(logit(clipped(np.asarray(scores))) + np.where(women, 0.9, -0.9))


def planted():
    print(f"| Rows for the repair | Blocked before, of {SEEDS} | Blocked after |\n|---|---|---|")
    for size in (250, 500, 1000, 4000):
        counts = np.zeros(2, int)
        for seed in shown(range(SEEDS), f"{size} rows"):
            own, test = (
                rows.assign(y_score=shifted(expit(rows["risk"]), rows["sex"] == "F"))
                for rows in (cohort(size, 2 * seed, "own"), cohort(2000, 2 * seed + 1))
            )
            after = multicalibrate(own, ["sex"]).apply(test)["y_score"]
            counts += blocked(test, [test["y_score"], after], ["sex"])
        print(f"| {size:,} | {counts[0]} | {counts[1]} |")


def worst_slice_ece(rows, y, scores):
    members = (places for name in SLICES for places in rows.groupby(name).indices.values())
    return max(ece(y[places], scores[places]).value for places in members)


def one_split(X, table, seed):
    rng = np.random.default_rng(seed)
    train, own, test = np.split(rng.permutation(len(X)), [int(0.4 * len(X)), int(0.7 * len(X))])

    def fitted(model):
        pipeline = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), model)
        return pipeline.fit(X[train], table["y_true"].iloc[train]).predict_proba(X)[:, 1]

    logistic = fitted(LogisticRegression(C=0.1, max_iter=1000))
    models = {
        "logistic regression": logistic,
        "random forest": fitted(RandomForestClassifier(200, min_samples_leaf=10, random_state=seed)),
        "logistic, planted shift": shifted(logistic, table["sex"] == "female"),
    }
    for name, scores in models.items():
        mine, locked = (
            table.assign(y_score=scores).iloc[rows].reset_index(drop=True) for rows in (own, test)
        )
        x, y = logit(clipped(scores))[:, None], locked["y_true"].to_numpy(float)
        platt = LogisticRegression(C=1e6).fit(x[own], mine["y_true"])
        repairs = {
            "none": scores[test],
            "MCGrad": multicalibrate(mine, SLICES, seed=seed).apply(locked)["y_score"].to_numpy(),
            "Platt": platt.predict_proba(x[test])[:, 1],
        }
        for (repair, new), failed in zip(
            repairs.items(), blocked(locked, repairs.values(), SLICES), strict=True
        ):
            yield {
                "model": name,
                "repair": repair,
                "ece": worst_slice_ece(locked, y, new),
                "floor": worst_slice_ece(locked, (rng.random(len(y)) < new) * 1.0, new),
                "auroc": roc_auc_score(y, new),
                "blocked": failed,
            }


def real():
    features, died = support2()
    table = pd.DataFrame(
        {
            "y_true": died,
            "sex": features["fac_sex"].astype(str),
            "age_band": pd.cut(features["num_age"], [0, 50, 65, 80, 200], right=False).astype(str),
            "disease": features["fac_dzclass"].astype(str),
        }
    ).reset_index()
    X = pd.get_dummies(features).to_numpy(float)
    results = pd.DataFrame(
        row for seed in shown(range(SPLITS), "SUPPORT2") for row in one_split(X, table, seed)
    )
    print(f"| Model | Repair | Worst-slice ECE (SD) | AUROC | Blocked, of {SPLITS} |\n|---|---|---|---|---|")
    for (model, repair), rows in results.groupby(["model", "repair"], sort=False):
        spread = f"{rows['ece'].mean():.3f} ({rows['ece'].std():.3f})"
        print(f"| {model} | {repair} | {spread} | {rows['auroc'].mean():.3f} | {rows['blocked'].sum()} |")
    print(f"\nWith labels drawn from the scores, the worst slice has ECE {results['floor'].mean():.3f}.")


if __name__ == "__main__":
    logging.getLogger("mcgrad").setLevel(logging.ERROR)
    planted()
    print()
    real()
