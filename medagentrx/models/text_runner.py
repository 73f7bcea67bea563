"""The outputs of a prompt or a program, as text. Each case is asked once, and apart from the others."""

import json
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.errors import InputError
from medagentrx.models import canary, installation, sandbox
from medagentrx.models.child import Child
from medagentrx.models.endpoint import Chat, Client, Outage, cost, side_by_side
from medagentrx.models.failures import ModelFailure, UnapprovedInputs, require
from medagentrx.models.limits import Limits
from medagentrx.models.made_up import is_made_up
from medagentrx.models.model import Model
from medagentrx.models.outputs import outputs_in
from medagentrx.models.prompts import PROMPT, Prompt, checked, require_listed
from medagentrx.models.replies import Replies
from medagentrx.models.runner import Runner, message
from medagentrx.models.sandbox import Hidden
from medagentrx.models.watch import Watch
from medagentrx.models.work import Work
from medagentrx.models.worker.contract import Declared
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats

_LONGEST_OUTPUT, _LONGEST_REQUEST, _A_YEAR = 1 << 20, 64 << 20, 365 * 86400
_CASES_A_CORE = 4
"""A program mostly waits for the endpoint, but must not run out of time for want of a core."""


class TextRunner(Runner):
    """It keeps no process between cases. Beside a `Runner`'s errors, it raises `Outage`."""

    def __init__(self, model: Model, task: Task, limits: Limits, *, hidden: Hidden, work: Work) -> None:
        self._given, self.task, self.limits, self._hidden, self.work = model, task, limits, hidden, work
        self.outputs, self.declared, self.unnamed_outputs, self._child = (), Declared(), False, None
        self._prompt = Prompt.of(model.content) if model.format == PROMPT else None
        self.reading = work.reading
        """The canary, as it was before the run."""
        if self._prompt:
            self._require_within_plan(self._prompt)
            self.declared = Declared(reads=list(self._prompt.placeholders))
        elif model.format == "program":
            require(["psutil"], "A program", "prompts")
            sandbox.require_sandbox()
        else:
            raise InputError(
                f"A model in the format {model.format} gives no text. Submit a prompt file, or a folder with "
                "an executable `predict`."
            )

    def _require_within_plan(self, prompt: Prompt) -> None:
        if (spec := self.work.endpoint) is None:
            raise InputError(
                "A prompt needs an endpoint, and the plan names none. The custodian gives it with "
                "`init --endpoint` (`endpoint` in a plan)."
            )
        require_listed(prompt.request, spec)
        if prompt.request.get("max_tokens", 0) > spec.max_tokens:
            raise InputError(f"The plan caps `max_tokens` at {spec.max_tokens:,}. Ask for no more.")

    @property
    def sandboxed(self) -> bool:
        """A prompt is no code, and needs none."""
        return self._prompt is None

    @property
    def libraries(self) -> tuple[str, ...]:
        """None for a prompt."""
        return () if self._prompt else installation.versions(True)

    def rehearse(self, made_up: pa.Table) -> None:
        """On one case of no patient.

        None of the candidate's text is sent. A server answers sooner to text that it has met, so free calls
        could be timed to guess at the cases.
        """
        self._require_approved(made_up.column_names)
        if not (self._prompt and (spec := self.work.endpoint)):
            try:
                self._of_program(made_up.slice(0, 1), lambda _: "")
            except ModelFailure as failure:
                failure.detail += "\nIn this trial, any call to the endpoint gets an empty reply."
                raise
            return
        if not self._prompt.filled(made_up.to_pylist()[0], spec.max_characters):
            raise ModelFailure("crash", f"The plan allows a prompt of {spec.max_characters:,} characters.")
        hello = [{**each, "content": "Hello."} for each in self._prompt.request["messages"]]
        with Client(spec) as client:
            if not client.completion({**self._prompt.request, "messages": hello, "max_tokens": 16}):
                client.greeting(self._prompt.model)
                raise ModelFailure(
                    "crash", "The endpoint refuses the prompt's settings or its order of roles."
                )

    def outputs_for(self, cases: pa.Table, ids: Sequence[str]) -> Floats:
        """For real cases. One that has been asked before, with the same weights, is not asked again."""
        self._require_approved(cases.column_names)
        spec, kept = self.work.endpoint, self.work.replies or Replies()
        before = self.reading = self.reading or (canary.read(spec, kept) if spec else None)
        rows, told = cases.to_pylist(), threading.Lock()

        def paid(ask: Callable[[], str]) -> str:
            if spec and told.acquire(blocking=False) and sys.stderr.isatty():
                print(cost(spec, len(rows), 1 if self._prompt else spec.max_calls), file=sys.stderr)
            return ask()

        client = self._watch(spec, before, len(rows), kept) if spec and before else None
        with client.over(kept) if client else nullcontext():

            def of_prompt(row: int) -> str:
                assert self._prompt and client
                request = self._prompt.filled(rows[row], client.spec.max_characters)
                return paid(partial(self._reply, client, kept, ids[row], request)) if request else ""

            def of_program(row: int) -> str:
                def reply(request: Chat) -> str:
                    assert client
                    return self._reply(client, kept, (ids[row], next(calls)), request)

                calls = count()
                try:
                    return paid(partial(self._of_program, cases.slice(row, 1), reply))
                except ModelFailure as failure:
                    if _may_be_the_machines(failure):  # an empty output would lower a comparator's grades
                        raise
                    return ""

            def once(row: int) -> str:  # a program can draw lots of its own
                asked = ids[row], self._given.digest, rows[row], repr(before and (before.canary, caps))
                return kept.once(asked, partial(of_program, row))

            caps = spec and (spec.max_tokens, spec.max_characters, spec.max_calls)
            threads = spec.concurrency if spec else os.cpu_count() or 1
            if not self._prompt:
                threads = min(threads, _CASES_A_CORE * (os.cpu_count() or 1))
            stop = client.stopped if client else threading.Event()
            found = side_by_side(of_prompt if self._prompt else once, len(rows), threads, stop)
        return np.array(found, object)

    def _watch(self, spec: EndpointSpec, before: canary.Reading, cases: int, kept: Replies) -> Watch:
        models = [self._prompt.model] if self._prompt else spec.models
        return Watch(
            spec,
            cases,
            {model: before.answers[model] for model in models},
            lambda: canary.read(spec, kept).canary == before.canary,
            lambda: Outage(f"The model at {spec.url} changed during the run. Send the same request again."),
        )

    def _require_approved(self, inputs: Sequence[str]) -> None:
        if others := [name[:100] for name in self.declared.reads if name not in inputs]:
            raise UnapprovedInputs(others)

    def _reply(self, client: Client, kept: Replies, case: object, request: Chat) -> str:
        """It is kept by what is sent, so a new comment or layout in a prompt's file draws nothing anew."""
        cap, edition = client.spec.max_tokens, self.reading and self.reading.editions[request["model"]]
        sent = {**request, "max_tokens": min(request.get("max_tokens", cap), cap)}
        return kept.once((case, edition, sent), partial(client.output, sent))

    def _of_program(self, case: pa.Table, reply: Callable[[Chat], str]) -> str:
        def relay(body: bytes) -> dict[str, Any]:
            assert spec
            try:
                request = _chat_in(body)
                require_listed(request, spec)
            except InputError as error:
                if is_made_up(case):  # or a program that catches the error would fail only once it has paid
                    raise ModelFailure("crash", f"The guard refuses one of its calls. {error}") from None
                return {"refused": str(error)}
            return {"text": reply(request)}

        spec = self.work.endpoint
        most = spec.max_calls if spec else 0
        with _Case(self._given, self.task, self.limits, self._hidden, relay, most) as runner:
            output = str(runner.scores(case)[0])
        return output.encode(errors="replace").decode() if len(output) <= _LONGEST_OUTPUT else ""


