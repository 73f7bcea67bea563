"""A study's store with no ledger file. Its state is set by hand, and its models are functions."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd

from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.plan.model import SetSpec
from medagentrx.protocol.changes import first_outcomes
from medagentrx.protocol.evidence.pieces import unpack
from medagentrx.protocol.evidence.references import Inputs, ScoresRef
from medagentrx.protocol.evidence.roles import fingerprint, outcomes_of
from medagentrx.protocol.records import Addition, Pin
from medagentrx.protocol.tallies import Update
from medagentrx.store import names
from medagentrx.store.scores import Store
from medagentrx.store.sets import Sources
from medagentrx.tables.reader import read_table
from tests.protocol.books import TODAY, Books, plan
from tests.protocol.journal import folded

ROWS, NOTHING = 24, Needs()


def rows(prefix="a", **more):
    """In reverse order of their ids."""
    numbers = np.arange(ROWS)
    columns = {"row_id": [f"{prefix}{n:02}" for n in numbers], "y_true": numbers % 2, "x": numbers / 100}
    return pd.DataFrame(columns | more)[::-1].reset_index(drop=True)


def scored(table, shift, labels=False):
    """The model of that `shift` gives the first row just that."""
    return table[[*table] if labels else ["row_id"]].assign(y_score=table["x"] + shift)


def name_of(table, task=None):
    return fingerprint(read_table(table, "table"), task or plan().outcome)


class Shelf:
    def __init__(self, folder, table=None, **changes):
        self.folder, self.table, self.kept = folder, rows() if table is None else table, {}
        self.name = name_of(self.table, changes.get("outcome"))
        self.changes = {"locked_test_set": SetSpec(self.name, 20)} | changes
        self.state = folded([Books().state.adoption])

    def store(self, ledger=None, **sources):
        """A new process's, which knows only what has been pinned."""
        rules = replace(Rules.of(plan()), plan=plan(**self.changes))
        self.last = Store(rules, Sources(folder=self.folder, **sources), self.kept.__getitem__, ledger)
        return self.last

    def loaded(self, needs=NOTHING, name="locked set", **sources):
        return self.store(**sources).loaded(self.state, name, needs)

    def keep(self, *digests):
        self.kept |= {digest: self.last.evidence(digest) for digest in digests}

    def pin(self, inputs, record=None):
        self.keep(*inputs.digests())
        if table := inputs.test_set.version and inputs.test_set.version.table:
            (folder := names.tables(self.last.ledger_path)).mkdir(exist_ok=True)
            if data := self.last.evidence.in_memory(table):
                (folder / table).write_bytes(data)
        self.state.enter(record or Pin(inputs))
        return inputs

    def baseline(self, needs=NOTHING, name="locked set", **sources):
        loaded = self.loaded(needs, name, **sources)
        return self.last.baseline(self.state, loaded)

    def lock(self, needs=NOTHING, **sources):
        """The first model has a shift of 0.1."""
        given = {"test_set": self.table, "previous": scored(self.table, 0.1)} | sources
        return self.pin(self.baseline(needs, **given))

    def add(self, table, needs=NOTHING, **more):
        """A batch with no scores."""
        store, opened = self.store(), read_table(table, "batch")
        ids, order, y, _ = outcomes_of(opened, store.task())
        records = ids, order, first_outcomes(store.task(), y[order])
        inputs = Inputs(
            store.read_table(self.state, name := name_of(table, store.task()), opened, records, needs)
        )
        self.pin(
            inputs, Addition(inputs, **{"sealed": True} | more, date=TODAY, rows=ROWS, events=1, arrival="")
        )
        return name

    def note(self, part, release, shift):
        """The ledger has that release's scores on a part."""
        self.keep(digest := self.store().evidence.add_column(np.arange(ROWS) / 100 + shift))
        self.state.pins[part].note(ScoresRef(digest), release, self.state.ref_of(part))
        return digest

    def release(self, shift, part=None, **more):
        digest = self.note(part or self.name, release := len(self.state.updates) + 1, shift)
        self.state.updates.append(Update(f"v{release}", TODAY, "", None, digest, 1, **more))
        self.state.in_service = release
        return digest

    def values(self, digest):
        return unpack(self.last.evidence(digest)).tolist()

    def shift(self, scores):
        """Which model gave them, and which release they are said to be."""
        return scores and (round(self.values(scores.scores)[0], 3), scores.release)

    def ledger(self):
        return mock.Mock(path=self.folder / names.LEDGER, private=("key",), secret=lambda _: b"s", sign=bytes)
