"""A run on files leaves the ledger free, survives a kill, and can be spread over Dask's workers."""

import fcntl
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.models import ModelFailure, chunks
from medagentrx.models.failures import Interrupted
from medagentrx.models.file_runner import FileRunner
from medagentrx.models.made_up import is_made_up
from medagentrx.models.progress import progress
from medagentrx.models.work import ChunkCache, Scored, Work
from medagentrx.models.worker.contract import Declared
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.plan.model import ModelSpec
from medagentrx.store.running import runner_for
from medagentrx.tables.files import FileSpec
from tests.files.making import image_bytes
from tests.files.networks import brightness, images, noise
from tests.models.sandboxes import needs_sandbox

META = {"version": "2", "modification_id": "M1"}
ROWS = 120


def cases(folder, name, ids):
    """Images of noise, which are a little brighter for an event."""
    rng = np.random.default_rng(ids[0])
    y = rng.permutation(len(ids)) % 2
    for number, event in zip(ids, y, strict=True):
        pixels = rng.integers(0, 200, (16, 16)) + int(rng.integers(0, 35)) + 20 * event
        (folder / f"{number}.png").write_bytes(image_bytes(pixels.astype(np.uint8)))
    columns = {"row_id": [f"r{n}" for n in ids], "image": [f"{n}.png" for n in ids], "y_true": y}
    csv.write_csv(pa.table(columns), folder / name)
    return folder / name


@pytest.fixture
def folder(tmp_path):
    (data := tmp_path / "data").mkdir()
    table, out = cases(data, "cases.csv", range(ROWS)), tmp_path / "study"
    Study.create(table, out=out, files="image", current_model=brightness(), reuse="adjusted", margin=0.2)
    return out


def kinds(folder):
    return [json.loads(line)["kind"] for line in (folder / "ledger.jsonl").read_text().splitlines()]


def on_real_chunks(monkeypatch, act):
    """Call `act` with the rows of each chunk of real files, before it is scored."""
    score = FileRunner.score_chunk

    def watched(self, chunk):
        if not is_made_up(chunk.tables[0]):
            act(sum(map(len, chunk.tables)))
        return score(self, chunk)

    monkeypatch.setattr(FileRunner, "score_chunk", watched)


