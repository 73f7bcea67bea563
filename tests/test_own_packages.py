"""A process that a test starts must import this checkout's folders, whatever else is installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("module", ["tests.support", "benchmarks.power", "examples.agent_loop"])
def test_an_installed_package_of_the_same_name_does_not_hide_ours(tmp_path, module):
    stranger = tmp_path / module.partition(".")[0]
    stranger.mkdir()
    (stranger / "__init__.py").touch()
    script = f"from importlib.util import find_spec; print(find_spec({module!r}).origin)"
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}"}
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert ran.stdout.strip() == f"{ROOT.joinpath(*module.split('.'))}.py", ran.stderr
