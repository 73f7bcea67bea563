"""The table that a study keeps of a part, and the notes on the order of its rows."""

import hashlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.errors import InputError
from medagentrx.outcomes.tasks.graded import Graded
from medagentrx.protocol.evidence.references import Version
from medagentrx.store import cache, names
from medagentrx.store.kept import KeptTable, file_behind, origin, read_kept
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.reader import Encoded, read_table
from tests.protocol.books import plan

BACKWARDS = np.array([1, 0])
CSV = b"row_id;y_true;y_score;w;sex;age\nb;1;0.5;2;F;60\na;0;0.2;3;M;70\n"


def column(values):
    return pa.array([*values], pa.large_string() if isinstance(values[0], str) else None)


def kept(file="file", delimiter=";", codes=(), **columns):
    arrays = [(name, column(values)) for name, values in columns.items()]
    return KeptTable(
        arrays, {name: pa.array(values) for name, values in dict(codes).items()}, delimiter, file
    )


LABELLED = kept(codes={"sex": [1, 2], "ward": [7, 8]}, sex=["F", "M"], ward=["x", "y"], age=[60, 70])


def test_it_has_the_rows_in_order_with_weights_and_without_outcomes_or_scores(tmp_path):
    (path := tmp_path / "set.csv").write_bytes(CSV)
    found = KeptTable.of(read_table(path, "set"), BACKWARDS, plan(weight_by="W"), {"AGE": pa.array("xy")})
    values = {header: each.to_pylist() for header, each in found.columns}
    assert values == {"row_id": ["a", "b"], "w": ["3", "2"], "sex": ["M", "F"], "age": ["y", "x"]}
    assert (found.delimiter, found.file, found.codes) == (";", hashlib.sha256(CSV).hexdigest(), {})
    graded = KeptTable.of(read_table(path, "set"), BACKWARDS, plan(outcome=Graded.of({"grader": "exact"})))
    assert "y_true" in dict(graded.columns)
    assert origin(read_table(Encoded(path, "cp1252"), "set")) == found.file + "cp1252"
    assert origin(read_table(pa.table({"row_id": [1]}), "set")) is None


def test_the_numbers_behind_labels_follow_their_rows_until_the_column_is_replaced():
    table = LABELLED.as_table("The set")
    assert (table.rows, table.delimiter, table.codes("age")) == (2, ";", None)
    found = KeptTable.of(table, BACKWARDS, plan(), {"ward": column("pq")})
    assert found == kept(None, codes={"sex": [2, 1]}, sex=["M", "F"], ward=["q", "p"], age=[70, 60])
    changed = LABELLED.with_columns({"sex": column("MM"), "new": pa.array([1, 2])})
    assert changed == kept(codes={"ward": [7, 8]}, sex=["M", "M"], ward=["x", "y"], age=[60, 70], new=[1, 2])


def test_a_newer_table_keeps_the_columns_that_it_lacks():
    both = LABELLED.beside(kept("newer", ",", {"Sex": [2, 2]}, Sex=["M", "M"]))
    codes = {"Sex": [2, 2], "ward": [7, 8]}
    assert both == kept("newer", ",", codes, Sex=["M", "M"], ward=["x", "y"], age=[60, 70])


def test_a_table_without_some_rows_no_longer_names_its_file():
    left = LABELLED.only(np.array([False, True]))
    assert left == kept(None, codes={"sex": [2], "ward": [8]}, sex=["M"], ward=["y"], age=[70])


def test_it_is_stored_behind_a_salt_and_read_back_only_unchanged(tmp_path):
    data, ledger = LABELLED.packed(b"salt"), tmp_path / "ledger.jsonl"
    assert KeptTable.unpacked(data) == LABELLED and data != LABELLED.packed(b"other")
    (path := names.tables(ledger) / hashlib.sha256(data).hexdigest()).parent.mkdir()
    for damage in (lambda: None, lambda: path.write_bytes(data[:-1])):
        damage()
        assert file_behind(ledger, path.name) is None
        with pytest.raises(InputError, match="missing or damaged"):
            read_kept(ledger, path.name)
    path.write_bytes(data)
    assert (read_kept(ledger, path.name), file_behind(ledger, path.name)) == (data, "file")


VERSION = Version("ids", "outcomes", cache.LEAST_ROWS, 1)
PLACES = np.arange(cache.LEAST_ROWS)[::-1]


def followed(folder, version=VERSION, key=b"key", pinned=True):
    orders = cache.RowOrders(SimpleNamespace(path=folder / "ledger.jsonl", sign=lambda text: key + text))
    orders.follow("part", version, aligner := Aligner(pa.array(["a"]), "set"), pinned=pinned)
    return orders, aligner


def note(folder, places=PLACES, **more):
    orders, aligner = followed(folder, **more)
    orders.save()
    aligner.last_file = b"their ids", places
    orders.save()
    return names.cache(folder / "ledger.jsonl") / "part"


def test_a_note_holds_only_for_the_same_key_ids_and_file(tmp_path):
    assert followed(tmp_path)[1].recall(b"their ids") is None
    path = note(tmp_path)
    assert (followed(tmp_path)[1].recall(b"their ids") == PLACES).all()
    assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o77
    assert followed(tmp_path)[1].recall(b"other ids") is None
    others = [{"version": replace(VERSION, **{name: "other"})} for name in ("ids", "erased")]
    for other in ({"key": b"other"}, {"pinned": False}, *others):
        assert followed(tmp_path, **other)[1].recall(b"their ids") is None
    path.write_bytes(path.read_bytes()[:-4] + b"\1\0\0\0")
    assert followed(tmp_path)[1].recall(b"their ids") is None


def test_a_note_is_written_once_and_only_for_a_large_set(tmp_path):
    assert not note(tmp_path, version=replace(VERSION, rows=cache.LEAST_ROWS - 1)).exists()
    path = note(tmp_path, np.r_[PLACES, 0])
    assert followed(tmp_path)[1].recall(b"their ids") is None
    path.with_name("draft").write_bytes(b"left by a crash")
    note(tmp_path)
    for recalls in (True, False):
        orders, aligner = followed(tmp_path)
        aligner.last_file = b"their ids", aligner.recall(b"their ids") if recalls else PLACES
        path.unlink(missing_ok=True)
        orders.save()
        assert path.exists() != recalls
    path.unlink()
    orders.save()
    assert not path.exists()
