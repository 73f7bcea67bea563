"""From evidence to the trial that is measured: layouts, pooled parts, spellings and missing pieces."""

from dataclasses import replace
from math import nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ledger_store import VerificationError
from medagentrx.criteria.suite import Rules
from medagentrx.protocol import stored_format
from medagentrx.protocol.evidence import loader, pieces
from medagentrx.protocol.evidence.erased import Erased, id_columns
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, RefitRef, ScoresRef, SetRef
from medagentrx.protocol.records import Addition
from medagentrx.protocol.screening import screened
from medagentrx.protocol.status import status_of
from tests.protocol.books import LOCKED, TODAY, checks, inputs, plan
from tests.protocol.parts import Parts
from tests.protocol.test_finer_admission import stored
from tests.protocol.test_fold import planned
from tests.protocol.test_next_version import REGRESSION

SALT = bytes(range(32))


def text(*values):
    return pa.array(values, pa.large_string())


def test_the_stored_layouts_keep_their_bytes():
    assert pieces.pack(text("aX", None)) == b"text\naX\0\0"
    assert pieces.pack(np.zeros(1), SALT) == b"salted:\n" + SALT + b"float64\n" + bytes(8)
    assert [pieces.salt_of(pieces.pack(text("a" * 50), salt)) for salt in (SALT, b"")] == [SALT, b""]
    assert pieces.unpack(pieces.pack(text("aX", None, "abcde"), SALT)).to_pylist() == ["aX", None, "abcde"]
    assert pieces.unpack(b"text\nab\0").to_pylist() == ["ab"]
    assert pieces.unpack_labels(b"X1\t1\n", plan().outcome)[0].to_pylist() == ["X1"]
    for damaged in (b"float64\n123", b"a model"):
        with pytest.raises(VerificationError, match="is not a column"):
            pieces.unpack(damaged)


def test_erased_ids_that_were_equal_stay_equal_and_a_gap_is_no_erased_id():
    ids = pieces.blanked(text("a", "b", "a", "c", None), np.arange(5) < 3, "table")
    assert ids.to_pylist() == [f"(erased) table {row}" for row in (0, 1, 0)] + ["c", None]
    assert pieces.placeholders(ids).tolist() == [True] * 3 + [False] * 2


def test_evidence_that_is_forgotten_is_no_longer_in_memory():
    evidence = pieces.Evidence({}.__getitem__)
    digest = evidence.add(b"a patient")
    evidence.forget()
    assert evidence.in_memory(digest) is None


def test_an_erased_patient_is_known_by_any_column_of_ids_but_never_by_a_site():
    rules = plan(forbid_overlap_on=("case", "absent"), cluster_by="site", clusters_are="sites")
    columns = {
        "row_id": [*"abcd"],
        "case": [*"efg", None],
        "patient_id": [*"ijkl"],
        "site": [*"mnop"],
        "age": 7,
    }
    table = rules.schema.open(pd.DataFrame(columns), "table", labels=False)
    assert [*id_columns(table, rules)] == ["row_id", "case", "patient_id"]
    asked = {"row_id": "A", "case": "f", "patient_id": "d", "site": "p"}
    hashes = {next(Erased(b"key").hashed(column, text(each))) for column, each in asked.items()}
    assert Erased(b"key", hashes).rows_in(table, rules).tolist() == [True, True, False, False]


def test_an_entry_names_all_that_it_read_and_the_set_that_pays():
    read = Inputs(
        SetRef("set", weights="weights", endpoints=("A",)),
        controls={"shuffled": "control"},
        manifest=ManifestRef(1, keys={"id": "training ids"}),
        refit=RefitRef("refit", 0, 0.0),
        secondary=Inputs(SetRef("second")),
        validation=Inputs(SetRef("validation")),
        added=(Inputs(SetRef("batch")),),
        account="payer",
    )
    named = {"set", "weights", "control", "training ids", "refit", "second", "validation", "batch"}
    assert (set(read.digests()), read.payer) == (named, "payer")
    assert dict(read.test_set.pinned) == {"sampling weights": "weights", "set its endpoints": "('a',)"}


