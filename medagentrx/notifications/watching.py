"""The process that sends a server's notices. It is apart, so that no look waits for it or is timed by it."""

import logging
import os
import select
import sys
import time
from pathlib import Path

from ledger_store.files import Files
from medagentrx.notifications.outbox import Outbox

_log = logging.getLogger("medagentrx.notify")
_POLL_SECONDS, _FIRST_RETRY, _LATEST_RETRY = 1.0, 2.0, 900.0
_REST = 10
"""It rests this many times as long as it worked, since a long ledger takes a while to read."""


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        return (found := path.stat()).st_ino, found.st_mtime_ns
    except OSError:
        return None


def main() -> None:
    """Send whenever the ledger has grown or a retry is due, until standard input ends."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    os.nice(5)
    outbox, head = Outbox(ledger := Path(sys.argv[1])), Files(ledger).head
    seen: object = ()
    pause, due, rest = _FIRST_RETRY, 0.0, 0.0
    while not select.select([sys.stdin], [], [], rest)[0]:
        began = time.process_time()
        if (now := _stamp(head)) != seen or time.monotonic() >= due:
            seen = now
            try:
                faults = outbox.send()
            except Exception as error:  # to end would only have the server start it again at once
                faults = [f"No notice was sent. {error}"]
            for fault in faults:
                _log.warning("%s", fault)
            due = time.monotonic() + (pause if faults else _LATEST_RETRY)
            pause = min(2 * pause, _LATEST_RETRY) if faults else _FIRST_RETRY
        rest = min(max(_POLL_SECONDS, _REST * (time.process_time() - began)), 60)
