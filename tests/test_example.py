import json
import sys

import pandas as pd

from examples import agent_loop, score_loop
from medagentrx import Study
from medagentrx.audit.replay import replay
from medagentrx.protocol.answers.noise import NoiseKey
from tests.models.sandboxes import needs_sandbox
from tests.support import run


def kinds_in(folder):
    return [json.loads(line)["kind"] for line in (folder / "ledger.jsonl").read_text().splitlines()]


def holds_no_test_label(folder):
    locked = set(pd.read_parquet(folder / "locked.parquet")["row_id"])
    tables = map(pd.read_parquet, (folder / "agent").glob("*.parquet"))
    return all("y_true" not in table or locked.isdisjoint(table["row_id"]) for table in tables)


@needs_sandbox
def test_the_agent_goes_from_training_rows_to_a_certificate(tmp_path, monkeypatch):
    key = NoiseKey.new(0)  # a random one can turn the only answer into a no
    monkeypatch.setattr(NoiseKey, "new", lambda seed: key)
    monkeypatch.setattr("medagentrx.criteria.rehearsal._MOST_DRAWS", 20)
    monkeypatch.setattr(sys, "argv", ["", "--out", str(tmp_path), "--candidates", "3"])
    agent_loop.main()
    assert [each for each in kinds_in(tmp_path) if each in ("baseline", "look", "nomination", "check")] == [
        *("baseline", "look", "nomination", "check")
    ]
    assert (tmp_path / "certificate.json").exists() and len(Study.open(tmp_path).releases()) == 1
    assert replay(tmp_path / "ledger.jsonl").checks == 1 and holds_no_test_label(tmp_path)


def test_the_search_with_scores_goes_on_to_the_refusal_and_ends_with_a_check(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(score_loop, "medagentrx", lambda *arguments: run(*arguments))
    monkeypatch.setattr(sys, "argv", ["", "--out", str(tmp_path), "--looks", "6"])
    score_loop.main()
    assert "Refused. DATA-004" in capsys.readouterr().out
    kinds = kinds_in(tmp_path)
    assert (kinds.count("look"), kinds[-3:]) == (6, ["refusal", "reservation", "check"])
    assert replay(tmp_path / "ledger.jsonl").checks == 1 and holds_no_test_label(tmp_path)
