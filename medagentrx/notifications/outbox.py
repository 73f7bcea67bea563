"""The addresses, and the notices that have yet to reach each. They are kept in one file beside the ledger.

One write both queues the new notices and moves the mark past their entries. A notice leaves its queue only
after it has arrived. So a kill can make one arrive twice, and can lose none.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ledger_store.entry import sha256
from ledger_store.files import Files, replace_durably
from ledger_store.lock import exclusive
from ledger_store.memory import state_folder
from medagentrx.errors import InputError, LedgerError, PlanError
from medagentrx.notifications.destinations import Destination, Undelivered, Unreachable
from medagentrx.notifications.notices import TEST, Mark, Notice, news
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.store import names


@dataclass(frozen=True)
class _Kept:
    mark: Mark
    destinations: tuple[Destination, ...]


def _removal(destination: Destination) -> Path:
    """Kept outside the study, so that an old backup does not bring the address back."""
    return state_folder() / f"removed-address-{sha256(f'{destination.name} {destination.id}'.encode())[:32]}"


class Outbox:
    """Only someone who can write to the study's folder can change it. No route does."""

    def __init__(self, ledger: Path) -> None:
        if ledger.is_dir():
            raise InputError(f"{ledger} is a folder. Name the ledger's file.")
        self._ledger = ledger.resolve()
        self.path = names.outbox(self._ledger)

    def _read(self) -> _Kept:
        try:
            kept = from_json(_Kept, json.loads(self.path.read_bytes()))
            left = tuple(each for each in kept.destinations if not os.access(_removal(each), os.F_OK))
            return replace(kept, destinations=left)
        except FileNotFoundError:
            return _Kept(Mark(), ())
        except OSError as error:
            raise LedgerError(f"Cannot read {self.path} ({error.strerror}). Run as its owner.") from error
        except ValueError:
            raise LedgerError(
                f"{self.path} is damaged. Restore it, or delete it and run `notify add` again."
            ) from None

    def _write(self, kept: _Kept) -> _Kept:
        if kept.destinations:
            replace_durably(self.path, json.dumps(to_json(kept), indent=1).encode() + b"\n")
        else:
            self.path.unlink(missing_ok=True)
        return kept

    @contextmanager
    def _held(self) -> Iterator[_Kept]:
        try:
            with exclusive(Files(self._ledger).beside("notify-lock")):
                yield self._read()
        except OSError as error:
            raise LedgerError(f"Cannot write {self.path} ({error.strerror}). Run as its owner.") from error

    def destinations(self) -> tuple[Destination, ...]:
        """Each address, with what waited for it when the ledger was last read."""
        return self._read().destinations

    def _named(self, kept: _Kept, name: str) -> Destination:
        if found := next((each for each in kept.destinations if each.name == name), None):
            return found
        raise InputError(f"No address is named {name!r:.80}. See `notify list`.")

    def add(self, destination: Destination) -> None:
        """It hears of what happens from now on."""
        with self._held() as kept:
            if any(each.name == destination.name for each in kept.destinations):
                raise InputError(f"An address is named {destination.name} already. Choose another name.")
            kept = self._queued(kept)
            self._write(replace(kept, destinations=(*kept.destinations, destination)))

    def remove(self, name: str, heir: str | None = None) -> int:
        """Gives the number of notices that it never had. They go to `heir`, if one is named."""
        with self._held() as kept:
            gone = self._named(kept := self._queued(kept), name)
            kept = replace(kept, destinations=tuple(each for each in kept.destinations if each is not gone))
            if heir is not None:
                other = self._named(kept, heir)
                kept = _with(kept, replace(other, waiting=tuple(dict.fromkeys(gone.waiting + other.waiting))))
            self._write(kept)
            _removal(gone).parent.mkdir(0o700, parents=True, exist_ok=True)
            replace_durably(_removal(gone), b"")
        return len(gone.waiting)

    def test(self, name: str) -> None:
        """Send a notice that is not queued. Raises `Undelivered`."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self._named(self._read(), name).deliver(Notice(secrets.token_hex(16), TEST, "MedAgentRx", None, now))

    def _queued(self, kept: _Kept) -> _Kept:
        found, mark = news(self._ledger, kept.mark if kept.destinations else None)
        return _Kept(
            mark,
            tuple(
                replace(each, waiting=(*each.waiting, *(new for new in found if new.event in each.events)))
                for each in kept.destinations
            ),
        )

    def send(self) -> list[str]:
        """Queue what is new, and try all that waits. Gives a sentence for each thing that went wrong."""
        if not self.path.exists():
            return []
        faults = []
        with self._held() as kept:
            try:
                if (queued := self._queued(kept)) != kept:
                    kept = self._write(queued)
            except (LedgerError, PlanError) as error:  # what is queued already must still go out
                faults.append(f"The ledger could not be read for notices: {error}")
            for destination in kept.destinations:
                for tried in _attempts(destination):
                    kept = self._write(_with(kept, tried))
        return faults + [
            f"{len(each.waiting)} notice{'s' * (len(each.waiting) > 1)} for {each.name} could not be "
            f"delivered, and will be tried again. {each.failure}"
            for each in kept.destinations
            if each.waiting
        ]


def _with(kept: _Kept, changed: Destination) -> _Kept:
    destinations = tuple(changed if each.name == changed.name else each for each in kept.destinations)
    return replace(kept, destinations=destinations)


def _attempts(destination: Destination) -> Iterator[Destination]:
    """The destination after each attempt. A notice that it refuses does not hold up those behind it."""
    failure = None
    for notice in destination.waiting:
        try:
            destination.deliver(notice)
        except Undelivered as error:
            yield (destination := replace(destination, failure=(failure := str(error))))
            if isinstance(error, Unreachable):
                return
        else:
            waiting = tuple(each for each in destination.waiting if each != notice)
            yield (destination := replace(destination, waiting=waiting, failure=failure))
