"""Where a recomputed record first differs from a stored one."""

import math
import sys
from collections.abc import Collection, Iterator
from typing import Any

TOLERANCE = 1e-6
"""Relative, and for a slack absolute too. Machines differ in the last bits of sums, logs and quantiles."""

PROSE = frozenset({"message", "reason", "summary", "advice", "note", "error"})
"""Wording may improve between releases, and decides nothing."""

_FLOOR = 1e-12


def _close(ours: float, theirs: float, path: str) -> bool:
    in_ses = path.endswith("slack")
    exact = path.endswith(("level", "alpha"))
    floor = TOLERANCE if in_ses else 0.0 if exact else _FLOOR
    # A whole number in JSON can be too large for a float.
    return abs(theirs) <= sys.float_info.max and math.isclose(ours, theirs, rel_tol=TOLERANCE, abs_tol=floor)


def differences(
    ours: Any, theirs: Any, skip: Collection[str] = PROSE, path: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """Each as a field's path and its two values."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            if not (key in skip and isinstance(ours.get(key), str | bool)):
                yield from differences(ours.get(key), theirs.get(key), skip, f"{path}.{key}".lstrip("."))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(pair[0], pair[1], skip, f"{path}[{place}]")
    elif isinstance(ours, float) and type(theirs) in (int, float):
        if not _close(ours, theirs, path):
            yield path, ours, theirs
    elif ours != theirs:
        yield path, ours, theirs


def shared(ours: Any, theirs: Any) -> Any:
    """`ours` without the keys that `theirs` lacks, as fields newer than an entry are."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: shared(value, theirs[key]) for key, value in ours.items() if key in theirs}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [shared(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours
