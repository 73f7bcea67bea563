"""A stored study whose records were updated, retracted and erased, and the move to its format from format 1.

Never write it again: add a folder. Its data are synthetic, and its keys guard nothing.
"""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from medagentrx import InputError, Study
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from tests.records.test_erasure import Crash
from tests.records.ward import GOOD, patients
from tests.support import META, cohort

STORED = Path(__file__).parent


def test_it_replays_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "format-2", tmp_path / "study")
    replayed = replay(folder / "ledger.jsonl", receipts=(folder / "receipts.txt").read_text().split())
    assert (replayed.looks, replayed.checks, replayed.on_trust) == (1, 2, ())
    study = Study.open(folder)
    assert [(each.use, each.erased) for each in study.list_data()] == [
        ("looks", 1),
        ("checks", 1),
        ("checks", 0),
        ("retracted", 0),
        ("waits for outcomes", 0),
    ]
    assert study.update_data(patients(40, 3)[["row_id", "y_true"]]).filled == 40
    with pytest.raises(InputError, match="erased from this study"):
        study.add_data(patients(500, 0))
    assert study.submit(candidate=GOOD(patients(500, 0)), model_meta=META).looks_used == 2
    assert replay(folder / "ledger.jsonl").looks == 2


def test_a_kill_at_any_write_of_the_move_from_format_1_loses_nothing(tmp_path, monkeypatch, another_machine):
    old, real = (STORED / "years-1/ledger.jsonl").read_bytes(), os.fsync
    columns = {tuple(pd.read_parquet(path)) for path in (STORED / "years-1/ledger.jsonl.added").iterdir()}

    def add(folder):
        with suppress(InputError):  # the patients were added already
            Study.open(folder).add_data(cohort(50, 60, "n"), scored_by=0)

    for step in count():
        folder, calls = shutil.copytree(STORED / "years-1", tmp_path / str(step)), count()
        another_machine()

        def dying(descriptor, step=step, calls=calls):
            if next(calls) == step:
                raise Crash
            real(descriptor)

        with monkeypatch.context() as patched, suppress(Crash):
            patched.setattr(os, "fsync", dying)
            add(folder)
            break
        add(folder)
        state = state_of(ledger := folder / "ledger.jsonl")
        assert ledger.read_bytes().startswith(old) and replay(ledger).checks == 3
        for batch in [*state.batches][:-1]:
            kept = pd.read_feather(folder / "ledger.jsonl.tables" / state.pins[batch].version.table)
            assert {(*kept,)} == {tuple(n for n in each if not n.startswith("y_")) for each in columns}
        assert sum(each.rows for each in state.batches.values()) == 950
    assert step > 10 and not [*(folder / "ledger.jsonl.added").iterdir()]
