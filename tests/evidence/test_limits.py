"""Input past a limit is refused before it is held."""

import base64
import gzip
import io
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from medagentrx import InputError
from medagentrx.plan.model_meta import read_model_meta
from medagentrx.tables.parquet_pages import _decompressed
from medagentrx.tables.reader import Upload, read_table
from tests.evidence.packed import BOMBS, PEAK, delta, written
from tests.support import META, cohort

CAPPED = """
import resource, sys
from pathlib import Path
from medagentrx import InputError
from medagentrx.plan.model_meta import read_model_meta
from medagentrx.tables.reader import read_table
from medagentrx.tables.values import ids_of

resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))  # less than any of these would take
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        read_model_meta(path) if path.suffix == ".yaml" else ids_of(read_table(path, "table"))
    except InputError as error:
        print(path.name, str(error).rpartition(" ")[2])
"""


def test_each_limit_holds_under_a_cap_on_memory_and_time(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(3 << 30)
    (tmp_path / "packed.csv.gz").write_bytes(
        gzip.compress(b"row_id\n") + gzip.compress(b"a" * (1 << 24)) * 130
    )
    one_long_value = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"row_id": one_long_value}), tmp_path / "repeated.parquet", store_schema=False)
    pq.write_table(pa.table({"row_id": pa.nulls(20_000_001)}), tmp_path / "rows.parquet")
    aliases = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(12))
    (tmp_path / "yaml-aliases.yaml").write_text("k0: &k0 x\n" + aliases)
    (tmp_path / "yaml-deep.yaml").write_text("card: " + "[" * 500 + "]" * 500)
    (tmp_path / "yaml-large.yaml").write_text("version: " + "x" * (1 << 20))
    ran = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True)
    assert dict(line.split() for line in ran.stdout.splitlines()) == {
        **dict.fromkeys(("large.csv", "packed.csv.gz", "repeated.parquet"), "MEDAGENTRX_MAX_TABLE_BYTES."),
        "rows.parquet": "MEDAGENTRX_MAX_ROWS.",
        **dict.fromkeys(("yaml-aliases.yaml", "yaml-large.yaml"), "MEDAGENTRX_MAX_YAML_BYTES."),
        "yaml-deep.yaml": "MEDAGENTRX_MAX_YAML_DEPTH.",
    }, ran.stderr


def test_a_limit_can_be_set_and_holds_for_every_form_of_table(tmp_path, monkeypatch):
    cohort(11).to_csv(tmp_path / "t.csv")
    cohort(11).to_parquet(tmp_path / "t.parquet")
    for source in (cohort(11), pa.table(cohort(11)), tmp_path / "t.csv", tmp_path / "t.parquet"):
        monkeypatch.setenv("MEDAGENTRX_MAX_ROWS", "11")
        assert read_table(source, "table").rows == 11
        monkeypatch.setenv("MEDAGENTRX_MAX_ROWS", "10")
        with pytest.raises(InputError, match="limit of 10 rows"):
            read_table(source, "table")


def test_metadata_given_as_a_mapping_has_the_limits_of_a_file():
    deep = {}
    for _ in range(40):
        deep = {"a": deep}
    for card, limit in ((deep, "DEPTH"), ({"a": "x" * (1 << 20)}, "BYTES")):
        with pytest.raises(InputError, match=limit):
            read_model_meta(META | {"card": card})


