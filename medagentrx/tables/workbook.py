"""Excel's .xlsx and .xls. The sheet becomes text, so titles and empty rows are met as in a CSV file."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from xml.etree import ElementTree

from medagentrx.errors import InputError, missing_extra
from medagentrx.tables.table import loose, refuse_oversize

_ZIP = b"PK\x03\x04"
SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0")

_BYTES_A_CELL = 32
"""What the reader sets aside for each cell between the first and the last, filled or not."""
_ROWS_SEARCHED = 50
_EXACT = 1e15
"""Excel keeps 15 digits."""
_FORMULA = re.compile(
    rb"<(?:\w+:)?c(?P<about>\s[^<>]*)?>\s*<(?:\w+:)?f\b[^<>]*(?:/>|(?<!/)>[^<]*</[^<>]*>)"
    rb"\s*(?:<(?:\w+:)?v\b[^<>]*>(?P<value>[^<]*))?"
)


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


def _require_values(data: bytes, sheet: str, name: str) -> None:
    """A program that writes a formula does not work it out. It stores nothing, or 0, until Excel has."""
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        about, links = book.read("xl/workbook.xml"), book.read("xl/_rels/workbook.xml.rels")
        listed = next(
            each
            for each in ElementTree.fromstring(about).iterfind(".//{*}sheet")
            if each.get("name") == sheet
        )
        link = next(value for key, value in listed.items() if key.endswith("}id"))
        target = next(
            each.attrib["Target"] for each in ElementTree.fromstring(links) if each.get("Id") == link
        )
        cells = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
    formulas = [
        (found["about"] or b"", (found["value"] or b"").strip()) for found in _FORMULA.finditer(cells)
    ]
    # Text may be empty, as `IF(A2>0, A2, "")` gives.
    unset = [cell for cell, value in formulas if not value and not re.search(rb"""t=["']str""", cell)]
    if re.search(rb"""fullCalcOnLoad=["'](1|true)""", about) and all(value == b"0" for _, value in formulas):
        unset = [cell for cell, _ in formulas]
    if unset:
        first = b"".join(re.findall(rb"""\sr=["'](\w{1,12})""", unset[0])).decode()
        raise InputError(
            f"{name} has formulas with no stored value, in {len(unset):,} cells, first {first}. "
            "Open it in a spreadsheet program and save it again, which works them out."
        )


def _runs_on(last: Sequence[object], first: Sequence[object]) -> bool:
    """Whether another sheet's first row could follow a table's last: a number under a number, and so on."""

    def kind(cell: object) -> tuple[bool, bool]:
        return isinstance(cell, str), bool(re.search("[0-9]", str(cell)))

    pairs = [(a, b) for a, b in zip(last, first, strict=False) if a != "" and b != ""]
    alike = sum(kind(a) == kind(b) for a, b in pairs)
    return len(first) <= len(last) and 2 * alike > len(last) and 4 * alike > 3 * len(pairs)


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
    if data.startswith(_ZIP):
        try:
            _require_values(data, found[0].name, name)
        except (KeyError, StopIteration, ElementTree.ParseError) as error:
            raise InputError(f"{name} is not a whole workbook ({error!s:.200}). Save it again.") from error
    text, rows = io.StringIO(), found[0].to_python()
    for other in (sheet for sheet in filled if sheet is not found[0]):
        if _runs_on(rows[-1], other.to_python(nrows=1)[0]):
            raise InputError(
                f"{name} has rows that seem to run on to the sheet {other.name!r:.40}. Keep all rows on one "
                "sheet or, if that one holds something else, give it a title."
            )
    csv.writer(text, delimiter="\t").writerows(map(_written, row) for row in rows)
    return text.getvalue().encode()
