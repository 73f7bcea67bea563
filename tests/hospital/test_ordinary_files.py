"""Files as hospitals keep them are read, and those that cannot be get a message with the fix."""

import io
import sqlite3
import subprocess
import sys
import uuid
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from medagentrx import InputError
from medagentrx.guard import Guard, Validation
from medagentrx.tables.reader import Encoded, read_table
from medagentrx.tables.values import ids_of, written
from tests.hospital.files import init, saved
from tests.server.servers import in_thread
from tests.support import AUROC, META, Site, better, cohort, fingerprint, run

ADJUSTED = ("--reuse", "adjusted")


def plan_in(folder):
    return folder / "study/change-plan.yaml"


@pytest.mark.parametrize("names", [("id", "outcome", "prediction"), ("Row Id", "Y True", "Y Score")])
def test_a_submission_may_use_the_cohorts_names(tmp_path, names):
    own, table = (
        dict(zip(("row_id", "y_true", "y_score"), names, strict=True)),
        cohort().drop(columns="patient_id"),
    )
    assert init(tmp_path, table.drop(columns="risk").rename(columns=own), *ADJUSTED).code == 0
    assert not {*names} & {*pd.read_parquet(tmp_path / "study/agent/features.parquet")}
    for scores in (better(table), better(table).rename(columns=own)):
        assert (
            Guard(plan_in(tmp_path), mode="exact").submit(saved(scores, "csv", tmp_path / "s"), META).allowed
        )
    assert run(
        "fingerprint", tmp_path / "cohort.csv", "--plan", plan_in(tmp_path)
    ).out.strip() == fingerprint(table)


@pytest.mark.parametrize(
    ("event", "other"), [("Dead", "Alive"), ("Checked", "Unchecked"), (2, 1), (1, 2), (0, 1)]
)
def test_the_event_is_named(tmp_path, event, other):
    def coded(table):
        return table.drop(columns="y_true").assign(outcome=np.where(table["y_true"], event, other))

    table, own = cohort(), cohort(800, 3, "v")
    if event != 0:
        assert "--event-label" in init(tmp_path, coded(table)).err
    assert "It holds" in init(tmp_path, coded(table), "--event-label", "Deceased").err
    assert init(tmp_path, coded(table), "--event-label", event, *ADJUSTED).code == 0
    assert fingerprint(table) in plan_in(tmp_path).read_text()
    for previous in (own, coded(own)):
        Guard(plan_in(tmp_path)).submit(better(table), META, validation=Validation(better(own), previous))
    assert (tmp_path / "study/ledger.jsonl").read_text().count(f'"labels":"{fingerprint(own)}"') == 4


def test_a_third_label_is_not_taken_for_a_non_event(tmp_path):
    table = cohort(300).assign(y_true=["Dead", "Alive"] * 149 + ["alive", "Lost"])
    assert (
        "is a third label, first data row 300 ('Lost')" in init(tmp_path, table, "--event-label", "dead").err
    )


def test_rs_status_of_one_and_two_serves_survival(tmp_path):
    table = (
        cohort(600)
        .assign(time=np.arange(600) % 9 + 1, event=lambda t: t["y_true"] + 1)
        .drop(columns="y_true")
    )
    assert (
        init(tmp_path, table, "--task", "survival", "--horizon", 5, "--event-label", 2, *ADJUSTED).code == 0
    )
    assert (
        pd.read_parquet(tmp_path / "study/locked.parquet")["event"].tolist() == (table["event"] - 1).tolist()
    )


@pytest.mark.parametrize(
    ("option", "answer", "first"), [("--number-rows", "number", 1), ("--row-names", "names", 0)]
)
def test_rows_without_ids(tmp_path, monkeypatch, option, answer, first):
    table = cohort(300).drop(columns=["row_id", "patient_id"])
    path, expected = (
        saved(table, "csv with an index", tmp_path / "c.csv"),
        table.assign(row_id=range(first, 300 + first)),
    )
    assert option in init(tmp_path, path).err
    assert init(tmp_path, path, option, *ADJUSTED).code == 0
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert init(tmp_path / "asked", path, *ADJUSTED).code == 0
    assert all(fingerprint(expected) in plan_in(each).read_text() for each in (tmp_path, tmp_path / "asked"))


