"""Messages between the guard and a worker: a length, a JSON header, and blocks of bytes. Never a pickle."""

import json
import signal
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import IO, Any, TypeAlias

import numpy as np

Message: TypeAlias = tuple[dict[str, Any], list[memoryview]]

_ANSWER_HEADER_BYTES = 1 << 20


def send(stream: IO[bytes], header: Mapping[str, Any], parts: Sequence[Any] = ()) -> None:
    """Write to an unbuffered stream. Each part is bytes, or a contiguous array of one dimension."""
    views = [memoryview(part).cast("B") for part in parts]
    text = json.dumps({**header, "sizes": [len(view) for view in views]}).encode()
    for view in (memoryview(len(text).to_bytes(8) + text), *views):
        while view:
            view = view[stream.write(view) :]


def receive(stream: IO[bytes], most: int | None = None) -> Message:
    """Read exactly one message. Raises `EOFError`, or `ValueError` if it is garbled or over `most` bytes."""
    length = int.from_bytes(_read(stream, 8))
    if most is not None and length > _ANSWER_HEADER_BYTES:
        raise ValueError("the header is too long")
    try:
        header = json.loads(bytes(_read(stream, length)))
        sizes = header["sizes"]
        if not all(type(size) is int and size >= 0 for size in sizes) or (most and sum(sizes) > most):
            raise ValueError("the parts are too long")
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a header") from error
    data = _read(stream, sum(sizes))
    return header, [data[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _read(stream: Any, size: int) -> memoryview:
    # NumPy asks for large pages, which are far quicker to fill than a bytearray's.
    data = rest = np.empty(size, np.uint8).data
    while rest:
        if not (count := stream.readinto(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def ending(status: int) -> str:
    """How a process ended, in words. Shells and bubblewrap report a signal as 128 and its number."""
    number = -status if status < 0 else status - 128
    if number in set(signal.Signals):
        return f"was ended by {signal.Signals(number).name}"
    return f"ended with exit status {status}"