def test_each_kind_of_entry_keeps_its_name_and_a_plan_keeps_the_method_of_its_day():
    kinds = "proposal addition update retraction erasure rollback disclosure monitor run restoration"
    assert stored_format.KINDS.keys() >= set(kinds.split())
    adoption = Parts().state.adoption
    methods = [stored_format.record_of(stored(adoption, 0, method)).method for method in (3, 99)]
    assert methods == [3, adoption.method]


def two_parts(parts, first, second):
    """Their candidate's scores are 0.1, 0.2 and so on. No test reads the second row."""
    return (
        Inputs(parts.ref("a", "abc", [0, nan, 1], **first), candidate=parts.scores([0.1, 0.2, 0.3])),
        Inputs(parts.ref("b", "de", "01", **second), candidate=parts.scores([0.4, 0.5])),
    )


def test_parts_are_pooled_without_unread_rows_and_with_what_they_all_have():
    parts = Parts()
    first, second = two_parts(parts, {}, {})
    columns = [{"age": [1, 2, 3], "bmi": [1, 2, 3]}, {"age": [4, 5], "bmi": "xy"}]
    first, second = (
        replace(
            part, test_set=replace(part.test_set, other_features={n: parts.column(v) for n, v in own.items()})
        )
        for part, own in zip((first, second), columns, strict=True)
    )
    trial = Loader(parts.plan).trial(parts.evidence, replace(first, anchor=first.candidate, added=(second,)))
    assert (trial.candidate.values.tolist(), [*trial.cohort.rows.features]) == ([0.1, 0.3, 0.4, 0.5], ["age"])
    assert trial.anchor is None
    parted = loader.pooling_of(trial.cohort).parted(trial.candidate.values)
    assert [np.nan_to_num(each).tolist() for each in parted] == [[0.1, 0, 0.3], [0.4, 0.5]]
    assert [len(each) for each in loader.Pooling([1, 2, 3]).parted(np.zeros(6))] == [1, 2, 3]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("a key in one part", "do not have the same columns"),
        ("a feature in one part", "do not have the same columns"),
        ("short scores", "has 1 rows where 3 belong"),
        ("words", "is text where numbers belong"),
        ("no candidate", "names no candidate"),
        ("no candidate in one part", "names no candidate"),
    ],
)
def test_evidence_that_does_not_fit_together_is_never_measured(fault, message):
    parts = Parts()
    first, second = two_parts(parts, {"sex": "FMF"} if fault == "a key in one part" else {}, {})
    changed = {
        "a feature in one part": {
            "test_set": replace(first.test_set, features={"age": parts.column([1, 2, 3])})
        },
        "short scores": {"candidate": parts.scores([0.5])},
        "words": {"candidate": parts.scores("abc")},
        "no candidate": {"candidate": None},
        "no candidate in one part": {"added": (replace(second, candidate=None),)},
    }
    read = replace(first, **{"added": (second,)} | changed.get(fault, {}))
    with pytest.raises(VerificationError, match=message):
        Loader(parts.plan).trial(parts.evidence, read)


def test_a_loader_keeps_a_few_cohorts_and_never_takes_one_comparator_for_another():
    parts, kept = Parts(), Loader(plan())
    ref, (low, high) = parts.ref("a", "ab", "01"), (parts.scores([each] * 2) for each in (0.1, 0.9))
    trial = kept.trial(parts.evidence, Inputs(ref, low, high, low))
    assert (trial.previous.values[0], trial.anchor.values[0]) == (0.1, 0.9)
    for others, same in ((5, True), (6, False)):
        for number in range(others):
            kept.cohort(parts.evidence, replace(ref, labels=f"{others} {number}"))
        assert (kept.cohort(parts.evidence, ref) is trial.cohort) is same


