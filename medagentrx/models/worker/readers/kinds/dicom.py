"""DICOM, as one file or as the slices of a series, by pydicom."""

import hashlib
import io
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ..contract import Array, Decoded, Members, Named, Reader, Unreadable, require_bounded
from ..grids import flat

_NEEDED = {
    *("SOPClassUID", "Modality", "SpecificCharacterSet", "PixelSpacing", "ImagerPixelSpacing"),
    *("ImagePositionPatient", "ImageOrientationPatient", "SliceThickness", "SpacingBetweenSlices"),
    *("RescaleSlope", "RescaleIntercept", "ModalityLUTSequence", "LUTDescriptor", "LUTData"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "PixelMeasuresSequence"),
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelValueTransformationSequence"),
    *("DoseGridScaling", "FrameTime"),
}
_SAMPLES: dict[str, Any] = {"AS": "050Y", "DA": "20000101", "DT": "20000101", "TM": "120000", "SQ": []}
_SAMPLES |= dict.fromkeys(("CS", "SH", "LO", "ST", "LT", "UT", "PN"), "O")
_SAMPLES |= dict.fromkeys(("DS", "IS", "US", "SS", "UL", "SL", "FL", "FD"), 1)
_CT, _CAPTURE = "1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.7"
_LPS_TO_RAS = np.array([[-1], [-1], [1]])
_USUAL_WAY = (1, 1, -1)
"""Rows and columns are shown running to the patient's left, back and feet."""
_UNEVEN = 0.25
"""How far a slice may lie from its place, in gaps. Rounding moves it less, and a missing slice more."""


def _opened(members: Members) -> list[Any]:
    import pydicom

    files = [pydicom.dcmread(io.BytesIO(member)) for member in members]
    if not all("Rows" in file for file in files):
        raise Unreadable("holds DICOM with no image. Give only images, and signals as WFDB.")
    if len({(file.get("SeriesInstanceUID"), file.Rows, file.Columns) for file in files}) > 1:
        raise Unreadable("is a folder with several series, or sizes of slice. Give each its own folder.")
    require_bounded(sum(map(_frames, files)), files[0].Rows, files[0].Columns, files[0].SamplesPerPixel)
    return files


def _frames(file: Any) -> int:
    return int(file.get("NumberOfFrames") or 1)


def _tag(file: Any, frame: int, group: str, keyword: str) -> Any:
    """An enhanced file has it for each frame, or for all of them, where an older one has it at the top."""
    own = file.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *(file.get("SharedFunctionalGroupsSequence") or [])):
        if groups.get(group) and keyword in groups.get(group)[0]:
            return groups.get(group)[0].get(keyword)
    return file.get(keyword)


def _stored(file: Any) -> Array:
    """Its pixels, with colour as RGB."""
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.processing import apply_color_lut

    syntax = file.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise Unreadable(f"is compressed as {syntax.name}. To read that: pip install python-gdcm")
    pixels: Array = file.pixel_array
    return apply_color_lut(pixels, file) if file.PhotometricInterpretation == "PALETTE COLOR" else pixels


def _in_units(file: Any, frame: int, stored: Array) -> tuple[Array, float]:
    """One frame's values, in which more is always brighter, and their step."""
    from pydicom.pixels.processing import apply_modality_lut

    if stored.ndim == 3:
        return stored, 1
    values, bits = stored, file.get("BitsStored", 0)
    ends = -1 if file.get("PixelRepresentation") else (1 << bits) - 1  # the lowest value plus the highest
    if file.get("ModalityLUTSequence"):
        values, ends = (
            apply_modality_lut(stored, file),
            (1 << file.ModalityLUTSequence[0].LUTDescriptor[2]) - 1,
        )
    if file.PhotometricInterpretation == "MONOCHROME1":
        values = ends - values
    slope, intercept = (
        _tag(file, frame, "PixelValueTransformationSequence", f"Rescale{each}")
        for each in ("Slope", "Intercept")
    )
    slope = slope or file.get("DoseGridScaling")
    if slope is None or file.get("ModalityLUTSequence"):
        return values, 1
    return (values * float(slope) + float(intercept or 0)).astype(np.float32), abs(float(slope))


