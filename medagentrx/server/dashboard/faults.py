"""What is known to be wrong with the ledger, whoever found it. Only a replay clears a fault."""

import json
import logging
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from ledger_store.files import Files, replace_durably
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.report.audit import Confirmation

_log = logging.getLogger("medagentrx.serve")
_KEPT = 10


def now() -> str:
    """The time as the pages give it: to the second, with its zone."""
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class Fault:
    """One thing that did not verify, and when it was first seen."""

    text: str
    at: str
    by_replay: bool = False


class Faults:
    """Kept in a file beside the ledger, so that a restart does not turn the pages green."""

    def __init__(self, ledger: Path) -> None:
        self._file, self._lock, self._ticks = Files(ledger).beside("faults"), threading.Lock(), count(1)
        self.known = self._stored()
        self._last_seen = {each.text: 0 for each in self.known}

    def _stored(self) -> tuple[Fault, ...]:
        try:
            return from_json(tuple[Fault, ...], json.loads(self._file.read_bytes()))
        except FileNotFoundError:
            return ()
        except (OSError, ValueError):
            return (Fault(f"the list of earlier faults, {self._file.name}, cannot be read", now()),)

    def note(self, text: str, *, by_replay: bool = False) -> None:
        """Take in a fault, or the news that a known one is still there."""
        with self._lock:
            self._last_seen[text] = next(self._ticks)
            same = next((each for each in self.known if each.text == text), None)
            if same is None or by_replay > same.by_replay:
                _log.error("The ledger does not verify: %s", text)
                others = [each for each in self.known if each is not same][: _KEPT - 1]
                self._keep((*others, Fault(text, same.at if same else now(), by_replay)))

    def mark(self) -> int:
        """This moment, for `settle`. A replay cannot vouch for what is seen after it begins."""
        with self._lock:
            return next(self._ticks)

    def settle(self, audit: Confirmation, begun: int) -> None:
        """Take in the result of a replay that began at that mark."""
        if audit.state == "failed":
            return self.note(audit.reason or "the replay failed", by_replay=True)

        def stands(fault: Fault) -> bool:
            # Without a validator that the plan names, a replay checks the hashes and not the answers.
            return self._last_seen[fault.text] > begun or (fault.by_replay and audit.replayed is None)

        with self._lock:
            self._keep(tuple(filter(stands, self.known)))

    def _keep(self, faults: tuple[Fault, ...]) -> None:
        self.known = faults
        try:
            if faults:
                replace_durably(self._file, json.dumps(to_json(faults), indent=1).encode() + b"\n")
            else:
                self._file.unlink(missing_ok=True)
        except OSError as error:
            _log.error("Cannot write %s (%s), so a restart would not show this.", self._file, error.strerror)
