"""Sets and batches of a few rows, as real evidence."""

import numpy as np
import pyarrow as pa

from medagentrx.protocol import changes
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from tests.protocol.books import Books
from tests.protocol.journal import Journal, folded


class Parts(Journal):
    """No set is pinned yet, and the plan has no sealed one."""

    def __init__(self, **plan):
        Books.__init__(self, **{"max_updates": 9} | plan)
        self.state, self.evidence = folded([self.state.adoption]), Evidence({}.__getitem__)

    def column(self, values):
        values = list(values)
        is_text = isinstance(values[0], str)
        return self.evidence.add_column(
            pa.array(values, pa.large_string()) if is_text else np.array(values, float)
        )

    def ref(self, name, ids, y, complete=True, **keys):
        outcomes = changes.first_outcomes(self.plan.outcome, np.array([*y], float), complete=complete)
        version = outcomes.stored(self.evidence, self.column(ids), None)
        return SetRef(name, {key: self.column(values) for key, values in keys.items()}, version=version)

    def scores(self, values, release=None):
        return ScoresRef(self.column(values), release=release)

    def cohort_of(self, ref):
        return Loader(self.plan).cohort(self.evidence, ref)

    def lock(self, *arguments, previous=None, **more):
        """Pin a set, with no question asked."""
        ref = self.ref(*arguments, **more)
        self.pin(Inputs(ref, None if previous is None else self.scores(previous)))
        return ref
