"""Each command that a page prints is run as printed, with only its words in capitals filled in."""

import html
import re
import shlex
import shutil
from itertools import count

import pandas as pd
import pytest

from medagentrx import Study
from medagentrx.audit.export import export
from medagentrx.cli.app import BAD_INPUT, OUTSIDE_PLAN
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.report import write_audit_report
from medagentrx.report.check import check_files
from medagentrx.report.dossier import dossier_files
from tests.certifying.clinic import Clinic, patients
from tests.life.years import BAD, EQUAL, FIRST, GOOD, Hospital
from tests.server.dashboard.hosting import hosted
from tests.support import AUROC, META, run

PAGES = ("", "/releases", "/patients", "/findings", "/cards", "/verification", "/revision")


def commands_on(page):
    return tuple(map(html.unescape, re.findall(r"<code>medagentrx ([^<]*)</code>", page)))


def every_page(ledger, *entries):
    with hosted(ledger) as client:
        client.post("/dashboard/sign-in", data={"token": "supervisor-token"})
        pages = [client.get(f"/dashboard{p}").text for p in (*PAGES, *(f"/runs/{n}" for n in entries))]
        client.cookies.clear()
        return [*pages, client.get("/dashboard").text]


@pytest.fixture
def followed(tmp_path, monkeypatch, another_machine):
    """Runs each page's commands in order, in a copy of the study. Gives their names."""
    copies, done = count(), set()

    def follow(folder, pages, **filled):
        filled = {"NAME": "Lead", "TEXT": "Why", "ROLE": "supervisor", "FOLDER": "out"} | filled
        # Whoever approves does not decline as well.
        found = {
            tuple(each for each in commands_on(page) if not each.startswith(other))
            for page in pages
            for other in ("approve", "decline")
        }
        for commands in sorted(found - done - {()}):
            monkeypatch.chdir(shutil.copytree(folder, tmp_path / f"copy-{next(copies)}"))
            for command in dict.fromkeys(commands):
                another_machine()
                ran = run(*(filled[word] if word.isupper() else word for word in shlex.split(command)))
                assert ran.code not in (OUTSIDE_PLAN, BAD_INPUT), (command, ran)
        done.update(found)
        another_machine()
        return {re.match(r"[a-z ]*[a-z]", each)[0] for commands in found for each in commands}

    return follow


def test_those_of_a_study_of_scores_from_its_first_stage_to_a_rollback(tmp_path, followed):
    approvals = {"release": 1, "approvers": {"Lead": run("key", "new", tmp_path / "key").out.strip()}}
    site = Hospital(
        tmp_path / "study", 150, performance={"accrual": {"max_events": 900}}, approvals=approvals
    )
    too_many = dict.fromkeys(map(str, range(200)), 1)
    site.guard().report(Finding(Severity.LOW, "Hm.", figures=too_many, validator="v"), META)
    stage, new = site.check(EQUAL, by="Analyst"), site.patients(1500)
    assert stage.verdict == "UNDECIDED"
    new.to_parquet(tmp_path / "new.parquet")
    EQUAL(pd.concat([site.everyone, new])).to_parquet(tmp_path / "scores.parquet")
    export(site.ledger, tmp_path / "bundle.zip", redacted=False)
    files = {"TABLE": "new.parquet", "SCORES": "scores.parquet", "BUNDLE": "bundle.zip", "FILE": "key"}
    filled = {word: tmp_path / name for word, name in files.items()} | {"RECEIPT": stage.receipt}
    pages = every_page(site.ledger, stage.entry, site.entries("report")[0]["seq"])
    pages.append(check_files(site.ledger, stage.entry)["report.html"])
    ran = followed(site.folder, pages, **filled | {"NAME": "Analyst"})
    assert ran >= {"data add", "check", "ledger replay", "ledger show", "token create"}

    site.add(1500)
    held = site.check(GOOD, "3", by="Analyst", end_checks=[stage.entry])
    assert held.verdict == "PENDING"
    pages = [*every_page(site.ledger, held.entry), check_files(site.ledger, held.entry)["report.html"]]
    assert followed(site.folder, pages, **filled) >= {"approve", "decline", "monitor"}

    study = Study.open(site.plan)
    study.approve(entry=held.entry, by="Lead", reason="Read it.", key=tmp_path / "key")
    site.add(600, BAD, before=FIRST)
    site.run("monitor", "--out", tmp_path / "monitor.html")
    write_audit_report(site.ledger, tmp_path / "audit.html")
    pages = [(tmp_path / name).read_text() for name in ("monitor.html", "audit.html")]
    pages += [*every_page(site.ledger, held.entry), dossier_files(site.ledger)["dossier.html"].decode()]
    assert "rollback" in followed(site.folder, pages, **filled)

    study.roll_back(by="Lead", reason="The alarm.")
    assert "rollback" not in followed(site.folder, every_page(site.ledger, held.entry), **filled)

    site.revise(2, criteria=[AUROC | {"margin": 0.05}])
    Study.open(site.plan).adopt_plan(by="Custodian", reason="Too strict.")
    with hosted(site.ledger) as client:
        pages = [client.get(f"/dashboard{path}").text for path in ("", "/revision")]
    assert followed(site.folder, pages, **filled) == {"approve", "decline"}
    assert "Revision 2 must first be signed" in run("data", "add", filled["TABLE"], site.plan).err


def test_those_of_a_nominee_its_release_and_a_spent_plan(tmp_path, followed, monkeypatch):
    monkeypatch.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")
    key = run("key", "new", tmp_path / "key").out.strip()
    clinic = Clinic(tmp_path, "--max-updates", 1, "--approver", f"Officer={key}")
    clinic.guard().nominate(model := clinic.model("second"), META, note="Refitted.")
    with hosted(clinic.ledger) as client:
        assert followed(clinic.study, [client.get("/dashboard").text]) == {"check"}
    entry = clinic.check(model, by="Analyst").entry
    released = Study.open(clinic.plan).approve(
        entry=entry, by="Officer", reason="Read.", key=tmp_path / "key"
    )
    patients(1500, 1, "n").to_csv(tmp_path / "new.csv", index=False)
    export(clinic.ledger, bundle := tmp_path / "bundle.zip", redacted=False)
    dossier = dossier_files(clinic.ledger)
    (clinic.study / "certificate.json").write_bytes(dossier["certificate.json"])
    pages = [each["dossier.html"].decode() for each in (dossier, dossier_files(bundle))]
    ran = followed(
        clinic.study,
        [*pages, *every_page(clinic.ledger, released.entry)],
        MODEL=model,
        KEY=run("ledger", "public-key", clinic.ledger).out.strip(),
        LEDGER="ledger.jsonl",
        TABLE=tmp_path / "new.csv",
        BUNDLE=bundle,
        RECEIPT=released.receipt,
    )
    assert ran >= {"model verify", "model export", "plan renew"}
