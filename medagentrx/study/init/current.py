"""The current model at `init`. If it is misfed, the baseline drops, and a worse candidate passes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.graders.base import Grader
from medagentrx.models import Misfed, Runner
from medagentrx.models.endpoint import cost
from medagentrx.models.failures import Interrupted
from medagentrx.models.known import KnownAnswers, logged_scores
from medagentrx.models.prompts import PROMPT, Prompt
from medagentrx.models.sandbox import Hidden
from medagentrx.models.work import Work
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task, columns_of, rows_of
from medagentrx.plan.model import ModelSpec
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.store.grading import as_outputs, grades_of, grades_of_texts
from medagentrx.store.running import Patients, require_order_of_outputs, runner_for, trusted
from medagentrx.study.init.choices import Choices
from medagentrx.study.init.sharing import Others
from medagentrx.tables.columns import Columns
from medagentrx.tables.files import FileSpec
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import ids_of

_TIMES_TOO_LOW, _FEWEST_EVENTS = 4, 10
_MOST_EMPTY = 0.005
"""A quarter of the usual margin."""


@dataclass(frozen=True)
class CurrentScores:
    """The current model's scores, in id order, and the known answers that it gave."""

    scores: Floats
    known: KnownAnswers | None
    note: str
    inputs: tuple[str, ...]
    needs_no_others: Callable[[Sequence[str]], bool]
    """Whether it gives the same scores with just those of its `inputs`."""

    def require_among(self, approved: Sequence[str]) -> None:
        """Later runs give it only the approved inputs, and one that is withheld may change its scores."""
        withheld = [name for name in self.inputs if name not in approved]
        if withheld and not self.needs_no_others([name for name in self.inputs if name in approved]):
            raise InputError(
                f"The current model reads a column that would be withheld from new models: one of "
                f"{', '.join(withheld):.400}. Name its own columns with `--current-inputs` or, if all are "
                "known at the moment of prediction, with `--inputs`."
            )

    def require_same_unit_of_time(self, cohort: Cohort) -> None:
        """A curve in days that is read at a horizon in months ranks well, but gives far too low a risk."""
        if self.known is not None:
            return
        for endpoint, risks in zip(cohort.endpoints, columns_of(self.scores), strict=True):
            events = endpoint.y == 1  # censoring hides some, so the true share is higher still
            seen, said = (np.average(each, weights=cohort.weights) for each in (events, risks))
            if events.sum() >= _FEWEST_EVENTS and seen > _TIMES_TOO_LOW * said:
                raise InputError(
                    f"The current model's mean risk by the horizon {endpoint.name} is {said:.1%}, but "
                    f"{seen:.1%} of the patients had the event by then. Give `time` and `--horizon` in the "
                    "unit that the model was fitted in. If they are, show it with `--known-answers`."
                )


def run_current(
    table: Table,
    order: Ints,
    choices: Choices,
    task: Task,
    others: Others,
    *,
    schema: Schema,
    hidden: Hidden,
    files: FileSpec,
    grader: Grader | None,
) -> CurrentScores:
    """Run it on the cohort. Raises `InputError` unless it is fed as its author feeds it, as far as shows."""
    model, columns = choices.current_model, choices.columns
    assert model is not None
    stated = columns.current_inputs or columns.inputs
    if not (inputs := stated or others.offered()):
        raise InputError("The table has no column that the current model could be given. Add its inputs.")
    values = {name: others.values(name) for name in inputs}
    ids = ids_of(table).take(order).to_pylist() if grader else ()
    patients = Patients(values, b"", files=files, ids=ids)
    runner = runner_for(
        model,
        task,
        ModelSpec(inputs),
        hidden,
        choices.outputs,
        files,
        Work(choices.scheduler, endpoint=choices.endpoint),
    )
    given = patients.known_answers(model.known_answers, runner, schema)
    logged, rows = _logged(table, order, task, values, columns.drop)
    try:
        with trusted(runner, "The current model"):
            authors = given if given and given.origin == "author" else None
            scores, known = patients.vetted_scores(runner, authors or logged or given)
            if logged and authors:
                logged.require(rows_of(scores, rows))
            require_order_of_outputs(runner, scores, known)
            _require_meaning_of_labels(table, choices, inputs, runner, known)
            shown = stated or len(inputs) == 1 or (known and known.show_the_order)
            if not (shown or patients.score_alike(runner, [*inputs[1:], inputs[0]])):
                raise Misfed("It takes its inputs by their order, and nothing says which order that is.")
    except Interrupted:  # advice on its inputs would mislead
        raise
    except InputError as error:
        raise InputError("\n".join((str(error), *_advice(table, inputs, logged is not None)))) from None
    if grader:
        _require_room(scores, choices)
        scores = grades_of_texts(table.take(order), as_outputs(scores), grader)
    elif isinstance(task, GradedTask):
        scores = grades_of(table.take(order), as_outputs(scores), task, files, hidden)
    reads = set(runner.declared.reads)

    def needs_no_others(kept: Sequence[str]) -> bool:
        return reads <= set(kept) if reads else bool(kept) and patients.score_alike(runner, kept)

    note = cost(choices.endpoint, table.rows) if choices.endpoint else _note(known, runner)
    return CurrentScores(scores, known, note, inputs, needs_no_others)


