"""The fold over the ledger: what each set has spent and told. Each entry costs the same to add."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ledger_store import VerificationError
from ledger_store.entry import Entry, forwarded
from ledger_store.handover import Keys
from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.plan.methods import METHOD, Rule, is_earlier
from medagentrx.plan.model import HeldModel, person
from medagentrx.protocol.agents import AgentState
from medagentrx.protocol.evidence.references import LIST_OF_FEATURES, Conditions, Inputs, ScoresRef, SetRef
from medagentrx.protocol.holds import Approved, Declined, Hold
from medagentrx.protocol.monitor.state import MonitorState
from medagentrx.protocol.records import (
    Addition,
    Adoption,
    Approval,
    Change,
    Cost,
    Decline,
    Disclosure,
    KeyChange,
    PartChange,
    Pin,
    Preflight,
    Proposal,
    Reading,
    Record,
    Recovery,
    Request,
    Reservation,
    Restoration,
    Result,
    Rollback,
    Run,
    asker_of,
)
from medagentrx.protocol.stored_format import method_of, record_of
from medagentrx.protocol.tallies import (
    AN_APPROVER,
    THE_SIGNING_KEY,
    Account,
    Held,
    Pins,
    RecoveryUse,
    Running,
    Unanswered,
    Undecided,
    Update,
    Withdrawal,
)

ONE_BIT = "allowed"
"""The name under which a thresholdout answer is priced, beside the check ids of exact ones."""
BETTER = "better"
"""The same for the answer to `ask="better"`."""
PASSED = "passed"
"""Whether a formal check passed every test."""
DECIDED = "decided"
"""The same for whether a stage ends its check."""
_OVERTURNED = "its records were changed, and it would now fail"


@dataclass
class LedgerState:
    """What the entries so far add up to. Requests, status, releases, pages and the replay all read this."""

    method: int = METHOD
    """The rules that decide the next entry. Only a replay of older entries lowers it."""
    highest_method: int = 0
    """Of any entry so far, even one that this release does not know."""
    study: str = ""
    """The ledger's name, from its first entry."""
    keys: Keys = field(default_factory=Keys)
    recoveries: tuple[RecoveryUse, ...] = ()
    time: str = ""
    """When the last entry was recorded."""
    latest: tuple[str, int] = ("", 0)
    """The latest time of any entry, and the first entry that has it."""
    counted: set[str] = field(default_factory=set)
    """The hashes of the lost entries that a restoration has counted."""
    lost_releases: list[str] = field(default_factory=list)
    """The dates of the releases among those."""
    lost_fault: bool = False
    """Whether one of those was rolled back or alarmed, and no model has been released since."""
    running: dict[tuple[object, ...], Running] = field(default_factory=dict)
    """By the request's `run_key`."""
    adoption: Adoption | None = None
    adoptions: tuple[Adoption, ...] = ()
    """Every plan that has been in force, in order."""
    noise_commitment: str | None = None
    last_look: int = 0
    gamma_look: int = 0
    pins: dict[str, Pins] = field(default_factory=dict)
    updates: list[Update] = field(default_factory=list)
    in_service: int = 0
    """A release's number. The first model is 0, and `updates[0]` is 1."""
    best: int = 0
    rollbacks: list[Rollback] = field(default_factory=list)
    withdrawals: dict[int, Withdrawal] = field(default_factory=dict)
    """By the number of the release that was rolled back."""
    batches: dict[str, Addition] = field(default_factory=dict)
    """By fingerprint, in order of arrival."""
    mended: set[str] = field(default_factory=set)
    """Those of them that were added again."""
    added_at: dict[str, int] = field(default_factory=dict)
    """The entry that first added each."""
    last_addition: int = 0
    """The entry of the latest addition."""
    retracted: dict[str, int] = field(default_factory=dict)
    """Those of the batches that no test or chart reads any more, each with the entry that says so."""
    changes: dict[int, Change] = field(default_factory=dict)
    """The updates, retractions and erasures, by entry."""
    renames: dict[str, str] = field(default_factory=dict)
    """The names that tables have had for the study's columns."""
    replaced: dict[str, str] = field(default_factory=dict)
    """The evidence that erasures have destroyed, and what stands in for each piece."""
    refused: set[str] = field(default_factory=set)
    """The keyed hashes of the erased ids."""
    passed: dict[int, Result] = field(default_factory=dict)
    """The check behind each release, by its `look`."""
    undermined: dict[int, tuple[int, tuple[str, ...]]] = field(default_factory=dict)
    """Those of them that would fail on today's records: the entry that changed those, and the check ids."""
    last_tested: int = 0
    """The entry of the latest formal check that tested its candidate."""
    undecided: Undecided | None = None
    """A new check, a release, a rollback or a revision ends it."""
    check_days: dict[int, tuple[str, float]] = field(default_factory=dict)
    """For each check that spent alpha: the day of its latest stage, and that alpha."""
    proposal: Proposal | None = None
    proposed: dict[int, str] = field(default_factory=dict)
    """The digest of each revision that has waited for signatures, by its number."""
    approved: Held | None = None
    """The check that an approval released last."""
    disclosed: set[str] = field(default_factory=set)
    looks_at: dict[frozenset[str], list[int]] = field(default_factory=dict)
    """The entries of the looks that read labels, by the sets that they read."""
    watch: MonitorState = field(default_factory=MonitorState)
    agents: AgentState = field(default_factory=AgentState)
    first_model: HeldModel | None = None
    """The one in service before any release, once the guard has run it. It outlives a revision."""
    first_conditions: Conditions | None = None
    held: dict[int, Held] = field(default_factory=dict)
    """By the check's `look`. A release or a revision ends the wait of all."""
    holds: dict[int, Hold] = field(default_factory=dict)
    """What has become of each check that was ever held, by its `look`."""
    declines: tuple[Declined, ...] = ()
    """Every check and revision that a person has turned down, in order."""
    used_by: Counter[str | None] = field(default_factory=Counter)
    leaders: dict[str | None, Inputs] = field(default_factory=dict)
    """For each caller, what was read for the last candidate that heard it was better."""
    unanswered: dict[int, Unanswered] = field(default_factory=dict)
    """By the reservation's `look`."""
    pending: dict[tuple[str | None, ...], Reservation] = field(default_factory=dict)
    """Those of them that have a request id, by request key."""
    answered: dict[tuple[str | None, ...], tuple[int, bytes]] = field(default_factory=dict)
    """The place and the line of each result that has a request id."""
    undelivered: list[tuple[int, bytes]] = field(default_factory=list)
    """The same for each formal check whose result was written, but cut off before it was signed and told."""
    at: tuple[int, str] = (0, "")
    """The number and the hash of the last entry."""
    _entry_method: int = METHOD
    last_check: tuple[int, bytes] | None = None
    _checked_under: defaultdict[str, dict[str, Adoption]] = field(default_factory=lambda: defaultdict(dict))
    _accounts: dict[str, Account] = field(default_factory=dict)
    _bits: defaultdict[frozenset[str], float] = field(default_factory=lambda: defaultdict(float))
    _replies: Counter[tuple[str, str, bool]] = field(default_factory=Counter)

    @property
    def public_key(self) -> str:
        """The ledger's first. It names the ledger for life, whichever key signs."""
        return self.keys.first

    def account(self, fingerprint: str) -> Account:
        """What a set has spent."""
        return self._accounts.get(fingerprint) or Account({fingerprint})

    def pinned(self, fingerprint: str) -> dict[str, str]:
        """The digest of each column of that set that is fixed under the plan in force."""
        return self.pins.get(fingerprint, Pins()).columns

    @property
    def last_change(self) -> int:
        """The entry of the latest update, retraction or erasure."""
        return next(reversed(self.changes), 0)

    def ref_of(self, fingerprint: str, keys: Iterable[str] = ()) -> SetRef:
        """A pinned part as it is now, with those of the `keys` that the ledger has."""
        pins = self.pins[fingerprint]
        held = {name: digest for name in keys if (digest := pins.latest.get(f"text {name.casefold()}"))}
        return SetRef(fingerprint, held, endpoints=pins.endpoints, version=pins.version)

    def as_it_is(self, ref: SetRef) -> SetRef:
        """A part that an earlier entry names, with the outcomes, groups and weights that it has now."""
        if not (pins := self.pins[ref.labels]).changed_at:
            return ref
        weights = ref.weights and pins.latest.get("sampling weights")
        return replace(
            ref, keys=self.ref_of(ref.labels, ref.keys).keys, weights=weights, version=pins.version
        )

    def in_use(self, fingerprint: str) -> bool:
        """Whether tests and charts may read a part: it is not retracted, and waits for no outcome."""
        version = self.pins[fingerprint].version if fingerprint in self.pins else None
        return fingerprint not in self.retracted and (version is None or version.used > 0)

    def was_read(self, fingerprint: str) -> bool:
        """Whether a look or a check has been spent on this part, or on an earlier edition of it."""
        return any(self.pins[each].read for each in self.account(fingerprint).sets & self.pins.keys())

    def has_told(self, batch: str) -> bool:
        """Whether a batch was read or charted, or its outcomes doubted. If not, to retract it is free."""
        watch, addition = self.watch, self.batches[batch]
        updates = (each for each in self.changes.values() if batch in each.fingerprints)
        doubts = (*addition.accepted, *(doubt for each in updates for doubt in each.accepted))
        doubted = any(doubt.of_outcomes for doubt in doubts)
        return self.was_read(batch) or batch in watch.ever_charted or doubted or bool(addition.inherits_from)

    def changed_since(self, entry: int, inputs: Inputs) -> bool:
        """Whether any part that `inputs` name has been updated or retracted since that entry."""
        parts = {each.labels for each in inputs.sets}
        changes = (change for at, change in self.changes.items() if at > entry)
        return any(parts.intersection(change.fingerprints) for change in changes)

    def _read_with(self, fingerprints: Iterable[str]) -> list[float]:
        family = set().union(*(self.account(fingerprint).sets for fingerprint in fingerprints))
        return [bits for read, bits in self._bits.items() if read & family]

    def bits(self, *fingerprints: str) -> float:
        """The price of all answers that read any of these sets."""
        return sum(self._read_with(fingerprints), 0.0)

    def has_answered(self, *fingerprints: str) -> bool:
        """Whether any of these sets has."""
        return bool(self._read_with(fingerprints))

    def replies(self, fingerprint: str, question: str) -> tuple[int, int]:
        """How often this set has said yes to the one bit or to a check id, and how often it has answered."""
        yeses = self._replies[fingerprint, question, True]
        return yeses, yeses + self._replies[fingerprint, question, False]

    def checked_under(self, fingerprint: str) -> list[Adoption]:
        """The plans under which a formal check has read this set, or an earlier edition of it."""
        family = sorted(self.account(fingerprint).sets & self._checked_under.keys())
        return [plan for each in family for plan in self._checked_under[each].values()]

    def conditions_of(self, release: int) -> Conditions | None:
        """Those under which the guard first ran that release or, for 0, the first model."""
        return self.updates[release - 1].conditions if release else self.first_conditions

    def release(self, number: int) -> Update | None:
        """None for the first model."""
        return self.updates[number - 1] if number else None

    def hold_at(self, entry: int) -> Hold | None:
        """That of the held check in this entry, or of the check that this entry approved."""
        return next((hold for hold in self.holds.values() if entry in hold.entries), None)

    def declines_of(self, inputs: Inputs) -> list[Declined]:
        """Those of this very candidate."""
        return [each for each in self.declines if each.is_of(inputs, self.replaced)]

    def decliners_of(self, inputs: Inputs) -> tuple[str, ...]:
        """Those who made them, each once."""
        return (*{person(each.record.by): each.record.by for each in self.declines_of(inputs)}.values(),)

    def model_of(self, release: int) -> str | None:
        """The digest of that release's bytes, if the guard holds them."""
        if update := self.release(release):
            return update.model
        return self.first_model.sha256 if self.first_model else None

    def are_one_model(self, first: int, second: int) -> bool:
        """Whether two releases have the same bytes or, without bytes, the same scores on some set."""
        held = self.model_of(first), self.model_of(second)
        if all(held):
            return held[0] == held[1]
        return any(
            first in p.releases and p.releases[first] == p.releases.get(second) for p in self.pins.values()
        )

    def ranking_of(self, release: int) -> int:
        """The release by whose ranking this one orders patients: itself, unless it is a recalibration."""
        while (update := self.release(release)) and update.recalibrates:
            release = update.replaced
        return release

    @property
    def serving(self) -> Update | None:
        """The release in service, unless that is the first model."""
        return self.release(self.in_service)

    @property
    def release_dates(self) -> list[str]:
        """Those of all that count against the plan's updates."""
        return [*(each.date for each in self.updates), *self.lost_releases]

    @property
    def unmonitored_rows(self) -> int:
        """Those that the monitor's next run would chart."""
        return sum(self.batches[name].rows for name in self.watch.waiting)

    @property
    def unscored_rows(self) -> int:
        """Those that it would leave out, for want of the scores of the model in service."""
        usable = filter(self.in_use, self.watch.arrived)
        return sum(self.batches[name].rows for name in usable) - self.unmonitored_rows

    def name_of(self, release: int) -> str:
        """A release, as messages call it."""
        return str(self.release(release) or "the first model")

    def scores_of(self, fingerprint: str, release: int) -> str | None:
        """That release's scores on this set, if the ledger has them."""
        return self.pins.get(fingerprint, Pins()).releases.get(release)

    def alike(self, one: int, other: int) -> bool:
        """Whether those are one release, or have the very same scores on some set."""
        known = (pins.releases for pins in self.pins.values() if one in pins.releases)
        return one == other or any(each[one] == each.get(other) for each in known)

    def relabels(self, scores: str, release: int, given: Mapping[int, ScoresRef]) -> bool:
        """Whether `given` says that one release's scores are those of another model."""
        return any(ref.scores == scores and not self.alike(release, other) for other, ref in given.items())

    def current(self, fingerprint: str) -> str | None:
        """The same for the model in service."""
        return self.scores_of(fingerprint, self.in_service)

    def with_leader(self, caller: str | None, inputs: Inputs) -> Inputs:
        """With the caller's best so far. On other rows, or against another model, it is `previous` again."""

        def contest(read: Inputs) -> list[tuple[str, str | None]]:
            return [(p.test_set.labels, p.previous.scores if p.previous else None) for p in read.parts]

        last = self.leaders.get(caller)
        same = last is not None and contest(last) == contest(inputs)
        ahead = {p.test_set.labels: p.candidate for p in last.parts} if last and same else {}

        def led(part: Inputs) -> Inputs:
            best = ahead.get(part.test_set.labels) or part.previous
            return replace(part, leader=best and ScoresRef(best.scores))

        return inputs.each_part(led)

    def is_stale(self, ref: SetRef, scores: str) -> bool:
        """Whether a column from which the guard worked out these scores has changed since."""
        given = self.pins.get(ref.labels, Pins()).scored_from.get(scores, {})
        now = {name.casefold(): digest for name, digest in ref.features.items()}
        return any(now.get(name.casefold(), digest) != digest for name, digest in given.items())

    def has_moved(self, fingerprint: str, scores: str, canary: str | None) -> bool:
        """Whether the endpoint's weights are no longer those that gave these scores."""
        return canary is not None and self.pins[fingerprint].canaries.get(scores, canary) != canary

    def release_of(self, fingerprint: str, previous: ScoresRef) -> int:
        """Which release `previous` is. Unknown scores are the one in service, on the caller's word."""
        if (current := self.current(fingerprint)) == previous.scores:
            return self.in_service
        if previous.release is not None and current is None:
            return previous.release
        return self.pins.get(fingerprint, Pins()).lineage.get(previous.scores, self.in_service)

    def superseded(self, inputs: Inputs) -> bool:
        """Whether `previous` is a model that is no longer in service."""
        compared = ((part.test_set.labels, part.previous) for part in inputs.parts)
        return any(
            scores and self.release_of(labels, scores) != self.in_service for labels, scores in compared
        )

    def is_abandoned(self, reservation: Reservation) -> bool:
        """Whether its records have changed, or it is a stage of a check that ended or went on without it."""
        waited = self.unanswered[reservation.look]
        overtaken = reservation.request.continues and waited.after != self.undecided
        return overtaken or self.changed_since(waited.entry, reservation.inputs)

    def unfinished_checks(self, plan: str) -> list[Reservation]:
        """The formal checks that were cut off under the plan of that digest, against the current model."""
        found = (each.reservation for each in self.unanswered.values())
        return [
            each
            for each in found
            if (each.request.job, each.request.plan) == ("check", plan)
            and not (self.superseded(each.inputs) or self.is_abandoned(each))
        ]

    def apply(self, entry: Entry) -> Record:
        """Take in the ledger's next entry, and give its record."""
        record = record_of(entry)
        if (entry.seq == 0) != (entry.kind == "open"):
            raise VerificationError(
                f"entry {entry.seq}: a ledger opens once, with its first entry", entry.seq
            )
        self.highest_method = max(self.highest_method, self.require_method(entry))
        self._entry_method = method_of(entry)
        if entry.seq == 0:
            self.study = entry.fields.get("ledger", "")
        self.keys = self.keys.after(entry, self.study)
        self.at, self.time = (entry.seq, entry.hash), entry.fields.get("recorded_at", "")
        if self.time > self.latest[0]:
            self.latest = self.time, entry.seq
        self.enter(record)
        if isinstance(record, Result):
            for request in filter(None, (record.request, record.resumed_by)):
                if request.request_id is not None:
                    self.answered[request.key] = entry.seq, entry.line
            if record.request.job == "check":
                self.last_check = entry.seq, entry.line
            if record.verdict == Verdict.PENDING:
                self.held[record.look] = replace(self.held[record.look], line=entry.line)
        last = self.last_check
        if isinstance(record, Recovery) and last and last[0] >= entry.seq - record.unsigned:
            self.undelivered.append(last)
        return record

    def require_method(self, entry: Entry) -> int:
        """The entry's method. Raises `VerificationError` if the ledger had left those rules behind."""
        method = entry.fields.get("method")
        if type(method) is not int:  # the store's own entries have none
            return 0
        binding = Rule.METHOD_NEVER_FALLS.applies(self.highest_method) or entry.kind == "plan"
        if binding and is_earlier(method, than=self.highest_method):
            raise VerificationError(
                f"entry {entry.seq} claims method {method}, when the ledger had reached method "
                f"{self.highest_method}",
                entry.seq,
            )
        return method

    def enter(self, record: Record) -> None:
        """Take in a record. A simulation calls this without a ledger."""
        if isinstance(record, Adoption):
            self.adoption, self.proposal = record, None
            self._end_waiting("the plan was revised")
            self.adoptions += (record,)
            self.noise_commitment = self.noise_commitment or record.noise_commitment
            for pins in self.pins.values():  # a revision may mend a column, which is then pinned anew
                pins.columns.clear()
                pins.from_candidate.clear()
            if record.recovery_signature:
                self._recovered(AN_APPROVER, self.time[:10], record)
        elif isinstance(record, KeyChange):
            if record.recovered:
                self._recovered(THE_SIGNING_KEY, record.date, record)
        elif isinstance(record, Pin):
            self._pin(record.inputs)
            self._inherit(record.inputs.test_set.labels, record.inherits_from, altered=record.alters)
        elif isinstance(record, Change):
            self._change(record)
        elif isinstance(record, Addition):
            self._add(record)
        elif isinstance(record, Rollback):
            self.rollbacks.append(record)
            self.withdrawals[record.withdrawn] = Withdrawal(
                self.at[0], self.time, asker_of(record), record.reason
            )
            self._put_in_service(record.to, "the model in service was rolled back")
        elif isinstance(record, Proposal):
            self.proposal = record
            self.proposed[record.revision.revision] = record.revision.plan_digest
        elif isinstance(record, Disclosure):
            (self.disclosed if record.of == "looks" else self.watch.shown).update(record.sets)
        elif isinstance(record, Reading):
            self.watch.enter(self.at[0], record)
            self._bits[frozenset(self.watch.charted)] += record.bits  # a chart rests on all of them
        elif isinstance(record, Preflight):
            self._open_account(record.inputs.test_set.labels).preflights += 1
        elif isinstance(record, Run):
            earlier = self._refund_run(record.request)
            self.running[record.request.run_key] = Running(record, earlier + 1)
            self._charge_run(record, 1)
        elif isinstance(record, Restoration):
            self._restore(record)
        elif isinstance(record, Reservation):
            self._refund_run(record.request)
            self._reserve(record)
        elif isinstance(record, Result):
            self._settle(record)
        elif isinstance(record, Approval) and record.look in self.held:
            self._approve(record)
        elif isinstance(record, Decline):
            self._decline(record)
        self.agents.enter(record, self.in_service)

    def _decline(self, decline: Decline) -> None:
        declined = Declined(self.at[0], self.time, decline)
        self.declines += (declined,)
        if self.proposal and self.proposal.revision.revision == decline.revision:
            self.proposal = None
        # One model may wait twice, and a signature on its other check must not release it.
        for look, held in [*self.held.items()]:
            if not declined.is_of(held.result.inputs, self.replaced):
                continue
            if held.entry == decline.check:
                del self.held[look]
                self.holds[look] = replace(
                    self.holds[look], last_entry=self.at[0], state="declined", decline=declined
                )
            else:
                self._lapse(look, "the same model was declined")

    def _recovered(self, replaced: str, date: str, record: Adoption | KeyChange) -> None:
        self.recoveries += (RecoveryUse(self.at[0], date, replaced, record.by, record.reason),)

    def _approve(self, approval: Approval) -> None:
        look, entry = approval.look, self.at[0]
        held, hold = self.held[look], self.holds[look]
        approved = Approved(entry, self.time, approval.by, approval.reason, bool(approval.signature))
        self.held[look] = held = replace(held, approvers=(*held.approvers, approval.by))
        self.holds[look] = hold = replace(hold, last_entry=entry, approvals=(*hold.approvals, approved))
        if approval.releases:
            self.holds[look] = replace(hold, state="released")
            self.approved = self.held.pop(look)
            self._release(held.result, approval.date, held.approvers)

    def _end_waiting(self, why: str) -> None:
        """Held and undecided checks lapse, since the plan or the model that they were run against is gone."""
        for look in [*self.held]:
            self._lapse(look, why)
        self.undecided = None

    def _lapse(self, look: int, why: str) -> None:
        del self.held[look]
        self.holds[look] = replace(
            self.holds[look], last_entry=self.at[0], state="lapsed", lapsed_because=why
        )

    def _open_account(self, fingerprint: str, inherits_from: Iterable[str] = ()) -> Account:
        account = self.account(fingerprint)
        for other in inherits_from:
            if other not in account.sets:
                account.absorb(self.account(other))
        self._accounts |= dict.fromkeys(account.sets, account)
        return account

    def _inherit(self, fingerprint: str, earlier: Sequence[str], *, altered: bool) -> None:
        """A new edition of some patients takes over their account, and the memory of what was corrected."""
        pins = self.pins[fingerprint]
        for name in earlier:
            theirs = self.pins[name]
            suspect = (altered and self.was_read(name)) or (theirs.failed and pins.version)
            own = [name] if theirs.uncorrected or suspect else []
            pins.former = tuple(dict.fromkeys((*pins.former, *(theirs.former or own))))
        self._open_account(fingerprint, earlier)

    def _pin(self, inputs: Inputs) -> None:
        ref = inputs.test_set
        pins = self.pins.setdefault(ref.labels, Pins())
        mended = any(pins.latest.get(key, digest) != digest for key, digest in ref.pinned)
        if mended:
            pins.drawn = {}
        if mended and pins.read and pins.version and ref.version != pins.version:  # from a new table
            pins.uncorrected = pins.uncorrected or pins.version
        pins.columns, pins.version = dict(ref.pinned) | pins.columns, ref.version or pins.version
        pins.latest |= dict(ref.pinned)
        pins.from_candidate.update(ref.from_candidate)
        pins.anchor, pins.endpoints = pins.anchor or inputs.anchor, ref.endpoints
        for each in (inputs.previous, inputs.anchor):
            if each and each.model and each.release == 0:
                self.first_model = self.first_model or HeldModel(each.model, each.inputs)
                self.first_conditions = self.first_conditions or each.conditions
        if (best := inputs.best) and best.release is not None:
            pins.note(best, best.release, ref)
        if inputs.previous:
            pins.first_previous = pins.first_previous or inputs.previous
            pins.note(inputs.previous, self.release_of(ref.labels, inputs.previous), ref)

    def _add(self, addition: Addition) -> None:
        """Patients who are there already only have their scores or their table mended."""
        ref, watch = addition.inputs.test_set, self.watch
        first, self.last_addition = self.batches.get(ref.labels), self.at[0]
        self._pin(Inputs(ref))
        pins = self.pins[ref.labels]
        given = {each.release or 0: each for each in addition.scored}
        for release, scores in [*pins.releases.items()]:
            if release in given or self.relabels(scores, release, given):
                pins.releases.pop(release)
        pins.lineage = {scores: release for release, scores in pins.releases.items()}
        for release, each in given.items():
            pins.note(each, release, ref)
        if first is None:
            self.batches[ref.labels], self.added_at[ref.labels] = addition, self.at[0]
            self._inherit(ref.labels, addition.inherits_from, altered=True)
            watch.arrived += [ref.labels] * addition.monitored
        else:
            self.mended.add(ref.labels)
        if first and ref.labels in watch.arrived:
            others = {
                release: ScoresRef(scores, release=release) for release, scores in pins.releases.items()
            }
            read = Inputs(first.inputs.test_set, others.pop(self.in_service, None))
            self.batches[ref.labels] = replace(first, inputs=read, others=(*others.values(),))
        self.batches[ref.labels] = replace(self.batches[ref.labels], encoding=addition.encoding)
        self.renames |= addition.renames
        self._price([ref.labels], addition.bits)
        self._line_up()

    def _price(self, parts: Iterable[str], bits: float) -> None:
        if bits:
            self._bits[frozenset(parts)] += bits

    def _line_up(self) -> None:
        """Find the batches that the monitor's next run will chart."""
        watch = self.watch
        watch.arrived = [name for name in watch.arrived if name not in self.retracted]
        watch.waiting = [n for n in watch.arrived if self.batches[n].inputs.previous and self.in_use(n)]

    def _change(self, change: Change) -> None:
        entry, read = self.at[0], {*change.fingerprints}
        if self.undecided and ends_stages(change, self.undecided.result.inputs):
            self.undecided = None
        self.changes[entry] = replace(change, replaces={}, refused=())  # those are long, and kept below
        self.renames |= change.renames
        self.refused.update(change.refused)
        if change.replaces:
            self.replaced = forwarded(self.replaced, change.replaces)
            for pins in self.pins.values():
                for digests in (pins.columns, pins.latest, *pins.scored_from.values()):
                    digests |= {key: change.replaces.get(each, each) for key, each in digests.items()}
        for part in change.parts:
            self._change_part(part)
        if change.retracted:
            self.retracted[change.retracted] = entry
            self.watch.rewind(change.retracted, alarms_stand=False)
        self._line_up()
        for retest in change.retests:
            held = self.held.get(retest.look)
            read.update(
                each.labels for each in (held.result if held else self.passed[retest.look]).inputs.sets
            )
            if not retest.failed_checks:
                self.undermined.pop(retest.look, None)
            elif held:
                self._lapse(retest.look, _OVERTURNED)
            else:
                self.undermined.setdefault(retest.look, (entry, retest.failed_checks))
        self._price(read, change.bits)

    def _change_part(self, part: PartChange) -> None:
        ref, pins = part.records, self.pins[part.records.labels]
        pins.version, pins.uncorrected, pins.changed_at = ref.version, part.uncorrected, self.at[0]
        pins.latest |= dict(ref.pinned)
        pins.columns |= {key: digest for key, digest in ref.pinned if key in pins.columns}
        pins.regrade(part.regraded)
        if part.columns:
            pins.drawn = {}
            pins.columns.pop(LIST_OF_FEATURES, None)
        # Or a candidate would be given the mended inputs, and compared with scores from the old ones.
        if pins.anchor and self.is_stale(ref, pins.anchor.scores):
            pins.anchor = pins.first_previous = None
        if (batch := self.batches.get(ref.labels)) and ref.version:
            self.batches[ref.labels] = replace(
                batch,
                inputs=batch.inputs.with_scores(lambda each: each.regraded(part.regraded)),
                others=tuple(each.regraded(part.regraded) for each in batch.others),
                rows=ref.version.used or batch.rows,
                events=part.events,
            )
            if part.moves_charts:
                self.watch.rewind(ref.labels, alarms_stand=not part.alters)

    def _reserve(self, reservation: Reservation) -> None:
        request, inputs = reservation.request, reservation.inputs
        undecided = self.undecided
        tests = request.job == "check" and not reservation.screened.failures
        self.last_look = reservation.look
        bits = self.bits(*(each.labels for each in inputs.sets), *inputs.retracted)
        after = undecided if tests or request.continues else None
        self.unanswered[reservation.look] = Unanswered(reservation, bits, after, self.at[0])
        if request.request_id is not None:
            self.pending[request.key] = reservation
        for part in (each.labels for each in inputs.sets):
            if part in self.pins:
                self.pins[part].read = True
            if tests and self.adoption:
                self._checked_under[part][self.adoption.plan_digest] = self.adoption
        for each in filter(None, (*inputs.parts, inputs.secondary)):
            if (
                (given := each.candidate)
                and given.model
                and given.outputs
                and each.test_set.labels in self.pins
            ):
                self.pins[each.test_set.labels].drawn.setdefault(given.draw, given.outputs)
        if request.continues and undecided:
            self.check_days[undecided.began] = request.date, self.check_days[undecided.began][1]
            return
        if tests:
            self.last_tested = self.at[0]
            self.check_days[reservation.look], self.undecided = (request.date, reservation.alpha), None
        self._charge(inputs.payer, request.job, request.caller, reservation.alpha)

    def _charge(self, payer: str, job: str, caller: str | None, alpha: float = 0.0, count: int = 1) -> None:
        account = self._open_account(payer)
        self.used_by[caller] += count * (job != "preflight")
        account.looks += count * (job == "look")
        account.checks += count * (job == "check")
        account.preflights += count * (job == "preflight")
        account.alpha_spent += alpha
        account.wealth_lost += _stake(alpha)

    def _charge_run(self, run: Run, count: int) -> None:
        if not run.request.continues:  # the first stage paid for all
            self._charge(run.payer, run.request.job, run.request.caller, count=count)

    def _refund_run(self, request: Request) -> int:
        """The entry that follows a run pays in its place. Gives how often the run had begun."""
        if (earlier := self.running.pop(request.run_key, None)) is None:
            return 0
        self._charge_run(earlier.run, -1)
        return earlier.attempts

    def _restore(self, restoration: Restoration) -> None:
        lost, check = restoration.lost, self.undecided.began if self.undecided else None
        if check is None and Rule.LOST_STAGE_JOINS_ITS_CHECK.applies(self._entry_method):
            check = max(self.unanswered.keys() & self.check_days.keys(), default=None)
        for cost in lost:
            check = self._count(cost, check)
        if any(each.spent for each in lost):  # a run may have been finished since
            self.running = {}
        if restoration.ends_waiting:
            self._end_waiting("the ledger was restored from an older backup")
        self.lost_releases += [each.date for each in lost if each.releases and each.look not in self.held]
        self.lost_fault |= restoration.hides_a_fault
        serving = self.serving.entry if self.serving else 0
        readings = (each.reading for each in lost if each.reading and each.entry > serving)
        self.watch.lost[self.at[0]] = tuple(each for each in readings if each.release == self.in_service)

    def _count(self, cost: Cost, check: int | None) -> int | None:
        """`check` is the key in `check_days` of the one that a further stage would belong to."""
        self.counted.add(cost.hash)
        if cost.spent:
            self._charge(cost.payer, cost.spent, cost.caller, cost.alpha or 0.0)
        if cost.look > self.last_look:  # so that no noise is used twice
            self.last_look = self.gamma_look = cost.look
        if cost.alpha is not None:
            if cost.spent or check is None:
                check = -len(self.check_days) - 1  # a lost check has no look of its own here
            day, alpha = self.check_days.get(check, (cost.date, cost.alpha))
            self.check_days[check], self.undecided = (max(day, cost.date), alpha), None
            plans = self.adoptions
            plan = next((each for each in plans if each.plan_digest == cost.plan), plans[-1])
            for part in cost.sets:
                self._checked_under[part][plan.plan_digest] = plan
        if cost.bits is not None:
            charted = self.watch.charted if cost.reading else ()
            self._bits[frozenset((*cost.sets, *charted))] += cost.bits
            if answered := self.unanswered.pop(cost.look, None):
                self.pending.pop(answered.reservation.request.key, None)
        for part in self.pins.keys() & set(cost.sets if cost.look or cost.reading else ()):
            self.pins[part].read = True
        for look in self.held.keys() & set(cost.overturns):
            self._lapse(look, _OVERTURNED)
        if cost.key_change:
            self.enter(cost.key_change)
        if cost.disclosure:
            self.enter(cost.disclosure)
        if cost.decline:
            self._decline(cost.decline)
        return check

    def _settle(self, result: Result) -> None:
        request, fingerprint = result.request, result.inputs.payer
        self.unanswered.pop(result.look, None)
        self.pending.pop(request.key, None)
        if result.chances:
            self._bits[frozenset(each.labels for each in result.inputs.sets)] += result.bits
        if request.job == "look" and result.level is not None:
            self.looks_at.setdefault(frozenset(e.labels for e in result.inputs.sets), []).append(self.at[0])
        bit = result.answer.allowed
        replies = {ONE_BIT: bit, BETTER: bit, DECIDED: result.verdict != Verdict.UNDECIDED}
        replies[PASSED] = not result.failed_checks
        failed = (result.observed.foretold or result).failed_checks
        for question in result.chances:
            self._replies[fingerprint, question, replies.get(question, question not in failed)] += 1
        if request.ask == BETTER and bit:
            self.leaders[request.caller] = result.inputs
        if result.answer.source == "holdout" and result.observed.validation_slack is not None:
            self.gamma_look = result.look
        began, askers = result.look, tuple[Request, ...]()
        if request.continues and self.undecided:
            began, askers, self.undecided = self.undecided.began, self.undecided.askers, None
        if request.job == "check" and result.verdict == Verdict.ACCEPTED:
            self._release(result, request.date, ())
        elif result.verdict == Verdict.PENDING:
            self.held[result.look] = Held(result, self.at[0], askers=askers, hash=self.at[1])
            assert self.adoption is not None
            self.holds[result.look] = Hold(
                self.at[0], self.adoption, last_entry=self.at[0], decliners=self.decliners_of(result.inputs)
            )
        elif request.job == "check" and result.verdict == Verdict.FAILED and result.level is not None:
            for part in self.pins.keys() & {each.labels for each in result.inputs.sets}:
                self.pins[part].failed = True
        elif result.verdict == Verdict.UNDECIDED:
            askers += (request, *filter(None, [result.resumed_by]))
            self.undecided = Undecided(result, self.at[0], began, askers)

    def _put_in_service(self, release: int, why: str) -> None:
        leaving, self.in_service = self.in_service, release
        self._end_waiting(why)
        # A model may have been released again since, and what was seen of it then holds for this release too.
        later = range(release + 1, len(self.updates) + 1)
        same = [release, *(each for each in later if self.are_one_model(each, release))]
        self.watch.restart(self.unmonitored_rows, leaving, same)

    def _release(self, result: Result, date: str, approvers: tuple[str, ...]) -> None:
        if (candidate := result.inputs.candidate) is None:
            return
        request, plan = result.request, self.adoption
        account = self._open_account(result.inputs.payer)
        account.passes += 1
        self.passed[result.look], self.lost_fault = result, False
        account.wealth_lost -= _stake(result.alpha)
        self.updates.append(
            Update(
                version=request.model.version,
                date=date,
                plan=request.plan,
                architecture=request.model.architecture_sha256,
                scores=candidate.scores,
                look=result.look,
                model=candidate.model,
                inputs=candidate.inputs,
                conditions=candidate.conditions,
                change=result.change,
                plan_id=plan.plan_id if plan else "",
                revision=plan.revision if plan else 0,
                entry=self.at[0],
                entry_hash=self.at[1],
                approvers=approvers,
                replaced=self.in_service,
                recalibrates=request.model.recalibration is not None,
                method=self._entry_method,
                recorded_at=self.time,
                asked_by=asker_of(request),
            )
        )
        self._put_in_service(len(self.updates), "another check released a model")
        if result.observed.beats_best:
            self.best = self.in_service
        scored = [(part.test_set, part.candidate or candidate) for part in result.inputs.parts]
        scored += [(SetRef(labels), ScoresRef(scores)) for labels, scores in result.inputs.elsewhere.items()]
        for ref, scores in scored:
            self.pins.setdefault(ref.labels, Pins()).note(scores, self.in_service, ref)


def ends_stages(change: Change, read: Inputs) -> bool:
    """Whether it ends an undecided check, which keeps its scores on the rows that it has `read`."""
    given = {name.casefold() for name in read.candidate.inputs} if read.candidate else set()
    rescored = (part.records.labels for part in change.parts if given & {*map(str.casefold, part.columns)})
    regraded = (part.records.labels for part in change.parts if part.regraded)
    return bool({change.retracted, *rescored, *regraded} & {each.labels for each in read.sets})


def _stake(alpha: float) -> float:
    return alpha / (1 - alpha) if alpha < 1 else float("inf")
