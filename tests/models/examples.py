"""Patients, and ways to save and run a model of them."""

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from medagentrx.models import Model

_rng = np.random.default_rng(0)
ROWS = 400
FRAME = pd.DataFrame(
    {
        "age": _rng.integers(30, 90, ROWS).astype(float),
        "ward": _rng.choice(np.array(["icu", "general", "surgery", np.nan], object), ROWS),
        "serum creatinine": np.where(_rng.random(ROWS) < 0.1, np.nan, _rng.integers(4, 40, ROWS) / 8),
        "stage": _rng.choice([3.0, 7.0, 9.0], ROWS),
    }
)
RISK = (FRAME["age"] - 60) / 15 + 2 * (FRAME["ward"] == "icu") - 2 * (FRAME["stage"] == 7)
RISK += FRAME["serum creatinine"].fillna(5) / 2 - 1 + _rng.normal(size=ROWS)
Y = (RISK > 0).astype(int)
NUMBERS = FRAME[["age", "stage"]]
CATEGORIES = FRAME.astype({"ward": "category", "stage": int}).astype({"stage": "category"})


def batch(frame=FRAME):
    return pa.table({name: pa.array(column, from_pandas=True) for name, column in frame.items()})


def pipeline(last=None):
    columns = make_column_transformer(
        (SimpleImputer(), ["age", "serum creatinine"]), (OneHotEncoder(handle_unknown="ignore"), ["ward"])
    )
    return make_pipeline(columns, LogisticRegression(max_iter=500) if last is None else last)


def as_onnx(estimator, example, **options):
    from skl2onnx import to_onnx

    if isinstance(example, pd.DataFrame):
        example = example.astype(dict.fromkeys(example.select_dtypes("number"), np.float32))
        example = example.astype(dict.fromkeys(example.select_dtypes(exclude="number"), object))
    return Model.from_bytes(to_onnx(estimator, example[:1], **options).SerializeToString())


def program(folder, code, first_line="#!/bin/sh"):
    folder.mkdir(exist_ok=True)
    (folder / "predict").write_text(f"{first_line}\n{code}\n")
    (folder / "predict").chmod(0o755)
    return Model.of(folder)


def assert_same(scores, expected):
    """To float32 precision."""
    assert scores.dtype == np.float64 and scores.shape == np.shape(expected)
    np.testing.assert_allclose(scores, expected, rtol=1e-5, atol=2e-6)
