"""Which ledgers a command has written to, so that it can send their notices when it is done."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_LEDGERS: ContextVar[set[Path]] = ContextVar("ledgers")


@contextmanager
def noting() -> Iterator[set[Path]]:
    """Gives a set that comes to hold each ledger which gets an entry inside this."""
    token = _LEDGERS.set(ledgers := set[Path]())
    try:
        yield ledgers
    finally:
        _LEDGERS.reset(token)


def note(ledger: Path) -> None:
    """Outside `noting`, this does nothing."""
    _LEDGERS.get(set()).add(ledger)
