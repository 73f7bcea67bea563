"""Asking a plan's endpoint about many cases. Its faults are waited out or raised, and never graded."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeAlias

from medagentrx.endpoint_spec import KEY_VARIABLE, EndpointSpec
from medagentrx.errors import custodians_fault
from medagentrx.models.completion import Completion
from medagentrx.models.connection import Connection, NoReply, remedy_for
from medagentrx.models.failures import Interrupted
from medagentrx.models.progress import progress

Chat: TypeAlias = Mapping[str, Any]
"""The body of a request: `model`, `messages`, and settings such as `temperature`."""

WAITS: tuple[float, ...] = (0.5, 1, 2, 4, 8)
"""The seconds before each further try."""
_PATIENCE = 300
"""The seconds for which one call obeys `Retry-After`."""
_REFUSED, _PASSING = (400, 413, 422), (408, 409, 429)


class Outage(Interrupted):
    """The endpoint failed, and not the model. The text quotes no case."""


def cost(spec: EndpointSpec, cases: int, calls: int = 1) -> str:
    """The most that one model's run can cost. It follows from the plan alone, so anyone may hear it."""
    return (
        f"A run on {cases:,} cases makes up to {cases * calls:,} calls to {spec.url}, for at most "
        f"{cases * calls * spec.max_tokens:,} tokens of output. Each call may send up to "
        f"{spec.max_characters:,} characters. Short calls among them watch for a change of weights."
    )


class Client:
    """Use it in a `with` block. Threads may share it, and all of them wait when one is told to."""

    def __init__(self, spec: EndpointSpec) -> None:
        self.spec, self._not_before, self._cap = spec, 0.0, "max_tokens"
        self.stopped = threading.Event()
        try:
            with custodians_fault():
                spec.require_allowed()
                self._connection = Connection(spec.url, os.environ.get(KEY_VARIABLE, ""), spec.seconds)
        except NoReply as error:
            raise Outage(str(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def output(self, request: Chat) -> str:
        """Empty if it was cut off or refused."""
        if sum(len(each["content"]) for each in request["messages"]) > self.spec.max_characters:
            return ""
        if reply := self.completion(request):
            return reply.output
        # A server may answer 400 when it is out of credit. Only if it takes another is this one to blame.
        self.greeting(request["model"])
        return ""

    def greeting(self, model: str) -> Completion:
        """The reply to a request that any working endpoint takes."""
        hello = {"model": model, "messages": [{"role": "user", "content": "Hello."}], "max_tokens": 16}
        if reply := self.completion(hello):
            return reply
        raise Outage(f"{self.spec.url} refuses every request for `{model}`. See its log, and check the name.")

    def completion(self, request: Chat) -> Completion | None:
        """None if the endpoint will not take this request, as when it is too long."""
        body, waits, began = dict(request), iter(WAITS), time.monotonic()
        tokens = min(body.pop("max_tokens", self.spec.max_tokens), self.spec.max_tokens)
        while not self.stopped.wait(max(self._not_before - time.monotonic(), 0)):
            if time.monotonic() < self._not_before:  # another call has been told to wait for longer
                continue
            told, cap = None, self._cap
            try:
                status, content, headers = self._connection.post({**body, cap: tokens})
            except NoReply as error:
                why = str(error)
            else:
                if status == 400 and cap == "max_tokens" and b"'max_completion_tokens' instead" in content:
                    self._cap = "max_completion_tokens"  # OpenAI's newer models know only this name
                    continue
                if status in _REFUSED:
                    return None
                # The reply's own words are left out, since they may quote a patient.
                why = f"{self.spec.url} answered HTTP {status}. {remedy_for(status, KEY_VARIABLE)}"
                if status < 300:
                    why = f"{self.spec.url} gave no finished chat completion. See its log."
                    with suppress(ValueError):
                        reply = Completion.of(content)
                        if not reply.fault and reply.ending not in ("error", "abort"):
                            return reply
                elif status < 500 and status not in _PASSING:
                    raise Outage(why)
                told = _retry_after(headers)
            wait = next(waits, None) if told is None else told
            if wait is None or (told is not None and time.monotonic() + told > began + _PATIENCE):
                raise Outage(f"{why} Then send the same request again: it goes on where it stopped.")
            self._not_before = max(self._not_before, time.monotonic() + wait)
        raise Outage("The run was stopped.")


def side_by_side(output: Callable[[int], str], rows: int, threads: int, stop: threading.Event) -> list[str]:
    """The first error is raised, once the calls that are under way have ended and been kept."""
    errors = list[Exception]()

    def attempt(row: int) -> str:
        try:
            return "" if stop.is_set() else output(row)
        except Exception as error:
            errors.append(error)
            stop.set()
            return ""

    found = []
    with progress(rows) as advance, ThreadPoolExecutor(threads) as pool:
        try:
            for each in pool.map(attempt, range(rows)):
                found.append(each)
                advance(1)
        except BaseException:
            stop.set()
            raise
    if errors:
        raise errors[0]
    return found


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The header has those, or a date."""
    with suppress(ValueError, OverflowError):
        said = headers.get("retry-after", "")
        seconds = float(said) if said[:1].isdigit() else parsedate_to_datetime(said).timestamp() - time.time()
        return max(seconds, 0.1)
    return None
