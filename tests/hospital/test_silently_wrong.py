"""Inputs that tools of this kind have misread without a word, each with its right result."""

import hashlib
import io

import numpy as np
import pandas as pd
import pytest
import yaml

from medagentrx import InputError
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard, Validation
from tests.hospital.files import init, saved
from tests.support import AUROC, META, Site, better, cohort, fingerprint, run, scored, worse

OVERLAP = {"forbid_overlap_on": ["patient_id"]}


def leaking(cell, seed=0, prefix="r"):
    table = cohort(400, seed, prefix)
    lab = (5 * table["y_true"] + np.random.default_rng(seed).random(400)).round(3).astype(str)
    return table.assign(lab=lab.mask(table.index == 7, cell))


def preflight(site, manifest):
    return site.guard().preflight(better(site.table), META, manifest)


def rule_site(tmp_path, field, op, value, **types):
    data = {"training_inclusion": {"field": field, "op": op, "value": value}}
    return Site(tmp_path, cohort(100), data=data | ({"columns": types} if types else {}))


@pytest.mark.parametrize("cell", ["", ".", "\\N", "<0.01", ".a", "hemolysed", "5 mg"])
def test_one_odd_cell_hides_no_leak(tmp_path, cell):
    assert "Withheld `lab`" in init(tmp_path, leaking(cell)).out
    assert "lab" not in pd.read_parquet(tmp_path / "study/agent/features.parquet")
    site = Site(tmp_path / "site", criteria=[AUROC, {"validator": "honest_eval.label_proxy"}])
    manifest = saved(leaking(cell, 1, "t"), "csv", tmp_path / "manifest.csv")
    assert preflight(site, manifest).failed_checks == ("honest_eval.label_proxy",)


DRESSED = {
    "units": "{:.1f} mg/dL".format,
    "money": "${:,.2f}".format,
    "thousands points": lambda value: f"{value:,.1f}".translate({44: 46, 46: 44}),
    "minus sign": "\u2212{:.1f}".format,
    "brackets": "({:.1f})".format,
}


@pytest.mark.parametrize("dress", DRESSED)
def test_units_and_separators_hide_no_leak(tmp_path, dress):
    def dressed(table):
        return table.assign(lab=(900 * table["lab"].astype(float) + 500).map(DRESSED[dress]))

    assert "Withheld `lab`" in init(tmp_path, dressed(leaking("0.5"))).out
    site = Site(tmp_path / "site", criteria=[AUROC, {"validator": "honest_eval.label_proxy"}])
    assert preflight(site, dressed(leaking("0.5", 1, "t"))).failed_checks == ("honest_eval.label_proxy",)


@pytest.mark.parametrize("missing", [".", "\\N", ""])
def test_a_mark_for_missing_is_no_patient(tmp_path, missing):
    table = cohort(400)
    table.loc[:99, "patient_id"] = missing
    assert "100 rows whose `patient_id` is missing" in init(tmp_path, table, "--cluster-by", "patient_id").err
    with pytest.raises(InputError, match="100 rows whose `patient_id` is missing"):
        preflight(Site(tmp_path / "site", data=OVERLAP), table)


@pytest.mark.parametrize("levels", [["None", "mild"], ["0117", "0042"], ["TRUE", "FALSE"], ["a", "NA"]])
def test_a_trip_through_pandas_hides_no_row(tmp_path, levels):
    table = cohort(400).assign(pain=np.where(np.arange(400) < 100, *levels))
    trained = cohort(400, 1, "t").assign(pain=levels * 200)
    manifest = pd.read_csv(io.StringIO(pd.concat([trained, table[:100]]).to_csv(index=False)))
    site = Site(
        tmp_path, table.drop(columns="patient_id"), criteria=[AUROC, {"validator": "honest_eval.row_overlap"}]
    )
    assert "exact copies of 100 of 400" in preflight(site, manifest).reason


@pytest.mark.parametrize(
    ("locked", "trained"), [("P{:04}", "b'P{:04}'"), ("P-{:04}", "P-{}"), ("P{:04}", "{}")]
)
def test_rewritten_ids_are_the_same_patients(tmp_path, locked, trained):
    site = Site(tmp_path, cohort(200).assign(patient_id=list(map(locked.format, range(200)))), data=OVERLAP)
    found = preflight(site, pd.DataFrame({"patient_id": map(trained.format, range(170, 600))}))
    assert (found.failed_checks, "30 of 430" in found.reason) == (("DATA-002",), True)
    assert preflight(site, pd.DataFrame({"patient_id": map(trained.format, range(200, 600))})).allowed


