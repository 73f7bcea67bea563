"""ONNX's worker in the sandbox, and what is said on a machine that cannot make one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from medagentrx.models import Runner, run, sandbox, sandbox_faults, standby
from medagentrx.outcomes.tasks.regression import REGRESSION
from tests.models.examples import NUMBERS, assert_same
from tests.models.sandboxes import needs_sandbox
from tests.models.test_onnx import AGE, ROWS


def worker_of(runner):
    return Path("/proc", str(psutil.Process(runner._child._process.pid).children(recursive=True)[-1].pid))


@needs_sandbox
def test_an_onnx_model_has_no_network_no_study_and_nowhere_to_write(tmp_path, monkeypatch):
    (study := tmp_path / "site-packages/study").mkdir(parents=True)
    (study / "labels.csv").write_text("the labels")
    monkeypatch.setattr(sys, "path", [*sys.path, str(study.parent)])
    for hidden in ([], [study]):  # the worker that waits after the first must not serve the second
        with Runner(AGE, REGRESSION, hidden=hidden) as runner:
            assert_same(runner.scores(ROWS), NUMBERS["age"])
            worker = worker_of(runner)
            assert (worker / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
            assert not Path(f"{worker}/root{__file__}").exists()
            assert Path(f"{worker}/root{study}/labels.csv").exists() == (not hidden)
            assert all(os.statvfs(f"{worker}/root{each}").f_flag & os.ST_RDONLY for each in ("/", "/dev/shm"))
    standby.close_all()


@needs_sandbox
def test_a_worker_outlives_the_thread_that_first_asked_for_it():
    standby.close_all()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, AGE, [ROWS], REGRESSION).result()
    waiting = list(standby._idle["onnx"])
    assert_same(run(AGE, [ROWS], REGRESSION)[0], NUMBERS["age"])
    assert standby._idle["onnx"] == waiting


@needs_sandbox
@pytest.mark.parametrize(
    ("container", "words"),
    [
        (["--disable-userns"], "user namespaces"),
        (["--ro-bind", os.devnull, "/proc/uptime"], "Parts of /proc are masked"),
        (["--ro-bind", "/proc/sys", "/proc/sys"], "Parts of /proc are masked"),
    ],
    ids=["no user namespaces", "masked", "read-only"],
)
def test_in_a_container_that_allows_no_sandbox_the_real_cause_is_named(container, words):
    around = [sandbox.require_sandbox(), "--unshare-user", "--unshare-pid", "--uid", "1000"]
    around += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *container]
    script = "from medagentrx.models.sandbox import require_sandbox; require_sandbox()"
    said = subprocess.run([*around, sys.executable, "-c", script], capture_output=True, text=True).stderr
    remedy = said.rpartition("). ")[2]
    assert words in remedy and "--security-opt" in remedy and "0.8" not in remedy, said


@pytest.mark.parametrize(
    ("setting", "value", "printed"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "setting up uid map: Permission denied"),
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "loopback: Failed RTM_NEWADDR"),
        ("kernel/unprivileged_userns_clone", 0, "No permissions to create a new namespace"),
        ("user/max_user_namespaces", 0, "Creating new namespace failed: nesting depth or /proc/sys/user"),
    ],
)
def test_a_setting_that_turns_namespaces_off_is_named(tmp_path, monkeypatch, setting, value, printed):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(f"{value}\n")
    monkeypatch.setattr(sandbox_faults, "_KERNEL", tmp_path)
    assert f"sysctl -w {setting.replace('/', '.')}=" in sandbox_faults.explained(f"bwrap: {printed}")
    assert "0.8" in sandbox_faults.explained("bwrap: Unknown option --disable-userns")
