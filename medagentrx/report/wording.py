"""Other people's text and JSON, as a reader should see them."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from medagentrx.explanation.figures import NOTHING

# Control characters, halves of surrogate pairs, and the marks that reverse the text which follows them.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LARGEST = 1e100
_DEEPEST = 32


def visible(text: str) -> str:
    """The text with control and invisible characters written as escapes, so that none can hide."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def is_number(value: Any) -> bool:
    """Whether arithmetic on it is safe. JSON can also hold `true`, 1e999 and integers of any length."""
    return type(value) in (int, float) and abs(value) < _LARGEST


def text_of(value: Any, digits: int = 4) -> str:
    """One JSON value that holds no others."""
    if value is None or value in ([], {}, ""):
        return NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def is_flat(value: Any) -> bool:
    """Whether a JSON value fits in one cell: anything but a list or mapping with something in it."""
    return not (value and isinstance(value, Mapping | list | tuple))


def flattened(value: Any, digits: int = 4, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Any JSON as labelled lines."""
    label = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(path)
    if is_flat(value):
        yield label, text_of(value, digits)
    elif len(path) >= _DEEPEST:
        yield label, json.dumps(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from flattened(item, digits, (*path, str(key)))
    elif all(map(is_flat, value)):
        yield label, "; ".join(text_of(item, digits) for item in value)
    else:
        for place, item in enumerate(value, 1):
            yield from flattened(item, digits, (*path, str(place)))
