"""Long work, such as a run on files, with the ledger's lock given up.

A request that comes to such work unwinds, which frees the lock. The work is done, and the request starts
again from the ledger as it then stands. This time it finds the result, unless what the work read has changed.
"""

import hashlib
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Unwind(BaseException):
    """Not an `Exception`, so that nothing on the way out takes it for a fault."""

    def __init__(self, key: Hashable, work: Callable[[], Any]) -> None:
        self.key, self.work = key, work


@dataclass
class _Done:
    results: dict[Hashable, tuple[Any, Exception | None]] = field(default_factory=dict)
    afterwards: list[Callable[[], None]] = field(default_factory=list)


_request: ContextVar[_Done | None] = ContextVar("request", default=None)


def unlocking(attempt: Callable[_P, _T]) -> Callable[_P, _T]:
    """For a function that takes the lock itself, and can safely start again from any call of `unlocked`."""

    @wraps(attempt)
    def repeated(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        done = _Done()
        while True:
            token = _request.set(done)
            try:
                answer = attempt(*args, **kwargs)
                break
            except _Unwind as unwound:
                key, work = unwound.key, unwound.work
            finally:
                _request.reset(token)
            try:
                done.results[key] = work(), None
            except Exception as error:  # it is raised where the work was asked for
                done.results[key] = None, error
        for each in done.afterwards:
            each()
        return answer

    return repeated


def unlocked(key: Hashable, work: Callable[[], _T]) -> _T:
    """What `work` gives. It must not touch the state or the evidence, and `key` must name all that it reads.

    Outside an `unlocking` function, it is simply done here.
    """
    if (done := _request.get()) is None:
        return work()
    if key not in done.results:
        raise _Unwind(key, work)
    result: _T
    result, error = done.results[key]
    if error:
        raise error
    return result


def in_a_request() -> bool:
    """Whether this is inside an `unlocking` function, which does each piece of work only once."""
    return _request.get() is not None


def key_of(*read: object) -> bytes:
    """A short key for long lists. A digest of evidence will not do: a new table's salt is drawn anew."""
    return hashlib.sha256(repr(read).encode()).digest()


def once_answered(tidy: Callable[[], None]) -> bool:
    """Have `tidy` called when the `unlocking` function returns. False if there is no such function."""
    if done := _request.get():
        done.afterwards.append(tidy)
    return done is not None