def test_a_column_that_stands_twice_matters_only_if_it_is_used(tmp_path):
    table = cohort(300)
    twice = pd.concat([table, table[["row_id"]], table[["blur"]] + 1], axis=1)
    assert "Passed over `blur`" in init(tmp_path, twice).out
    site = Site(tmp_path / "site", table, criteria=[AUROC, {"validator": "honest_eval.label_proxy"}])
    assert site.guard().preflight(tmp_path / "cohort.csv", META, cohort(200, 1, "t")).allowed
    with pytest.raises(InputError, match="2 columns named `blur`"):
        site.guard().preflight(better(table), META, tmp_path / "cohort.csv")


def test_a_score_just_past_one_is_to_be_clipped(tmp_path):
    site = Site(tmp_path)
    with pytest.raises(InputError, match=r"1\.00001.*clip"):
        site.guard().submit(better(site.table).assign(y_score=1.00001), META)


@pytest.mark.parametrize(
    ("how", "module", "extra"), [("excel", "python_calamine", "excel"), ("spss", "pyreadstat", "stats")]
)
def test_the_message_names_the_extra(tmp_path, monkeypatch, how, module, extra):
    path = saved(cohort(20), how, tmp_path / "table")
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in run("fingerprint", path).err


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_an_encoding_is_named_and_never_guessed(tmp_path, encoding):
    table = cohort().assign(row_id=lambda t: "\u00e9" + t["row_id"])
    table.to_csv(path := tmp_path / "c.csv", encoding=encoding)
    better(table).to_csv(scores := tmp_path / "s.csv", encoding=encoding)
    assert f"--encoding {encoding}" in init(tmp_path, path).err
    assert "Mend `--encoding`" in init(tmp_path, path, "--encoding", "klingon").err
    assert init(tmp_path, path, "--encoding", encoding, *ADJUSTED).code == 0
    assert fingerprint(table) in plan_in(tmp_path).read_text()
    assert run("check", plan_in(tmp_path), "--candidate", scores, "--encoding", encoding).code == 0


def test_a_querys_result_needs_no_file(tmp_path):
    table, database = cohort(), sqlite3.connect(":memory:")
    table.to_sql("cohort", database)
    found = pd.read_sql("select * from cohort", database)
    database.close()
    command = [sys.executable, "-m", "medagentrx", "init", "-", "--out", tmp_path / "study", *ADJUSTED]
    subprocess.run(command, input=found.to_csv(sep="|").encode(), check=True, capture_output=True)
    (tmp_path / "study/locked.parquet").unlink()
    assert Guard(plan_in(tmp_path), mode="exact", test_set=found).submit(better(table), META).allowed
    ids = [uuid.uuid4(), uuid.uuid4()]
    assert ids_of(read_table(pd.DataFrame({"row_id": ids}), "query")).to_pylist() == list(map(str, ids))


