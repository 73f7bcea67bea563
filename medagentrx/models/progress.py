"""How far a long run has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0


@contextmanager
def progress(total: int, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of rows. A terminal has one line, once the run takes long."""
    began, done, line = time.monotonic(), 0, ""

    def advance(rows: int) -> None:
        nonlocal done, line
        done += rows
        if shown and (spent := time.monotonic() - began) > _QUIET_SECONDS and sys.stderr.isatty():
            left = spent * (total - done) / done / 60
            line = f"Scoring: {done:,} of {total:,} rows, about {left:,.0f} min left".ljust(len(line))
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
