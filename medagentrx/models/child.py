"""A worker's process, seen from the guard: messages to and fro, under limits on what it uses."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from medagentrx.models import limits
from medagentrx.models.failures import ModelFailure
from medagentrx.models.limits import Limits, in_words
from medagentrx.models.worker import wire

PERIOD = 0.05
"""The seconds between two checks of the limits."""
_KEPT_BYTES = 8_000
_NO_MEMORY = ("MemoryError", "bad_alloc", "Failed to allocate memory", "cannot allocate", "Cannot allocate")


class Child:
    """Nothing that the process sends is trusted: it is JSON and plain numbers, of a bounded size.

    A `silent` one prints nothing once it has started, so it need not be ended to learn why a model failed.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], silent: bool = False) -> None:
        self.command = list(command)
        self._printed, self._printed_bytes = b"", 0
        self._breach: ModelFailure | None = None
        self._silent, self._owes_answer = silent, False
        self._process: subprocess.Popen[bytes]
        started = Future[None]()
        self._listener = threading.Thread(target=self._start, args=(environment, started), daemon=True)
        self._listener.start()
        started.result()

    def _start(self, environment: Mapping[str, str], started: Future[None]) -> None:
        """A sandbox ends with the thread that started it. This one lasts as long as the process does."""
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                self.command, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
            )
        except Exception as error:
            started.set_exception(error)
        else:
            started.set_result(None)
            self._listen()

    @property
    def ready(self) -> bool:
        """Whether the process still runs, and has answered all that it was asked."""
        return not (self._owes_answer or self._breach) and self._process.poll() is None

    @contextmanager
    def limited(self, allowed: Limits, period: float = PERIOD) -> Iterator[None]:
        """Inside this, the process and all that it starts are ended when they pass a limit."""
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(allowed, period, done), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        if self._breach:
            raise self._breach

    def tell(self, header: Mapping[str, Any], parts: Sequence[Any] = ()) -> None:
        """Send a message. If the process has gone, the next answer says why."""
        assert self._process.stdin
        with suppress(OSError):
            wire.send(self._process.stdin, header, parts)

    def ask(self, header: Mapping[str, Any], parts: Sequence[Any] = ()) -> wire.Message:
        """Send a message and wait for the answer. Raises `ModelFailure` if that is an error, or is none."""
        assert self._process.stdout
        self._owes_answer = True
        self.tell(header, parts)
        try:
            answer, data = wire.receive(self._process.stdout, limits.OUTPUT_BYTES)
        except EOFError:
            raise self._breach or self._failure(self._how_it_ended()) from None
        except ValueError:
            detail = f"The model's output is garbled, or over the limit of {in_words(limits.OUTPUT_BYTES)}."
            raise ModelFailure("output", detail) from None
        self._owes_answer = False
        if "bad_output" in answer:
            raise ModelFailure("output", str(answer["bad_output"])[:_KEPT_BYTES])
        if "error" in answer:
            raise self._failure(str(answer["error"])[-_KEPT_BYTES:])
        return answer, data

    def close(self) -> None:
        """End the process and all that it started."""
        self.kill()
        self._process.wait()
        self._listener.join(5)
        for stream in (self._process.stdin, self._process.stdout):
            assert stream
            stream.close()

    def _failure(self, cause: str) -> ModelFailure:
        if not (self._silent and self.ready):
            self.close()  # so that all it printed has arrived
        detail = f"{self._printed.decode(errors='replace').strip()}\n{cause}".strip()
        starved = any(words in detail[-1000:] for words in _NO_MEMORY)
        return self._breach or ModelFailure("memory" if starved else "crash", detail)

    def _how_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            return f"The model's process {wire.ending(self._process.wait(2))}, and gave no scores."
        return "The model's process stopped answering."

    def _listen(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while self._printed_bytes <= limits.PRINTED_BYTES and (chunk := stream.read(1 << 16)):
                self._printed = (self._printed + chunk)[-_KEPT_BYTES:]
                self._printed_bytes += len(chunk)
            if self._printed_bytes > limits.PRINTED_BYTES:
                detail = f"The model printed over {in_words(limits.PRINTED_BYTES)}. Make it quieter."
                self._stop(ModelFailure("output", detail))

    def _watch(self, allowed: Limits, period: float, done: threading.Event) -> None:
        deadline = time.monotonic() + allowed.seconds
        while not (done.wait(period) or self._breach):
            family = self._family()
            if time.monotonic() > deadline:
                self._stop(ModelFailure("timeout", f"The model took over {allowed.seconds:g} seconds."))
            elif len(family) > limits.PROCESSES:
                self._stop(ModelFailure("crash", f"The model started over {limits.PROCESSES} processes."))
            # The quick sum counts shared pages once for each process, so the exact one has the last word.
            elif all(_memory_of(family, exact) > allowed.memory for exact in (False, True)):
                self._stop(ModelFailure("memory", f"The model took over {in_words(allowed.memory)}."))

    def _stop(self, breach: ModelFailure) -> None:
        self._breach = self._breach or breach
        self.kill()

    def _family(self) -> list[Any]:
        import psutil

        # Once the process has been waited for, its id may be a stranger's.
        if self._process.returncode is None:
            with suppress(psutil.Error):
                first = psutil.Process(self._process.pid)
                return [first, *first.children(recursive=True)]
        return []

    def kill(self) -> None:
        """End the processes, from any thread. Whoever waits for an answer then gets a failure."""
        import psutil

        family = self._family()
        if family and sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        for each in family:
            with suppress(psutil.Error):
                each.kill()


def _memory_of(family: Sequence[Any], exact: bool) -> int:
    import psutil

    total = 0
    for each in family:
        with suppress(psutil.Error):
            size = each.memory_info().rss
            with suppress(psutil.AccessDenied, AttributeError):
                size = each.memory_full_info().pss if exact else size
            total += size
    return total
