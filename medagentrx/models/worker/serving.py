"""A worker's life: read a request, answer it, and end."""

import gc
import json
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from . import cases, wire
from .columns import Column, label
from .contract import BadOutput, LoadRequest, Masks, Output, Predict, TakesSingles, Unapproved, Unusable
from .formats import formats
from .readers.steps import read

_Answer: TypeAlias = tuple[dict[str, Any], list[Any]]
_THREADS = 4096
_PIPE_BYTES = 1 << 20


def main(mode: str, format_name: str | None = None) -> None:
    """`mode` is `sandboxed`, `once` or `forking`. A worker that waits is told its format ahead."""
    requests, answers = _take_the_pipes()
    if format_name:
        formats()[format_name].warm_up()
        # The guard keeps what is printed, and what one run printed must not turn up in another's error.
        for printed in (1, 2):
            os.dup2(0, printed)
    if mode == "forking":
        _fork_for_each_run()
        # Again, so that the copy takes its own pages of memory while it waits, and not during a look.
        formats()[str(format_name)].warm_up()
    try:
        _Run(mode == "sandboxed").serve(requests, answers)
    except (EOFError, BrokenPipeError):
        os._exit(1)
    os._exit(0)


def _take_the_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Whatever a model reads or prints, it does not touch the messages."""
    requests, answers = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # larger pipes only save time
            for pipe in (requests, answers):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return requests, answers


def _fork_for_each_run() -> None:
    """Returns in each copy. The original waits, and ends when a copy ends badly or the guard is gone."""
    guard = os.getppid()

    def end_if_orphaned(*_: object) -> None:
        if os.getppid() != guard:
            os.killpg(os.getpid(), signal.SIGKILL)

    gc.freeze()  # or a collection would copy every page that holds an object
    signal.signal(signal.SIGALRM, end_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    while copy := os.fork():
        if status := os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]):
            os._exit(status if status > 0 else 128 - status)


class _Run:
    def __init__(self, sandboxed: bool) -> None:
        self._sandboxed = sandboxed
        self._predict: Predict
        self._inputs: list[str]

    def serve(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self._pipes = requests, answers
        steps = {"load": self._load, "score": self._score, "call": self._call, "read": read}
        while (message := wire.receive(requests))[0]["do"] != "end":
            answer: _Answer
            try:
                answer = steps[message[0]["do"]](*message)
            except Unapproved as error:
                answer = {"unapproved": error.args}, []
            except BadOutput as error:
                answer = {"bad_output": str(error)}, []
            except Unusable as error:
                answer = {"error": str(error)}, []
            except (Exception, SystemExit):
                answer = {"error": traceback.format_exc()[-8000:]}, []
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            wire.send(answers, *answer)

    def _load(self, header: dict[str, Any], parts: list[memoryview]) -> _Answer:
        self._confine(header["memory"])
        request = LoadRequest(
            dict(header["inputs"]),
            header["times"],
            files=header.get("files", ()),
            masks=Masks(**header["masks"]) if "masks" in header else None,
            threads=header.get("threads", 0),
            texts=header.get("texts", False),
            chat=self._chat if header.get("chats") else None,
        )
        self._inputs = list(request.inputs)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self._predict = formats()[header["format"]].load(bytes(parts.pop()), request)
        request.declared.saved_with += _other_versions([each.message for each in caught])
        return {"singles": isinstance(self._predict, TakesSingles), "declared": vars(request.declared)}, []

    def _chat(self, body: bytes) -> dict[str, Any]:
        requests, answers = self._pipes
        wire.send(answers, {"chat": True}, [body])
        return wire.receive(requests)[0]

    def _score(self, header: dict[str, Any], parts: list[memoryview]) -> _Answer:
        columns, members = parts[: len(self._inputs)], iter(parts[len(self._inputs) :])
        batch = {
            name: Column(np.frombuffer(part, header["numbers"] if levels is None else np.int32), levels)
            for name, levels, part in zip(self._inputs, header["levels"], columns, strict=True)
        }
        for name, said in header.get("cases", {}).items():
            batch[name] = cases.FileColumn(batch[name].values, (), cases.received(said, members))
        output = self._predict(batch)
        if isinstance(output, list):
            return {"texts": True}, [json.dumps(output).encode()]
        if isinstance(output, bytes):
            return {"csv": True}, [output]
        return _numbers(output, alone=len(batch[self._inputs[0]].values) == 1)

    def _call(self, header: dict[str, Any], parts: list[memoryview]) -> _Answer:
        self._confine(header["memory"])
        try:
            return _numbers(Output(pickle.loads(parts.pop())()))
        except Exception as error:
            if type(error).__name__ != "InputError":
                raise
            return {"refused": str(error), "trace": traceback.format_exc()[-8000:]}, []

    def _confine(self, memory: float) -> None:
        """The guard watches what is in use. These are the kernel's backstops, for what outruns the watch."""
        if sys.platform != "linux":
            return
        import resource

        # Libraries reserve far more than they touch, and more for each core.
        reserved = 2 * int(memory) + (2 << 30) + (os.cpu_count() or 1) * (128 << 20)
        wanted = {resource.RLIMIT_DATA: min(reserved, 1 << 62), resource.RLIMIT_CORE: 0}
        if self._sandboxed:
            wanted[resource.RLIMIT_NPROC] = _THREADS
        for limit, value in wanted.items():
            hard = resource.getrlimit(limit)[1]
            resource.setrlimit(limit, (value if hard == resource.RLIM_INFINITY else min(value, hard),) * 2)
        with suppress(OSError):  # if the machine runs short, the model goes before the guard
            Path("/proc/self/oom_score_adj").write_text("1000")


def _other_versions(warned: list[Any]) -> Iterator[str]:
    """scikit-learn and XGBoost only warn of a pickle from another version, and then carry on."""
    for each in warned:
        if version := getattr(each, "original_sklearn_version", None):
            yield f"scikit-learn {version}"
        elif "generated by an older version of XGBoost" in str(each):
            yield "another version of XGBoost"


def _numbers(output: Output, alone: bool = False) -> _Answer:
    try:
        values = np.asarray(output.values, np.float64)
    except (TypeError, ValueError) as error:
        raise BadOutput(f"The model's output is not numbers ({error!s:.200}). Give scores.") from None
    if alone and values.ndim < 2:  # a model that squeezes its output has lost the axis of rows
        values = values.reshape(1, -1)
    if values.ndim not in (1, 2):
        raise BadOutput(
            f"The model's output has the shape {values.shape}. Give a row of scores for each row."
        )
    shape = (len(values), 1) if values.ndim == 1 else values.shape
    header = {"shape": shape, "names": [label(name) for name in output.names], "classes": output.classes}
    return header, [np.ascontiguousarray(values).reshape(-1)]
