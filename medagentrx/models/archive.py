"""A model's folder as one tar file, whose bytes depend only on names, contents and executable bits."""

import io
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from medagentrx.errors import InputError
from medagentrx.models import limits

_REPACK = "Pass the model's folder, which is then packed for you."


def refuse_oversize(size: int = 0, files: int = 0) -> None:
    """Raise `InputError` for a model that is over the limits."""
    if size > limits.MODEL_BYTES or files > limits.MODEL_FILES:
        raise InputError(
            f"The model is over the limit of {limits.in_words(limits.MODEL_BYTES)} and "
            f"{limits.MODEL_FILES:,} files. Leave out what it does not need, such as training data."
        )


def pack(folder: Path) -> bytes:
    """The archive. A link within the folder is stored as a copy, so no archive ever holds a link."""
    root = folder.resolve()
    paths = list(islice(_walk(root, (root,)), limits.MODEL_FILES + 1))
    refuse_oversize(sum(path.stat().st_size for path in paths if path.is_file()), len(paths))
    named = ((path.relative_to(root).as_posix(), path) for path in paths)
    return of_members(
        (name, None if path.is_dir() else path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
        for name, path in sorted(named)
    )


def of_members(members: Iterable[tuple[str, bytes | None, bool]]) -> bytes:
    """Each is a name, its content or None for a folder, and whether it is executable. Give them by name."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for name, content, executable in members:
            member = tarfile.TarInfo(name)  # with no owner and no time
            if content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member)
            else:
                member.size, member.mode = len(content), 0o755 if executable else 0o644
                archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def contents_of(content: bytes) -> dict[str, bytes]:
    """Each file of an archive that `files_in` has passed."""
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:", encoding="utf-8") as archive:
        opened = ((member.name, archive.extractfile(member)) for member in archive)
        return {str(PurePosixPath(name)): file.read() for name, file in opened if file}


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """`above` holds where each folder on the way here really is, from the root down."""
    for path in folder.iterdir():
        real, name = Path(os.path.realpath(path)), path.relative_to(above[0])
        if not real.is_relative_to(above[0]):
            raise InputError(f"`{name}` is a link out of the model's folder. Put a copy in its place.")
        if real in above or not (real.is_dir() or real.is_file()):
            raise InputError(f"`{name}` in the model's folder is a loop, a dead link or a device. Remove it.")
        yield path
        if real.is_dir():
            yield from _walk(path, (*above, real))


def is_archive(content: bytes) -> bool:
    """Whether the bytes begin as a tar file does."""
    return content[257:265] in (b"ustar  \x00", b"ustar\x0000")


def files_in(content: bytes) -> dict[str, bool]:
    """Each file's name, and whether it is executable. Refuses an archive that is not safe to unpack."""
    files: dict[str, bool] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:", encoding="utf-8") as archive:
            for count, member in enumerate(archive, 1):
                refuse_oversize(files=count)
                path = PurePosixPath(member.name)
                if path.is_absolute() or ".." in path.parts or str(path) in files:
                    raise InputError(
                        f"The model's archive holds {member.name!r:.80} twice, or outside itself. {_REPACK}"
                    )
                # Without links and sparse files, nothing unpacks to elsewhere or to more than its size here.
                if member.issparse() or member.size < 0 or not (member.isfile() or member.isdir()):
                    raise InputError(
                        f"The model's archive holds {member.name!r:.80}, which is no plain file. {_REPACK}"
                    )
                if member.isfile():
                    files[str(path)] = bool(member.mode & stat.S_IXUSR)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"The model's archive is damaged ({error!s:.100}). {_REPACK}") from None
    return files
