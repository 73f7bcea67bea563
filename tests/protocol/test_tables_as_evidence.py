"""Which columns of each kind of table become evidence, in which order, and behind which salt."""

import hashlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import MAX_LEVELS
from medagentrx.outcomes.tasks.multiclass import Multiclass
from medagentrx.outcomes.tasks.regression import Regression
from medagentrx.outcomes.tasks.survival import Survival
from medagentrx.protocol.evidence import roles
from medagentrx.protocol.evidence.erased import Erased
from medagentrx.protocol.evidence.pieces import Evidence, salt_of, unpack, unpack_labels
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.store.kept import KeptTable
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.reader import Upload, read_table
from medagentrx.tables.schema import Schema
from medagentrx.tables.values import feature_of, text_of
from tests.protocol.books import plan

SALT, PLAN = b"s" * 32, plan(cluster_by="mrn", forbid_overlap_on=("row_id",))
TASK, BACKWARDS, NOTHING, NOBODY = PLAN.outcome, np.array([1, 0]), Needs(), Erased()
ROWS = {"row_id": ["b", "a"], "y_true": [1, 0], "y_score": [0.5, -0.0], "mrn": ["p", "q"], "age": [60, 70]}


def table(rows=ROWS, **more):
    return read_table(pa.table({k: v for k, v in (rows | more).items() if v is not None}), "table")


def text(*values):
    return pa.array(values, pa.large_string())


class Kept(Evidence):
    def __init__(self):
        super().__init__({}.__getitem__)

    def values(self, digest):
        """A gap is None."""
        return [None if each != each else each for each in unpack(self(digest)).tolist()]

    def each(self, digests):
        return {name: self.values(digest) for name, digest in digests.items()}

    def store(self, plan=PLAN, pins=(), arranged=lambda column: column.take(BACKWARDS)):
        return roles.ColumnStore(plan, self, SALT, dict(pins), arranged)

    def manifest(self, rows, needs=NOTHING, plan=PLAN, erased=NOBODY, **locked):
        columns = {name: self.add_column(values) for name, values in locked.items()}
        other = {name: columns.pop(name) for name in [*columns][1:]}
        return roles.read_manifest(rows, plan, needs, SetRef("set", {}, columns, other), self, erased)

    def validation(self, candidate, previous, plan=PLAN, needs=NOTHING, erased=NOBODY, locked=(), **more):
        tables = {"candidate": candidate, "previous": previous, **more}
        return roles.read_validation(tables, plan, TASK, needs, locked, self, erased)


@pytest.fixture
def kept():
    return Kept()


def erased(column, *ids):
    return Erased(b"key", {*Erased(b"key").hashed(column, text(*ids))})


@pytest.mark.parametrize("levels", [MAX_LEVELS, MAX_LEVELS + 1])
@pytest.mark.parametrize(
    ("settings", "bounded"),
    [
        ({}, True),
        ({"cluster_by": "g"}, False),
        ({"cluster_by": "g", "sites": "g"}, True),
        ({"cluster_by": "g", "subgroups": type("Subgroups", (), {"by": ("g",)})}, True),
    ],
)
def test_only_patients_may_have_any_number_of_levels(levels, settings, bounded):
    many = table({"g": [f"g{n}" for n in range(levels)]})
    if bounded and levels > MAX_LEVELS:
        with pytest.raises(InputError, match="bands"):
            roles.grouping(many, "g", plan(**settings))
    else:
        assert len(roles.grouping(many, "g", plan(**settings))) == levels


def test_a_patients_id_cannot_be_blank_and_a_level_can():
    gaps = table(mrn=["p", None], sex=["F", None])
    assert roles.grouping(gaps, "sex", PLAN).to_pylist() == ["F", None]
    with pytest.raises(InputError):
        roles.grouping(gaps, "mrn", PLAN)


def test_features_are_what_is_no_id_label_score_or_weight():
    assert roles.feature_names(table(w=[1, 2], nested=[[1], [2]]), plan(cluster_by="MRN", weight_by="w")) == [
        "age"
    ]
    twice = read_table(Upload(b"row_id,age,Age,sex\na,1,2,F\n"), "table")
    with pytest.raises(InputError):
        Kept().store(plan()).read(
            SetRef(""), lambda: twice, Needs(all_features=True), others=False, trusted=False
        )


def test_a_float32_outcome_is_its_decimal_unless_the_plan_pins_the_other_reading():
    def narrow():
        return table(y_true=pa.array([0.1, 0.2], pa.float32()))

    task = Regression()
    exact = roles.fingerprint(table(y_true=np.float32([0.1, 0.2]).astype(float)), task)
    assert roles.fingerprint(narrow(), task) == hashlib.sha256(b"a\t0.2\nb\t0.1\n").hexdigest() != exact
    assert roles.fingerprint(narrow(), task, [exact]) == exact
    assert roles.read_outcomes(narrow(), task).tolist() == [0.1, 0.2]


