"""A folder with an executable `predict`, in any language: `predict INPUT.parquet OUTPUT.csv`."""

import csv
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from .. import readers
from ..cases import Case, FileColumn
from ..contract import BadOutput, Batch, Format, LoadRequest, Masks, Predict, Unusable
from ..folders import unpacked
from ..marks import mask_from_file
from ..wire import ending


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    if "predict" in files and not files["predict"]:
        raise Unusable("The `predict` in the model's folder is not executable. Run: chmod +x predict")
    return "predict" in files


def _load(content: bytes, request: LoadRequest) -> Predict:
    import pyarrow as pa
    from pyarrow import parquet

    from ..relay import relayed

    folder = unpacked(content)
    given, written, copies = map(folder.with_name, ("input.parquet", "output.csv", "files"))

    def predict(batch: Batch) -> bytes | list[str]:
        # Nothing of the batch before is left, to be read or to be taken for this one's scores.
        shutil.rmtree(copies, ignore_errors=True)
        written.unlink(missing_ok=True)
        files = {name: each.by_row() for name, each in batch.items() if isinstance(each, FileColumn)}
        paths = {
            name: [case and _copied(case, copies / str(place) / str(row)) for row, case in enumerate(cases)]
            for place, (name, cases) in enumerate(files.items())
        }
        columns = {
            name: pa.array(
                paths[name] if name in paths else column.as_given(),
                pa.string() if request.inputs[name] else None,
                from_pandas=True,
            )
            for name, column in batch.items()
        }
        parquet.write_table(pa.table(columns), given)
        try:
            with ExitStack() as stack:
                address = stack.enter_context(relayed(request.chat)) if request.chat else {}
                command = [folder / "predict", given, written]
                status = subprocess.run(command, cwd=folder, env={**os.environ, **address}).returncode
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
        if request.masks:
            return [*_masks(written, folder, files[request.files[0]], request.masks)]
        return _texts(written) if request.texts else written.read_bytes()

    return predict


def _copied(case: Case, folder: Path) -> str:
    """The path of a read-only copy, whose name tells only its row and its format."""
    folder.mkdir(parents=True)
    is_series = len({*case.suffixes}) < len(case.suffixes)
    names = [f"{f'{i:05}' if is_series else readers.STEM}{end}" for i, end in enumerate(case.suffixes)]
    for name, content in zip(names, case.members, strict=True):
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o444)
    return str(folder if is_series else folder / names[0])


def _texts(written: Path) -> list[str]:
    csv.field_size_limit(1 << 30)
    with written.open(newline="", encoding="utf-8-sig", errors="replace") as lines:
        rows = csv.DictReader(lines)
        if "y_pred" not in (rows.fieldnames or ()):
            raise BadOutput("`predict` must write a column `y_pred`, with its output for the case.")
        found = [*rows]
    if any(None in row for row in found):
        raise BadOutput("`predict` wrote an output with a comma and no quotes. Use a library's CSV writer.")
    return [row["y_pred"] or "" for row in found] or [""]


def _masks(written: Path, folder: Path, images: list[Case | None], masks: Masks) -> Iterator[str]:
    with written.open(newline="", encoding="utf-8-sig", errors="replace") as lines:
        names = [row.get("y_pred") for row in csv.DictReader(lines)]
    if len(names) != len(images) or not all(names):
        raise BadOutput(
            f"`predict` must write a column `y_pred`, with the path of a mask for each of {len(images)} rows."
        )
    for name, image in zip(names, images, strict=True):
        places = [place for start in (written.parent, folder) if (place := start / str(name)).is_file()]
        if image is None or not places:
            raise BadOutput(f"The mask {name!r:.200} that `predict` names does not exist, or has no image.")
        try:
            mask = readers.read_mask([places[0].read_bytes()])
        except readers.Unreadable as error:
            raise BadOutput(f"The mask {name!r:.200} {error.args[0]}") from None
        yield mask_from_file(mask, image, masks)


# Each patient who is scored alone starts the program again.
FORMAT = Format(
    "program", "a folder with an executable `predict`", _recognises, _load, (), alone=4, takes_files="cleaned"
)
