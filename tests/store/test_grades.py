"""Outputs of text as evidence: how they are graded, and when a model in service is run again."""

import hashlib
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.criteria.protocol import Needs
from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.errors import CustodyError, InputError
from medagentrx.graders.base import Case
from medagentrx.models import canary
from medagentrx.models.failures import Interrupted
from medagentrx.outcomes.tasks.graded import Graded
from medagentrx.plan.model import HeldModel, ModelSpec
from medagentrx.protocol.evidence.loader import outputs_behind
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.store import grading, names, scores
from medagentrx.store.scores import Store
from medagentrx.store.unlocking import in_a_request, unlocking
from medagentrx.tables.reader import read_table
from tests.store.shelf import ROWS, Shelf, rows
from tests.store.test_running_on_patients import Echo, text

EXACT, X = Graded.of({"grader": "exact"}), Needs(features=("x",))
CASES, RUBRIC = rows(y_true="yes"), b"model: judge\nrubric: The same.\n"
JUDGED = replace(
    EXACT,
    grader="judge",
    judge="judge",
    canary=("name", "answer"),
    controls={"empty": 0},
    sha256=hashlib.sha256(RUBRIC).hexdigest(),
)
ENDPOINT = EndpointSpec("http://127.0.0.1:1/v1", ("small",))


def saying(word, table=CASES):
    return table[["row_id"]].assign(y_pred=word)


@pytest.fixture
def shelf(tmp_path):
    (found := Shelf(tmp_path, CASES, outcome=EXACT)).lock(previous=saying("yes"))
    return found


def grades(shelf, digest):
    return shelf.values(digest)[:ROWS]


@pytest.mark.parametrize(
    ("task", "file", "said"),
    [
        (replace(EXACT, grader="choice"), None, "go with"),
        (replace(EXACT, grader="fields"), None, "go with"),
        (replace(EXACT, labels=("a", "b")), None, "go with"),
        (replace(EXACT, names=("a",)), None, "go with"),
        (replace(JUDGED, controls={}), RUBRIC, "never measured"),
        (replace(JUDGED, judge=""), RUBRIC, "never measured"),
        (replace(JUDGED, canary=("name",)), RUBRIC, "never measured"),
        (JUDGED, None, "is not the grader"),
        (JUDGED, RUBRIC + b"#", "is not the grader"),
        (JUDGED, RUBRIC, None),
        (replace(JUDGED, grader="program", judge="", canary=()), RUBRIC, None),
        (replace(EXACT, grader="choice", labels=("a", "b")), None, None),
        (replace(EXACT, grader="fields", names=("a",)), None, None),
    ],
)
def test_a_grader_is_the_one_that_was_pinned_and_measured(tmp_path, task, file, said):
    if file:
        (tmp_path / names.GRADER).write_bytes(file)
    if said:
        with pytest.raises(InputError, match=said):
            grading.grader_in(tmp_path, task, None)
    else:
        found = grading.grader_in(tmp_path, task, None)
        assert (found.name, found.source) == (task.grader, file or b"")


@pytest.mark.parametrize("slow", [False, True])
def test_each_case_with_a_reference_is_graded_behind_the_padding(slow):
    @contextmanager
    def padded():
        steps.append("padding")
        yield

    def scored(cases):
        steps.extend((in_a_request(), cases))
        return np.ones((len(cases), 2))

    def grade(**columns):
        table = read_table(pa.table({"row_id": [*"abc"], "q": [None, "1", "2"]} | columns), "set")
        grader = mock.Mock(task=EXACT, inputs=("q",), scores=scored, suffixes=[".py"] * slow)
        return unlocking(grading.grades_of_texts)(table, text(["one", "two", None]), grader)

    steps, token = [], grading.padding.set(padded)
    try:
        found, none = grade(y_true=["yes", None, "no"]), grade(y_true=text([None] * 3))
    finally:
        grading.padding.reset(token)
    assert steps == [
        "padding",
        not slow,
        [Case("one", "yes", {"q": ""}, "a"), Case("", "no", {"q": "2"}, "c")],
    ]
    assert np.isnan(found).tolist() == [[False] * 2, [True] * 2, [False] * 2] and np.isnan(none).all()


