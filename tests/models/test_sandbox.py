"""Careless models in the real sandbox. Each meets only files and a listener that its test has set up."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from medagentrx import InputError
from medagentrx.models import (
    Input,
    Limits,
    ModelFailure,
    UnapprovedInputs,
    installation,
    limits,
    made_up_rows,
    run,
    sandbox,
)
from medagentrx.outcomes.tasks.binary import BINARY
from tests.models.examples import program
from tests.models.sandboxes import all_end, needs_sandbox

ROWS = made_up_rows([Input("age")], 2)
FINE = r'printf "y_score\n0.25\n0.5\n" > "$2"'


def failure(tmp_path, code, allowed=None, rows=ROWS, **options):
    with pytest.raises(ModelFailure) as caught:
        run(program(tmp_path / "model", code), [rows], BINARY, allowed or Limits(), **options)
    return caught.value


def printed(tmp_path, code, **options):
    return failure(tmp_path, f"{code}\nexit 1", **options).detail


@needs_sandbox
def test_a_model_sees_no_study_no_home_no_checkout_and_no_environment(tmp_path, monkeypatch):
    study, home = tmp_path / "study", tmp_path / "home"
    for folder in (study, home):
        folder.mkdir()
        (folder / "labels.csv").write_text("the labels")
    monkeypatch.chdir(study)
    monkeypatch.syspath_prepend(study)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MEDAGENTRX_TOKEN", "a secret")
    paths = [study / "labels.csv", home / "labels.csv", Path(__file__), Path("labels.csv")]
    code = "".join(f"cat '{path}'\n" for path in paths)
    said = printed(tmp_path, f"{code}env\ntest -e /proc/{os.getpid()}/status || echo alone")
    assert said.count("No such file") == len(paths) and "the labels" not in said
    assert "HOME=/tmp\n" in said and "a secret" not in said and "alone" in said


@needs_sandbox
def test_a_study_among_the_libraries_is_hidden_and_libraries_in_a_study_are_not(tmp_path, monkeypatch):
    outer = tmp_path / "site-packages"
    inner, key = outer / "study/.venv/site-packages", outer / "signing.key"
    inner.mkdir(parents=True)
    files = {
        outer / "a": "outer library",
        inner / "b": "inner library",
        outer / "study/c": "labels",
        key: "PEM",
    }
    for path, text in files.items():
        path.write_text(f"[{text}]")
    (tmp_path / "link").symlink_to(outer / "study")
    monkeypatch.setattr(sys, "path", [*sys.path, str(outer), str(inner)])
    said = printed(tmp_path, f"cat {' '.join(map(str, files))}", hidden=[tmp_path / "link", key])
    assert [text for text in files.values() if f"[{text}]" in said] == ["outer library", "inner library"]
    with pytest.raises(InputError, match="folder of its own"):
        sandbox.start(str(outer))


@needs_sandbox
def test_a_model_cannot_reach_a_listener(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()}, 2)"
        assert "ConnectionRefusedError" in printed(tmp_path, f'python3 -c "{connect}"')
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        subprocess.run([sys.executable, "-c", connect], check=True)  # as it can from outside


@needs_sandbox
def test_a_model_writes_only_to_a_scratch_space_of_fixed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SCRATCH_BYTES", 4 << 20)
    library = tmp_path / "site-packages"
    library.mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path, str(library)])
    code = f"for each in /tmp /dev/shm / /dev {library}; do head -c 8000000 /dev/zero > $each/big; done"
    said = printed(tmp_path, code)
    assert (said.count("No space left"), said.count("Read-only file system")) == (2, 3)
    assert not list(library.iterdir())


@needs_sandbox
def test_a_model_remembers_nothing_from_one_batch_to_the_next(tmp_path):
    notes = "note /tmp/note /dev/shm/note"
    model = program(tmp_path, f"for each in {notes}; do test -e $each && exit 1; touch $each; done\n{FINE}")
    assert [each.tolist() for each in run(model, [ROWS, ROWS], BINARY)] == [[0.25, 0.5]] * 2


def sleepers(seconds):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


@needs_sandbox
def test_nothing_outlives_a_run_whether_it_ends_or_hangs(tmp_path):
    seconds = f"90.{os.getpid()}"
    leave = f"setsid sleep {seconds} &\nsleep 0.1"
    assert len(run(program(tmp_path / "a", f"{leave}\n{FINE}"), [ROWS], BINARY)) == 1
    assert all_end(sleepers(seconds))
    began = time.monotonic()
    failed = failure(tmp_path, f"{leave}\nsleep {seconds}", Limits(seconds=2))
    assert (failed.kind, failed.detail) == ("timeout", "The model took over 2 seconds.")
    assert time.monotonic() - began < 10 and all_end(sleepers(seconds))


@needs_sandbox
def test_a_model_ends_when_the_guard_is_killed(tmp_path):
    seconds = f"91.{os.getpid()}"
    program(tmp_path, f"sleep {seconds}")
    script = (
        "import sys; from medagentrx.models import *; from medagentrx.outcomes.tasks.binary import BINARY\n"
        "run(Model.of(sys.argv[1]), [made_up_rows([Input('age')], 3)], BINARY)"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as guard:
        while guard.poll() is None and not sleepers(seconds):
            time.sleep(0.1)
        family = psutil.Process(guard.pid).children(recursive=True)
        guard.kill()
    assert family and all_end(family)


HOLD = "python3 -c 'import time; held = b\"x\" * (150 << 20); time.sleep(30)' &\n"
FAILURES = {
    "crashes": (
        "echo 'no licence' >&2; kill -SEGV $$",
        "crash",
        "no licence\n`predict` was ended by SIGSEGV",
    ),
    "gives NaN": (r'printf "y_score\n0.5\nNaN\n" > "$2"', "output", "data row 2"),
    "gives too few": (r'printf "y_score\n0.5\n" > "$2"', "output", "1 rows for 2"),
    "gives nothing": ("true", "output", "wrote no scores"),
    "gives too much": ('head -c 2000000 /dev/zero > "$2"', "output", "over the limit of 1 MiB"),
    "prints for ever": ("yes", "output", "printed over 64 MiB"),
    "grows in several processes": (f"{HOLD * 3}wait", "memory", "over 400 MiB"),
    "starts too many": ("for i in $(seq 40); do sleep 30 & done; wait", "crash", "over 20 processes"),
}


@needs_sandbox
@pytest.mark.parametrize(("code", "kind", "words"), FAILURES.values(), ids=FAILURES)
def test_each_failure_has_its_kind_and_its_cause(tmp_path, monkeypatch, code, kind, words):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "PROCESSES", 20)
    failed = failure(tmp_path, code, Limits(memory=400 << 20))
    assert failed.kind == kind and words in failed.detail


@needs_sandbox
def test_an_error_names_an_unapproved_input_only_on_made_up_rows(tmp_path):
    code = """echo "KeyError: \\"['dnr'] not in index\\""; exit 1"""
    with pytest.raises(UnapprovedInputs, match="dnr"):
        run(program(tmp_path / "a", code), [ROWS], BINARY)
    assert "dnr" not in str(failure(tmp_path, code, rows=ROWS.replace_schema_metadata()))


def test_without_a_working_bubblewrap_nothing_runs(tmp_path, monkeypatch):
    model = program(tmp_path / "model", f"touch {tmp_path}/ran")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"not installed.*apt-get install bubblewrap"):
        run(model, [ROWS], BINARY)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(InputError, match=r"does not work here \(bwrap: No permissions"):
        run(model, [ROWS], BINARY)
    assert not (tmp_path / "ran").exists()


def test_no_prefix_is_shown_whole():
    assert not {Path(sys.prefix), Path(sys.base_prefix), Path.cwd()} & set(installation.python_parts())
