"""Where a candidate's scores come from."""

from collections.abc import Mapping
from functools import cached_property
from typing import Protocol

from medagentrx.criteria.protocol import Needs
from medagentrx.custody.sets import LoadedSet
from medagentrx.inputs import roles
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.references import ScoresRef
from medagentrx.tables.reader import Source
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import Table


class ScoreSource(Protocol):
    """Whatever can give a candidate's scores for the rows of a set, as evidence."""

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """The candidate's scores, in the order of the set's rows."""

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """The scores of the refits that the plan's validators read, by name."""


class ScoreTable:
    """Scores that the caller worked out and handed in. The table is opened when it is first needed."""

    def __init__(self, source: Source, schema: Schema, evidence: Evidence) -> None:
        self._source, self._schema, self._evidence = source, schema, evidence

    @cached_property
    def table(self) -> Table:
        """The caller's table."""
        return self._schema.open(self._source, "candidate", labels=False)

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """The table's scores for the set's rows."""
        return roles.read_scores(self.table, loaded.aligner.rows_in(self.table), loaded.task, self._evidence)

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """The table's further score columns for the set's rows."""
        if not needs.controls:
            return {}
        rows = loaded.aligner.rows_in(self.table)
        return roles.read_controls(self.table, rows, loaded.task, needs, self._evidence)
