import gzip
import io
from importlib.util import find_spec

import nibabel
import numpy as np
import pydicom
import pytest
import wfdb
from PIL import Image, PngImagePlugin

from medagentrx.models.files import described, made_up, members
from medagentrx.models.files.finding import loaded
from medagentrx.models.worker import readers
from medagentrx.models.worker.readers import Unreadable
from medagentrx.tables.files import File, FileSpec
from tests.files import making
from tests.files.making import DICOM_SAMPLES, NIFTI_SAMPLES, SECRET, dicom_bytes, image_bytes, photo, read

VOLUME = np.random.default_rng(0).integers(-1000, 1000, (5, 6, 7)).astype(np.int16)
SIGNAL = np.random.default_rng(0).integers(-400, 400, (50, 2)) / 200


def _exif(orientation=1):
    exif = Image.Exif()
    exif[0x010E], exif[0x0112] = SECRET, orientation
    return exif


def _example(kind, folder):
    """With the secret wherever the format has room for it."""
    text = PngImagePlugin.PngInfo()
    text.add_text("finding", SECRET)
    tail = SECRET.encode()
    return {
        "png": lambda: [image_bytes(photo(0), pnginfo=text, exif=_exif()) + tail],
        "jpeg": lambda: [
            image_bytes(photo(0), "JPEG", comment=SECRET, exif=_exif(), progressive=True) + tail
        ],
        "numpy": lambda: [making.npy_bytes(np.asfortranarray(VOLUME.astype(">f4"))) + tail],
        "dicom": lambda: loaded(making.series(folder / "ct", VOLUME))[1],
        "nifti": lambda: loaded(making.nifti(folder / "a.nii", VOLUME, np.diag([-1, 2, 3, 1])))[1],
        "wfdb": lambda: loaded(making.record(folder, SIGNAL))[1],
    }[kind]()


def _assert_cleaning_keeps(kind, content):
    bare = [member for _, member in readers.cleaned(kind, content)]
    before, after = readers.decode(kind, content), readers.decode(readers.kind_of(bare[0]), bare)
    np.testing.assert_array_equal(after.values, before.values)
    for name in ("axes", "spacing", "affine", "channels"):
        assert getattr(after, name) == getattr(before, name)
    return bare


@pytest.mark.parametrize("kind", readers.readers())
class TestEveryReader:
    def test_it_alone_recognises_its_files(self, kind, tmp_path):
        first = _example(kind, tmp_path)[0]
        assert [name for name, each in readers.readers().items() if each.recognises(first)] == [kind]

    def test_cleaning_keeps_the_values_and_drops_the_words(self, kind, tmp_path):
        content = _example(kind, tmp_path)
        assert SECRET.encode() in content[0]
        bare = _assert_cleaning_keeps(kind, content)
        assert not any(SECRET.encode() in (gzip.decompress(b) if kind == "nifti" else b) for b in bare)
        assert bare == [member for _, member in readers.cleaned(kind, content)]

    def test_a_file_that_was_cut_short_is_refused(self, kind, tmp_path):
        *others, last = _example(kind, tmp_path)
        with pytest.raises(Unreadable):
            readers.decode(kind, [*others, last[: len(last) - 60 - len(last) // 4]])

    def test_made_up_files_are_described_as_the_real_ones_are(self, kind, tmp_path):
        real = [making.cell_of(_example(kind, tmp_path))]
        cells = made_up(real, 3)
        assert len(set(cells)) == 3 and cells == made_up(real, 4)[:3]
        told, again = described(real), described(cells)
        assert told["range"][0] <= again["range"][0] < again["range"][1] <= told["range"][1]
        assert told | {"range": 0} == again | {"range": 0}
        _assert_cleaning_keeps(kind, members(File.of(cells[0]), FileSpec()))


def test_a_png_keeps_16_bits_and_is_never_cut_to_8():
    deep = np.arange(0, 60_000, 5000, np.uint16).reshape(3, 4)
    content = image_bytes(deep)
    found = readers.decode("png", [content]).values
    assert found.dtype == np.uint16 and (found == deep).all()
    with pytest.raises(Unreadable, match="16-bit colour"):
        readers.decode("png", [making.png_header(4, 3, 16, 2) + content[33:]])


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_photograph_is_turned_as_it_is_shown(kind):
    turned, plain = (image_bytes(photo(0), kind, exif=_exif(each)) for each in (6, 1))
    expected = np.rot90(np.asarray(Image.open(io.BytesIO(plain))), -1)
    assert (readers.decode(kind.lower(), [turned]).values == expected).all()
    (bare,) = _assert_cleaning_keeps(kind.lower(), [turned])
    assert (np.asarray(Image.open(io.BytesIO(bare))) == expected).all()


def test_a_header_that_declares_too_much_is_refused_before_anything_is_unpacked():
    huge = nibabel.Nifti1Header()
    huge.set_data_shape((2000, 2000, 2000))
    np.lib.format.write_array_header_1_0(
        npy := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": (1 << 40,)}
    )
    for kind, content in {
        "png": [making.png_header(60_000, 60_000, 8, 0) + image_bytes(photo(0))[33:]],
        "nifti": [gzip.compress(huge.binaryblock + bytes(4))],
        "numpy": [npy.getvalue()],
        "dicom": [dicom_bytes(VOLUME[0], Rows=60_000, Columns=60_000)],
        "wfdb": [b"a 1 360 999999999\na.dat 16\n", b"00"],
    }.items():
        with pytest.raises(Unreadable, match="must have from 1 to"):
            readers.decode(kind, content)


def test_a_pickle_is_never_loaded():
    with pytest.raises(Unreadable, match="plain numbers"):
        readers.decode("numpy", [making.npy_bytes(np.array([{}], object))])


@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "MR_small", "MR_small_RLE", "MR_small_bigendian", "MR_small_jp2klossless", "image_dfl"),
        *("examples_rgb_color", "examples_ybr_color", "SC_rgb_rle_16bit_2frame", "SC_rgb_jpeg_dcmtk"),
        *("SC_ybr_full_422_uncompressed", "examples_overlay", "693_J2KI"),
    ],
)
def test_pydicoms_samples_are_read_as_it_reads_them(name):
    file = pydicom.dcmread(path := DICOM_SAMPLES / f"{name}.dcm")
    np.testing.assert_array_equal(
        read(path).values, pydicom.pixels.apply_modality_lut(file.pixel_array, file)
    )
    _assert_cleaning_keeps(*loaded(path))


