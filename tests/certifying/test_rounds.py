"""A study of models over several rounds: revisions, crashes, mixed releases and slips of the hand."""

import hashlib
import shutil

import pytest
import yaml
from time_machine import travel

from medagentrx import InputError, Study
from medagentrx.audit.history import status
from medagentrx.audit.replay import replay
from medagentrx.criteria import Finding, LabelFreeValidator, Severity, registry
from medagentrx.release import check
from medagentrx.store.running import Patients
from medagentrx.study import handling as study
from tests.certifying.clinic import INPUTS, TRUTH, Clinic, onnx_model, patients, scores_of
from tests.certifying.test_approvals import BY, signed_site
from tests.certifying.test_models import NAN_ON_THE_SENTINEL
from tests.naming import last_check
from tests.support import AUROC, META, Site, better, fingerprint, run

MIDDLE = (1.0, 0.4, 0.2)


@pytest.fixture
def clinic(tmp_path):
    yield (made := Clinic(tmp_path, "--max-updates", 3, "--margin", 0.05))
    assert replay(made.ledger, rerun_models=True).corrections == ()


def crash(*_):
    raise KeyboardInterrupt


def test_scores_are_released_after_a_model_and_a_model_after_scores(clinic):
    clinic.revise(lambda plan: plan["model"].update(required=False))
    assert clinic.check(clinic.model("second", MIDDLE))
    scores = check(clinic.plan, candidate=scores_of(clinic.table, TRUTH), model_meta=META | {"version": "3"})
    assert (bool(scores), scores.certificate) == (True, None)

    # The locked set has no scores of that release, and there is no table. Looks go on against a retired one.
    assert clinic.guard(mode="exact").submit(model=clinic.model("third"), model_meta=META).allowed
    assert [each["check"] for each in clinic.entries("look")[0]["warnings"]] == ["LIFE-004"]
    assert status(clinic.ledger).look_comparator_retired
    clinic.guard(previous=scores_of(clinic.table, TRUTH)).submit(model=clinic.model("third"), model_meta=META)
    assert not status(clinic.ledger).look_comparator_retired

    last = clinic.check(clinic.model("third"), model_meta=META | {"version": "4"})
    assert (last.criteria[0].estimate, bool(last.certificate)) == (pytest.approx(0, abs=1e-5), True)
    assert (
        "release of scores"
        in run("model", "export", clinic.ledger, "--release", 2, "--out", clinic.folder).err
    )


@pytest.mark.parametrize("released", [False, True])
def test_a_revision_that_removes_the_model_keeps_the_comparators(clinic, released):
    if released:
        assert clinic.check(clinic.model("second", MIDDLE))
    clinic.revise(lambda plan: plan.pop("model"))
    assert clinic.guard(mode="exact").submit(scores_of(clinic.table, TRUTH), META).allowed
    clinic.seal(fresh := patients(2000, 1, "n"))
    found = check(
        clinic.plan, candidate=scores_of(fresh, MIDDLE if released else clinic.FIRST), model_meta=META
    )
    assert found.criteria[0].estimate == pytest.approx(0, abs=1e-5)


def test_the_first_model_keeps_its_inputs_when_the_plans_change(clinic):
    def reorder(plan):
        plan["model"]["inputs"].reverse()
        del plan["model"]["current"]["inputs"]

    clinic.revise(reorder)
    clinic.seal(patients(2000, 1, "n"))
    found = clinic.check(clinic.model("same", clinic.FIRST[::-1]))
    assert found.criteria[0].estimate == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("change", [{"sha256": "a" * 64}, {"inputs": list(INPUTS[::-1])}])
def test_no_revision_swaps_the_first_model(clinic, change):
    with pytest.raises(AssertionError, match=r"model\.current. cannot change"):
        clinic.revise(lambda plan: plan["model"]["current"].update(change))


def test_a_table_stands_in_only_for_a_model_that_ran_and_failed(clinic, monkeypatch):
    def no_sandbox(*_):
        raise InputError("Install bubblewrap.")

    clinic.seal(fresh := patients(2000, 1, "n"))
    model, weak = clinic.model("second"), scores_of(fresh, [0, 0, 1])
    with monkeypatch.context() as patch, pytest.raises(InputError, match="bubblewrap"):
        patch.setattr("medagentrx.store.scores.runner_for", no_sandbox)
        clinic.check(model, previous=weak)
    assert clinic.check(model, previous=weak).gain < 0.05