def test_equal_grades_of_other_outputs_are_other_scores(shelf):
    loaded, store = shelf.loaded(), shelf.last
    one, other = (store.graded(shelf.state, loaded, [word] * ROWS) for word in ("no", "maybe"))
    assert grades(shelf, one.scores) == grades(shelf, other.scores) == [0] * ROWS
    assert not store.agree(one, other) and store.agree(one, one)
    assert (
        outputs_behind(store.evidence, one.scores).to_pylist() == shelf.values(one.outputs) == ["no"] * ROWS
    )


def test_outputs_that_were_graded_once_keep_their_grades(tmp_path):
    pinned = (shelf := Shelf(tmp_path, CASES, outcome=EXACT)).lock(
        previous=saying("yes"), anchor=saying("no")
    )
    assert (grades(shelf, pinned.previous.scores), grades(shelf, pinned.anchor.scores)) == (
        [1] * ROWS,
        [0] * ROWS,
    )
    with mock.patch.object(Store, "graded", pytest.fail):
        again = shelf.baseline(previous=saying("yes"), anchor=saying("no"))
    assert (again.previous, again.anchor) == (pinned.previous, pinned.anchor)
    assert shelf.baseline(previous=saying("Yes")).previous.scores != pinned.previous.scores


def test_new_references_grade_the_same_outputs_and_an_erased_row_keeps_its_grade(shelf):
    loaded, store, first = shelf.loaded(), shelf.last, shelf.state.current(shelf.name)
    version, gone = loaded.ref.version, np.arange(ROWS) == 0
    left = store.kept(version).with_columns({"y_true": text(["no"] * ROWS)}).only(~gone)
    version = replace(
        version, table=store.evidence.add(left.packed(b"")), erased=store.evidence.add_rows(gone)
    )
    assert store.regraded(shelf.state, loaded.ref, first) == first
    assert (
        grades(shelf, store.regraded(shelf.state, replace(loaded.ref, version=version), first))
        == [1] + [0] * 23
    )
    later = (store := shelf.store()).evidence.add(left.packed(b"")), store.evidence.add_rows(gone)
    assert later == (version.table, version.erased)
    loaded = store.held(shelf.state, shelf.name, X, version=version)
    new = store.graded(shelf.state, loaded, ["no"] * (ROWS - 1))
    assert np.isnan(grades(shelf, new.scores)[0]) and grades(shelf, new.scores)[1:] == [1] * 23
    shelf.state.pins[shelf.name].drawn[ScoresRef("", model="m").draw] = new.outputs
    assert store.drawn(shelf.state, loaded, ScoresRef("", model="m")) == new
    assert store.drawn(shelf.state, loaded, ScoresRef("", model="other")) is None
    assert store.patients(shelf.state, [loaded.ref], ("x",))._ids == sorted(CASES["row_id"])[1:]


def test_a_graders_fault_is_not_the_models(shelf):
    loaded = shelf.loaded()
    failing = mock.patch.object(scores, "grades_of_texts", side_effect=InputError("Gone."))
    with failing, pytest.raises(Interrupted, match="Gone"):
        shelf.last.graded(shelf.state, loaded, ["no"] * ROWS)


class Prompted(Shelf):
    """The model in service says `outputs`, on the `weights` of the moment."""

    def __init__(self, folder, monkeypatch):
        model = ModelSpec(("x",), current=HeldModel("prompt", ("x",)))
        super().__init__(folder, CASES, outcome=EXACT, model=model, endpoint=ENDPOINT)
        self.weights, self.outputs, self.readings, self.runs = "first", ["yes"] * ROWS, 0, 0
        monkeypatch.setattr(canary, "read", self.read)
        monkeypatch.setattr(scores, "runner_for", self.runner)
        monkeypatch.setattr(Store, "bytes_of", lambda *_: None)
        self.kept["prompt"] = b""

    def read(self, *_):
        self.readings += 1
        return canary.Reading({"small": self.weights}, {})

    def runner(self, *given):
        def outputs_for(*_):
            self.runs += 1
            return np.array(self.outputs, object)

        runner = Echo(given[-1].reading)
        runner.outputs_for, runner._child, runner.task, runner.unnamed_outputs = (
            outputs_for,
            None,
            EXACT,
            False,
        )
        return runner

    def on(self, part, release=0, **sources):
        store = self.store(**sources)
        return unlocking(
            lambda: store.scores_of(self.state, store.part(self.state, part, X), release, "previous")
        )()

    def request(self):
        store = self.store(test_set=CASES)
        return unlocking(lambda: store.baseline(self.state, store.loaded(self.state, "locked set", X)))()


