"""What entries hold. `stored_format.py` says how they are stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from medagentrx.criteria.gate import Grade
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.label_free.verdict import Reason, Verdict
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.criteria.shift import MeanRisk, Shift
from medagentrx.display import Displayed
from medagentrx.plan.methods import METHOD
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol.answers.thresholdout import Answer, Draws, Mode, Noise
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef, Version
from medagentrx.protocol.monitor.charts import Chart

JobName: TypeAlias = Literal["look", "check", "preflight"]
Action: TypeAlias = Literal["update", "retraction", "erasure"]
Question: TypeAlias = Literal["passes", "better"]


@dataclass(frozen=True)
class Request:
    """Who asked for what, and the one reading of the clock that its handling uses."""

    job: JobName
    mode: Mode
    plan: str
    """The digest of the plan that the caller ran under."""
    model: ModelMeta
    date: str
    """In UTC."""
    caller: str | None = None
    request_id: str | None = None
    quota: int | None = None
    noise: Noise | None = None
    model_sha256: str | None = None
    """The model that was handed in, if it was not scores."""
    by: str | None = None
    """The person who asked for a formal check."""
    ask: Question = "passes"
    """Whether a look asks if the candidate `passes`, or if it is `better` than the caller's best so far."""
    continues: bool = False
    """Whether it asks for the next stage of the undecided check."""

    @property
    def run_key(self) -> tuple[object, ...]:
        """What a retry has in common with a model's run that was cut off. A check is known by its model."""
        who = () if self.job == "check" else self.key
        return *who, self.model_sha256, self.continues

    @property
    def key(self) -> tuple[str | None, ...]:
        """What a retry has in common with its first attempt."""
        return self.caller, self.job, self.mode, self.request_id


@dataclass(frozen=True)
class Decision(Displayed):
    """All that the caller learns. `verdict` is None wherever it would give away more than the one bit."""

    allowed: bool
    """The answer. The decision is true just when this is."""
    reason: str
    """A sentence. For a refusal or a label-free failure, the cause and the remedy."""
    looks_remaining: int
    looks_used: int
    failed_checks: tuple[str, ...]
    """Check ids. Empty where `verdict` is None."""
    verdict: Verdict | None
    receipt: str = field(default="", compare=False, repr=False)
    """Keep it: with it, anyone can later tell whether the ledger still holds this answer."""

    def __bool__(self) -> bool:
        """So that `if guard.submit(...)` cannot mistake a no for a yes."""
        return self.allowed


@dataclass(frozen=True)
class Stage:
    """One test of a group-sequential check."""

    events: tuple[int, ...]
    """At each stage so far, this one last: the rarest endpoint's, or the rows for regression."""
    max_events: int
    overall: float
    """The one-sided level that all the stages share."""
    level: float
    """This stage's own. At 0 it cannot pass."""
    revised: bool = False
    """Whether rows that an earlier stage read have changed since, as by longer follow-up."""

    @property
    def fraction(self) -> float:
        """The share of `max_events` that has been read."""
        return self.events[-1] / self.max_events

    @property
    def is_last(self) -> bool:
        """Whether the check must end here."""
        return self.events[-1] >= self.max_events


@dataclass(frozen=True)
class Foretold:
    """What a look's rows say of a formal check on so many sealed `rows`. The look's answer rests on this."""

    rows: int
    slack: float
    """The lowest of any test, in the SEs of that check, with its allowance for the look's own error."""
    failed_checks: tuple[str, ...]


@dataclass(frozen=True)
class Observed:
    """All that is worked out from arrays. The rest of a result is arithmetic on this and the state."""

    measurements: tuple[Measurement, ...] = ()
    findings: tuple[Finding, ...] = ()
    validation_slack: float | None = None
    """The lowest slack on the caller's own validation data."""
    chances: Mapping[str, float] = field(default_factory=dict)
    """The chance of a yes from validation data: for the one bit, or for each check id."""
    imbalances: tuple[Reason, ...] = ()
    failed_if_adjusted: tuple[str, ...] | None = None
    gate: Grade | None = None
    gain: float | None = None
    """Over the previous model, where a formal check has a `max_gain` and the gain can be estimated."""
    carriers: Mapping[str, float] = field(default_factory=dict)
    """Past `max_gain`: up to five columns that carry the gain, with what each adds alone."""
    lead: Measurement | None = None
    """Where a look asks `better`: the candidate minus `inputs.leader`, the caller's best so far."""
    stage: Stage | None = None
    beats_best: bool | None = None
    """Where the plan names `best` and all criteria pass: whether the candidate is shown superior to it."""
    mean_risks: tuple[MeanRisk, ...] = ()
    """In a formal check, for each endpoint."""
    shifts: tuple[Shift, ...] = ()
    """In a formal check: the changes in mean risk and in alerts that are past `max_shift`."""
    censoring_by: tuple[str, ...] = ()
    """In a formal check: what censoring was found to depend on, and was estimated within."""
    uncorrected: tuple[Measurement, ...] = ()
    """The same tests on `inputs.uncorrected`."""
    foretold: Foretold | None = None