def test_each_endpoints_scores_are_stored_after_the_last_ones():
    parts, task = Parts(), planned(task="survival", outcome={"horizons": [1, 2]}).outcome
    for rows in (3, None):
        found = loader.scores_in(parts.evidence, parts.column(range(6)), rows, task)
        assert found.tolist() == [[0, 3], [1, 4], [2, 5]]


SINGLE, ODD = float(np.float32(0.7)), float(np.float32(0.01234567))


@pytest.mark.parametrize(
    ("given", "method", "read"),
    [
        ([SINGLE, ODD, float(np.float32(0.1234567))], 2, [0.7, ODD, 0.1234567]),
        ([float(f"{SINGLE:.15g}"), nan], 2, [0.7, nan]),
        ([SINGLE], 1, [SINGLE]),
        ([SINGLE, 0.123456789], 2, [SINGLE, 0.123456789]),
        ([SINGLE] * 70 + [0.123456789], 2, [SINGLE] * 70 + [0.123456789]),
    ],
)
def test_scores_that_were_all_float32_are_read_as_their_short_decimals(given, method, read):
    parts = Parts(method=method)
    scored = Inputs(
        parts.ref("a", map(str, range(len(given))), "0" * len(given)), candidate=parts.scores(given)
    )
    np.testing.assert_array_equal(Loader(parts.plan).trial(parts.evidence, scored).candidate.values, read)


@pytest.mark.parametrize(
    ("changes", "levels"),
    [({}, 2), ({"method": 1}, 3), ({"forbid_overlap_on": ("sex",)}, 3), ({"code": True}, 3)],
)
def test_spellings_are_one_level_except_in_ids_and_codes(changes, levels):
    parts = Parts() if "code" in changes else Parts(**changes)
    if "code" in changes:
        parts.plan = replace(parts.plan, schema=replace(parts.plan.schema, types={"sex": "code"}))
    assert len(parts.cohort_of(parts.ref("a", "abcd", "0101", sex="FFfM")).strata("sex")) == levels


def test_validation_data_are_spelt_as_the_set_that_they_stand_for():
    parts, kept = Parts(), Loader(plan())
    own = Inputs(parts.ref("own", "xy", "01", sex="fm"), candidate=parts.scores([0.1, 0.9]))
    for keys, names in (({}, ["sex=f", "sex=m"]), ({"sex": "FMF"}, ["sex=F", "sex=M"])):
        trial = kept.validation(parts.evidence, Inputs(parts.ref("a", "abc", "010", **keys), validation=own))
        assert ([each.name for each in trial.cohort.strata("sex")], trial.stands_for) == (names, 3)


@pytest.mark.parametrize("first", ["a", "(erased) submitted 0"])
def test_a_manifest_is_read_without_its_erased_rows(first):
    parts, kept = Parts(), slice(first != "a", None)
    keys = {
        "id": parts.column([first, "b", "c"]),
        "ward": parts.column("xyz"),
        "year": parts.column([7, 8, 9]),
    }
    manifest = ManifestRef(3, None, keys, {"age": parts.column([1, 2, 3])}, parts.column([0, 1, 1]))
    read = Inputs(parts.ref("a", "xy", "01"), candidate=parts.scores([0.1, 0.9]), manifest=manifest)
    found = Loader(parts.plan).trial(parts.evidence, read).training
    count, ids, features, y, scores = vars(found).values()
    assert (count, ids["ward"].to_pylist(), scores) == (len("xyz"[kept]), [*"xyz"[kept]], None)
    assert (features["age"].tolist(), y.tolist()) == ([1, 2, 3][kept], [0, 1, 1][kept])


