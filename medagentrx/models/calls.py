"""A function of the caller's, called in the sandbox."""

from collections.abc import Callable

import numpy as np

from medagentrx.errors import InputError
from medagentrx.models import sandbox
from medagentrx.models.failures import ModelFailure
from medagentrx.models.limits import Limits
from medagentrx.models.pickling import pickled
from medagentrx.stats.arrays import Floats


def call(
    function: Callable[[], Floats], what: str, shape: tuple[int, ...], limits: Limits, hidden: sandbox.Hidden
) -> Floats:
    """The finite numbers that `function` returns, which must have that shape. `what` names it in messages.

    Its `InputError` is raised again here, and anything else as a `ModelFailure`.
    """
    content = pickled(function, what)
    child = sandbox.start(hidden)
    try:
        with child.limited(limits):
            answer, parts = child.ask({"do": "call", "memory": limits.memory}, [content])
    finally:
        child.close()
    if "refused" in answer:
        error = InputError(f"{answer['refused']!s:.4000}")
        error.add_note(f"In the sandbox:\n{str(answer.get('trace'))[-8000:]}")
        raise error
    if [len(part) for part in parts] == [8 * np.prod(shape)]:
        values = np.frombuffer(parts[0], np.float64).reshape(shape)
        if np.isfinite(values).all():
            return values
    raise ModelFailure("output", f"{what} did not give finite numbers of the shape {shape}.")
