"""The example of two years of changing records, on SUPPORT2."""

import json
import sys

from examples import changing_records
from tests.records.ward import traces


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
    for change in ("15 outcomes corrected", "a batch retracted", "1 erased", "creat_serum"):
        assert change in dossier
    erased = printed.out.partition("data erase ")[2].split()[0]
    assert all(each.endswith(".csv") for each in traces(tmp_path, erased))  # the hospital's own exports