def test_what_an_erasure_destroys_is_salted_and_a_subgroup_is_not(kept):
    def salt(kind, name, plan=PLAN):
        return salt_of(kept(kept.store(plan).add(table(), kind, name)))

    assert salt("feature", "age") == salt("text", "mrn") == SALT
    assert salt("text", "age") == salt("text", "mrn", replace(PLAN, sites="mrn")) == b""
    assert kept.values(kept.store().add(table(), "feature", "age")) == [70, 60]
    assert kept.values(kept.store().add(table(), "text", "age")) == ["70", "60"]


@pytest.mark.parametrize(("kind", "as_it_was"), [("text", text_of), ("feature", feature_of)])
def test_a_column_that_an_older_method_pinned_is_read_as_it_was(kept, kind, as_it_was):
    rows = table(Lab=["007", "8.0"] if kind == "text" else ["01", "02"])
    then = kept.add_column(as_it_was(rows, "Lab").take(BACKWARDS), SALT * (kind == "feature"))
    now = kept.store().add(rows, kind, "Lab")
    assert now != then == kept.store(pins={f"{kind} lab": then}).add(rows, kind, "Lab")
    assert kept.store(pins={f"{kind} lab": "changed"}).add(rows, kind, "Lab") == now


def test_a_column_that_is_refused_today_stands_only_if_it_was_pinned_so_and_is_not_declared(kept):
    rows = table({"g": [f"g{n}" for n in range(MAX_LEVELS + 1)]})
    then = kept.add_column(text_of(rows, "g"))

    def add(pinned, **settings):
        return kept.store(plan(**settings), {"text g": pinned}, lambda c: c).add(rows, "text", "g")

    assert add(then) == then
    declared, patients = {"schema": Schema({"g": "code"})}, {"cluster_by": "g", "sites": "g"}
    for pinned, settings in ((None, {}), ("changed", {}), (then, declared), (then, patients)):
        with pytest.raises(InputError, match="bands"):
            add(pinned, **settings)


def test_an_erased_row_weighs_one(kept):
    store = kept.store(plan(weight_by="age"), arranged=lambda weights: np.r_[weights, np.nan])
    assert (
        kept.values(store.add_weights(table())) == [60, 70, 1] and kept.store().add_weights(table()) is None
    )


@pytest.mark.parametrize(
    ("needs", "others", "features", "further"),
    [
        ({}, False, ["AGE"], []),
        ({}, True, ["AGE"], ["lab"]),
        ({"all_features": True}, False, ["AGE", "lab"], []),
        ({"training_features": True}, True, ["AGE", "lab"], []),
    ],
)
def test_a_set_has_the_columns_that_are_needed(kept, needs, others, features, further):
    needed = Needs(("mrn",), ("AGE",), **needs)
    ref = kept.store().read(SetRef(""), lambda: table(lab=[1, 2]), needed, others=others, trusted=False)
    assert (kept.each(ref.keys), [*ref.features], [*ref.other_features]) == (
        {"mrn": ["q", "p"]},
        features,
        further,
    )
    assert (ref.every_feature, ref.weights) == (bool(needs), None)


def test_a_column_that_stands_twice_is_passed_over_where_no_criterion_reads_it(kept):
    twice = read_table(Upload(b"row_id,age,Age,sex\na,1,2,F\nb,1,2,M\n"), "table")
    ref = kept.store(plan()).read(SetRef(""), lambda: twice, Needs(), others=True, trusted=False)
    assert [*ref.other_features] == ["sex"]


def test_pins_stand_for_a_table_only_where_they_are_trusted(kept):
    pins = {"text mrn": "a", "feature age": "b", "sampling weights": "c"}
    store, needs = kept.store(replace(PLAN, weight_by="w"), pins), Needs(("MRN",), ("age",))
    ref = store.read(SetRef(""), pytest.fail, needs, others=False, trusted=True)
    assert ref == SetRef("", {"MRN": "a"}, {"age": "b"}, weights="c")
    ref = store.read(SetRef(""), lambda: table(w=[1, 2]), needs, others=False, trusted=False)
    assert (kept.values(ref.weights), kept.each(ref.features)) == ([2, 1], {"age": [70, 60]})
    assert kept.store(PLAN, pins).read(SetRef(""), table, Needs(), others=False, trusted=True).weights is None


