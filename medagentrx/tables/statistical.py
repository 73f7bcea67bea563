"""The files of SAS, SPSS and Stata."""

import io
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError, missing_extra
from medagentrx.tables import limits
from medagentrx.tables.stored_dates import as_dates
from medagentrx.tables.table import Table, loose, refuse_oversize

_READERS = {
    "read_sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "read_xport": rb"HEADER RECORD\*{7}LIB",
    "read_sav": rb"\$FL[23]",
    "read_dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
}
"""Each of pyreadstat's readers, and how its files begin."""
_CATALOG = bytes(12) + bytes.fromhex("c2ea8163b31411cfbd92080009c7318c181f1011")
_MEMBER = rb"HEADER RECORD\*{7}MEMB(ER|V8)"
_RECORD = 80


def reader_for(data: bytes) -> str | None:
    """The name of the reader for a file that begins so, if it is one of these."""
    return next((reader for reader, start in _READERS.items() if re.match(start, data)), None)


def with_catalog(data: bytes, path: Path) -> bytes:
    """A file's bytes and then, for SAS, those of the catalog beside it that holds its value labels.

    As one run of bytes the two are hashed, sent and kept together, so a later reading cannot differ.
    """
    if reader_for(data) not in ("read_sas7bdat", "read_xport") or _CATALOG in data:
        return data
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if (catalog := next(filter(Path.is_file, beside), None)) is None:
        return data
    refuse_oversize(str(catalog), size=catalog.stat().st_size)
    if not (labels := catalog.read_bytes()).startswith(_CATALOG):
        raise InputError(f"{catalog} is no SAS catalog. Write it again or, to read the codes, move it away.")
    return data + labels


def _require_one_member(data: bytes, name: str) -> None:
    """A transport file states no length, so the reader would take a second data set for more rows."""
    if len(data) % _RECORD:
        raise InputError(f"{name} is not a whole SAS transport file. Write it again.")
    if (count := sum(found.start() % _RECORD == 0 for found in re.finditer(_MEMBER, data))) > 1:
        raise InputError(
            f"{name} is a SAS transport file with {count} members. Export the one data set that is meant."
        )


def _formats(pyreadstat: ModuleType, catalog: bytes, name: str, encoding: str | None) -> dict[str, Any]:
    """The value labels of each format in a SAS catalog."""
    try:
        found = pyreadstat.read_sas7bcat(io.BytesIO(catalog), encoding=encoding)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise InputError(
            f"{name} has a catalog of formats beside it that cannot be read ({error!s:.200}). Write that "
            "again or, to read the codes without their labels, move it away."
        ) from error
    return {_bare(shown): labels for shown, labels in found.items()}


def _bare(shown: str) -> str:
    """A SAS format's name, without the width that a column may give it."""
    return shown.upper().rstrip("0123456789.")


def read_with(reader: str, stored: bytes, name: str, encoding: str | None) -> Table:
    """The table in a file's bytes. `name` is what messages call it."""
    try:
        import pyreadstat
    except ImportError:
        raise missing_extra(f"{name} is a file of SAS, SPSS or Stata. Reading it", "stats") from None
    data, mark, catalog = stored.partition(_CATALOG)
    if reader == "read_xport":
        _require_one_member(data, name)
    read = getattr(pyreadstat, reader)
    try:
        about = read(io.BytesIO(data), metadataonly=True, encoding=encoding)[1]
        width = sum(max(each or 0, 8) for each in about.variable_storage_width.values()) or 1
        refuse_oversize(name, about.number_rows or 0, (about.number_rows or 0) * width)
        # A file need not state its rows, so stop at the first one too many.
        most = min(limits.ROWS.current(), limits.TABLE_BYTES.current() // width) + 1
        # pyreadstat knows few of the formats for dates, and wraps a duration at 24 hours.
        frame, about = read(
            io.BytesIO(data), encoding=encoding, row_limit=most, disable_datetime_conversion=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} cannot be read ({error!s:.200}). Write it again or, if its text is at fault, name "
            "its encoding with `--encoding`."
        ) from error
    refuse_oversize(name, len(frame), len(frame) * width)
    shown = {header: (each or "") for header, each in about.original_variable_types.items()}
    labels = about.variable_value_labels
    if mark:
        formats = _formats(pyreadstat, mark + catalog, name, encoding)
        labels = {header: formats.get(_bare(each), {}) for header, each in shown.items()}

    @cache
    def as_stored(place: int) -> pa.Array:
        header = frame.columns[place]
        column = pa.array(frame.iloc[:, place].tolist(), from_pandas=True)
        if about.readstat_variable_types.get(header) == "float" and pa.types.is_floating(column.type):
            column = column.cast(pa.float32())
        return as_dates(column, reader, shown.get(header, ""))

    def labelled(place: int) -> pa.Array | None:
        return _labelled(as_stored(place), labels.get(frame.columns[place], {}), frame.columns[place])

    def load(place: int) -> pa.ChunkedArray:
        return pa.chunked_array([as_stored(place) if (found := labelled(place)) is None else found])

    def codes(place: int) -> pa.Array | None:
        numbers = labels.get(frame.columns[place]) and not pa.types.is_string(as_stored(place).type)
        return as_stored(place) if numbers and labelled(place) is not None else None

    return Table(name, list(frame.columns), len(frame), load, stored, codes=codes)


def _labelled(column: pa.Array, labels: Mapping[Any, str], header: str) -> pa.Array | None:
    """A factor's levels in place of its codes, as a CSV file would have them. A `y_true` of 0 and 1 stays."""
    held = pc.unique(column).drop_null() if labels else None
    if held is None or not set(codes := held.to_pylist()) <= labels.keys():
        return None
    if loose(header) == "ytrue" and set(codes) <= {0, 1}:
        return None
    return pa.array([labels[code] for code in codes], pa.string()).take(pc.index_in(column, value_set=held))
