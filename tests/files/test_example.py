"""The example of a segmentation study."""

import json
import sys

from examples import segment_images


def test_a_worse_model_fails_and_the_agents_best_is_verified(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["segment_images", "--out", str(tmp_path)])
    segment_images.main()
    assert "Verified: filter-" in capsys.readouterr().out
    assert json.loads((tmp_path / "failed/report.json").read_text())["verdict"] == "FAILED"
