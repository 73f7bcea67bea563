"""What the pages say of a model's later life."""

import json
import re

import pytest

from medagentrx import Study
from medagentrx.audit.export import export
from medagentrx.report import write_audit_report
from medagentrx.report.check import check_files
from medagentrx.report.dossier import dossier_files
from tests.certifying.clinic import Clinic
from tests.explanation.test_results import words
from tests.life.years import BAD, GOOD, Hospital, model
from tests.report.sites import SCRIPT
from tests.server.dashboard.hosting import hosted, text_of
from tests.server.servers import in_thread
from tests.support import AUROC, META, Site, better, run

MODEST = model(0.6)
ASKED = {"by": "Clinical lead", "reason": f"A lab changed its units. {SCRIPT}"}


def pages(site, entry):
    files = check_files(site.ledger, entry)
    return words(files["report.html"]), words(files["model-card.md"])


def audit(site):
    assert write_audit_report(site.ledger, site.folder / "audit.html").state == "replayed"
    page = (site.folder / "audit.html").read_text()
    assert "<script" not in page
    return words(page)


def test_an_undecided_check_is_no_failure_and_its_later_stage_counts_the_added_patients(tmp_path):
    site = Hospital(tmp_path, 150, performance={"accrual": {"max_events": 900}})
    MODEST(site.everyone).to_parquet(tmp_path / "c.parquet")
    (tmp_path / "m.yaml").write_text(json.dumps(META))
    ran = site.run("check", "--candidate", tmp_path / "c.parquet", "--model-meta", tmp_path / "m.yaml")
    first, events = site.entries("check")[0]["seq"], site.sealed["y_true"].sum()
    assert ran.out.startswith("UNDECIDED: too few patients so far") and "FAIL" not in ran.out
    for text in (words(ran.out), *pages(site, first)):
        assert f"stage 1, at {events} of 900 events" in text and "check --continue" in text
        assert re.search(r"equally good model passes from here is [^.]*% by \d+ events", text)
        assert not re.search("✕|FAIL|Failed|Accepted|passed all|nothing more|about (under|over)", text)
    assert "is undecided. It waits for new patients" in audit(site)

    site.add(1200, by="Custodian")
    second, added = site.go_on(MODEST), site.newest["y_true"].sum()
    for text in pages(site, second.entry):
        assert f"1,350 rows, {events + added} events" in text and "a table (1,200 rows" in text
        assert "stage 2" in text and "over all the stages" in text
    said = audit(site)
    assert f"Custodian a table: 1,200 rows with {added} events, sealed" in said and "○ undecided" in said
    (earlier,) = json.loads(dossier_files(site.ledger)["dossier.json"])["earlier_checks"]
    assert (earlier["verdict"], earlier["why"]) == ("UNDECIDED", f"stage 1, at {events} of 900 events")


@pytest.mark.parametrize(
    ("blur", "losses", "said"),
    [(0.73, (0, 0.005), ": too few patients so far"), (0.85, (0.01, 0.02), ", but so far it may be worse")],
)
def test_an_undecided_check_casts_doubt_only_on_a_loss_of_half_the_margin(tmp_path, blur, losses, said):
    result = Hospital(tmp_path, performance={"accrual": {"max_events": 600}}).check(model(blur))
    assert losses[0] < -result.criteria[0].estimate < losses[1]
    assert result.explanation.headline == f"Undecided{said}"


def test_an_undecided_check_prints_no_test_as_passed_for_good(tmp_path):
    criteria = [AUROC, AUROC | {"metric": "brier", "margin": 0.2}]
    site = Hospital(tmp_path, criteria=criteria, performance={"accrual": {"max_events": 600}})
    model(0.73)(site.everyone).to_parquet(tmp_path / "c.parquet")
    (tmp_path / "m.yaml").write_text(json.dumps(META))
    ran = site.run("check", "--candidate", tmp_path / "c.parquet", "--model-meta", tmp_path / "m.yaml")
    assert re.findall(r"^(\w[\w ]*?) +PERF-", ran.out, re.M) == ["not yet", "met so far"]


