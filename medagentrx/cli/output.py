"""Printing. Users' text may hold anything, so control characters never reach the terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from medagentrx.display import printable


def say(text: str) -> None:
    """Print to standard output."""
    print(printable(text))


def complain(text: str) -> None:
    """Print to standard error."""
    print(printable(text), file=sys.stderr)


def say_json(value: Any) -> None:
    """Print one JSON document."""
    print(json.dumps(value, indent=2))


def cell(value: object) -> str:
    """A value on one line, for a table."""
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else printable(str(value)).replace("\n", " ")


def say_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, never wrapped or cut, so that `grep` works on them."""
    cells = [list(headers), *([cell(value) for value in row] for row in rows)]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's standard error. Call the result with how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
