"""The list of releases, and the papers of one."""

import hashlib
import io
import json
import re
import zipfile

import numpy as np
import pytest

from medagentrx import Study, certificate
from medagentrx.audit.export import export
from medagentrx.report.check import check_files
from medagentrx.report.dossier import dossier_bytes, dossier_files
from tests.certifying.clinic import SENTINEL, Clinic
from tests.certifying.test_approvals import signed_site
from tests.naming import last_check
from tests.outcomes import WORLDS
from tests.report.sites import PROSE, SCRIPT, searched
from tests.support import AUROC, META, Site, better, cohort, run, worse


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """Looks, a failure, and two releases."""
    site = Site(tmp_path_factory.mktemp("twice"), max_updates=3, **PROSE)
    searched(site)
    site.check(worse(site.table), META | {"version": "bad"}, by="Analyst")
    first = better(site.table)
    assert site.check(first, META | {"version": "2.0"}, by="Analyst")
    second = first.assign(y_score=first["y_score"] * 0.99)
    assert site.check(second, META | {"version": SCRIPT}, previous=first, test_set=site.table, by="Lead")
    return site


def test_releases_says_what_is_current_and_what_was(twice):
    said, checks = run("releases", twice.plan, "--json").json, twice.entries("check")[1:]
    assert said["current"] == 2
    assert [
        (r["version"], r["state"], r["asked_by"], r["entry"], r["scores_sha256"]) for r in said["releases"]
    ] == [
        (version, state, by, entry["seq"], entry["inputs"]["candidate"]["scores"])
        for (version, state, by), entry in zip(
            [("2.0", "replaced", "Analyst"), (SCRIPT, "current", "Lead")], checks, strict=True
        )
    ]
    out = run("releases", twice.ledger).out
    assert out.startswith("Current: release 2") and said["releases"][1]["scores_sha256"] in out
    assert re.search(r"^1 +replaced +2\.0 .* MORT-180, revision 1 +Analyst +-$", out, re.M)


def test_before_a_release_there_is_a_list_and_no_dossier(tmp_path):
    site = Site(tmp_path)
    assert run("releases", site.plan).code == 3
    site.check(worse(site.table))
    assert run("releases", site.plan, "--json").json == {"current": None, "releases": []}
    ran = run("dossier", site.plan, "--out", tmp_path / "d")
    assert ran.code == 3 and "No model has been released" in ran.err and not (tmp_path / "d").exists()


def test_a_dossier_holds_the_plan_the_looks_the_failures_and_the_result(twice, tmp_path):
    assert run("dossier", twice.plan, "--release", 1, "--out", tmp_path).code == 0
    page, said = (tmp_path / "dossier.html").read_text(), json.loads((tmp_path / "dossier.json").read_text())
    assert (tmp_path / "plan-in-force.yaml").read_bytes() == twice.plan.read_bytes()
    assert re.findall(r"<h2 id=[^>]*>\d\. ([^<]*)", page)[:3] == [
        "Description of the modification",
        "Modification protocol",
        "Impact assessment",
    ]
    for text in (
        "since been replaced",
        "A subgroup loses.",
        "<dt>Authorised on</dt><dd>2026-01-31",
        "<dt>FDA reference</dt><dd>Section 4 of the submission",
        "Annex II, part 3; Annex II, part 6",
        "The previous model is the one that the study began with.",
        "not show or claim compliance",
        "There is no certificate",
    ):
        assert text in page
    looks, entry = twice.entries("look"), twice.entries("check")[1]
    assert [(each["asked"], each["told_yes"]) for each in said["looks"]] == [
        (4, sum(e["told"]["allowed"] for e in looks))
    ]
    assert [(each["version"], each["verdict"]) for each in said["earlier_checks"]] == [("bad", "FAILED")]
    assert (said["data"]["rows"], said["data"]["events"]) == (1500, twice.table["y_true"].sum())
    assert said["result"]["entry"] == entry["seq"] and "<script" not in page
    for line in (tmp_path / "SHA256SUMS").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() == digest
    with zipfile.ZipFile(io.BytesIO(dossier_bytes(twice.ledger, 1))) as archive:
        assert {n: archive.read(n) for n in archive.namelist()} == {
            p.name: p.read_bytes() for p in tmp_path.iterdir()
        }


def test_the_previous_model_is_named_by_the_ledger_and_not_by_the_submission(twice):
    said = json.loads(dossier_files(twice.ledger, 2)["dossier.json"])
    assert said["earlier_models"] == ["The previous model is version 2.0, release 1."]
    for text in check_files(twice.ledger, said["result"]["entry"]).values():
        assert "The previous model is version 2.0, release 1." in text


