import csv
import dataclasses
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from scipy.special import expit

from ledger_store import VerificationError, verify
from medagentrx import InputError, LedgerError
from medagentrx.audit.export import export
from medagentrx.audit.findings import Findings
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.plan.model_meta import UNNAMED, read_model_meta
from tests.support import AUROC, Site, better, cohort, run, scored, worse

DOCS = (Path(__file__).parents[2] / "docs/guides/auditor/findings.md").read_text()
CRITIC = Finding(Severity.BLOCKER, "It reads the future.", "Shift it.", {"concerns": 1}, "llm_critic")
CALIBRATION = {"validator": "multi_calibration"}
CLEAN = pd.DataFrame({"patient_id": ["someone else"]})


def meta(version, modification="M1"):
    return {"version": version, "modification_id": modification}


def inflated(table):
    return scored(table, expit(table["risk"] + 2))


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def flagged(correlations):
    return {each.candidate: each.validators for each in correlations}


@pytest.fixture(autouse=True)
def nothing_closed(monkeypatch):
    """These are tests of the queries. Those of closed looks are in `tests/history/test_naming.py`."""
    monkeypatch.setattr("medagentrx.protocol.disclosures.closed_sets", lambda state: frozenset())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A ledger with a finding of every origin."""
    site = Site(
        tmp_path_factory.mktemp("site"),
        criteria=(AUROC, CALIBRATION),
        data={"forbid_overlap_on": ["patient_id"]},
    )
    guard, table = site.guard(seed=1), site.table
    leaked = table[["patient_id"]].head(3)
    guard.submit(better(table), meta("good"), CLEAN)
    guard.report(CRITIC, meta("bad"))
    guard.submit(worse(table), meta("bad"), CLEAN)
    guard.submit(inflated(table), meta("inflated"), CLEAN)
    guard.report(CRITIC, meta("never run"))
    guard.preflight(better(table), meta("leaky"), leaked)
    guard.submit(better(table), meta("leaky"), leaked)
    guard.submit(better(table), meta("outside", "M2"), CLEAN)
    site.check(inflated(table), meta("inflated"), manifest=CLEAN)
    return site


@pytest.fixture
def copy(site, tmp_path):
    return shutil.copytree(site.folder, tmp_path / "copy") / "ledger.jsonl"


def test_every_finding_and_failed_check_has_one_row(site):
    rows = Findings(site.ledger).rows()
    assert [(r.kind, r.candidate, r.validator, r.severity, r.failed, r.reported_by) for r in rows] == [
        ("look", "good", "multi_calibration", "INFO", False, "guard"),
        ("report", "bad", "llm_critic", "BLOCKER", True, "agent"),
        ("look", "bad", "multi_calibration", "BLOCKER", True, "guard"),
        ("look", "bad", "PERF-001", "BLOCKER", True, "guard"),
        ("look", "inflated", "multi_calibration", "BLOCKER", True, "guard"),
        ("report", "never run", "llm_critic", "BLOCKER", True, "agent"),
        ("preflight", "leaky", "DATA-002", "BLOCKER", True, "guard"),
        ("look", "leaky", "DATA-002", "BLOCKER", True, "guard"),
        ("refusal", "outside", "PLAN-002", "BLOCKER", True, "guard"),
        ("check", "inflated", "multi_calibration", "BLOCKER", True, "guard"),
    ]
    entries = site.entries()
    assert all(entries[row.entry]["kind"] == row.kind for row in rows)
    assert rows[3].figures["slack"] == entries[rows[3].entry]["observed"]["measurements"][0]["slack"] < 0
    assert rows[1].figures == {"concerns": 1}


def test_and_joins_the_critic_to_the_look_by_version(site):
    (found,) = Findings(site.ledger).correlations(validators=["llm_critic", "multi_calibration"])
    assert (found.candidate, found.validators) == ("bad", ("llm_critic", "multi_calibration"))
    assert found.agent_reported == ("llm_critic",)
    assert [site.entries()[entry]["kind"] for entry in found.entries] == ["report", "look"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.candidate = "other"


def test_or_shows_which_only_one_flags(site):
    assert flagged(Findings(site.ledger).correlations(["llm_critic", "multi_calibration"], mode="or")) == {
        "bad": ("llm_critic", "multi_calibration"),
        "inflated": ("multi_calibration",),
        "never run": ("llm_critic",),
    }


def test_one_validator_twice_is_not_several(site):
    findings = Findings(site.ledger)
    assert list(flagged(findings.correlations())) == ["bad"]
    assert findings.correlations(["multi_calibration", "dist_shift"]) == []
    assert list(flagged(findings.correlations(["DATA-002", "DATA-002"]))) == ["leaky"]


def test_severity_is_the_least_that_counts(site):
    findings = Findings(site.ledger)
    assert list(flagged(findings.correlations("multi_calibration", "INFO"))) == ["good", "bad", "inflated"]
    assert list(flagged(findings.correlations("multi_calibration", "low"))) == ["bad", "inflated"]


def test_a_medium_finding_that_fails_the_plan_is_marked_failed(tmp_path):
    strict = CALIBRATION | {"threshold": 0.05, "max_slice_gap": 0.45, "fail_at": "MEDIUM"}
    site = Site(tmp_path, criteria=(AUROC, strict))
    site.guard().submit(inflated(site.table), meta("2"))
    assert [(row.severity, row.failed) for row in Findings(site.ledger).rows()] == [("MEDIUM", True)]


def test_two_models_under_one_version_are_not_pooled(tmp_path):
    slope = {"metric": "calibration_slope", "test": "within", "bounds": [0.5, 2]}
    site = Site(tmp_path, criteria=(AUROC, slope))
    guard, table = site.guard(), site.table
    guard.report(CRITIC, meta("2"))
    guard.submit(scored(table, expit(0.3 * (table["risk"] + 2 * table["blur"]))), meta("2"))
    guard.submit(scored(table, expit(5 * table["risk"])), meta("2"))
    findings = Findings(site.ledger)
    assert findings.correlations(["PERF-001", "PERF-003"]) == []
    found = findings.correlations(mode="or")
    assert {each.validators for each in found} == {("PERF-001", "llm_critic"), ("PERF-003", "llm_critic")}
    assert all(re.fullmatch("2@[0-9a-f]{12}", each.candidate) for each in found)
    run("findings", site.ledger, "--mode", "or", "--csv", tmp_path / "out.csv")
    assert len(pd.read_csv(tmp_path / "out.csv")) == 3


def test_a_look_and_a_check_on_the_release_set_are_one_candidate(tmp_path):
    locked, sealed = cohort(), cohort(seed=1, prefix="s")
    site = Site(tmp_path, locked, release=sealed)
    site.guard().submit(worse(locked), meta("2"))
    site.check(
        worse(sealed), meta("2"), previous=sealed[["row_id", "y_score"]], release_set=sealed, test_set=locked
    )
    (found,) = Findings(site.ledger).correlations(["PERF-001"])
    assert (found.candidate, [row.kind for row in found.findings]) == ("2", ["look", "check"])


def test_nothing_is_joined_on_the_default_version(tmp_path):
    locked, sealed = cohort(), cohort(seed=1, prefix="s")
    site, unnamed = Site(tmp_path, locked, release=sealed), meta("candidate-1")
    guard = site.guard()
    for _ in range(2):
        guard.report(CRITIC, unnamed)
        guard.submit(worse(locked), unnamed)
    site.check(worse(sealed), unnamed, previous=sealed, release_set=sealed, test_set=locked)
    reports, scored = site.entries("report"), site.entries("look", "check")
    names = [f"candidate-1@{each['inputs']['candidate']['scores'][:12]}" for each in scored]
    assert {each.candidate: each.entries for each in Findings(site.ledger).correlations(mode="or")} == {
        **{f"candidate-1#{each['seq']}": (each["seq"],) for each in reports},
        names[0]: (scored[0]["seq"], scored[1]["seq"]),
        names[2]: (scored[2]["seq"],),
    }


def test_the_default_version_is_the_one_that_init_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort(4000).to_csv("cohort.csv", index=False)
    assert run("init", "cohort.csv").code == 0
    assert read_model_meta("agent/model.yaml").version == UNNAMED


def test_checks_of_one_version_on_two_sets_are_two_candidates(tmp_path):
    site, later = Site(tmp_path, max_updates=2), cohort(seed=1, prefix="s")
    site.check(worse(site.table))
    site.write_plan(later, max_updates=2, plan={"id": "TEST", "revision": 2})
    assert run("plan", "adopt", site.plan).code == 0
    site.check(worse(later), previous=later)
    found = Findings(site.ledger).correlations(["PERF-001"])
    assert [each.entries for each in found] == [(each["seq"],) for each in site.entries("check")]
    assert len(found) == 2


def test_refusals_and_reports_are_not_validators_that_agree(tmp_path):
    site = Site(tmp_path, looks=1)
    guard = site.guard()
    for modification in ("M2", "M1", "M1"):
        guard.submit(worse(site.table), meta("2", modification))
    for name in ("llm_critic", "dist_shift"):
        guard.report(dataclasses.replace(CRITIC, validator=name), meta("2"))
    findings = Findings(site.ledger)
    assert findings.correlations() == []
    assert flagged(findings.correlations(mode="or")) == {"2": ("PERF-001", "dist_shift", "llm_critic")}
    assert flagged(findings.correlations(["PLAN-002", "DATA-004"])) == {"2": ("DATA-004", "PLAN-002")}


def test_it_follows_a_ledger_that_grows_while_threads_read(tmp_path):
    site = Site(tmp_path)
    guard, findings = site.guard(), Findings(site.ledger)

    def report_and_find(number):
        guard.report(CRITIC, meta(str(number)))
        return str(number) in flagged(findings.correlations(["llm_critic"]))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(report_and_find, range(16)))
    assert len(findings.rows()) == 16


def test_it_follows_a_ledger_that_was_replaced(site, tmp_path):
    other = Site(tmp_path / "other")
    other.guard().report(CRITIC, meta("2"))
    findings = Findings(other.ledger)
    assert len(findings.rows()) == 1
    shutil.copytree(site.folder, other.folder, dirs_exist_ok=True)
    assert findings.rows() == Findings(site.ledger).rows()


@pytest.mark.parametrize("redacted", [False, True])
def test_a_bundle_gives_the_same_rows(site, tmp_path, redacted):
    export(site.ledger, tmp_path / "bundle.zip", redacted=redacted)
    assert Findings(tmp_path / "bundle.zip").rows() == Findings(site.ledger).rows()


def test_a_finding_edited_in_the_ledger_is_caught(copy):
    copy.write_bytes(copy.read_bytes().replace(b'"BLOCKER"', b'"LOW"', 1))
    with pytest.raises(VerificationError, match="was edited"):
        Findings(copy).rows()
    ran = run("findings", copy)
    assert (ran.code, ran.out[:7]) == (1, "FAILED:")


def test_it_reads_a_folder_that_it_cannot_write(copy):
    """Root may write anywhere, so the reader gives that up once it has imported what it needs."""
    for path in (copy.parent, *copy.parent.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = sorted(copy.parent.rglob("*"))
    script = """
