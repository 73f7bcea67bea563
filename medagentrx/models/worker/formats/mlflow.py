"""An MLflow model's folder. It runs with the guard's libraries: its own requirements are not installed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from ..columns import Column, label
from ..contract import Batch, Format, LoadRequest, Output, Predict
from ..estimators import method_of, predictor
from ..families import of_estimator
from ..folders import unpacked
from ..frames import frame, output_of

_ESTIMATORS = ("mlflow.sklearn", "mlflow.xgboost", "mlflow.lightgbm")
_VERSIONS = {"sklearn": "sklearn_version", "xgboost": "xgb_version", "lightgbm": "lgb_version"}
_NUMBERS = {"float": "float32", "integer": "int32", "long": "int64", "boolean": "bool"}


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return "MLmodel" in files and "predict" not in files


def _load(content: bytes, request: LoadRequest) -> Predict:
    from mlflow import pyfunc

    model: Any = pyfunc.load_model(str(unpacked(content)), suppress_warnings=True)
    schema = model.metadata.get_input_schema()
    by_column = schema is not None and not schema.is_tensor_spec()
    declared = schema.input_names() if by_column and schema.has_input_names() else []
    request.named(declared)
    flavours = model.metadata.flavors
    for library in _VERSIONS.keys() & flavours.keys():
        saved = flavours[library].get(_VERSIONS[library])
        # A booster's own file is meant to outlast its version. Any other file here is a pickle, or like one.
        own_file = str(flavours[library].get("data")).endswith((".xgb", ".json", ".ubj", ".lgb"))
        if saved not in (None, import_module(library).__version__) and not own_file:
            request.declared.saved_with.append(f"{library.replace('sklearn', 'scikit-learn')} {saved}")

    def as_its_author(rows: Any) -> Output:
        return output_of(model.predict(rows))

    example = model.input_example
    if flavours["python_function"]["loader_module"] not in _ESTIMATORS:
        with suppress(Exception):  # it is of another flavour than a class of one's own
            request.declared.family = of_estimator(model.unwrap_python_model())
        predict = _python_model(model, request, declared)
        _try_example(example, as_its_author, predict, request)
        return predict
    # For a classifier, pyfunc's `predict` gives labels.
    predict = predictor(raw := model.get_raw_model(), request, declared)
    if hasattr(example, "columns"):
        # An example is saved as JSON, which keeps neither pandas' categories nor None apart from NaN.
        example = example.dropna(subset=list(example.select_dtypes(exclude="number")))
        coded = (name for name in example if request.meant_by(str(name)) in request.declared.levels)
        example = example.astype(dict.fromkeys(coded, "category"))
    own = as_its_author if type(raw).__name__ == "Booster" else method_of(raw, request.times)
    _try_example(example, own, predict, request)
    return predict


def _try_example(
    example: Any, as_its_author: Callable[[Any], Output], ours: Predict, request: LoadRequest
) -> None:
    """MLflow keeps an example's rows without their scores. Those come from feeding it the rows unchanged."""
    try:
        expected = np.asarray(as_its_author(example).values, float).reshape(len(example), -1)
        batch = _as_the_guard_reads(example, request)
    except Exception:  # there is no example, or none that is a table which the model itself can score
        return
    output, declared = ours(batch), request.declared
    assert isinstance(output, Output)
    found = np.asarray(output.values, float).reshape(len(example), -1)
    declared.example_rows = len(example)
    declared.example = {name: [*each.levels[:100]] for name, each in batch.items() if each.levels}
    for row in np.flatnonzero(~np.isclose(found, expected, 1e-4, 1e-4).all(axis=1))[:1]:
        declared.example_differs = (
            f"For row {row + 1} it gives {expected[row].round(4).tolist()} when it is fed that row as it "
            f"is, and {found[row].round(4).tolist()} when it is fed the row in the test set's types."
        )


def _as_the_guard_reads(example: Any, request: LoadRequest) -> Batch:
    import pandas as pd

    rows = example if hasattr(example, "columns") else pd.DataFrame(example, columns=list(request.inputs))
    given = {request.meant_by(str(name)): rows[name].astype(object) for name in rows}
    batch = {}
    for name in request.declared.reads or request.inputs:
        if request.inputs[name]:
            places, levels = pd.factorize(given[name].map(label, na_action="ignore"))
            batch[name] = Column(places, list(levels))
        else:
            batch[name] = Column(pd.to_numeric(given[name]).to_numpy(float))
    return batch


def _python_model(model: Any, request: LoadRequest, declared: Sequence[str]) -> Predict:
    schema = model.metadata.get_input_schema()
    by_column = schema is not None and not schema.is_tensor_spec()
    names = request.named(declared) or request.unnamed(len(schema.inputs) if by_column else None)

    def predict(batch: Batch) -> Output:
        rows = frame([batch[name].as_given() for name in names], declared or names)
        if schema is not None and not by_column:
            return output_of(model.predict(rows.to_numpy(schema.inputs[0].type)))
        # MLflow will not narrow a float to the signature's type. It will refuse one that does not fit.
        for header, column in zip(list(rows), schema.inputs if by_column else (), strict=False):
            if (kind := _NUMBERS.get(getattr(column.type, "name", ""))) and rows[header].dtype == float:
                narrowed = rows[header].fillna(0).astype(kind)
                if kind == "float32" or (narrowed == rows[header]).all():
                    rows[header] = rows[header].astype(kind)
        return output_of(model.predict(rows))

    return predict


FORMAT = Format("mlflow", "an MLflow model's folder", _recognises, _load, needs=("mlflow",))
