"""Values that a file stores otherwise than it shows them."""

import datetime as dt
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import yaml

from medagentrx import InputError
from medagentrx.plan.loader import load_plan
from medagentrx.tables.packing import packed
from medagentrx.tables.reader import Upload, read_table
from medagentrx.tables.types import read_as
from medagentrx.tables.values import written
from tests.hospital.catalogs import write_catalog
from tests.hospital.files import init, saved
from tests.support import META, Site, better, cohort, run

WRITE = {
    "spss": pyreadstat.write_sav,
    "stata": pyreadstat.write_dta,
    "sas": pyreadstat.write_sas7bdat,
    "xport": pyreadstat.write_xport,
}
ADJUSTED = ("--reuse", "adjusted")


def shown_as(tmp_path, how, shown, values):
    frame = pd.DataFrame({"row_id": range(len(values)), "x": np.array(values, float)})
    WRITE[how](frame, str(path := tmp_path / "table"), variable_format={"x": shown})
    return written(read_table(path, "table"), "x").to_pylist()


def shared(folder):
    return pd.read_parquet(folder / "study/agent/features.parquet")


@pytest.mark.parametrize(
    ("how", "shown"), [("spss", "TIME8"), ("spss", "DTIME11"), ("sas", "TIME8."), ("xport", "HHMM5.")]
)
def test_durations_are_read_as_stored(tmp_path, how, shown):
    assert shown_as(tmp_path, how, shown, [6 * 3600, 30 * 3600, 54 * 3600]) == ["21600", "108000", "194400"]


DAY = dt.datetime(2023, 4, 1)
SINCE_1960, SINCE_1582 = DAY - dt.datetime(1960, 1, 1), DAY - dt.datetime(1582, 10, 14)


@pytest.mark.parametrize(
    ("how", "shown", "stored", "read"),
    [
        ("stata", "%tdDD/NN/CCYY", SINCE_1960.days, "2023-04-01"),
        ("stata", "%-td", -1, "1959-12-31"),
        (
            "stata",
            "%tcDDmonCCYY_HH:MM",
            1000 * SINCE_1960.total_seconds() + 1500,
            "2023-04-01 00:00:01.500000",
        ),
        ("stata", "%tm", 63 * 12 + 3, "2023-04-01"),
        ("stata", "%tq", 63 * 4 + 1, "2023-04-01"),
        ("stata", "%tw", 63 * 52 + 1, "2023-01-08"),
        ("stata", "%tcHH:MM", 1000, "1000"),
        ("sas", "MONYY7.", SINCE_1960.days, "2023-04-01"),
        ("xport", "DATE9.", SINCE_1960.days, "2023-04-01"),
        ("sas", "DTDATE9.", SINCE_1960.total_seconds(), "2023-04-01 00:00:00.000000"),
        ("spss", "MOYR8", SINCE_1582.total_seconds(), "2023-04-01"),
        ("spss", "EDATE10", SINCE_1582.total_seconds() + 86_399, "2023-04-01"),
        ("spss", "DATETIME20", SINCE_1582.total_seconds() + 61, "2023-04-01 00:01:01.000000"),
    ],
)
def test_any_format_of_a_date_gives_the_date(tmp_path, how, shown, stored, read):
    assert shown_as(tmp_path, how, shown, [stored, np.nan]) == [read, None]


@pytest.mark.parametrize(("name", "first"), [("admitted", 45_000), ("index_date", 9000)])
def test_dates_that_have_lost_their_format_stop_init(tmp_path, name, first):
    path = saved(cohort(300).assign(**{name: first + np.arange(300) % 90}), "excel", tmp_path / "t.xlsx")
    assert f"`{name}` may hold dates that have lost their format" in init(tmp_path, path).err
    assert init(tmp_path, path, "--type", f"{name}=number").code == 0


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_with_two_members_is_refused(tmp_path, version):
    pyreadstat.write_xport(
        cohort(8)[["row_id", "y_true"]], str(path := tmp_path / "t"), file_format_version=version
    )
    assert run("fingerprint", path).code == 0
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    assert "with 2 members" in run("fingerprint", path).err


