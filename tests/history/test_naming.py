"""An act does only what its caller named, and stops before it loses anything."""

import errno
import io
import json
import os
import resource
import shutil
import subprocess
import sys

import httpx
import pytest

from ledger_store import files, writer
from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.findings import Findings
from medagentrx.cli import asking
from medagentrx.guard import Guard
from tests.life.years import GOOD, Hospital, model
from tests.server.servers import form, in_thread
from tests.support import AUROC, META, Site, better, cohort, run, worse

WHY = {"by": "Lead", "reason": "The alarm."}


@pytest.fixture
def signed(tmp_path):
    key = run("key", "new", tmp_path / "key").out.strip()
    approvals = {"release": 1, "loosening": 1, "approvers": {"Lead": key}}
    site = Hospital(tmp_path / "study", 3000, approvals=approvals, max_updates=6)
    site.approve = lambda *more: site.run(
        "approve", "--by", "Lead", "--reason", "Read.", "--key", tmp_path / "key", *more
    )

    def checked(version, blur):
        model(blur)(site.everyone).to_parquet(scores := tmp_path / "scores.parquet")
        (meta := tmp_path / "meta.yaml").write_text(json.dumps(META | {"version": version}))
        asked = "--candidate", scores, "--model-meta", meta, "--by", "Analyst", "--out", tmp_path / version
        ran = site.run("check", *asked, "--json")
        assert ran.code == 4, ran
        return ran.json["entry"]

    site.checked = checked
    return site


def test_the_command_meant_for_a_lapsed_check_signs_neither_another_nor_a_plan(signed, tmp_path):
    signed.checked("v2", 0.4)
    assert signed.approve("--out", tmp_path / "v2").code == 0
    third = signed.checked("v3", 0.2)
    with pytest.raises(InputError, match=f"--end-check {third}"):
        Study.open(signed.plan).roll_back(**WHY)
    Study.open(signed.plan).roll_back(end_checks=[third], **WHY)
    fourth, before = signed.checked("v4", 0.0), signed.plan.read_text()
    signed.revise(2, criteria=[AUROC | {"margin": 0.2}])
    assert not Study.open(signed.plan).adopt_plan(by="Analyst", reason="Too strict.")
    signed.revise(2, criteria=[AUROC | {"margin": 0.3}])
    with pytest.raises(InputError, match="approvers sign by that number"):
        Study.open(signed.plan).adopt_plan(by="Analyst", reason="Too strict.")
    signed.revise(2, criteria=[AUROC | {"margin": 0.2}])
    entries = signed.entries()
    for more, said in {
        ("--out", tmp_path / "v3"): f"Entry {third} is no check that is waiting",
        ("--out", tmp_path / "v3", "--check", fourth): f"is of entry {third}",
        ("--out", tmp_path / "empty"): f"--check {fourth}: the release of v4",
        (): "--revision 2: a looser plan",
        ("--revision", 3): "Revision 2 is the one that waits",
        ("--revision", 2): f"--end-check {fourth}",
    }.items():
        assert (ran := signed.approve(*more)).code == 3 and said in ran.err
    with pytest.raises(InputError, match="Name the check"):
        Study.open(signed.plan).approve(key=tmp_path / "key", **WHY)
    assert signed.entries() == entries
    signed.plan.write_text(before)
    assert signed.approve("--check", fourth).code == 0
    assert signed.status.releases[-1].startswith("v4@") and signed.replays()


def test_a_report_of_another_study_names_nothing(signed, tmp_path):
    signed.checked("v2", 0.4)
    report = json.loads((path := tmp_path / "v2/report.json").read_text())
    path.write_text(json.dumps(report | {"entry_hash": "0" * 64}))
    assert "of another study" in signed.approve("--out", tmp_path / "v2").err


