"""The grader of text outputs at `init`: found, fitted to the references, and measured on its controls."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from medagentrx.errors import InputError
from medagentrx.graders import controls, grader_kinds
from medagentrx.graders.asking import canary_of, judge_at
from medagentrx.graders.base import Grader
from medagentrx.models.canary import answers_of
from medagentrx.models.replies import Replies
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.texts import TextTask, normal
from medagentrx.stats.arrays import Ints
from medagentrx.store.grading import cases_of
from medagentrx.study.init.choices import Choices
from medagentrx.tables.table import Table
from medagentrx.tables.values import ids_of, written

_LONGER_THAN_CHANCE = 40


def grader_named(given: object) -> tuple[str | None, bytes]:
    """The name of the grader that `--grader` means, and its file if it has one."""
    plain = [name for name, kind in grader_kinds().items() if not kind.suffixes]
    if given is None or given in plain:
        return given and str(given), b""
    path = Path(str(given))
    for name in (name for name, kind in grader_kinds().items() if path.suffix.casefold() in kind.suffixes):
        try:
            return name, path.read_text("utf-8").encode()
        except (OSError, UnicodeError) as error:
            raise InputError(f"The grader {path} cannot be read ({error}). Check the path.") from None
    raise InputError(
        f"`--grader` cannot be {str(given)!r:.60}. Give {', '.join(plain)}, or the path of a rubric (.yaml) "
        "or of a program (.py)."
    )


def fitted_grader(table: Table, task: TextTask, choices: Choices) -> Grader:
    """With the task that the plan will hold. Raises `InputError` if it fails a control."""
    grader = grader_kinds()[task.grader](task, choices.grader_source)

    def with_settings(**more: object) -> Grader:
        try:
            fitted, spec = task.of({**grader.task.settings, **more}), choices.endpoint
        except ValueError as error:
            raise table.complain(f"{error}. Mend the references.") from None
        return replace(grader, task=fitted, ask=judge_at(spec, Replies(), fitted) if spec else None)

    grader = with_settings(**grader.settings(table))
    if not grader.suffixes:
        return grader
    if grader.task.judge and (spec := choices.endpoint):
        grader = with_settings(canary=canary_of(answers_of(spec, grader.task.judge)))
    cases = cases_of(table, task.read_references(table), grader)
    digest = hashlib.sha256(grader.source).hexdigest()
    return with_settings(sha256=digest, controls=controls.measured(grader, cases))


def refuse_repeated_cases(table: Table, inputs: Sequence[str], patients: str | None) -> None:
    """Raise `InputError` if two patients have the very same text. Short inputs may agree by chance."""
    columns = [written(table, name).fill_null("").to_pylist() for name in inputs]
    texts = (normal(" ".join(each)) for each in zip(*columns, strict=True))
    first = dict[str, tuple[int, str]]()
    for row, (text, whose) in enumerate(
        zip(texts, ids_of(table, patients or "row_id").to_pylist(), strict=False)
    ):
        earlier, theirs = first.setdefault(text, (row, whose))
        if theirs != whose and len(text) >= _LONGER_THAN_CHANCE:
            raise table.complain(
                f"has the same inputs in data rows {table.row_number(earlier):,} and "
                f"{table.row_number(row):,}. Counted twice, one case could be in both sets. Keep one, or "
                "give both one value of `--cluster-by`. If they are two cases, say `--independent-rows`."
            )


def repeats_the_reference(table: Table, name: str, task: Task, rows: Ints) -> float | None:
    """The share of those rows in which a column is the reference, if that is far more than chance gives."""
    if not isinstance(task, TextTask):
        return None
    ours, theirs = (
        [normal(text or "") for text in written(table, each).take(rows).to_pylist()]
        for each in (name, "y_true")
    )
    share, counts = np.mean([a == b for a, b in zip(ours, theirs, strict=True)]), Counter(theirs)
    chance = sum(counts[text] for text in ours) / len(rows) ** 2
    return float(share) if share - chance > 0.4 * (1 - chance) else None
