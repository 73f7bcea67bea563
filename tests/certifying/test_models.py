"""The guard runs the model: on approved inputs alone, and so that it is no channel."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import yaml
from onnx.helper import make_node
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ledger_store import VerificationError
from medagentrx import InputError
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from medagentrx.models import Runner
from medagentrx.power import forecast
from medagentrx.store.running import Patients
from tests.certifying.clinic import INPUTS, SENTINEL, TRUTH, Clinic, patients, scores_of
from tests.models.sandboxes import needs_sandbox
from tests.server.servers import in_thread
from tests.support import META, Site, run

NAN_ON_THE_SENTINEL = [
    make_node("ReduceMax", ["x"], ["most"], axes=[1]),
    make_node("Sub", ["many", "most"], ["room"]),
    make_node("Log", ["room"], ["log"]),
    make_node("Mul", ["log", "nil"], ["nan"]),
    make_node("Add", ["p", "nan"], ["out"]),
]
RANDOM = [make_node("RandomUniformLike", ["p"], ["u"]), make_node("Mul", ["p", "u"], ["out"])]
READS_THE_BATCH = [make_node("ReduceMean", ["p"], ["m"]), make_node("Mul", ["p", "m"], ["out"])]
READS_A_REAL_BATCH = [
    make_node("ReduceMax", ["x"], ["most"]),
    make_node("Greater", ["most", "many"], ["real"]),
    *READS_THE_BATCH[:1],
    make_node("Mul", ["p", "m"], ["scaled"]),
    make_node("Where", ["real", "scaled", "p"], ["out"]),
]


@pytest.fixture
def clinic(tmp_path):
    yield (made := Clinic(tmp_path, "--max-updates", 3))
    assert replay(made.ledger).corrections == ()


def test_the_agents_folder_holds_no_row(clinic):
    files = {path.name: path.read_text() for path in (clinic.study / "agent").iterdir()}
    assert set(files) == {"README.md", "inputs.yaml", "model.yaml", "change-plan.yaml"}
    assert [each["name"] for each in yaml.safe_load(files["inputs.yaml"])["inputs"]] == list(INPUTS)
    assert not any(word in text for text in files.values() for word in ("r000", str(SENTINEL)))
    assert forecast(clinic.plan, draws=20).rows == 1500


def test_from_a_cohort_to_a_verified_certificate(clinic):
    model, out, key = clinic.model("second"), clinic.folder / "release", clinic.study / "public-key.txt"
    assert run("submit", clinic.plan, "--model", model, "--mode", "exact").code == 0
    ran = run("check", clinic.plan, "--model", model, "--out", out, "--json")
    sealed = pd.read_parquet(clinic.study / "release.parquet")
    areas = [roc_auc_score(sealed["y_true"], scores_of(sealed, w)["y_score"]) for w in (TRUTH, clinic.FIRST)]
    assert (ran.code, ran.json["criteria"][0]["estimate"]) == (
        0,
        pytest.approx(areas[0] - areas[1], abs=1e-5),
    )
    assert ran.json["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    said, (entry,) = (
        verify(out / "model.onnx", out / "certificate.json", key).predicate,
        clinic.entries("check"),
    )
    assert (said["inputs"], said["entry"]["seq"], said["verdict"]) == (list(INPUTS), entry["seq"], "ACCEPTED")
    assert run("model", "export", clinic.ledger, "--out", clinic.folder / "again").code == 0
    assert (clinic.folder / "again/certificate.json").read_text() == ran.json["certificate"]

    command = ("model", "verify", model, "--certificate", out / "certificate.json", "--public-key", key)
    assert run(*command).code == 0
    for path in (model, out / "certificate.json", key):
        whole = path.read_bytes()
        path.write_bytes(whole[:40] + bytes([whole[40] ^ 1]) + whole[41:])
        assert run(*command).code == 1
        path.write_bytes(whole)
    assert replay(clinic.ledger, rerun_models=True).models_rerun == 4


def test_a_failed_model_gets_no_certificate(clinic):
    ran = run(
        "check", clinic.plan, "--model", clinic.model("worse", [0, 0, 1]), "--out", clinic.folder / "out"
    )
    assert (ran.code, (clinic.folder / "out/certificate.json").exists()) == (1, False)


def test_a_model_is_given_the_approved_inputs_in_a_secret_order(clinic, monkeypatch):
    batches, scores = [], Runner.scores
    monkeypatch.setattr(Runner, "scores", lambda self, batch: batches.append(batch) or scores(self, batch))
    clinic.guard().preflight(model=clinic.model("second"), model_meta=META)
    assert not any(SENTINEL in batch["dose"].to_pylist() for batch in batches)
    clinic.guard().submit(model=clinic.model("second"), model_meta=META)
    locked, real = pd.read_parquet(clinic.study / "locked.parquet"), max(batches, key=len)["age"].to_pylist()
    assert {tuple(batch.column_names) for batch in batches} == {INPUTS}
    assert sorted(real) == sorted(locked["age"]) and np.mean(real == locked["age"]) < 0.01


def test_what_is_refused_costs_no_look(clinic):
    guard = clinic.guard()
    found = guard.submit(model=clinic.model("leaky", [1, 2], names=["age", "late"]), model_meta=META)
    assert (found.verdict, found.failed_checks, "late" in found.reason) == (
        "OUTSIDE_PLAN",
        ("PLAN-005",),
        True,
    )
    assert guard.submit(scores_of(clinic.table, TRUTH), META).failed_checks == ("PLAN-005",)
    for nodes in (RANDOM, READS_THE_BATCH):
        assert guard.submit(model=clinic.model("odd", then=nodes), model_meta=META).failed_checks == (
            "MODEL-002",
        )
    with pytest.raises(InputError, match="made-up rows"):
        guard.submit(model=clinic.model("narrow", [1, 1]), model_meta=META)
    for given in ({}, {"model": clinic.model("second"), "candidate": clinic.table}):
        with pytest.raises(InputError, match="one of the two"):
            guard.submit(model_meta=META, **given)
    assert guard.looks_remaining() == 20


@pytest.mark.parametrize(
    ("nodes", "failed"), [(NAN_ON_THE_SENTINEL, "MODEL-001"), (READS_A_REAL_BATCH, "MODEL-002")]
)
def test_a_fault_on_real_rows_spends_the_look_and_tells_fixed_words(clinic, nodes, failed):
    guard, model = clinic.guard(), clinic.model("fragile", then=nodes)
    assert guard.preflight(model=model, model_meta=META).allowed
    found = guard.submit(model=model, model_meta=META, request_id="a")
    assert (found.allowed, found.failed_checks, found.looks_remaining) == (False, (failed,), 19)
    assert not any(character.isdigit() for character in found.reason.removeprefix(failed))
    assert guard.submit(model=model, model_meta=META, request_id="a") == found
    ran = run("check", clinic.plan, "--model", model, "--out", clinic.folder / "out")
    assert (failed in ran.out, ran.err, clinic.entries("check")[0]["alpha"]) == (True, "", 0)
    assert clinic.check(clinic.model("second"))


def test_a_retry_runs_nothing_and_is_for_one_model(clinic, monkeypatch):
    first = clinic.check(clinic.model("second"), request_id="a")
    monkeypatch.setattr(Patients, "scores", None)
    assert clinic.check(clinic.model("second"), request_id="a") == first
    with pytest.raises(InputError, match="another submission"):
        clinic.check(clinic.model("third", [1, 1, 1]), request_id="a")


def test_the_released_model_is_the_next_comparator_with_no_flag_and_no_restart(clinic):
    with in_thread(clinic, pad=0) as served:
        agent, supervisor = served.guard(), served.guard("supervisor", mode="exact")
        assert (
            supervisor.submit(model=clinic.model("first", clinic.FIRST), model_meta=META).allowed is not None
        )
        released = supervisor.check(model=clinic.model("second"), model_meta=META, by="The supervisor")
        assert (bool(released), released.certificate is not None) == (True, True)
        assert not supervisor.submit(model=clinic.model("first", clinic.FIRST), model_meta=META).allowed
        assert agent.submit(model=clinic.model("second"), model_meta=META).looks_remaining == 17

        clinic.seal(fresh := patients(4000, 1, "n"))
        found = supervisor.check(model=clinic.model("first", clinic.FIRST), model_meta=META)
    areas = [roc_auc_score(fresh["y_true"], scores_of(fresh, w)["y_score"]) for w in (clinic.FIRST, TRUTH)]
    estimates = {each.vs: each.estimate for each in found.criteria if each.metric == "auroc"}
    assert estimates == {"previous": pytest.approx(areas[0] - areas[1], abs=1e-5), "anchor": 0}
    assert (found.verdict, "LIFE-004" in found.warnings) == ("FAILED", False)
    assert "retired" not in run("status", clinic.plan).out


def test_a_released_model_keeps_its_own_inputs_after_a_revision(clinic):
    assert clinic.check(clinic.model("second"))
    clinic.revise(lambda plan: plan["model"].update(inputs=["lab", "age"]))
    found = clinic.guard(mode="exact").submit(model=clinic.model("third", [0.5, 1]), model_meta=META)
    assert (found.verdict, replay(clinic.ledger, rerun_models=True).models_rerun) == ("FAILED", 5)


def test_only_a_rerun_finds_scores_that_the_model_never_gave(clinic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Patients, "scores", lambda self, runner, look: np.linspace(0, 1, 1500))
        clinic.guard().submit(model=clinic.model("second"), model_meta=META)
    assert replay(clinic.ledger).looks == 1
    with pytest.raises(VerificationError, match="candidate model does not give the scores"):
        replay(clinic.ledger, rerun_models=True)


def test_a_plan_without_inputs_takes_no_model(clinic, tmp_path):
    with pytest.raises(InputError, match=r"model\.inputs"):
        Site(tmp_path / "other").guard().submit(model=clinic.model("second"), model_meta=META)


@needs_sandbox
def test_an_estimator_is_released_as_the_bytes_that_were_run(clinic):
    own = patients(2000, 7)[20:]
    clinic.revise(lambda plan: plan["modifications"][0].update(type="new_architecture"))
    found = clinic.check(LogisticRegression(fit_intercept=False).fit(own[["age", "lab"]], own["y_true"]))
    assert run("model", "export", clinic.ledger, "--out", out := clinic.folder / "out").code == 0
    assert (
        verify(out / "model.pkl", out / "certificate.json", clinic.study / "public-key.txt").model_digest
        == found.model_sha256
    )


@needs_sandbox
def test_a_program_finds_no_study_and_what_it_prints_of_real_rows_reaches_nobody(clinic):
    (folder := clinic.folder / "program").mkdir()
    (folder / "predict").write_text(
        f"#!/bin/sh\nls {clinic.study}/locked.parquet && exit 9\n"
        'if [ "$(wc -c < "$1")" -gt 9000 ]; then echo "smuggled $(od -An "$1")" >&2; exit 1; fi\n'
        'python3 -c "import sys, pyarrow.parquet as p; n = len(p.read_table(sys.argv[1])); '
        'print(\'y_score\', *[0.5] * n, sep=chr(10))" "$1" > "$2"\n'
    )
    (folder / "predict").chmod(0o755)
    ran = run("submit", clinic.plan, "--model", folder)
    assert (ran.code, "MODEL-001" in ran.out) == (1, True), ran.err
    assert "smuggled" not in ran.out + ran.err + clinic.ledger.read_text()


def test_the_model_in_service_is_scored_again_on_a_column_that_was_mended(tmp_path):
    """With its scores from the broken column, any model would beat it."""
    table = patients()
    clinic = Clinic(tmp_path, "--reuse", "adjusted", table=table.assign(age=table["age"].to_numpy()[::-1]))
    table.to_parquet(clinic.study / "locked.parquet")
    clinic.revise(lambda plan: None)
    for _ in range(2):
        assert not clinic.guard(mode="exact").submit(model=clinic.model("worse", [1, 0, -1]), model_meta=META)
    area = roc_auc_score(table["y_true"], scores_of(table, clinic.FIRST)["y_score"])
    for look in clinic.entries("look"):
        assert look["observed"]["measurements"][0]["comparator"] == pytest.approx(area, abs=1e-5)
    assert replay(clinic.ledger, rerun_models=True).models_rerun == 3


def test_one_patients_many_visits_make_no_level_public(tmp_path):
    table = patients().assign(patient=[max(i, 99) for i in range(3000)], dose=lambda t: np.arange(3000) % 2.0)
    table.loc[:99, "dose"] = SENTINEL
    clinic = Clinic(tmp_path, "--cluster-by", "patient", "--reuse", "adjusted", table=table)
    assert yaml.safe_load((clinic.study / "agent/inputs.yaml").read_text())["inputs"][2]["levels"] == [0, 1]
