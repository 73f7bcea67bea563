"""What every task must do. A new one is found by its module, and needs only an example here."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from jsonschema import Draft202012Validator

import medagentrx
from medagentrx import InputError
from medagentrx.criteria.metrics import METRICS
from medagentrx.outcomes.candidates import Assumptions, Resample, imagine
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import columns_of, rows_of, stacked
from medagentrx.outcomes.tasks import task_kinds
from medagentrx.plan.loader import plan_schema
from medagentrx.protocol.evidence.pieces import pack_labels, unpack_labels
from medagentrx.tables.reader import read_table

EXAMPLES = {
    "binary": [{}],
    "regression": [{}],
    "survival": [{"horizons": [5]}, {"horizons": [0.5, 2], "event_of_interest": 2}],
    "multiclass": [{"classes": ["no", "yes"]}, {"classes": ["c", "B", "a"]}],
    "multilabel": [{"labels": ["one"]}, {"labels": ["b", "a"]}],
}
ROWS = 4000
IDS = pa.array([f"{row:05}" for row in range(ROWS)], pa.large_string())
SCORED = [name for name, kind in task_kinds().items() if not issubclass(kind, GradedTask)]
"""`tests/graded/` has the same for the others."""


@pytest.fixture(params=[(name, each) for name in SCORED for each in EXAMPLES[name]], ids=str)
def example(request):
    """A task, outcomes that it invented, and the scores that they were invented for."""
    (name, outcome), rng = request.param, np.random.default_rng(0)
    task = task_kinds()[name].of(outcome)
    flat = stacked([np.full(ROWS, 0.3) for _ in task.score_columns])
    scores = task.distort(flat, 1, 0, rng.normal(size=flat.shape))
    return task, task.invent(scores, rng), scores


def table_of(task, y, scores):
    columns = (*task.outcome_arrays(y), *columns_of(scores))
    return pa.table(dict(zip((*task.outcome_columns, *task.score_columns), columns, strict=True)))


def test_its_settings_fit_its_schema_and_give_it_back(example):
    task = example[0]
    Draft202012Validator({"properties": task.outcome_schema, "additionalProperties": False}).validate(
        task.settings
    )
    assert type(task).of(json.loads(json.dumps(task.settings))) == task
    assert task.settled and [task.place_of(name) for name in task.names] == list(range(len(task.names)))
    assert task.place_of("no such endpoint") is None


def test_what_it_writes_it_reads(example):
    task, y, scores = example
    table = read_table(table_of(task, y, scores), "table")
    task.require_usable(table, y)
    np.testing.assert_array_equal(task.read_outcomes(table), y)
    np.testing.assert_array_equal(task.read_scores(table), scores)
    np.testing.assert_array_equal(unpack_labels(pack_labels(IDS, y, task), task)[1], y)
    assert all(map(task.owns, table.columns)) and not task.owns("age")
    assert task.as_one_number(y).shape == (ROWS,) and np.isfinite(task.as_one_number(y)).all()


def test_a_cell_that_is_no_label_or_score_is_named_by_its_row(example):
    task, y, scores = example
    good = table_of(task, y, scores)
    for place, name in enumerate(good.column_names):
        cells = [None if each is None else str(each) for each in good[name].to_pylist()]
        cells[6] = "what?"
        table = read_table(good.set_column(place, name, pa.array(cells)), "table")
        with pytest.raises(InputError, match=f"`{name}`.* row 7 "):
            task.read_outcomes(table), task.read_scores(table)


def test_every_metric_that_it_names_can_be_planned_and_measured_with_and_without_weights(example):
    task, y, scores = example
    assert set(task.metrics) <= set(plan_schema()["$defs"]["criterion"]["properties"]["metric"]["enum"])
    assert {task.usual_metric, *task.row_metrics} <= set(task.metrics)
    plain, weighted = (Cohort(Rows(IDS), y, task, weights=w) for w in (None, np.full(ROWS, 3.0)))
    of_patients = [replace(c, rows=Rows(IDS, {"id": IDS}), cluster_by="id") for c in (plain, weighted)]
    assert [each.name for each in plain.endpoints] == (list(task.names) or [None])
    for name in task.metrics:
        metric = METRICS[name](threshold=0.3, rate=0.1, specificity=0.9)
        own = Scores(scores) if name in task.row_metrics else Scores(scores).endpoints[-1]
        a, b = (
            metric.estimate((c if name in task.row_metrics else c.endpoints[-1]).whole, own)
            for c in (of_patients if name.startswith("patient_") else (plain, weighted))
        )
        assert (b.value, b.se) == (pytest.approx(a.value), pytest.approx(a.se, rel=0.1)), name


def test_its_imagined_candidates_are_as_good_and_as_much_better_as_it_says(example):
    task, y, scores = example
    cohort, rng, metric = Cohort(Rows(IDS), y, task), np.random.default_rng(1), METRICS[task.usual_metric]()
    candidates, sample = (
        imagine(cohort, scores, Assumptions([], 0.9, None, rng)),
        Resample(np.arange(ROWS), None),
    )

    def value(drawn):
        task.read_scores(read_table(table_of(task, y, drawn), "table"))
        pairs = zip(cohort.endpoints, Scores(drawn).endpoints, strict=True)
        return np.mean([metric.estimate(each.whole, own).value for each, own in pairs])

    equal, better = (
        np.mean([value(f(sample, rng)) for _ in range(20)]) for f in (candidates.equal, candidates.better)
    )
    gain = better - equal if metric.higher_is_better else 1 - better / equal
    assert equal == pytest.approx(value(scores), rel=0.01)
    assert gain == pytest.approx(candidates.gain, rel=0.25)
    assert rows_of(y, np.array([1, 1])).shape == (2, *y.shape[1:])


def test_no_code_outside_the_tasks_asks_which_task_it_has():
    root, names, asking = Path(medagentrx.__file__).parent, set(task_kinds()), []
    classes = {kind.__name__ for kind in task_kinds().values()}
    for path in (path for path in root.rglob("*.py") if path.parent != root / "outcomes/tasks"):
        for node in ast.walk(ast.parse(path.read_text())):
            testing = isinstance(node, ast.Compare | ast.MatchValue) or (
                isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance"
            )
            # A variable may be called `graded`. Only the text names the task.
            parts = [p for p in ast.walk(node) if getattr(p, "id", "") not in names] if testing else ()
            words = {getattr(part, "id", None) or str(getattr(part, "value", "")) for part in parts}
            flag = getattr(node, "attr", "") == "binary" and getattr(node.value, "id", "") != "pa"
            if words & {*names, *classes, *map(str.upper, names)} or flag:
                asking.append(f"{path.name}:{node.lineno}")
    assert asking == []
