"""The segmentation task: its settings, and what it reads off the masks."""

import hashlib

import numpy as np
import pyarrow as pa
import pytest
from jsonschema import Draft202012Validator

from medagentrx import InputError
from medagentrx.outcomes.tasks.segmentation import Segmentation
from medagentrx.protocol.evidence.pieces import pack_labels, unpack_labels
from medagentrx.tables.files import File
from medagentrx.tables.reader import read_table


def masks(*counts, spacing=()):
    digests = (hashlib.sha256(repr(each).encode()).hexdigest() for each in counts)
    files = (
        File(kind="png", sha256=d, counts=c, spacing=spacing) for d, c in zip(digests, counts, strict=True)
    )
    return read_table(pa.table({"y_true": [each.cell for each in files]}), "table")


def test_structures_and_the_size_of_a_small_lesion_come_from_the_masks():
    table = masks(*({"1": 100 * k, "7": k} for k in range(1, 6)), {"1": 100}, {}, spacing=(0.5, 4.0))
    task = Segmentation().fitted_to(table)
    assert task.settings == {"structures": {"1": 1, "7": 7}, "tolerance": 2, "small_under": [250, 4]}
    Draft202012Validator({"properties": task.outcome_schema, "additionalProperties": False}).validate(
        task.settings
    )
    y = task.read_outcomes(table)
    assert y[:, 1].tolist() == [2, 4, 6, 8, 10, 0, 0]
    assert task.levels("reference_size", y, 1).to_pylist() == ["small", *["large"] * 4, "empty", "empty"]
    ids = pa.array(list("abcdefg"), pa.large_string())
    np.testing.assert_array_equal(unpack_labels(pack_labels(ids, y, task), task)[1], y)


def test_two_ways_to_write_a_yes_are_one_structure():
    assert Segmentation().fitted_to(masks({"1": 5}, {"255": 9})).values is None
    assert Segmentation().fitted_to(masks({"1": 5, "255": 9})).values == (1, 255)


def test_another_mask_of_the_same_size_is_another_outcome():
    cells = [File(kind="png", sha256=digit * 64, counts={"1": 5}).cell for digit in "ab"]
    a, b = Segmentation().read_outcomes(read_table(pa.table({"y_true": cells}), "table"))
    assert a[0] == b[0] and a[1] != b[1]


@pytest.mark.parametrize(
    ("outcome", "table", "said"),
    [
        ({}, masks({str(grey): 3 for grey in range(1, 60)}), "grey edges"),
        ({}, masks({}, {}), "no mask that marks anything"),
        ({"structures": {"liver": 2}}, masks({"1": 5}), "no mask that marks liver"),
        ({"small_under": [5, 6]}, masks({"1": 5}), "one for each structure"),
        ({}, read_table(pa.table({"y_true": ["a.png"]}), "table"), "no mask that has been read"),
    ],
)
def test_masks_that_cannot_be_tested_are_refused(outcome, table, said):
    with pytest.raises((InputError, ValueError), match=said):
        Segmentation.of(outcome).fitted_to(table)


def test_grades_are_laid_out_by_structure_and_a_row_without_a_reference_has_none():
    task = Segmentation.of({"structures": {"tumour": 2, "liver": 1}})
    y = np.array([[9, 9, 1], [np.nan] * 3])
    scores = task.grades_of(np.array([[[0.9, 0.8], [0.05, 0.2]]] * 2), y)
    assert dict(zip(task.score_columns, scores[0], strict=True)) == {
        **{"y_score_dice_liver": 0.9, "y_score_surface_dice_liver": 0.8, "y_score_failure_rate_liver": 1},
        **{"y_score_dice_tumour": 0.05, "y_score_surface_dice_tumour": 0.2, "y_score_failure_rate_tumour": 0},
    }
    assert np.isnan(scores[1]).all() and task.grades_in(scores, "surface_dice", 1)[0] == 0.2
    with pytest.raises(InputError, match="marks tumour, so any candidate would pass"):
        task.require_skill(y[:1], scores[:1])
    with pytest.raises(InputError, match="cannot give grades"):
        task.read_scores(masks({}))
