"""A model's outputs for a graded task: one text for each case, in an array of objects."""

import json
from collections.abc import Sequence

import numpy as np

from medagentrx.models.failures import ModelFailure
from medagentrx.models.worker.contract import BadOutput, Masks
from medagentrx.models.worker.masks import unpack_mask
from medagentrx.models.worker.wire import Message
from medagentrx.outcomes.graded import GradedTask, MaskTask
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables.table import plain

_FLIPPED = 1e-3
"""The share of a mask's marks, and one more, that may differ: rounding can cross the cut."""


def gives_text(task: Task) -> bool:
    """Whether a model's output for a case is text, such as a language model gives."""
    return isinstance(task, GradedTask) and not task.references_are_files


def masks_of(task: Task, order: Sequence[str] = ()) -> Masks | None:
    """What a worker must know of a task whose outputs are masks. `order` is that of a model's channels."""
    if not isinstance(task, MaskTask):
        return None
    listed = [*map(plain, order or task.names)]
    return Masks(task.values, [listed.index(plain(name)) for name in task.names] or [0])


def outputs_in(answer: Message, rows: int, masks: Masks | None) -> Floats:
    """Checked, since a model that is code could have sent anything. Raises `ModelFailure`."""
    try:
        (part,) = answer[1]
        texts = json.loads(bytes(part))
        sound = isinstance(texts, list) and len(texts) == rows and all(type(each) is str for each in texts)
        if sound and not (masks and any(len(unpack_mask(each)) != len(masks.channels) for each in texts)):
            return np.array(texts, object)
    except (ValueError, RecursionError, BadOutput):
        pass
    raise ModelFailure("output", f"The model did not give an output for each of its {rows:,} rows.")


def alike(ours: Floats, theirs: Floats) -> Bools:
    """For each case, whether two outputs are the same, but for a few pixels of a mask."""
    return np.array([a == b or _nearly(a, b) for a, b in zip(ours, theirs, strict=True)], bool)


def _nearly(ours: str, theirs: str) -> bool:
    try:
        a, b = unpack_mask(ours), unpack_mask(theirs)
    except BadOutput:
        return False
    return a.shape == b.shape and bool(np.count_nonzero(a != b) <= 1 + _FLIPPED * np.count_nonzero(a | b))
