"""Each mask is graded against its own row's reference, and a row that lacks either has no grade."""

import hashlib
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.outcomes.tasks.segmentation import Segmentation
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.store import grading
from medagentrx.tables.files import File, FileSpec
from medagentrx.tables.reader import read_table
from tests.store.shelf import Shelf


def cell(name):
    return name and File(kind="png", sha256=hashlib.sha256(name.encode()).hexdigest(), counts={"1": 5}).cell


@pytest.fixture
def graded(monkeypatch):
    """An output here is its own Dice, as text."""

    def graded(outputs, references, images, **_):
        calls.append((references, images))
        return np.array([[[float(each), 1.0]] for each in outputs])

    calls = []
    monkeypatch.setattr(grading.masks, "graded", graded)
    return calls


def dice(references, outputs):
    table = read_table(
        pa.table({"y_true": [*map(cell, references)], "image": [*"abcd"], "scan": [*"wxyz"]}), "table"
    )
    given = pa.array(outputs, pa.large_string())
    return grading.grades_of(table, given, Segmentation(), FileSpec(columns=("image", "scan")), ())[:, 0]


def test_only_rows_with_a_reference_and_an_output_are_graded(graded):
    found = dice(["p", None, "r", "s"], ["0.25", "0.5", None, "0.75"])
    np.testing.assert_array_equal(found, [0.25, np.nan, np.nan, 0.75])
    assert graded == [([cell("p"), cell("s")], ["a", "d"])]


def test_no_file_is_opened_where_no_row_can_be_graded(graded):
    assert np.isnan(dice([*"pqrs"], [None] * 4)).all() and not graded


def test_the_store_keeps_the_grades_of_masks(graded, tmp_path):
    (shelf := Shelf(tmp_path)).changes["outcome"] = Segmentation()
    store = shelf.store()
    table = read_table(pa.table({"y_true": [cell("p"), cell("q")], "image": [*"ab"]}), "table")
    outputs = store.evidence.add_column(pa.array(["0.25", "0.5"], pa.large_string()))
    with (
        mock.patch.object(store, "table_of", return_value=table),
        mock.patch.object(type(store.plan), "files", FileSpec(columns=("image",))),
    ):
        assert shelf.values(store._grades(shelf.state, SetRef("set"), outputs))[:2] == [0.25, 0.5]
