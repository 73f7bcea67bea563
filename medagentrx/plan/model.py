"""The typed plan. `docs/reference/plan-keys.md` says what each key means."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import eq
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.outcomes.task import Task
from medagentrx.plan.document import Document, Place
from medagentrx.plan.keys import (
    Key,
    no_higher,
    no_lower,
    none_added,
    none_dropped,
    rising,
    same_once_set,
)
from medagentrx.plan.methods import METHOD
from medagentrx.plan.timestamps import Authority
from medagentrx.tables.files import FileSpec
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import loose

SetName: TypeAlias = Literal["locked set", "release set", "secondary holdout"]
Value: TypeAlias = str | float | bool


@dataclass(frozen=True)
class Modification:
    """A kind of change that the plan allows. A look may ask only about an `automatic` one."""

    id: str
    type: str
    automatic: bool
    scope: str = "global"
    description: str | None = None


@dataclass(frozen=True)
class SetSpec:
    """A set's fingerprint, and its budget of looks and checks."""

    sha256: str
    max_evaluations: int
    reserved_for_checks: int = 0


@dataclass(frozen=True)
class Condition:
    """A test of one manifest column. `spellings` are the `values` as the plan wrote them."""

    field: str
    op: str
    values: tuple[Value, ...]
    spellings: tuple[str, ...]

    @property
    def lists(self) -> bool:
        """Whether it asks for equality with its values, and not for an order."""
        return self.op in ("eq", "in", "ne", "not_in")


@dataclass(frozen=True)
class Junction:
    """Conditions joined, or one denied."""

    op: Literal["all", "any", "not"]
    parts: tuple["Condition | Junction", ...]


InclusionRule: TypeAlias = Condition | Junction


def fields_of(rule: InclusionRule | None) -> tuple[str, ...]:
    """The manifest columns that a rule reads, each once."""
    if rule is None:
        return ()
    if isinstance(rule, Condition):
        return (rule.field,)
    return tuple(dict.fromkeys(name for part in rule.parts for name in fields_of(part)))


@dataclass(frozen=True)
class MetricSpec:
    """One criterion on a metric: its test, its comparators and its limits."""

    place: Place
    metric: str
    test: str
    vs: tuple[str, ...] = ()
    margin: float = 0.0
    bounds: tuple[float, ...] = ()
    value: float = 0.0
    at_thresholds: tuple[float, ...] = ()
    bins: int = 10
    rate: float | None = None
    specificity: float | None = None
    endpoints: tuple[str, ...] = ()
    """Those that it applies to. Empty for all."""
    average: str | None = None


@dataclass(frozen=True)
class ValidatorSpec:
    """A validator's settings stay in the document, at `place`: only the validator knows their schema."""

    place: Place
    name: str
    fail_at: str


@dataclass(frozen=True)
class SubgroupSpec:
    """Non-inferiority within each level of the columns `by`."""

    by: tuple[str, ...]
    max_drop: float
    metric: str = "auroc"
    min_events: int = 30
    on_insufficient: str = "fail"
    multiplicity: str = "none"
    vs: tuple[str, ...] = ("previous",)
    screen_low_power: bool = False
    derived: tuple[str, ...] = ()
    """Those of the plan's `by` that are no column, but that a graded task derives from the references."""


@dataclass(frozen=True)
class Frequency:
    """At most `count` releases in each calendar month, quarter or year."""

    max_per: str
    count: int


@dataclass(frozen=True)
class GuardSpec:
    """What the plan fixes about looks and preflights. None leaves a setting to the custodian."""

    max_preflights: int
    modes: tuple[str, ...] = ("thresholdout", "exact")
    noise_scale: float | None = None
    threshold: float | None = None
    max_baseline_rows: int = 0


@dataclass(frozen=True)
class HeldModel:
    """A model whose bytes the ledger holds, and the columns that it is given, in order."""

    sha256: str
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class ModelSpec:
    """What a submitted model is given, and what it may use. `current` is the one in service at the start."""

    inputs: tuple[str, ...]
    required: bool = False
    seconds: float = 600
    memory: int = 4 << 30
    current: HeldModel | None = None
    outputs: tuple[str, ...] = ()
    """The order of the classes or labels, for a model that does not name them."""