def test_the_ledger_is_free_while_files_are_scored_and_a_look_pays_once(folder, monkeypatch):
    seen = []

    def take_the_lock(_):
        with (folder / "ledger.jsonl.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        seen.append(kinds(folder)[-1])

    on_real_chunks(monkeypatch, take_the_lock)
    study, before = Study.open(folder), kinds(folder)
    assert study.submit(model=brightness(over=300), model_meta=META).looks_used == 1
    assert set(seen) == {"run"} and kinds(folder)[len(before) :] == ["run", "reservation", "look"]
    seen.clear()
    assert study.add_data(cases(folder.parent / "data", "new.csv", range(200, 260))).rows == 60
    assert set(seen) == {"look"} and not list(folder.glob("ledger.jsonl.cache/chunk-*"))
    assert replay(folder / "ledger.jsonl").looks == 1


def test_a_patient_who_is_erased_during_a_run_is_not_in_its_result(folder, monkeypatch):
    scored = []

    def erase_once(rows):
        scored.append(rows)
        if len(scored) == 1:
            Study.open(folder).erase_data(["r7"], reason="She asked.")

    on_real_chunks(monkeypatch, erase_once)
    study = Study.open(folder)
    assert study.submit(model=brightness(over=300), model_meta=META).looks_used == 1
    assert ROWS in scored and ROWS - 1 in scored and kinds(folder).count("run") == 1
    assert replay(folder / "ledger.jsonl").looks == 1


def test_a_request_whose_twin_has_used_its_payment_pays_again(folder, monkeypatch):
    twins, model = [], brightness(over=300)

    def twin_once(_):
        if not twins:
            twins.append(Study.open(folder))
            twins[0].submit(model=model, model_meta=META)

    on_real_chunks(monkeypatch, twin_once)
    assert Study.open(folder).submit(model=model, model_meta=META).looks_used == 2
    assert kinds(folder)[-3:] == ["run", "reservation", "look"]
    assert replay(folder / "ledger.jsonl").looks == 2


KILLED = """
import os, signal, sys
from medagentrx import Study
from medagentrx.models import chunks, work

chunks.MOST_ROWS, put, done = 20, work.ChunkCache.put, []

def then_die(self, name, scored):
    done.append(put(self, name, scored))
    return done[-1] if len(done) < 4 else os.kill(os.getpid(), signal.SIGKILL)

work.ChunkCache.put = then_die
Study.open(sys.argv[1]).submit(model=sys.argv[2], model_meta={"version": "2", "modification_id": "M1"})
"""


def test_a_killed_run_goes_on_where_it_stopped_without_a_second_look(folder, monkeypatch):
    (model := folder.parent / "v2.onnx").write_bytes(brightness(over=300).content)
    assert subprocess.run([sys.executable, "-c", KILLED, folder, model]).returncode == -signal.SIGKILL
    torn, *_ = kept = list(folder.glob("ledger.jsonl.cache/chunk-*"))
    assert len(kept) == 4 and kinds(folder)[-1] == "run"
    torn.write_bytes(torn.read_bytes()[:-9])
    monkeypatch.setattr(chunks, "MOST_ROWS", 20)
    on_real_chunks(monkeypatch, (scored := []).append)
    study = Study.open(folder)
    assert study.submit(model=model, model_meta=META).looks_used == 1
    again = ROWS // 4 + ROWS // 4  # among others, and alone
    assert sum(scored) == ROWS - 3 * 20 + again and not any(each.exists() for each in kept)
    assert replay(folder / "ledger.jsonl", rerun_models=True).models_rerun == 2


def test_a_chunk_that_another_secret_or_name_kept_is_passed_over(tmp_path):
    ours, scored = ChunkCache(tmp_path, b"ours"), Scored([np.array([0.1, 0.7])], Declared(["image"]), False)
    name, other = ours.name("chunk"), ours.name("another")
    ChunkCache(tmp_path, b"theirs").put(name, scored)
    assert ours.get(name) is None
    ours.put(name, scored)
    assert ours.get(name).scores[0].tolist() == [0.1, 0.7] and ours.get(name).declared == scored.declared
    (tmp_path / name).rename(tmp_path / other)
    assert ours.get(other) is None


def test_a_changed_file_stops_a_look_for_free_and_one_changed_during_the_run_is_no_verdict(
    folder, monkeypatch
):
    study, path = Study.open(folder), folder.parent / "data" / "5.png"
    before, content = kinds(folder), path.read_bytes()
    path.write_bytes(content + b" ")
    with pytest.raises(InputError, match="has changed since it was pinned"):
        study.submit(model=brightness(over=300), model_meta=META)
    assert kinds(folder) == before
    path.write_bytes(content)
    with monkeypatch.context() as patch:
        patch.setattr(chunks, "MOST_ROWS", 1)
        on_real_chunks(
            patch, lambda _: [each.write_bytes(each.read_bytes() + b" ") for each in (path, other)]
        )
        other, more = path.with_name("6.png"), path.with_name("6.png").read_bytes()
        with pytest.raises(InputError, match="has changed since it was pinned"):
            study.submit(model=brightness(over=300), model_meta=META)
    path.write_bytes(content), other.write_bytes(more)
    assert study.submit(model=brightness(over=300), model_meta=META).looks_used == 1


@needs_sandbox
def test_dasks_workers_give_the_same_scores_though_one_is_lost(tmp_path, monkeypatch):
    from distributed import LocalCluster

    table, pack, sent = images(tmp_path, noise(40, 6, 8)), chunks.packed, []

    def scores(model, scheduler=None):
        with runner_for(
            model, BINARY, ModelSpec(()), (), (), FileSpec(("image",)), Work(scheduler)
        ) as runner:
            return runner.scores(table)

    def lose_a_worker(*arguments):
        sent.append(None)
        if len(sent) == 6:
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
        return pack(*arguments)

    expected = scores(brightness())
    monkeypatch.setattr(chunks, "MOST_ROWS", 4)
    monkeypatch.setattr(chunks, "packed", lose_a_worker)
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        assert np.array_equal(scores(brightness(), address), expected)
        with pytest.raises(ModelFailure) as caught:
            scores(brightness("N,1,9,9"), address)
        assert len(sent) >= 10 and "does not fit" in caught.value.detail
    monkeypatch.setattr("medagentrx.models.cluster._SECONDS", 0.1)
    with pytest.raises(Interrupted, match="See that its scheduler runs"):
        scores(brightness(), address)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_on_a_terminal_alone(terminal, capsys, monkeypatch):
    monkeypatch.setattr("medagentrx.models.progress._QUIET_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress(1000) as advance:
        advance(256)
    assert ("256 of 1,000 rows" in capsys.readouterr().err) == terminal