def test_hashes_in_capitals_among_others_are_the_same_patients(tmp_path):
    ids = [hashlib.sha256(bytes([each])).hexdigest() for each in range(250)]
    site = Site(tmp_path, cohort(100).assign(patient_id=ids[:100]), data=OVERLAP)
    manifest = pd.DataFrame({"patient_id": [*map(str.upper, ids[90:100]), *ids[100:]]})
    assert "10 of 160" in preflight(site, manifest).reason


def test_rs_t_and_f_hide_no_row(tmp_path):
    table = cohort(400).drop(columns="patient_id").assign(smoker=["T", "F"] * 200)
    site = Site(tmp_path, table, criteria=[AUROC, {"validator": "honest_eval.row_overlap"}])
    assert "copies of 100 of 400" in preflight(site, table[:100].assign(smoker=[True, False] * 50)).reason


def test_an_event_of_zero_needs_a_column_of_another_name(tmp_path):
    assert "Give the column another name" in init(tmp_path, cohort(400), "--event-label", 0).err


def test_an_event_named_no_is_not_read_upside_down(tmp_path):
    table = cohort(400)
    worded = table.assign(y_true=np.where(table["y_true"], "No", "Yes"))
    assert init(tmp_path, worded, "--event-label", "No", "--reuse", "adjusted").code == 0
    for source in ("cohort.csv", "study/locked.parquet"):
        found = run("fingerprint", tmp_path / source, "--plan", tmp_path / "study/change-plan.yaml")
        assert found.out.strip() == fingerprint(table)


def test_ids_that_pandas_left_out_of_the_parts_are_not_made_up(tmp_path):
    site = Site(tmp_path, cohort(100).assign(patient_id=range(900, 1000)), data=OVERLAP)
    frame = pd.DataFrame({"site": ["a", "b"] * 500, "x": 1.0}, pd.RangeIndex(1000, name="patient_id"))
    frame.to_parquet(tmp_path / "parts", partition_cols=["site"])
    with pytest.raises(InputError, match=r"does not hold `patient_id`.*reset_index"):
        preflight(site, tmp_path / "parts")
    frame.reset_index().to_parquet(tmp_path / "whole", partition_cols=["site"])
    assert preflight(site, tmp_path / "whole").failed_checks == ("DATA-002",)


@pytest.mark.parametrize(
    "layout",
    ["%m/%d/%Y", "%d%b%Y", "%d.%m.%Y", "%Y%m%d", "%B %d, %Y", "%d%b%Y:%H:%M:%S", "%m/%d/%Y %I:%M %p"],
)
def test_dates_are_compared_as_dates(tmp_path, layout):
    site = rule_site(tmp_path, "admitted", "lt", "2024-01-01")
    days = (
        pd.to_datetime(["2023-12-31 23:30", "2023-02-03 00:00", "2025-06-15 00:00"])
        .strftime(layout)
        .str.upper()
    )
    found = preflight(site, pd.DataFrame({"admitted": days}))
    assert (found.failed_checks, "1 of 3" in found.reason, "row 3" in found.reason) == (
        ("DATA-003",),
        True,
        True,
    )
    assert preflight(site, pd.DataFrame({"admitted": days[:2]})).allowed


@pytest.mark.parametrize(
    ("days", "said"),
    [
        (["01/06/2023", "02/03/2023"], "day and month cannot be told apart"),
        (["13/06/2023", "06/13/2023", "01/02/2023"], "day and month cannot be told apart"),
        (["6/15/25"], "year of four digits"),
        (["2023-02-30"], "year-month-day"),
        ([45000], "year-month-day"),
    ],
)
def test_dates_that_cannot_be_read_get_a_message(tmp_path, days, said):
    site = rule_site(tmp_path, "admitted", "lt", "2024-01-01")
    with pytest.raises(InputError, match=said):
        site.guard().submit(better(site.table), META, pd.DataFrame({"admitted": days}))
    assert not site.entries("reservation")


@pytest.mark.parametrize(("kind", "inside"), [("date_dmy", False), ("date_mdy", True)])
def test_the_plan_can_settle_day_and_month(tmp_path, kind, inside):
    site = rule_site(tmp_path, "admitted", "lt", "2023-03-01", admitted=kind)
    assert preflight(site, pd.DataFrame({"admitted": ["01/06/2023"]})).allowed == inside


@pytest.mark.parametrize("how", ["parquet", "csv", "excel", "stata", "spss"])
def test_the_last_day_is_inside_all_day(tmp_path, how):
    site = rule_site(tmp_path, "admitted", "between", ["2023-01-01", "2023-12-31"])
    moments = pd.DataFrame(
        {"admitted": pd.to_datetime(["2023-12-31 00:00", "2023-12-31 23:59", "2024-01-01 00:00"])}
    )
    assert preflight(site, saved(moments[:2].assign(row_id=[1, 2]), how, tmp_path / "in")).allowed
    assert not preflight(site, saved(moments.assign(row_id=[1, 2, 3]), how, tmp_path / "out")).allowed


