"""Input past a limit is refused before it is held."""

import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from medagentrx import InputError
from medagentrx.inputs.model_meta import read_model_meta
from medagentrx.inputs.reader import read_table
from tests.support import META, cohort

CAPPED = """
import resource, sys
from pathlib import Path
from medagentrx import InputError
from medagentrx.inputs.model_meta import read_model_meta
from medagentrx.inputs.reader import read_table
from medagentrx.inputs.values import ids_of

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