import encodings.utf_8_sig, os, pathlib
from medagentrx.audit.findings import Findings
pathlib.Path.resolve = lambda path: path  # the folders above are closed to other users
if os.getuid() == 0:
    os.setuid(65534)
assert not os.access(".", os.W_OK)
print(len(Findings("ledger.jsonl", tell=len).rows()))
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=copy.parent, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("6\n", "")
    assert sorted(copy.parent.rglob("*")) == before


def test_exports_are_owner_only_and_leave_an_open_reader_whole(site, copy, tmp_path):
    findings, path = Findings(copy), tmp_path / "findings.sqlite"
    mask = os.umask(0)
    try:
        findings.to_sqlite(path)
        findings.to_csv(tmp_path / "findings.csv")
    finally:
        os.umask(mask)
    assert [each.stat().st_mode & 0o777 for each in tmp_path.glob("*findings*")] == [0o600, 0o600]
    with closing(sqlite3.connect(path)) as reader:
        reading = reader.execute("SELECT entry FROM findings")
        reading.fetchone()
        site.guard(ledger=copy).report(CRITIC, meta("new"))
        findings.to_sqlite(path)
        assert len(reading.fetchall()) == 9
    assert query(path, "SELECT count(*) FROM findings") == [(11,)]
    whole = verify(copy)
    assert query(path, "SELECT * FROM source") == [
        (whole.ledger, whole.entries, whole.last_hash, whole.public_key)
    ]


