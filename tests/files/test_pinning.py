import hashlib
import os
from dataclasses import replace

import numpy as np
import pytest

from medagentrx.models import sandbox
from medagentrx.models.files import (
    BadFile,
    FileChanged,
    Reading,
    described,
    finding,
    made_up,
    members,
    require_unchanged,
)
from medagentrx.tables.files import File, FileSpec
from tests.files import making
from tests.files.making import SECRET, image_bytes, photo, pin


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "root").mkdir()
    for name, seed in (("root/a.png", 0), ("root/b.png", 1), ("outside.png", 2)):
        (tmp_path / name).write_bytes(image_bytes(photo(seed)))
    return root


def test_every_kind_is_pinned_decoded_and_cleaned_in_a_process_of_its_own(root):
    volume, signal = np.arange(60, dtype=np.int16).reshape(3, 4, 5), np.arange(40).reshape(20, 2) / 8
    (making.series(root / "ct", volume) / "notes.txt").write_text(SECRET)
    making.nifti(root / "v.nii.gz", volume, np.eye(4))
    making.record(root, signal)
    *cells, gap = pin(root, [root / "a.png", "ct", "v.nii.gz", SECRET, None], confined=True)
    files = [File.of(cell) for cell in cells]
    assert gap is None and [file.path for file in files] == ["a.png", "ct", "v.nii.gz", f"{SECRET}.hea"]
    assert files[0].sha256 == hashlib.sha256((root / "a.png").read_bytes()).hexdigest()
    with Reading(FileSpec(roots=(root.rename(root.with_name("moved")),))) as reading:
        for found, expected in zip(reading.decode(files), (photo(0), volume, volume, signal), strict=True):
            np.testing.assert_array_equal(found.values, expected)
        suffixes = [[suffix for suffix, _ in each] for each in reading.clean(files)]
    assert suffixes == [[".png"], [".dcm"] * 3, [".nii.gz"], [".hea", ".dat"]]


def test_files_are_read_on_a_machine_with_no_sandbox(root, monkeypatch):
    cells = pin(root, ["a.png"])
    monkeypatch.setattr(sandbox, "works", lambda: False)
    assert pin(root, ["a.png"]) == cells


def test_files_that_unpack_to_more_than_one_answer_holds_all_come_back(root):
    blank = [("png", [image_bytes(np.full((4200, 4200), value, np.uint8))]) for value in range(3)]
    with Reading(FileSpec()) as reading:
        assert [each.values[0, 0] for each in reading.decode(blank)] == [0, 1, 2]


def test_a_bad_file_is_refused_with_its_row_and_its_cause(root):
    (root / "cut.png").write_bytes(image_bytes(photo(0))[:500])
    (root / "text.png").write_text("hello")
    (root / "empty").mkdir()
    (root / "lone.hea").write_text("lone 1 360 10\nlone.dat 16\n")
    os.mkfifo(root / "pipe")
    with (root / "huge.png").open("wb") as huge:
        huge.truncate(finding.FILE_BYTES + 1)
    for name, cause in {
        "cut.png": "cut.png cannot be read as png",
        "text.png": "is not PNG",
        "none.png": "does not exist",
        "empty": "no slices",
        ".": "not a plain file",
        "lone": "lone.dat: No such file",
        "pipe": "not a plain file",
        "huge.png": "over the limit of 500 MiB",
        "a\0b": "does not exist",
        'file:{"kind":"png","sha256":3}': "not a path",
    }.items():
        with pytest.raises(BadFile, match=cause) as raised:
            pin(root, ["a.png", name])
        assert raised.value.row == 1


def test_a_served_path_outside_the_roots_is_refused_whether_or_not_it_exists(root):
    outside = root.parent / "outside.png"
    (root / "link.png").symlink_to(outside)
    (root / "r.hea").write_text("r 1 360 10\nr.dat 16\n")
    (root / "r.dat").symlink_to(outside)
    (root / "ct").mkdir()
    (root / "ct" / "1").symlink_to(outside)
    (cell,) = pin(root, [outside])
    for name in (outside, "../outside.png", "../none.png", f"{root}-2/a.png", "link.png", "r", "ct", cell):
        with pytest.raises(BadFile, match="outside the study's roots"):
            pin(root, [name], confined=True)
    (root / "r.hea").write_text("r 1 360 10\n../outside.png 16\n")
    with pytest.raises(BadFile, match="does not lie beside it"):
        pin(root, ["r"], confined=True)


def test_what_a_served_cell_says_of_its_file_is_not_believed(root):
    for keep in ("path", "data"):
        (cell,) = pin(root, ["a.png"], keep=keep)
        assert pin(root, [replace(File.of(cell), shape=(1, 1, 1)).cell], confined=True) == [cell]
    (bare,) = map(File.of, pin(root, [cell], keep="signature"))
    assert bare.signature and not (bare.path or bare.data)


def test_two_roots_with_a_file_of_one_name_are_told_apart(root):
    (second := root.with_name("second")).mkdir()
    (second / "a.png").write_bytes(content := image_bytes(photo(5)))
    spec = FileSpec(roots=(root, second))
    assert members(File.of(pin(second, ["a.png"], spec=spec)[0]), spec) == [content]


def test_a_change_is_found_though_size_and_time_are_kept_and_nothing_else_is_read_twice(root, monkeypatch):
    np.save(path := root / "a.npy", np.zeros(4))
    cells, spec, stamps = pin(root, ["a.npy", "b.png", None]), FileSpec(roots=(root,)), root.parent / "stamps"
    require_unchanged(cells, spec, stamps)
    with monkeypatch.context() as patch:
        patch.setattr(finding, "members", None)
        require_unchanged(cells, spec, stamps)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        np.save(path, np.ones(4))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileChanged, match=r"a\.npy has changed"):
        require_unchanged(cells, spec, stamps)
    path.unlink()
    with pytest.raises(FileChanged, match="does not exist"):
        require_unchanged(cells, spec, stamps)


def test_records_whose_leads_are_in_different_orders_are_refused(root):
    for name, leads in (("a", ("I", "II")), ("b", ("I", "V5")), ("c", ("II", "I"))):
        making.record(root, np.zeros((9, 2)), name, leads)
    with pytest.raises(BadFile, match="one order") as raised:
        pin(root, ["a", "b", "c"])
    assert raised.value.row == 2


def test_a_description_does_not_move_with_one_patient():
    def column(odd):
        usual = [np.full((40 + row, 30), 10.0 + row) for row in range(20)]
        return [making.cell_of(making.npy_bytes(each)) for each in (*usual, odd)]

    told = described(cells := column(np.full((777, 30), 12345.0)))
    assert told == described(column(np.full((300, 30), 99.0)))
    assert (told["shape"], told["shapes"], told["range"]) == ([[32, 64], 30], [], [10, 30])
    assert {File.of(cell).shape for cell in made_up(cells, 4)} == {(32, 30), (64, 30)}
