"""What the custodian tells `init`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.errors import InputError
from medagentrx.models import Model
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.plan.timestamps import Authority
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
    files: tuple[str, ...] = ()
    forbid_overlap_on: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    weight_by: str | None = None
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    missing: tuple[tuple[str, float], ...] = ()
    """Numbers that mean missing, each after its column. With no column, wherever it stands apart."""
    event_label: str | None = None
    number_rows: bool = False
    inputs: tuple[str, ...] = ()
    current_inputs: tuple[str, ...] = ()
    sites: str | None = None
    independent_rows: bool = False
    """The custodian's word that each row is another patient."""
    usual_subgroups: bool = True
    """Whether to add the columns for sex, race or ethnicity, and site to `subgroups`."""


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
    recovery_key: Path | None = None
    authority: Authority | None = None
    scheduler: str | None = None
    current_model: Model | None = None
    max_gain: float | None = None
    superiority: bool = False
    seal: float | None = None
    accrue_to: int | None = None
    checks_a_year: int | None = None
    approvers: Mapping[str, str] = field(default_factory=dict)
    alert_at: tuple[float, ...] = ()
    max_shift: float | None = None
    outputs: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    """The further kinds of change that an agent may submit."""
    grader_source: bytes = b""
    """The rubric or the program, if the grader is the custodian's own."""
    endpoint: EndpointSpec | None = None
    max_tokens: int | None = None
    """The cap on a reply, if the custodian gave it."""
    baseline_rows: int | None = None
    at_terminal: bool = False
    """Whether a person can answer. A script is never made to wait on a question that has a safe default."""

    def __post_init__(self) -> None:
        for kind in (each for each in self.allow if each not in ("new_architecture", "fine_tune")):
            raise InputError(f"`--allow` is {kind!r:.40}. Give new_architecture or fine_tune.")
        if not self.of_risks and (self.alert_at or self.max_shift):
            raise InputError(
                f"`--alert-at` and `--max-shift` are about risks, which the task {self.task.name} has not. "
                "Leave them out."
            )
        if isinstance(self.task, GradedTask):
            if self.columns.weight_by:
                raise InputError("A test of grades takes no sampling weights. Leave `--weight-by` out.")
            if self.baseline_rows and self.task.references_are_files:
                raise InputError("The guard gives agents no masks. Leave `--baseline-rows` out.")
            for name in self.task.groupings.keys() & {*self.columns.subgroups}:
                raise InputError(f"`{name}` is a subgroup of the task's own. Give the column another name.")
        for threshold in (each for each in self.alert_at if not 0 < each < 1):
            raise InputError(
                f"`--alert-at` is {threshold:g}. Give a risk between 0 and 1, such as 0.1 for 10%."
            )
        if self.max_shift is not None and not 0 < self.max_shift <= 1:
            raise InputError(
                f"`--max-shift` is {self.max_shift}. Give a share such as 0.15, or 1 so that none waits."
            )
        if self.seal is not None and not 0.05 <= self.seal <= 0.95:
            raise InputError(f"`--seal` is {self.seal}. Give a share from 0.05 to 0.95, such as 0.8.")
        if self.reuse == "adjusted" and self.must_seal:
            raise InputError(
                "`--seal`, `--accrue-to` and `--checks-a-year` seal a release set, and `--reuse adjusted` "
                "seals none. Leave `--reuse` out."
            )

    @property
    def of_risks(self) -> bool:
        """Whether the scores are risks."""
        return "auroc" in self.task.metrics

    @property
    def comparators(self) -> tuple[str, str]:
        """Beside the model in service, the one that stops a slide of many small losses."""
        return "previous", "best" if self.checks_a_year else "anchor"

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
    def baseline_budget(self) -> int:
        """An agent's own rows that the guard may score. An endpoint's cost money, and can be timed."""
        usual = 0 if isinstance(self.task, GradedTask) else 100_000 if self.columns.files else 10_000_000
        return usual if self.baseline_rows is None else self.baseline_rows

    @property
    def check_budget(self) -> int:
        """The evaluations of a release set. There are spare ones, since alpha is what limits checks."""
        return 2 * self.shares * (_YEARS if self.checks_a_year else 1)
