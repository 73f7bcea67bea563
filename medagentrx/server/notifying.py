"""Keeping the sender of notices running, for as long as a study has an address to send to."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from medagentrx.store import names

_PROGRAM = "from medagentrx.notifications.watching import main; main()"
_POLL_SECONDS = 2


@asynccontextmanager
async def notifying(ledger: Path) -> AsyncIterator[None]:
    """This runs in the event loop, which stands still while a look reads the labels."""
    sender: subprocess.Popen[bytes] | None = None

    def end() -> None:
        if sender and sender.stdin:
            sender.stdin.close()
            sender.kill()  # the outbox loses nothing by that
            sender.wait()

    async def keep_running() -> None:
        nonlocal sender
        while True:
            if names.outbox(ledger).exists() and (sender is None or sender.poll() is not None):
                end()
                command = [sys.executable, "-P", "-c", _PROGRAM, str(ledger)]
                # In a session of its own, Ctrl-C does not reach it. It ends when this pipe does.
                sender = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
                )
            await asyncio.sleep(_POLL_SECONDS)

    task = asyncio.create_task(keep_running())
    try:
        yield
    finally:
        task.cancel()
        end()
