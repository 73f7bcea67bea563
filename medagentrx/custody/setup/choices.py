"""What the custodian tells `init`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from medagentrx.data.task import Task
from medagentrx.data.tasks.binary import BINARY
from medagentrx.models import Model
from medagentrx.tables.types import ColumnType

ALPHA, USUAL_MAX_GAIN = 0.025, 0.05

Ask: TypeAlias = Callable[[str], str]
"""Puts a question to the custodian. The answer is empty where nobody is there."""


@dataclass(frozen=True)
class Columns:
    """`named` gives the table's own name for a column of the task's."""

    named: Mapping[str, str | None] = field(default_factory=dict)
    subgroups: tuple[str, ...] = ()
    cluster_by: str | None = None
    forbid_overlap_on: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    weight_by: str | None = None
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    event_label: str | None = None
    number_rows: bool = False
    inputs: tuple[str, ...] = ()
    current_inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choices:
    """`task_given` is false where the task is only the default, so that `init` may question it."""

    columns: Columns = field(default_factory=Columns)
    task: Task = BINARY
    task_given: bool = True
    reuse: str = "auto"
    looks: int = 20
    max_updates: int = 1
    margin: float | None = None
    plan_id: str = "PLAN-1"
    seed: int | None = None
    signing_key: Path | None = None
    current_model: Model | None = None
    max_gain: float | None = None
    superiority: bool = False
