"""`baseline`, `rehearse` and `submit --validation`: right figures, and no way to anything else."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.guard import Validation
from tests.certifying.clinic import INPUTS, TRUTH, Clinic, patients, scores_of
from tests.support import META, Site, better, cohort, run, worse

OWN = patients(1500, seed=7, prefix="own").sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path, "--no-subgroups", "--baseline-rows", 5000, "--max-updates", 2)


def release(clinic):
    study = Study.open(clinic.study)
    result = study.check(model=clinic.model("good"), model_meta=META, by="A")
    if result.verdict == "PENDING":
        result = study.approve(by="B", reason="Reviewed.", entry=result.entry)
    assert result


def test_baseline_scores_the_rows_that_are_sent_and_never_looks_an_id_up(clinic):
    guard, rows = clinic.guard(), OWN.assign(row_id=clinic.table["row_id"][: len(OWN)])
    found = guard.baseline(rows).to_pandas()
    assert found["row_id"].tolist() == rows["row_id"].tolist()
    assert found["y_score"].to_numpy() == pytest.approx(scores_of(OWN, Clinic.FIRST)["y_score"], abs=1e-6)
    with pytest.raises(InputError, match=r"lacks inputs .* age, lab, dose"):
        guard.baseline(clinic.table[["row_id"]])
    assert guard.status().answers == () and guard.looks_remaining() == 20


def test_baseline_follows_the_model_in_service_and_stops_at_the_plans_limit(clinic):
    guard = clinic.guard()
    assert [guard.baseline(OWN).rows_left for _ in range(2)] == [3500, 3500]  # a repeat runs nothing
    assert guard.baseline(patients(3000, 8)).rows_left == 500
    with pytest.raises(InputError, match="would score 600 rows, and the plan leaves 500"):
        clinic.guard().baseline(OWN[:600])
    release(clinic)
    after = guard.baseline(OWN)
    assert (after.release, after.rows_left) == (1, 3500)
    assert after.columns["y_score"] == pytest.approx(scores_of(OWN, TRUTH)["y_score"], abs=1e-6)
    compared = {
        (e.vs, round(e.comparator, 4))
        for e in guard.rehearse(OWN, model=clinic.model("good")).criteria
        if e.metric == "auroc"
    }
    areas = [
        round(roc_auc_score(OWN["y_true"], scores_of(OWN, w)["y_score"]), 4) for w in (TRUTH, Clinic.FIRST)
    ]
    assert compared == set(zip(("previous", "anchor"), areas, strict=True))
    assert [each["rows"] for each in clinic.entries("baseline")] == [1500, 3000, 1500]
    assert b"own0" not in b"".join(each.read_bytes() for each in clinic.study.rglob("*") if each.is_file())
    replay(clinic.ledger)


def test_a_secret_model_is_run_by_no_door(tmp_path):
    clinic = Clinic(tmp_path, "--baseline-rows", 0)
    guard, model, before = clinic.guard(), clinic.model("good"), clinic.ledger.read_bytes()
    doors = (
        lambda: guard.baseline(OWN),
        lambda: guard.rehearse(OWN, model=model),
        lambda: guard.rehearse(OWN, model_meta=META | {"recalibration": {"slope": 1}}),
        lambda: guard.submit(model=model, model_meta=META, validation=OWN),
    )
    for door in doors:
        with pytest.raises(InputError, match="does not let the guard run the model in service"):
            door()
    assert guard.rehearse(OWN, model=model, previous=scores_of(OWN, Clinic.FIRST)).chance > 0.5
    assert clinic.ledger.read_bytes() == before
    assert "medagentrx baseline" not in guard.readme()
    said = clinic.revise(lambda plan: plan["guard"].update(max_baseline_rows=10))
    assert "guard.max_baseline_rows" in said.out  # as a loosening
    assert "medagentrx baseline" in (clinic.study / "agent/README.md").read_text()


def test_an_agent_that_may_have_the_locked_inputs_gets_no_baseline(clinic):
    for required in (False, True):
        clinic.revise(lambda plan, required=required: plan["model"].update(required=required))
        with pytest.raises(InputError, match="takes, or once took, tables of scores"):
            clinic.guard().baseline(OWN)


def test_one_table_gives_the_validation_data_that_the_agent_could_have_made(clinic):
    guard, model = clinic.guard(), clinic.model("good")
    by_hand = Validation(scores_of(OWN, TRUTH), OWN.assign(y_score=scores_of(OWN, Clinic.FIRST)["y_score"]))
    guard.submit(model=model, model_meta=META, validation=by_hand)
    stale = OWN.assign(y_score=0.5)  # a logged score must not be taken for either model's
    first = guard.submit(model=model, model_meta=META, validation=stale, request_id="once")
    assert clinic.guard().submit(model=model, model_meta=META, validation=stale, request_id="once") == first
    theirs, ours = (each["observed"] for each in clinic.entries("look"))
    assert ours["validation_slack"] == pytest.approx(theirs["validation_slack"], abs=1e-3)
    assert ours["forecasts"] == pytest.approx(theirs["forecasts"], abs=1e-3)
    mapped = {"version": "3", "modification_id": "M2", "recalibration": {"intercept": 2}}
    assert not guard.submit(model_meta=mapped, validation=OWN)
    assert clinic.entries("look")[-1]["observed"]["validation_slack"] < -5
    assert replay(clinic.ledger).looks == 3


def test_validation_rows_that_lie_buy_no_release_and_are_paid_for(clinic):
    bad, lie = (0.2, 0.0, 1.0), OWN.copy()
    lie["y_true"] = (np.random.default_rng(0).random(len(OWN)) < scores_of(OWN, bad)["y_score"]).astype(int)
    guard, model = clinic.guard(), clinic.model("bad", bad)
    assert guard.rehearse(lie, model=model).chance > 0.5
    assert not guard.submit(model=model, model_meta=META, validation=lie)
    assert clinic.entries("look")[0]["bits"] > 2  # with no data it would be 1
    number = guard.nominate(model, META, note="It passes with a chance of 99%.").number
    assert Study.open(clinic.study).check(nominee=number).verdict == "FAILED"


def test_a_rehearsal_gives_the_figures_of_a_formal_check_on_the_same_rows(tmp_path):
    own = cohort(1500, 5, "v")
    groups = {"subgroups": {"by": ["sex"], "max_drop": 0.05}}
    site, twin = Site(tmp_path / "a", performance=groups), Site(tmp_path / "b", own, performance=groups)
    found = site.guard().rehearse(own.sample(frac=1), candidate=better(own), previous=own)
    assert not site.ledger.exists()
    assert found.criteria == twin.check(better(own)).criteria
    assert found.chance > 0.95 > 0.05 > site.guard().rehearse(own, candidate=worse(own), previous=own).chance
    lacking = site.guard().rehearse(own.drop(columns="sex"), candidate=better(own), previous=own)
    assert any("your rows lack sex" in note for note in lacking.notes)


def test_a_rehearsal_pays_for_the_callers_own_looks_only_where_the_check_reads_the_same_rows(tmp_path):
    own, table = cohort(400, 5, "v"), cohort()
    site = Site(tmp_path, table)
    site.guard().submit(better(table), META)
    found = site.guard().rehearse(own, candidate=better(own), previous=own)
    assert (found.check_rows, found.level) == (1500, 0.0125)
    assert site.check(better(table)).level == found.level


def test_faults_in_the_agents_own_rows_are_named(tmp_path):
    table = patients(1200).assign(sex=np.resize(["F", "M"], 1200))
    clinic = Clinic(
        tmp_path,
        "--no-subgroups",
        "--inputs",
        ",".join((*INPUTS, "sex")),
        "--current-inputs",
        ",".join(INPUTS),
        table=table,
    )
    guard, model = clinic.guard(), clinic.model("named", names=INPUTS)
    with pytest.raises(InputError, match=r"such as 'male'\. The study has: F, M"):
        guard.rehearse(OWN.assign(sex="male"), model=model)
    mixed = guard.rehearse(OWN.assign(sex=np.resize(["F", "male"], len(OWN))), model=model)
    assert "Check their spelling" in mixed.notes[0]
    with pytest.raises(InputError, match="A rehearsal needs 10"):
        guard.rehearse(OWN[:12].assign(sex="F"), model=model)
    with pytest.raises(InputError, match="does not give its known answers"):
        guard.rehearse(
            OWN.assign(sex="F"), model=model, known_answers=OWN[:20].assign(y_score=np.linspace(0.1, 0.9, 20))
        )
    with pytest.raises(InputError, match="Send at most 100,000"):
        guard.baseline(pd.DataFrame({"row_id": range(100_001)}))


def test_the_commands_print_and_write_and_overwrite_nothing_else(clinic, tmp_path):
    OWN.to_csv(rows := tmp_path / "own.csv", index=False)
    at = "--plan", clinic.plan
    printed = pd.read_csv(io.StringIO(run("baseline", rows, *at).out))
    for _ in range(2):
        assert run("baseline", rows, "--out", tmp_path / "scores.parquet", *at).code == 0
    assert pd.read_parquet(tmp_path / "scores.parquet")["y_score"].tolist() == pytest.approx(
        printed["y_score"].tolist(), rel=1e-14
    )
    for taken in (rows, tmp_path / "cohort.csv"):
        assert "holds more than a model's scores" in run("baseline", rows, "--out", taken, *at).err
    clinic.revise(lambda plan: plan["guard"].update(max_baseline_rows=10**6))
    said = run("rehearse", rows, "--model", clinic.model("good"), *at).out
    assert "The chance of passing the formal check" in said and "at most 0.02 worse than the previous" in said


def test_thin_subgroups_do_not_sink_a_good_models_chance_unless_they_show_harm(tmp_path):
    def with_wards(table):
        return table.assign(ward=np.resize([*"abcd", *"z" * 16], len(table)))

    groups = {"by": ["ward"], "max_drop": 0.06, "on_insufficient": "screen", "screen_low_power": True}
    site, own = (
        Site(tmp_path, with_wards(cohort(5000)), performance={"subgroups": groups}),
        with_wards(cohort(900, 5, "v")),
    )
    guard, good = site.guard(), better(own)
    guard.preflight(better(site.table), META)
    found = guard.rehearse(own, candidate=good, previous=own)
    assert found.chance > 0.9 and "leaves out ward=a, ward=b, ward=c and ward=d" in found.notes[0]
    harmful = good.assign(y_score=np.where(own["ward"] == "a", 1 - good["y_score"], good["y_score"]))
    found = guard.rehearse(own, candidate=harmful, previous=own)
    assert next(each.chance for each in found.tests if "ward=a" in each.name) < 0.1
