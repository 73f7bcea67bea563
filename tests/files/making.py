"""Files for the tests, each written by its own library."""

import io
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import wfdb
from PIL import Image
from scipy import ndimage

from medagentrx.models.files import pinned
from medagentrx.models.files.finding import loaded
from medagentrx.models.worker import readers
from medagentrx.models.worker.readers.steps import facts
from medagentrx.tables.files import File, FileSpec

DICOM_SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
NIFTI_SAMPLES = Path(nibabel.__file__).parent / "tests" / "data"
SECRET = "MALIGNANT"


def pin(folder, names, **options):
    options = {"folder": folder, "spec": FileSpec(roots=(folder,)), "confined": False} | options
    return pinned([name and str(name) for name in names], **options)


def read(path):
    return readers.decode(*loaded(path))


def cell_of(content):
    """Without a process of its own, for the tests that need thousands."""
    members = [content] if isinstance(content, bytes) else content
    kind = readers.kind_of(members[0])
    return File(kind=kind, sha256="0" * 64, **facts(kind, members)).cell


def photo(seed, shape=(96, 80, 3)):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (3, 3, 0)[: len(shape)])
    return np.clip(128 + 45 * smooth / smooth.std(), 0, 255).astype(np.uint8)


def image_bytes(values, kind="PNG", **options):
    Image.fromarray(values).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def npy_bytes(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def dicom_bytes(stored, photometric="MONOCHROME2", bits=16, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.PatientName = pydicom.uid.CTImageStorage, "1.2.3", SECRET
    file.set_pixel_data(np.ascontiguousarray(stored), photometric, bits)
    file.update(tags)
    file.save_as(saved := io.BytesIO(), enforce_file_format=True)
    return saved.getvalue()


def series(folder, volume, way=(1, 0, 0, 0, 1, 0), origin=(10, 20, 30), pixel=(0.5, 0.8), gap=2.5):
    """Neither the names nor the instance numbers are in the slices' order. Each has a slope of its own."""
    folder.mkdir()
    for place, number in enumerate(np.random.default_rng(0).permutation(len(volume))):
        slope = (1, 0.5)[place % 2]
        content = dicom_bytes(
            ((volume[place] + 1024) / slope).astype(np.uint16),
            InstanceNumber=int(number),
            ImagePositionPatient=list(origin + place * gap * np.cross(way[:3], way[3:])),
            ImageOrientationPatient=list(way),
            PixelSpacing=list(pixel),
            RescaleSlope=slope,
            RescaleIntercept=-1024,
            SeriesDescription=SECRET,
        )
        (folder / f"{SECRET}{number}").write_bytes(content)
    return folder


def nifti(path, values, affine):
    image = nibabel.Nifti1Image(values, np.asarray(affine, float))
    image.header["descrip"] = image.header["aux_file"] = image.header["intent_name"] = SECRET
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", SECRET.encode()))
    image.to_filename(path)
    return path


def record(folder, signal, name=SECRET, leads=("I", "II"), fmt="16", gain=200.0):
    count = len(leads)
    how = {"fmt": [fmt] * count, "adc_gain": [gain] * count, "baseline": [7] * count, "comments": [SECRET]}
    wfdb.wrsamp(name, 360, ["mV"] * count, list(leads), signal, write_dir=str(folder), **how)
    return folder / f"{name}.hea"


def png_header(width, height, depth, colour):
    chunk = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + bytes([depth, colour, 0, 0, 0])
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + chunk + zlib.crc32(chunk).to_bytes(4)
