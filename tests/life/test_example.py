"""The example of three years on SUPPORT2."""

import json
import sys

from examples import three_years


def test_it_tells_the_whole_story_with_one_plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["three_years", "--out", str(tmp_path)])
    three_years.main()
    entries = [json.loads(line) for line in (tmp_path / "ledger.jsonl").read_text().splitlines()]
    kinds = [each["kind"] for each in entries]
    checks = [
        (each["request"]["model"]["version"], each["verdict"]) for each in entries if each["kind"] == "check"
    ]
    assert checks[:3] == [("v2", "UNDECIDED"), ("v2", "PENDING"), ("harmful", "FAILED")]
    assert checks[-1] == ("v3", "PENDING")
    assert [kinds.count(kind) for kind in ("addition", "approval", "rollback", "plan")] == [12, 2, 1, 0]
    assert kinds[: kinds.index("rollback")].count("addition") == three_years.BROKEN
    assert (entries[0]["recorded_at"][:4], entries[-1]["recorded_at"][:4]) == ("2023", "2026")
    assert "$ medagentrx ledger replay" in capsys.readouterr().out
    assert (tmp_path / "alarm.html").exists()
