"""One frame, as each of the usual writers saves it."""

import csv
import gzip

import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat

from tests.support import run


def _text(**options):
    return lambda frame, path: frame.to_csv(path, **{"index": False} | options)


def _as_r(frame, path):
    """`write.table`: spaces, quotes, NA, and row names with no header."""
    frame = frame.set_axis([str(i + 1) for i in range(len(frame))])
    frame.to_csv(path, sep=" ", quoting=csv.QUOTE_NONNUMERIC, index_label=False, na_rep="NA")


def _as_psql(frame, path):
    rows = [list(frame.columns), *frame.astype(object).where(frame.notna(), "").to_numpy().tolist()]
    lines = [" " + " | ".join(f"{cell!s:<8}" for cell in row) for row in rows]
    lines.insert(1, "+".join(["-" * 10] * frame.shape[1]))
    path.write_text("\n".join([*lines, f"({len(frame)} rows)", "", ""]))


def _as_sqlcmd(frame, path):
    header, rows = frame.to_csv(index=False, na_rep="NULL").split("\n", 1)
    rule = ",".join("-" * len(name) for name in frame.columns)
    path.write_text(f"{header}\n{rule}\n{rows}\n({len(frame)} rows affected)\n")


def _in_parts(write, suffix):
    def save(frame, path):
        path.mkdir()
        (path / "_SUCCESS").touch()
        for number, part in enumerate((frame[:7], frame[7:7], frame[7:])):
            write(part.reset_index(drop=True), path / f"part-{number}{suffix}")

    return save


def _workbook(frame, path):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


def _polars(frame):
    return pl.from_arrow(pa.Table.from_pandas(frame, preserve_index=False))


WRITERS = {
    "csv": _text(),
    "csv with an index": _text(index=True),
    "semicolons": _text(sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
    "tabs": _text(sep="\t", na_rep="\\N"),
    "bars": _text(sep="|", na_rep="."),
    "spaces": _text(sep=" "),
    "aligned": lambda frame, path: path.write_text(frame.to_string(index=False, float_format=repr_of)),
    "R": _as_r,
    "psql": _as_psql,
    "sqlcmd": _as_sqlcmd,
    "gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv(index=False).encode())),
    "polars csv": lambda frame, path: _polars(frame).write_csv(path),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "polars parquet": lambda frame, path: _polars(frame).write_parquet(path),
    "parquet parts": _in_parts(lambda frame, path: frame.to_parquet(path), ""),
    "csv parts": _in_parts(_text(), ".csv"),
    "feather": lambda frame, path: frame.to_feather(path),
    "polars feather": lambda frame, path: _polars(frame).write_ipc(path, compression="zstd"),
    "excel": _workbook,
    "stata": lambda frame, path: frame.to_stata(path, write_index=False),
    "stata 118": lambda frame, path: pyreadstat.write_dta(frame, str(path)),
    "spss": lambda frame, path: pyreadstat.write_sav(frame, str(path), row_compress=True),
    "sas": lambda frame, path: pyreadstat.write_sas7bdat(frame, str(path)),
    "sas transport": lambda frame, path: pyreadstat.write_xport(frame, str(path)),
}
IN_MEMORY = {"frame": lambda frame: frame, "arrow": pa.Table.from_pandas, "polars": _polars}


def repr_of(number):
    return repr(float(number))


def saved(frame, how, path):
    if how in IN_MEMORY:
        return IN_MEMORY[how](frame)
    WRITERS[how](frame, path)
    return path


def init(folder, table, *options):
    """`table` is a frame, which is saved as CSV, or a path. The study goes in `folder / "study"`."""
    if isinstance(table, pd.DataFrame):
        table = saved(table, "csv", folder / "cohort.csv")
    return run("init", table, "--out", folder / "study", *options)
