"""What the ledger's state holds about one set, one release or one open check."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ledger_store.entry import forwarded
from medagentrx.plan.methods import METHOD
from medagentrx.plan.model_meta import digest_name
from medagentrx.protocol.evidence.references import Conditions, ScoresRef, SetRef, Version
from medagentrx.protocol.records import DeclaredChange, Request, Reservation, Result, Run, Stage


@dataclass
class Account:
    """Shared by sets that share rows, so that dropping a row from a set does not renew its budget."""

    sets: set[str]
    looks: int = 0
    checks: int = 0
    preflights: int = 0
    alpha_spent: float = 0.0
    wealth_lost: float = 0.0
    """For alpha-investing: the stakes of checks that did not pass."""
    passes: int = 0

    @property
    def evaluations(self) -> int:
        """Looks and formal checks together."""
        return self.looks + self.checks

    def absorb(self, other: "Account") -> None:
        """Take over another account, with its sets and all that it has spent."""
        for name, value in vars(other).items():
            setattr(self, name, self.sets | value if name == "sets" else getattr(self, name) + value)


@dataclass
class Pins:
    """What is fixed about one set."""

    columns: dict[str, str] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    """Each column as it was last pinned. Unlike `columns`, these outlive a revision."""
    version: Version | None = None
    """That of its records. A part of format 1 gets one when it is next used."""
    uncorrected: Version | None = None
    """Its records without the corrections and erasures that came after they had been read."""
    former: tuple[str, ...] = ()
    """The earlier parts, which had been read, of which this is a corrected edition."""
    changed_at: int = 0
    """The entry of its latest update or erasure."""
    from_candidate: set[str] = field(default_factory=set)
    first_previous: ScoresRef | None = None
    anchor: ScoresRef | None = None
    lineage: dict[str, int] = field(default_factory=dict)
    """The scores that may serve as `previous`, and which release each is. The first model is 0."""
    releases: dict[int, str] = field(default_factory=dict)
    """The other way round. Two releases can have the same scores."""
    endpoints: tuple[str, ...] = ()
    read: bool = False
    """Whether a look or a check has been spent on it."""
    failed: bool = False
    """Whether a formal check has failed on it. Someone then knows which outcomes a candidate needs."""
    scored_from: dict[str, dict[str, str]] = field(default_factory=dict)
    """For those of them that the guard worked out: the digest of each column that the model was given."""
    regraded: dict[str, str] = field(default_factory=dict)
    """Grades that were given against references which have changed since, and what they are now."""
    canaries: dict[str, str] = field(default_factory=dict)
    """For the scores of a release that called an endpoint: the canary at the time."""
    drawn: dict[tuple[object, ...], str] = field(default_factory=dict)
    """The outputs that each candidate has given, by its `draw`."""

    @property
    def keys(self) -> dict[str, str]:
        """The key columns among `latest`."""
        return {key[len("text ") :]: each for key, each in self.latest.items() if key.startswith("text ")}

    def regrade(self, now: Mapping[str, str]) -> None:
        """From now on, each release has these grades in place of its old ones."""
        self.regraded = forwarded(self.regraded, now)
        self.lineage = {now.get(old, old): release for old, release in self.lineage.items()}
        self.releases = {release: now.get(old, old) for release, old in self.releases.items()}
        self.scored_from |= {now[old]: dict(given) for old, given in self.scored_from.items() if old in now}
        self.canaries |= {now[old]: canary for old, canary in self.canaries.items() if old in now}
        self.anchor, self.first_previous = (
            each and each.regraded(now) for each in (self.anchor, self.first_previous)
        )

    def note(self, scored: ScoresRef, release: int, ref: SetRef) -> None:
        """Keep a release's scores, and which columns of the set gave them."""
        self.lineage[scored.scores], self.releases[release] = release, scored.scores
        if scored.conditions and scored.conditions.canary:
            self.canaries[scored.scores] = scored.conditions.canary
        self.scored_from.setdefault(scored.scores, {}).update(
            {n: d for n, d in ref.features.items() if n in scored.inputs}
        )


@dataclass(frozen=True)
class Update:
    """A release. Its `scores` tell it from another with the same version."""

    version: str
    date: str
    plan: str
    architecture: str | None
    scores: str
    look: int
    model: str | None = None
    """The digest of the model's bytes, where the guard ran it."""
    inputs: tuple[str, ...] = ()
    plan_id: str = ""
    revision: int = 0
    entry: int = 0
    """That of the check or, if it was held, of the approval that released it."""
    entry_hash: str = ""
    approvers: tuple[str, ...] = ()
    replaced: int = 0
    """The release that was in service until then."""
    recalibrates: bool = False
    """Whether it is only a map of that one's risks."""
    method: int = field(default=METHOD, compare=False)
    """That of its entry. A certificate keeps the form of its day."""
    conditions: Conditions | None = None
    change: DeclaredChange | None = None
    recorded_at: str = field(default="", compare=False)
    """When its entry was written."""
    asked_by: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return digest_name(self.version, self.model or self.scores)


@dataclass(frozen=True)
class Withdrawal:
    """The rollback that took a release out of service."""

    entry: int
    recorded_at: str
    by: str | None
    reason: str


THE_SIGNING_KEY, AN_APPROVER = "the signing key", "an approver"


@dataclass(frozen=True)
class RecoveryUse:
    """A use of the recovery key, which has `replaced` one of those two."""

    entry: int
    date: str
    replaced: str
    by: str | None
    reason: str | None

    def __str__(self) -> str:
        return (
            f"On {self.date}, in entry {self.entry}, {self.by} used the recovery key to replace "
            f'{self.replaced}. The reason given: "{self.reason}"'
        )


@dataclass(frozen=True)
class Held:
    """A passed check that waits for people, and those who have approved it so far."""

    result: Result
    entry: int
    approvers: tuple[str, ...] = ()
    line: bytes = field(default=b"", compare=False, repr=False)
    askers: tuple[Request, ...] = ()
    """The requests for its earlier stages."""
    hash: str = field(default="", compare=False, repr=False)
    """That of its entry."""


@dataclass(frozen=True)
class Undecided:
    """The latest stage of a check that may go on. `began` is the `look` of its first."""

    result: Result
    entry: int
    began: int
    askers: tuple[Request, ...]


@dataclass(frozen=True)
class Running:
    """A model's run on real rows that has not reached its reservation, and how often it has begun."""

    run: Run
    attempts: int


@dataclass(frozen=True)
class Unanswered:
    """A reservation without a result, and the bits that its sets had told when it was made."""

    reservation: Reservation
    bits: float
    after: Undecided | None = None
    """The check that it continues or, if it is a new one, that it gave up."""
    entry: int = 0

    @property
    def earlier_stage(self) -> Stage | None:
        """That which it follows, if it continues a check."""
        return self.after.result.stage if self.after and self.reservation.request.continues else None
