"""A file as a cell of a table: its digest, where it lies, and what a reader found in it.

A column of paths is turned into such cells once, when its table is read. It is text from then on, so it is
stored, pinned and erased as any other input is.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medagentrx.errors import InputError

_OPENING = "file:{"


@dataclass(frozen=True, kw_only=True)
class File:
    """One case's image, signal or mask. A DICOM series or a WFDB record is one `File` of several members."""

    kind: str
    """The name of its reader."""
    sha256: str
    path: str = ""
    """From one of the study's roots, or absolute. Empty if the file travels as `data`, or not at all."""
    data: tuple[str, ...] = ()
    """Its members in base64, if it is made up, or a known answer."""
    size: int = 0
    """In bytes."""
    shape: tuple[int, ...] = ()
    axes: str = ""
    """A letter for each: d, h and w in space, t in time, c for a channel and n for one that has no name."""
    dtype: str = ""
    low: float = 0.0
    high: float = 0.0
    spacing: tuple[float, ...] = ()
    """Along each axis but the channels, in mm or seconds. Empty if the file does not say."""
    affine: tuple[float, ...] = ()
    """The first three rows of the matrix from an index to the patient's RAS+ space, if the file has one."""
    channels: tuple[str, ...] = ()
    """The name and unit of each signal, if the file says."""
    signature: str = ""
    """A digest of what it shows, by which it is known again after it has been saved anew."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """For a mask: how many pixels have each value other than 0."""

    @property
    def cell(self) -> str:
        """As a table holds it."""
        return "file:" + json.dumps({k: v for k, v in vars(self).items() if v}, separators=(",", ":"))

    @classmethod
    def of(cls, cell: str) -> "File":
        """The other way round."""
        try:
            said = json.loads(cell.removeprefix("file:"))
            given: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in said.items()}
            return cls(**given)
        except (ValueError, TypeError, AttributeError):
            raise InputError("A cell that should name a file does not. Give the file's path.") from None


def is_file(cell: str) -> bool:
    """Whether a cell is a `File` already, and no longer a path."""
    return cell.startswith(_OPENING)


@dataclass(frozen=True)
class FileSpec:
    """The plan's `files`. Only the cells of these `columns` are ever taken for files."""

    columns: tuple[str, ...] = ()
    roots: tuple[Path, ...] = ()
    """The folders in which the study's files lie."""
    tags: tuple[str, ...] = ()
    """The DICOM keywords that a program may see, beside those that it needs to read the pixels."""
    in_manifest: bool = False
    """Whether each submission must list the files that it was trained on."""
