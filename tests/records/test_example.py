"""The example of two years of changing records, on SUPPORT2."""

import json
import subprocess
import sys

from examples import changing_records
from tests.records.ward import BAD, Ward, hurting, traces
from tests.test_docs import DOCS, in_this_process
from tools.walkthrough import blocks, follow


def test_it_tells_the_whole_story_and_replays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["changing_records", "--out", str(tmp_path)])
    changing_records.main()
    entries = [json.loads(line) for line in (tmp_path / "ledger.jsonl").read_text().splitlines()]
    kinds, printed = [each["kind"] for each in entries], capsys.readouterr()
    counts = [kinds.count(kind) for kind in ("addition", "update", "retraction", "erasure", "approval")]
    assert counts == [9, 9, 1, 1, 2]
    corrected = [sum(part["corrected"] for part in each["parts"]) for each in entries if "parts" in each]
    assert [each for each in corrected if each] == [15]
    assert "(q2.csv) is unlike the study's rows" in printed.err
    assert "$ medagentrx ledger replay" in printed.out
    dossier = next((tmp_path / "dossier").glob("*.html")).read_text()
    for change in ("15 outcomes corrected", "a batch retracted", "1 row erased", "creat_serum"):
        assert change in dossier
    erased = printed.out.partition("data erase ")[2].split()[0]
    assert all(each.endswith(".csv") for each in traces(tmp_path, erased))  # the hospital's own exports


def test_the_guide_runs_as_written(tmp_path, monkeypatch):
    ward = Ward(tmp_path / "study")
    monkeypatch.chdir(ward.folder)
    table = ward.arrivals()
    table.assign(y_true=None).rename(columns={"creatinine": "creat_serum"}).to_csv("q2.csv", index=False)
    table[["row_id", "y_true"]].to_csv("outcomes.csv", index=False)
    hurting(ward.sealed, BAD, 5).to_csv("audit.csv", index=False)
    follow(DOCS / "guides/custodian/changing-records.md", in_this_process, {})
    kinds = [each["kind"] for each in ward.entries()]
    assert kinds[-5:] == ["addition", "update", "update", "retraction", "erasure"]
    script = dict(blocks(DOCS / "reference/ledger.md"))["python"]
    assert subprocess.run([sys.executable, "-c", script, ward.ledger], check=False).returncode == 0