def test_a_model_in_service_that_fails_on_new_rows_can_be_replaced(tmp_path):
    table = patients()[20:]
    site = hand_written(tmp_path, table, then=NAN_ON_THE_SENTINEL, release=(fresh := patients(2000, 1, "n")))
    fresh.to_parquet(tmp_path / "release.parquet")
    asked = {"model": onnx_model(tmp_path / "new.onnx", TRUTH), "model_meta": META}
    with pytest.raises(InputError, match="scores as `previous`"):
        check(site.plan, **asked)
    assert check(site.plan, previous=scores_of(fresh, Clinic.FIRST), **asked)
    assert replay(site.ledger, rerun_models=True).checks == 1


def hand_written(folder, table, then=(), **plan):
    first = onnx_model(folder / "current.model", Clinic.FIRST, then)
    model = {"inputs": INPUTS, "current": {"sha256": hashlib.sha256(first.read_bytes()).hexdigest()}}
    site = Site(folder, table, model=model, **plan)
    shutil.move(site.previous, folder / "locked.parquet")
    return site


def test_a_hand_written_plan_with_a_secondary_holdout(tmp_path):
    other = patients(1500, 3, "s")
    site = hand_written(
        tmp_path,
        patients(),
        data={"secondary_holdout": {"sha256": fingerprint(other)}},
        criteria=[AUROC, {"validator": "honest_eval.secondary_holdout"}],
    )
    for name, nodes, failed in (("bad", NAN_ON_THE_SENTINEL, ("MODEL-001",)), ("good", (), ())):
        model = onnx_model(tmp_path / name, TRUTH, nodes)
        assert check(site.plan, model=model, model_meta=META, secondary_holdout=other).failed_checks == failed
    assert replay(site.ledger, rerun_models=True).models_rerun == 3


def test_a_plan_with_a_current_model_must_list_its_classes(tmp_path):
    site = hand_written(tmp_path, patients(), task="multiclass")
    with pytest.raises(InputError, match="List them"):
        check(site.plan, model=tmp_path / "current.model", model_meta=META)


def test_a_model_where_a_table_belongs_is_named(clinic):
    clinic.revise(lambda plan: plan["model"].update(required=False))
    model = clinic.model("second")
    assert "Pass a model as `model`" in run("check", clinic.plan, "--candidate", model).err
    assert "leave `previous` out" in run("submit", clinic.plan, "--model", model, "--previous", model).err
    assert "no known format" in run("check", clinic.plan, "--model", clinic.folder / "cohort.csv").err
    assert (
        "no ledger" in run("approve", clinic.plan, "--by", "A", "--reason", "B", "--ledger", model.stem).err
    )
    assert clinic.entries("reservation") == []


def test_a_crash_after_the_reservation_loses_nothing_and_runs_no_real_row_again(clinic, monkeypatch):
    model = clinic.model("second")
    with monkeypatch.context() as patch:
        patch.setattr(study, "observe", crash)
        with pytest.raises(KeyboardInterrupt):
            clinic.guard().submit(model=model, model_meta=META, request_id="a")
        with pytest.raises(KeyboardInterrupt):
            clinic.check(model)
    with monkeypatch.context() as patch:
        patch.setattr(Patients, "scores", None)
        assert clinic.guard().submit(model=model, model_meta=META, request_id="a").looks_used == 1
        assert clinic.check(model).certificate
    assert len(clinic.entries("reservation")) == 2


def test_whoever_finishes_a_cut_off_check_cannot_approve_it(tmp_path, monkeypatch):
    clinic = Clinic(tmp_path, "--max-gain", 0.001)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(study, "observe", crash)
        clinic.check(clinic.model("second"), by="Quality")
    assert clinic.check(clinic.model("second"), by=BY["by"]).verdict == "PENDING"
    with pytest.raises(InputError, match="asked for this check"):
        Study.open(clinic.plan).approve(entry=last_check(clinic), **BY)
    assert replay(clinic.ledger).checks == 1