@dataclass(frozen=True)
class ApprovalSpec:
    """How many people approve a release, and a looser plan. `approvers` gives each one's public key."""

    release: int = 0
    approvers: Mapping[str, str] = field(default_factory=dict)
    loosening: int = 0


@dataclass(frozen=True)
class Accrual:
    """A formal check may go on in stages until it has read `max_events`."""

    max_events: int
    spending: str = "quadratic"
    exact: bool = False
    """Whether the stages must hold their level with no normal approximation, as tests of grades do."""


def person(name: str) -> str:
    """A name without its case, its spacing and its punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


@dataclass(frozen=True)
class Plan:
    """A change plan that has been checked, with its defaults filled in."""

    id: Annotated[str, Key("plan.id")]
    revision: Annotated[int, Key("plan.revision")]
    outcome: Task
    max_updates: Annotated[int | None, Key("max_updates")]
    """None only with `checks_a_year`."""
    update_frequency: Frequency | None
    modifications: tuple[Modification, ...]
    intended_use_sha256: Annotated[
        str | None, Key("plan.intended_use_sha256", same_once_set, acceptance=False)
    ]
    anchor_predictions_sha256: Annotated[str | None, Key("anchor_predictions_sha256", same_once_set)]
    ledger_signing_key_sha256: Annotated[
        str | None, Key("ledger_signing_key_sha256", same_once_set, acceptance=False)
    ]
    recovery_key: Annotated[str | None, Key("recovery_key")]
    timestamps: Authority | None

    locked_test_set: SetSpec
    release_test_set: SetSpec | None
    secondary_holdout_sha256: Annotated[str | None, Key("data_management.secondary_holdout.sha256")]
    adjusted: bool
    """Whether a check pays for what its set has told. Only a plan under an older method may not."""
    sites: Annotated[str | None, Key("data_management.sites", same_once_set)]
    cluster_by: Annotated[str | None, Key("data_management.cluster_by", same_once_set)]
    clusters_are: Annotated[str, Key("data_management.clusters_are")]
    weight_by: Annotated[str | None, Key("data_management.weight_by", eq)]
    forbid_overlap_on: Annotated[tuple[str, ...], Key("data_management.forbid_overlap_on", none_dropped)]
    training_inclusion: InclusionRule | None
    file_columns: Annotated[tuple[str, ...], Key("data_management.files.columns", none_dropped)]
    file_roots: Annotated[tuple[str, ...], Key("data_management.files.roots")]
    dicom_tags: Annotated[tuple[str, ...], Key("data_management.files.dicom_tags", none_added)]
    files_in_manifest: Annotated[bool, Key("data_management.files.in_manifest", no_lower)]
    schema: Schema
    guard: GuardSpec
    model: ModelSpec | None
    endpoint: EndpointSpec | None
    approvals: ApprovalSpec

    alpha_total: Annotated[float, Key("performance.alpha_total", no_higher)]
    # A move either way in how alpha is shared can favour some candidate.
    alpha_spending: Annotated[str, Key("performance.alpha_spending", eq)]
    checks_a_year: Annotated[int | None, Key("performance.checks_a_year", eq)]
    checks_a_set: Annotated[int | None, Key("performance.checks_a_set")]
    fresh_rows: bool
    """Whether a formal check reads only rows that no ended one has read."""
    accrual: Accrual | None
    se_floor: bool
    adaptive_floor: bool
    clip_scores: Annotated[float | None, Key("performance.clip_scores")]
    max_error: Annotated[float | None, Key("performance.max_error", eq)]
    operating_threshold: Annotated[float | None, Key("performance.operating_threshold", same_once_set)]
    criteria: tuple[MetricSpec | ValidatorSpec, ...]
    drift: MetricSpec | None
    subgroups: SubgroupSpec | None
    min_power: Annotated[float | None, Key("performance.power.min_power", no_lower, acceptance=False)]
    max_gain: Annotated[float | None, Key("performance.max_gain", no_higher)]
    max_shift: Annotated[float | None, Key("performance.max_shift", no_higher)]
    gate: Annotated[str | None, Key("performance.gate", rising(None, "relaxed", "strict"))]
    supervised_refits: Annotated[bool, Key("performance.supervised_refits", no_lower)]

    card_required: Annotated[
        bool, Key("update_procedures.require_model_card_update", no_lower, acceptance=False)
    ]
    card_fields: Annotated[
        tuple[str, ...], Key("update_procedures.model_card_fields", none_dropped, acceptance=False)
    ]
    notices: tuple[str, ...]

    digest: str
    """Identifies the plan by its values, so comments, layout and line ends may change."""
    values: Mapping[str, Any] = field(repr=False)
    """The whole checked document, for the prose that reports carry."""
    source: bytes = field(repr=False)
    document: Document = field(repr=False)
    method: int = METHOD
    """That by whose defaults it was read. Only the replay and the pages of older entries lower it."""

    @property
    def task(self) -> str:
        """The name of the task."""
        return self.outcome.name

    @property
    def files(self) -> FileSpec:
        """The inputs that are files, and where those lie."""
        roots = tuple(map(Path, self.file_roots))
        return FileSpec(self.file_columns, roots, self.dicom_tags, self.files_in_manifest)

    @property
    def _tests(self) -> list[MetricSpec | SubgroupSpec]:
        specs = (*self.criteria, self.drift, self.subgroups)
        return [spec for spec in specs if isinstance(spec, MetricSpec | SubgroupSpec)]

    @property
    def metrics(self) -> set[str]:
        """The names of all the metrics that are tested."""
        return {spec.metric for spec in self._tests}

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Every risk at which the plan says that an alert is given, in ascending order."""
        listed = (t for spec in self.criteria if isinstance(spec, MetricSpec) for t in spec.at_thresholds)
        return tuple(sorted({*listed, *filter(None, [self.operating_threshold])}))

    @property
    def strata(self) -> tuple[str, ...]:
        """The columns that divide the patients: that of sites first, and then the subgroups."""
        sites = self.sites or (self.cluster_by if self.clusters_are == "sites" else None)
        return tuple(dict.fromkeys((*filter(None, [sites]), *(self.subgroups.by if self.subgroups else ()))))

    def holds_labels(self, column: str) -> bool:
        """Whether a column holds labels, scores or sampling weights, and so is never a feature or a key."""
        own = (name for role, name in self.schema.also_named.items() if role != "row_id")
        return self.outcome.owns(column) or loose(column) in map(
            loose, (*own, *filter(None, [self.weight_by]))
        )

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The columns that name patients, visits or sites."""
        return (*self.forbid_overlap_on, *filter(None, [self.cluster_by]))

    def modification(self, id: str) -> Modification | None:
        """The one with that id, if the plan lists it."""
        return next((listed for listed in self.modifications if listed.id == id), None)

    @property
    def checked_set(self) -> SetSpec:
        """The set that formal checks read."""
        return self.release_test_set or self.locked_test_set

    @property
    def sets(self) -> dict[SetName, str]:
        """The fingerprint of each set that the plan has, by name."""
        named: dict[SetName, str | None] = {
            "locked set": self.locked_test_set.sha256,
            "release set": self.release_test_set.sha256 if self.release_test_set else None,
            "secondary holdout": self.secondary_holdout_sha256,
        }
        return {name: fingerprint for name, fingerprint in named.items() if fingerprint}

    @property
    def fingerprints(self) -> set[str]:
        """Those of all the plan's sets."""
        return set(self.sets.values())

    @property
    def uses_anchor(self) -> bool:
        """Whether anything in the plan needs the first model's scores."""
        return any("anchor" in spec.vs for spec in self._tests) or self.anchor_predictions_sha256 is not None

    @property
    def against_best(self) -> tuple[MetricSpec, ...]:
        """The criteria that need the scores of the best model released so far."""
        return tuple(spec for spec in self.criteria if isinstance(spec, MetricSpec) and "best" in spec.vs)

    @property
    def shares(self) -> int:
        """How many formal checks share `alpha_total`: those of a year, or else of a set."""
        return self.checks_a_year or self.checks_a_set or self.max_updates or 1

    @property
    def look_level(self) -> float:
        """The level at which a look is measured: that of a first formal check, before any adjustment."""
        wealth = self.alpha_total * (1 - self.alpha_total)
        share = self.alpha_total if self.alpha_spending == "bonferroni" else wealth / (1 + wealth)
        return share / self.shares


KEYS: dict[str, Key] = {
    name: hint.__metadata__[0] for name, hint in Plan.__annotations__.items() if hasattr(hint, "__metadata__")
}
"""Each field of `Plan` that is one key of the file, by the field's name."""