@pytest.mark.skipif(any(map(find_spec, ("gdcm", "pylibjpeg"))), reason="a decoder is installed")
def test_a_compression_that_needs_another_library_names_it():
    with pytest.raises(Unreadable, match="pip install python-gdcm"):
        read(DICOM_SAMPLES / "SC_rgb_jpeg_gdcm.dcm")


def test_a_palette_gives_colours():
    path = DICOM_SAMPLES / "examples_palette.dcm"
    assert read(path).axes == "hwc"
    _assert_cleaning_keeps(*loaded(path))


def test_a_real_series_is_in_order_of_position():
    folder = DICOM_SAMPLES / "dicomdirtests" / "98892001" / "CT5N"
    files = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda file: file.ImagePositionPatient[2])
    expected = [pydicom.pixels.apply_modality_lut(file.pixel_array, file) for file in files]
    np.testing.assert_array_equal(read(folder).values, expected)


def test_monochrome1_is_inverted_by_its_depth_and_not_by_the_image():
    stored = np.array([[0, 100], [200, 300]], np.uint16)
    content = [dicom_bytes(stored, "MONOCHROME1", 12, RescaleSlope=2, RescaleIntercept=5)]
    assert (readers.decode("dicom", content).values == 2 * (4095 - stored) + 5).all()
    _assert_cleaning_keeps("dicom", content)
    assert (readers.decode("dicom", [dicom_bytes(VOLUME[0], "MONOCHROME1")]).values == -1 - VOLUME[0]).all()


def test_a_series_is_the_same_however_the_patient_lay(tmp_path):
    usual = read(making.series(tmp_path / "supine", VOLUME))
    assert (usual.values == VOLUME).all() and usual.spacing == (2.5, 0.5, 0.8)
    assert usual.affine == (0, 0, -0.8, -10, 0, -0.5, 0, -20, 2.5, 0, 0, 30)
    for name, volume, way, origin, pixel in (
        ("prone", VOLUME[:, ::-1, ::-1], (-1, 0, 0, 0, -1, 0), (14.8, 22.5, 30), (0.5, 0.8)),
        ("feet", VOLUME[::-1, :, ::-1], (-1, 0, 0, 0, 1, 0), (14.8, 20, 40), (0.5, 0.8)),
        ("side", VOLUME[::-1].swapaxes(1, 2), (0, 1, 0, 1, 0, 0), (10, 20, 40), (0.8, 0.5)),
    ):
        found = read(making.series(tmp_path / name, volume, way, origin, pixel))
        assert (found.values == VOLUME).all()
        assert found.affine == pytest.approx(usual.affine) and found.spacing == pytest.approx(usual.spacing)