def test_status_counts_the_rows_and_events_that_the_next_check_would_read():
    parts = Parts(fresh_rows=True)

    def counted(**changes):
        found = status_of(parts.state, replace(parts.plan, **changes), TODAY, parts.evidence)
        return found.check_rows, found.check_events, found.max_events

    staged = planned(performance={"accrual": {"max_events": 600}}).accrual
    assert counted(accrual=staged) == (None, None, 600)
    parts.lock(LOCKED, "abc", "011")
    assert (counted(), counted(accrual=staged)) == ((None, None, None), (3, 2, 600))
    parts.enter(Addition(Inputs(parts.ref("q1", "de", "01")), True, TODAY, 2, 1, ""))
    assert counted() == (5, 3, None)
    parts.check(1.0, replace(inputs(), added=(inputs("q1"),)))
    assert counted() == (0, None, None)
    for name, previous in (("q2", ScoresRef("x", release=1)), ("q3", None)):
        parts.enter(Addition(Inputs(SetRef(name), previous), True, TODAY, 2, 1, ""))
        assert parts.status("check_comparator_retired") is (previous is None)


def test_ids_are_read_as_codes_and_a_column_that_cannot_be_read_names_nobody():
    columns = {"row_id": ["a", "b"], "mrn": ["1,5", "NA"], "patient_id": [[1], [2]]}
    found = id_columns(plan().schema.open(pd.DataFrame(columns), "table", labels=False), plan())
    assert {name: ids.to_pylist() for name, ids in found.items()} == {
        "row_id": ["a", "b"],
        "mrn": ["1,5", None],
    }


@pytest.mark.parametrize(("y", "worst"), [(5.4, 9), (5.6, 2)])
def test_the_worst_stand_in_for_a_number_is_the_score_that_is_farthest_from_it(y, worst):
    parts = Parts(outcome=REGRESSION)
    cohort = parts.cohort_of(parts.ref("a", "abc", [1, 1, y]))
    assert loader._with_stand_ins(np.array([2, 9, nan]), cohort, worst=True)[2] == worst


def test_method_1_compared_a_manifests_ids_by_their_spelling_alone():
    found = []
    for method in (1, 2):
        parts = Parts(method=method, forbid_overlap_on=("id",))
        manifest = ManifestRef(1, keys={"id": parts.column(["MRN-0123"])})
        ref = parts.ref("a", "ab", "01", id=["MRN123", "MRN456"])
        read = Inputs(ref, candidate=parts.scores([0.1, 0.9]), manifest=manifest)
        trial = Loader(parts.plan).trial(parts.evidence, read)
        found.append(checks(screened(Rules.of(parts.plan), parts.request(), read, trial).failures))
    assert found == [[], ["DATA-002"]]


def test_peoples_grades_count_only_if_each_part_has_them():
    parts = Parts()
    scores, graded = parts.scores([0.2, 0.8]), parts.column([1, 1, 0, 1])
    first, second = (
        Inputs(parts.ref(name, [f"{name}1", f"{name}2"], [0, 1]), scores, candidate=scores) for name in "ab"
    )

    def people(theirs):
        read = replace(first, people=graded, added=(replace(second, people=theirs),))
        return Loader(parts.plan).trial(parts.evidence, read).people

    assert people(None) is None and people(graded).tolist() == [1, 0, 1, 0]


def test_a_manifest_without_ids_is_read_whole():
    parts = Parts()
    manifest = ManifestRef(3, None, {}, {"age": parts.column([1, 2, 3])}, parts.column([0, 1, 1]))
    read = Inputs(parts.ref("a", "xy", "01"), candidate=parts.scores([0.1, 0.9]), manifest=manifest)
    found = Loader(parts.plan).trial(parts.evidence, read).training
    assert (found.size, found.features["age"].tolist(), found.y.tolist()) == (3, [1, 2, 3], [0, 1, 1])


def test_a_tie_between_stand_ins_takes_the_highest_score():
    parts = Parts(outcome=REGRESSION)
    cohort = parts.cohort_of(parts.ref("a", "abc", [1, 1, 5.5]))
    assert loader._with_stand_ins(np.array([2, 9, nan]), cohort, worst=True)[2] == 9