def test_at_a_terminal_it_asks_and_takes_silence_for_no(signed, monkeypatch):
    signed.checked("v2", 0.4), signed.checked("v3", 0.2)
    monkeypatch.setattr(asking, "at_terminal", lambda: True)
    for answers, code in (("\n\n", 3), ("n\ny\nn\n", 3), ("n\ny\ny\n", 0)):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answers))
        assert (ran := signed.approve()).code == code
    assert "would end a check for good" in ran.err
    assert [each.partition("@")[0] for each in signed.status.releases] == ["v3"]


def test_over_http_an_approval_names_its_check_and_a_retry_gets_its_result(signed, tmp_path):
    with in_thread(signed, pad=0) as served:
        guard, lead = served.guard("supervisor"), WHY | {"key": tmp_path / "key"}
        first, second = signed.checked("v2", 0.4), signed.checked("v3", 0.2)
        texts = {name: (None, text) for name, text in WHY.items()}
        assert "These are waiting" in served.request("supervisor", "POST", "/v1/approvals", files=texts).text
        with pytest.raises(InputError, match=rf"{first} \(v2\), {second} \(v3\)"):
            guard.approve(**lead)
        with pytest.raises(InputError, match=f"--end-check {first}"):
            guard.approve(entry=second, **lead)
        done = guard.approve(entry=second, end_checks=[first], **lead)
        again = guard.approve(entry=second, **lead)
        assert done and (again, again.receipt) == (done, done.receipt)
        guard.roll_back(**WHY)
        with pytest.raises(InputError, match="No check is waiting"):
            guard.approve(entry=second, **lead)


@pytest.fixture
def released_twice(tmp_path):
    site = Hospital(tmp_path, 3000)
    assert site.check(model(0.4)) and site.check(GOOD, "3")
    return site


def test_two_people_who_answer_one_alarm_withdraw_one_model(released_twice):
    site = released_twice
    Study.open(site.plan).roll_back(**WHY)
    second = "rollback", "--by", "Nurse", "--reason", "It alarms."
    assert "add `--release 1`" in site.run(*second).err
    assert "already rolled back by Lead" in site.run(*second, "--release", 2).err
    with in_thread(site, pad=0) as served:
        with pytest.raises(InputError, match="already rolled back"):
            served.guard("supervisor").roll_back(by="Nurse", reason="It alarms.")
        assert site.status.in_service == 1
        assert served.guard("supervisor").roll_back(release=1, **WHY).release == 0
    assert site.replays()


