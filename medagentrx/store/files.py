"""Pinning the files that a table of the custodian's names, and keeping one image from counting twice."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from medagentrx.models.files import BadFile, pinned, same_grid
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.store.unlocking import key_of, unlocked
from medagentrx.tables.columns import Text
from medagentrx.tables.files import File, FileSpec, is_file
from medagentrx.tables.likeness import copies
from medagentrx.tables.table import Table
from medagentrx.tables.values import blank_rows, refuse_rows, written

_PAIRS_NAMED = 200


def file_columns(spec: FileSpec, task: Task) -> tuple[str, ...]:
    """The inputs that are files and, if those are files too, the references."""
    return (
        *spec.columns,
        *task.outcome_columns * (isinstance(task, GradedTask) and task.references_are_files),
    )


def roots_of(table: Table, columns: Iterable[str]) -> tuple[Path, ...]:
    """The table's folder, and the one that holds all the files that lie outside it."""
    folder = (table.folder or Path.cwd()).resolve()
    cells = (cell for name in columns for cell in written(table, name).drop_null().to_pylist())
    places = {os.path.dirname(os.path.realpath(folder / cell)) for cell in cells if not is_file(cell)}  # noqa: PTH120
    if not (outside := sorted(each for each in places if not Path(each).is_relative_to(folder))):
        return (folder,)
    # Never the whole disk, or a server would read any file.
    tops = dict.fromkeys(Path(each).parts[:2] for each in outside)
    return folder, *(
        Path(os.path.commonpath([e for e in outside if Path(e).parts[:2] == top])) for top in tops
    )


def pin_files(table: Table, spec: FileSpec, task: Task, hidden: Hidden, *, confined: bool) -> None:
    """From now on, read each path in the table as the file that lies there now. Raises `InputError`."""
    for name in (name for name in file_columns(spec, task) if name in table):
        folder = None if confined else table.folder or Path.cwd()
        pin = partial(
            pinned,
            written(table, name).to_pylist(),
            folder=folder,
            spec=spec,
            confined=confined,
            masks=name not in spec.columns,
            hidden=hidden,
        )
        try:
            cells = unlocked(key_of(pin), pin)
        except BadFile as error:
            where = f"`{table.header(name)}`, data row {table.row_number(error.row):,}"
            raise table.complain(f"names a file that cannot be used, in {where}. {error}") from None
        table.respelt[name] = pa.array(cells, pa.large_string())
        table.replace(name, table.respelt[name])


def require_whole(table: Table, spec: FileSpec, task: Task) -> None:
    """Raise `InputError` unless each row has its inputs' files, and each mask the grid of its image."""
    for name in spec.columns:
        refuse_rows(table, name, blank_rows(table, name), "is blank", "Give each case its file.")
    for name in file_columns(spec, task)[len(spec.columns) :]:
        pairs = zip(
            written(table, name).to_pylist(), written(table, spec.columns[0]).to_pylist(), strict=True
        )
        for row, (mask, image) in enumerate(pairs):
            if mask and not same_grid(ours := File.of(mask), theirs := File.of(image)):
                raise table.complain(
                    f"has a mask on another grid than its image, in data row {table.row_number(row):,}: "
                    f"{ours.path} has the shape {ours.shape}, and {theirs.path} {theirs.shape}. Their "
                    "spacing and orientation must agree too. Resample the mask onto the image's grid."
                )


def refuse_copies(table: Table, spec: FileSpec, patients: Text | None) -> None:
    """Raise `InputError` if two rows show the same, unless they are one patient's."""
    for name in spec.columns:
        cells, whose = written(table, name).to_pylist(), None if patients is None else np.asarray(patients)
        if pairs := [(a, b) for a, b in copies(cells, None) if whose is None or whose[a] != whose[b]]:
            raise table.complain(
                f"holds the same image or signal twice in `{table.header(name)}`: "
                f"{_listed(cells, cells, pairs)}. Counted twice, it could be in both sets. Keep one of each "
                "or, if they are one patient's, say so in the column that `--cluster-by` names."
            )


def refuse_shared(table: Table, other: Table, called: str, spec: FileSpec) -> None:
    """Raise `InputError` if the table has a file that shows the same as one of the `other`."""
    for name in (name for name in spec.columns if name in other):
        ours, theirs = (written(each, name).to_pylist() for each in (table, other))
        if pairs := copies(ours, theirs):
            raise table.complain(
                f"holds an image or a signal that the {called} has already, in `{table.header(name)}`: "
                f"{_listed(ours, theirs, pairs)}. Leave those rows out."
            )


def _listed(ours: list[str], theirs: list[str], pairs: list[tuple[int, int]]) -> str:
    named = (f"{File.of(ours[a]).path} is {File.of(theirs[b]).path}" for a, b in pairs[:_PAIRS_NAMED])
    more = len(pairs) - _PAIRS_NAMED
    return "; ".join(named) + f"; and {more:,} more" * (more > 0)