def test_patients_whose_scores_are_mended_are_counted_once(tmp_path):
    site = Hospital(tmp_path, 3000)
    assert site.check(model(0.4))
    site.add(700, scored_by=0)
    Study.open(site.plan).add_data(
        site.newest.assign(y_score=model(0.4)(site.newest)["y_score"]), scored_by=1
    )
    result = site.check(GOOD, "3")
    assert all(text.count("(700 rows") == 1 and "3,700 rows" in text for text in pages(site, result.entry))
    with hosted(site.ledger) as client:
        overview, patients = (text_of(client.get(f"/dashboard{path}")) for path in ("", "/patients"))
    for text in (audit(site), overview, run("ledger", "show", site.ledger).out):
        assert text.count("700 rows with") == text.count("no new patients") == 1 and "1,400" not in text
    assert overview.count("patients added") == patients.count("the formal check alone") == 1


def test_a_stage_past_the_planned_size_and_a_failed_error_read_plainly(tmp_path):
    brier = AUROC | {"metric": "brier"}
    site = Hospital(tmp_path, criteria=[brier], performance={"accrual": {"max_events": 100}})
    result = site.check(BAD)
    assert "events, past the 100 that were planned" in result.explanation.summary
    assert "PERF-007 (overall error" in (said := audit(site)) and "the gate" not in said


def test_a_check_that_ends_early_is_not_put_down_to_too_few_patients(tmp_path):
    site = Hospital(tmp_path, 300, performance={"accrual": {"max_events": 200}})
    said = site.check(model(1.3)).explanation
    assert said.kind in ("harm", "doubt") and "ends early" in said.summary


@pytest.mark.parametrize("reason", [None, "Too strict."])
def test_a_loosened_plan_shows_in_every_later_report(tmp_path, reason):
    site = Hospital(tmp_path)
    before = site.check(BAD)
    site.revise(2, criteria=[AUROC | {"margin": 0.2}])
    Study.open(site.plan).adopt_plan(by="Analyst", reason=reason)
    site.revise(3, criteria=[AUROC | {"margin": 0.19}])
    Study.open(site.plan).adopt_plan()
    site.add(500)
    result = site.check(model(1.1))
    dossier = words(dossier_files(site.ledger)["dossier.html"].decode())
    for text in (*pages(site, result.entry), audit(site), dossier, words(" ".join(result.messages))):
        assert "Revision 2 may have made the plan easier to pass" in text and "Revision 3 " not in text
        assert re.search(r"was [^;]*0\.02.* now [^;]*0\.2\b", text) and "Made by Analyst" in text
        assert (f'The reason given: "{reason}"' if reason else "No reason was given") in text
    assert json.loads(check_files(site.ledger, result.entry)["report.json"])["messages"] == [*result.messages]
    assert not any("Revision 2" in text for text in pages(site, before.entry))


def test_a_rollback_and_the_best_show_in_the_list_the_audit_and_the_dossier(tmp_path):
    site = Hospital(tmp_path, 3000, criteria=[AUROC | {"vs": ["previous", "best"]}])
    first, _ = site.check(model(0.4)), site.check(GOOD, "3")
    assert "takes that place" in pages(site, first.entry)[1]
    Study.open(site.plan).roll_back(**ASKED)
    listed = site.run("releases", "--json").json
    assert listed["current"] == 1
    assert [(each["state"], each["best"]) for each in listed["releases"]] == [
        ("current", False),
        ("rolled back", True),
    ]
    assert "release 1, which is current" in site.run("dossier", "--out", tmp_path / "a").out
    assert "which is rolled back" in site.run("dossier", "--out", tmp_path / "b", "--release", 2).out
    dossier = words(dossier_files(site.ledger, 2)["dossier.html"].decode())
    assert "should no longer be in service" in dossier
    for text in (site.run("releases").out, audit(site), dossier):
        assert "rolled back by Clinical lead" in text and "A lab changed its units." in text
    third = site.check(GOOD, "4")
    assert Study.open(site.plan).approve(by="Quality lead", reason="The units are mended.", entry=third.entry)
    assert "the best model released so far" in pages(site, third.entry)[0]
    states = [each["state"] for each in site.run("releases", "--json").json["releases"]]
    assert states == ["replaced", "rolled back", "current"]
    Study.open(site.plan).roll_back(**ASKED, to=0)
    assert site.run("releases").out.startswith("Current: the model that the study began with")


