"""Asking the canary's questions among the calls of a run, so that a change which is undone is still seen."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count, cycle

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.models.canary import QUESTIONS, Answers, answer
from medagentrx.models.endpoint import Chat, Client
from medagentrx.models.replies import Replies

_MOST_CALLS, _FEWEST_QUESTIONS = 16, 20
"""A question comes after every 16 calls, and sooner in a run so short that it would have under 20."""


class Watch(Client):
    """A client for one run of `cases` cases. It raises `changed()` once the weights no longer `stand()`.

    `before` has each watched model's answers at the start of the run.
    """

    def __init__(
        self,
        spec: EndpointSpec,
        cases: int,
        before: Mapping[str, Answers],
        stand: Callable[[], bool],
        changed: Callable[[], Exception],
    ) -> None:
        super().__init__(spec)
        self._before, self._stand, self._changed, self._moved = before, stand, changed, False
        self._every = min(_MOST_CALLS, math.ceil(cases / _FEWEST_QUESTIONS))
        self._calls, self._questions = count(), cycle(range(len(QUESTIONS)))
        self._turn, self._places = threading.Lock(), threading.Semaphore(spec.concurrency)
        self._paid = False

    @contextmanager
    def over(self, replies: Replies) -> Iterator[None]:
        """Close the client at the end, and take back the run's replies if the weights have moved."""

        def stand() -> bool:
            return not self._moved and (not self._paid or self._stand())

        with replies.confirmed(stand, self._changed), self:
            yield

    def output(self, request: Chat) -> str:
        """The question comes first, so that an outage in it loses no reply that was paid for."""
        with self._turn:
            calls, self._paid = next(self._calls), True
            question = next(self._questions) if calls and not calls % self._every else None
        if question is not None and not self._answers_as_before(question):
            self._read_alone()
        with self._place():
            return super().output(request)

    @contextmanager
    def _place(self) -> Iterator[None]:
        with ExitStack() as held:
            with self._turn:  # no call starts while the canary is read
                held.enter_context(self._places)
            yield

    def _answers_as_before(self, question: int) -> bool:
        with self._place():
            return all(
                answer(self, model, question) == (was.name, was.texts[question])
                for model, was in self._before.items()
            )

    def _read_alone(self) -> None:
        """One odd answer proves nothing, since the calls beside it can change a server's arithmetic."""
        with self._turn, ExitStack() as held:
            for _ in range(self.spec.concurrency):
                held.enter_context(self._places)
            if not self._moved:
                self._moved = True  # and it stays so if the canary cannot be read
                self._moved = not self._stand()
            if self._moved:
                raise self._changed()