@dataclass(frozen=True)
class Endorsement:
    """One person's approval of a revision that loosens the plan."""

    by: str
    reason: str
    date: str
    signature: str
    caller: str | None = None


@dataclass(frozen=True)
class Adoption:
    """A plan comes into force. The first entry of a ledger is one, and commits to the noise key.

    A revision cannot change the plan's `task` or `outcome`.
    """

    plan_id: str
    revision: int
    plan_digest: str
    plan_text: str
    noise_commitment: str | None = None
    """The SHA-256 of the noise key. Only the first entry has it."""
    caller: str | None = None
    by: str | None = None
    reason: str | None = None
    approvals: tuple[Endorsement, ...] = ()
    recovery_signature: str | None = None
    """The recovery key's, in place of `approvals`, if the revision only replaces an approver."""
    method: int = field(default=METHOD, compare=False)
    """That of its entry. What a revision loosened depends on the defaults of its day."""


@dataclass(frozen=True)
class Proposal:
    """A looser plan that waits for signatures. With the last of them it is an `Adoption`."""

    revision: Adoption


@dataclass(frozen=True)
class Addition:
    """A batch of new patients, with the scores of the model in service where they are known."""

    inputs: Inputs
    """Its `previous` holds the scores of the model in service."""
    sealed: bool
    date: str
    rows: int
    events: int | None
    arrival: str
    """Evidence: for each row, in id order, its place in the file."""
    others: tuple[ScoresRef, ...] = ()
    """The scores of other releases."""
    name: str | None = None
    by: str | None = None
    caller: str | None = None
    encoding: str | None = None
    """In format 1: that of the copy of its table, which lies beside the ledger."""
    inherits_from: tuple[str, ...] = ()
    """The retracted batches whose patients it brings back."""
    reason: str | None = None
    query: str | None = None
    """The text of the database query that gave the table."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """Columns of the table, each with the study's name for it. Later tables are read the same way."""
    accepted: tuple["Doubt", ...] = ()
    bits: float = 0.0
    """The price of the review of its outcomes."""
    monitored: bool = True
    """False for patients of the first cohort, who met no model in service."""

    @property
    def scored(self) -> tuple[ScoresRef, ...]:
        """Each release's scores."""
        return (*self.others, *filter(None, [self.inputs.previous]))

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from (*self.inputs.digests(), self.arrival)
        yield from (digest for each in self.others for digest in each.digests())


@dataclass(frozen=True)
class Doubt:
    """What the review of a table found, and a person accepted as really so."""

    column: str
    message: str
    of_outcomes: bool = False


@dataclass(frozen=True)
class PartChange:
    """What an update or an erasure does to one set or batch."""

    records: SetRef
    """Its new version, with those of its pinned columns that have changed."""
    complete: bool = False
    """Whether tests now read all the outcomes that have been reported."""
    overwritten: int = 0
    """Rows in which an input that was not blank has another value."""
    columns: tuple[str, ...] = ()
    """The inputs that are new or have changed."""
    uncorrected: Version | None = None
    """Once records that had been read are corrected or erased: as they were, with what was added since."""
    filled: int = 0
    """Rows that had no outcome, and now have one."""
    extended: int = 0
    """Rows whose outcome says more than it did, as after longer follow-up."""
    corrected: int = 0
    """Rows whose outcome contradicts the one that was reported before."""
    erased: int = 0
    events: int | None = None
    """Among the rows that tests now read."""
    moves_charts: bool = False
    """Whether an endpoint, a subgroup or a weight that the monitor reads is not what it was."""
    regraded: Mapping[str, str] = field(default_factory=dict)
    """If references have changed: each model's grades, and those of the same outputs against the new ones."""
    partial: bool = False
    """Whether it adds outcomes after a check had failed on the part, and still leaves some unknown."""

    @property
    def alters(self) -> bool:
        """Whether it does more than add information."""
        return bool(self.corrected or self.erased or self.overwritten)

    @property
    def may_be_chosen(self) -> bool:
        """Whether it could have been chosen to suit a candidate."""
        return self.alters or self.partial


