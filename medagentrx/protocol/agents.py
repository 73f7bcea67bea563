"""The fold over what each agent has heard, had scored and handed over."""

from collections import Counter
from dataclasses import dataclass, field

from medagentrx.criteria.label_free.verdict import ids_of
from medagentrx.protocol.answers import chance
from medagentrx.protocol.records import (
    Adoption,
    Baseline,
    Nomination,
    Question,
    Record,
    Restoration,
    Result,
    asker_of,
)


@dataclass(frozen=True)
class PastAnswer:
    """A look, as its caller heard it."""

    version: str
    date: str
    ask: Question
    allowed: bool
    failed_checks: tuple[str, ...]
    """The label-free checks that it failed, so that nothing was measured."""
    model_sha256: str | None


@dataclass(frozen=True)
class Heard:
    """An answer with its circumstances, of which none depends on a label."""

    answer: PastAnswer
    release: int
    """The one in service."""
    parts: tuple[str, ...]
    bits: float
    """Its price, had the caller been alone. The true one also follows what others were told."""


@dataclass(frozen=True)
class Nominee:
    """A model that was handed over for a formal check. Its version, its change and its note are claims."""

    number: int
    """From 1. The supervisor gives it to `check --nominee`."""
    version: str
    modification_id: str
    model_sha256: str | None
    """None for a recalibration, which is all in its metadata."""
    note: str
    by: str | None
    date: str
    looks: int
    """How often its nominator had asked whether these very bytes pass."""
    yeses: int


@dataclass
class AgentState:
    """Part of `LedgerState`."""

    heard: dict[str | None, list[Heard]] = field(default_factory=dict)
    """By caller."""
    nominations: dict[int, Nomination] = field(default_factory=dict)
    """By the nominee's number."""
    nominees: list[Nominee] = field(default_factory=list)
    """One for each of those."""
    numbers_given: int = 0
    """With those that an old backup has lost. A supervisor may have read one, so none is given again."""
    waiting: tuple[Nominee, ...] = ()
    """Those that have had no formal check, and were nominated against the model in service."""
    recent: Counter[str | None] = field(default_factory=Counter)
    """Each caller's nominations since the last formal check or revision."""
    rows_scored: Counter[int] = field(default_factory=Counter)
    """The agents' own rows, by the release that was in service."""
    _replies: Counter[tuple[str | None, Question, bool]] = field(default_factory=Counter)

    def enter(self, record: Record, in_service: int) -> None:
        """Take in a record, after which that release is in service."""
        if isinstance(record, Baseline):
            self.rows_scored[record.release] += record.rows
        elif isinstance(record, Nomination):
            self._nominate(record)
        elif isinstance(record, Restoration):
            self.numbers_given += sum(each.nominates for each in record.lost)
            for lost in filter(None, (each.baseline for each in record.lost)):
                self.rows_scored[lost.release] += lost.rows
        elif isinstance(record, Adoption):
            self.recent.clear()
        elif isinstance(record, Result) and record.request.job == "look":
            self._hear(record, in_service)
        elif isinstance(record, Result):
            checked = record.request.model, record.request.model_sha256
            self.recent.clear()
            self.waiting = tuple(e for e in self.waiting if (self.of(e).model, e.model_sha256) != checked)
        if self.waiting:
            self.waiting = tuple(each for each in self.waiting if self.of(each).release == in_service)

    def of(self, nominee: Nominee) -> Nomination:
        """Its entry."""
        return self.nominations[nominee.number]

    def _hear(self, result: Result, in_service: int) -> None:
        request, allowed, bits = result.request, result.told.allowed, 0.0
        if not (failed := ids_of(result.screened.failures)):
            yeses, noes = (self._replies[request.caller, request.ask, each] for each in (True, False))
            foretold = result.observed.chances.get("allowed")  # from the caller's own data alone
            bits = chance.bits(foretold or chance.by_counts(yeses, yeses + noes), allowed)
            self._replies[request.caller, request.ask, allowed] += 1
        answer = PastAnswer(
            request.model.version, request.date, request.ask, allowed, failed, request.model_sha256
        )
        heard = Heard(answer, in_service, result.inputs.fingerprints, bits)
        self.heard.setdefault(request.caller, []).append(heard)

    def _nominate(self, record: Nomination) -> None:
        meta, digest = record.model, record.model_sha256
        own = (each.answer for each in self.heard.get(record.caller, ()) if each.release == record.release)
        answers = [e.allowed for e in own if digest and (e.model_sha256, e.ask) == (digest, "passes")]
        self.numbers_given += 1
        nominee = Nominee(
            self.numbers_given,
            *(meta.version, meta.modification_id, digest, record.note, asker_of(record), record.date),
            looks=len(answers),
            yeses=sum(answers),
        )
        self.nominations[nominee.number] = record
        self.nominees.append(nominee)
        self.waiting += (nominee,)
        self.recent[record.caller] += 1
