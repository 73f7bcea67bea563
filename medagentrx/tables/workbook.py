"""Excel's .xlsx and .xls. The sheet becomes text, so titles and empty rows are met as in a CSV file."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection

from medagentrx.errors import InputError, missing_extra
from medagentrx.tables.table import loose, refuse_oversize

_ZIP = b"PK\x03\x04"
SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0")

_BYTES_A_CELL = 32
"""What the reader sets aside for each cell between the first and the last, filled or not."""
_ROWS_SEARCHED = 50
_EXACT = 1e15
"""Excel keeps 15 digits."""


def _refuse_oversize(data: bytes, name: str) -> None:
    """A sheet is small when it is packed, when its cells are far apart, and when they share their text."""
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        if "xl/workbook.xml" not in book.namelist():
            raise InputError(f"{name} is a zip file, but no .xlsx workbook. Unpack it, or save it as .xlsx.")
        refuse_oversize(name, size=sum(each.file_size for each in book.infolist()))
        shared = b"".join(book.read(n) for n in book.namelist() if n.lower().endswith("sharedstrings.xml"))
        lengths, size = [len(each) for each in re.split(rb"<(?:\w+:)?si[ />]", shared)[1:]], 0
        for sheet in (book.read(each) for each in book.namelist() if "worksheets/" in each):
            # Only a cell with a value counts: formatting may reach to the sheet's last row.
            columns, rows = {b"A"}, 1
            for cell in re.finditer(rb"""\sr=["']([A-Z]{1,3})([0-9]{1,10})["'][^<>]*(?<!/)><(?!/)""", sheet):
                columns.add(cell[1])
                rows = max(rows, int(cell[2]))
            width = max(sum((c - 64) * 26**i for i, c in enumerate(reversed(each))) for each in columns)
            uses = re.finditer(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>([0-9]{1,10})""", sheet)
            size += _BYTES_A_CELL * rows * width + sum(lengths[int(use[1])] for use in uses)
            refuse_oversize(name, rows - _ROWS_SEARCHED, size)


def _written(cell: object) -> object:
    """A number that is too long to be exact is written as Excel shows it, so that no id can be one."""
    if not isinstance(cell, float):
        return cell
    return f"{cell:.16E}" if abs(cell) >= _EXACT else int(cell) if cell.is_integer() else cell


def sheet_as_text(data: bytes, name: str, expected: Collection[str]) -> bytes:
    """The one sheet that holds the table, with tabs between its cells."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise missing_extra(f"{name} is a workbook. Reading it", "excel") from None
    try:
        if data.startswith(_ZIP):
            _refuse_oversize(data, name)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        kinds = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        sheets = [book.get_sheet_by_name(each.name) for each in kinds]
    except (
        calamine.CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        IndexError,
        EOFError,
    ) as error:
        raise InputError(
            f"{name} is not a whole workbook ({error!s:.200}). Save it again, without a password."
        ) from error
    filled, wanted = [sheet for sheet in sheets if sheet.height], set(map(loose, expected))
    named = [
        sheet
        for sheet in filled
        if any(wanted & {loose(str(cell)) for cell in row} for row in sheet.to_python(nrows=_ROWS_SEARCHED))
    ]
    if len(found := named or filled) > 1:
        listed = ", ".join(sheet.name for sheet in found)
        raise InputError(f"{name} has tables on several sheets ({listed:.200}). Keep all rows on one.")
    if not found:
        raise InputError(f"{name} is a workbook whose sheets are all empty. Check that it was saved whole.")
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(map(_written, row) for row in found[0].to_python())
    return text.getvalue().encode()
