"""Models on files, through real workers: what each kind of model is given, and what it may give back."""

import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from medagentrx import InputError
from medagentrx.models import Misfed, Model, ModelFailure, UnapprovedInputs, chunks
from medagentrx.models.files import FileChanged
from medagentrx.models.worker.contract import BadOutput, Masks
from medagentrx.models.worker.marks import mask_from_array
from medagentrx.models.worker.masks import pack_mask, unpack_mask
from medagentrx.models.worker.readers import Decoded
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.segmentation import Segmentation
from medagentrx.plan.model import ModelSpec
from medagentrx.store.running import Patients, Unsteady, runner_for
from medagentrx.tables.files import FileSpec
from medagentrx.tables.reader import Upload
from medagentrx.tables.schema import Schema
from tests.files.making import SECRET, dicom_bytes, image_bytes, nifti, pin, record, series
from tests.files.networks import brightness, images, linear, network, noise, threshold
from tests.models.examples import assert_same, program
from tests.models.sandboxes import needs_sandbox

FILES, MASKS = FileSpec(("image",)), Segmentation()
COLOUR, GREY = noise(9, 5, 7, 3), noise(12, 6, 8)
PYTHON = "#!/usr/bin/env python3"


@pytest.fixture(scope="module")
def colour(tmp_path_factory):
    return images(tmp_path_factory.mktemp("colour"), COLOUR)


@pytest.fixture(scope="module")
def grey(tmp_path_factory):
    return images(tmp_path_factory.mktemp("grey"), GREY)


def runner(model, task=BINARY, files=FILES, **options):
    return runner_for(model, task, ModelSpec(()), (), files=files, **options)


def scores(model, table, task=BINARY, files=FILES):
    with runner(model, task, files) as running:
        return running.scores(table)


def failure_of(*arguments):
    with pytest.raises(ModelFailure) as caught:
        scores(*arguments)
    return caught.value.detail


def patients(table):
    return Patients({name: table[name].combine_chunks() for name in table.column_names}, b"", files=FILES)


def column(folder, names):
    return pa.table({"image": pin(folder, names, spec=FileSpec())})


