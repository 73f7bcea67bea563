import subprocess
import sys

import pytest

from medagentrx.cli.demo.scenarios import sham_comparisons
from medagentrx.cli.demo.stage import DemoStage, Unexpected
from medagentrx.honest import battery

WITHOUT_EXTRAS = """
import sys
sys.modules.update(sklearn=None, joblib=None)
from medagentrx import cli
sys.exit(cli.run(["demo", "--scenario", "sham-comparisons", "--seed", "7"]))
"""


def test_it_plays_without_scikit_learn():
    ran = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.count("[ok]")) == (0, 7), ran.stdout + ran.stderr


def test_it_stops_if_a_rival_has_real_skill(tmp_path, monkeypatch):
    monkeypatch.setattr(battery, "junk", lambda study, count: [battery.linear_fit])
    with pytest.raises(Unexpected, match="Only the genuine"):
        sham_comparisons.play(DemoStage(tmp_path, print))
