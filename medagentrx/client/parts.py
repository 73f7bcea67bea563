"""Tables and metadata as the parts of a request."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from medagentrx.custody.submission import Validation
from medagentrx.errors import InputError
from medagentrx.tables.reader import Source, Upload, read_table
from medagentrx.tables.table import Table, plain, refuse_oversize

Parts: TypeAlias = dict[str, tuple[str, bytes, str]]


def file_part(name: str, data: bytes) -> Parts:
    """Bytes as a file in a multipart form."""
    return {name: (name, data, "application/octet-stream")}


def json_part(name: str, value: Any) -> Parts:
    """A value as a JSON file in a multipart form."""
    return {name: (name, json.dumps(value, ensure_ascii=False).encode(), "application/json")}


def digest(parts: Parts) -> str:
    """A SHA-256 of all the parts. The order of an object's keys does not count."""
    whole = hashlib.sha256()
    for name, data, kind in sorted(parts.values()):
        if kind == "application/json":
            data = json.dumps(json.loads(data), sort_keys=True).encode()
        whole.update(f"{name} {len(data)}\n".encode())
        whole.update(data)
    return whole.hexdigest()


def tables(candidate: Source | None, manifest: Source | None, validation: Validation | None) -> Parts:
    """The form's parts for a submission's tables, leaving out those that were not given."""
    parts = {} if candidate is None else file_part("candidate", _packed(candidate, "candidate"))
    if manifest is not None:
        parts |= file_part("manifest", _packed(manifest, "manifest"))
    if validation is None:
        return parts
    if not isinstance(validation, Validation):
        raise InputError("`validation` must be a `Validation(candidate=..., previous=...)`.")
    for role, source in vars(validation).items():
        if source is not None or role != "anchor":
            parts |= file_part(f"validation_{role}", _packed(source, f"validation {role} table"))
    return parts


def _packed(source: Source, role: str) -> bytes:
    """A file goes as its own bytes, so that `predictions_sha256` holds. All else goes as Parquet."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source) and os.access(source, os.R_OK):  # noqa: PTH113
        refuse_oversize(f"The {role} ({source})", size=Path(source).stat().st_size)
        return Path(source).read_bytes()
    if isinstance(source, Upload):
        return source.data
    table, sink = read_table(source, role), pa.BufferOutputStream()
    columns = pa.table([_column(table, place) for place in range(len(table.headers))], table.headers)
    try:
        pq.write_table(columns, sink, compression="none", use_dictionary=False, write_statistics=False)
    except pa.ArrowException as error:
        raise table.complain(f"cannot be sent ({error!s:.200}). Keep plain numbers and text.") from error
    return bytes(sink.getvalue().to_pybytes())


def _column(table: Table, place: int) -> pa.Array:
    """A column that nothing can use goes empty: as with `Guard`, it matters only if the plan reads it."""
    try:
        column = table.at(place)
        if not pa.types.is_nested(column.type):
            return column
    except InputError:
        if plain(table.headers[place]).startswith(("row_id", "y_score")):
            raise
    return pa.nulls(table.rows, pa.list_(pa.float64()))
