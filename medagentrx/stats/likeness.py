"""Which images are copies of each other, from their signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SIGNATURE = np.dtype(
    [("exact", "<u8"), ("shape", "<u4"), ("scale", "<u4"), ("grain", "<f4"), ("sketch", "<f2", 48)]
)
"""As `models/worker/readers/signatures.py` writes and explains it. A worker cannot import this module."""

_REACH = 2.0
"""In grains."""
_NEAREST, _FARTHEST = 0.002, 0.1
"""Bounds on the reach. The first is a sketch's own precision. Unrelated images lie 1.4 apart."""
_NEIGHBOURS = 4


def alike(ours: NDArray[Any], theirs: NDArray[Any]) -> set[tuple[int, int]]:
    """For each of ours that has copies among theirs, its place and that of one or more of them.

    Two images are copies if their values are equal, or if they have one shape and differ by no more than
    their saving explains.
    """
    from scipy.spatial import KDTree

    first: dict[int, int] = {}
    for place, exact in enumerate(theirs["exact"].tolist()):
        first.setdefault(exact, place)
    pairs = {(place, first[exact]) for place, exact in enumerate(ours["exact"].tolist()) if exact in first}
    for shape in np.intersect1d(ours["shape"], theirs["shape"]):
        # A blank image has no sketch.
        here, there = (
            np.flatnonzero((each["shape"] == shape) & each["sketch"].any(1)) for each in (ours, theirs)
        )
        a, b = ours[here], theirs[there]
        scales = np.union1d(a["scale"], b["scale"])
        if not (len(a) and len(b)) or (len(scales) == 1 and scales[0]):
            continue
        bound = float(_reach(max(a["grain"].max(), b["grain"].max())))
        distance, near = KDTree(b["sketch"]).query(a["sketch"], _NEIGHBOURS, distance_upper_bound=bound)
        i, rank = np.nonzero(np.isfinite(distance))
        j = near[i, rank]
        # Values that were saved without loss, on one scale, would have stayed equal.
        moved = (a["scale"][i] != b["scale"][j]) | (a["scale"][i] == 0)
        close = moved & (distance[i, rank] <= _reach(np.maximum(a["grain"][i], b["grain"][j])))
        pairs.update(zip(here[i[close]].tolist(), there[j[close]].tolist(), strict=True))
    return pairs


def _reach(grain: Any) -> Any:
    return np.clip(_REACH * grain, _NEAREST, _FARTHEST)
