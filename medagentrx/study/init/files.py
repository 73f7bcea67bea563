"""The columns of files at `init`."""

from dataclasses import replace

from medagentrx.errors import InputError
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.task import Task
from medagentrx.store.files import file_columns, pin_files, require_whole, roots_of
from medagentrx.study.init.choices import Columns
from medagentrx.tables.files import FileSpec
from medagentrx.tables.table import Table


def pinned_files(table: Table, task: Task, columns: Columns, hidden: Hidden) -> tuple[FileSpec, Columns]:
    """Pin the table's files. Gives the plan's `files`, and the choices that go with them."""
    spec = FileSpec(columns.files)
    if not (names := file_columns(spec, task)):
        return spec, columns
    if not spec.columns:
        raise InputError(f"The task {task.name} needs images. Name their column with `--files`.")
    own = {table.header(name) for name in spec.columns}
    if secret := own & {table.header(name) for name in ("row_id", *task.outcome_columns)}:
        raise table.complain(
            f"cannot give a model `{secret.pop()}`, an id or a label. Name another column with `--files` or, "
            "if the paths are the only ids, say `--number-rows`."
        )
    # Files are told apart by what they show, and not as ids are.
    ids = tuple(name for name in columns.forbid_overlap_on if table.header(name) not in own)
    spec = replace(spec, roots=roots_of(table, names), in_manifest=ids != columns.forbid_overlap_on)
    pin_files(table, spec, task, (*hidden, *spec.roots), confined=False)
    require_whole(table, spec, task)
    lacking = tuple(
        name for name in spec.columns if table.header(name) not in map(table.header, columns.inputs)
    )
    return spec, replace(
        columns,
        forbid_overlap_on=ids,
        types={**columns.types, **dict.fromkeys(spec.columns, "code")},
        inputs=(*lacking, *columns.inputs) if columns.inputs else (),
    )