def test_it_needs_no_sqlite_that_can_serialize(site, tmp_path, monkeypatch):
    class Plain(sqlite3.Connection):
        serialize = deserialize = property()  # reading either is an AttributeError

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Plain))
    findings = Findings(site.ledger)
    findings.to_sqlite(tmp_path / "out.sqlite")
    assert (
        query(tmp_path / "out.sqlite", "SELECT count(*) FROM findings")
        == [(len(findings.rows()),)]
        == [(10,)]
    )


def test_an_edited_export_hides_nothing_and_is_rebuilt(site, tmp_path):
    path = tmp_path / "findings.sqlite"
    run("findings", site.ledger, "--sqlite", path)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("DELETE FROM findings")
    assert len(run("findings", site.ledger, "--sqlite", path, "--json").json) == 10
    assert query(path, "SELECT count(*) FROM findings") == [(10,)]


@pytest.mark.parametrize("flag", ["--csv", "--sqlite"])
def test_an_export_replaces_its_own_kind_and_nothing_else(copy, tmp_path, flag):
    assert [run("findings", copy, flag, tmp_path / "out").code for _ in range(2)] == [0, 0]
    before = copy.read_bytes()
    for target in (copy, tmp_path, tmp_path / "no" / "folder"):
        ran = run("findings", copy, flag, target)
        assert ran.code == 3 and "Choose another" in ran.err
    assert copy.read_bytes() == before


