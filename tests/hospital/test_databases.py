"""Tables that come from a query, in SQLite and in a real PostgreSQL."""

import re
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

from medagentrx import InputError, Query, Study
from medagentrx.tables import database
from medagentrx.tables.reader import read_table
from medagentrx.tables.types import read_as, type_of
from medagentrx.tables.values import ids_of
from tests.hospital.databases import PASSWORD, postgresql, writing
from tests.server.servers import in_thread
from tests.support import cohort, run

COLUMNS = (
    "row_id BIGINT, y_true BOOLEAN, y_score NUMERIC, creatinine NUMERIC, admitted DATE, seen TIMESTAMP, "
    "zip TEXT, ventilated BOOLEAN, surgeon BIGINT, note TEXT, arrival INTEGER"
)
FIRST = "-- The first 1,500; not the rest.\nSELECT * FROM stays WHERE arrival < 1500 ORDER BY arrival;\n"


@pytest.fixture(scope="module")
def stays():
    """Each cell as the text of a clean CSV file."""
    rows, rng = cohort(1800), np.random.default_rng(1)
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, 1800), "s")
    table = pd.DataFrame(
        {
            "row_id": [str(2**60 + each) for each in rows.index],
            "y_true": rows.y_true.astype(str),
            "y_score": rows.y_score.map("{:.6f}".format),
            "creatinine": ["1" if each < 700 else f"{rng.gamma(2):.2f}" for each in rows.index],
            "admitted": moments.strftime("%Y-%m-%d"),
            "seen": moments.strftime("%Y-%m-%d %H:%M:%S"),
            "zip": rng.choice(["02139", "00501", "94110"], 1800),
            "ventilated": rng.choice(["0", "1"], 1800),
            "surgeon": [None if each < 600 else str(2**60 + each % 7) for each in rows.index],
            "note": None,
            "arrival": rows.index.astype(str),
        },
        dtype=object,
    )
    table.loc[5::9, ["creatinine", "admitted", "ventilated"]] = None
    return table


def filled(url, stays):
    with writing(url) as connection:
        connection.exec_driver_sql(f"CREATE TABLE stays ({COLUMNS})")
        insert = sqlalchemy.text(f"INSERT INTO stays VALUES (:{', :'.join(stays)})")
        connection.execute(insert, stays.to_dict("records"))
    return url


@pytest.fixture(scope="module")
def postgres(stays):
    with postgresql() as url:
        yield filled(url, stays)


@pytest.fixture(scope="module")
def sqlite(stays, tmp_path_factory):
    stays = stays.astype({"y_score": float})  # SQLite's own parser of decimals can be a bit off
    return filled(f"sqlite:///{tmp_path_factory.mktemp('a #1')}/stays.db", stays)


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, monkeypatch):
    monkeypatch.setattr(database, "_BATCH", 500)  # so that a column's type changes between batches
    return request.getfixturevalue(request.param)


def refusal(url, sql):
    with pytest.raises(InputError) as caught:
        read_table(Query(url, sql), "table")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert PASSWORD not in str(caught.value.__context__)
    return str(caught.value)


def test_each_type_is_read_as_in_a_clean_csv_file(url, stays, tmp_path):
    stays.to_csv(tmp_path / "clean.csv", index=False)
    clean = read_table(tmp_path / "clean.csv", "table")
    fetched = read_table(Query(url, "SELECT * FROM stays ORDER BY arrival"), "table")
    assert ids_of(fetched).equals(ids_of(clean))
    for name in stays:
        kind = type_of(fetched, name)
        assert kind == type_of(clean, name), name
        ours, theirs = (pd.Series(read_as(each, name, kind, strict=True)) for each in (fetched, clean))
        pd.testing.assert_series_equal(ours, theirs, check_exact=True, obj=name)


def test_init_locks_the_same_sets_as_from_a_file_and_keeps_no_password(url, stays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stays[:1500].to_csv("clean.csv", index=False)
    (tmp_path / "cohort.sql").write_text(FIRST, "utf-8-sig")
    options = {"seed": 0, "independent_rows": True, "quiet": True}
    Study.create("clean.csv", out="file", **options)
    Study.create(database=url, query=FIRST, out="keywords", **options)
    Study.create(Query(url, "cohort.sql"), out="object", **options)
    ran = run("init", "--database", url, "--query", "cohort.sql", "--out", "command", "--independent-rows")
    assert ran.code == 0 and PASSWORD not in ran.out + ran.err

    def plan(folder):
        text = (tmp_path / folder / "change-plan.yaml").read_text()
        return [line for line in text.splitlines() if "key" not in line]  # each study has a key of its own

    assert plan("file") == plan("keywords") == plan("object") == plan("command")
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and PASSWORD.encode() in f.read_bytes()]


