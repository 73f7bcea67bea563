"""What the reports, the listings and the dashboard say of models, held checks and approvals."""

import hashlib
import json
import re
import sqlite3
import zipfile
from contextlib import closing

import pytest
from markupsafe import escape

from medagentrx import Study
from medagentrx.audit.findings import Findings
from medagentrx.audit.replay import replay
from medagentrx.report import write_audit_report, write_check_report
from tests.certifying.clinic import SENTINEL, Clinic, patients
from tests.certifying.test_approvals import BY, leaky, signed_site, with_scores
from tests.certifying.test_models import NAN_ON_THE_SENTINEL
from tests.naming import every_check, last_check
from tests.report.browser import chromium, overflows, tab
from tests.server.dashboard.hosting import hosted
from tests.server.servers import in_thread
from tests.support import META, better, run

MARKUP = '<img src=x onerror="go()"> [a](http://b) | **c**\n# d'


def files(ledger, entry, out):
    write_check_report(ledger, entry, out)
    page, card, data = ((out / name).read_text() for name in ("report.html", "model-card.md", "report.json"))
    return page, card, json.loads(data)


def row(ledger, entry):
    return next(
        line for line in run("ledger", "show", ledger).out.splitlines() if line.startswith(f"{entry} ")
    )


def audit_page(ledger, out):
    assert write_audit_report(ledger, out).state == "replayed"
    return out.read_text()


@pytest.fixture
def held(tmp_path):
    clinic = Clinic(tmp_path, "--max-gain", 0.01, "--max-updates", 2, "--margin", 0.05)
    return clinic, clinic.check(clinic.model("second"), by="The supervisor")


def test_a_held_check_reads_as_neither_released_nor_failed(held, tmp_path):
    clinic, result = held
    page, card, data = files(clinic.ledger, result.entry, tmp_path / "out")
    digest = hashlib.sha256(clinic.model("second").read_bytes()).hexdigest()
    for text in (page, card):
        for said in (
            "Waiting for approval",
            "not released until it has 1 approval",
            digest,
            "age, lab, dose",
        ):
            assert said in text
        assert f"is {result.gain:+.3f}, which is beyond" in text
    assert (data["verdict"], data["hold"]["state"], data["max_gain"]) == ("PENDING", "waiting", 0.01)
    assert (data["model_sha256"], data["by"], data["messages"]) == (
        digest,
        "The supervisor",
        [*result.messages],
    )
    for text in (page, audit_page(clinic.ledger, tmp_path / "audit.html")):
        assert (
            "▲ pending" in text and "Passed check, not released" in text and "1 waiting for approval" in text
        )
        assert not re.search("✕|Failed check|Accepted check|✓ accepted", text)
    assert re.search(r" wait .* PENDING .* waiting, with 0 of 1", row(clinic.ledger, result.entry))
    assert Findings(clinic.ledger).rows() == []


def test_an_approved_check_says_who_when_and_why(held, tmp_path):
    (clinic, result), out = held, tmp_path / "out"
    ran = run(
        "approve",
        clinic.plan,
        "--check",
        result.entry,
        "--by",
        "<b>Lead</b>",
        "--reason",
        MARKUP,
        "--out",
        out,
        "--json",
    )
    page, (entry,) = (out / "report.html").read_text(), clinic.entries("approval")
    clinic.guard().submit(model=clinic.model("second"), model_meta=META)
    again, card, data = files(clinic.ledger, result.entry, tmp_path / "again")
    assert again == page and str(escape(MARKUP)) in page and "<img" not in page and "<b>Lead" not in page
    assert r"\<img" in card and r"\[a\]" in card and "\n# d" not in card
    for text in (page, card):
        assert "Accepted after approval" in text and entry["recorded_at"][:16].replace("T", " ") in text
        assert not re.search("medagentrx approve|does not release|▲ pending", text)
    printed = {
        key: value for key, value in ran.json.items() if key not in ("receipt", "certificate", "criteria")
    }
    assert {key: data[key] for key in printed} == printed
    assert (data["verdict"], data["status"]["updates_used"]) == ("ACCEPTED", 1)
    assert [(each["by"], each["reason"]) for each in data["hold"]["approvals"]] == [("<b>Lead</b>", MARKUP)]

    audit = audit_page(clinic.ledger, tmp_path / "audit.html")
    assert "✓ released" in audit and "Accepted check" in audit and "<img" not in audit
    assert re.findall(
        r">(\d+)<", re.search('<tr><td class="text" data-label="Who"><[^>]*>The supervisor.*', audit)[0]
    )[3:5] == ["1", "1"]
    assert f"released by the approval in entry {entry['seq']}" in row(clinic.ledger, result.entry)
    assert f"of entry {result.entry}: <img" in row(clinic.ledger, entry["seq"])
    Findings(clinic.ledger).to_sqlite(tmp_path / "f.db")
    with closing(sqlite3.connect(tmp_path / "f.db")) as database:
        assert database.execute("SELECT verdict FROM submissions WHERE kind = 'check'").fetchall() == [
            ("ACCEPTED",)
        ]