@dataclass(frozen=True)
class Retest:
    """The check of that `look`, which had passed, on the changed records and at its own level."""

    look: int
    failed_checks: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """Records are updated, a batch is retracted, or patients are erased. Nothing spent comes back."""

    action: Action
    by: str | None
    reason: str
    date: str
    parts: tuple[PartChange, ...] = ()
    retracted: str | None = None
    """The batch."""
    caller: str | None = None
    name: str | None = None
    """That of an update's table. It has a `query`, `renames` and `accepted` doubts as an addition does."""
    query: str | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    accepted: tuple[Doubt, ...] = ()
    replaces: Mapping[str, str] = field(default_factory=dict)
    """The evidence that an erasure destroys, and for each piece the same without the patients."""
    refused: tuple[str, ...] = ()
    """A keyed hash of each erased id, by which a later table that holds it is known."""
    retests: tuple[Retest, ...] = ()
    """Of the model in service and of each check that waits, if they read these records."""
    bits: float = 0.0

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """Those of the parts that it touches."""
        return (*(each.records.labels for each in self.parts), *filter(None, [self.retracted]))

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from self.replaces.values()
        for part in self.parts:
            yield from (*part.records.digests(), *part.regraded.values())
            yield from part.uncorrected.digests() if part.uncorrected else ()


@dataclass(frozen=True)
class Rollback:
    """An earlier release, or with 0 the first model, goes back into service."""

    to: int
    withdrawn: int
    """The number of the release that leaves service."""
    by: str
    reason: str
    date: str
    caller: str | None = None


@dataclass(frozen=True)
class Disclosure:
    """Someone opened the true results of looks, or the monitor's charts, on rows that a check will read."""

    sets: tuple[str, ...]
    date: str
    caller: str | None = None
    of: Literal["looks", "charts"] = "looks"


@dataclass(frozen=True)
class Trace:
    """A chart's way through one batch: its peak within each group of patients, and its limit at the end.

    It has no points if no outcome of the batch was known.
    """

    batch: str
    kind: str
    endpoint: str | None
    patients: tuple[int, ...]
    peaks: tuple[float, ...]
    limits: tuple[float, ...]
    observed: float
    expected: float
    subgroup: str | None = None


@dataclass(frozen=True)
class Reading:
    """The monitor carries its charts of the `release` in service through the batches that were new."""

    release: int
    batches: tuple[str, ...]
    rows: int
    charts: tuple[Chart, ...]
    traces: tuple[Trace, ...]
    raised: tuple[int, ...]
    """Which of `charts` reached their limits for the first time."""
    bits: float
    date: str
    by: str | None = None
    caller: str | None = None

    @property
    def alarms(self) -> tuple[Chart, ...]:
        """The charts that were raised."""
        return tuple(chart for place, chart in enumerate(self.charts) if place in self.raised)


@dataclass(frozen=True)
class Pin:
    """A set and its comparators are fixed before any use. It inherits from sets that share its rows.

    A set's `keys`, `features`, `weights` and `endpoints` stay fixed until the next revision and, with
    `every_feature`, so does the list of its features.
    """

    inputs: Inputs
    inherits_from: tuple[str, ...] = ()
    """The earlier sets whose rows it shares."""
    alters: bool = False
    """Whether it corrects or leaves out records of theirs that had been read."""
    query: str | None = None
    """The text of the database query that gave the set."""


@dataclass(frozen=True)
class Refusal:
    """A request that the plan does not allow. It costs nothing."""

    request: Request
    inputs: Inputs | None
    """As far as they were read. Their evidence is not kept, and nor is the model."""
    failures: tuple[Reason, ...]
    told: Decision
    outcome: Grade = Grade.BLOCKED_BEFORE_RUNNING
    resumes: int | None = None
    """The `look` of the unanswered reservation that the request would have finished."""


@dataclass(frozen=True)
class Preflight:
    """The label-free checks alone."""

    request: Request
    inputs: Inputs
    screened: LabelFreeResult
    told: Decision
    outcome: Grade | None = None