@pytest.mark.parametrize(
    ("listed", "held", "allowed"),
    [
        ("428.0", ["428.0", "401.9"], False),
        ("428.0", ["428.0", "V45"], False),
        ("428.0", [428.0, 401.9], False),
        ("428.0", ["428.1", "401.9"], True),
        ("250.0", ["250", "V45"], True),
        ("0117", ["117", "0042"], True),
        ("0117", [117, 42], False),
        ("I50", ["i50"], False),
    ],
)
def test_an_excluded_code_is_found(tmp_path, listed, held, allowed):
    site = rule_site(tmp_path, "icd9", "not_in", [listed])
    assert preflight(site, pd.DataFrame({"icd9": held})).allowed == allowed


@pytest.mark.parametrize(("listed", "held"), [("M", [1, 2]), (1, ["male", "female"]), (True, ["Checked"])])
def test_a_rule_that_could_never_match_gets_a_message(tmp_path, listed, held):
    with pytest.raises(InputError, match="The plan compares the manifest's `x` with"):
        preflight(rule_site(tmp_path, "x", "ne", listed), pd.DataFrame({"x": held}))


@pytest.mark.parametrize(
    "codes", [["0117", "117"], ["250", "250.0"], ["123456789012345678", "123456789012345679"]]
)
def test_codes_are_kept_as_written(tmp_path, codes):
    table = cohort(600).assign(code=codes * 300, group=codes * 300)
    assert init(tmp_path, table, "--subgroup", "group").code == 0
    shared = pd.read_parquet(tmp_path / "study/agent/features.parquet")
    assert set(shared["code"]) == set(shared["group"]) == set(codes)
    site = Site(tmp_path / "site", table, performance={"subgroups": {"by": ["code"], "max_drop": 0.3}})
    found = site.check(better(table), previous=saved(table, "csv", tmp_path / "previous.csv"))
    assert {each.subgroup for each in found.criteria} == {None, *(f"code={code}" for code in codes)}


@pytest.mark.parametrize(
    "women", [("F", "f"), ("not male", "not\u00a0male"), ("f\u00e9minin", "fe\u0301minin"), ("2", "2.0")]
)
def test_two_spellings_are_one_level(tmp_path, women):
    table = cohort(2000)
    table["sex"] = [women[0]] * 250 + [women[1]] * 150 + ["1"] * 1600
    harmful = scored(table, np.where(table.index < 400, worse(table)["y_score"], better(table)["y_score"]))
    subgroups = {"by": ["sex"], "max_drop": 0.06, "min_events": 120, "on_insufficient": "warn"}
    site = Site(
        tmp_path / "site", table, criteria=[AUROC | {"margin": 0.1}], performance={"subgroups": subgroups}
    )
    found = site.check(harmful)
    assert found.failed_checks == ("PERF-005",)
    assert {each.subgroup for each in found.criteria} == {None, f"sex={women[0]}", "sex=1"}
    assert ("differ only in spelling" in init(tmp_path, table, "--subgroup", "sex").out) == (women[0] != "2")


def test_the_plan_can_keep_spellings_apart_and_validation_data_follow_the_locked_set(tmp_path):
    table, subgroups = cohort(600).assign(rh=["C", "c"] * 300), {"by": ["rh"], "max_drop": 0.3}
    site = Site(tmp_path / "a", table, data={"columns": {"rh": "code"}}, performance={"subgroups": subgroups})
    assert {each.subgroup for each in site.check(better(table)).criteria} == {None, "rh=C", "rh=c"}
    slacks = []
    for name, spell in (("b", str), ("c", str.lower)):
        site = Site(
            tmp_path / name, table, performance={"subgroups": subgroups | {"by": ["sex"], "max_drop": 0.01}}
        )
        own = cohort(600, 5, "v")
        own["sex"] = own["sex"].map(spell)
        site.guard().submit(better(table), META, validation=Validation(better(own), own))
        slacks.append(site.entries("look")[0]["observed"]["validation_slack"])
    assert slacks[0] == slacks[1] is not None


@pytest.mark.parametrize("name", ["USUBJID", "record_id", "Patient Nbr", "enrolid_ID"])
def test_repeated_patients_are_clustered_or_asked_about(tmp_path, name):
    table = (
        cohort(400).drop(columns=["patient_id", "sex"]).assign(**{name: [f"S{i // 2}" for i in range(400)]})
    )
    ran = init(tmp_path, table)
    assert f"`{name}` is taken to name 200 patients" in ran.out or f"--cluster-by {name}" in ran.err