def test_users_text_stays_text(tmp_path):
    site = Site(tmp_path)
    guard = site.guard()
    texts = ["=cmd()", "+1", "-1", "@SUM(A1)", "\t=cmd()", "\r=cmd()", " =cmd()", "\uff1dcmd()"]
    quoted = "x'); DROP TABLE findings; --\n\",=cmd() é \x1b[2J"
    for text in (*texts, quoted):
        guard.report(Finding(Severity.LOW, text, text, {text: text}, text), meta("=cmd()"))
    findings = Findings(site.ledger)
    assert [row.summary for row in findings.rows([*texts, quoted])] == [*texts, quoted]
    findings.to_csv(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for column in ("validator", "summary", "advice"):
        assert [row[column] for row in rows] == [*(f"'{text}" for text in texts), quoted]
    assert {row["candidate"] for row in rows} == {"'=cmd()"}
    assert "\x1b" not in run("findings", site.ledger).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"validators": ["multi_calibraton"]}, "multi_calibration"),
        ({"validators": []}, "is empty"),
        ({"severity": "high"}, "info, low, medium, blocker"),
        ({"mode": "xor"}, '"and" or "or"'),
    ],
)
def test_a_slip_is_an_error_and_not_a_clean_result(site, arguments, message):
    with pytest.raises(InputError, match=message):
        Findings(site.ledger).correlations(**arguments)


def test_a_missing_ledger_is_an_error(tmp_path):
    with pytest.raises(LedgerError, match="There is no ledger"):
        Findings(tmp_path / "ledger.jsonl").rows()
    assert list(tmp_path.iterdir()) == []


def test_the_command_lists_findings_or_candidates(site):
    assert len(run("findings", site.ledger).out.splitlines()) == 11
    both = ("findings", site.ledger, "--validator", "llm_critic", "--validator", "PERF-001")
    assert re.fullmatch(r"bad +\d+,\d+ +PERF-001, llm_critic \(agent\)", run(*both).out.splitlines()[1])
    assert [each["candidate"] for each in run(*both, "--mode", "or", "--json").json] == ["bad", "never run"]
    assert run("findings", site.ledger, "--validator", "dist_shift").out == "No finding matches.\n"


def test_the_docs_run_and_name_every_column(copy, monkeypatch):
    monkeypatch.chdir(copy.parent)
    names = {}
    exec(re.search(r"```python\n(.*?)```", DOCS, re.S)[1], names)
    assert (list(flagged(names["both"])), list(flagged(names["only_one"]))) == (["bad"], ["never run"])
    for sql in re.findall(r"```sql\n(.*?)```", DOCS, re.S):
        ((candidate, value),) = query("findings.sqlite", sql)
        assert candidate == "bad" and value is not None
    for (table,) in query("findings.sqlite", "SELECT name FROM sqlite_master WHERE type != 'index'"):
        section = DOCS.partition(f"**`{table}`**")[2].partition("\n**")[0]
        documented = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|(.*?)\|", section, re.M)))
        assert documented == [column[1] for column in query("findings.sqlite", f"PRAGMA table_info({table})")]