def _decode(members: Members) -> Decoded:
    files = _opened(members)
    frames = [(file, frame) for file in files for frame in range(_frames(file))]
    stored = (each for file in files for each in (_stored(file) if _frames(file) > 1 else [_stored(file)]))
    planes, steps = zip(*(_in_units(*at, each) for at, each in zip(frames, stored, strict=True)), strict=True)
    lossy = (
        files[0].get("LossyImageCompression") == "01"
        or "Baseline" in files[0].file_meta.TransferSyntaxUID.name
    )
    known: dict[str, Any] = {"step": max(steps), "loss": (16.0 * max(steps),) * 64 * lossy}
    colour = "c" * (planes[0].ndim == 3)
    pixel = _tag(*frames[0], "PixelMeasuresSequence", "PixelSpacing") or files[0].get("ImagerPixelSpacing")
    spacing = tuple(map(float, pixel)) if pixel and all(pixel) else ()
    places = [_tag(*at, "PlanePositionSequence", "ImagePositionPatient") for at in frames]
    ways = [_tag(*at, "PlaneOrientationSequence", "ImageOrientationPatient") for at in frames]
    if len(frames) == 1:
        return Decoded(planes[0], f"hw{colour}", spacing, **known)
    if len(files) == 1 and len({str(place) for place in places}) == 1:  # a film, in the file's own order
        return Decoded(np.stack(planes), f"thw{colour}", **known)
    if not (all(places) and all(ways) and spacing):
        raise Unreadable("is a series whose slices do not say where they lie, so their order is unknown.")
    values, spacing, affine = _volume(planes, np.array(places, float), np.array(ways, float), spacing)
    return Decoded(values, f"dhw{colour}", spacing, affine, **known)


def _volume(
    planes: Sequence[Array], places: Array, ways: Array, pixel: Sequence[float]
) -> tuple[Array, tuple[float, ...], tuple[float, ...]]:
    """The slices in order of position, each turned as it is shown, with the spacing and the affine."""
    if np.ptp(ways, axis=0).max() > 1e-3:
        raise Unreadable("is a series whose slices are not parallel. Take any scout view out of its folder.")
    down, across = ways[0, 3:] * pixel[0], ways[0, :3] * pixel[1]
    if abs(across).argmax() > abs(down).argmax():
        planes, down, across = [plane.swapaxes(0, 1) for plane in planes], across, down
    for axis, way in enumerate((down, across)):
        if way[main := abs(way).argmax()] * _USUAL_WAY[main] < 0:
            planes, places = (
                [np.flip(plane, axis) for plane in planes],
                places + way * (planes[0].shape[axis] - 1),
            )
            way *= -1
    normal = np.cross(across, down) / (pixel[0] * pixel[1])
    order = np.argsort(places @ normal)
    places = places[order]
    step = (places[-1] - places[0]) / (len(places) - 1)
    off = np.linalg.norm(places - places[0] - np.outer(range(len(places)), step), axis=1)
    if not off.max() < _UNEVEN * (gap := float(step @ normal)):
        raise Unreadable(
            "is a series whose slices are unevenly spaced: one may be missing, or be there twice. "
            "Export it again, or resample it and give it as NIfTI."
        )
    affine = flat(np.column_stack([step, down, across, places[0]]) * _LPS_TO_RAS)
    spacing = (gap, float(np.linalg.norm(down)), float(np.linalg.norm(across)))
    return np.stack([planes[place] for place in order]), spacing, affine


def _only(file: Any, keywords: Collection[str]) -> Any:
    """A copy with those tags alone, at any depth."""
    import pydicom

    kept = pydicom.Dataset()
    for tag in file.keys():  # noqa: SIM118 (to iterate would parse every tag, and any may be broken)
        if pydicom.datadict.keyword_for_tag(tag) in keywords:
            each = file[tag]
            kept.add_new(
                tag, each.VR, [_only(item, keywords) for item in each] if each.VR == "SQ" else each.value
            )
    return kept


