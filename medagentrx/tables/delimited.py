"""Text as spreadsheets, databases, R and pandas save it. Every cell is read as text: inference loses ids."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from medagentrx.errors import InputError
from medagentrx.tables import limits
from medagentrx.tables.table import COMMENT, Table, loose, may_hold, refuse_oversize

_DELIMITERS = ",;\t|"
_RULE_OR_COUNT = re.compile(r"[-+| ]*|\([0-9]+ rows?( affected)?\)")
"""What a database's client prints between and below the rows."""
_UNDERLINE = re.compile(r"-+([,;\t| ]-+)*\s*")
"""What sqlcmd prints below the header: as many cells as a row has."""
_LINES_SEARCHED = 50
_MAX_LINE_BYTES = 1 << 20
_MAX_COLUMNS = 20_000
_BYTES_A_CELL = 4
"""What even an empty cell takes once it is read."""


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    ends_at: int


def _not_text(name: str) -> InputError:
    return InputError(
        f"{name} is neither UTF-8 text nor a table of a known format. Name its encoding, as in "
        "`--encoding windows-1252` or `--encoding utf-16`, or save it as `CSV UTF-8` or as Parquet."
    )


def _not_csv(name: str) -> InputError:
    return InputError(f"{name} cannot be read as CSV. Close each quote, or save it as Parquet.")


def _refuse_open_quotes(body: bytes, delimiter: str, name: str) -> None:
    """Arrow lets a quote that is never closed swallow the rows after it, leaked patients and all."""
    lines = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="")
    try:
        deque(csv.reader(lines, delimiter=delimiter, strict=True), maxlen=0)
    except csv.Error:
        raise _not_csv(name) from None


def _unquoted(cells: pa.Array) -> pa.Array:
    """Arrow keeps the quotes of a cell that starts with a space, as the second does in `"a", "b"`."""
    return pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1") if may_hold(cells, b'"') else cells


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":  # a leading space is the empty header of pandas' index
        line = re.sub(r"^ (?=\S)", '"" ', line.rstrip())
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _uncommented(cells: list[str], width: int, wanted: set[str]) -> list[str]:
    """A header without the `#` that NumPy puts before it. A column's own name may begin with one too."""
    first = cells[0].strip().removeprefix(COMMENT).strip()
    if cells[0].strip() == COMMENT and len(cells) == width + 1:
        return cells[1:]
    known = loose(first) in wanted or loose(first).startswith(("rowid", "ytrue", "yscore"))
    return [first, *cells[1:]] if known and len(cells) == width else cells


def _find_header(data: bytes, name: str, expected: Collection[str], delimiters: str) -> _Header:
    """The first line that names an expected column or, failing that, that is as wide as the rows below.

    Titles hold spaces too, so spaces part the columns only where nothing else does as well.
    """
    raw = data[: 2 * _MAX_LINE_BYTES].splitlines(keepends=True)
    raw = raw[: min(_LINES_SEARCHED, len(raw) - (len(data) > 2 * _MAX_LINE_BYTES))]
    try:
        lines = [line.decode("utf-8-sig") for line in raw]
    except UnicodeDecodeError:
        raise _not_text(name) from None
    if any("\0" in line for line in lines):
        raise _not_text(name)
    wanted = set(map(loose, expected))
    found = []
    for delimiter in delimiters:
        rows = [_cells(line, delimiter) * (not _RULE_OR_COUNT.fullmatch(line.strip())) for line in lines]
        filled = [place for place, cells in enumerate(rows) if any(cell.strip() for cell in cells)]
        for place in filled:
            last = len(rows[filled[-1]])
            names = _uncommented(rows[place], last, wanted)
            named = not wanted.isdisjoint(map(loose, names))
            count = sum(bool(cell.strip()) for cell in names)
            if delimiter == " " and (count < 2 or abs(last - count) > 1 + len(names) - count):
                continue
            if named or (count > 1 and last - 1 <= min(len(names), 2 * count)):
                below = next((len(rows[later]) for later in filled if later > place), 0)
                # R's write.table gives its row names no header.
                row_names = [""] * (below == last == len(names) + 1 and lines[place].startswith('"'))
                ruled = any(map(_UNDERLINE.fullmatch, lines[place + 1 : place + 2]))
                header = _Header(delimiter, row_names + names, sum(map(len, raw[: place + 1 + ruled])))
                width = count + (not header.names[0].strip())  # row names have no header, but fill a cell
                found.append(((not named, delimiter == " ", place if named else 0, -width, place), header))
                if named or not wanted:
                    break
    if not found:
        raise InputError(
            f"{name} is empty, or has no header of two or more columns in its first {_LINES_SEARCHED} lines. "
            "Name the columns in the first line, separated by commas, semicolons, tabs, bars or spaces."
        )
    return min(found, key=lambda pair: pair[0])[1]


def read_delimited(
    data: bytes, name: str, expected: Collection[str], stored: bytes, delimiters: str = f"{_DELIMITERS} "
) -> Table:
    """`stored` is the file as it was on disk, which differs from `data` if it was packed."""
    header = _find_header(data, name, expected, delimiters)
    if header.delimiter != " ":
        return _read(data, name, header, stored)
    try:
        return _read(data, name, header, stored)
    except InputError:  # runs of spaces line the columns up, and are no empty cells
        data = re.sub(rb'("[^"\n]*")|^ +| +(?=\r?$)|(?<= ) +', rb"\1", data, flags=re.MULTILINE)
        return _read(data, name, _find_header(data, name, expected, " "), stored)


def _read(data: bytes, name: str, header: _Header, stored: bytes) -> Table:
    if len(header.names) > _MAX_COLUMNS:
        raise InputError(f"{name} has over {_MAX_COLUMNS:,} columns. Keep those that the plan uses.")
    if _BYTES_A_CELL * len(data) > limits.TABLE_BYTES.current():
        refuse_oversize(name, size=_BYTES_A_CELL * data.count(header.delimiter.encode()))
    body = pa.py_buffer(data).slice(header.ends_at)
    keys = [str(place) for place in range(len(header.names))]
    ragged: list[int] = []

    def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
        if _RULE_OR_COUNT.fullmatch(row.text.strip(f' "{header.delimiter}')):
            return "skip"
        ragged.append(row.actual_columns)
        return "error"

    options = (
        arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=4 * _MAX_LINE_BYTES),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    batches, rows = [], 0
    try:
        for batch in arrow_csv.open_csv(pa.BufferReader(body), *options) if body.size else ():
            filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in batch.columns)
            batches.append(batch.filter(reduce(pc.or_, filled)))
            rows += batches[-1].num_rows
            refuse_oversize(name, rows)
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:
        if ragged:
            raise InputError(
                f"{name} has a row of {ragged[0]} cells under a header of {len(keys)}. Remove notes below "
                "the table, quote text that holds the separator, and check that the file is whole."
            ) from None
        try:  # Arrow has one class of error for both faults
            data.decode()
        except UnicodeDecodeError:
            raise _not_text(name) from None
        raise _not_csv(name) from error
    if any(may_hold(column, b"\r\n") for batch in batches for column in batch.columns):
        _refuse_open_quotes(data[header.ends_at :], header.delimiter, name)

    def load(place: int) -> pa.ChunkedArray:
        return pa.chunked_array([_unquoted(batch.column(place)) for batch in batches], pa.string())

    return Table(name, header.names, rows, load, stored, header.delimiter)