@dataclass(frozen=True)
class Run:
    """Spends an evaluation before a submitted model meets a real row. Its reservation takes that over."""

    request: Request
    payer: str
    """The fingerprint of the set whose budget is spent."""


@dataclass(frozen=True)
class Reservation:
    """Spends an evaluation, and a formal check's alpha, before any label is read."""

    request: Request
    inputs: Inputs
    screened: LabelFreeResult
    """The label-free failures and findings."""
    look: int
    """Counts the evaluations of the whole ledger from 1. It keys the noise."""
    alpha: float


@dataclass(frozen=True)
class DeclaredChange:
    """The modification that a model was declared as, and the `family` that it showed."""

    id: str
    type: str
    checked: bool
    """Whether the guard itself found it to be of that `type`. If not, that is only its makers' word."""
    family: tuple[str, ...]


@dataclass(frozen=True)
class Result:
    """A look or a formal check, as it truly came out and as it was told."""

    request: Request
    inputs: Inputs
    screened: LabelFreeResult
    look: int
    alpha: float
    level: float | None
    """One-sided, after any adjustment. None if a label-free check failed, so that nothing was measured."""
    surprise_bits: float
    """What the sets read had told before."""
    refits: Literal["submitted", "supervised"] | None
    """Who made the refits that validators read: the caller, or the guard itself."""
    observed: Observed
    slack: float | None
    """The lowest of any measurement. This and the next four are the truth, without noise."""
    failed_checks: tuple[str, ...]
    warnings: tuple[Reason, ...]
    """For a `PENDING` check, these say why it is held: PERF-008, PERF-009, LIFE-008 to 010, or PLAN-006."""
    verdict: Verdict
    outcome: Grade
    """How far the candidate got, whether or not the plan has a gate.

    `blocked_before_running`, `blocked_by_validator`, `passed_strict`, `passed_relaxed`, `below_gate` or, for
    regression, `no_gate`.
    """
    answer: Answer
    """Its `mode`, whether it was `allowed`, and its `source`: `holdout`, `validation` or `exact`."""
    draws: Draws | None
    """The noise that was used."""
    chances: Mapping[str, float]
    """The chance of a yes that each bit told was priced at.

    Under `max_gain`, a passed check has PERF-008 among them, at 0.9 for a gain within it. So it has
    PERF-009 under `max_shift`, where the shift depends on sampling weights.
    """
    bits: float
    """The whole price of what was told."""
    told: Decision
    """All that the caller of a look heard."""
    resumed_by: Request | None = None
    """The retry that finished it, if its caller, `by` or `request_id` differs."""
    change: DeclaredChange | None = None
    """In a formal check of a model that the guard loaded."""

    @property
    def stage(self) -> Stage | None:
        """Where a group-sequential check stands after it."""
        return self.observed.stage

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those of all the validators."""
        return (*self.screened.findings, *self.observed.findings)


@dataclass(frozen=True)
class Approval:
    """A person approves the held check of that `look`. `releases` is true of the last that is needed."""

    look: int
    by: str
    reason: str
    date: str
    releases: bool
    signature: str | None = None
    caller: str | None = None


@dataclass(frozen=True)
class Decline:
    """A person turns down the held check in the entry `check`, or the looser plan of that `revision`."""

    by: str
    reason: str
    date: str
    check: int | None = None
    revision: int | None = None
    signature: str | None = None
    caller: str | None = None
    model_version: str | None = None
    model_sha256: str | None = None
    scores: Mapping[str, str] = field(default_factory=dict)
    """The digest of the model's scores on each part. By these and its bytes it is known again."""


@dataclass(frozen=True)
class Report:
    """A finding from the agent's side. It is recorded as said; nothing here can confirm it."""

    model: ModelMeta
    finding: Finding
    outcome: Grade | None
    caller: str | None = None
    reported_by: Literal["agent"] = "agent"


@dataclass(frozen=True)
class Baseline:
    """Pays for a run on rows that an agent brought, while that `release` was in service. None is kept."""

    rows: int
    release: int
    date: str
    caller: str | None = None


