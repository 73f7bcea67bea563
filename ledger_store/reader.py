"""Reading a ledger or a bundle without changing it. Neither is trusted."""

import hashlib
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

from ledger_store.chain import Position, Walk
from ledger_store.entry import DIGEST, MAX_LINE_BYTES, Entry, forwarded, read_line, sha256
from ledger_store.errors import LedgerError, VerificationError
from ledger_store.files import Files
from ledger_store.handover import Keys
from ledger_store.head import Head

T = TypeVar("T")

BUNDLE_LOG = "ledger.jsonl"
MAX_EVIDENCE_BYTES = 2 << 30
MAX_BUNDLE_BYTES = 64 << 30
_MAX_SMALL_FILE_BYTES = 1 << 16
# What zipfile raises for members that are damaged, encrypted or packed in a way it does not know.
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def _regular(path: Path) -> IO[bytes]:
    """A received folder may hold a pipe or a link to a device, whose reading would never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError("it is not a regular file")
    return path.open("rb")


class Reader:
    """A ledger on disk. A file is named by what follows the log's name, such as `.head`."""

    has_evidence = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self._replaced: dict[str, str] = {}

    def _open(self, suffix: str) -> IO[bytes]:
        return _regular(Path(f"{self.path}{suffix}"))

    def _log_size(self) -> int:
        return self.path.stat().st_size

    def _quiet(self) -> AbstractContextManager[None]:
        """A moment at which no guard is between a line and its head."""
        lock = Files(self.path).lock
        if not os.access(lock, os.W_OK):
            return nullcontext()
        from ledger_store.lock import exclusive  # slow to import, and a copy has no lock

        return exclusive(lock)

    @contextmanager
    def open(self, suffix: str, what: str) -> Iterator[IO[bytes]]:
        """Open one part for reading. `what` names it in the error if it is missing or damaged."""
        try:
            file = self._open(suffix)
        except (FileNotFoundError, KeyError):
            raise VerificationError(f"{what} is missing") from None
        except (OSError, *_DAMAGED_ZIP) as error:
            raise LedgerError(f"{self.path}: cannot read {what} ({error}). Get a readable copy.") from error
        with file:
            try:
                yield file
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                raise VerificationError(f"{what} is damaged inside the bundle ({error})") from error

    def small_file(self, suffix: str, what: str) -> bytes:
        """The bytes of a part that should be small, cut short if it is not."""
        with self.open(suffix, what) as file:
            return file.read(_MAX_SMALL_FILE_BYTES)

    def snapshot(self) -> tuple[Head, int]:
        """The head, and the size of the log at the same moment."""
        with self._quiet():
            head = Head.from_bytes(self.small_file(".head", "the head"))
            with self.open("", "the log"):
                return head, self._log_size()

    def entries(self, snapshot: tuple[Head, int] | None = None) -> Iterator[Entry]:
        """Every entry, in order. They are known to be the signed ones only once this has run to its end."""
        head, size = snapshot or self.snapshot()
        remedy = "If a guard crashed, its next submission or `ledger repair` mends this"
        with self.open("", "the log") as log:
            walk = Walk(log, size, head, Position())
            for entry in walk:
                if entry.seq >= head.length:
                    raise VerificationError(f"entry {entry.seq} is past the signed head. {remedy}", entry.seq)
                yield entry
        if walk.fragment:
            raise VerificationError(f"half a line follows the last signed entry. {remedy}", head.length)

    def keys(self, snapshot: tuple[Head, int] | None = None) -> Keys:
        """Those that the signed entries name. This checks the chain up to the head."""
        head, size = snapshot or self.snapshot()
        with self.open("", "the log") as log:
            walk = Walk(log, size, head, Position(keys=Keys(head.public_key)))
            for _ in islice(walk, head.length):
                pass
        return walk.position.keys

    def first_key(self) -> str:
        """The public key that entry 0 names. This does not check the chain."""
        with self.open("", "the log") as log:
            return str(read_line(log.readline(MAX_LINE_BYTES + 2), 0).fields.get("public_key"))

    def written(self) -> Iterator[tuple[Entry, bool]]:
        """Every whole entry, and whether it is signed. The next append signs those that a crash left."""
        head, size = self.snapshot()
        with self.open("", "the log") as log:
            for entry in Walk(log, size, head, Position()):
                yield entry, entry.seq < head.length

    def replaced(self) -> dict[str, str]:
        """For each piece of evidence that an entry has destroyed, the one that now stands in for it.

        This does not check the chain. `verify` does, over the same lines.
        """
        found: dict[str, str] = {}
        with self.open("", "the log") as log:
            for seq, line in enumerate(iter(partial(log.readline, MAX_LINE_BYTES + 2), b"")):
                if b'"replaces":{"' in line:
                    with suppress(VerificationError):  # half a line replaces nothing
                        found = forwarded(found, read_line(line, seq).replaces)
        self._replaced = found
        return found

    def _checked(self, digest: str, hashed: Callable[[IO[bytes]], tuple[str, T]]) -> T:
        if not DIGEST.fullmatch(digest):
            raise VerificationError(f"{digest[:70]!r} is not the name of any evidence")
        name = self._replaced.get(digest, digest)
        try:
            with self.open(f".evidence/{name}", f"evidence {name}") as file:
                found, result = hashed(file)
        except VerificationError:
            if self.replaced().get(digest, digest) == name:
                raise
            return self._checked(digest, hashed)
        _compare(name, found)
        return result

    def check_evidence(self, digest: str) -> None:
        """Raise `VerificationError` unless the evidence, or what replaced it, is there and unchanged."""
        self._checked(digest, lambda file: (hashlib.file_digest(file, "sha256").hexdigest(), None))  # type: ignore[call-overload]

    def evidence(self, digest: str) -> bytes:
        """The bytes of one evidence file, or of the one that replaced it, checked against its digest."""
        return self._checked(digest, lambda file: (sha256(data := file.read()), data))