def test_a_served_guard_reads_the_same_files(tmp_path):
    table = cohort().drop(columns=["patient_id", "risk"]).assign(row_id=lambda t: "\u00e9" + t["row_id"])
    own = {"row_id": "id", "y_score": "prediction"}
    assert init(tmp_path, table.rename(columns=own), "--forbid-overlap-on", "id", *ADJUSTED).code == 0
    scores = better(cohort()).assign(row_id=table["row_id"]).rename(columns=own)
    scores.to_csv(tmp_path / "western.csv", encoding="windows-1252", sep=";", decimal=",")
    site = SimpleNamespace(plan=plan_in(tmp_path), ledger=tmp_path / "study/ledger.jsonl")
    clean, leaked = pd.DataFrame({"id": ["t1", "t2"]}), scores[:5]
    with in_thread(site, folder=tmp_path / "study") as served:
        guard = served.guard()
        for number, how in enumerate(["excel", "spss", "sas", "feather", "csv parts", "bars"]):
            files = [saved(each, how, tmp_path / f"{number}-{len(each)}") for each in (scores, leaked)]
            assert guard.preflight(files[0], META, clean).allowed, how
            assert guard.preflight(files[0], META, files[1]).failed_checks == ("DATA-002",), how
        with pytest.raises(InputError, match="--encoding"):
            guard.preflight(tmp_path / "western.csv", META, clean)
        assert guard.submit(Encoded(tmp_path / "western.csv", "windows-1252"), META, clean).looks_used == 1


def test_lists_of_codes_among_words_stay_as_they_are(tmp_path):
    codes = ["250,401", "none known", "428"]
    assert init(tmp_path, cohort(600).assign(history=codes * 200)).code == 0
    assert set(pd.read_parquet(tmp_path / "study/agent/features.parquet")["history"]) == set(codes)


def test_a_factor_is_read_by_its_labels(tmp_path):
    frame = pd.DataFrame({"row_id": ["a", "b"], "sex": [1, 2], "y_true": [0, 1], "age": [70, 999]})
    labels = {"sex": {1: "F", 2: "M"}, "y_true": {0: "Alive", 1: "Dead"}, "age": {999: "refused"}}
    pyreadstat.write_sav(frame, str(path := tmp_path / "t.sav"), variable_value_labels=labels)
    found = [written(read_table(path, "table"), name).to_pylist() for name in labels]
    assert found == [["F", "M"], ["0", "1"], ["70", "999"]]


def test_a_workbook_with_rows_on_two_sheets_or_rounded_ids_is_refused(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for year in ("2023", "2024"):
            cohort(5).to_excel(book, sheet_name=year)
    assert "several sheets (2023, 2024)" in run("fingerprint", path).err
    cohort(5).assign(row_id=np.arange(5) * 1e5 + 1.2345678901234567e17).to_excel(path)
    assert "rounded by a spreadsheet" in run("fingerprint", path).err


@pytest.mark.parametrize(
    "how", ["excel", "feather", "polars feather", "spss", "stata", "sas", "sas transport", "csv parts"]
)
def test_limits_hold_and_a_file_that_is_cut_short_is_refused(tmp_path, monkeypatch, how):
    path = saved(cohort(2000), how, tmp_path / "table")
    for limit, most in (("MEDAGENTRX_MAX_ROWS", 1000), ("MEDAGENTRX_MAX_TABLE_BYTES", 50_000)):
        with monkeypatch.context() as patch:
            patch.setenv(limit, str(most))
            assert limit in run("fingerprint", path).err
    if path.is_file():
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 3])
        assert run("fingerprint", path).code == 3


def far_apart(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "row_id", 1
    book.save(path)


def one_long_text(path):
    book = openpyxl.Workbook()
    for row in range(500):
        book.active.append(["row_id" if not row else "x" * 30_000])
    book.save(path)


def padded(path):
    saved(cohort(5), "excel", path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet9.xml", b" " * 20_000_000)


def packed_feather(path):
    pd.DataFrame({"row_id": ["x" * 20_000] * 1000}).to_feather(path, compression="zstd")


@pytest.mark.parametrize("write", [far_apart, one_long_text, padded, packed_feather])
def test_a_small_file_that_unpacks_past_the_limit_is_never_unpacked(tmp_path, monkeypatch, write):
    write(path := tmp_path / "table")
    assert path.stat().st_size < 100_000
    monkeypatch.setenv("MEDAGENTRX_MAX_TABLE_BYTES", str(10_000_000))
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    monkeypatch.setattr(pa.ipc, "open_file", None)
    assert "MEDAGENTRX_MAX_TABLE_BYTES" in run("fingerprint", path).err
