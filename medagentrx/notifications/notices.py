"""What is worth telling, read off the ledger. A notice holds no figure, and no text that a caller chose."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ledger_store.entry import Entry, sha256
from ledger_store.files import Files
from ledger_store.reader import reading
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import status_of

TEST = "test"
SAID = {
    "check_waiting": ("A check waits for a decision", "/runs/{entry}"),
    "plan_waiting": ("A looser plan waits for a decision", ""),
    "nominee_waiting": ("A model has been handed over for a formal check", ""),
    "alarm": ("There is an alarm about the model in service", "/patients"),
    "release": ("A model has been released", "/releases"),
    "rollback": ("A model has been rolled back", "/releases"),
    "looks_spent": ("No looks are left", ""),
    "checks_spent": ("No formal checks are left", ""),
    TEST: ("This is a test, and nothing has happened", ""),
}
"""For each event: what is said, and the page of the dashboard that has more."""
EVENTS = tuple(each for each in SAID if each != TEST)


@dataclass(frozen=True)
class Notice:
    """One event. Its `id` is the same each time that it is sent."""

    id: str
    event: str
    study: str
    """The plan's id."""
    entry: int | None
    time: str

    @property
    def title(self) -> str:
        """For a subject line."""
        return f"{self.study}: {SAID[self.event][0]}"

    def page(self, link: str | None) -> str | None:
        """Where to read more, given the study's address."""
        return link and f"{link}/dashboard{SAID[self.event][1].format(entry=self.entry)}"


@dataclass(frozen=True)
class Mark:
    """How far the ledger has been read for notices."""

    length: int = 0
    time: str = ""

    def precedes(self, entry: Entry) -> bool:
        """Whether that entry is news. After a backup is restored, only its time may show that."""
        return entry.seq >= self.length or entry.fields["recorded_at"] > self.time


def _facts(state: LedgerState, date: str) -> set[tuple[str, object]]:
    """What holds on that day, each under the event that it is when it first holds."""
    if state.adoption is None:
        return set()
    status = status_of(state, plan_of(state.adoption), date)
    found: dict[str, object] = {
        "plan_waiting": state.proposal and state.proposal.revision.plan_digest,
        "nominee_waiting": len(state.agents.nominees),
        "alarm": status.undermined,
        "release": len(state.updates),
        "rollback": len(state.rollbacks),
        "looks_spent": not status.looks_remaining,
        "checks_spent": not status.checks_remaining,
    }
    return {
        *((event, fact) for event, fact in found.items() if fact),
        *(("check_waiting", look) for look in state.held),
        *(("alarm", alarm) for alarm in status.alarms),
    }


def _notices(state: LedgerState, entry: Entry) -> Iterator[Notice]:
    """Apply the entry, and give what it has brought about."""
    date = entry.fields["recorded_at"][:10]
    before = _facts(state, date)  # a new year may have given checks back since the last entry
    state.apply(entry)
    assert state.adoption is not None
    events = {event for event, _ in _facts(state, date) - before}
    for event in (each for each in EVENTS if each in events):
        name = sha256(f"{entry.hash} {event}".encode())[:32]
        yield Notice(name, event, plan_of(state.adoption).id, entry.seq, entry.fields["recorded_at"])


def news(ledger: Path, since: Mark | None) -> tuple[list[Notice], Mark]:
    """The notices of the entries after `since`, and the next mark. None asks for that mark alone."""
    state, found, mark = LedgerState(), list[Notice](), Mark()
    if not Files(ledger).exist():
        return found, since or mark
    with reading(ledger) as reader:
        # What a crash left unsigned is told once the next act has signed it.
        for entry in (entry for entry, signed in reader.written() if signed):
            if since and since.precedes(entry):
                found += _notices(state, entry)
            elif since:
                state.apply(entry)
            mark = Mark(entry.seq + 1, max(mark.time, entry.fields["recorded_at"]))
    return found, mark
