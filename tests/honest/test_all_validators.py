"""The plan that names every validator, through the real guard, formal check and replay."""

import json
import logging
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from medagentrx import InputError
from medagentrx.audit.replay import replay
from medagentrx.guard import Validation
from medagentrx.honest import run_controls
from tests.honest.study import LABS, PLAN, Study, estimator, patients, quick
from tests.models.sandboxes import needs_sandbox
from tests.support import META, Site

SEVEN = {
    "multi_calibration",
    "dist_shift",
    *(f"honest_eval.{name}" for name in ("shuffled_label", "randomized_feature", "permutation_fwer")),
    *(f"honest_eval.{name}" for name in ("secondary_holdout", "label_proxy")),
}
SUPERVISED = ("supervised_refits: false", "supervised_refits: true")
NINE = ("refits: 20", "refits: 9")


def results(study):
    return [entry for entry in map(json.loads, study.ledger.read_bytes().splitlines()) if "refits" in entry]


def own_rows(study):
    own = patients(800, 3, "v")
    return Validation(own.assign(y_score=quick(study.X_train, study.y_train, own)), own)


def test_an_honest_pipeline_is_released_a_leak_is_not_and_it_all_replays_from_the_ledger_alone(tmp_path):
    study = Study(tmp_path / "custodian")
    honest, leaking = study.controls(), study.controls(study.leaking())
    guard = study.guard(seed=0)
    assert guard.submit(honest, META, study.manifest, own_rows(study)).allowed
    assert not guard.submit(leaking, META, study.manifest).allowed
    told = study.guard(mode="exact").submit(leaking, META, study.manifest)
    assert {"honest_eval.shuffled_label", "honest_eval.randomized_feature"} <= set(told.failed_checks)
    result = study.check(honest)
    assert result.verdict == "ACCEPTED"
    assert {finding.validator for finding in result.findings} == SEVEN
    assert [(entry["outcome"], entry["refits"]) for entry in results(study)] == [
        (outcome, "submitted")
        for outcome in ("passed_relaxed", *["blocked_by_validator"] * 2, "passed_relaxed")
    ]
    study.plan.unlink()
    replayed = replay(study.folder.rename(tmp_path / "auditor") / "ledger.jsonl")
    assert (replayed.looks, replayed.checks, replayed.borderline) == (3, 1, ())


RELABELLINGS = {
    "as they are": lambda t: t["y_true"],
    "reversed": lambda t: 1 - t["y_true"],
    "noise": lambda t: np.random.default_rng(0).permutation(t["y_true"]),
    "two events": lambda t: (np.arange(len(t)) < 2).astype(int),
    "no event in one slice": lambda t: t["y_true"] * (t["sex"] == "F"),
    "one event": lambda t: (np.arange(len(t)) < 1).astype(int),
}


def test_the_agent_hears_one_bit_whatever_the_labels(tmp_path, capfd, caplog):
    caplog.set_level(logging.DEBUG, "medagentrx")
    heard, table = {}, None
    for number, (name, labels) in enumerate(RELABELLINGS.items()):
        edits = (NINE, ("in_looks: false", "in_looks: true"))
        study = Study(tmp_path / str(number), *edits, relabel=lambda t, y=labels: t.assign(y_true=y(t)))
        table = study.controls() if table is None else table
        guard, manifest = study.guard(seed=0), study.manifest
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as warned:
            look = guard.submit(table, META, manifest, own_rows(study))
            proxied = guard.submit(table, META, manifest.assign(died=study.y_train))
            with pytest.raises(InputError) as refused:
                guard.submit(table.drop(columns="shuffled_label_009"), META, manifest)
        besides = (
            proxied,
            str(refused.value),
            [str(w.message) for w in warned],
            caplog.text,
            capfd.readouterr(),
        )
        heard[name] = look, besides
    assert len({repr(besides) for _, besides in heard.values()}) == 1
    assert len({replace(look, allowed=False, reason="") for look, _ in heard.values()}) == 1
    assert len({(look.allowed, look.reason) for look, _ in heard.values()}) == 2
    assert [name for name, (look, _) in heard.items() if look.allowed] == ["as they are"]
    assert not any(name in look.reason for name in SEVEN for look, _ in heard.values())
    assert proxied.failed_checks == ("honest_eval.label_proxy",) and "`died`" in proxied.reason