class _NotStarted(ModelFailure):
    """The sandbox failed before it was sent the case."""


def _may_be_the_machines(failure: ModelFailure) -> bool:
    killed = "SIGKILL" in failure.detail[-200:]
    return killed or isinstance(failure, _NotStarted) or failure.kind in ("timeout", "memory")


def _chat_in(body: bytes) -> dict[str, Any]:
    """A library's defaults, such as `stream: false`, are left out. Raises `InputError`."""
    try:
        given = json.loads(body if len(body) <= _LONGEST_REQUEST else b"")
        idle: Mapping[str, object] = {"stream": False, "n": 1}
        request = {key: value for key, value in given.items() if value not in (None, idle.get(key))}
    except (ValueError, AttributeError, RecursionError):
        raise InputError("The request is not a JSON object, or is too long.") from None
    if "messages" not in request:
        raise InputError('Only /chat/completions is served. In DSPy, give `model_type="chat"`.')
    if "max_completion_tokens" in request:
        request["max_tokens"] = request.pop("max_completion_tokens")
    return checked(request)


class _Case(Runner):
    """A program in a new sandbox, for one case. Its calls come up the pipe, and `relay` answers them."""

    _period = 0.25

    def __init__(
        self,
        model: Model,
        task: Task,
        limits: Limits,
        hidden: Hidden,
        relay: Callable[[bytes], dict[str, Any]],
        most_calls: int,
    ) -> None:
        # Its clock runs only between calls, since a slow endpoint is not its fault.
        super().__init__(model, task, replace(limits, seconds=_A_YEAR), hidden=hidden)
        self._between_calls, self._relay, self._most_calls = limits, relay, most_calls

    def _load(self, child: Child, inputs: list[tuple[str, bool]], **more: Any) -> None:
        try:
            with child.limited(self._between_calls, self._period):
                super()._load(child, inputs, texts=True, chats=self._most_calls > 0)
        except ModelFailure as failure:
            raise _NotStarted(failure.kind, failure.detail) from None

    def _ask(self, child: Child, batch: pa.Table) -> Floats:
        header, parts = message(batch, False)
        for calls in range(self._most_calls + 1):
            with child.limited(self._between_calls, self._period):
                answer = child.ask(header, parts)
            if "chat" not in answer[0]:
                return outputs_in(answer, 1, None)
            if calls < self._most_calls:
                header, parts = self._relay(b"".join(answer[1])), []
        raise ModelFailure("crash", f"The program made over {self._most_calls} calls for one case.")
