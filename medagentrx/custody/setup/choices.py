"""What the custodian tells `init`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from medagentrx.data.task import Task
from medagentrx.data.tasks.binary import BINARY
from medagentrx.errors import InputError
from medagentrx.models import Model
from medagentrx.tables.types import ColumnType

ALPHA, USUAL_MAX_GAIN = 0.025, 0.05
_USUAL_LOOKS, _YEARS = 20, 10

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
    sites: bool = False
    """Whether `cluster_by` names sites, with one row a patient."""


@dataclass(frozen=True)
class Choices:
    """`task_given` is false where the task is only the default, so that `init` may question it."""

    columns: Columns = field(default_factory=Columns)
    task: Task = BINARY
    task_given: bool = True
    reuse: str = "auto"
    looks: int | None = None
    max_updates: int | None = None
    margin: float | None = None
    plan_id: str = "PLAN-1"
    seed: int | None = None
    signing_key: Path | None = None
    current_model: Model | None = None
    max_gain: float | None = None
    superiority: bool = False
    seal: float | None = None
    accrue_to: int | None = None
    checks_a_year: int | None = None
    approvers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.seal is not None and not 0.05 <= self.seal <= 0.95:
            raise InputError(f"`--seal` is {self.seal}. Give a share from 0.05 to 0.95, such as 0.8.")
        if self.reuse == "adjusted" and self.must_seal:
            raise InputError(
                "`--seal`, `--accrue-to` and `--checks-a-year` seal a release set, and `--reuse adjusted` "
                "seals none. Leave `--reuse` out."
            )

    @property
    def must_seal(self) -> bool:
        """Whether a release set was asked for, or something that needs one."""
        return bool(self.reuse == "sealed" or self.seal or self.accrue_to or self.checks_a_year)

    @property
    def shares(self) -> int:
        """How many formal checks share alpha."""
        return self.checks_a_year or self.max_updates or 1

    @property
    def look_budget(self) -> int:
        """The looks of the plan's whole life."""
        return self.looks or _USUAL_LOOKS * (_YEARS * self.checks_a_year if self.checks_a_year else 1)

    @property
    def check_budget(self) -> int:
        """The evaluations of a release set. There are spare ones, since alpha is what limits checks."""
        return 2 * self.shares * (_YEARS if self.checks_a_year else 1)
