"""What a replay asks of an entry's keys and of its time stamp. It needs no network."""

from collections.abc import Iterator
from dataclasses import dataclass

from ledger_store.entry import Entry
from medagentrx.audit.recompute import Difference
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, KeyChange, Record
from medagentrx.protocol.state import LedgerState
from medagentrx.store import stamps


@dataclass(frozen=True)
class Stamps:
    """The time stamps that a replay has verified."""

    count: int
    last_entry: int
    last_time: str
    authorities: tuple[str, ...]
    """The root certificates that the plans named for them."""

    def __str__(self) -> str:
        return (
            f"Time stamps that verify: {self.count:,}. The last shows that entries 0 to {self.last_entry} "
            f"have not changed since {self.last_time} UTC. That rests on the word of the time-stamp "
            f"authority that the plan names: {'; '.join(self.authorities)}."
        )


def key_differences(state: LedgerState, entry: Entry, record: Record) -> Iterator[Difference]:
    """Only an entry that says so changes the signing key, and only a plan names a recovery key."""
    before = state.keys
    after = before.after(entry, entry.fields.get("ledger", "") if entry.seq == 0 else state.study)
    changed = after.signing != (before.signing or after.first)
    if changed != isinstance(record, KeyChange):
        yield "handover", "a new signing key in each `key` entry, and in no other", after.signing
    if isinstance(record, KeyChange) and changed:
        checked_name(record.by)
        checked_reason(record.reason, "why the key is replaced")
        if record.recovered != after.handovers[-1].recovers:
            yield "recovered", not record.recovered, record.recovered
    named = plan_of(record, state.method).recovery_key if isinstance(record, Adoption) else before.recovery
    if after.recovery != named:
        yield "handover.recovery_key", named, after.recovery


def stamped(state: LedgerState, entry: Entry, record: Record, so_far: Stamps | None) -> Stamps | None:
    """The stamps with this entry's. Raises `ValueError` if it needs one, and has none that is sound."""
    if (authority := stamps.authority_for(state, record)) is None:
        return so_far
    if (found := entry.stamped) is None:
        raise ValueError("is missing, though the plan asks for one")
    time = stamps.attested(authority, *found)
    named = dict.fromkeys((*(so_far.authorities if so_far else ()), *authority.named))
    return Stamps(1 + (so_far.count if so_far else 0), entry.seq, f"{time:%Y-%m-%d %H:%M}", (*named,))
