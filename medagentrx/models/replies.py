"""Each reply that a study has paid for, so that no case is asked twice."""

import hashlib
import hmac
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from medagentrx.models.failures import Interrupted

_TAG = 64
_handed_on: ContextVar[dict[str, str] | None] = ContextVar("replies", default=None)


@contextmanager
def remembered() -> Iterator[None]:
    """Inside this, replies that came before there was a ledger are handed on to it."""
    token = _handed_on.set({})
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
        self._kept = dict[str, str]()
        self._earlier = _handed_on.get()

    def refresh(self) -> None:
        """Take in what has been written since the last time."""
        with suppress(FileNotFoundError):
            if self._path is None:
                return
            with self._path.open("rb") as file:
                file.seek(self._read_to)
                for line in file:
                    if not line.endswith(b"\n"):
                        return
                    self._read_to += len(line)
                    if hmac.compare_digest(line[:_TAG], self._tag(line[_TAG:-1])):
                        self._kept.setdefault(*json.loads(line[_TAG:]))

    def get(self, question: object) -> str | None:
        """The reply, if there is one."""
        return self._kept.get(name := _name(question), (self._earlier or {}).get(name))

    def once(self, question: object, ask: Callable[[], str]) -> str:
        """The reply that is kept, or else what `ask` gives."""
        if (name := _name(question)) not in self._kept:
            reply = self.get(question)
            self._keep(name, ask() if reply is None else reply)
        return self._kept[name]

    def _tag(self, content: bytes) -> bytes:
        return hmac.digest(self._secret, content, "sha256").hex().encode()

    def _keep(self, name: str, reply: str) -> None:
        self._kept.setdefault(name, reply)
        if self._earlier is not None:
            self._earlier.setdefault(name, reply)
        if self._path is None:
            return
        content = json.dumps([name, reply]).encode()
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._path.touch(0o600)
            with self._path.open("ab", 0) as file:
                file.write(b"\n" + self._tag(content) + content + b"\n")  # the first ends a torn line
        except OSError as error:
            raise Interrupted(f"Cannot write {self._path} ({error.strerror}). Make room for it.") from None


def _name(question: object) -> str:
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()