@pytest.mark.parametrize("why", ["the plan was revised", "another check released a model"])
def test_a_lapsed_check_says_so(held, tmp_path, why):
    clinic, result = held
    if "plan" in why:
        assert "has lapsed" in clinic.revise(lambda plan: plan["performance"].update(max_gain=0.5)).out
    else:
        assert clinic.check(clinic.model("third", [1, 0.26, 0]), end_checks=every_check(clinic))
    page, card, data = files(clinic.ledger, result.entry, tmp_path / "out")
    for text in (page, card):
        assert "Lapsed without approval" in text and why in text
        assert not re.search("medagentrx approve|✕|▲ pending", text)
    assert (data["verdict"], data["hold"]["state"]) == ("PENDING", "lapsed")
    assert "LAPSED" in row(clinic.ledger, result.entry)
    assert "○ lapsed" in audit_page(clinic.ledger, tmp_path / "audit.html")


def test_one_approval_of_two_releases_nothing(tmp_path):
    site = signed_site(tmp_path, 2)
    result = site.check(better(site.table), by="Quality")
    Study.open(site.plan).approve(entry=last_check(site), by="Lead", reason="Read it.", key=tmp_path / "Lead")
    page, _, data = files(site.ledger, result.entry, tmp_path / "out")
    assert (
        "until it has 1 more approval" in page and "with their own key" in page and "✓ released" not in page
    )
    assert (data["verdict"], data["hold"]["needed"], len(data["hold"]["approvals"])) == ("PENDING", 2, 1)


def test_the_columns_that_carry_a_gain_are_drawn_to_scale_and_stay_text(tmp_path):
    table, name = patients(), "<i>late</i>"
    with_scores(tmp_path, table.rename(columns={"late": name}))
    leaky(table).to_csv(tmp_path / "s.csv")
    run("check", tmp_path / "change-plan.yaml", "--candidate", tmp_path / "s.csv", "--out", tmp_path / "out")
    data = json.loads((tmp_path / "out/report.json").read_text())
    with chromium() as browser, tab(browser) as page:
        page.goto((tmp_path / "out/report.html").as_uri())
        whole, late = (each.bounding_box()["width"] for each in page.locator("#gain rect").all()[:2])
        assert late / whole == pytest.approx(data["carriers"][name] / data["gain"], rel=0.01)
        assert page.locator("#gain code").first.inner_text() == name
        assert (page.locator("i").count(), page.blocked, overflows(page)) == (0, [], False)


def test_a_model_without_scores_is_shown_with_none(tmp_path):
    clinic = Clinic(tmp_path)
    result = clinic.check(clinic.model("fragile", then=NAN_ON_THE_SENTINEL))
    page, card, data = files(clinic.ledger, result.entry, tmp_path / "out")
    for text in (page, card):
        assert "gave no usable scores for the test set" in text and result.model_sha256 in text
        assert not re.search(
            f"Candidate(&#39;|')s scores|scores {result.model_sha256[:12]}|ROC|The gain", text
        )
    assert (data["criteria"], data["gain"], data["candidate"]) == ([], None, result.candidate)


def test_findings_keep_a_model_whole_and_apart_from_another_of_its_version(tmp_path):
    clinic = Clinic(tmp_path)
    guard, worse = clinic.guard(), clinic.model("worse", [0, 0, 1])
    guard.preflight(model=worse, model_meta=META)
    guard.submit(model=worse, model_meta=META)
    assert {each.candidate for each in Findings(clinic.ledger).rows()} == {"2"}
    guard.submit(model=clinic.model("fragile", then=NAN_ON_THE_SENTINEL), model_meta=META)
    flagged = Findings(clinic.ledger).correlations(mode="or")
    assert sorted(each.validators for each in flagged) == [
        ("MODEL-001",),
        ("PERF-001", "PERF-003", "PERF-007"),
    ]