def test_an_enhanced_file_has_a_position_and_a_slope_for_each_frame():
    def group(**sequences):
        made = pydicom.Dataset()
        for name, tags in sequences.items():
            (item := pydicom.Dataset()).update(tags)
            setattr(made, name, [item])
        return made

    shared = group(
        PixelMeasuresSequence={"PixelSpacing": [1, 2]},
        PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
    )
    each = [
        group(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, -3 * frame]},
            PixelValueTransformationSequence={"RescaleSlope": frame + 1, "RescaleType": SECRET},
        )
        for frame in range(5)
    ]
    content = [
        dicom_bytes(VOLUME, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=each)
    ]
    found = readers.decode("dicom", content)
    assert (found.values == (VOLUME * np.arange(1, 6)[:, None, None])[::-1]).all()
    assert found.spacing == (3, 1, 2)
    assert SECRET.encode() not in _assert_cleaning_keeps("dicom", content)[0]


def test_a_series_with_a_slice_missing_doubled_or_foreign_is_refused(tmp_path):
    content = _example("dicom", tmp_path)
    content.sort(key=lambda each: pydicom.dcmread(io.BytesIO(each)).ImagePositionPatient[2])
    foreign = dicom_bytes(VOLUME[0], SeriesInstanceUID="1.2.4")
    for slices, cause in (
        (content[:2] + content[3:], "unevenly"),
        ([*content, content[0]], "unevenly"),
        ([*content, foreign], "several series"),
        ([dicom_bytes(VOLUME[0])] * 2, "order is unknown"),
    ):
        with pytest.raises(Unreadable, match=cause):
            readers.decode("dicom", slices)


def test_only_approved_tags_are_kept_and_made_up_files_have_them():
    tags = ["PatientAge", "KVP"]
    content = [(DICOM_SAMPLES / "CT_small.dcm").read_bytes()]
    real = pydicom.dcmread(io.BytesIO(content[0]))
    bare = pydicom.dcmread(io.BytesIO(readers.cleaned("dicom", content, tags)[0][1]))
    assert (bare.PatientAge, bare.KVP) == (real.PatientAge, real.KVP)
    assert not any(each.is_private or each.VR in ("PN", "DA", "TM", "LO", "LT") for each in bare.iterall())
    assert bare.SOPInstanceUID != real.SOPInstanceUID and not any(bare.preamble)
    made = members(File.of(made_up([making.cell_of(content)], 1, tags)[0]), FileSpec())
    assert pydicom.dcmread(io.BytesIO(readers.cleaned("dicom", made, tags)[0][1])).PatientAge


@pytest.mark.parametrize(
    "name",
    ["anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "standard.nii.gz"],
)
def test_nibabels_samples_are_read_as_it_reads_them_upright(name):
    expected, found = (
        nibabel.as_closest_canonical(nibabel.load(NIFTI_SAMPLES / name)),
        read(NIFTI_SAMPLES / name),
    )
    np.testing.assert_allclose(found.values, expected.get_fdata(), rtol=1e-6)
    np.testing.assert_allclose(found.affine, expected.affine[:3].ravel(), atol=1e-9)
    _assert_cleaning_keeps(*loaded(NIFTI_SAMPLES / name))


def test_nifti_in_metres_has_its_spacing_in_mm():
    image = nibabel.Nifti1Image(VOLUME, np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    assert readers.decode("nifti", [image.to_bytes()]).spacing == pytest.approx((1, 2, 3))


@pytest.mark.parametrize("fmt", ["16", "212", "24", "516"])
def test_a_record_is_in_its_own_units_with_its_gaps(tmp_path, fmt):
    signal = np.where(SIGNAL > 1.9, np.nan, SIGNAL)
    found = read(path := making.record(tmp_path, signal, fmt=fmt))
    np.testing.assert_allclose(found.values, signal, rtol=1e-6)
    assert np.isnan(signal).any() and (found.spacing, found.channels) == ((1 / 360,), ("I (mV)", "II (mV)"))
    for suffix, content in readers.cleaned(*loaded(path)):
        (tmp_path / f"{readers.STEM}{suffix}").write_bytes(content)
    np.testing.assert_array_equal(wfdb.rdsamp(str(tmp_path / readers.STEM))[0], signal)


def test_a_mask_is_whole_numbers_however_it_was_saved():
    mask = np.array([[0, 1, 2], [0, 0, 1]], np.uint8)
    palette = Image.fromarray(mask)
    palette.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    palette.save(indexed := io.BytesIO(), "PNG")
    rgba = np.dstack([mask, mask, mask, np.full_like(mask, 255)])
    for content in (indexed.getvalue(), image_bytes(rgba), making.npy_bytes(mask * 1.0)):
        assert readers.read_mask([content]).values.tolist() == mask.tolist()
    assert readers.read_mask([image_bytes(mask > 0)]).values.tolist() == (mask > 0).tolist()
    for content, cause in (
        (image_bytes(mask, "JPEG"), "lossy"),
        (image_bytes(photo(0)), "channels differ"),
        (making.npy_bytes(mask / 2), "whole numbers"),
        (making.npy_bytes(mask * np.nan), "whole numbers"),
    ):
        with pytest.raises(Unreadable, match=cause):
            readers.read_mask([content])