def test_asking_again_for_a_held_check_spends_nothing(tmp_path):
    clinic = Clinic(tmp_path, "--max-gain", 0.001)
    first = clinic.check(clinic.model("second"), by="Quality")
    assert (first.verdict, clinic.check(clinic.model("second"), by="Quality")) == ("PENDING", first)
    assert len(clinic.entries("reservation")) == 1


def test_no_check_is_spent_that_too_few_could_approve(tmp_path):
    site = signed_site(tmp_path, 3)
    with pytest.raises(InputError, match="leaves 2 of the plan's approvers where 3 must sign"):
        site.check(better(site.table), by="quality")
    plan = yaml.safe_load(site.plan.read_text())
    site.write_plan(approvals=plan["approvals"] | {"release": 0}, performance={"max_gain": 0.01})
    with pytest.raises(InputError, match="your name"):
        site.check(better(site.table))
    assert not site.ledger.exists()


def test_an_approval_earns_alpha_and_counts_in_the_period_of_its_own_date(tmp_path):
    rules = {"max_updates": 3, "update_frequency": {"max_per": "month", "count": 1}}
    investing = {"alpha_spending": "alpha_investing"}
    plain = Site(tmp_path / "a", **rules, performance=investing)
    site = Site(tmp_path / "b", **rules, performance=investing | {"max_gain": 0.001})
    with travel("2001-01-31"):
        assert [each.check(better(site.table)).verdict for each in (plain, site)] == ["ACCEPTED", "PENDING"]
    assert status(site.ledger).alpha_remaining < 0.025
    assert Study.open(site.plan).approve(entry=last_check(site), **BY)
    assert status(site.ledger).alpha_remaining == pytest.approx(status(plain.ledger).alpha_remaining)
    assert site.check(better(site.table)).failed_checks == ("PLAN-004",)
    assert replay(site.ledger).checks == 1


def test_an_approval_that_a_crash_left_unsigned_counts_once(tmp_path):
    clinic = Clinic(tmp_path, "--max-gain", 0.001)
    clinic.check(clinic.model("second"))
    signed = (head := clinic.study / "ledger.jsonl.head").read_bytes()
    Study.open(clinic.plan).approve(entry=last_check(clinic), **BY)
    head.write_bytes(signed)
    assert Study.open(clinic.plan).approve(entry=last_check(clinic), **BY).certificate
    assert (len(status(clinic.ledger).releases), replay(clinic.ledger).checks) == (1, 1)


def test_a_folder_keeps_no_stale_certificate_and_loses_no_file_of_the_users(clinic):
    def checked(model):
        return run("check", clinic.plan, "--model", model, "--out", out)

    out = clinic.folder / "out"
    assert (checked(clinic.model("second", MIDDLE)).code, (out / "certificate.json").exists()) == (0, True)
    assert (checked(clinic.model("worse", [0, 0, 1])).code, (out / "certificate.json").exists()) == (1, False)
    assert run("model", "export", clinic.ledger, "--out", out).code == 0
    (out / "model.onnx").write_text("the user's own")
    assert "is no model that this ledger released" in run("model", "export", clinic.ledger, "--out", out).err
    assert (out / "model.onnx").read_text() == "the user's own"


class Varied(LabelFreeValidator):
    name = "varied"

    def inspect(self, screening):
        count = len(set(screening.candidate))
        return Finding(
            Severity.BLOCKER if count < 10 else Severity.INFO, f"Distinct scores: {count}.", "None."
        )


def test_no_validator_judges_a_model_by_the_previous_ones_scores(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.built_in(), "varied", Varied)
    table = patients().assign(y_score=0.5)
    site = Site(tmp_path, table, model={"inputs": INPUTS}, criteria=[AUROC, {"validator": "varied"}])
    guard, good = site.guard(mode="exact"), onnx_model(tmp_path / "good", TRUTH)
    assert guard.preflight(model=good, model_meta=META).allowed
    assert "has given none" in site.entries("preflight")[0]["screened"]["findings"][0]["summary"]
    assert guard.submit(model=good, model_meta=META).allowed
    assert guard.submit(model=onnx_model(tmp_path / "flat", [0, 0, 0]), model_meta=META).failed_checks == (
        "varied",
    )
    assert replay(site.ledger).looks == 2