@pytest.mark.parametrize(("stored", "refused"), [(None, True), (b"0", True), (b"7", False)])
def test_formulas_need_their_values(tmp_path, stored, refused):
    book = openpyxl.Workbook()
    book.active.append(["=1+1"])
    sheet = book.create_sheet("Data")
    for row in (["row_id", "x"], ["a", "=3+4"], ["b", "=2+5"]):
        sheet.append(row)
    book.save(draft := tmp_path / "draft")
    with zipfile.ZipFile(draft) as old, zipfile.ZipFile(path := tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            filled = stored and name.endswith("sheet2.xml")
            new.writestr(
                name,
                re.sub(rb"<v ?/>|<v></v>", b"<v>%s</v>" % stored, old.read(name))
                if filled
                else old.read(name),
            )
    if refused:
        with pytest.raises(InputError, match="formulas with no stored value, in 2 cells, first B2"):
            read_table(path, "table")
    else:
        assert written(read_table(path, "table"), "x").to_pylist() == ["7", "7"]


def test_rows_that_run_on_to_another_sheet_are_not_lost(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        cohort(20)[:10].to_excel(book, sheet_name="One", index=False)
        cohort(20)[10:].to_excel(book, sheet_name="Two", index=False, header=False)
    assert "run on to the sheet 'Two'" in run("fingerprint", path).err


@pytest.mark.parametrize(("how", "catalog"), [("sas", "formats"), ("sas", "t"), ("xport", "formats")])
def test_sas_value_labels_come_from_the_catalog_and_travel_with_the_file(tmp_path, how, catalog):
    frame, path = pd.DataFrame({"row_id": ["a", "b"], "sex": [2, 1]}), tmp_path / "t.data"
    WRITE[how](frame, str(path), variable_format={"sex": "SEXF."})
    assert written(read_table(path, "table"), "sex").to_pylist() == ["2", "1"]
    write_catalog(tmp_path / f"{catalog}.sas7bcat", "SEXF", {1: "Female", 2: "Male"})
    for table in (read_table(path, "table"), read_table(Upload(packed(path, "table")), "table")):
        assert written(table, "sex").to_pylist() == ["Male", "Female"]
        assert read_as(table, "sex", "number", strict=True).tolist() == [2, 1]


def test_a_column_with_value_labels_is_locked_by_its_codes_as_a_number(tmp_path):
    table, path = cohort(300).assign(unit=[1, 2, 3] * 100), tmp_path / "t.dta"
    pyreadstat.write_dta(table, str(path), variable_value_labels={"unit": {1: "ICU", 2: "Ward", 3: "Home"}})
    assert init(tmp_path, path, "--type", "unit=number", "--subgroup", "unit", *ADJUSTED).code == 0
    assert shared(tmp_path)["unit"].tolist() == table["unit"].tolist()


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_numpys_header_is_read(tmp_path, delimiter, order):
    names, values = np.array(["row_id", "y_score", "age"]), np.array([[3000, 0.25, 61], [7, 0.5, 70]])
    np.savetxt(
        path := tmp_path / "t", values[:, order], delimiter=delimiter, header=delimiter.join(names[order])
    )
    table = read_table(path, "table")
    assert [read_as(table, name, "number", strict=True).tolist() for name in names] == values.T.tolist()


@pytest.mark.parametrize("how", ["3e3", "3E3", "3.0e3", "30e2", "3,0e+3", "3.000"])
def test_a_patient_in_another_notation_is_the_same_patient(tmp_path, how):
    site = Site(
        tmp_path, cohort(100).assign(patient_id=range(2950, 3050)), data={"forbid_overlap_on": ["patient_id"]}
    )
    for ids, failed in (([how, "17", "P-5"], ("DATA-002",)), (["4e3", "17"], ())):
        found = site.guard().preflight(better(site.table), META, pd.DataFrame({"patient_id": ids}))
        assert found.failed_checks == failed


def test_a_moment_in_another_zone_is_the_same_moment(tmp_path):
    seen = pd.date_range("2023-01-01", periods=100, freq="7D", tz="Asia/Tokyo")
    site = Site(tmp_path, cohort(100).assign(seen=seen.astype(str)), data={"forbid_overlap_on": ["seen"]})
    manifest = pd.DataFrame({"seen": seen[:3].tz_convert("UTC")})
    assert site.guard().preflight(better(site.table), META, manifest).failed_checks == ("DATA-002",)


def test_mixed_time_zones_are_refused_but_summer_time_is_not(tmp_path):
    local = pd.date_range("2023-01-01 23:30", periods=300, tz="America/New_York")
    mixed = np.where(np.arange(300) % 2, local.astype(str), local.tz_convert("UTC").astype(str))
    assert (
        "`seen` mixes time zones, from UTC-5 to UTC+0" in init(tmp_path, cohort(300).assign(seen=mixed)).err
    )
    assert init(tmp_path, cohort(300).assign(seen=local.astype(str))).code == 0
    rule = {"field": "seen", "op": "lt", "value": "2024-01-01"}
    site = Site(tmp_path / "site", cohort(100), data={"training_inclusion": rule})
    with pytest.raises(InputError, match="mixes time zones"):
        site.guard().preflight(better(site.table), META, pd.DataFrame({"seen": mixed}))


@pytest.mark.parametrize(("held", "allowed"), [("Male", False), ("Female", True)])
def test_male_does_not_pass_for_other_than_m(tmp_path, held, allowed):
    site = Site(
        tmp_path, cohort(100), data={"training_inclusion": {"field": "sex", "op": "ne", "value": "M"}}
    )
    assert site.guard().preflight(better(site.table), META, pd.DataFrame({"sex": [held]})).allowed == allowed


def with_a_code(code):
    rng = np.random.default_rng(0)
    lab = np.where(np.arange(300) % 10, rng.uniform(1, 9, 300).round(2), code)
    return (
        cohort(300)
        .assign(lab=lab, balance=rng.integers(-120, 1200, 300))
        .eval("balance = balance * (lab > 1.2) - 99 * (lab <= 1.2)", engine="python")
    )


@pytest.mark.parametrize("code", [-99, 999])
def test_a_code_for_missing_needs_a_decision(tmp_path, code):
    table = with_a_code(code)
    said = init(tmp_path, table).err
    assert (f"`lab` is {code}, far from its other values, in 30 rows" in said, "balance" in said) == (
        True,
        False,
    )
    assert init(tmp_path, table, "--type", "lab=number", *ADJUSTED).code == 0
    assert (shared(tmp_path)["lab"] == code).sum() == 30


def test_a_code_for_missing_is_a_gap_in_every_table(tmp_path):
    table = with_a_code(-99)
    assert init(tmp_path, table, "--missing", -99, *ADJUSTED).code == 0
    assert shared(tmp_path)["lab"].isna().tolist() == (table["lab"] == -99).tolist()
    assert shared(tmp_path)["balance"].tolist() == table["balance"].tolist()
    plan = tmp_path / "study/change-plan.yaml"
    assert yaml.safe_load(plan.read_text())["data_management"]["missing_codes"] == {"lab": [-99]}
    schema = load_plan(plan).schema
    assert np.isnan(schema.feature(schema.open(tmp_path / "cohort.csv", "table"), "lab")).sum() == 30


def test_a_code_for_missing_is_no_outcome(tmp_path):
    table = with_a_code(-99).eval("y_true = lab").drop(columns="lab")
    assert "`y_true` is -99" in init(tmp_path, table, "--task", "regression").err


@pytest.mark.parametrize(
    ("dress", "sign"),
    [("{:,.1f}", 1), ("\u2212{:.1f}", -1), ("{:.1f} mg", None), ("({:.1f})", None), ("${:,.2f}", None)],
)
def test_a_measurement_is_read_as_one_or_stops_init(tmp_path, dress, sign):
    cost = np.random.default_rng(3).uniform(500, 5000, 300).round(1)
    ran = init(tmp_path, cohort(300).assign(cost=list(map(dress.format, cost))), *ADJUSTED)
    if sign:
        assert shared(tmp_path)["cost"].tolist() == (sign * cost).tolist()
    else:
        assert "`cost` looks like a measurement" in ran.err


def test_a_duration_among_the_features_stops_init(tmp_path):
    table = cohort(300).assign(stay=pd.to_timedelta(np.arange(300) % 9, "D"))
    assert "holds `stay` as a duration" in init(tmp_path, saved(table, "parquet", tmp_path / "t")).err
    assert init(tmp_path, tmp_path / "t", "--drop", "stay").code == 0
