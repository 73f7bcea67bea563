"""The columns that are no id, label, score or weight: which a model may read, and which are withheld."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from medagentrx.criteria.gain import Additions
from medagentrx.custody.setup import notes
from medagentrx.custody.setup.choices import USUAL_MAX_GAIN, Ask, Choices
from medagentrx.custody.setup.column_types import Typed, typed
from medagentrx.custody.setup.grouping import Grouping
from medagentrx.custody.setup.leaks import GIVES_AWAY, strength
from medagentrx.custody.setup.naming import confirm_no_censoring, is_follow_up, is_status
from medagentrx.data.cohort import Cohort, Rows, Scores
from medagentrx.data.task import Task, rows_of
from medagentrx.errors import InputError
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables.columns import Column
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import Table
from medagentrx.tables.types import ColumnType
from medagentrx.tables.values import is_readable

_SHARE_OF_MAX_GAIN, _SES = 0.8, 3
"""A column is withheld somewhat below `max_gain`, as half a cohort measures it, but not for chance alone."""
_AN_ID = re.compile(r"(?i:(.*[ ._-])?id|mrn|pid|u?subjid|patientid)")


class Others:
    """`taken` are the headers of the ids, labels, scores and weights, and `order` puts rows in id order."""

    def __init__(
        self, table: Table, task: Task, choices: Choices, grouping: Grouping, taken: set[str], order: Ints
    ) -> None:
        self._table, self._choices, self._order, self._taken = table, choices, order, taken
        columns = choices.columns
        self._subgroups, self._dropped = self._headers(grouping.strata), self._headers(columns.drop)
        # One that `init` chose keeps the type that a model would be given without that.
        self._named_subgroups = self._headers(columns.subgroups)
        self._inputs, self._current = self._headers(columns.inputs), self._headers(columns.current_inputs)
        self._kept = self._headers(columns.keep) | self._inputs
        self._given = {
            header: columns.types[name] for header, name in self._headers(tuple(columns.types)).items()
        }
        headers = (table.header(name) for name in table.columns if not task.owns(name))
        self._free = [header for header in dict.fromkeys(headers) if header not in taken]
        # The usual limit is one of AUROC. In R squared, one honest predictor often adds far more.
        asked = choices.max_gain or choices.current_model or columns.inputs
        self._holds_gains = bool(asked) or "auroc" in task.metrics
        self._typed: dict[str, Typed] = {}
        self.stored: dict[str, pa.Array] = {}
        self.types: dict[str, ColumnType] = {}
        self.shared: list[str] = []
        self.suspect = False
        """Whether any column, shared or not, looks as if it had been recorded after the outcome."""

    def _headers(self, names: tuple[str, ...]) -> dict[str, str]:
        for name in names:
            if name not in self._table:
                self._table.column(name)
        return {self._table.header(name): name for name in names}

    def _name(self, header: str) -> str:
        """A model knows its inputs by the names that the custodian typed."""
        return (self._subgroups | self._current | self._inputs).get(header, header)

    def _column(self, name: str) -> Typed:
        if (header := self._table.header(name)) not in self._typed:
            subgroup = header in self._named_subgroups
            self._typed[header] = typed(self._table, name, self._given.get(header), subgroup=subgroup)
        return self._typed[header]

    def values(self, name: str) -> Column:
        """A column as a model would be given it, in id order."""
        return self._column(name).values.take(self._order)

    def offered(self) -> tuple[str, ...]:
        """The inputs of a model for which the custodian has named none, before any is withheld."""
        usable = (h for h in self._free if h not in self._dropped and is_readable(self._table, h))
        return tuple(self._name(header) for header in usable if not _AN_ID.fullmatch(header))

    def inputs(self) -> tuple[str, ...]:
        """The columns that a submitted model is given. Call `sort` first."""
        return tuple(self._inputs.values()) or tuple(name for name in self.offered() if name in self.shared)

    def sort(self, cohort: Cohort, scores: Floats, rows: Ints, ask: Ask) -> Iterator[str]:
        """Type each column, and share or withhold it. It reads the labels of `rows` alone."""
        weights = None if cohort.weights is None else cohort.weights[rows]
        seen = Cohort(Rows(cohort.rows.ids.take(rows)), rows_of(cohort.y, rows), cohort.task, None, weights)
        additions = Additions(seen, Scores(rows_of(scores, rows)))
        needed = self._subgroups | self._inputs | self._current
        for header in dict.fromkeys((*self._free, *needed)):
            name, free = self._name(header), header in self._free
            if header not in needed and not is_readable(self._table, name):
                yield f"Passed over `{name}`: it stands twice, or has no plain value in each row."
                continue
            if header in self._dropped and header not in needed:
                self.suspect = self.suspect or (self._holds_gains and self._is_suspect(name, rows, additions))
                continue
            values = self.values(name).take(rows)
            leak = self._gives_away(name, values, seen, ask) if free else None
            why = leak or (self._gain(values, additions) if free else None)
            if why and not leak and not self._holds_gains:
                yield f"WARNING: `{name}` is shared, though {why}. `--max-gain` would withhold it."
                why = None
            self.suspect |= why is not None and self._holds_gains
            if why and header in self._kept:
                yield f"WARNING: `{name}` is shared as you asked, though {why}."
            elif why:
                yield (
                    f"Withheld `{name}`: {why}. "
                    f"`{'--inputs' if self._choices.current_model else '--keep'}` shares it."
                )
            wanted = header in self._inputs or (free and not self._inputs)
            if wanted and header not in self._dropped and (not why or header in self._kept):
                self.shared.append(name)
            # A column with a large gain stays locked, so that a report can say if a candidate's goes with it.
            if not leak or header in needed or header in self._kept:
                yield from self._lock(name, header)
        yield from notes.on_types(self.types)

    def _lock(self, name: str, header: str) -> Iterator[str]:
        column = self._column(name)
        yield from column.notes
        self.stored[name] = column.stored.take(self._order)
        self.types |= {name: column.kind} if column.kind and header not in self._taken else {}
        if header in self._subgroups:
            levels = Schema({name: column.kind} if column.kind else {}).levels(self._table, name)
            yield from notes.on_levels(self._table, name, levels, column.kind)

    def _is_suspect(self, name: str, rows: Ints, additions: Additions) -> bool:
        """For a column that is dropped, and so need not be readable."""
        try:
            return self._gain(self.values(name).take(rows), additions) is not None
        except InputError:
            return False

    def _gives_away(self, name: str, values: Column, cohort: Cohort, ask: Ask) -> str | None:
        found, events = strength(values, cohort), cohort.task.events(cohort.y)
        if events is not None and is_follow_up(name) and isinstance(values, np.ndarray):
            # A time that all but gives the label away is more likely what the label was worked out from.
            doubtful = found <= GIVES_AWAY or is_status(self._table.header("y_true"))
            if doubtful and not (self._choices.task_given or self._table.header(name) in self._kept):
                confirm_no_censoring(self._table, name, ask)
            return (
                "it is named as a follow-up time is, which calls for `--task survival` if any were censored"
            )
        return f"alone it foretells the label ({found:.2f})" if found > GIVES_AWAY else None

    def _gain(self, values: Column, additions: Additions) -> str | None:
        with np.errstate(all="ignore"):
            gain, most = additions.of(values), self._choices.max_gain or USUAL_MAX_GAIN
        if gain.size > max(_SHARE_OF_MAX_GAIN * most, _SES * gain.se):
            return f"alone it adds {gain.size:.3f} to the current model, as a value recorded too late would"
        return None
