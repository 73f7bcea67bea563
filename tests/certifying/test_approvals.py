"""A gain that is too large, or a plan that says so, holds a release until people approve it."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from ledger_store import VerificationError
from medagentrx import InputError, PlanError, Study
from medagentrx.audit.history import status
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from medagentrx.criteria.gain import Additions
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.protocol import approvals
from medagentrx.release import check
from tests.certifying.clinic import TRUTH, Clinic, patients, scores_of
from tests.criteria.trials import text
from tests.naming import every_check, last_check
from tests.support import AUROC, META, Site, better, run, scored

BY = {"by": "The clinical lead", "reason": "Every input is known at admission."}


def with_scores(folder, table, *options):
    table.assign(y_score=scores_of(table, Clinic.FIRST)["y_score"]).to_csv(folder / "c.csv", index=False)
    return run("init", folder / "c.csv", "--out", folder, "--seed", 0, *options)


def leaky(table):
    return scored(table, expit(table["age"] + 2.8 * table["late"] - 1.9))


def test_a_columns_gain_is_that_of_a_cross_validated_logistic_regression():
    table = patients(6000)[20:]
    linear = table[["age", "lab", "dose"]] @ Clinic.FIRST
    cohort = Cohort(Rows(text(table["row_id"])), table["y_true"].to_numpy(float))
    additions = Additions(cohort, Scores(expit(linear.to_numpy())))
    for name in ("late", "dose", "age"):
        fitted = cross_val_predict(
            LogisticRegression(), np.c_[linear, table[name]], cohort.y, method="predict_proba"
        )
        theirs = roc_auc_score(cohort.y, fitted[:, 1]) - roc_auc_score(cohort.y, linear)
        assert additions.of(table[name].to_numpy(float)).size == pytest.approx(theirs, abs=0.004)


def test_a_late_column_is_withheld_and_scores_that_use_it_wait(tmp_path):
    table, plan = patients(), tmp_path / "change-plan.yaml"
    assert "Withheld `late`: alone it adds 0.1" in with_scores(tmp_path, table).out
    assert list(pd.read_parquet(tmp_path / "agent/features.parquet")) == ["row_id", "age", "lab", "dose"]
    leaky(table).to_csv(tmp_path / "s.csv")
    ran = run(
        "check", plan, "--candidate", tmp_path / "s.csv", "--by", "The supervisor", "--out", tmp_path / "out"
    )
    assert (ran.code, ran.out.startswith("PENDING"), "It goes with `late`" in ran.out, ran.err) == (
        4,
        True,
        True,
        "",
    )
    now = status(tmp_path / "ledger.jsonl")
    assert (now.releases, len(now.pending_checks), now.surprise_bits) == (
        (),
        1,
        pytest.approx(1 - np.log2(0.1)),
    )
    assert replay(tmp_path / "ledger.jsonl").checks == 1


def test_naming_a_column_shares_it_and_a_cohort_without_one_holds_nothing(tmp_path):
    (plain := tmp_path / "plain").mkdir()
    assert (
        "WARNING: `late` is shared as you asked"
        in with_scores(tmp_path, patients(), "--inputs", "age,late").out
    )
    assert list(pd.read_parquet(tmp_path / "agent/features.parquet")) == ["row_id", "age", "late"]
    assert "max_gain" not in with_scores(plain, patients().drop(columns="late")).out
    result = check(plain / "change-plan.yaml", candidate=leaky(patients()), model_meta=META)
    assert not result.failed_checks and "PERF-008" not in result.warnings


def test_no_sealed_label_shapes_which_columns_are_withheld(tmp_path):
    table = patients().drop(columns="late")
    with_scores(tmp_path, table)
    sealed = table["row_id"].isin(pd.read_parquet(tmp_path / "release.parquet")["row_id"])
    for name, rows in (("a", sealed), ("b", ~sealed)):
        (tmp_path / name).mkdir()
        said = with_scores(tmp_path / name, table.assign(copy=table["y_true"].where(rows))).out
        assert ("Withheld `copy`" in said) == (name == "b")


def test_another_person_releases_a_held_model(tmp_path):
    clinic = Clinic(tmp_path, "--max-gain", 0.001)
    held = clinic.check(clinic.model("second"), by="The  Supervisor", request_id="ci")
    assert (held.verdict, bool(held), held.certificate, held.failed_checks) == ("PENDING", False, None, ())
    before = clinic.ledger.read_bytes()
    for wrong, said in (
        ({"by": "the supervisor"}, "asked for"),
        ({"reason": " "}, "reason"),
        ({"entry": 1}, "no check"),
    ):
        with pytest.raises(InputError, match=said):
            Study.open(clinic.plan).approve(**BY | {"entry": last_check(clinic)} | wrong)
    assert clinic.ledger.read_bytes() == before
    ran = run(
        *("approve", clinic.plan, "--check", last_check(clinic), "--by", BY["by"]),
        *("--reason", BY["reason"], "--out", out := tmp_path / "out"),
    )
    assert (ran.code, ran.err, len(status(clinic.ledger).releases)) == (0, "", 1)
    said = verify(clinic.model("second"), out / "certificate.json", clinic.study / "public-key.txt").predicate
    assert (said["approved_by"], said["entry"]["seq"]) == ([BY["by"]], clinic.entries("approval")[0]["seq"])
    assert (
        clinic.check(clinic.model("second"), request_id="ci").certificate
        == (out / "certificate.json").read_text()
    )
    assert "No check is waiting" in run("approve", clinic.plan, "--by", "Another", "--reason", "Again").err
    assert BY["reason"] in run("ledger", "show", clinic.ledger).out
    assert replay(clinic.ledger).checks == 1


@pytest.mark.parametrize("by_release", [True, False])
def test_a_held_check_lapses_with_its_comparator_or_its_plan(tmp_path, by_release):
    clinic = Clinic(tmp_path, "--max-gain", 0.01, "--max-updates", 2, "--margin", 0.05)
    assert clinic.check(clinic.model("second", TRUTH), request_id="ci").verdict == "PENDING"
    if by_release:
        assert clinic.check(clinic.model("third", [1, 0.26, 0]), end_checks=every_check(clinic))
    else:
        clinic.revise(lambda plan: plan["performance"].update(max_gain=0.5))
    with pytest.raises(InputError, match="No check is waiting"):
        Study.open(clinic.plan).approve(entry=last_check(clinic), **BY)
    with pytest.raises(InputError, match="Use a new one"):
        clinic.check(clinic.model("second", TRUTH), request_id="ci")


def signed_site(folder, release):
    keys = {
        name: run("key", "new", folder / name).out.strip() for name in ("Lead", "Statistician", "Quality")
    }
    return Site(folder / "site", approvals={"release": release, "approvers": keys})


def test_named_approvers_sign_with_their_own_keys(tmp_path):
    site = signed_site(tmp_path, 2)
    with pytest.raises(InputError, match="your name"):
        site.check(better(site.table))
    assert site.check(better(site.table), by="Quality").verdict == "PENDING"

    def sign(name, key):
        return run(
            "approve",
            site.plan,
            f"--check={last_check(site)}",
            "--by",
            name,
            "--reason",
            "Read it.",
            *(("--key", tmp_path / key) if key else ()),
        )

    assert "not signed" in sign("Lead", None).err
    assert "not signed" in sign("Lead", "Statistician").err
    assert "not one of the plan's approvers" in sign("Visitor", "Lead").err
    assert "asked for this check" in sign("Quality", "Quality").err
    assert (sign("Lead", "Lead").code, status(site.ledger).releases) == (4, ())
    assert "already" in sign("lead", "Lead").err
    assert (sign("Statistician", "Statistician").code, len(status(site.ledger).releases)) == (0, 1)
    assert replay(site.ledger).checks == 1
    assert "exists" in run("key", "new", tmp_path / "Lead").err


def test_an_auditor_finds_an_approval_that_the_custodian_made_up(tmp_path, monkeypatch):
    site = signed_site(tmp_path, 1)
    site.check(better(site.table), by="Quality")
    with monkeypatch.context() as patch:
        patch.setattr(approvals, "require_signed", lambda *_: None)
        assert Study.open(site.plan).approve(entry=last_check(site), by="Lead", reason="Forged.")
    with pytest.raises(VerificationError, match="not signed with the key"):
        replay(site.ledger)


def test_a_plan_needs_enough_approvers(tmp_path):
    with pytest.raises(PlanError, match="4 or more people"):
        signed_site(tmp_path, 4).guard()


def test_a_regressions_gain_is_in_r_squared(tmp_path):
    table = patients()[20:].assign(y_true=lambda t: t["age"] + t["lab"], y_score=lambda t: t["age"])
    site = Site(
        tmp_path,
        table,
        task="regression",
        criteria=[AUROC | {"metric": "mse"}],
        performance={"max_gain": 0.05},
    )
    found = site.check(scored(table, table["y_true"] + 0.01 * table["dose"]))
    assert (found.verdict, found.gain) == ("PENDING", pytest.approx(0.5, abs=0.03))
    assert next(iter(json.loads(site.ledger.read_text().splitlines()[-1])["observed"]["carriers"])) == "lab"
