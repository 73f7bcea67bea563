"""The files of SAS, SPSS and Stata."""

import io
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx import limits
from medagentrx.errors import InputError, missing_extra
from medagentrx.tables.table import Table, loose, refuse_oversize

_READERS = {
    "read_sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "read_xport": rb"HEADER RECORD\*{7}LIB",
    "read_sav": rb"\$FL[23]",
    "read_dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
}
"""Each of pyreadstat's readers, and how its files begin."""


def reader_for(data: bytes) -> str | None:
    """The name of the reader for a file that begins so, if it is one of these."""
    return next((reader for reader, start in _READERS.items() if re.match(start, data)), None)


def read_with(reader: str, data: bytes, name: str, encoding: str | None) -> Table:
    """The table in a file's bytes. `name` is what messages call it."""
    try:
        import pyreadstat
    except ImportError:
        raise missing_extra(f"{name} is a file of SAS, SPSS or Stata. Reading it", "stats") from None
    if reader == "read_xport" and len(data) % 80:  # it states no length, but is made of 80-byte records
        raise InputError(f"{name} is not a whole SAS transport file. Write it again.")
    read = getattr(pyreadstat, reader)
    try:
        about = read(io.BytesIO(data), metadataonly=True, encoding=encoding)[1]
        width = sum(max(each or 0, 8) for each in about.variable_storage_width.values()) or 1
        refuse_oversize(name, about.number_rows or 0, (about.number_rows or 0) * width)
        # A file need not state its rows, so stop at the first one too many.
        most = min(limits.ROWS.current(), limits.TABLE_BYTES.current() // width) + 1
        frame, about = read(io.BytesIO(data), encoding=encoding, row_limit=most)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} cannot be read ({error!s:.200}). Write it again or, if its text is at fault, name "
            "its encoding with `--encoding`."
        ) from error
    refuse_oversize(name, len(frame), len(frame) * width)

    def load(place: int) -> pa.ChunkedArray:
        header = frame.columns[place]
        column = pa.chunked_array([pa.array(frame.iloc[:, place].tolist(), from_pandas=True)])
        if about.readstat_variable_types.get(header) == "float" and pa.types.is_floating(column.type):
            column = column.cast(pa.float32())
        return _labelled(column, about.variable_value_labels.get(header, {}), header)

    return Table(name, list(frame.columns), len(frame), load, data)


def _labelled(column: pa.ChunkedArray, labels: Mapping[Any, str], header: str) -> pa.ChunkedArray:
    """A factor's levels in place of its codes, as a CSV file would have them. A `y_true` of 0 and 1 stays."""
    held = pc.unique(column).drop_null() if labels else None
    if held is None or not set(codes := held.to_pylist()) <= labels.keys():
        return column
    if loose(header) == "ytrue" and set(codes) <= {0, 1}:
        return column
    return pa.array([labels[code] for code in codes], pa.string()).take(pc.index_in(column, value_set=held))
