"""A correction gives nothing back, and cannot buy a release."""

import json
import shutil

import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from ledger_store import VerificationError
from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from tests.audit.test_replay import edit
from tests.records.ward import BAD, GOOD, SAID, Ward, hurting
from tests.server.dashboard.hosting import hosted
from tests.support import META, fingerprint, run


@pytest.fixture
def ward(tmp_path):
    return Ward(tmp_path / "study")


@pytest.fixture
def failed(ward):
    ward.look(BAD)
    assert ward.check(BAD).verdict == "FAILED"
    return ward


def gain(table, model):
    return roc_auc_score(table["y_true"], model(table)["y_score"]) - roc_auc_score(
        table["y_true"], table["y_score"]
    )


def relabelled(table, changes):
    labels = table["row_id"].map(changes.set_index("row_id")["y_true"])
    return table.assign(y_true=labels.fillna(table["y_true"]).astype(int))


def test_edited_labels_hold_the_model_that_they_let_pass(failed, tmp_path):
    ward, before, edits = failed, failed.spent, hurting(failed.sealed, BAD, 120)
    assert ward.study.update_data(edits, **SAID).corrected == 120
    assert ward.spent == before
    result = ward.check(BAD)
    run("ledger", "report", ward.ledger, "--entry", result.entry, "--out", tmp_path / "report")
    assert (result.verdict, "LIFE-009" in result.warnings, ward.study.releases()) == ("PENDING", True, [])

    report = json.loads((tmp_path / "report/report.json").read_text())
    assert report["criteria"][0]["estimate"] == pytest.approx(gain(relabelled(ward.sealed, edits), BAD))
    assert report["uncorrected"][0]["estimate"] == pytest.approx(gain(ward.sealed, BAD))
    for name in ("report.html", "model-card.md"):
        text = (tmp_path / "report" / name).read_text()
        assert all(
            each in text for each in ("without the corrections", "120 outcomes corrected", "An audit.")
        )
    with pytest.raises(InputError, match="changed"):
        ward.study.approve(by="Custodian", reason="Mine were right.", entry=result.entry)
    assert ward.study.approve(by="Lead", reason="Read the audit.", entry=result.entry).verdict == "ACCEPTED"
    assert run("dossier", ward.plan, "--out", tmp_path / "dossier").code == 0
    dossier = next((tmp_path / "dossier").glob("*.html")).read_text()
    assert 'id="both-ways"' in dossier and "120 outcomes corrected" in dossier
    assert ward.replays()


def test_edits_made_a_few_at_a_time_are_all_undone_in_the_other_way(failed):
    edits = hurting(failed.sealed, BAD, 120)
    for start in range(0, 120, 40):
        failed.study.update_data(edits[start : start + 40], **SAID)
    assert failed.check(BAD).verdict == "PENDING"
    assert failed.entries("check")[-1]["observed"]["uncorrected"][0]["estimate"] == pytest.approx(
        gain(failed.sealed, BAD)
    )


def test_a_model_that_passes_both_ways_is_released(failed):
    failed.study.update_data(hurting(failed.sealed, BAD, 15), **SAID)
    assert failed.check(GOOD).verdict == "ACCEPTED"
    assert failed.entries("check")[-1]["observed"]["uncorrected"] and failed.replays()


def test_what_nothing_has_read_is_corrected_for_free(ward):
    ward.study.update_data(hurting(ward.sealed, BAD, 15), **SAID)
    result = ward.check(GOOD)
    assert (result.verdict, result.level) == ("ACCEPTED", 0.025 / 4)
    assert not ward.entries("check")[-1]["observed"]["uncorrected"]


def test_erasing_the_rows_that_hurt_a_model_does_not_release_it(failed):
    before = failed.spent
    failed.study.erase_data(hurting(failed.sealed, BAD, 200)["row_id"], **SAID)
    assert failed.spent == before
    assert (failed.check(BAD).verdict, failed.rows_read()) == ("PENDING", [len(failed.sealed) - 200])
    assert failed.replays()


def test_a_change_that_would_have_failed_the_model_in_service_says_so_everywhere(ward, tmp_path):
    entry = ward.check(GOOD).entry
    harmless = hurting(ward.sealed, BAD, 2)
    assert "would have failed" not in " ".join(ward.study.update_data(harmless, **SAID).messages)
    turned = hurting(ward.sealed.assign(y_score=GOOD(ward.sealed)["y_score"]), lambda _: ward.sealed, 150)
    assert "would have failed" in ward.study.update_data(turned, **SAID).messages[-1]
    run("ledger", "report", ward.ledger, "--entry", entry, "--out", tmp_path / "report")
    run("ledger", "report", ward.ledger, "--out", tmp_path / "audit.html")
    pages = (tmp_path / "report/report.html", tmp_path / "audit.html")
    said = [ward.run(each).out for each in ("status", "releases", "monitor")]
    with hosted(ward.ledger) as client:
        said += [client.get(f"/dashboard{path}").text for path in ("", f"/runs/{entry}", f"/cards/{entry}")]
    for text in (*said, *(each.read_text() for each in pages)):
        assert "would have failed" in " ".join(text.split())
    ward.study.update_data(ward.sealed[["row_id", "y_true"]], **SAID)
    assert ward.study.status().undermined is None and ward.replays()