def _require_room(outputs: Floats, choices: Choices) -> None:
    """A cap that nobody chose must not cut off replies that the model gives whole in service."""
    spec, model = choices.endpoint, choices.current_model
    assert model is not None
    own = model.format == PROMPT and "max_tokens" in Prompt.of(model.content).request
    empty = sum(not each for each in outputs)
    if spec and not (choices.max_tokens or own) and empty > _MOST_EMPTY * len(outputs):
        raise InputError(
            f"The current model gave no output for {empty:,} of {len(outputs):,} cases. If the cap of "
            f"{spec.max_tokens:,} tokens cut those off, or the server's context is too short, a worse model "
            "could pass. Serve it as it is in service, and give the cap that it has there as `--max-tokens`."
        )


def _logged(
    table: Table, order: Ints, task: Task, values: Columns, dropped: tuple[str, ...]
) -> tuple[KnownAnswers | None, Ints]:
    """The scores that the cohort holds beside the model, for the rows that have them, and those rows."""
    names = task.score_columns
    passed_over = {plain(table.header(name)) for name in dropped}
    if not all(name in table and plain(table.header(name)) not in passed_over for name in names):
        return None, order[:0]
    numbers = logged_scores(table, task)[order]
    rows = np.flatnonzero(~np.isnan(numbers).any(axis=1))
    if not rows.size:
        return None, rows
    filled = [pa.chunked_array([each]) for each in numbers[rows].T]
    scores = task.read_scores(Table(table.name, names, len(rows), filled.__getitem__))
    given = pa.table({name: pa.array(each, from_pandas=True).take(rows) for name, each in values.items()})
    return KnownAnswers(given, scores, task, "cohort"), rows


def _require_meaning_of_labels(
    table: Table, choices: Choices, inputs: tuple[str, ...], runner: Runner, known: KnownAnswers | None
) -> None:
    declared, typed = runner.declared, {table.header(name) for name in choices.columns.types}
    for name in filter(table.is_labelled, declared.reads or inputs):
        shown = name in declared.levels or name in declared.example or (known and known.values_of(name))
        if not (shown or table.header(name) in typed):
            raise Misfed(f"It does not show whether it learnt the codes of `{name}` or their labels.")


def _advice(table: Table, inputs: tuple[str, ...], logged: bool) -> Iterator[str]:
    yield (
        f"It was given: {', '.join(inputs):.600}. If those are not its columns, in order, name them with "
        "`--inputs`, or with `--current-inputs` if later models may have others. A few of its author's own "
        "rows and their scores, as `--known-answers`, show whether it is fed rightly."
    )
    for name in list(filter(table.is_labelled, inputs))[:3]:
        yield f"`{name}` has value labels: `--type {name}=number` gives the codes, and `=level` the labels."
    if logged:
        yield "If the cohort's scores are another model's, pass them over with `--drop`."


def _note(known: KnownAnswers | None, runner: Runner) -> str:
    if known and known.origin != "estimator":
        whose = "the scores that the cohort logs" if known.origin == "cohort" else "its known answers"
        return f"The current model gives {whose}, in all {len(known):,} rows."
    if rows := len(known) if known else runner.declared.example_rows:
        return f"The current model gives the same scores here as by itself, in {rows:,} rows that it brought."
    return "The current model came with no known answers, and reports will say so. [`--known-answers FILE`]"