READ = f"""
import resource, sys
from medagentrx import InputError
from medagentrx.tables.reader import read_table

resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
try:
    read_table(sys.argv[1], "table").column("row_id")
except InputError as error:
    print({PEAK.format("self")}, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("layout", BOMBS)
def test_a_small_parquet_file_that_unpacks_hugely_is_refused_in_little_memory(tmp_path, layout):
    (path := tmp_path / "t.parquet").write_bytes(BOMBS[layout]())
    assert path.stat().st_size < 300_000
    ran = subprocess.run([sys.executable, "-c", READ, path], capture_output=True, text=True)
    assert "unpacked, is over the limit" in ran.stdout, ran.stderr
    assert int(ran.stdout.split()[0]) < 500


def texts(rows):
    """With shared beginnings of many lengths, blanks and missing values."""
    rng = np.random.default_rng(rows)
    return [None if n % 11 == 5 else "é" * rng.integers(400) + "z" * (n % 3) for n in range(rows)]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_text_is_read_in_every_encoding(version, compression):
    options = {"compression": compression, "data_page_version": version, "data_page_size": 20_000}
    for values in (["a"], [None, None], texts(33), texts(130), texts(3000)):
        column = pa.array(values, pa.string())
        for data in (
            delta(column, 2, **options),
            delta(column, 2, "DELTA_LENGTH_BYTE_ARRAY", **options),
            delta(column, 2, "PLAIN", **options),
            written(column, 2, **options),
            written(column, 2, dictionary_pagesize_limit=1000, **options),
        ):
            assert read_table(Upload(data), "table").column("row_id").to_pylist() == values * 2


@pytest.mark.parametrize("write", [delta, written])
def test_text_is_refused_by_its_true_size_and_before_it_is_decoded(monkeypatch, write):
    values = ["p" * 5000 + text for text in filter(None, texts(2000))] + ["q" * 200_000]
    data, size = write(pa.array(values)), len("".join(values).encode())
    monkeypatch.setenv("MEDAGENTRX_MAX_TABLE_BYTES", str(int(1.1 * size)))
    assert read_table(Upload(data), "table").column("row_id").to_pylist() == values
    monkeypatch.setenv("MEDAGENTRX_MAX_TABLE_BYTES", str(size - 1))
    if write is delta:
        monkeypatch.setattr("medagentrx.tables.table.Table._decoded", None)
    with pytest.raises(InputError, match="unpacked, is over the limit"):
        read_table(Upload(data), "table").column("row_id")


@pytest.mark.parametrize("write", [delta, written])
def test_a_damaged_page_is_bad_input(write):
    data, refused = write(pa.array([f"id{n * n}" for n in range(70)]), compression="none"), 0
    for place in range(4, 160):
        for byte in (0, 0x1C, 0xFF):
            try:
                read_table(Upload(data[:place] + bytes([byte]) + data[place + 1 :]), "table").column("row_id")
            except InputError:
                refused += 1
    assert refused


def test_a_column_of_long_lists_is_not_built_to_be_passed_over():
    sink, kind = io.BytesIO(), pa.list_(pa.float64(), 10_000)
    table = pa.table({"embedding": pa.array([[0.0]] * 1000)})
    with pq.ParquetWriter(sink, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        stated = base64.b64encode(pa.schema({"embedding": kind}).serialize())
        writer.add_key_value_metadata({"ARROW:schema": stated})
    assert pq.read_schema(sink).field(0).type == kind
    assert read_table(Upload(sink.getvalue()), "table").column("embedding").nbytes < 100_000


def test_hadoops_lz4_is_measured_in_frames_or_bare():
    block = pa.compress(b"text" * 100, "lz4_raw", asbytes=True)
    framed = struct.pack(">II", 400, len(block)) + block
    assert _decompressed(memoryview(framed * 2), 800, "UNKNOWN") == b"text" * 200
    assert _decompressed(memoryview(block), 400, "UNKNOWN") == b"text" * 100


def test_what_a_folders_name_or_an_empty_cell_adds_is_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDAGENTRX_MAX_TABLE_BYTES", "100000")
    (part := tmp_path / "parts" / f"site={'x' * 200}").mkdir(parents=True)
    (part / "0.parquet").write_bytes(written(pa.array(range(1000))))
    header = ",".join(["row_id", *(f"c{n}" for n in range(99))])
    (tmp_path / "t.csv").write_text(header + "\n" + f"a{',' * 99}\n" * 500)
    for name in ("parts", "t.csv"):
        with pytest.raises(InputError, match="unpacked, is over the limit"):
            read_table(tmp_path / name, "table")
