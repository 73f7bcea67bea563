"""NIfTI-1 and NIfTI-2 in one file, plain or gzipped, by nibabel."""

import gzip
import io
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..contract import Decoded, Members, Named, Reader, Unreadable, require_bounded
from ..grids import flat, spacing_of, upright

_GZIP = b"\x1f\x8b"
_MM = {"meter": 1000.0, "micron": 0.001}
_NEEDED = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def _version(first: bytes) -> int:
    """1 or 2, or 0 for another kind of file."""
    try:
        head = zlib.decompressobj(31).decompress(first[: 1 << 16], 348) if first[:2] == _GZIP else first
    except zlib.error:
        return 0
    return 1 if head[344:348] == b"n+1\0" else 2 if head[4:8] == b"n+2\0" else 0


def _opened(content: bytes) -> tuple[Any, Any]:
    """The image, and its values as they are stored."""
    import nibabel

    plain = io.BytesIO(content)
    file: Any = gzip.GzipFile(fileobj=plain) if content[:2] == _GZIP else plain
    image: Any = (nibabel.Nifti1Image if _version(content) == 1 else nibabel.Nifti2Image).from_stream(file)
    require_bounded(*image.shape)
    if not 2 <= sum(1 for axis, size in enumerate(image.shape) if axis < 3 or size > 1) <= 4:
        raise Unreadable(f"has the shape {image.shape}. Give a plane or a volume, with or without channels.")
    stored = image.dataobj.get_unscaled()
    file.read(1)  # gzip checks its sum only at the end
    return image, stored


def _decode(members: Members) -> Decoded:
    image, values = _opened(members[0])
    slope, intercept = float(image.dataobj.slope), float(image.dataobj.inter)
    step = abs(slope) * (values.dtype.kind != "f")
    if (slope, intercept) != (1, 0):
        values = (values * np.float64(slope) + intercept).astype(np.float32)
    values = values.squeeze(tuple(axis for axis in range(3, values.ndim) if values.shape[axis] == 1))
    values, affine = upright(values, flat(image.affine * _MM.get(image.header.get_xyzt_units()[0], 1)))
    axes = "hw" if values.ndim == 2 else "dhwc"[: values.ndim]
    return Decoded(values, axes, spacing_of(affine)[: values.ndim], affine, step=step)


def _cleaned(members: Members, tags: Sequence[str]) -> Named:
    image, stored = _opened(members[0])
    bare = type(image)(stored, None, dtype=stored.dtype.newbyteorder("="))
    for name in _NEEDED:
        bare.header[name] = image.header[name]
    bare.header.set_slope_inter(image.dataobj.slope, image.dataobj.inter)
    return [(".nii.gz", gzip.compress(bare.to_bytes(), 1, mtime=0))]


def _written(made: Decoded, tags: Sequence[str]) -> list[bytes]:
    import nibabel

    kind: Any = nibabel.Nifti1Image
    image = kind(made.values, np.diag([*made.spacing, 1, 1][:4]), dtype=made.values.dtype)
    return [gzip.compress(image.to_bytes(), 1, mtime=0)]


READER = Reader(
    name="nifti",
    recognises=lambda first: _version(first) > 0,
    decode=_decode,
    cleaned=_cleaned,
    written=_written,
    needs=("nibabel",),
)