def test_a_model_has_one_digest_wherever_it_is_named(held, tmp_path):
    clinic, result = held
    own, scores = result.model_sha256[:12], clinic.entries("check")[0]["inputs"]["candidate"]["scores"][:12]
    assert result.candidate == f"2@{own}"
    clinic.guard().submit(model=(worse := clinic.model("worse", [0, 0, 1])), model_meta=META)
    theirs = hashlib.sha256(worse.read_bytes()).hexdigest()[:12]
    assert f"2@{theirs}" in {each.candidate for each in Findings(clinic.ledger).rows()}
    with hosted(clinic.ledger) as client:

        def said():
            paths = ("", "/releases", "/cards", f"/runs/{result.entry}", f"/cards/{result.entry}")
            pages = [client.get(f"/dashboard{path}").text for path in paths]
            return [
                *pages,
                *files(clinic.ledger, result.entry, tmp_path / "out")[:2],
                run("status", clinic.plan).out,
            ]

        waiting = said()
        Study.open(clinic.plan).approve(entry=result.entry, **BY)
        released = [*said(), client.get("/dashboard/patients").text, run("releases", clinic.plan).out]
        look = client.get(f"/dashboard/runs/{clinic.entries('look')[0]['seq']}").text
    assert all(own in text and scores not in text for text in (*waiting, *released))
    assert "agree in blocking this candidate" in look
    later = clinic.check(clinic.model("third", [1, 0.5, 0.41]), by="The supervisor").entry
    card = files(clinic.ledger, later, tmp_path / "later")[1]
    assert f"Previous model's SHA-256 | {result.model_sha256}" in card and scores not in card


def test_only_a_full_bundle_holds_the_models_and_runs_them_again(held, tmp_path):
    clinic, result = held
    Study.open(clinic.plan).approve(entry=last_check(clinic), **BY)
    for name, flags in (("full.zip", ()), ("redacted.zip", ("--redacted",))):
        assert run("ledger", "export", clinic.ledger, "--out", tmp_path / name, *flags).code == 0
    assert replay(tmp_path / "full.zip", rerun_models=True).models_rerun == 3
    with zipfile.ZipFile(tmp_path / "redacted.zip") as bundle:
        assert sorted(bundle.namelist()) == ["README.txt", "ledger.jsonl", "ledger.jsonl.head"]
        assert not re.search(
            rf"\br\d{{5}}\b|{re.escape(str(SENTINEL))}|MatMul".encode(), bundle.read("ledger.jsonl")
        )
    assert BY["reason"] in files(tmp_path / "redacted.zip", result.entry, tmp_path / "out")[0]
    assert run("ledger", "replay", tmp_path / "redacted.zip", "--rerun-models").code == 3


def test_a_running_dashboard_follows_approvals_and_revisions(tmp_path):
    clinic = Clinic(tmp_path, "--max-gain", 0.01, "--max-updates", 3)
    with in_thread(clinic, pad=0) as served:

        def page(path):
            reply = served.request("auditor", "GET", f"/dashboard{path}")
            assert reply.status_code == 200
            return reply.text

        def pages(entry):
            return [page(path) for path in (f"/runs/{entry}", f"/cards/{entry}", f"/cards/{entry}.md")]

        supervisor, model = served.guard("supervisor"), clinic.model("second")
        first = supervisor.check(model=model, model_meta=META, by="Quality").entry
        assert all("Waiting for approval" in text for text in pages(first))
        assert all("▲ pending" in page(path) and "✕" not in page(path) for path in ("", "/cards"))
        assert "Quality<small> (signed in as supervisor)" in page("")

        clinic.revise(lambda plan: plan["performance"].update(max_gain=0.009))
        assert all("Lapsed without approval" in text for text in pages(first)) and "revision 2" in page("")
        second = supervisor.check(model=model, model_meta=META).entry
        Study.open(clinic.plan).approve(entry=last_check(clinic), **BY)
        assert all(BY["reason"] in text and "(0.009)" in text for text in pages(second))
        assert "✓ accepted" in page("/cards") and "○ lapsed" in page("/cards")

        served.guard().submit(model=clinic.model("fragile", then=NAN_ON_THE_SENTINEL), model_meta=META)
        assert "Only MODEL-001" in page(f"/runs/{clinic.entries('look')[0]['seq']}")
        assert "MODEL-001" in page("/findings")
        assert all(page(path) for path in re.findall(r'href="/dashboard(/runs/\d+)"', page("")))