def test_a_study_lives_on_queries_and_records_each_without_a_password_or_an_id(
    url, stays, tmp_path, monkeypatch
):
    def from_query(sql, *command):
        file.write_text(f"-- psql postgresql://reader:{PASSWORD}@host/db\n{sql}")
        return run(*command, "--database", url, "--query", file)

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    file, columns = tmp_path / "query.sql", "row_id, y_score, creatinine"
    some = ", ".join(stays.row_id[:9])
    first = f"SELECT y_true, {columns} FROM stays WHERE arrival < 1500 OR row_id IN ({some})"
    later = f"SELECT NULL AS y_true, {columns} FROM stays WHERE arrival >= 1500 ORDER BY arrival"
    outcomes = "SELECT row_id, y_true FROM stays WHERE arrival >= 1500"
    assert from_query(first, "init").code == 0
    for sql, command in ((later, "add"), (outcomes, "update")):
        before = files()
        failed = from_query(sql.replace("stays", "mistyped"), "data", command)
        assert failed.code == 3 and "None of its rows was used" in failed.err and files() == before
        ran = from_query(sql, "data", command)
        assert ran.code == 0 and "300" in ran.out, ran

    ledger, first = Path("ledger.jsonl").read_text(), re.sub(r"\d{19}", "(id)", first)
    assert all(f"reader:***@host/db\\n{sql}" in ledger for sql in (first, later, outcomes))
    assert not [path for path, data in files().items() if PASSWORD.encode() in data]
    assert run("ledger", "replay").code == 0


def test_a_served_study_is_sent_the_rows_of_one_run(url, tmp_path):
    Study.create(Query(url, FIRST), out=tmp_path, seed=0, independent_rows=True, quiet=True)
    later, asked = Query(url, "SELECT * FROM stays WHERE arrival >= 1500 AND zip NOT LIKE '%:x;'"), []
    site = SimpleNamespace(plan=tmp_path / "change-plan.yaml", ledger=tmp_path / "ledger.jsonl")
    listener = sqlalchemy.Engine, "before_cursor_execute", lambda _, cursor, sql, *rest: asked.append(sql)
    sqlalchemy.event.listen(*listener)
    try:
        with in_thread(site, pad=0) as served:
            assert read_table(later, "table").rows == 300
            assert Study.open(served.url, served.tokens["supervisor"]).add_data(later).rows == 300
    finally:
        sqlalchemy.event.remove(*listener)
    assert asked.count(later.sql) == 1 and later.sql in site.ledger.read_text()


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT mistyped FROM stays", "mistyped"),
        ("SELECT * FROM stays WHERE arrival < 0", "has no rows"),
        ("SELECT 1; COMMIT; DELETE FROM stays", "one statement"),
        ("/* SELECT */ DROP TABLE stays", "one statement"),
        ("", "one statement"),
        ("WITH one AS (SELECT 1) DELETE FROM stays RETURNING *", "cannot be read"),
        ("absent.sql", "file cannot be read"),
    ],
)
def test_a_bad_query_is_refused_and_changes_nothing(url, sql, said):
    assert said in refusal(url, sql)
    assert read_table(Query(url, "SELECT row_id FROM stays"), "table").rows == 1800


def test_postgresql_refuses_a_write_that_no_rollback_would_undo(postgres):
    with writing(postgres) as connection:
        connection.exec_driver_sql("CREATE SEQUENCE numbers")
    assert "read-only transaction" in refusal(postgres, "SELECT nextval('numbers')")


def test_a_query_without_end_stops_at_the_limit_of_rows(url, monkeypatch):
    monkeypatch.setenv("MEDAGENTRX_MAX_ROWS", "1000")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    assert "over the limit of 1,000 rows" in refusal(url, endless)


def test_a_query_that_is_cut_off_gives_no_rows_and_can_be_run_again(postgres, monkeypatch):
    query, convert = Query(postgres, "SELECT row_id FROM stays"), database._array

    def after_the_first_batch(values):
        with writing(postgres) as connection:
            connection.exec_driver_sql(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
                "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )
        return convert(values)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"terminating.*None of its rows"):
        patch.setattr(database, "_BATCH", 500)
        patch.setattr(database, "_array", after_the_first_batch)
        read_table(query, "table")
    assert read_table(query, "table").rows == 1800


def test_no_message_shows_the_password(postgres):
    assert PASSWORD not in repr(Query(postgres, "SELECT 1"))
    assert "authentication failed" in refusal(postgres.replace(PASSWORD, f"{PASSWORD}2"), "SELECT 1")
    assert "write @ as %40" in refusal(postgres.replace(PASSWORD, f"a@{PASSWORD}"), "SELECT 1")
    assert "must be a URL" in refusal(postgres.replace("://", ":"), "SELECT 1")
    assert "driver" in refusal(postgres.replace("postgresql", "unheard"), "SELECT 1")
    as_a_parameter = f"{postgres.replace(f':{PASSWORD}', '')}&password={PASSWORD}"
    assert "***" in refusal(as_a_parameter, f"SELECT '{PASSWORD}'::int")


def test_the_recorded_text_masks_a_password_and_the_query_runs_as_written(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "stays")
    for said in (PASSWORD, "stays", "psql postgresql://other:hunter2@host/db", "host=h password=hunter2"):
        query = Query(postgres, f"-- {said}\nSELECT '{said}' AS said FROM stays LIMIT 1")
        masked = said.replace("hunter2", "***") if " " in said else "***"
        assert query.sql == f"-- {masked}\nSELECT '{masked}' AS said FROM stays LIMIT 1"
        assert query.rows("The table")["said"].to_pylist() == [said]


def test_init_takes_a_table_or_a_query_and_a_failure_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cohort.sql").write_text(FIRST)
    database, query = ("--database", "sqlite:///mistyped.db"), ("--query", "cohort.sql")
    for arguments in ((), database, query, ("cohort.csv", *database, *query)):
        assert "Give either a table" in run("init", *arguments).err
    assert "unable to open" in run("init", *database, *query).err
    assert [each.name for each in tmp_path.iterdir()] == ["cohort.sql"]