def test_a_survival_dossier_counts_events_and_censoring_but_not_a_few_patients(tmp_path):
    world = WORLDS["two horizons"]
    table = world.cohort()
    early = table.index[(table["event"] == 0) & (table["time"] < 2)]
    table = table.drop(early[4:])
    site = world.site(tmp_path, table)
    assert site.check(world.scores(table, 0))
    files, time, event = dossier_files(site.ledger), table["time"], table["event"]
    expected = {
        "Events (by time 2)": f"{((event == 1) & (time <= 2)).sum():,}",
        "Events (by time 5)": f"{((event == 1) & (time <= 5)).sum():,}",
        "Competing events (by time 5)": f"{((event == 2) & (time <= 5)).sum():,}",
        "Censored (by time 5)": f"{((event == 0) & (time < 5)).sum():,}",
        "Censored (by time 2)": "fewer than 11",
    }
    assert json.loads(files["dossier.json"])["data"]["outcomes"].items() >= expected.items()
    assert all(f"<dt>{k}</dt><dd>{v}<".encode() in files["dossier.html"] for k, v in expected.items())


def test_it_replaces_only_the_dossier_of_the_same_release(twice, tmp_path):
    def write(release, out=tmp_path):
        return run("dossier", twice.plan, "--release", release, "--out", out)

    assert [write(n).code for n in (2, 2, 1)] == [0, 0, 3]
    assert json.loads((tmp_path / "dossier.json").read_text())["release"]["number"] == 2
    assert "the last is 2" in write(3).err and "Name another folder" in write(1, twice.plan).err


def test_an_edited_ledger_gets_no_dossier_and_no_list(tmp_path):
    site = Site(tmp_path)
    site.check(better(site.table), by="Analyst")
    site.ledger.write_bytes(site.ledger.read_bytes().replace(b"Analyst", b"Someone"))
    assert run("dossier", site.plan, "--out", tmp_path / "d").code == run("releases", site.plan).code == 1
    assert not (tmp_path / "d").exists()


def test_the_signatures_are_those_of_the_ledger(tmp_path):
    site = signed_site(tmp_path, 1)
    site.check(better(site.table), by="Quality")
    Study.open(site.plan).approve(entry=last_check(site), by="Lead", reason="Read it.", key=tmp_path / "Lead")
    files, (entry,) = dossier_files(site.ledger), site.entries("approval")
    (said,) = json.loads(files["dossier.json"])["signatures"]
    assert (said["by"], said["signature"]) == ("Lead", entry["signature"])
    assert (
        said["public_key"] in site.plan.read_text() and entry["signature"].encode() in files["dossier.html"]
    )
    assert "Lead (key)" in run("releases", site.plan).out


def test_the_certificate_verifies_the_model_and_a_bundle_says_why_it_has_none(tmp_path):
    clinic, out = Clinic(tmp_path), tmp_path / "d"
    assert clinic.check(model := clinic.model("second"))
    assert run("dossier", clinic.plan, "--out", out).code == 0
    key = json.loads((out / "dossier.json").read_text())["ledger"]["public_key"]
    assert certificate.verify(model, out / "certificate.json", key).name == "2"
    assert not any(
        re.search(rf"\br\d{{5}}\b|{re.escape(str(SENTINEL))}|MatMul", path.read_text())
        for path in out.iterdir()
    )
    export(clinic.ledger, tmp_path / "b.zip", redacted=True)
    files = dossier_files(tmp_path / "b.zip")
    assert "certificate.json" not in files and b"holds no signing key" in files["dossier.html"]


def test_it_says_nothing_of_any_patient_or_of_a_group_of_a_few(tmp_path):
    """Two cohorts differ only in which of two patients had the event. One is in a group of six."""

    def said(name, swapped):
        table = cohort(3000).assign(ward=["Tiny"] * 6 + ["Main"] * 2994, note="patient-secret")
        table.loc[:6, "y_true"] = [1, 1, 0, 0, 0, *([1, 0] if swapped else [0, 1])]
        subgroups = {"by": ["ward"], "max_drop": 0.05, "on_insufficient": "screen"}
        site = Site(
            tmp_path / name,
            table,
            criteria=[AUROC, {"validator": "multi_calibration", "slices": ["ward"]}],
            data={"forbid_overlap_on": ["patient_id"]},
            performance={"subgroups": subgroups},
        )
        assert not site.check(better(table), manifest=table[["patient_id"]].head(3))
        result = site.check(better(table), manifest=cohort(9, prefix="t")[["patient_id"]])
        assert result and any("2 events" in each or "3 events" in each for each in result.messages)
        files = {name: data.decode() for name, data in dossier_files(site.ledger).items()}
        for text in files.values():
            assert not re.search(r"\br\d{6}\b|\b[rt]p\d+\b|patient-secret|\b[23] events", text)
            assert not any(score in text for score in np.char.mod("%.6f", better(table)["y_score"][:300]))
        rows = re.findall(r"<tr class=(?:(?!</tr>).)*Tiny.*?</tr>", files["dossier.html"], re.S)
        return rows, [
            each for each in json.loads(files["dossier.json"])["result"]["tests"] if "Tiny" in each["name"]
        ]

    one = said("one", False)
    assert one == said("other", True) and "withheld" in one[0][0] and len(one[1]) == 1
