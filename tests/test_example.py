import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from medagentrx.audit.replay import replay

EXAMPLE = Path(__file__).parents[1] / "examples/agent_loop.py"


@pytest.mark.parametrize("data", [[], ["--data", "support2"]], ids=["synthetic", "support2"])
def test_the_example_searches_to_the_refusal_and_ends_with_a_check(tmp_path, data):
    command = [sys.executable, EXAMPLE, "--out", tmp_path, "--looks", "6", *data]
    assert "Refused. DATA-004" in subprocess.check_output(command, text=True)
    kinds = [json.loads(line)["kind"] for line in (tmp_path / "ledger.jsonl").read_text().splitlines()]
    assert (kinds.count("look"), kinds[-3:]) == (6, ["refusal", "reservation", "check"])
    assert replay(tmp_path / "ledger.jsonl").checks == 1
    locked = set(pd.read_parquet(tmp_path / "locked.parquet")["row_id"])
    for table in map(pd.read_parquet, (tmp_path / "agent").glob("*.parquet")):
        assert "y_true" not in table or locked.isdisjoint(table["row_id"])