@dataclass(frozen=True)
class Nomination:
    """A model is handed over for a formal check. Its metadata and its `note` are recorded as said."""

    model: ModelMeta
    note: str
    plan: str
    """The digest of the plan in force."""
    release: int
    """The one in service."""
    date: str
    by: str | None = None
    caller: str | None = None
    candidate: ScoresRef | None = None
    """The model's bytes, and how it ran on made-up rows. None for a recalibration."""
    manifest: ManifestRef | None = None

    @property
    def model_sha256(self) -> str | None:
        """That of its bytes."""
        return self.candidate.model if self.candidate else None

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from self.candidate.digests() if self.candidate else ()
        yield from self.manifest.digests() if self.manifest else ()


@dataclass(frozen=True)
class KeyChange:
    """The ledger passes to a new signing key, which the entry's `handover` names."""

    by: str
    reason: str
    date: str
    recovered: bool = False
    """Whether the old key was lost, so that the recovery key signed in its place."""
    set_aside: int = 0
    """How many lines followed the head then. With the key lost, nothing showed who had written them."""


@dataclass(frozen=True)
class Recovery:
    """Written by the store, after a crash."""

    unsigned: int
    """How many lines were past the head."""
    fragment: str | None
    """The file that keeps half a line."""


@dataclass(frozen=True)
class Cost:
    """What one entry spent, told or withdrew. It is kept outside the ledger, so it holds no true figure."""

    entry: int
    hash: str
    note: str
    """What the entry was, in words."""
    date: str = ""
    spent: JobName | None = None
    """What `payer` paid for."""
    payer: str = ""
    caller: str | None = None
    look: int = 0
    sets: tuple[str, ...] = ()
    alpha: float | None = None
    """That of a formal check which tested its candidate. A later stage has 0."""
    plan: str | None = None
    bits: float | None = None
    """The price of an answer."""
    releases: bool = False
    rollback: Rollback | None = None
    adoption: Adoption | None = None
    disclosure: Disclosure | None = None
    reading: Reading | None = None
    """With nothing but the names of the charts that it raised."""
    decline: Decline | None = None
    key_change: KeyChange | None = None
    overturns: tuple[int, ...] = ()
    """The `look` of each check that had passed, and would fail on the changed records."""
    baseline: Baseline | None = None
    nominates: bool = False


@dataclass(frozen=True)
class Restoration:
    """The ledger was found behind what it had once held. All that the `lost` entries spent counts."""

    lost: tuple[Cost, ...]
    by: str
    reason: str
    date: str

    @property
    def ends_waiting(self) -> bool:
        """Whether a check that waits has lapsed. One that has only lost its approval can be signed again."""
        checked = {each.look for each in self.lost if each.bits is not None}
        alarmed = any(each.reading and each.reading.raised for each in self.lost)
        return any(e.rollback or (e.releases and (alarmed or e.look in checked)) for e in self.lost)

    @property
    def hides_a_fault(self) -> bool:
        """Whether a release was lost with a later rollback or alarm, so that its model is not known."""
        released = [each.entry for each in self.lost if each.releases]
        faults = [e.entry for e in self.lost if e.rollback or (e.reading and e.reading.raised)]
        return bool(released and faults) and min(released) < max(faults)


Record: TypeAlias = (
    Adoption
    | Proposal
    | Addition
    | Change
    | Rollback
    | Disclosure
    | Reading
    | Pin
    | Refusal
    | Preflight
    | Run
    | Reservation
    | Result
    | Approval
    | Decline
    | Report
    | Baseline
    | Nomination
    | KeyChange
    | Recovery
    | Restoration
)


def evidence_of(record: Record) -> Iterator[str]:
    """The digests of all that is kept with its entry."""
    if isinstance(record, Addition | Change | Nomination):
        return record.digests()
    return record.inputs.digests() if isinstance(record, Pin | Preflight | Reservation | Result) else iter(())


def tables_of(record: Record) -> list[str]:
    """The digests of the tables that the study keeps from its entry on."""
    versions: list[Version | None] = []
    if isinstance(record, Pin | Addition):
        versions = [record.inputs.test_set.version]
    elif isinstance(record, Change):
        versions = [each for part in record.parts for each in (part.records.version, part.uncorrected)]
    return [*dict.fromkeys(each.table for each in versions if each and each.table)]


def asker_of(
    request: Request | Adoption | Addition | Change | Rollback | Reading | Approval | Decline | Nomination,
) -> str | None:
    """Who asked. A name is as it was typed, so it never hides the token or account that a server checked."""
    if request.by and request.caller and request.by != request.caller:
        return f"{request.by} (signed in as {request.caller})"
    return request.by or request.caller
