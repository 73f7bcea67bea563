"""`data add`, and the rows that looks and checks then read."""

import shutil
from math import log2

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from medagentrx import InputError, PlanError, Study
from medagentrx.guard import Guard
from tests.life.years import BAD, EQUAL, FIRST, GOOD, REVIEWED, Hospital, model
from tests.support import META, run

FRESH = {"performance": {"release_rows": "fresh"}}
PATIENTS = {"data": {"cluster_by": "patient_id"}}


def test_a_check_pools_the_added_rows_and_pays_for_what_the_old_ones_told(tmp_path):
    site = Hospital(tmp_path)
    first = site.check(BAD)
    before, added = len(site.entries()), site.add(500)
    assert [each["kind"] for each in site.entries()[before:]] == ["pin", "addition"]  # the locked set's pin
    site.add(400)
    assert len(site.entries()) == before + 3
    pooled = site.everyone[~site.everyone["row_id"].str.startswith("r")]
    assert (site.status.check_rows, site.status.check_events) == (1500, pooled["y_true"].sum())
    second = site.check(GOOD)
    aurocs = [roc_auc_score(pooled["y_true"], each(pooled)["y_score"]) for each in (GOOD, FIRST)]
    assert second.criteria[0].estimate == pytest.approx(aurocs[0] - aurocs[1])
    assert (added.rows, bool(second), second.level, site.rows_read()) == (
        500,
        True,
        pytest.approx(first.level / 2 * REVIEWED**2),
        [600, 500, 400],
    )
    assert site.replays()


def test_fresh_rows_pay_nothing_for_the_old_ones_and_those_then_answer_looks(tmp_path):
    site = Hospital(tmp_path, **FRESH)
    guard = Guard(site.plan, mode="exact")
    guard.submit(GOOD(site.everyone), META)
    assert site.rows_read("look") == [300]
    first = site.check(BAD)
    assert site.check(GOOD).failed_checks == ("LIFE-005",)
    site.add(700)
    guard.submit(GOOD(site.everyone), META)
    assert site.rows_read("look") == [300, 600]
    second = site.check(GOOD)
    assert (bool(second), second.level, site.rows_read()) == (
        True,
        pytest.approx(first.level * REVIEWED),
        [700],
    )
    # The checks share the plan's alpha, though no row is read twice.
    assert (site.status.checks_used, site.status.alpha_used) == (2, 0.0125)

    guard.submit(GOOD(site.everyone), META)
    assert (site.rows_read("look"), site.entries("look")[-1]["observed"]["measurements"][0]["estimate"]) == (
        [300, 600, 700],
        0,
    )
    guard.submit(GOOD(site.table), META)  # a loop that knows only the first rows goes on
    assert site.rows_read("look") == [300]
    assert site.replays()