def _saved(files: Sequence[Any], pixels: Iterable[Array], likes: Sequence[Any], syntax: str) -> list[bytes]:
    """`likes` give the depth, and which way is bright. The UIDs come from the pixels alone."""
    import pydicom

    digest, members = hashlib.sha256(), []
    for file, values, like in zip(files, pixels, likes, strict=True):
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = syntax
        values = values.astype(values.dtype.newbyteorder("<"))
        colour = like.PhotometricInterpretation.removeprefix("MONOCHROME") not in ("1", "2")
        file.Rows, file.Columns = values.shape[-2 - colour :][:2]
        file.SamplesPerPixel = 3 if colour else 1
        file.PhotometricInterpretation = "RGB" if colour else like.PhotometricInterpretation
        file.BitsAllocated = 8 * values.itemsize
        file.BitsStored = (
            like.get("BitsStored") if like.get("BitsStored") and not colour else file.BitsAllocated
        )
        file.HighBit, file.PixelRepresentation = file.BitsStored - 1, int(values.dtype.kind == "i")
        if colour:
            file.PlanarConfiguration = 0
        if values.ndim > 2 + colour:
            file.NumberOfFrames = len(values)
        name = {"f4": "FloatPixelData", "f8": "DoubleFloatPixelData"}.get(values.dtype.str[1:], "PixelData")
        setattr(file, name, content := values.tobytes())
        digest.update(content)
    root = f"2.25.{int.from_bytes(digest.digest()[:14])}"
    for number, file in enumerate(files, 1):
        for place, keyword in enumerate(("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")):
            file.setdefault(keyword, f"{root}.0.{place}")
        file.setdefault("SOPInstanceUID", f"{root}.{number}")
        file.setdefault("SOPClassUID", _CAPTURE)
        file.setdefault("InstanceNumber", number)
        file.save_as(saved := io.BytesIO(), enforce_file_format=True)
        members.append(saved.getvalue())
    return members


def _cleaned(members: Members, tags: Sequence[str]) -> Named:
    """New files with plain pixels, since compressed ones can hold comments of their own."""
    from pydicom.uid import ExplicitVRLittleEndian

    files = _opened(members)
    if len(files) > 1:
        normal = np.cross(*np.reshape(files[0].get("ImageOrientationPatient") or [0] * 6, (2, 3)))
        files.sort(key=lambda file: np.dot(file.get("ImagePositionPatient") or [0] * 3, normal))
    # A private tag's keyword is empty.
    bare = [_only(file, {*_NEEDED, *tags} - {""}) for file in files]
    return [(".dcm", each) for each in _saved(bare, map(_stored, files), files, ExplicitVRLittleEndian)]


def _written(made: Decoded, tags: Sequence[str]) -> list[bytes]:
    import pydicom

    series, values = made.axes.startswith("d"), made.values
    like = pydicom.Dataset()
    like.PhotometricInterpretation = "RGB" if made.axes.endswith("c") else "MONOCHROME2"
    files = [pydicom.Dataset() for _ in range(len(values) if series else 1)]
    slope = float(f"{max(1, abs(values).max() / 30_000):.3g}")
    for place, file in enumerate(files):
        for keyword in filter(pydicom.datadict.tag_for_keyword, tags):
            setattr(file, keyword, _SAMPLES.get(pydicom.datadict.dictionary_VR(keyword)))
        file.SOPClassUID, file.Modality = (_CT, "CT") if series else (_CAPTURE, "OT")
        if values.dtype.kind == "f":
            file.RescaleSlope, file.RescaleIntercept = slope, 0
        if made.spacing:
            file.PixelSpacing = list(made.spacing[-2:])
        if series:
            file.SliceThickness, file.ImageOrientationPatient = made.spacing[0], [1, 0, 0, 0, 1, 0]
            file.ImagePositionPatient = [0, 0, round(place * made.spacing[0], 6)]
    values = np.rint(values / slope).astype(np.int16) if values.dtype.kind == "f" else values
    syntax = pydicom.uid.DeflatedExplicitVRLittleEndian
    return _saved(files, values if series else [values], [like] * len(files), syntax)


READER = Reader(
    name="dicom",
    recognises=lambda first: first[128:132] == b"DICM",
    decode=_decode,
    cleaned=_cleaned,
    written=_written,
    needs=("pydicom",),
)
