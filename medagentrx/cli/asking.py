"""Questions for a person at a terminal. A script is never asked: it must name what it means."""

import sys
from collections.abc import Callable, Collection
from typing import TypeVar

import typer

from medagentrx.display import printable

T = TypeVar("T")


def at_terminal() -> bool:
    """Whether a person can answer."""
    return bool(sys.stdin and sys.stdin.isatty())


def confirmed(question: str) -> bool:
    """The answer, which is no unless it is yes."""
    return typer.confirm(printable(question), err=True)


def ending(act: Callable[[Collection[int]], T], named: Collection[int] | None) -> T:
    """Do an act that may end the open checks that were named, and ask about any others."""
    from medagentrx.protocol.endings import WouldEnd

    try:
        return act(named or ())
    except WouldEnd as stop:
        if not at_terminal():
            raise
        if not confirmed(f"{stop.loss} Go on?"):
            raise typer.Abort from None
        return act(stop.entries)
