import io
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from medagentrx.errors import InputError
from medagentrx.models.files.finding import loaded
from medagentrx.models.worker.readers import signatures
from medagentrx.stats import likeness
from medagentrx.tables.files import File
from medagentrx.tables.likeness import copies
from tests.files import making
from tests.files.making import DICOM_SAMPLES, cell_of, dicom_bytes, image_bytes, npy_bytes, photo, read


def _jpeg(values, quality):
    return image_bytes(values, "JPEG", quality=quality)


def _opened(content):
    return Image.open(io.BytesIO(content))


SAVED_AGAIN = {
    "png": lambda values: image_bytes(values, compress_level=1),
    "jpeg": lambda values: _jpeg(values, 75),
    "poor jpeg": lambda values: _jpeg(values, 20),
    "jpeg twice": lambda values: _jpeg(np.asarray(_opened(_jpeg(values, 85))), 70),
    "grey": lambda values: image_bytes(np.asarray(Image.fromarray(values).convert("L"))),
    "alpha": lambda values: image_bytes(np.asarray(Image.fromarray(values).convert("RGBA"))),
    "tensor": lambda values: npy_bytes(values.transpose(2, 0, 1) / 255),
    "dicom": lambda values: dicom_bytes(values, "RGB", 8),
}


def test_the_worker_and_the_guard_agree_on_a_signature():
    assert signatures.SIGNATURE == likeness.SIGNATURE


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_an_image_that_was_saved_again_is_found_and_no_other(how):
    ours = [None, *(cell_of(image_bytes(photo(seed))) for seed in range(10))]
    theirs = [cell_of(SAVED_AGAIN[how](photo(seed))) for seed in range(8, 18)]
    assert copies(ours, theirs) == [(9, 0), (10, 1)]
    assert copies([*ours, *theirs]) == [(9, 11), (10, 12)]


def test_each_of_many_copies_is_in_a_pair():
    same, other = (cell_of(_jpeg(photo(seed), 75)) for seed in range(2))
    assert {row for pair in copies([other, *[same] * 20]) for row in pair} == set(range(1, 21))
    assert {row for _, row in copies([same], [other, *[same] * 20])} == set(range(1, 21))
    assert copies([], [same]) == copies([None]) == []


def test_a_scan_is_found_with_new_uids_in_8_bits_and_as_nifti(tmp_path):
    ct = read(DICOM_SAMPLES / "CT_small.dcm").values
    shown = (255 * (ct - ct.min()) / np.ptp(ct)).astype(np.uint8)
    theirs = [
        cell_of(each) for each in (dicom_bytes(ct.astype(np.int16)), image_bytes(shown), _jpeg(shown, 75))
    ]
    assert copies([cell_of(loaded(DICOM_SAMPLES / "CT_small.dcm")[1])], theirs) == [(0, 0), (0, 1), (0, 2)]
    volume = photo(0, (6, 20, 24)).astype(np.int16)
    series = cell_of(loaded(making.series(tmp_path / "ct", volume))[1])
    converted = nibabel.Nifti1Image(volume.T, np.diag([-0.8, -0.5, 2.5, 1]))
    assert copies([series], [cell_of(converted.to_bytes())]) == [(0, 0)]


def test_ecgs_that_differ_only_by_noise_are_no_copies_but_one_with_a_new_gain_is(tmp_path):
    beat, rng = np.exp(-((np.arange(1000) % 250 - 100) ** 2) / 50)[:, None], np.random.default_rng(0)
    signals = [beat + rng.normal(0, 0.02, (1000, 2)) for _ in range(12)]
    gains = [200.0 + 50 * place for place in range(12)]
    cells = [
        cell_of(loaded(making.record(tmp_path, signal, gain=gain))[1])
        for signal, gain in zip([*signals, signals[3]], [*gains, 1000.0], strict=True)
    ]
    assert copies(cells) == [(3, 12)]


def test_honest_sets_of_much_the_same_images_have_no_copies():
    digits = (15 * load_digits().images).astype(np.uint8)
    assert copies([cell_of(image_bytes(each)) for each in digits]) == []
    body = np.where(np.hypot(*np.mgrid[-16:16, -16:16]) < 12, 40, -1000)
    scans = body + np.random.default_rng(0).normal(0, 5, (50, 8, 32, 32))
    assert copies([cell_of(npy_bytes(each.astype(np.int16))) for each in scans]) == []
    assert copies([cell_of(_jpeg(np.full((64, 64), level, np.uint8), 75)) for level in (0, 100, 200)]) == []


@pytest.mark.parametrize("signature", ["", "AAAA", "é", "/" * 155 + "8="])
def test_a_cell_without_a_true_signature_is_refused_and_not_passed_over(signature):
    cell = cell_of(image_bytes(photo(0)))
    with pytest.raises(InputError, match="no signature"):
        copies([cell], [replace(File.of(cell), signature=signature).cell])
