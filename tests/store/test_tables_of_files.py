"""A table whose cells are files: where they may lie, and which rows are refused."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.errors import InputError
from medagentrx.outcomes.tasks.binary import Binary
from medagentrx.outcomes.tasks.segmentation import Segmentation
from medagentrx.plan.model import ModelSpec
from medagentrx.store import files, running, scores, sets
from medagentrx.store.running import Patients
from medagentrx.store.unlocking import unlocking
from medagentrx.tables.files import File, FileSpec
from medagentrx.tables.reader import read_table
from tests.files.making import cell_of, npy_bytes, photo
from tests.store.shelf import ROWS, Shelf, rows
from tests.store.test_grades import EXACT
from tests.store.test_running_on_patients import text

SPEC, MASKS = FileSpec(("image",)), Segmentation.of({})


@cache
def image(seed, side=16):
    return replace(File.of(cell_of(npy_bytes(photo(seed, (side, side))))), path=f"{seed}.npy").cell


def table(folder=None, **columns):
    found = read_table(pa.table({name: text(values) for name, values in columns.items()}), "table")
    found.folder = folder
    return found


def test_references_are_files_only_for_masks():
    found = [files.file_columns(SPEC, task) for task in (Binary(), EXACT, MASKS)]
    assert found == [("image",), ("image",), ("image", "y_true")]


def test_the_roots_are_the_tables_folder_and_never_the_whole_disk(tmp_path):
    def roots(*cells, folder=tmp_path):
        return files.roots_of(table(folder, image=cells), ["image"])

    assert roots("a.png", "deep/b.png", None, image(0)) == (tmp_path,)
    assert roots("a.png", folder=None) == (Path.cwd(),)
    found = roots("a.png", "/pacs/ct/1/a.png", "/pacs/ct/2/b.png", "/scans/x/c.png", "/scans/y/d.png")
    assert found == (tmp_path, Path("/pacs/ct"), Path("/scans"))


@pytest.mark.parametrize("confined", [False, True])
def test_each_column_of_files_is_pinned_and_only_a_reference_as_a_mask(tmp_path, confined):
    given = table(tmp_path, image=["a"], y_true=["b"], other=["c"])
    with mock.patch.object(files, "pinned", side_effect=lambda cells, **_: [cells[0].upper()]) as pinned:
        files.pin_files(given, FileSpec(("image", "absent")), MASKS, (), confined=confined)
    assert [given.column(name).to_pylist() for name in given.columns] == [["A"], ["B"], ["c"]]
    assert [*given.respelt] == ["image", "y_true"]
    asked = [(call.kwargs["folder"], call.kwargs["masks"]) for call in pinned.call_args_list]
    assert asked == [(None if confined else tmp_path, masks) for masks in (False, True)]


def test_a_file_that_cannot_be_used_is_named_by_its_row():
    with pytest.raises(InputError, match=r"cannot be used, in `image`, data row 2"):
        files.pin_files(table(image=[None, "absent.png"]), SPEC, Binary(), (), confined=False)


def test_each_row_needs_its_image_and_a_mask_on_the_same_grid():
    files.require_whole(table(image=[image(0)] * 2, y_true=[image(1), None]), SPEC, MASKS)
    with pytest.raises(InputError, match="is blank"):
        files.require_whole(table(image=[image(0), None]), SPEC, Binary())
    with pytest.raises(InputError, match="another grid than its image, in data row 2"):
        files.require_whole(table(image=[image(0)] * 2, y_true=[image(1), image(1, 20)]), SPEC, MASKS)


def test_an_image_may_stand_twice_only_for_one_patient():
    twice = table(image=[image(0), image(1), image(0)])
    files.refuse_copies(twice, SPEC, text("pqp"))
    files.refuse_copies(table(image=[image(0), image(1)]), SPEC, None)
    for patients in (None, text("ppq")):
        with pytest.raises(InputError, match=r": 0\.npy is 0\.npy\. Counted"):
            files.refuse_copies(twice, SPEC, patients)


def test_an_image_that_another_table_has_is_refused():
    ours = table(image=[image(0), image(1)])
    for other in (table(image=[image(2)]), table(other=["x"])):
        files.refuse_shared(ours, other, "locked set", SPEC)
    with pytest.raises(InputError, match=r"locked set has already.*: 1\.npy is 1\.npy\. Leave"):
        files.refuse_shared(ours, table(image=[image(1)]), "locked set", SPEC)
    for pairs, ending in ((200, "0.npy"), (201, "; and 1 more")):
        said = files._listed([image(0)], [image(0)], [(0, 0)] * pairs)
        assert said.endswith(ending) and said.count(" is ") == 200


@pytest.mark.parametrize(
    ("levels", "weight", "expected"), [(0, 1, 16), (30, 1, 31), (0, 1 / 5.5, 5), (0, 1 / 2, 4)]
)
def test_there_are_made_up_files_for_each_level_as_far_as_memory_allows(levels, weight, expected):
    count = max(levels * 10, 2)
    inputs = {
        "image": text([image(0)] * (count - 1) + [None]),
        "ward": text(f"w{n % max(levels, 1)}" for n in range(count)),
    }
    size = 1 if weight == 1 else int(weight * running.chunks.MOST_BYTES)
    with mock.patch.object(running.chunks, "weight", return_value=size):
        made = Patients(inputs, b"", files=SPEC).made_up
    assert (len(made), made.column_names) == (expected, ["image", "ward"]) and made["image"].null_count
    assert all(File.of(cell).data for cell in made["image"].drop_null().to_pylist())


def test_each_kind_of_task_has_its_runner():
    def runner(task, *columns):
        return running.runner_for(None, task, ModelSpec(()), (), files=FileSpec(columns))

    with mock.patch.multiple(
        running,
        Runner=lambda *_, **__: "plain",
        FileRunner=lambda *_, **__: "files",
        TextRunner=lambda *_, **__: "text",
    ):
        found = [runner(Binary()), runner(Binary(), "image"), runner(MASKS), runner(EXACT)]
        assert found == ["plain", "files", "files", "text"]
        with pytest.raises(InputError, match="cannot be given files"):
            runner(EXACT, "image")


@pytest.fixture
def shelf(tmp_path):
    found = Shelf(tmp_path, rows(image=[image(n) for n in range(ROWS)]), file_columns=("image",))
    with mock.patch.object(sets, "pin_files") as pinned:
        found.lock()
        assert pinned.call_args.kwargs == {"confined": False}
        with pytest.raises(InputError, match="is blank"):
            found.loaded(test_set=rows(image=None))
    return found


def test_each_file_is_checked_before_a_model_or_a_request_reads_it(shelf):
    cells = [image(n) for n in range(ROWS)]
    with mock.patch.object(scores, "require_unchanged") as checked:
        shelf.store().require_unchanged(shelf.state, [shelf.state.ref_of(shelf.name)])
    assert checked.call_args.args[0] == cells
    with mock.patch.object(running, "require_unchanged") as checked:
        Patients({"image": text(cells), "x": np.ones(ROWS)}, b"", files=SPEC).require_unchanged(None)
    assert checked.call_count == 1 and [*checked.call_args.args[0]] == cells


def test_a_run_on_files_keeps_its_chunks_only_within_a_request_to_a_ledger(shelf):
    def work(ledger):
        return shelf.store(ledger, scheduler="tcp://head").work(shelf.state)

    assert (found := unlocking(work)(shelf.ledger())).cache and found.scheduler == "tcp://head"
    assert work(shelf.ledger()).cache is unlocking(work)(None).cache is None
    shelf.state.adoption, adoption = None, shelf.state.adoption
    assert unlocking(work)(shelf.ledger()).cache is None
    shelf.state.adoption, shelf.changes["file_columns"] = adoption, ()
    assert unlocking(work)(shelf.ledger()).cache is None