@needs_sandbox
def test_a_plan_can_demand_that_the_supervisor_runs_the_pipeline(tmp_path):
    study = Study(tmp_path, SUPERVISED, NINE)
    # Digits held as categories are numbers to the guard, so the agent's fit must see them as numbers too.
    study.X_train, study.X_test = (
        X.assign(age=(X["age"] // 10).astype("category")) for X in (study.X_train, study.X_test)
    )
    for table in (study.locked, study.secondary):
        table["age"] //= 10
    table = study.controls(estimator(), seed=3)
    with pytest.raises(InputError, match="demands supervised refits"):
        study.check(table)
    assert study.check(table[["row_id", "y_score"]], pipeline=estimator(), seed=3).verdict == "ACCEPTED"
    assert [entry["refits"] for entry in results(study)] == ["supervised"]
    assert replay(study.ledger).checks == 1


@needs_sandbox
def test_forged_controls_pass_as_submitted_and_fail_under_supervision(tmp_path):
    trusting, careful = Study(tmp_path / "a", NINE), Study(tmp_path / "b", NINE)
    leaking = trusting.leaking()
    forged = trusting.controls().assign(y_score=leaking(trusting.X_train, trusting.y_train, trusting.X_test))
    assert "honest_eval.shuffled_label" not in trusting.check(forged).failed_checks
    assert "honest_eval.shuffled_label" in careful.check(forged, pipeline=leaking).failed_checks


@needs_sandbox
@pytest.mark.parametrize("prefix", ["L", "S"])
def test_scores_that_the_pipeline_does_not_give_are_refused(tmp_path, prefix):
    study = Study(tmp_path, NINE)
    table = study.controls()
    table.loc[table["row_id"] == f"{prefix}00000", "y_score"] *= 0.9
    result = study.check(table, pipeline=quick)
    assert (result.verdict, result.failed_checks) == ("OUTSIDE_PLAN", ("DATA-006",))


def test_a_label_proxy_stops_a_supervised_check_before_any_refit(tmp_path):
    study = Study(tmp_path, NINE)
    manifest = study.manifest.assign(died=study.y_train)
    result = study.check(study.controls(), manifest=manifest, pipeline=lambda *data: pytest.fail("fitted"))
    assert (result.verdict, result.failed_checks) == ("FAILED", ("honest_eval.label_proxy",))
    assert replay(study.ledger).checks == 1


@needs_sandbox
def test_the_snippets_in_the_docs_run(tmp_path, monkeypatch):
    study = Study(tmp_path, NINE)
    monkeypatch.chdir(tmp_path)
    study.locked.to_parquet("previous.parquet")
    study.secondary.to_parquet("secondary.parquet")
    names = {"pipeline": estimator(), "guard": study.guard(seed=0), "meta": META}
    names |= {name: getattr(study, name) for name in ("X_train", "y_train", "X_test")}
    page = (PLAN.parents[1] / "docs/guides/custodian/validators.md").read_text()
    for part in page.split("```python\n")[1:]:
        exec(part.split("```")[0], names)
    assert isinstance(names["candidate"], pd.DataFrame)
    assert names["decision"].allowed and names["result"].verdict == "ACCEPTED"


@needs_sandbox
def test_a_regression_task_goes_from_controls_to_a_supervised_release(tmp_path):
    def stay(table):
        return table.assign(y_true=table["lab0"] - table["lab1"] + table["lab2"] + table["lab4"])

    train, locked = stay(patients(400, 0, "t")), stay(patients(300, 1, "L"))
    names = ("shuffled_label", "randomized_feature", "permutation_fwer", "label_proxy")
    criteria = [{"validator": f"honest_eval.{name}"} for name in names]
    site = Site(tmp_path, locked, criteria=criteria, task="regression")
    X, X_test = train[LABS[:4]], locked.set_index("row_id")[LABS[:4]]
    table = run_controls(LinearRegression(), X, train["y_true"], X_test, site.plan)
    result = site.check(table, manifest=X.assign(y_true=train["y_true"]), pipeline=LinearRegression())
    assert result.verdict == "ACCEPTED"
    assert {finding.figures["metric"] for finding in result.findings} == {"correlation"}
    assert replay(site.ledger).checks == 1
