"""How large a model may be, and how much it may use."""

import math
from dataclasses import dataclass

from medagentrx.errors import InputError

MODEL_BYTES = 1 << 30
"""Of a file, or of a folder once it is packed."""
MODEL_FILES = 10_000
OUTPUT_BYTES = 512 << 20
"""Of one batch's scores."""
PRINTED_BYTES = 64 << 20
SCRATCH_BYTES = 1 << 30
"""Of the sandbox's /tmp, besides the model's own files, and again of its /dev/shm."""
PROCESSES = 256


@dataclass(frozen=True)
class Limits:
    """What a model may use for one batch, loading included. `memory` is bytes, over all its processes."""

    seconds: float = 600
    memory: int = 4 << 30

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
                raise InputError(f"A model's limit `{name}` is {value!r:.40}. Give a number above 0.")


def in_words(size: float) -> str:
    """A number of bytes, for a message."""
    return f"{size / (1 << 30):.3g} GiB" if size >= 1000 << 20 else f"{size / (1 << 20):.3g} MiB"
