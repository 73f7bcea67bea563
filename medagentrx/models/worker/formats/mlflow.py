"""An MLflow model's folder. It runs with the guard's libraries: its own requirements are not installed."""

from collections.abc import Mapping
from typing import Any

from ..contract import Batch, Format, Output, Predict, Request
from ..estimators import predictor
from ..folders import unpacked
from ..frames import frame, output_of

_ESTIMATORS = ("mlflow.sklearn", "mlflow.xgboost", "mlflow.lightgbm")
_NUMBERS = {"float": "float32", "integer": "int32", "long": "int64", "boolean": "bool"}


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return "MLmodel" in files and "predict" not in files


def _load(content: bytes, request: Request) -> Predict:
    from mlflow import pyfunc

    model: Any = pyfunc.load_model(str(unpacked(content)), suppress_warnings=True)
    schema = model.metadata.get_input_schema()
    by_column = schema is not None and not schema.is_tensor_spec()
    declared = schema.input_names() if by_column and schema.has_input_names() else []
    names = request.named(declared)
    if model.metadata.flavors["python_function"]["loader_module"] in _ESTIMATORS:
        # For a classifier, pyfunc's `predict` gives labels.
        return predictor(model.get_raw_model(), request, declared)
    names = names or request.unnamed(len(schema.inputs) if by_column else None)

    def predict(batch: Batch) -> Output:
        rows = frame(batch, names, declared or names)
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
