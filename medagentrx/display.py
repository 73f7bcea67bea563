"""Showing results, in a terminal or a notebook. Users' text may hold anything, and is shown as text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from html import escape
from typing import Any, TypeVar

T = TypeVar("T")


def printable(text: str) -> str:
    """The text with all that is not printable, but for line feeds, written as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _html(value: object) -> str:
    if isinstance(value, tuple | list):
        return "<br>".join(map(_html, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else escape(printable(str(value)))


def html_table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> str:
    """A table in which every value is escaped."""

    def line(tag: str, values: Sequence[object]) -> str:
        cells = (f'<{tag} style="text-align: left">{_html(value)}</{tag}>' for value in values)
        return f"<tr>{''.join(cells)}</tr>"

    lines = (line("th", headers) if headers else "") + "".join(line("td", row) for row in rows)
    # Without these classes, Jupyter would typeset whatever lies between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{lines}</table>'


class Displayed:
    """Makes a notebook show a dataclass as a table of the fields that hold something."""

    def _displayed(self: Any) -> Iterator[tuple[str, object]]:
        for field in fields(self):
            if field.repr and (value := getattr(self, field.name)) not in (None, ()):
                yield field.name.replace("_", " "), value

    def _repr_html_(self) -> str:
        return html_table(self._displayed())


class DisplayedList(list[T]):
    """A list that a notebook shows as a table, with a column for each of the named attributes."""

    def __init__(self, items: Iterable[T], columns: Sequence[str]) -> None:
        super().__init__(items)
        self._columns = columns

    def _repr_html_(self) -> str:
        rows = ([getattr(item, name) for name in self._columns] for item in self)
        return html_table(rows, [name.replace("_", " ") for name in self._columns])
