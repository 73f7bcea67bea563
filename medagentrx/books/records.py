"""The kinds of entry. `docs/entries.md` describes each field; a stored one never changes its meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ledger_store import VerificationError
from ledger_store.entry import Entry
from medagentrx.answers.thresholdout import Draws, Noise
from medagentrx.books.codec import from_json, to_json
from medagentrx.checks.model_meta import ModelMeta
from medagentrx.checks.screen import Screened
from medagentrx.checks.verdict import Remark, Verdict
from medagentrx.criteria.gate import Outcome
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.inputs.references import Inputs

METHOD = 2
"""Rises whenever a change would make a replay of older entries come out otherwise.

`docs/entries.md` says how the methods differ. Each entry is replayed by the one that wrote it.
"""

Job: TypeAlias = Literal["look", "check", "preflight"]
Mode: TypeAlias = Literal["thresholdout", "exact"]


@dataclass(frozen=True)
class Request:
    """Who asked for what, and the one reading of the clock that its handling uses."""

    job: Job
    mode: Mode
    plan: str
    """The digest of the plan that the caller ran under."""
    model: ModelMeta
    date: str
    caller: str | None = None
    request_id: str | None = None
    quota: int | None = None
    noise: Noise | None = None

    @property
    def key(self) -> tuple[str | None, ...]:
        return self.caller, self.job, self.mode, self.request_id


@dataclass(frozen=True)
class Told:
    """All that the caller of a look or a preflight heard, but for the receipt."""

    allowed: bool
    reason: str
    looks_remaining: int
    looks_used: int
    failed_checks: tuple[str, ...]
    verdict: Verdict | None


@dataclass(frozen=True)
class Answer:
    mode: Mode
    allowed: bool
    source: Literal["holdout", "validation", "exact"]


@dataclass(frozen=True)
class Observed:
    """All that is worked out from arrays. The rest of a result is arithmetic on this and the books."""

    measurements: tuple[Measurement, ...] = ()
    findings: tuple[Finding, ...] = ()
    validation_slack: float | None = None
    forecasts: Mapping[str, float] = field(default_factory=dict)
    """The chance of a yes from validation data: for the one bit, or for each check id."""
    imbalances: tuple[Remark, ...] = ()
    failed_if_adjusted: tuple[str, ...] | None = None
    gate: Outcome | None = None


@dataclass(frozen=True)
class Adoption:
    """A plan comes into force. The first entry of a ledger is one, and commits to the noise key."""

    plan_id: str
    revision: int
    plan_digest: str
    plan_text: str
    noise_commitment: str | None = None
    caller: str | None = None


@dataclass(frozen=True)
class Pin:
    """A set and its comparators are fixed before any use. `kin` are earlier sets that share its rows."""

    inputs: Inputs
    kin: tuple[str, ...] = ()


@dataclass(frozen=True)
class Refusal:
    request: Request
    inputs: Inputs | None
    failures: tuple[Remark, ...]
    told: Told
    outcome: Outcome = Outcome.BLOCKED_BEFORE_RUNNING
    resumes: int | None = None
    """The `look` of the unanswered reservation that the request would have finished."""


@dataclass(frozen=True)
class Preflight:
    request: Request
    inputs: Inputs
    screened: Screened
    told: Told
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Reservation:
    """Spends an evaluation, and a formal check's alpha, before any label is read."""

    request: Request
    inputs: Inputs
    screened: Screened
    look: int
    """Counts the evaluations of the whole ledger from 1. It keys the noise."""
    alpha: float


@dataclass(frozen=True)
class Result:
    """A look or a formal check, as it truly came out and as it was told."""

    request: Request
    inputs: Inputs
    screened: Screened
    look: int
    alpha: float
    level: float | None
    """One-sided, after any adjustment. None if a label-free check failed, so that nothing was measured."""
    surprise_bits: float
    """What the sets read had told before."""
    refits: Literal["submitted", "supervised"] | None
    observed: Observed
    slack: float | None
    failed_checks: tuple[str, ...]
    warnings: tuple[Remark, ...]
    verdict: Verdict
    outcome: Outcome
    answer: Answer
    draws: Draws | None
    chances: Mapping[str, float]
    """The chance of a yes that each bit told was priced at."""
    bits: float
    told: Told
    resumed_by: Request | None = None
    """The retry that finished it, if that came from another caller or under another request id."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.screened.findings, *self.observed.findings)


@dataclass(frozen=True)
class Report:
    """A finding from the agent's side. It is recorded as said; nothing here can confirm it."""

    model: ModelMeta
    finding: Finding
    outcome: Outcome | None
    caller: str | None = None
    reported_by: Literal["agent"] = "agent"


@dataclass(frozen=True)
class Recovery:
    """Written by the store, after a crash."""

    unsigned: int
    fragment: str | None


Record: TypeAlias = Adoption | Pin | Refusal | Preflight | Reservation | Result | Report | Recovery

_KINDS: dict[str, type[Record]] = {
    "open": Adoption,
    "plan": Adoption,
    "pin": Pin,
    "refusal": Refusal,
    "preflight": Preflight,
    "reservation": Reservation,
    "look": Result,
    "check": Result,
    "report": Report,
    "recovery": Recovery,
}


def kind_of(record: Record) -> str:
    if isinstance(record, Adoption):
        return "open" if record.noise_commitment else "plan"
    return record.request.job if isinstance(record, Result) else type(record).__name__.lower()


def body_of(record: Record) -> dict[str, Any]:
    return {"method": METHOD, **to_json(record)}


def record_of(entry: Entry) -> Record:
    if entry.kind not in _KINDS:
        raise VerificationError(
            f"entry {entry.seq} is of a kind, {entry.kind!r:.40}, that this release does not know", entry.seq
        )
    try:
        return from_json(_KINDS[entry.kind], entry.fields)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"entry {entry.seq}: its field {error}", entry.seq) from None
