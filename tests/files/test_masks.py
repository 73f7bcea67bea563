import io
import itertools

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial import distance

from medagentrx.models.files import BadFile, same_grid
from medagentrx.models.masks import graded, overlays
from medagentrx.models.worker.contract import BadOutput
from medagentrx.models.worker.masks import grades, pack_mask, unpack_mask
from medagentrx.models.worker.readers import Decoded
from medagentrx.tables.files import File, FileSpec
from tests.files import making
from tests.files.making import image_bytes, pin


def pairs(count):
    """Masks in two and three dimensions, some at the border, with uneven spacing and a tolerance."""
    rng = np.random.default_rng(0)
    for case in range(count):
        shape = rng.integers(5, 16, 2 + case % 2)
        field = ndimage.gaussian_filter(rng.normal(size=shape), 1.5)
        both = (field + rng.normal(0, 0.03, shape) for _ in range(2))
        masks = [each > np.quantile(each, rng.uniform(0.4, 0.95)) for each in both]
        yield *masks, rng.choice([0.5, 0.75, 1, 2.5], len(shape)).tolist(), rng.choice([0, 1, 1.5, 2.2])


def _edge(mask):
    inside = set(map(tuple, np.argwhere(mask)))
    steps = [sign * step for step in np.eye(mask.ndim, dtype=int) for sign in (1, -1)]
    return np.array([each for each in inside if any(tuple(each + step) not in inside for step in steps)])


def test_grades_agree_with_every_distance_worked_out():
    for ours, theirs, spacing, tolerance in pairs(40):
        apart = distance.cdist(_edge(ours) * spacing, _edge(theirs) * spacing)
        surface = np.mean(np.concatenate([apart.min(0), apart.min(1)]) <= tolerance)
        expected = 1 - distance.dice(ours.ravel(), theirs.ravel()), surface
        assert grades(ours, theirs, spacing, tolerance) == pytest.approx(expected, abs=1e-12)


def test_grades_agree_with_monai():
    metrics = pytest.importorskip("monai.metrics", reason="MONAI needs PyTorch, which is too large for CI")
    torch = pytest.importorskip("torch")
    for ours, theirs, spacing, tolerance in pairs(300):
        for first, second in ((ours, theirs), (ours & False, theirs), (ours, theirs & False)):
            tensors = [torch.tensor(each)[None, None] for each in (first, second)]
            dice = metrics.compute_dice(*tensors, ignore_empty=False).item()
            surface = metrics.compute_surface_dice(*tensors, [tolerance], True, spacing=spacing).item()
            assert grades(first, second, spacing, tolerance) == pytest.approx((dice, surface), abs=1e-6)


def test_a_mask_comes_back_from_its_text_and_other_text_is_refused():
    marks = np.random.default_rng(0).random((2, 5, 7)) < 0.5
    text = pack_mask(marks)
    assert (unpack_mask(text) == marks).all()
    for bad in ("", "0.9", text[:-8], "3" + text[1:], "1" + text[1:], "99999x99999x9" + text[5:]):
        with pytest.raises(BadOutput):
            unpack_mask(bad)


def test_each_structure_is_graded_with_the_images_spacing_and_none_is_dropped(tmp_path):
    reference = np.zeros((12, 12), np.uint8)
    reference[2, 2:8], reference[9, 9] = 1, 2
    (tmp_path / "mask.png").write_bytes(image_bytes(reference))
    (tmp_path / "image").write_bytes(making.dicom_bytes(reference.astype(np.int16), PixelSpacing=[0.4, 3]))
    masks, images = pin(tmp_path, ["mask.png"] * 2, masks=True), pin(tmp_path, ["image"] * 2)
    assert File.of(masks[0]).counts == {"1": 6, "2": 1}
    line, nothing = np.roll(reference == 1, 2, 0), reference > 9
    outputs = [
        pack_mask(np.stack(each)) for each in ([line, nothing, nothing], [nothing, reference == 2, line])
    ]
    how = {"values": [1, 2, 3], "tolerance": 1.0, "spec": FileSpec(roots=(tmp_path,))}
    expected = [[[0, 1], [0, 0], [1, 1]], [[0, 0], [1, 1], [0, 0]]]
    assert graded(outputs, masks, images=images, **how).tolist() == expected
    outputs[0] = pack_mask(unpack_mask(outputs[0])[:, None])
    with pytest.raises(BadFile, match="shape") as raised:
        graded([outputs[0], pack_mask(np.zeros((3, 12, 1), bool))], masks, **how)
    assert raised.value.row == 1


def test_a_series_meets_its_nifti_reference_in_any_order_of_axes_and_is_drawn(tmp_path):
    marks = np.zeros((5, 6, 7), bool)
    marks[1:3, 0:2, 2:6] = True
    (image,) = pin(tmp_path, [making.series(tmp_path / "ct", 100 * marks.astype(np.int16))])
    affine = np.vstack([np.reshape(File.of(image).affine, (3, 4)), [0, 0, 0, 1]])
    paths = [
        making.nifti(tmp_path / f"{n}.nii", marks.transpose(order).astype(np.uint8), affine[:, [*order, 3]])
        for n, order in enumerate(itertools.permutations(range(3)))
    ]
    masks, spec = pin(tmp_path, paths, masks=True), FileSpec(roots=(tmp_path,))
    assert all(same_grid(File.of(mask), File.of(image)) for mask in masks)
    moved = pack_mask(np.roll(marks, 1, 2)[None], File.of(image).affine)
    found = graded([moved] * 6, masks, values=None, tolerance=0.8, spec=spec)
    assert found.tolist() == [[[0.75, 1]]] * 6
    (png,) = overlays([(image, masks[3], [moved])], values=None, spec=spec)
    shown = np.asarray(Image.open(io.BytesIO(png))).astype(int)
    # The patient's front is at the top, and their left on the right.
    red, _, blue = shown[10, 196 + (192 * np.array([2.5, 4.5, 6.5]) / 7).astype(int)].T
    assert blue[0] > 200 and red[1] < blue[1] < 200 and red[2] > blue[2] and not shown[-1, :192].any()


def test_a_grid_that_is_shifted_mirrored_resized_or_not_placed_is_another_grid():
    def grid(shape, axes, *scales, shift=0.0):
        affine = tuple(np.column_stack([np.diag(scales), [shift, 0, 0]]).ravel()) if scales else ()
        return Decoded(np.zeros(shape), axes, affine=affine)

    image = grid((4, 4, 4, 2), "dhwc", 1, 1, 2)
    assert same_grid(grid((4, 4, 4), "dhw", 1, 1, 2, shift=1e-4), image)
    for other in (
        grid((4, 4, 4), "dhw", 1, 1, 2, shift=0.5),
        grid((4, 4, 4), "dhw", -1, 1, 2),
        grid((4, 4, 4), "dhw", 1, 1, 1),
        grid((4, 4, 5), "dhw", 1, 1, 2),
        grid((4, 4, 4), "nnn"),
    ):
        assert not same_grid(other, image)
    assert same_grid(grid((4, 5), "hw"), grid((3, 4, 5), "nnn"))
    assert not same_grid(grid((5, 4), "hw"), grid((4, 5, 3), "hwc"))
