"""A replay on request. It runs in a process of its own, so that it takes no time from a look's."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from medagentrx.protocol.codec import from_json
from medagentrx.report.audit import Confirmation
from medagentrx.server.dashboard.faults import Faults, now

_PROGRAM = """
import contextlib, json, sys
from medagentrx.protocol.codec import to_json
from medagentrx.report.audit import audit
with contextlib.redirect_stdout(sys.stderr):  # a third party's validator may print
    found = audit(sys.argv[1], receipts=sys.argv[2:])
print(json.dumps(to_json(found)))
"""


@dataclass(frozen=True)
class Finished:
    """The end of a replay: when, who asked for it, and what it found."""

    at: str
    by: str
    audit: Confirmation | None
    error: str | None = None
    """Why there is no audit."""


def _apart(ledger: Path, receipts: list[str]) -> Confirmation:
    command = [sys.executable, "-P", "-c", _PROGRAM, str(ledger), *receipts]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return from_json(Confirmation, json.loads(ran.stdout))


class Replays:
    """One at a time. The last result is kept until the server stops."""

    def __init__(self, ledger: Path, faults: Faults) -> None:
        self._ledger, self._faults, self._busy = ledger, faults, threading.Lock()
        self.last: Finished | None = None

    @property
    def running(self) -> bool:
        """Whether a replay is under way. Only one runs at a time."""
        return self._busy.locked()

    def start(self, by: str, receipt: str | None) -> None:
        """Begin a replay for the visitor `by`, unless one is running. The ledger must honour `receipt`."""
        if self._busy.acquire(blocking=False):
            threading.Thread(target=self._run, args=(by, receipt), daemon=True).start()

    def _run(self, by: str, receipt: str | None) -> None:
        audit, error, begun = None, None, self._faults.mark()
        try:
            audit = _apart(self._ledger, [receipt] if receipt else [])
            self._faults.settle(audit, begun)
        except subprocess.CalledProcessError as failure:
            said = failure.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            error = said or f"It ended with status {failure.returncode}."
        except (OSError, ValueError) as failure:
            error = str(failure)
        finally:
            self.last = Finished(now(), by, audit, error)
            self._busy.release()
