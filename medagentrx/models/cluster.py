"""Scoring chunks on a Dask cluster, with only a few under way at a time."""

import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar

from medagentrx.models.failures import Interrupted, ModelFailure, UnapprovedInputs, require

_T = TypeVar("_T")
_U = TypeVar("_U")
Started: TypeAlias = Callable[[], _T]
"""Waits for a result."""
Submit: TypeAlias = Callable[[Any], Started[_T]]

_SECONDS = 30
"""How long to wait for the scheduler, or for a worker when it has none."""
_MOST_AHEAD = 64


@contextmanager
def joined(
    scheduler: str | None, job: Callable[[Any], _T], here: Callable[[Any], _T]
) -> Iterator[tuple[Submit[_T], int]]:
    """The means to start a chunk, and how many to start ahead. With no scheduler, they run `here`."""
    if scheduler is None:
        yield (lambda chunk: partial(here, chunk)), 0
        return
    require(["distributed"], "A `scheduler`", "dask")
    from distributed import Client

    with _faults(scheduler):
        client = Client(scheduler, timeout=_SECONDS, set_as_default=False)

    def start(*call: Any) -> Any:
        # The arguments stay with the scheduler until the task is done, so a lost worker's is run again.
        with _faults(scheduler), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(*call, key=f"medagentrx-{uuid.uuid4().hex}")

    def result(future: Any) -> _T:
        with _faults(scheduler):
            while not _done_within(future, _SECONDS):
                client.wait_for_workers(1, _SECONDS)
            found: _T | Exception = future.result()
        if isinstance(found, Exception):
            raise found
        return found

    with client:
        with _faults(scheduler):
            client.wait_for_workers(1, _SECONDS)
            threads = sum(client.nthreads().values())
        shared = start(_same, job)  # so that the model travels once to each worker
        yield (lambda chunk: partial(result, start(_caught, shared, chunk))), min(2 * threads, _MOST_AHEAD)


def kept_ahead(items: Iterable[_T], start: Callable[[_T], _U], ahead: int) -> Iterator[tuple[_T, _U]]:
    """Each item with what `start` gives for it, which has been called for that many more."""
    waiting = deque[tuple[_T, _U]]()
    for item in items:
        waiting.append((item, start(item)))
        if len(waiting) > ahead:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _done_within(future: Any, seconds: float) -> bool:
    try:
        future.exception(seconds)
    except TimeoutError:
        return False
    return True


def _same(value: _T) -> _T:
    return value


def _caught(job: Callable[[Any], _T], chunk: Any) -> _T | Exception:
    """Dask would write a task's error and its arguments to the worker's log, and those may quote patients."""
    try:
        return job(chunk)
    except (ModelFailure, UnapprovedInputs, Interrupted) as error:
        return error
    except Exception as error:
        return Interrupted(f"A Dask worker failed ({type(error).__name__}: {error!s:.300}).")


@contextmanager
def _faults(scheduler: str) -> Iterator[None]:
    try:
        yield
    except (Exception, CancelledError) as error:
        raise Interrupted(
            f"The Dask cluster at {scheduler:.200} failed ({type(error).__name__}: {error!s:.300}). See that "
            "its scheduler runs, and that it has workers with this package. Then run the same request again."
        ) from None
