"""The columns that are no id, label, score or weight: which a model may read, and which are withheld."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from medagentrx.criteria.gain import Additions
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import Task, rows_of
from medagentrx.outcomes.texts import TextTask
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.study.init import notes
from medagentrx.study.init.choices import USUAL_MAX_GAIN, Ask, Choices
from medagentrx.study.init.column_types import Typed, typed
from medagentrx.study.init.grader import repeats_the_reference
from medagentrx.study.init.grouping import Grouping
from medagentrx.study.init.groups import is_hospital_number
from medagentrx.study.init.identifiers import singles_out
from medagentrx.study.init.leaks import GIVES_AWAY, filled_for, gives_follow_up, is_about_a_death, strength
from medagentrx.study.init.naming import confirm_no_censoring, is_follow_up, is_status
from medagentrx.tables import doubts
from medagentrx.tables.columns import Column, levels_of
from medagentrx.tables.headers import is_named_as_an_id
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import Table
from medagentrx.tables.types import ColumnType, as_numbers, type_of
from medagentrx.tables.values import ids_of, is_readable, written

_SHARE_OF_MAX_GAIN, _SES = 0.8, 3
"""A column is withheld somewhat below `max_gain`, as half a cohort measures it, but not for chance alone."""
_EITHER = "it may be a good predictor that the model lacks, or a value that was recorded too late"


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
        self._names = self._subgroups | self._current | self._inputs
        self._files = self._headers(columns.files)
        self._names |= self._files
        self._kept = self._headers(columns.keep) | self._inputs | self._files
        self._given = {
            header: columns.types[name] for header, name in self._headers(tuple(columns.types)).items()
        }
        headers = (table.header(name) for name in table.columns if not task.owns(name))
        self._free = dict.fromkeys(header for header in headers if header not in taken)
        # The usual limit is one of AUROC. In R squared, one honest predictor often adds far more.
        asked = choices.max_gain or choices.current_model or columns.inputs
        self._holds_gains = bool(asked) or "auroc" in task.metrics
        self._patients = ids_of(table, grouping.patients).take(order) if grouping.patients else None
        self._asks = choices.at_terminal
        self._typed: dict[str, Typed] = {}
        self._singles_out: dict[str, bool] = {}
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
        return self._names.get(header, header)

    def _column(self, name: str) -> Typed:
        if (header := self._table.header(name)) not in self._typed:
            subgroup = header in self._named_subgroups
            self._typed[header] = typed(self._table, name, self._given.get(header), subgroup=subgroup)
        return self._typed[header]

    def values(self, name: str) -> Column:
        """A column as a model would be given it, in id order. Raises `InputError` if that is in doubt."""
        if self._column(name).doubts:
            inputs = self._current or self._inputs or self._headers(self.offered())
            self._refuse_doubts([name, *inputs.values()])
        return self._read(name)

    def _read(self, name: str) -> Column:
        return self._column(name).values.take(self._order)

    def _refuse_doubts(self, names: Iterable[str]) -> None:
        doubts.refuse_any(self._table, [doubt for name in names for doubt in self._column(name).doubts])

    def names_a_person(self, name: str) -> bool:
        """By its name, or by its values. A group that is tested names none, whatever it is called."""
        if (header := self._table.header(name)) in self._files:  # no model sees a path
            return False
        named = is_named_as_an_id(header) or is_hospital_number(self._table, header)
        if named and header not in self._subgroups:
            return True
        if header not in self._singles_out:
            self._singles_out[header] = singles_out(self._read(name), self._patients)
        return self._singles_out[header]

    def offered(self) -> tuple[str, ...]:
        """The inputs of a model for which the custodian has named none, before any leak is withheld."""
        usable = (h for h in self._free if h not in self._dropped and is_readable(self._table, h))
        return tuple(self._name(h) for h in usable if h in self._kept or not self.names_a_person(h))

    def inputs(self) -> tuple[str, ...]:
        """The columns that a submitted model is given. Call `sort` first."""
        shared = set(self.shared)
        return tuple(self._inputs.values()) or tuple(name for name in self.offered() if name in shared)

    def sort(
        self, cohort: Cohort, scores: Floats, rows: Ints, ask: Ask, graded_by: tuple[str, ...]
    ) -> Iterator[str]:
        """Type each column, and share or withhold it. It reads the labels of `rows` alone.

        A grader is shown the columns `graded_by`, so they are kept even if no agent may have them.
        """
        weights = None if cohort.weights is None else cohort.weights[rows]
        seen = Cohort(Rows(cohort.rows.ids.take(rows)), rows_of(cohort.y, rows), cohort.task, None, weights)
        additions = Additions(seen, Scores(rows_of(scores, rows)))
        needed = self._headers(graded_by) | self._subgroups | self._inputs | self._current
        for header in dict.fromkeys((*self._free, *needed)):
            name, free = self._name(header), header in self._free
            if header not in needed and not is_readable(self._table, name):
                yield f"Passed over `{name}`: it stands twice, or has no plain value in each row."
                continue
            if header in self._dropped and header not in needed:
                self.suspect = self.suspect or (self._holds_gains and self._is_suspect(name, rows, additions))
                continue
            if header in self._files:
                self.shared.append(name)
                self.stored[name] = self._read(name)
                continue
            values, kept = self._read(name).take(rows), header in self._kept
            wanted = header in self._inputs or (free and not self._inputs)
            leak = self._gives_away(name, values, seen, rows, ask) if free else None
            why = leak or ("it may name a person" if free and self.names_a_person(name) else None)
            gain = self._gain(values, additions) if free and not why else None
            if gain:
                # Nobody is asked about a column whose fate an option has settled.
                question = f"`{name}`: {gain}. Is it known at the moment of prediction? Answer yes or no."
                answer = ask(question).casefold() if self._asks and wanted and not kept else ""
                if answer in ("y", "yes"):
                    yield f"Shared `{name}`, as you said that it is known in time. [`--drop {name}`]"
                elif self._holds_gains or answer in ("n", "no"):
                    why = gain
                else:
                    yield f"WARNING: `{name}` is shared, though {gain}. `--max-gain` would withhold it."
            self.suspect |= bool(leak or gain) and self._holds_gains
            if why and kept:
                # A language model's inputs differ for each case, as a name does.
                if leak or gain or is_named_as_an_id(header) or not isinstance(cohort.task, TextTask):
                    yield f"WARNING: `{name}` is shared as you asked, though {why}."
            elif why:
                yield (
                    f"Withheld `{name}`: {why}. "
                    f"`{'--inputs' if self._choices.current_model else '--keep'}` shares it."
                )
            if wanted and header not in self._dropped and (not why or kept):
                self.shared.append(name)
            # A column with a large gain stays locked, so that a report can say if a candidate's goes with it.
            if not leak or header in needed or kept:
                yield from self._lock(name, header)
        self._refuse_doubts([*self.shared, *map(self._name, needed)])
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
            return self._gain(self._read(name).take(rows), additions) is not None
        except InputError:
            return False

    def _gives_away(self, name: str, values: Column, cohort: Cohort, rows: Ints, ask: Ask) -> str | None:
        found, events = strength(values, cohort), cohort.task.events(cohort.y)
        if events is not None and is_follow_up(name) and isinstance(values, np.ndarray):
            # A time that all but gives the label away is more likely what the label was worked out from.
            doubtful = found <= GIVES_AWAY or is_status(self._table.header("y_true"))
            if doubtful and not (self._choices.task_given or self._table.header(name) in self._kept):
                confirm_no_censoring(self._table, name, ask)
            return (
                "it is named as a follow-up time is, which calls for `--task survival` if any were censored"
            )
        if share := repeats_the_reference(self._table, name, cohort.task, self._order[rows]):
            return f"it is the reference itself in {share:.0%} of the rows"
        if found > GIVES_AWAY:
            return f"alone it foretells the label ({found:.2f})"
        patients = None if self._patients is None else levels_of(self._patients.take(rows))[0]
        if which := filled_for(values, cohort, patients):
            return f"it is filled only for patients {which} the event, which gives their labels away"
        if is_about_a_death(name):
            return "by its name, it is filled only for patients who died"
        if cohort.task.times and (start := self._start_of(name, cohort, rows)):
            return f"the days from `{start}` to it give the follow-up time away"
        return None

    def _start_of(self, name: str, cohort: Cohort, rows: Ints) -> str | None:
        """Another column of dates, if this one is as much later as each patient was followed."""

        def days(header: str) -> Floats | None:
            with suppress(InputError):
                if is_readable(self._table, header) and type_of(self._table, header) == "date":
                    return as_numbers(written(self._table, header).take(self._order[rows]))
            return None

        if (later := days(name)) is None:
            return None
        others = ((header, days(header)) for header in self._free if header not in self._dropped)
        return next((h for h, d in others if d is not None and gives_follow_up(later, d, cohort)), None)

    def _gain(self, values: Column, additions: Additions) -> str | None:
        with np.errstate(all="ignore"):
            gain, most = additions.of(values), self._choices.max_gain or USUAL_MAX_GAIN
        if gain.size > max(_SHARE_OF_MAX_GAIN * most, _SES * gain.se):
            return f"alone it adds {gain.size:.3f} to the current model, so {_EITHER}"
        return None
