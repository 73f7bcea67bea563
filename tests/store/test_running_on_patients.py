"""What a model is given, and what stops its scores. The model is a function here, for speed."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.errors import InputError
from medagentrx.models import Input, Misfed, ModelFailure, Runner, UnapprovedInputs, canary
from medagentrx.models.known import KnownAnswers
from medagentrx.models.made_up import is_made_up
from medagentrx.models.text_runner import TextRunner
from medagentrx.models.worker.contract import Declared
from medagentrx.models.worker.families import UNKNOWN
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Conditions
from medagentrx.store import running
from medagentrx.store.running import Patients, Unsteady, conditions_of, described, same_scores
from medagentrx.store.unlocking import in_a_request, unlocking
from medagentrx.tables.files import FileSpec
from medagentrx.tables.schema import Schema
from tests.protocol.books import plan

BINARY = plan().outcome
X = np.arange(400) / 400


def text(values):
    return pa.array(list(values), pa.large_string())


def x_of(batch):
    return np.nan_to_num(batch["x"].to_numpy(zero_copy_only=False))


class Function(Runner):
    alone, sandboxed, libraries = 4, True, ("numpy 2",)

    def __init__(self, function=x_of, task=BINARY, **declared):
        self.function, self.task, self.declared, self.met = function, task, Declared(**declared), []
        self.outputs, self.unnamed_outputs, self.closed = (), False, 0

    def scores(self, batch):
        self.met.append(batch)
        return self.function(batch)

    def both(self, *batches):
        found = []
        try:
            found.extend(map(self.scores, batches))
        except ModelFailure as failure:
            failure.batch = len(self.met) - 1
            raise
        return found

    def _release(self):
        self.closed += 1


class Echo(TextRunner):
    sandboxed, libraries = False, ()

    def __init__(self, reading=None, **declared):
        self.reading, self.declared, self.outputs, self.rehearsed = reading, Declared(**declared), (), []

    def rehearse(self, made_up):
        self.rehearsed.append(is_made_up(made_up))

    def outputs_for(self, cases, ids):
        return np.array([f"{id} {x}" for id, x in zip(ids, cases["x"].to_pylist(), strict=True)], object)


def patients(secret=b"secret", **more):
    return Patients({"x": X} | more, secret)


def answers(x=(0.1, 0.9), scores=None, **more):
    return KnownAnswers(pa.table({"x": np.array(x)}), np.array(scores or x), BINARY, **more)


def failing(when, kind="crash"):
    def function(batch):
        if when(batch):
            raise ModelFailure(kind, "It failed.")
        return x_of(batch)

    return function


@pytest.mark.parametrize(
    ("column", "kind", "levels", "missing"),
    [
        (np.repeat(np.arange(10.0), 10)[::-1], "number", tuple(range(10)), False),
        (np.repeat(np.arange(11.0), 10), "number", (), False),
        (np.r_[np.zeros(1000), np.arange(10.0)], "number", (0,), False),
        (np.r_[np.zeros(1000), np.arange(11.0)], "number", (), False),
        (np.repeat([np.inf, -np.inf, 1, np.nan], 10), "number", (1,), True),
        (np.r_[X, np.nan], "number", (), True),
        (np.repeat([20200101.0, 20200202], 10), "number", (20200101, 20200202), False),
        (text(["b"] * 10 + ["a"] * 10 + ["rare"] * 9 + [None] * 10), "level", ("a", "b"), True),
        (text(["a"] * 10 + [f"rare{n}" for n in range(300)]), "level", ("a",), False),
        (text([f"w{n:03}" for n in range(200)] * 10), "level", tuple(f"w{n:03}" for n in range(200)), False),
        (text([f"w{n}" for n in range(201)] * 10), "level", (), False),
        (text(["1950-06-07"] * 20), "level", ("2001-02-03", "2010-11-12"), False),
    ],
)
def test_only_a_value_that_many_share_is_described(column, kind, levels, missing):
    assert described("x", column) == Input("x", kind, levels, missing)


def test_one_patients_many_rows_make_no_level_and_a_name_is_never_one():
    words, whose = text("a" * 10 + "b" * 10), text("p" * 10 + "0123456789")
    assert described("w", words, whose).levels == ("b",)
    words = text(["ward"] * 20)
    rows = Patients({"w": words, "mrn": words}, b"", personal=["mrn"]).made_up
    assert ({*rows["w"].to_pylist()}, {*rows["mrn"].to_pylist()}) == ({"ward"}, {"a", "b"})
    assert "ward" not in Patients({"w": words}, b"", text("p" * 20)).made_up["w"].to_pylist()
    assert is_made_up(rows) and len(rows) == 200


@pytest.mark.parametrize(
    ("scores", "allowed"),
    [
        ([0, 0.5], 5.25e-6),
        ([0, -0.5], 5.25e-6),
        ([0, 100], 6e-5),
        ([0.5, 0.5], 5.5e-5),
        ([0, 1e-6], 1.05e-11),
    ],
)
def test_scores_are_the_same_within_what_rounding_explains(scores, allowed):
    scores = np.array(scores)
    near, far = (scores + np.array([allowed * times, 0]) for times in (0.99, 1.01))
    assert same_scores(scores, near) and not same_scores(scores, far)


def test_a_model_meets_the_rows_in_an_order_that_follows_from_the_secret():
    runners = [Function() for _ in range(4)]
    for runner, secret, look in zip(runners, (b"a", b"a", b"a", b"b"), (1, 1, 2, 1), strict=True):
        assert patients(secret).scores(runner, look).tolist() == X.tolist()
    first, same, later, other = ([x_of(each).tolist() for each in runner.met] for runner in runners)
    assert first == same and first[0] == later[0] != other[0] and sorted(first[0]) == X.tolist() != first[0]
    assert first[-1] != later[-1]
    assert [*map(len, first)] == [400, 1, 1, 1, 1, 100] and len({*first[-1]}) == 100


@pytest.mark.parametrize(("rows", "files", "again"), [(5, (), 2), (4004, (), 1000), (404, ("x",), 100)])
def test_a_quarter_is_scored_again_up_to_a_limit(rows, files, again):
    Patients({"x": np.zeros(rows)}, b"", files=FileSpec(files)).scores(runner := Function(), 1)
    assert len(runner.met[-1]) == again


def test_minus_zero_is_zero_and_the_files_of_other_inputs_are_left_out():
    assert not np.signbit(patients().scores(Function(lambda batch: x_of(batch) * -0.0), 1)).any()
    assert Patients({"a": X, "x": X}, b"", files=FileSpec(("a", "b"))).files.columns == ("a",)


@pytest.mark.parametrize("rows", [1, 100, 400])
def test_a_score_that_depends_on_the_batch_is_unsteady(rows):
    with pytest.raises(Unsteady):
        patients().scores(Function(lambda batch: x_of(batch) + (len(batch) == rows)), 1)


def test_rows_with_a_gap_in_each_input_are_scored_alone_first():
    table = pa.table(
        {"full": [1] * 8}
        | {
            name: [None if row == gap else 1 for row in range(8)]
            for name, gap in (("a", 1), ("b", 0), ("c", 2))
        }
    )
    assert running._to_score_alone(table, np.arange(8)[::-1], 4) == [1, 0, 7, 6]
    assert running._to_score_alone(table, np.arange(8)[::-1], 7) == [1, 0, 2, 7, 6, 5, 4]
    assert running._to_score_alone(table, np.arange(8), 4) == [1, 0, 2, 3]


@pytest.mark.parametrize("call", range(7))
@pytest.mark.parametrize("kind", ["crash", "output"])
@pytest.mark.parametrize("known", [None, answers()])
def test_a_failure_says_on_which_rows_it_came(call, kind, known):
    runner = Function(failing(lambda _: len(runner.met) == call + 1, kind))
    if call == 6 and not known:
        assert patients().vetted_scores(runner, known)[1] is None
        return
    with pytest.raises(Unsteady if 1 <= call <= 4 and kind == "output" else ModelFailure) as caught:
        patients().vetted_scores(runner, known)
    if caught.type is ModelFailure:
        said = caught.value.detail
        assert ("alone" in said, "known answers" in said) == (1 <= call <= 4, call == 6)
        assert said.startswith("It failed.") and said == said.strip()


def test_a_rehearsal_gives_a_model_no_real_row_and_holds_it_to_its_known_answers():
    known = patients().rehearse(runner := Function(), answers(scores=(0.1000001, 0.9)))
    assert known.scores.tolist() == [0.1, 0.9] and all(map(is_made_up, runner.met))
    assert [*map(len, runner.met)] == [200, 1, 1, 1, 1, 67, 2] and patients().rehearse(Function()) is None
    with pytest.raises(Misfed, match="known answers"):
        patients().rehearse(Function(), answers(scores=(0.9, 0.1)))
    with pytest.raises(InputError):
        patients().rehearse(
            runner := Function(), KnownAnswers(pa.table({"f": ["a.png"]}), X, BINARY, files="f")
        )
    assert not runner.met


def test_a_model_without_a_rehearsal_is_held_to_them_among_the_real_rows():
    scores, known = patients().vetted_scores(runner := Function(), answers())
    assert (scores.tolist(), len(known)) == (X.tolist(), 2) and not any(map(is_made_up, runner.met))
    with pytest.raises(Misfed):
        patients().vetted_scores(Function(), answers(scores=(0.9, 0.1)))


def test_known_answers_are_read_with_the_inputs_of_the_set():
    source = pa.table({"x": [1.0, 2.0], "y_score": [0.1, 0.2]})
    assert patients().known_answers(source, Function(), Schema()).scores.tolist() == [0.1, 0.2]
    assert patients().known_answers(None, Echo(), Schema()) is None
    with pytest.raises(InputError, match="outputs vary"):
        patients().known_answers(source, Echo(), Schema())


def test_an_unknown_level_stops_a_model_and_a_rehearsal_names_no_rare_one():
    def doubt(act, function=x_of):
        with pytest.raises((Misfed, ModelFailure)) as caught:
            act(Function(function, levels={"ward": ["a"]}), None)
        return getattr(caught.value, "detail", str(caught.value))

    few = Patients({"x": X[:100], "ward": text(["a"] * 71 + ["b"] * 20 + ["rare"] * 9)}, b"")
    assert "20%" in doubt(few.rehearse) and "rare" not in doubt(few.rehearse)
    assert "29%" in doubt(few.vetted_scores) and "rare" in doubt(few.vetted_scores)
    assert doubt(few.rehearse, failing(len)) == f"It failed.\n{doubt(few.rehearse)}"


def test_a_rehearsal_tells_of_gaps_and_rounds_each_share():
    gaps = Patients({"x": np.r_[X[:200], np.full(100, np.nan)]}, b"")
    assert gaps._public_shares == {"x": {None: 0.33}}
    with pytest.raises(Misfed, match="gap in 33%"):
        gaps.rehearse(Function(gaps={"x": None}))


def test_a_number_that_may_stand_for_a_gap_stops_a_model_that_hides_its_code():
    coded = patients(lab=np.r_[X[:380], np.full(20, -999)], ward=text("a" * 400))
    coded.rehearse(Function(hides_gap_code=["x"]))
    with pytest.raises(Misfed, match="-999"):
        coded.rehearse(Function(hides_gap_code=["lab"]))


NOTES = [f"one two three four {n}" for n in range(10)]


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (np.arange(200.0), 200),
        (np.r_[np.arange(201.0), np.zeros(20)], 0),
        (np.r_[np.zeros(1000), np.arange(300.0)], 1),
        (text(["a"] * 181 + ["b"] * 10 + ["c"] * 9), 3),
        (text(["a"] * 182 + ["b"] * 10 + ["c"] * 9), 2),
        (text(["1950-06-07"] * 20), 0),
        (text(NOTES), 0),
        (text(NOTES * 2), 10),
        (text(NOTES + NOTES[:9]), 0),
        (text(NOTES[:1]), 1),
        (text(NOTES[:2]), 0),
        (text(each.removeprefix("one ") for each in NOTES), 10),
    ],
)
def test_which_values_are_levels_that_a_model_should_know(column, levels):
    shares = running._shares_of(column)
    values = column.tolist()
    assert shares.pop(None) == 0 and len(shares) == levels
    assert shares == {value: values.count(value) / len(values) for value in shares}


def test_a_model_scores_alike_only_if_it_does_with_those_inputs_in_that_order():
    both = patients(z=1 - X)
    first, named = Function(lambda batch: batch.column(0).to_numpy()), Function()
    assert both.score_alike(first, ["x"]) and not both.score_alike(first, ["z", "x"]) and first.closed == 2
    assert both.score_alike(named, ["z", "x"]) and len(named.met[0]) == 400
    for error in (ModelFailure("crash", ""), UnapprovedInputs("z")):
        assert both.score_alike(Function(mock.Mock(side_effect=error)), ["x"]) is False
    found = [both.score_alike(Echo(reads=reads), ["x"]) for reads in (["x"], ["x", "z"], [])]
    assert found == [True, False, False]


def test_each_output_of_text_comes_back_to_its_case():
    named, unnamed = (Patients({"x": X[:9]}, b"", ids=ids) for ids in ("abcdefghi", ()))
    assert named.scores(Echo(), 1).tolist() == [f"{id} {x}" for id, x in zip("abcdefghi", X, strict=False)]
    outputs, known = unnamed.vetted_scores(runner := Echo(), None)
    assert (outputs[8], known, runner.rehearsed) == ("8 0.02", None, [True])
    assert named.rehearse(runner) is None and runner.rehearsed == [True, True]


def test_a_long_run_is_done_once_for_the_same_rows_and_a_short_one_under_the_lock():
    files, done = running.FileRunner.__new__(running.FileRunner), []
    runs = [(patients(), files, 1), (patients(), files, 1), (patients(), files, 2), (patients(z=X), files, 1)]
    runs += [(Patients({"x": X}, b"", ids=ids), Echo(), 1) for ids in ("a", "a", "b")]
    runs += [(Patients({"x": X}, b"", ids="a"), Echo(), 2), (Patients({"z": X}, b"", ids="a"), Echo(), 1)]

    @unlocking
    def request():
        return [rows.run(runner, lambda: done.append(1) or len(done), given) for rows, runner, given in runs]

    assert request() == [1, 1, 2, 3, 4, 4, 5, 6, 7]
    assert unlocking(lambda: patients().run(Function(), in_a_request))() is True


@pytest.mark.parametrize(
    ("times", "means", "settings", "known", "shown"),
    [
        ((), (0.1, 0.2), {}, None, False),
        ((), (0.1, 0.2), {"unnamed_outputs": False}, None, True),
        ((), (0.1, 0.2), {"outputs": ("a", "b")}, None, True),
        ((), (0.1, 0.2), {}, answers(), True),
        ((), (0.1, 0.2), {}, answers(origin="estimator"), False),
        ((1, 2, 3), (0.1, 0.1, 0.2), {}, None, True),
        ((1, 2, 3), (0.1, 0.3, 0.2), {}, None, False),
    ],
)
def test_something_must_show_which_unnamed_output_is_which(times, means, settings, known, shown):
    runner = Function(lambda batch: np.tile(means, (len(batch), 1)), mock.Mock(times=times, names=("a", "b")))
    vars(runner).update({"unnamed_outputs": True} | settings)
    try:
        running.require_order_of_outputs(runner, np.array([means, means]), known)
    except Misfed:
        assert not shown
        with pytest.raises(Misfed, match="does not name its outputs"):
            patients().rehearse(runner)
    else:
        assert shown


@pytest.mark.parametrize(
    ("declared", "family", "unread"),
    [
        ({}, (UNKNOWN,), None),
        ({"reads": ["b"]}, (UNKNOWN,), ("a",)),
        ({"family": ["linear"]}, ("linear",), ()),
        ({"family": ["linear"], "ignores": ["b"]}, ("linear",), ("b",)),
    ],
)
def test_the_ledger_keeps_what_a_model_is_made_of_and_reads(declared, family, unread):
    found = conditions_of(Function(**declared), ("a", "b"), None, Evidence({}.__getitem__))
    assert found == Conditions(("numpy 2",), True, family=family, unread=unread)


@pytest.mark.parametrize("origin", ["author", "cohort", "estimator"])
def test_the_ledger_keeps_what_vouched_for_a_run(origin):
    evidence, known = Evidence({}.__getitem__), answers(origin=origin)
    found = conditions_of(Function(example_rows=5), ["x"], known, evidence)
    assert (evidence(found.known_answers), found.known_rows) == (known.packed(), 2)
    assert found.known_from == ("estimator" if origin == "estimator" else "author")
    found = conditions_of(Function(example_rows=5), ["x"], None, evidence)
    assert (found.known_answers, found.known_rows, found.known_from) == (None, 5, "example")


def test_the_ledger_keeps_the_canary_of_a_run_that_had_one():
    reading = canary.Reading({"small": "edition"}, {"small": canary.Answers("small-1", "", ())})
    found, bare = (conditions_of(Echo(each), ["x"], None, None) for each in (reading, None))
    assert bare == Conditions() and found == replace(
        bare, reported=("small: small-1",), canary=reading.canary
    )


@pytest.mark.parametrize(
    ("error", "raised", "said"),
    [
        (ModelFailure("crash", "Row 7."), InputError, "cannot score the set.*Row 7"),
        (Misfed("Recode it."), Misfed, "may not be fed.*Recode it"),
        (UnapprovedInputs("ab"), InputError, "not given: `a`, `b`"),
        (Unsteady(), InputError, "another score"),
    ],
)
def test_a_fault_of_the_model_in_service_is_told_to_the_custodian(error, raised, said):
    with pytest.raises(raised, match=f"^Version 1 .*{said}"):
        running.trusted_scores(runner := Function(mock.Mock(side_effect=error)), patients(), "Version 1")
    assert runner.closed == 1
    assert running.trusted_scores(Function(), patients(), "Version 1").tolist() == X.tolist()


def test_outputs_are_the_same_only_if_every_one_is():
    outputs = np.array(["a", "b"], object)
    assert same_scores(outputs, outputs) and not same_scores(outputs, outputs[[0, 0]])