def test_on_a_full_disk_a_rollback_says_that_it_stands_and_status_shows_it(released_twice, monkeypatch):
    def full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    site = released_twice
    with monkeypatch.context() as patched, pytest.raises(LedgerError, match=r"\(rollback\).*stands") as told:
        patched.setattr(writer, "replace_durably", full)
        Study.open(site.plan).roll_back(**WHY)
    assert "No answer" not in str(told.value)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard))
    try:
        ran = site.run("status", "--json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert (ran.code, ran.json["in_service"]) == (0, 1)
    with pytest.raises(InputError, match="already"):
        Study.open(site.plan).roll_back(by="Lead", reason="Once more.")


def test_neither_a_revision_nor_a_new_check_ends_an_undecided_one_unasked(tmp_path):
    site = Hospital(tmp_path, 200, performance={"accrual": {"max_events": 900}})
    entry, before = site.check(model(0.6)).entry, site.entries()
    with pytest.raises(InputError, match="undecided check of 2"):
        site.check(model(0.5), "3")
    site.revise(2, looks=19)
    assert (ran := site.run("plan", "adopt")).code == 3 and f"--end-check {entry}" in ran.err
    assert site.run("plan", "adopt", "--end-check", entry + 1).code == 3
    assert site.entries() == before
    assert site.run("plan", "adopt", "--end-check", entry).code == 0
    assert site.status.undecided_check is None


def test_an_upload_without_its_closing_boundary_spends_nothing(tmp_path):
    site = Site(tmp_path, cohort(300))
    with in_thread(site, pad=0) as served:
        whole = httpx.Request(
            "POST", served.url, files=form(better(site.table)) | {"request_id": (None, "a")}
        )
        body, kind = whole.read(), {"Content-Type": whole.headers["Content-Type"]}
        for sent, status in ((body[: body.rindex(b"\r\n--")], 422), (body, 200), (body, 200)):
            assert served.request("agent", "POST", "/v1/looks", kind, content=sent).status_code == status
    assert len(site.entries("reservation")) == 1


def test_no_command_or_route_shows_a_looks_true_figures_without_a_record(tmp_path):
    site = Site(tmp_path / "study", max_updates=2)
    site.guard(seed=0).submit(worse(site.table), META)
    checked, true = site.check(better(site.table)).entry, site.entries("look")[0]
    seq, ledger, out = true["seq"], site.ledger, tmp_path / "out"

    def page(*words):
        assert run("ledger", "report", ledger, *words).code == 0
        return (out / "report.html" if "--entry" in words else tmp_path / "audit.html").read_text()

    def command(*words):
        return lambda *more: run(*words, *more).out

    with in_thread(site, pad=0) as served:

        def route(path):
            return lambda *more: served.request("supervisor", "GET", path + "?open=true" * len(more)).text

        for show, figure in (
            (command("ledger", "show", ledger), "PERF-001"),
            (command("ledger", "show", ledger, "--json"), repr(true["slack"])),
            (command("ledger", "show", ledger, "--entry", seq), repr(true["slack"])),
            (command("findings", ledger), "PERF-001"),
            (lambda *more: page("--out", tmp_path / "audit.html", *more), "✕ failed"),
            (lambda *more: page("--entry", checked, "--out", out, *more), "✕ failed"),
            (route("/v1/entries"), repr(true["slack"])),
            (route("/v1/findings"), repr(true["slack"])),
        ):
            before = len(site.entries("disclosure"))
            assert figure not in show() and len(site.entries("disclosure")) == before
            assert figure in show("--open") and len(site.entries("disclosure")) == before + 1
        for findings in (Findings(ledger), served.guard("supervisor").findings):
            with pytest.warns(UserWarning, match="1 look are left out"):
                assert findings.rows() == []
            assert len(findings.open().rows()) == 1
    assert run("findings", ledger, "--sqlite", tmp_path / "db").code == 0
    assert repr(true["slack"]).encode() not in (tmp_path / "db").read_bytes()
    assert "LIFE-007" in site.check(better(site.table), META | {"version": "3"}).warnings


def test_an_export_is_an_opening_and_a_copy_never_takes_an_entry(tmp_path):
    site = Site(tmp_path / "study")
    site.guard().submit(worse(site.table), META)
    copy = shutil.copytree(site.folder, tmp_path / "copy") / "ledger.jsonl"
    assert "is a copy" in run("ledger", "show", copy, "--open").err
    assert run("ledger", "export", site.ledger, "--out", tmp_path / "bundle.zip").code == 0
    assert len(site.entries("disclosure")) == 1
    assert "PERF-001" in run("ledger", "show", tmp_path / "bundle.zip").out
    assert Guard(site.plan).submit(worse(site.table), META).looks_used == 2


def test_a_passed_check_prints_and_exits_0_in_a_windows_code_page(tmp_path):
    site = Site(tmp_path)
    better(site.table).to_csv(tmp_path / "scores.csv", index=False)
    (tmp_path / "meta.yaml").write_text(json.dumps(META))
    words = ["-m", "medagentrx", "check", "--candidate", "scores.csv", "--model-meta", "meta.yaml"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    ran = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True)
    assert (ran.returncode, "\N{MINUS SIGN}0.020" in ran.stdout.decode()) == (0, True)


def test_no_folder_is_opened_on_windows(tmp_path, monkeypatch):
    real = os.open

    def windows(path, *more):
        if os.path.isdir(path):  # noqa: PTH112
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *more)

    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", "win32")
        patched.setattr(os, "open", windows)
        files.replace_durably(tmp_path / "head", b"whole")
    assert (tmp_path / "head").read_bytes() == b"whole"
