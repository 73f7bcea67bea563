"""Finding the id, the labels and the scores in a hospital's table, and asking where that is unclear."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.outcomes.task import Task
from medagentrx.plan.loader import event_column
from medagentrx.study.init.choices import Ask, Columns
from medagentrx.tables import meds
from medagentrx.tables.events import CDISC_CENSORING, recode_events
from medagentrx.tables.table import ROW_NAMES, Table, loose, plain
from medagentrx.tables.values import ids_of, refuse_rows

USUAL_IDS = ("id", "rowid", "record_id", "encounter_id", "visit_id", "case_id", "patient_id", "pid")
NUMBERED = "(row numbers)"
_MADE = (NUMBERED, meds.ROW_ID)

_RESULTS = ("y_score", "y_pred")
_ROLES = {
    "row_id": "each row's id",
    "y_true": "the label",
    "y_score": "the current model's score",
    "y_pred": "the current model's output",
    "time": "the follow-up time",
    "event": "how follow-up ended",
}
_UNIT = "(time|days?|weeks?|months?|years?|yrs?|duration)"
_FOLLOW_UP = re.compile(
    rf"(fu|f|d|follow(ed)?up|surv(ival)?|os|pfs|rfs|dfs|efs|event|censor(ing)?|obs(ervation)?){_UNIT}+|"
    rf"{_UNIT}+(to(event|death|outcome|censor(ing)?|last.*)|(of)?follow(ed)?up|fu|os|pfs|rfs|dfs)|"
    rf"(overall)?survival{_UNIT}?|time{_UNIT}?|followup|duration|tte"
)


def usual_names(task: Task) -> dict[str, tuple[str, ...]]:
    """The columns that `init` looks for under other names too."""
    return {"row_id": USUAL_IDS, **task.usual_names}


def is_status(column: str) -> bool:
    """Whether a column is named as the one beside a follow-up time is."""
    return bool(re.search("event|status|cens", loose(column)))


def is_follow_up(column: str) -> bool:
    """Whether a column is named as a time under follow-up is."""
    return bool(_FOLLOW_UP.fullmatch(loose(column)))


def _asked(table: Table, role: str, ask: Ask) -> str:
    ways, flags = "", f"Name it with --{role.replace('_', '-')}"
    if role == "row_id":
        unnamed = ROW_NAMES in table
        ways = " Or answer `number` to number the rows" + ", or `names` to use the row names" * unnamed + "."
        flags += (
            ", or number the rows with --number-rows" + ", or use the row names with --row-names" * unnamed
        )
    answer = ask(f"Which column holds {_ROLES[role]}? One of: {', '.join(table.columns)}.{ways}")
    if not answer:
        raise InputError(f"Cannot tell which column holds {_ROLES[role]}. {flags}.")
    offered = {"number": NUMBERED, "names": ROW_NAMES} if role == "row_id" and answer not in table else {}
    return offered.get(answer, answer)


def name_columns(table: Table, task: Task, columns: Columns, ask: Ask, *, scored: bool) -> dict[str, str]:
    """Have the table answer to the task's names. Gives its own name for each that may have another."""
    wanted = {role: usual for role, usual in usual_names(task).items() if scored or role not in _RESULTS}
    names: dict[str, str] = {}
    for role in (role for role, given in columns.named.items() if given and role not in wanted):
        raise InputError(
            f"`--{role.replace('_', '-')}` has no meaning here. Under the task {task.name} the columns are "
            f"{', '.join((*task.outcome_columns, *task.given_columns)):.300}. Leave it out, or set `--task`."
        )
    for role, others in wanted.items():
        given = NUMBERED if role == "row_id" and columns.number_rows else columns.named.get(role)
        if given is None and role not in table:
            usual = [name for name in table.columns if loose(name) in map(loose, others)]
            usual = usual or meds.names_for(table, role)
            given = usual[0] if len(usual) == 1 else _asked(table, role, ask)
        names[role] = given or role
        if given == ROW_NAMES and ROW_NAMES not in table:
            raise table.complain("has no row names. Number its rows with `--number-rows`.")
        if given not in _MADE:
            table.column(names[role])
    if len({plain(table.header(name)) for name in names.values()}) < len(names):
        count = {2: "two", 3: "three", 4: "four"}[len(names)]
        raise table.complain(
            f"needs {count} different columns for the id, the label and the score. Name them."
        )
    table.alias({role: name for role, name in names.items() if name not in _MADE})
    if names["row_id"] == meds.ROW_ID:
        table.replace("row_id", meds.row_ids(table))
    if names["row_id"] == NUMBERED:
        if "row_id" in table:
            raise table.complain(
                "has a column `row_id` already. Rename it, so that the rows can be numbered."
            )
        table.replace("row_id", pa.array(np.arange(1, table.rows + 1)))
    _refuse_repeats(table)
    return names


def name_event(table: Table, task: Task, label: str | None) -> str | None:
    """Have the table hold 1 for the event. Gives the event's label, if it is not the usual one."""
    column = event_column(task)
    if label is None and column == "event" and loose(table.header(column)) == CDISC_CENSORING:
        label = "0"
    if label is None:
        return None
    if column is None:
        raise InputError(f"`--event-label` has no meaning when the task is {task.name}. Leave it out.")
    if label == "0" and loose(table.header(column)) == loose(column):
        raise table.complain(
            f"has 0 for the event in `{column}`, where every later table would be read with 1 for it. "
            "Give the column another name, or recode it."
        )
    recode_events(table, column, label)
    return label


def _refuse_repeats(table: Table) -> None:
    ids = ids_of(table)
    fix = (
        "If it names patients who have several rows, use `--number-rows --cluster-by "
        f"{table.header('row_id')}`. Otherwise give each row its own id."
    )
    repeats = np.asarray(pc.index_in(ids, value_set=ids)) != np.arange(len(ids))
    refuse_rows(table, "row_id", repeats, "repeats an earlier one", fix)


def confirm_no_censoring(table: Table, time: str, ask: Ask) -> None:
    """Raise unless the custodian says that every patient's outcome is known, though there is a `time`."""
    label = table.header("y_true")
    question = f"Is `{label}` an event that patients were followed for, with `{time}` as the follow-up time?"
    if ask(f"{question} Answer yes or no.").casefold() not in ("n", "no"):
        raise InputError(
            f"{question} Then a 0 may only mean that follow-up ended: use `--task survival --time {time} "
            f"--event {label} --horizon H`. If every patient's outcome is known, say `--task binary`."
        )