def test_rows_for_looks_reach_a_check_only_where_nothing_is_sealed(tmp_path):
    for sealed, read in ((600, [600]), (0, [300, 200])):
        site = Hospital(tmp_path / str(sealed), sealed, data={"reuse": "adjusted"})
        site.add(200, to="locked")
        Guard(site.plan).submit(GOOD(site.everyone), META)
        result = site.check(GOOD)
        assert (site.rows_read("look"), site.rows_read(), result.surprise_bits) == (
            [300, 200],
            read,
            0 if sealed else pytest.approx(1 - log2(REVIEWED)),
        )
        assert site.replays()


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    site = Hospital(tmp_path_factory.mktemp("grown"), **PATIENTS)
    site.add(100)
    return site


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s, t: s.newest, "added already, on 20"),
        (lambda s, t: s.newest.sample(frac=1, random_state=0), "added already, on 20"),
        (
            lambda s, t: pd.concat([t, s.newest[:1]]),
            r"`row_id`\) who are among those added on .* 1 of its 101",
        ),
        (lambda s, t: pd.concat([t, s.sealed[:2]]), r"`row_id`\) who are in the release set"),
        (
            lambda s, t: t.assign(patient_id=["RP-007", *t["patient_id"][1:]]),
            r"`patient_id`\) who are in the locked",
        ),
        (lambda s, t: pd.concat([t, t[:1]]), "repeats an earlier one"),
        (lambda s, t: t.drop(columns="patient_id"), "patient_id"),
        (lambda s, t: t.drop(columns="y_true"), "y_true"),
        (lambda s, t: t.drop(columns="y_score"), "y_score"),
        (lambda s, t: t[:0], "has no rows"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(grown, spoil, message):
    before = grown.snapshot()
    with pytest.raises(InputError, match=message):
        Study.open(grown.plan).add_data(spoil(grown, grown.patients(100)))
    assert grown.snapshot() == before


def test_new_patients_may_come_from_the_same_hospitals(tmp_path):
    site = Hospital(tmp_path, 0, data={"cluster_by": "sex", "clusters_are": "sites"})
    assert site.add(100).rows == 100
    site = Hospital(tmp_path / "overlap", 30, data={"forbid_overlap_on": ["sex"]})
    assert [site.add(10).rows for _ in range(2)] == [10, 10]


def test_a_column_of_overlap_with_many_values_names_patients(tmp_path):
    site = Hospital(tmp_path, 30, data={"forbid_overlap_on": ["patient_id"]})
    table = site.patients(10)
    with pytest.raises(InputError, match=r"`patient_id`\) who are in the release set"):
        site.add(table.assign(patient_id=[site.sealed["patient_id"].iloc[0], *table["patient_id"][1:]]))


def test_the_same_patients_cannot_come_again_in_other_groups(tmp_path):
    site = Hospital(tmp_path, performance={"subgroups": {"by": ["sex"], "max_drop": 0.1}})
    site.add(100)
    regrouped = site.newest.assign(sex=site.newest["sex"].to_numpy()[::-1])
    for table in (regrouped, regrouped.assign(y_score=BAD(regrouped)["y_score"])):
        with pytest.raises(InputError, match="added table has changed in: sex"):
            Study.open(site.plan).add_data(table, scored_by=0)


def test_scores_that_have_answered_cannot_be_replaced(tmp_path):
    site = Hospital(tmp_path)
    site.add(100)
    site.check(BAD)
    rescored = site.newest.assign(y_score=BAD(site.newest)["y_score"])
    for scored_by, message in ((None, "say whose they are"), (0, "can no longer change")):
        with pytest.raises(InputError, match=message):
            Study.open(site.plan).add_data(rescored, scored_by=scored_by)


def test_a_file_as_a_spreadsheet_saves_it_gives_the_clean_result_in_a_new_process(tmp_path):
    subgroups = {"subgroups": {"by": ["sex"], "max_drop": 0.1}}
    clean, messy = (Hospital(tmp_path / name, performance=subgroups) for name in "ab")
    clean.add(table := clean.patients())
    messy.everyone = clean.everyone
    saved = table.assign(sex=table["sex"].str.lower(), note="Zoë")
    saved.to_csv(tmp_path / "q2.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    ran = run("data", "add", tmp_path / "q2.csv", messy.plan, "--encoding", "windows-1252")
    assert "The next check reads 1,200 rows with" in ran.out and "q2.csv, added 20" in ran.out
    (tmp_path / "q2.csv").unlink()
    assert [each.estimate for each in messy.check(EQUAL).criteria] == [
        each.estimate for each in clean.check(EQUAL).criteria
    ]
    assert b"Zo" not in b"".join(
        each.read_bytes()[:20] for each in (tmp_path / "b/ledger.jsonl.evidence").iterdir()
    )


def test_a_later_revision_can_read_another_column_and_a_lost_table_can_be_put_back(tmp_path):
    site = Hospital(tmp_path)
    table = site.patients()
    site.add(table.drop(columns="patient_id"))
    site.revise(2, performance={"subgroups": {"by": ["sex"], "max_drop": 0.1}}, **PATIENTS)
    Study.open(site.plan).adopt_plan()
    with pytest.raises(InputError, match="patient_id"):
        site.check(GOOD)
    Study.open(site.plan).add_data(table)
    backup = shutil.move(tmp_path / "ledger.jsonl.tables", tmp_path / "backup")
    with pytest.raises(InputError, match="Restore it from a backup"):
        Study.open(site.plan).update_data(table[["row_id"]].assign(age=50))
    shutil.move(backup, tmp_path / "ledger.jsonl.tables")
    assert {each.subgroup for each in site.check(GOOD).criteria} == {None, "sex=F", "sex=M"}
    assert site.replays()


def test_after_a_change_of_model_nobody_guesses_whose_scores_a_table_holds(tmp_path):
    site = Hospital(tmp_path, **FRESH)
    assert site.check(GOOD)
    assert "add it again with `--scored-by 1`" in site.add(serving=FIRST, scored_by=None).messages[0]
    for given in ({}, {"previous": FIRST(site.everyone)}):
        with pytest.raises(InputError, match=r"no scores of 2@.* pass the table as `previous`"):
            site.check(model(0.6), "3", **given)
    assert "600 patients are left out" in site.run("monitor").out

    # A wrong word can be put right until the rows have answered, but only by an entry.
    table, right = site.newest, site.newest.assign(y_score=GOOD(site.newest)["y_score"])
    assert Study.open(site.plan).add_data(table, scored_by=1).mended
    assert site.check(model(0.6), "3", previous=right).failed_checks == ("DATA-006",)
    assert Study.open(site.plan).add_data(table, scored_by=0).scored_by == ("the first model",)
    assert site.check(model(0.6), "3", previous=table.round(9)).failed_checks == ("DATA-006",)
    Study.open(site.plan).add_data(right, scored_by=1)
    assert (site.status.added_rows, site.status.unmonitored_rows) == (600, 600)
    assert site.check(model(0.6), "3").failed_checks == ("PERF-001",)
    with pytest.raises(InputError, match="can no longer change"):
        Study.open(site.plan).add_data(table, scored_by=1)
    added = site.add(serving=GOOD, scored_by=None)
    assert (added.messages, added.mended) == ((), False)
    assert site.replays()


def test_one_table_cannot_stand_for_two_models(tmp_path):
    site = Hospital(tmp_path, **FRESH)
    assert site.check(GOOD)
    with pytest.raises(InputError, match="also given for another model"):
        site.add(serving=FIRST, before=FIRST)
    site.add(serving=BAD)
    Study.open(site.plan).roll_back(by="Lead", reason="Broken.")
    assert "has the scores of 2@" in site.check(model(1.5), "3", previous=site.newest).messages[0]
    assert site.replays()


def test_a_plan_that_is_used_up_says_how_to_check_on_the_new_patients(tmp_path):
    site = Hospital(tmp_path, max_updates=1)
    site.check(BAD)
    table = site.patients()
    assert "`medagentrx plan renew`" in site.add(table).messages[0]
    site.revise(2, release=table, **FRESH)
    Study.open(site.plan).adopt_plan()
    site.add(100)
    assert (site.check(BAD).level, site.rows_read()) == (pytest.approx(0.025 * REVIEWED**2), [600, 100])
    site.revise(3, release=site.newest, **FRESH)
    with pytest.raises(PlanError, match="whom a check has read"):
        Study.open(site.plan).adopt_plan()
    assert site.replays()


def test_the_anchor_on_new_rows_is_the_first_model_and_not_the_one_in_service(tmp_path):
    drift = {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": 0.02}}
    site = Hospital(tmp_path, performance=drift)
    assert site.check(GOOD)
    site.add(serving=GOOD)
    with pytest.raises(InputError, match=r"no scores of the first model .* as `anchor`"):
        site.check(GOOD, "3")
    previous, anchor = site.check(GOOD, "3", anchor=FIRST(site.newest)).criteria
    assert (previous.estimate, anchor.estimate > 0.02) == (0, True)
    assert site.replays()


def test_a_set_that_was_pooled_by_hand_is_not_counted_twice(tmp_path):
    site = Hospital(tmp_path)
    site.add()
    site.revise(2, release=(pooled := pd.concat([site.sealed, site.newest])))
    Study.open(site.plan).adopt_plan()
    with pytest.raises(InputError, match="has added already"):
        site.check(GOOD, release_set=pooled, previous=FIRST(site.everyone))
