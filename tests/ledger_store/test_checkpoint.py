"""The checkpoint saves a new process time, and changes nothing else."""

import os
import pickle
import shutil
from unittest import mock

import pytest

from ledger_store import VerificationError, writer
from medagentrx import Study
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard
from medagentrx.protocol.state import LedgerState
from medagentrx.store import checkpoints
from medagentrx.store.ledger import Ledger
from tests.life.years import GOOD, Hospital, model
from tests.support import META


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Its checkpoint holds a release, a rollback, an undecided check and more. One look comes after it."""
    folder = tmp_path_factory.mktemp("original")
    site = Hospital(folder / "now", performance={"accrual": {"max_events": 600}})
    site.add(50)
    shutil.copytree(site.folder, folder / "earlier")
    assert site.check(GOOD, request_id="a")
    Study.open(site.plan).roll_back(by="Lead", reason="Why not.")
    site.add(50)
    Study.open(site.plan).monitor()
    assert site.check(model(0.8), "3").verdict == "UNDECIDED"
    Guard(site.plan).submit(GOOD(site.table), META, ask="better")
    with mock.patch.object(writer, "CHECKPOINT_AFTER", 1):
        Guard(site.plan).submit(GOOD(site.table), META)
    return site


@pytest.fixture
def ledger(original, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "copy") / "ledger.jsonl"


def opened(ledger):
    """The state that a new process finds, and how many entries it reads for that."""
    with (
        mock.patch.object(LedgerState, "apply", autospec=True, side_effect=LedgerState.apply) as apply,
        Ledger(ledger).peek() as state,
    ):
        return state, apply.call_count


def checkpoint(ledger):
    return ledger.with_name("ledger.jsonl.checkpoint")


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


def test_it_gives_the_state_that_every_entry_gives(original, ledger):
    quick, read = opened(ledger)
    assert (read, checkpoint(ledger).stat().st_mode & 0o777) == (2, 0o600)
    checkpoint(ledger).unlink()
    assert opened(ledger) == (quick, len(original.entries()))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda ledger: flip(checkpoint(ledger), 0),
        lambda ledger: flip(checkpoint(ledger), -9),
        lambda ledger: checkpoint(ledger).write_bytes(b""),
        lambda ledger: (checkpoint(ledger).unlink(), checkpoint(ledger).mkdir()),
        lambda ledger: ledger.write_bytes(ledger.read_bytes().replace(b"\n", b"\r\n")),
    ],
)
def test_one_that_does_not_fit_is_passed_over(original, ledger, spoil):
    quick = opened(ledger)[0]
    spoil(ledger)
    with mock.patch.object(writer, "CHECKPOINT_AFTER", 1):
        assert opened(ledger) == (quick, len(original.entries()))
    assert opened(ledger)[1] == (len(original.entries()) if checkpoint(ledger).is_dir() else 0)
    assert replay(ledger).checks == 2


def test_nor_is_that_of_other_code_used(original, ledger):
    with mock.patch.object(checkpoints, "_version", lambda: b"x" * 32):
        assert opened(ledger)[1] == len(original.entries())


def test_a_changed_entry_before_it_stops_the_guard_and_no_running_guard_blesses_one(original, ledger):
    running = Ledger(ledger)
    with running.peek():
        flip(ledger, ledger.read_bytes().index(b"Why not"))
    for _ in range(2):
        with pytest.raises(VerificationError, match="was edited"):
            opened(ledger)
        with mock.patch.object(writer, "CHECKPOINT_AFTER", 1), running.peek():
            pass


def test_a_ledger_that_is_put_back_beside_it_stops_the_guard_even_once_it_has_grown_again(original, ledger):
    kept = checkpoint(ledger).read_bytes()
    for name in ("ledger.jsonl", "ledger.jsonl.head"):
        shutil.copy(original.folder.with_name("earlier") / name, ledger.with_name(name))
    with pytest.raises(VerificationError, match="was rolled back"):
        opened(ledger)
    checkpoint(ledger).unlink()
    guard = Guard(ledger.with_name("change-plan.yaml"))
    for _ in range(8):
        guard.submit(GOOD(original.table), META)
    checkpoint(ledger).write_bytes(kept)
    with pytest.raises(VerificationError, match="is not the one that"):
        opened(ledger)


def test_even_the_keys_holder_cannot_make_it_run_code(tmp_path):
    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert checkpoints.StateCodec().loads(checkpoints._version() + pickle.dumps(Command())) is None
    assert not (tmp_path / "ran").exists()
