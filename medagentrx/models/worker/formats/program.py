"""A folder with an executable `predict`, in any language: `predict INPUT.parquet OUTPUT.csv`."""

import subprocess
from collections.abc import Mapping

from ..contract import BadOutput, Batch, Format, LoadRequest, Predict, Unusable
from ..folders import unpacked
from ..wire import ending


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    if "predict" in files and not files["predict"]:
        raise Unusable("The `predict` in the model's folder is not executable. Run: chmod +x predict")
    return "predict" in files


def _load(content: bytes, request: LoadRequest) -> Predict:
    import pyarrow as pa
    from pyarrow import parquet

    folder = unpacked(content)
    given, written = folder.with_name("input.parquet"), folder.with_name("output.csv")

    def predict(batch: Batch) -> bytes:
        columns = {
            name: pa.array(column.as_given(), pa.string() if request.inputs[name] else None, from_pandas=True)
            for name, column in batch.items()
        }
        parquet.write_table(pa.table(columns), given)
        try:
            status = subprocess.run([folder / "predict", given, written], cwd=folder).returncode
        except OSError as error:
            raise Unusable(
                f"`predict` cannot be started ({error.strerror}). Begin it with a line such as "
                "`#!/usr/bin/env python3` that names an installed program, and use Unix line endings."
            ) from None
        if status:
            raise Unusable(f"`predict` {ending(status)}.")
        if not written.is_file():
            raise BadOutput(
                "`predict` wrote no scores. Write them as CSV to the path that is its second argument."
            )
        return written.read_bytes()

    return predict


# Each patient who is scored alone starts the program again.
FORMAT = Format("program", "a folder with an executable `predict`", _recognises, _load, needs=(), alone=4)
