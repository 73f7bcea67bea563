"""A file's bytes: where they lie, and whether they are still those that were pinned."""

import base64
import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from medagentrx.errors import CustodyError, InputError
from medagentrx.models import limits
from medagentrx.models.worker.readers import Unreadable, kind_of, readers
from medagentrx.tables.files import File, FileSpec

FILE_BYTES = 500 << 20
"""Of one case's members together."""
_MOST_MEMBERS = 10_000
_NOT_SLICES = (".txt", ".xml", ".json", ".csv", "dicomdir", "license", "thumbs.db")
_OUTSIDE = "lies outside the study's roots. Move it into one of the folders in the plan's `files.roots`."


class BadFile(InputError):
    """A file cannot be used. `row` is its cell's place, from 0."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class FileChanged(CustodyError):
    """A pinned file is gone, or holds other bytes. The text has its path, which may tell a label."""


def digest(content: Sequence[bytes]) -> str:
    """A file's SHA-256. For several members, it is that of their digests, one after another."""
    each = [hashlib.sha256(member) for member in content]
    return (each[0] if len(each) == 1 else hashlib.sha256(b"".join(one.digest() for one in each))).hexdigest()


def located(path: str, folders: Sequence[Path], within: Sequence[Path] | None = None) -> Path:
    """The first place where it exists. With `within`, nothing outside those real folders is touched."""
    places = [path] if os.path.isabs(path) else [os.path.join(folder, path) for folder in folders]
    allowed = [place for place in map(os.path.abspath, places) if _is_inside(place, within)]
    if within is not None and not allowed:
        raise Unreadable(_OUTSIDE)
    for place in allowed:
        for each in (place, f"{place}.hea"):  # a WFDB record goes by its name alone
            if _is_inside(each, within) and os.path.exists(each):
                return Path(each)
    looked = f" in {', '.join(map(str, folders)):.300}" if within is None and not os.path.isabs(path) else ""
    raise Unreadable(f"does not exist{looked}. Correct its path.")


def loaded(place: Path, within: Sequence[Path] | None = None) -> tuple[str, list[bytes]]:
    """The kind and the members of what lies there."""
    paths = _slices(place) if (is_series := place.is_dir()) else [place]
    content = _read(paths, FILE_BYTES, within)
    if is_series and not all(map(readers()["dicom"].recognises, content)):
        raise Unreadable("is a folder with more in it than DICOM. Keep only the slices of one series there.")
    kind = kind_of(content[0])
    return kind, content + _read(_companions(place, kind, content[0]), FILE_BYTES - len(content[0]), within)


def members(file: File, spec: FileSpec) -> list[bytes]:
    """The bytes that were pinned. Raises `FileChanged` if they cannot be had."""
    try:
        if file.data:
            content = [base64.b64decode(each) for each in file.data]
        elif file.path:
            content = loaded(located(file.path, spec.roots))[1]
        else:
            raise Unreadable("came with neither its path nor its content.")
    except (Unreadable, ValueError) as error:
        cause = error.args[0] if isinstance(error, Unreadable) else "is garbled."
        raise FileChanged(f"The pinned file {file.path:.300} {cause} Put the original back.") from None
    if digest(content) != file.sha256:
        raise FileChanged(
            f"The file {file.path:.300} has changed since it was pinned. Put the original back."
        )
    return content


def require_unchanged(cells: Iterable[str | None], spec: FileSpec, stamps: Path | None = None) -> None:
    """Raise `FileChanged` unless each file is as it was pinned.

    A marker in the folder `stamps` saves reading them again, until one's size, times or inode change. That
    is only so that the refusal is free: `members` checks each digest whenever the bytes are used.
    """
    files = [file for file in map(File.of, filter(None, cells)) if file.path]
    marker = None
    if stamps and files:
        with suppress(OSError, Unreadable):
            seen = repr([(file.sha256, _stamp(file, spec)) for file in files])
            marker = stamps / f"unchanged-{hashlib.sha256(seen.encode()).hexdigest()}"
    if marker and marker.exists():
        return
    for file in files:
        members(file, spec)
    if marker:
        with suppress(OSError):  # it only saves time
            marker.parent.mkdir(exist_ok=True)
            marker.touch()


def _stamp(file: File, spec: FileSpec) -> list[tuple[int, ...]]:
    paths = [place := located(file.path, spec.roots)]
    if file.kind == "dicom" and place.is_dir():
        paths = _slices(place)
    elif readers()[file.kind].companions:
        paths += _companions(place, kind_of(first := _read(paths, FILE_BYTES, None)[0]), first)
    return [(each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino) for each in map(os.stat, paths)]


def _is_inside(path: str | Path, within: Sequence[Path] | None) -> bool:
    return within is None or any(map(Path(os.path.realpath(path)).is_relative_to, within))


def _slices(folder: Path) -> list[Path]:
    try:
        names = sorted(name for name in os.listdir(folder) if name[0] != ".")
    except OSError as error:
        raise Unreadable(f"is a folder that cannot be read ({error.strerror}).") from None
    if not (paths := [folder / name for name in names if not name.lower().endswith(_NOT_SLICES)]):
        raise Unreadable("is a folder with no slices. Give the folder that holds those of one series.")
    return paths


def _companions(place: Path, kind: str, first: bytes) -> list[Path]:
    named = readers()[kind].companions
    return [place.parent / name for name in named(first)] if named else []


def _read(paths: Sequence[Path], most: int, within: Sequence[Path] | None) -> list[bytes]:
    if len(paths) > _MOST_MEMBERS:
        raise Unreadable(f"has over {_MOST_MEMBERS:,} members. Give one case.")
    if not all(_is_inside(path, within) for path in paths):
        raise Unreadable(_OUTSIDE)
    try:
        # Before any is opened, since a pipe would never answer and a device never end.
        found = [path.stat() for path in paths]
        if not all(stat.S_ISREG(each.st_mode) for each in found):
            raise Unreadable("is not a plain file, or a folder of plain files. Give one case.")
        if sum(each.st_size for each in found) > most:
            raise Unreadable(f"is over the limit of {limits.in_words(FILE_BYTES)}. Crop or compress it.")
        return [path.read_bytes() for path in paths]
    except OSError as error:
        raise Unreadable(f"cannot be read ({Path(error.filename or '').name}: {error.strerror}).") from None
