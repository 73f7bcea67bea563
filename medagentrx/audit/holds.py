"""What became of each formal check that passed and was held for a person."""

from dataclasses import dataclass, replace
from typing import Literal

from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Adoption, Approval, Record, Restoration, Result, Rollback

_REPLACED = "another check released a model"


@dataclass(frozen=True)
class Approved:
    """One person's approval."""

    entry: int
    recorded_at: str
    by: str
    reason: str
    signed: bool
    """Whether with a key of their own. If not, the name is as it was typed."""


@dataclass(frozen=True)
class Hold:
    """A held check, as far as the ledger has been read."""

    entry: int
    needed: int
    last_entry: int
    """The last that concerns it: its own, an approval, or the one at which it lapsed."""
    approvals: tuple[Approved, ...] = ()
    state: Literal["waiting", "released", "lapsed"] = "waiting"
    lapsed_because: str | None = None

    def __str__(self) -> str:
        if self.state == "released":
            return f"released by the approval in entry {self.last_entry}"
        if self.state == "lapsed":
            return f"lapsed at entry {self.last_entry}, when {self.lapsed_because}"
        return f"waiting, with {len(self.approvals)} of {self.needed} approvals"


class Holds:
    """A fold over the entries."""

    def __init__(self) -> None:
        self.by_entry: dict[int, Hold] = {}
        """Under the entry of the check, and under that of each of its approvals."""
        self._waiting: dict[int, int] = {}

    def add(self, seq: int, recorded_at: str, record: Record, plan: Plan) -> set[int]:
        """Take in the next entry, and give the entries whose hold it changes."""
        if isinstance(record, Adoption):
            return self._lapse(seq, "the plan was revised")
        if isinstance(record, Rollback):
            return self._lapse(seq, "the model in service was rolled back")
        if isinstance(record, Restoration) and record.ends_waiting:
            return self._lapse(seq, "the ledger was restored from an older backup")
        if isinstance(record, Approval) and record.look in self._waiting:
            hold = self.by_entry[self._waiting[record.look]]
            approved = Approved(seq, recorded_at, record.by, record.reason, bool(record.signature))
            hold = replace(hold, last_entry=seq, approvals=(*hold.approvals, approved))
            if not record.releases:
                return self._keep(hold)
            del self._waiting[record.look]
            return self._keep(replace(hold, state="released")) | self._lapse(seq, _REPLACED)
        if isinstance(record, Result) and record.verdict == Verdict.PENDING:
            self._waiting[record.look] = seq
            return self._keep(Hold(seq, max(plan.approvals.release, 1), seq))
        if isinstance(record, Result) and (record.request.job, record.verdict) == ("check", Verdict.ACCEPTED):
            return self._lapse(seq, _REPLACED)
        return set()

    def _keep(self, hold: Hold) -> set[int]:
        entries = {hold.entry, *(each.entry for each in hold.approvals)}
        self.by_entry |= dict.fromkeys(entries, hold)
        return entries

    def _lapse(self, seq: int, why: str) -> set[int]:
        changed: set[int] = set()
        while self._waiting:
            hold = self.by_entry[self._waiting.popitem()[1]]
            changed |= self._keep(replace(hold, last_entry=seq, state="lapsed", lapsed_because=why))
        return changed