def test_a_repeated_id_gets_the_same_advice_and_one_patient_is_written_one_way(tmp_path):
    table = (
        cohort(400)
        .drop(columns=["row_id", "patient_id"])
        .assign(record_id=[f"S{i // 2}" for i in range(400)])
    )
    assert "--number-rows --cluster-by record_id" in init(tmp_path, table).err
    options = ("--number-rows", "--cluster-by", "record_id")
    assert (
        "'s1'"
        in init(
            tmp_path, table.assign(record_id=table["record_id"].mask(table.index == 2, "s1")), *options
        ).err
    )
    assert init(tmp_path, table, *options).code == 0


@pytest.mark.parametrize("how", ["csv", "parquet", "frame", "stata", "excel"])
def test_a_float32_score_on_the_threshold_is_on_it(tmp_path, how):
    table = cohort(200)
    scores = scored(table, np.where(table["y_true"] == 1, np.resize([0.7, 0.9], 200), 0.1).astype("float32"))
    criterion = {"metric": "sensitivity_at_threshold", "test": "at_least", "value": 0.5}
    site = Site(tmp_path, table, criteria=[criterion], performance={"operating_threshold": 0.7})
    assert site.check(saved(scores, how, tmp_path / "scores")).criteria[0].estimate == 1
    assert replay(site.ledger).checks == 1


def test_float32_outcomes_have_one_fingerprint_and_a_plan_may_pin_the_wider_one(tmp_path):
    table = cohort(200).assign(y_true=lambda t: t["risk"].round(2).astype("float32"))
    prints = {
        run("fingerprint", saved(table, how, tmp_path / how), "--task", "regression").out
        for how in ("csv", "parquet", "stata")
    }
    assert len(prints) == 1
    site = Site(tmp_path / "site", table, task="regression", criteria=[AUROC | {"metric": "mse"}])
    assert prints.pop().strip() not in site.plan.read_text()
    assert site.check(scored(table, table["risk"]))


def test_an_option_that_takes_one_column_is_not_given_two(tmp_path):
    ran = init(tmp_path, cohort(200).assign(other=1), "--y-true", "other", "--y-true=y_true")
    assert (ran.code, "`--y-true` is given twice" in ran.err) == (3, True)
    assert "given twice" in run("submit", "--candidate", "a", "--manifest", "b", "--manifest", "c").err


@pytest.mark.parametrize("time", ["time", "futime", "Follow-up months", "days_to_event"])
def test_a_follow_up_time_raises_a_question(tmp_path, monkeypatch, time):
    table = cohort(400).rename(columns={"y_true": "event"}).assign(**{time: np.arange(400) % 37})
    ran = init(tmp_path, table, "--y-true", "event")
    assert (ran.code, f"--task survival --time {time} --event event" in ran.err) == (3, True)
    assert not (tmp_path / "study").exists()
    monkeypatch.setattr("sys.stdin", io.StringIO("no\n"))
    assert f"Withheld `{time}`" in init(tmp_path, table, "--y-true", "event").out
    assert time not in pd.read_parquet(tmp_path / "study/agent/features.parquet")


def test_types_are_shown_written_to_the_plan_and_hold_for_later_tables(tmp_path):
    rng, table = np.random.default_rng(0), cohort(400).drop(columns="patient_id")
    table["lab"] = pd.Series(rng.random(400).round(3).astype(str)).mask(table.index == 4, "clotted")
    table["seen"] = pd.date_range("2023-01-01", periods=400).strftime("%d/%m/%Y")
    table["band"], table["zip"] = ["<65", ">65"] * 200, [2139, 10001] * 200
    said = init(
        tmp_path, table, "--type", "zip=code", "--forbid-overlap-on", "row_id", "--reuse", "adjusted"
    ).out
    assert "`lab` is no number in 1 row, first data row 5 ('clotted')" in said
    assert "Read as number: risk, blur, lab." in said
    plan = tmp_path / "study/change-plan.yaml"
    types = {"sex": "level", "seen": "date_dmy", "band": "level", "zip": "code"}
    assert yaml.safe_load(plan.read_text())["data_management"]["columns"].items() >= types.items()
    trained = cohort(50, 1, "t").assign(lab=["1.5"] * 49 + ["high"])
    ran = run(
        "check",
        plan,
        "--candidate",
        saved(better(table), "csv", tmp_path / "s"),
        "--manifest",
        saved(trained, "csv", tmp_path / "m"),
    )
    assert (ran.code, "`lab` is not a number, first data row 50 ('high')" in ran.err) == (3, True)
    assert Guard(plan).looks_remaining() == 20
