"""Ids that a file holds in the same bytes as the last one are not decoded again."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ledger_store import VerificationError
from medagentrx.errors import InputError
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.protocol.evidence.pieces import unpack_labels
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.reader import Upload, read_table


def parquet(ids, scores=0.5, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"y_score": [scores] * len(ids), "row_id": ids}), sink, **options)
    return read_table(Upload(sink.getvalue().to_pybytes()), "candidate")


def aligner_of(*ids):
    return Aligner(pa.array(ids, pa.large_string()), "locked set")


@pytest.mark.parametrize("options", [{}, {"row_group_size": 2}, {"compression": None}], ids=str)
def test_only_the_same_ids_in_the_same_order_go_undecoded(options, monkeypatch):
    aligner = aligner_of("a", "b", "c")
    assert aligner.rows_in(parquet(["c", "a", "b"], **options)).tolist() == [1, 2, 0]
    again = parquet(["c", "a", "b"], 0.25, **options)
    monkeypatch.setattr(again, "at", pytest.fail)
    assert aligner.rows_in(again).tolist() == [1, 2, 0]
    assert aligner.rows_in(parquet(["c", "b", "a"], **options)).tolist() == [2, 1, 0]
    for _ in range(2):
        with pytest.raises(InputError, match="lacks 1 of the 3"):
            aligner.rows_in(parquet(["c", "b", "d"], **options))


def test_the_same_pages_of_another_type_are_other_ids():
    aligner, signed = aligner_of("-1", "2"), pa.array([2, -1], pa.int32())
    assert aligner.rows_in(parquet(signed, write_statistics=False)).tolist() == [1, 0]
    with pytest.raises(InputError, match="lacks 1 of the 2"):
        aligner.rows_in(parquet(signed.view(pa.uint32()), write_statistics=False))


def test_ids_that_were_replaced_are_not_taken_for_the_files():
    aligner = aligner_of("a", "b")
    aligner.rows_in(parquet(["a", "b"]))
    table = parquet(["a", "b"])
    table.replace("row_id", pa.array(["b", "a"], pa.large_string()))
    assert aligner.rows_in(table).tolist() == [1, 0]


@pytest.mark.parametrize("data", [b"", b"a\t1", b"a\t1\nb\nc\t0\n"])
def test_labels_with_a_field_missing_are_not_read_out_of_step(data):
    with pytest.raises(VerificationError, match="not a set's ids and outcomes"):
        unpack_labels(data, BINARY)
