"""Turning a column of paths into cells that pin each file by its digest."""

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from medagentrx.errors import InputError
from medagentrx.models.files.finding import digest, loaded, located
from medagentrx.models.files.reading import Case, Reading, bad_file
from medagentrx.models.limits import in_words
from medagentrx.models.sandbox import Hidden
from medagentrx.models.worker.readers import Unreadable, kind_of, readers
from medagentrx.tables.files import File, FileSpec, is_file

INLINE_BYTES = 256 << 20
"""Of all the files of a column that travel in its cells."""


def pinned(
    cells: Sequence[str | None],
    *,
    folder: Path | None,
    spec: FileSpec,
    confined: bool,
    masks: bool = False,
    keep: Literal["path", "data", "signature"] = "path",
    hidden: Hidden = (),
    progress: Callable[[int, int], None] | None = None,
) -> list[str | None]:
    """Each path as a `File` cell, and each gap as None. Raises `BadFile`.

    A path is absolute, or starts from `folder` or else from a root. `keep` says what a cell holds besides its
    facts. `progress` is told how many rows are done, and of how many.

    `confined` is for a request that was served: nothing outside the roots is touched, and a cell that is a
    `File` already is read again, since its sender could say anything of it.
    """
    folders = [folder, *spec.roots] if folder else list(spec.roots)
    within = [Path(os.path.realpath(root)) for root in spec.roots] if confined else None
    files: dict[int, File] = {}

    def cases() -> Iterator[Case]:
        inline = 0
        for row, cell in enumerate(cells):
            if not cell:
                continue
            name = "" if is_file(cell) else cell
            try:
                given = _well_formed(cell) if is_file(cell) else None
                if given and keep == "signature":
                    files[row] = replace(given, path="", data=())
                    continue
                if given and not confined and (given.data or keep == "path"):
                    files[row] = given
                    continue
                if given and given.data:
                    content = [base64.b64decode(each) for each in given.data]
                    kind, path = kind_of(content[0]), ""
                else:
                    name = given.path if given else cell
                    if not name:
                        raise Unreadable("came with neither its path nor its content. Give its path.")
                    place = located(name, spec.roots if given else folders, within)
                    (kind, content), path = loaded(place, within), _from_a_root(place, spec)
                file = File(kind=kind, sha256=digest(content), size=sum(map(len, content)))
                if given and given.sha256 != file.sha256:
                    raise Unreadable("has changed since it was pinned. Give its path again.")
                if keep == "data" or not path:
                    if (inline := inline + file.size) > INLINE_BYTES:
                        raise Unreadable(f"takes the files to over {in_words(INLINE_BYTES)}. Give fewer.")
                    file = replace(file, data=tuple(base64.b64encode(each).decode() for each in content))
            except Unreadable as error:
                raise bad_file(row, name, error.args[0]) from None
            except ValueError:
                raise bad_file(row, repr(name), "has a garbled name or content. Give its path.") from None
            files[row] = replace(file, path=path) if keep == "path" else file
            yield Case(row, name, [(kind, content)], {"mask": masks})

    with Reading(spec, hidden) as reading:
        for case, facts, _ in reading.each("describe", cases()):
            found: dict[str, Any] = {
                key: tuple(value) if isinstance(value, list) else value for key, value in facts.items()
            }
            files[case.row] = replace(files[case.row], **found)
            if progress:
                progress(case.row + 1, len(cells))
    _require_one_order(files)
    return [files[row].cell if row in files else None for row in range(len(cells))]


def _well_formed(cell: str) -> File:
    with suppress(InputError, TypeError, AttributeError):
        file = File.of(cell)
        words = (file.sha256, file.path, file.axes, file.dtype, file.signature, *file.data, *file.channels)
        whole = (file.size, *file.shape, *file.counts.values())
        if (
            file.kind in readers()
            and all(type(each) is str for each in words)
            and all(type(each) is int and each >= 0 for each in whole)
            and all(type(each) in (int, float) for each in (file.low, file.high, *file.spacing, *file.affine))
            and (len(file.sha256), len(file.axes)) == (64, len(file.shape))
            and len(file.affine) in (0, 12)
        ):
            return file
    raise Unreadable("is named by a cell that is not a path. Give its path.")


def _from_a_root(place: Path, spec: FileSpec) -> str:
    """So that a root can move. It stays absolute if an earlier root has a file of the same name."""
    for root in spec.roots:
        for start in (Path(os.path.abspath(root)), Path(os.path.realpath(root))):
            if place.is_relative_to(start):
                path = place.relative_to(start).as_posix()
                return path if located(path, spec.roots).samefile(place) else str(place)
    return str(place)


def _require_one_order(files: dict[int, File]) -> None:
    """An array does not name its leads, so a model could not tell that they had been swapped."""
    seen: dict[frozenset[str], tuple[str, ...]] = {}
    for row, file in files.items():
        channels = tuple(each.casefold() for each in file.channels)
        first = seen.setdefault(frozenset(each.rpartition(" (")[0] for each in channels), channels)
        if channels != first:
            cause = (
                f"has the signals {', '.join(channels):.300}, and an earlier one has {', '.join(first):.300}."
            )
            raise bad_file(row, file.path, f"{cause} Save them all in one order and one unit.")