@pytest.fixture
def prompted(tmp_path, monkeypatch):
    (found := Prompted(tmp_path, monkeypatch)).pin(found.request())
    return found


def test_only_the_model_in_service_is_run_again_when_the_weights_move(prompted):
    stored = ScoresRef(prompted.state.current(prompted.name))
    assert prompted.request().previous == prompted.on(prompted.name) == stored
    assert (prompted.readings, prompted.runs) == (3, 1)
    prompted.weights, prompted.outputs = "second", ["no"] * ROWS
    assert prompted.baseline(X).previous == stored and prompted.readings == 3  # a status calls nothing
    assert grades(prompted, prompted.request().previous.scores) == [0] * ROWS
    assert grades(prompted, prompted.on(prompted.name).scores) == [0] * ROWS
    prompted.release(0.2)
    assert prompted.on(prompted.name) == stored


@pytest.mark.parametrize(("gaps", "refused"), [(0, False), (8, False), (9, True)])
def test_plainly_more_empty_outputs_on_new_cases_would_lower_the_bar(prompted, gaps, refused):
    batch, prompted.outputs = prompted.add(rows("b", y_true="yes"), X), [""] * gaps + ["yes"] * (ROWS - gaps)
    with mock.patch.object(Store, "replies") as replies:
        if refused:
            with pytest.raises(InputError, match=f"no output for {gaps} of 24 new cases, against 0 of 24"):
                prompted.on(batch)
        else:
            assert sum(grades(prompted, prompted.on(batch).scores)) == ROWS - gaps
    assert replies.return_value.forget_empty.called == refused


def test_the_same_holds_for_grades_that_a_judge_withheld(shelf):
    loaded = shelf.loaded()
    empty, wrong = (shelf.last.graded(shelf.state, loaded, [word] * ROWS).scores for word in ("", "no"))
    assert shelf.last.doubt_of_the_judge(shelf.state, 0, empty) is None
    shelf.keep(empty, wrong)
    shelf.changes["outcome"] = JUDGED
    assert "no grade for 24 of 24 new cases, against 0" in shelf.store().doubt_of_the_judge(
        shelf.state, 0, empty
    )
    assert not shelf.last.doubt_of_the_judge(shelf.state, 0, wrong)
    assert not shelf.last.doubt_of_the_judge(shelf.state, 1, empty)


def test_the_grader_and_the_judge_are_checked_before_a_request_is_paid_for(shelf):
    shelf.changes |= {"outcome": JUDGED, "endpoint": ENDPOINT}
    with mock.patch.object(scores, "require_same_judge") as asked:
        with pytest.raises(CustodyError, match="is not the grader"):
            shelf.store().require_unchanged(shelf.state, [])
        (shelf.folder / names.GRADER).write_bytes(RUBRIC)
        shelf.last.require_unchanged(shelf.state, [])
        assert shelf.last.grader(shelf.state, JUDGED).ask
        shelf.changes["outcome"] = EXACT
        shelf.store().require_unchanged(shelf.state, [shelf.state.ref_of(shelf.name)])
    asked.assert_called_once_with(ENDPOINT, JUDGED)


@pytest.mark.parametrize("lacking", [None, "ledger", "adoption", "key"])
def test_replies_are_kept_once_there_is_a_ledger_to_sign_for_them(shelf, lacking):
    ledger = None if lacking == "ledger" else shelf.ledger()
    if lacking == "key":
        ledger.can_sign = False
    if lacking == "adoption":
        shelf.state.adoption = None
    shelf.store(ledger).work(shelf.state).replies.once("case", lambda: "first")
    assert shelf.store(ledger).replies(shelf.state).once("case", lambda: "again") == (
        "again" if lacking else "first"
    )