def test_scores_and_controls_are_in_the_sets_order_with_room_for_the_erased(kept):
    aligner = Aligner(text("a", "gone", "b"), "set", np.array([True, False, True]))
    scores = roles.read_scores(table(), aligner, TASK, kept).scores
    assert repr(kept.values(scores)) == "[0.0, None, 0.5]"
    found = roles.read_controls(table(c=[0.1, 0.2]), aligner, TASK, Needs(controls=("c",)), kept)
    assert kept.each(found) == {"c": [0.2, None, 0.1]}
    with pytest.raises(InputError, match=r"lacks 2 of the refits.*first `d`"):
        roles.read_controls(table(c=[0.1, 0.2]), aligner, TASK, Needs(controls=(*"cde",)), kept)


def test_a_manifest_has_what_the_plan_reads_under_the_test_sets_names(kept):
    rows, locked = table(lab=[1, 2], own=[3, 4]), {"AGE": np.ones(1), "Lab": np.ones(1), "theirs": np.ones(1)}
    ref = kept.manifest(rows, Needs(training_keys=("mrn",)), **locked)
    assert (ref.rows, kept.each(ref.keys), ref.labels, ref.scores) == (2, {"mrn": ["p", "q"]}, None, None)
    assert kept.each(ref.features) == {"AGE": [60, 70], "Lab": [1, 2]}
    every = Needs(training_features=True, training_labels=True, training_scores=True)
    ref = kept.manifest(rows, every, **locked)
    assert [*ref.features] == ["AGE", "Lab", "own"]
    assert (kept.values(ref.labels), kept.values(ref.scores)) == ([1, 0], [0.5, 0])
    assert kept.manifest(rows).features == {} and [*kept.manifest(rows, every).features] == [
        "age",
        "lab",
        "own",
    ]
    with pytest.raises(InputError, match="no feature columns"):
        kept.manifest(table(age=None), every)


def test_no_value_of_a_manifest_can_be_guessed_from_its_columns_digest(kept):
    needs = Needs(training_keys=("mrn",), training_features=True)
    first, again, other, third = (
        kept.manifest(table(**each), needs) for each in ({}, {}, {"age": [1, 2]}, {"mrn": ["x", "y"]})
    )
    assert first == again and first.keys != other.keys and first.features != third.features


def test_a_manifest_keeps_nothing_of_an_erased_patient(kept):
    needs = Needs(training_keys=("mrn", "sex"), training_features=True)
    ref = kept.manifest(table(sex=["F", "M"]), needs, erased=erased("mrn", "p"))
    assert kept.each(ref.keys) == {"mrn": ["(erased) submitted 0", "q"], "sex": [None, "M"]}
    assert kept.each(ref.features) == {"age": [None, 70], "sex": [None, "M"]}


NUMBERS, WORDS = np.ones(1), text("x")


@pytest.mark.parametrize(
    ("values", "locked", "loosely", "needed"),
    [
        ([1, 2], WORDS, ["1", "2"], ["1", "2"]),
        (["1", "2"], NUMBERS, [1, 2], [1, 2]),
        (["1.5", "unknown"], NUMBERS, [1.5, None], [1.5, None]),
        (["1", "2", "3", "5 mg"], NUMBERS, [1, 2, 3, None], "not a plain number"),
        (["1", "high", "low"], NUMBERS, ["1", "high", "low"], "not a number"),
    ],
)
def test_a_training_feature_is_read_as_the_test_sets_is(kept, values, locked, loosely, needed):
    rows = table({"lab": values})
    assert kept.each(kept.manifest(rows, lab=locked).features) == {"lab": loosely}
    if isinstance(needed, str):
        with pytest.raises(InputError, match=needed):
            kept.manifest(rows, Needs(training_features=True), lab=locked)
    else:
        assert kept.each(kept.manifest(rows, Needs(training_features=True), lab=locked).features) == {
            "lab": needed
        }


def test_the_plans_type_comes_before_the_test_sets(kept):
    declared = plan(schema=Schema({"age": "code"}))
    assert kept.each(kept.manifest(table(), plan=declared, age=NUMBERS).features) == {"age": ["60", "70"]}


@pytest.mark.parametrize("needs", [Needs(training_features=True), Needs(training_keys=("stay",))])
def test_a_duration_has_no_unit_that_could_be_compared(kept, needs):
    rows = table({"stay": pa.array([1, 2], pa.duration("s"))})
    with pytest.raises(InputError):
        kept.manifest(rows, needs, stay=NUMBERS)
    assert kept.manifest(rows, stay=NUMBERS).rows == 2