def test_a_waiting_check_lapses_if_a_correction_turns_it(tmp_path):
    ward = Ward(tmp_path / "study", max_gain=0.001)
    held = ward.check(GOOD)
    assert held.verdict == "PENDING"
    turned = hurting(ward.sealed.assign(y_score=GOOD(ward.sealed)["y_score"]), lambda _: ward.sealed, 150)
    assert "no longer waits" in " ".join(ward.study.update_data(turned, **SAID).messages)
    with pytest.raises(InputError):
        ward.study.approve(by="Lead", reason="Too late.", entry=held.entry)
    assert not ward.study.releases() and ward.replays()


def test_an_old_backup_does_not_bring_back_a_check_that_a_correction_had_turned(tmp_path):
    ward = Ward(tmp_path / "study", max_gain=0.001)
    held = ward.check(GOOD)
    backup = shutil.copytree(ward.folder, tmp_path / "backup")
    turned = hurting(ward.sealed.assign(y_score=GOOD(ward.sealed)["y_score"]), lambda _: ward.sealed, 150)
    ward.study.update_data(turned, **SAID)
    shutil.rmtree(ward.folder)
    backup.rename(ward.folder)
    ward.study.recover(**SAID)
    with pytest.raises(InputError, match="No check is waiting"):
        ward.study.approve(by="Lead", reason="It passed.", entry=held.entry)
    assert ward.replays()


@pytest.mark.parametrize("edits", [120, "every label"])
def test_the_old_way_by_hashes_gives_nothing_back_either(failed, edits):
    ward, before = failed, failed.spent
    path, sealed = ward.folder / "release.parquet", failed.sealed
    old = pd.read_parquet(path)
    shuffled = sealed[["row_id"]].assign(y_true=sealed["y_true"].sample(frac=1, random_state=0).to_numpy())
    new = relabelled(old, shuffled if edits == "every label" else hurting(sealed, BAD, edits))
    new.to_parquet(path)
    plan = yaml.safe_load(ward.plan.read_text().replace(fingerprint(old), fingerprint(new)))
    plan["plan"]["revision"] = 2
    ward.plan.write_text(yaml.safe_dump(plan))
    Study.open(ward.plan).adopt_plan(**SAID)
    result = Study.open(ward.plan).check(candidate=BAD(ward.everyone), model_meta=META)
    assert result.verdict != "ACCEPTED"
    assert result.level <= ward.entries("check")[0]["level"] / 2
    now = Study.open(ward.plan).status()
    assert (now.looks_used, now.checks_used, now.alpha_used) == (before[0], 2, 2 * before[2])
    assert ward.replays()


@pytest.mark.parametrize(
    ("kind", "path", "forged"),
    [
        ("update", "parts.0.corrected", lambda _: 0),
        ("update", "parts.0.uncorrected", lambda _: None),
        ("update", "bits", lambda _: -1.0),
        ("check", "observed.uncorrected", lambda _: []),
        ("check", "verdict", lambda _: "ACCEPTED"),
    ],
)
def test_replay_finds_a_correction_that_was_hidden(failed, another_machine, kind, path, forged):
    failed.study.update_data(hurting(failed.sealed, BAD, 120), **SAID)
    failed.check(BAD)
    seq = edit(failed.ledger, kind, -1, path, forged)
    another_machine()
    with pytest.raises(VerificationError) as found:
        replay(failed.ledger)
    assert found.value.seq == seq


def test_only_a_check_is_worked_out_without_the_corrections_too(failed):
    failed.study.update_data(
        pd.concat([hurting(each, BAD, 15) for each in (failed.locked, failed.sealed)]), **SAID
    )
    failed.look(GOOD), failed.check(GOOD)
    look, check = (failed.entries(kind)[-1]["inputs"] for kind in ("look", "check"))
    assert check["uncorrected"] and not look.get("uncorrected")


def test_a_correction_that_brings_no_row_into_use_costs_no_bit(ward):
    ward.study.update_data(hurting(ward.sealed, BAD, 1), **SAID)
    assert ward.entries("update")[-1]["bits"] == 0