def _compare(digest: str, found: str) -> None:
    if found != digest:
        raise VerificationError(f"evidence {digest} was changed: its bytes no longer have that hash")


class BundleReader(Reader):
    """A ledger in a zip file. Nothing is unpacked to disk, so a member's name can do no harm."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        super().__init__(path)
        self._archive = archive
        members = archive.infolist()
        evidence = [member for member in members if member.filename.startswith(f"{BUNDLE_LOG}.evidence/")]
        self.has_evidence = bool(evidence)
        if len({member.filename for member in members}) < len(members):
            raise VerificationError("the bundle holds two files of one name, so tools would disagree on it")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise LedgerError(f"{path} is not packed as `ledger export` packs. Ask for the original bundle.")
        if sum(member.file_size for member in members) > MAX_BUNDLE_BYTES or any(
            member.file_size > MAX_EVIDENCE_BYTES for member in evidence
        ):
            raise LedgerError(
                f"{path} unpacks to more than {MAX_BUNDLE_BYTES >> 30} GiB, or {MAX_EVIDENCE_BYTES >> 30} "
                "GiB for one piece of evidence. If you trust it, unzip it and name the ledger inside."
            )

    def _open(self, suffix: str) -> IO[bytes]:
        return self._archive.open(BUNDLE_LOG + suffix)

    def _log_size(self) -> int:
        return self._archive.getinfo(BUNDLE_LOG).file_size

    def _quiet(self) -> AbstractContextManager[None]:
        return nullcontext()


def _starts_as_zip(path: Path) -> bool:
    """`zipfile` looks at the end of a file, so an edited log with a true bundle appended would verify."""
    try:
        with _regular(path) as file:
            return file.read(2) == b"PK"
    except OSError:
        return False  # Reader says what is wrong with it


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Reader]:
    """Open a ledger or a bundle."""
    path = Path(path)
    if path.is_dir() or not (path.exists() or Files(path).exist()):
        raise LedgerError(f"There is no ledger at {path}. Name a ledger's .jsonl file or an exported bundle.")
    with ExitStack() as stack:
        if path.suffix != ".zip" and not _starts_as_zip(path):
            yield Reader(path)
            return
        try:
            archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(_regular(path))))
        except (OSError, *_DAMAGED_ZIP) as error:
            raise LedgerError(f"{path} is not a whole zip file ({error}). Ask for it again.") from error
        yield BundleReader(path, archive)