def test_validation_rows_are_the_candidates_with_each_column_from_the_first_table_that_has_it(kept):
    candidate = table(y_true=None, mrn=None, w=[3, 4])
    previous = table(
        {name: values[::-1] for name, values in ROWS.items()}, y_score=[0.1, 0.2], age=[1, 2], w=[1, 2]
    )
    needs, weighted = Needs(("mrn", "absent"), ("age",)), replace(PLAN, weight_by="w")
    found = kept.validation(
        candidate, previous, weighted, needs, anchor=table(y_score=[0.7, 0.8], mrn=[*"xy"])
    )
    ref = found.test_set
    assert kept(ref.labels) == b"a\t0\nb\t1\n" and kept.values(ref.weights) == [4, 3]
    assert kept.each({**ref.keys, **ref.features}) == {"mrn": ["q", "p"], "age": [70, 60]}
    scores = [kept.values(each.scores) for each in (found.previous, found.anchor, found.candidate)]
    assert scores == [[0.1, 0.2], [0.8, 0.7], [0, 0.5]]
    bare = kept.validation(table(), table(), weighted)
    assert (bare.anchor, bare.test_set.weights) == (None, None)


@pytest.mark.parametrize(
    ("tables", "more", "said"),
    [
        ((table(y_true=None), table(y_true=None)), {}, "Neither validation table"),
        ((table(), table(y_true=[0, 0])), {}, "disagree on `y_true` in 1 rows"),
        ((table(), table()), {"locked": [Aligner(text("z"), "set"), Aligner(text("a"), "set")]}, "shares 1"),
    ],
)
def test_validation_rows_need_one_label_each_and_no_locked_id(kept, tables, more, said):
    with pytest.raises(InputError, match=said):
        kept.validation(*tables, **more)


def test_validation_rows_keep_nothing_of_a_patient_whom_either_table_shows_to_be_erased(kept):
    ref = kept.validation(table(mrn=None), table(), PLAN, Needs((), ("age",)), erased("mrn", "p")).test_set
    assert unpack_labels(kept(ref.labels), TASK)[0].to_pylist() == ["a", "(erased) submitted 1"]
    assert kept.each(ref.features) == {"age": [70, None]}


@pytest.mark.parametrize(
    ("declared", "cell", "read"),
    [
        ("number", "1,234.5", "1234.5"),
        ("code", "TRUE", "TRUE"),
        (None, "TRUE", "true"),
        (None, "1,234.5", "1,234.5"),
    ],
)
def test_a_manifests_key_is_read_as_the_plan_declares_it(kept, declared, cell, read):
    planned = replace(PLAN, schema=Schema(types={"ward": declared} if declared else {}))
    rows = table(ward=[cell] * 2)
    ref = roles.read_manifest(rows, planned, Needs(training_keys=("ward",)), SetRef("set"), kept, NOBODY)
    assert kept.each(ref.keys) == {"ward": [read] * 2}


def test_a_task_with_unnamed_classes_takes_them_from_the_outcomes_for_a_fingerprint():
    rows = table({"row_id": [*"abc"], "y_true": [*"xyz"]})
    assert roles.fingerprint(rows, Multiclass()) == roles.fingerprint(rows, Multiclass(tuple("xyz")))


def test_validation_tables_must_agree_on_every_column_of_an_outcome(kept):
    task = Survival.of({"horizons": [5]})
    one, other = (table(y_true=None, time=[3, 4], event=[1, last]) for last in (0, 1))
    with pytest.raises(InputError, match=r"disagree on .* in 1 rows"):
        roles.read_validation({"candidate": one, "previous": other}, PLAN, task, NOTHING, (), kept, NOBODY)


def test_a_training_feature_that_the_plan_declares_is_not_read_as_the_test_sets(kept):
    planned = replace(PLAN, schema=Schema(types={"ward": "code"}))
    ref = kept.manifest(table(ward=["A", "B"]), Needs(training_features=True), planned, ward=np.ones(1))
    assert kept.values(ref.features["ward"]) == ["A", "B"]


def test_each_validation_row_of_an_erased_patient_is_blanked_in_its_own_place(kept):
    rows = table(
        {"row_id": [*"abc"], "y_true": [1, 0, 1], "y_score": [0.5] * 3, "mrn": [*"pqr"], "age": [50, 60, 70]}
    )
    ref = kept.validation(rows, rows, PLAN, Needs((), ("age",)), erased("mrn", "r")).test_set
    assert kept.each(ref.features) == {"age": [50, 60, None]}


def test_a_manifests_key_with_value_labels_is_read_as_the_test_sets_is(kept):
    planned = replace(PLAN, schema=Schema(types={"ward": "number"}))
    labels, codes = text("North", "South"), text("1", "2")
    rows = KeptTable((("row_id", text("a", "b")), ("ward", labels)), {"ward": codes}).as_table("table")
    ref = roles.read_manifest(rows, planned, Needs(training_keys=("ward",)), SetRef("set"), kept, NOBODY)
    assert (
        kept.each(ref.keys)
        == {"ward": planned.schema.levels(rows, "ward").to_pylist()}
        == {"ward": ["1", "2"]}
    )
