"""A ledger beside what this account remembers of it. `ledger_store/memory.py` keeps the files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ledger_store.entry import Entry, read_line, sha256
from ledger_store.memory import Memory, Seen, lines_of
from medagentrx.protocol.losses import cost_of
from medagentrx.protocol.records import Cost, Record, Restoration
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import cost_in, record_of, stored


@dataclass(frozen=True)
class Behind:
    """A ledger lacks the newest entry that is remembered of it."""

    log: Path
    newest: Seen

    @property
    def is_copy(self) -> bool:
        """Whether the study has gone on in another folder, where it still is."""
        other = Path(self.newest.log)
        return other != self.log and other.is_file() and self.newest.is_in(other)

    def __str__(self) -> str:
        if self.is_copy:
            return (
                f"{self.log} is an older copy of {self.newest.log}, which has reached entry "
                f"{self.newest.seq}. Work in that folder"
            )
        return (
            f"{self.log} is behind: it lacks entry {self.newest.seq}, which this account has seen in it. An "
            "old backup forgets what was spent and withdrawn since. Restore a newer one or, if there is "
            "none, run `medagentrx ledger recover`"
        )


def memory_of(state: LedgerState) -> Memory:
    """That of a ledger that has been opened."""
    return Memory(state.study, state.public_key)


def behind(state: LedgerState, log: Path) -> Behind | None:
    """None if the ledger holds all that is remembered, or has counted what it lost."""
    newest = memory_of(state).newest() if state.study else None
    if newest is None or newest.hash == state.at[1] or newest.hash in state.counted or newest.is_in(log):
        return None
    return Behind(log.resolve(), newest)


def lives_elsewhere(state: LedgerState, log: Path) -> bool:
    """Whether this is a copy of a ledger that is still where this account last wrote to it."""
    newest = memory_of(state).newest()
    return newest is not None and Behind(log.resolve(), newest).is_copy


def lost(state: LedgerState, log: Path) -> list[Cost]:
    """The remembered entries that the ledger neither holds nor has counted."""
    held = {*map(sha256, lines_of(log, 0)), *state.counted}
    return [cost_in(each.kept) for each in memory_of(state).everything() if each.hash not in held]


def _seen(entry: Entry, record: Record, log: Path) -> Iterator[Seen]:
    counted = record.lost if isinstance(record, Restoration) else ()
    for cost in (*counted, cost_of(entry.seq, entry.hash, record)):
        kept = {key: value for key, value in stored(cost).items() if value is not None}
        yield Seen(cost.entry, cost.hash, str(log), kept)


def remember(
    memory: Memory, log: Path, at: tuple[int, str], last: tuple[Entry, Record] | None = None
) -> None:
    """Bring the memory up to the entry `at`. `last` is that entry, where the caller has just written it."""
    newest = memory.newest()
    if newest and newest.hash == at[1]:
        return
    if last and newest and newest.hash == last[0].fields["prev_hash"]:
        memory.add(_seen(*last, log))
        return
    start = newest.seq + 1 if newest and newest.is_in(log) else 0
    entries = (read_line(line, seq) for seq, line in enumerate(lines_of(log, start, at[0] + 1), start))
    memory.add(seen for entry in entries for seen in _seen(entry, record_of(entry), log))
