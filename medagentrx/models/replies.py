"""Each reply that a study has paid for, so that no case is asked twice."""

import hashlib
import hmac
import json
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from medagentrx.models.failures import Interrupted

SECRET = b"medagentrx reply secret"
"""The ledger's signature on this is the secret of its replies."""
_TAG = 64
_handed_on: ContextVar[dict[str, str] | None] = ContextVar("replies", default=None)


@contextmanager
def remembered(replies: dict[str, str]) -> Iterator[None]:
    """Inside this, replies that came before there was a ledger gather in `replies`, and are handed on."""
    token = _handed_on.set(replies)
    try:
        yield
    finally:
        _handed_on.reset(token)


class Replies:
    """A file with a line for each reply. A line that is torn, or was not made with `secret`, is passed over.

    Threads and processes may share the file. Of two replies to one question, the first stands.
    """

    def __init__(self, path: Path | None = None, secret: bytes = b"") -> None:
        self._path, self._secret, self._read_to = path, secret, 0
        self._kept, self._earlier, self._lock = dict[str, str](), _handed_on.get(), threading.Lock()
        self._file: IO[bytes] | None = None
        self._asked: list[str] = []
        if path:
            # It stays open, so that a run which an erasure overtakes writes to a file that is gone.
            with self._on_disk():
                path.parent.mkdir(mode=0o700, exist_ok=True)
                path.touch(0o600)
                self._file = path.open("a+b", 0)
            weakref.finalize(self, self._file.close)
        self._take_in()
        for name, reply in [*(self._earlier or {}).items()]:
            if name not in self._kept:
                self._keep(name, reply)

    def once(self, question: object, ask: Callable[[], str]) -> str:
        """The reply that is kept, or else what `ask` gives."""
        self._take_in()
        if (reply := self._kept.get(name := _name(question))) is None:
            reply = self._keep(name, ask())
            self._asked.append(name)
        return reply

    @contextmanager
    def confirmed(self, stand: Callable[[], bool], otherwise: Callable[[], Exception]) -> Iterator[None]:
        """The replies that are asked for inside must `stand` at its end, even if it is cut off.

        If not, they are forgotten. They came from other weights, and would be taken for those of the old
        ones once the endpoint serves these again.
        """
        try:
            yield
        except Exception:
            if self._asked:
                with suppress(Interrupted):  # the first fault is what the caller must hear of
                    self._confirm(stand)
            raise
        if not self._confirm(stand):
            raise otherwise()

    def _confirm(self, stand: Callable[[], bool]) -> bool:
        asked, self._asked = self._asked, []
        if not (stood := stand()):
            self._forget(asked)
        return stood

    def forget_empty(self) -> None:
        """So that a server which has been mended is asked again about what it refused."""
        self._forget([name for name, reply in self._kept.items() if not reply])

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._write(name, None)
            self._kept.pop(name, None)
            (self._earlier or {}).pop(name, None)

    def share_with(self, secret: bytes) -> None:
        """Write each reply once more, for the holder of another secret."""
        other = Replies(self._path, secret)
        for name in self._kept.keys() - other._kept.keys():
            other._keep(name, self._kept[name])

    def _write(self, name: str, reply: str | None) -> None:
        """None takes the reply back."""
        if self._file:
            content = json.dumps([name, reply]).encode()
            with self._lock, self._on_disk():
                self._file.write(b"\n" + self._tag(content) + content + b"\n")  # the first ends a torn line
            self._take_in()

    def _keep(self, name: str, reply: str) -> str:
        self._write(name, reply)
        if self._earlier is not None:
            self._earlier.setdefault(name, reply)
        return self._kept.setdefault(name, reply)

    def _take_in(self) -> None:
        """What anyone has written since the last time."""
        if self._file:
            with self._lock, self._on_disk():
                self._file.seek(self._read_to)
                for line in self._file.read().split(b"\n")[:-1]:
                    self._read_to += len(line) + 1
                    if line and hmac.compare_digest(line[:_TAG], self._tag(line[_TAG:])):
                        name, reply = json.loads(line[_TAG:])
                        if reply is None:
                            self._kept.pop(name, None)
                        else:
                            self._kept.setdefault(name, reply)

    def _tag(self, content: bytes) -> bytes:
        return hmac.digest(self._secret, content, "sha256").hex().encode()

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Interrupted(
                f"Cannot use {self._path} ({error.strerror}). Mend that, and ask again."
            ) from None


def _name(question: object) -> str:
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()