def upload(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return Upload(file.getvalue())


def weights(values):
    return np.random.default_rng(1).normal(size=values[0].size) / 1000


@pytest.mark.parametrize("shape", ["N,3,5,7", "N,3,H,W", "1,3,5,7", "4,3,5,7", "N,5,7,3", "N,H,W,3"])
def test_onnx_gets_the_pixels_laid_out_as_its_input_says(colour, shape):
    arrays = COLOUR if shape.endswith("3") else COLOUR.transpose(0, 3, 1, 2)
    expected = expit(arrays.reshape(9, -1) @ weights(COLOUR))
    assert_same(scores(linear(shape, weights(COLOUR)), colour), expected)


@pytest.mark.parametrize(("shape", "kind"), [("N,1,6,8", "float"), ("N,6,8,1", "uint8"), ("N,H,W", "double")])
def test_a_grey_image_gets_an_axis_of_channels_if_the_model_has_one(grey, shape, kind):
    expected = expit(GREY.reshape(12, -1) @ weights(GREY))
    assert_same(scores(linear(shape, weights(GREY), kind=kind), grey), expected)


@pytest.mark.parametrize(
    ("shape", "kind", "why"),
    [
        ("N,C,H,W", "float", "first or last"),
        ("N,3,7,5", "float", "never resizes"),
        ("N,1,H,W", "float", "does not fit a file of 5 x 7 x 3"),
        ("N,3,5,7", "int8", "cannot hold"),
    ],
)
def test_a_layout_that_is_in_doubt_or_would_change_the_values_is_refused(colour, shape, kind, why):
    assert why in failure_of(linear(shape, weights(COLOUR), kind=kind), colour)


def test_cases_of_varied_sizes_keep_their_order_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "MOST_ROWS", 3)
    arrays = [noise(n + 1, 4 + n // 2 % 3, 6)[0] for n in range(11)]
    assert_same(scores(brightness(), images(tmp_path, arrays)), [each.mean() / 255 for each in arrays])


def test_a_chunk_is_bounded_in_bytes_and_holds_no_path(grey, monkeypatch):
    monkeypatch.setattr(chunks, "MOST_BYTES", 400)
    cut = list(chunks.cut([grey, grey.slice(0, 1), grey.slice(1, 1)], ["image"], 1))
    assert [[(each.batch, len(each.rows)) for each in pieces] for pieces in cut] == [
        *[[(0, 3)]] * 4,
        [(1, 1), (2, 1)],
    ]
    assert b"malignant" not in pickle.dumps(chunks.packed(cut[1], FILES))


def test_a_signal_goes_in_beside_plain_inputs(tmp_path):
    signals = np.random.default_rng(0).normal(size=(3, 50, 2)).round(2)
    table = column(tmp_path, [record(tmp_path, each, f"r{n}") for n, each in enumerate(signals)])
    body = "f = Flatten(ecg) s = MatMul(f, w) a = Div(age, k) t = Add(s, a) y = Sigmoid(t)"
    w = np.float32(weights(signals) * 100).reshape(-1, 1)
    model = network("float[N,2,T] ecg, float[N,1] age", "float[N,1] y", body, w=w, k=np.float32(100))
    ages = np.array([30.0, 50, 70])
    expected = expit(signals.transpose(0, 2, 1).reshape(3, -1) @ w[:, 0] + ages / 100)
    assert_same(scores(model, table.add_column(0, "age", [ages])), expected)
    with pytest.raises(UnapprovedInputs, match="`age`"):
        scores(model, table)


def test_a_changed_file_is_no_failure_of_the_model(tmp_path):
    table = images(tmp_path, GREY[:2])
    (tmp_path / "malignant-1.png").write_bytes(image_bytes(GREY[5]))
    with pytest.raises(FileChanged):
        scores(brightness(), table)


@needs_sandbox
def test_a_format_that_cannot_read_files_says_which_can(grey):
    from sklearn.linear_model import LogisticRegression

    with pytest.raises(InputError, match="cannot read the files in `image`"):
        scores(Model.of(LogisticRegression().fit([[0], [1]], [0, 1])), grey)


@needs_sandbox
def test_a_program_gets_read_only_copies_of_its_own_batch_with_no_label_in_them(tmp_path):
    volume = np.random.default_rng(0).integers(-500, 500, (3, 4, 5))
    (tmp_path / "one.dcm").write_bytes(dicom_bytes(np.full((4, 5), 7, np.uint16), BodyPartExamined="CHEST"))
    paths = [series(tmp_path / SECRET, volume), "one.dcm", record(tmp_path, np.zeros((20, 2)))]
    code = f"""
import os, pathlib, sys, pyarrow.parquet as pq, pydicom
paths = [pathlib.Path(each) for each in pq.read_table(sys.argv[1])["image"].to_pylist()]
assert not os.path.exists({str(tmp_path)!r})
there = [each for each in paths[0].parent.parent.rglob("*") if each.is_file()]
for each in there:
    assert {SECRET!r} not in str(each) and {SECRET!r}.encode() not in each.read_bytes()
    assert not os.access(each, os.W_OK)
if paths[0].is_dir():
    assert len([*paths[0].iterdir()]) == 3 and paths[2].suffix == ".hea"
    assert pydicom.dcmread(paths[1]).BodyPartExamined == "CHEST"
print("y_score", *[len(there) / 10] * len(paths), sep="\\n", file=open(sys.argv[2], "w"))"""
    table, files = column(tmp_path, paths), FileSpec(("image",), tags=("BodyPartExamined",))
    with runner(program(tmp_path / "model", code, PYTHON), files=files) as running:
        found = running.both(table.slice(1, 1), table, table.slice(1, 1))
    assert [each.tolist() for each in found] == [[0.1], [0.6] * 3, [0.1]]


@needs_sandbox
def test_a_torch_model_gets_decoded_arrays(colour, tmp_path):
    torch = pytest.importorskip("torch")
    layers = torch.nn.Conv2d(3, 2, 3), torch.nn.Flatten(), torch.nn.Linear(30, 1), torch.nn.Sigmoid()
    model, given = torch.nn.Sequential(*layers).eval(), torch.tensor(COLOUR).permute(0, 3, 1, 2).float()
    layers[0].weight.data /= 100
    torch.export.save(torch.export.export(model, (given[:2].contiguous(),)), tmp_path / "model.pt2")
    assert_same(scores(Model.of(tmp_path / "model.pt2"), colour), model(given).detach().numpy()[:, 0])
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    with pytest.raises(InputError, match=r"torch\.export\.save"):
        Model.of(tmp_path / "weights.pt")


def test_chances_are_cut_at_a_half_and_logits_are_refused(grey):
    found = scores(threshold(100.5), grey, MASKS)
    assert np.array_equal([unpack_mask(each)[0] for each in found], GREY > 100)
    assert "logits" in failure_of(threshold(100.5, last="Identity"), grey, MASKS)


LABELS = np.array([[0, 1, 4], [4, 4, 0]] * 2)
MARKS = np.stack([LABELS == 1, LABELS == 4])
SOFT = np.stack([LABELS == 0, *MARKS]) * 0.7 + 0.1
TWO, ONE, IMAGE = Masks((1, 4), (0, 1)), Masks(None, (0,)), Decoded(np.zeros((4, 3, 3)), "hwc")


@pytest.mark.parametrize(
    "given", [LABELS, LABELS[None] * 1.0, MARKS * 0.9, MARKS, SOFT, np.moveaxis(SOFT, 0, -1)]
)
def test_structures_come_as_labels_or_as_channels(given):
    assert mask_from_array(given, IMAGE, TWO) == pack_mask(MARKS)


def test_channels_may_be_in_a_stated_order():
    assert mask_from_array(SOFT, IMAGE, Masks((1, 4), (1, 0))) == pack_mask(MARKS[::-1])


@pytest.mark.parametrize(
    ("given", "masks", "why"),
    [
        (LABELS.T, TWO, "never resamples"),
        (LABELS * 2, TWO, "Give only 0 and 1, 4"),
        (LABELS, ONE, "one other value"),
        (LABELS - 1, TWO, "logits"),
        (SOFT[0], TWO, "2 structures"),
        (SOFT * 1.2, TWO, "do not add up to 1"),
        (SOFT[0] * np.nan, ONE, "neither a mask nor chances"),
    ],
)
def test_an_output_that_could_be_misread_is_refused(given, masks, why):
    with pytest.raises(BadOutput, match=why):
        mask_from_array(given, IMAGE, masks)


@needs_sandbox
@pytest.mark.parametrize("affine", ["image.affine", "np.eye(4)"])
def test_a_program_names_masks_that_must_lie_on_the_images_grid(tmp_path, affine):
    volume, placed = noise(1, 4, 5, 6)[0], np.diag([-2.0, 1, 3, 1])
    code = f"""
import sys, nibabel, numpy as np, pyarrow.parquet as pq
image = nibabel.load(pq.read_table(sys.argv[1])["image"][0].as_py())
nibabel.Nifti1Image(np.uint8(image.get_fdata() > 99), {affine}).to_filename("mask.nii.gz")
print("y_pred", "mask.nii.gz", sep="\\n", file=open(sys.argv[2], "w"))"""
    given = (
        program(tmp_path / "model", code, PYTHON),
        column(tmp_path, [nifti(tmp_path / "a.nii", volume, placed)]),
    )
    if affine == "image.affine":
        expected = [pack_mask(volume[None] > 99, tuple(placed[:3].ravel()))]
        assert (
            [*scores(*given, MASKS)] == [*scores(threshold(99.5, "N,1,D,H,W"), given[1], MASKS)] == expected
        )
    else:
        assert "the same affine" in failure_of(*given, MASKS)


def test_a_rehearsal_opens_no_real_file_and_finds_what_would_fail(tmp_path):
    real = patients(images(tmp_path, GREY))
    for path in tmp_path.iterdir():
        path.unlink()
    with runner(brightness()) as running:
        real.rehearse(running)
    with runner(brightness("N,1,28,28")) as running, pytest.raises(ModelFailure):
        real.rehearse(running)
    body = "m = ReduceMean<axes=[1,2,3], keepdims=0>(x) top = ReduceMax(m) y = Div(m, top)"
    with runner(network("float[N,1,H,W] x", "float[N] y", body)) as running, pytest.raises(Unsteady):
        real.rehearse(running)


def test_known_answers_prove_the_reading_and_no_path_in_them_is_opened(tmp_path):
    real = patients(table := images(tmp_path, GREY))
    own = pin(tmp_path, [f"malignant-{n}.png" for n in range(3)], keep="data")
    right = GREY[:3].mean(axis=(1, 2)) / 255

    def rehearse(cells, expected):
        with runner(brightness()) as running:
            given = upload(image=cells, y_score=expected)
            return real.rehearse(running, real.known_answers(given, running, Schema()))

    assert len(rehearse(own, right)) == 3
    with pytest.raises(Misfed, match="never resized or scaled"):
        rehearse(own, right / 255)
    for cells in (table["image"][:3], [str(tmp_path / "malignant-0.png")] * 3):
        with pytest.raises(InputError, match="did not come with"):
            rehearse(cells, right)


def test_known_masks_are_compared_and_kept(tmp_path):
    real = patients(images(tmp_path, GREY))
    for n in range(3):
        (tmp_path / f"{n}.png").write_bytes(image_bytes(np.uint8(GREY[n] > 100) * 255))
    own, masks = (pin(tmp_path, [f"{s}{n}.png" for n in range(3)], keep="data") for s in ("malignant-", ""))
    with runner(threshold(100.5), MASKS) as running:
        known = real.rehearse(running, real.known_answers(upload(image=own, y_pred=masks), running, Schema()))
        outputs, _ = real.vetted_scores(
            running, real.known_answers(Upload(known.packed()), running, Schema())
        )
    assert [*outputs] == [pack_mask(each[None] > 100) for each in GREY]
    with runner(threshold(180), MASKS) as running, pytest.raises(Misfed, match="3 of 3 rows"):
        real.rehearse(running, known)


@pytest.mark.parametrize("form", ["onnx", pytest.param("pickle", marks=needs_sandbox)])
def test_a_classifier_of_notes_is_given_the_notes(form):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    words = np.array(["Fever", "cough", "well", "home", "septic", "stable", "pain", "alert"])
    notes = [" ".join(each) for each in np.random.default_rng(0).choice(words, (20, 6))]
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(notes, ["septic" in n for n in notes])
    if form == "onnx":
        exported = to_onnx(fitted, initial_types=[("note", StringTensorType([None, 1]))])
    model = Model.from_bytes(exported.SerializeToString()) if form == "onnx" else Model.of(fitted)
    expected, real = fitted.predict_proba(notes)[:, 1], Patients({"note": pa.array(notes[:15])}, b"")
    with runner(model, files=FileSpec()) as running:
        known = real.known_answers(upload(note=notes[15:], y_score=expected[15:]), running, Schema())
        assert_same(real.vetted_scores(running, known)[0], expected[:15])