def test_a_model_that_is_both_the_previous_and_the_best_is_tested_once(tmp_path):
    result = Hospital(tmp_path, criteria=[AUROC | {"vs": ["previous", "best"]}]).check(BAD)
    assert (len(result.criteria), len(result.explanation.points)) == (1, 1)


def test_a_forecast_stops_once_it_is_all_but_sure(tmp_path):
    site = Hospital(tmp_path, 60, performance={"accrual": {"max_events": 3000}})
    result = site.check(model(0.69))
    assert sum(each.chance > 0.99 for each in result.ahead.sizes) > 1
    assert result.explanation.summary.count("over 99%") == 1


def test_a_rollback_ends_the_wait_of_a_held_check(tmp_path):
    site = Hospital(tmp_path, 3000, performance={"max_gain": 0.02})
    assert site.check(model(0.66))
    held = site.check(GOOD, "3")
    assert held.verdict == "PENDING"
    Study.open(site.plan).roll_back(**ASKED, end_checks=[held.entry])
    assert all(
        "Lapsed without approval" in text and "rolled back" in text for text in pages(site, held.entry)
    )


def test_an_alarm_shows_in_the_audit_and_the_dossier(tmp_path):
    site = Hospital(tmp_path, 3000)
    assert site.check(GOOD)
    site.add(1500, lambda table: GOOD(table).assign(y_score=lambda each: each["y_score"] / 3))
    Study.open(site.plan).monitor()
    for text in (audit(site), words(dossier_files(site.ledger)["dossier.html"].decode())):
        assert "raised an alarm about the model in service" in text and "Outcomes run higher" in text
        assert "1,500 new patients; ALARM" in text


def test_a_year_without_checks_left_is_not_the_end_of_the_plan(tmp_path):
    site = Hospital(tmp_path, performance={"checks_a_year": 1})
    site.check(BAD)
    said = audit(site)
    assert "No formal check can run today" in said and "nothing more" not in said
    assert "0.025 spent in the last 365 days" in said


def test_a_withdrawn_model_fails_against_the_ledger_and_is_not_exported_unasked(tmp_path):
    clinic = Clinic(tmp_path, "--max-updates", 2, "--margin", 0.05)
    models = clinic.model("second", [1, 0.45, 0.3]), clinic.model("third")
    assert all(clinic.check(each, model_meta=META | {"version": each.stem}) for each in models)
    key = json.loads(dossier_files(clinic.ledger)["dossier.json"])["ledger"]["public_key"]

    def exported(name, *more):
        return run("model", "export", clinic.ledger, "--out", tmp_path / name, *more)

    def verified(name, *more):
        files = tmp_path / name / "model.onnx", "--certificate", tmp_path / name / "certificate.json"
        return run("model", "verify", *files, "--public-key", key, *more)

    assert (
        exported("last").code == 0 and "It is in service" in verified("last", "--ledger", clinic.ledger).out
    )
    Study.open(clinic.plan).roll_back(**ASKED)
    export(clinic.ledger, bundle := tmp_path / "b.zip", redacted=True)
    ran = verified("last", "--ledger", bundle)
    assert (ran.code, verified("last").code) == (1, 1) and "was withdrawn" in ran.err
    assert exported("now").code == 0 and (tmp_path / "now/model.onnx").read_bytes() == models[0].read_bytes()
    assert "Do not deploy it" in exported("old", "--release", 2).err
    (other := Site(tmp_path / "other")).check(better(other.table))
    assert verified("now", "--ledger", other.ledger).code == 3
    Study.open(clinic.plan).roll_back(**ASKED | {"reason": "Again."}, release=1)
    assert "first model is in service" in exported("none").err


def test_a_server_lists_the_releases_for_all_but_agents(tmp_path):
    site = Site(tmp_path)
    site.check(better(site.table), by="Analyst")
    with in_thread(site, pad=0) as served:
        (release,) = served.guard("auditor").releases()
        assert served.request("agent", "GET", "/v1/releases").status_code == 403
    assert (release.version, release.state, release.asked_by) == ("2", "current", "Analyst")
