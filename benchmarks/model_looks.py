"""A running guard's look at a model, as a multiple of the bare library plus a look at the same scores.

uv run python -m benchmarks.model_looks [--rows 100000] [--repeats 15] [--only onnx joblib]

It is wall time, since the model runs in other processes. The bare library is already imported, and loads the
model from its file and scores a ready float32 array. Each repeat times all three on a new model.

The set has 20 inputs, and the plan tests AUROC. skl2onnx's default export gives a dict for each row. Bare
onnxruntime pays for that and the guard does not, which is why a ratio can be under 1. `zipmap=False` is the
stricter comparison.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from medagentrx.guard import Guard
from medagentrx.study.init.choices import Choices, Columns
from medagentrx.study.init.folder import initialise

META = {"version": "2", "modification_id": "M1"}
INPUTS = tuple(f"lab_{number}" for number in range(20))
ESTIMATORS = {
    "logistic": LogisticRegression,
    "100 trees": lambda: GradientBoostingClassifier(max_features="sqrt", random_state=0),
}


def patients(rng, rows):
    X = rng.normal(size=(rows, len(INPUTS))).astype("float32")
    return X, (rng.random(rows) < expit(X[:, :8] @ np.linspace(0.8, 0.1, 8) - 1)).astype(int)


def as_onnx(**options):
    def save(estimator, X, path):
        path.write_bytes(to_onnx(estimator, X[:1], options=options or None).SerializeToString())

    return save


def bare_onnx(path, X):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"X": X})[1]


def bare_joblib(path, X):
    return joblib.load(path).predict_proba(X)


FORMATS = {
    "ONNX, default export": (as_onnx(), bare_onnx),
    "ONNX, `zipmap=False`": (as_onnx(zipmap=False), bare_onnx),
    "joblib, sandboxed": (lambda estimator, X, path: joblib.dump(estimator, path), bare_joblib),
}
"""The default export gives a dict for each row. Bare onnxruntime pays for that, and the guard does not."""


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


class Bench:
    """Two studies of the same rows, so that neither look finds its scores already stored by the other."""

    def __init__(self, folder, rows):
        self.folder, self.rng = folder, np.random.default_rng(0)
        self.X, y = patients(self.rng, rows)
        self.ids = [f"P{number:07d}" for number in range(rows)]
        current = LogisticRegression().fit(*patients(self.rng, 500)).predict_proba(self.X)[:, 1]
        table = pd.DataFrame(self.X, columns=INPUTS).assign(row_id=self.ids, y_true=y, y_score=current)
        choices = Choices(Columns(inputs=INPUTS), reuse="adjusted", looks=1000)
        for name in ("models", "scores"):
            initialise(table, folder / name, choices, lambda question: "")
        self.guards = [Guard(folder / name / "change-plan.yaml") for name in ("models", "scores")]

    def once(self, estimator, save, bare):
        model, scores = self.folder / "model", self.folder / "scores.parquet"
        save(estimator().fit(*patients(self.rng, 1000)), self.X, model)
        library, chances = timed(bare, model, self.X)
        risks = np.clip([row[1] for row in chances], 0, 1).astype(float)
        pd.DataFrame({"row_id": self.ids, "y_score": risks}).to_parquet(scores)
        at_scores, first = timed(self.guards[1].submit, scores, META)
        at_model, second = timed(self.guards[0].submit, model=model, model_meta=META)
        assert not (first.verdict or second.verdict or first.failed_checks or second.failed_checks)
        return library, at_scores, at_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=15, help="a third as many in the sandbox")
    parser.add_argument("--only", nargs="+", choices=["onnx", "joblib"], default=["onnx", "joblib"])
    options = parser.parse_args()
    print("| Format | Model | Library, ms | Look at scores, ms | Look at the model, ms | Ratio | Quartiles |")
    print("|---|---|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.rows)
        for name, (save, bare) in FORMATS.items():
            if not name.lower().startswith(tuple(options.only)):
                continue
            repeats = options.repeats if bare is bare_onnx else -(-options.repeats // 3)
            for kind, estimator in ESTIMATORS.items():
                # The first look also reads the set, and starts the ONNX worker.
                times = np.array([bench.once(estimator, save, bare) for _ in range(repeats + 1)][1:])
                low, ratio, high = np.quantile(times[:, 2] / times[:, :2].sum(axis=1), [0.25, 0.5, 0.75])
                cells = " | ".join(f"{each:,.0f}" for each in 1000 * np.median(times, axis=0))
                print(f"| {name} | {kind} | {cells} | {ratio:.2f} | {low:.2f} to {high:.2f} |", flush=True)


if __name__ == "__main__":
    main()
