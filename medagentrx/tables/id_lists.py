"""A file that lists patients: one id a line, or any table with a column of ids."""

import csv
import re
from contextlib import suppress
from pathlib import Path

from medagentrx.tables.headers import is_named_as_an_id, numbers_patients
from medagentrx.tables.reader import Encoded, Source, open_table
from medagentrx.tables.table import refuse_oversize
from medagentrx.tables.values import ids_of

_NAME = "The file of ids"


def ids_in(source: Source, column: str | None = None) -> list[str]:
    """Those in `column`, in the table's only column, or else in the one that is named as ids are."""
    if (cells := _lines(source)) is None:
        table = open_table(source, _NAME, ())
        named = [*filter(numbers_patients, table.columns), *(n for n in ("row_id", "id") if n in table)]
        if len(table.columns) > 1 and not (column or named):
            raise table.complain("has several columns. Name that of the ids, with `--column`.")
        name = table.columns[0] if len(table.columns) == 1 else column or named[0]
        ids = ids_of(table, name).to_pylist() if table.rows else []
        cells = [name if len(table.columns) == 1 else "id", *ids]
    # A list may have no header, and its first id then stands where the header would.
    is_header = cells and (is_named_as_an_id(cells[0]) or cells[0] == column)
    return cells[1:] if is_header and not re.search("[0-9]", cells[0]) else cells


def _lines(source: Source) -> list[str] | None:
    """Those of a text file with one value a line. No other table of a study has just one column."""
    path, encoding = (
        (source.source, source.encoding) if isinstance(source, Encoded) else (source, "utf-8-sig")
    )
    if isinstance(path, str | Path):
        with suppress(OSError, UnicodeError):
            refuse_oversize(_NAME, size=Path(path).stat().st_size)
            text = re.sub(r"(?m)\Asep=.$|[,;|\t ]+$", "", Path(path).read_text(encoding))
            if not re.search(r"[,;|\t\0]", text):
                return [row[0].strip() for row in csv.reader(text.splitlines()) if row and row[0].strip()]
    return None
