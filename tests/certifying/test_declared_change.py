"""The kind of change that a model is declared as is checked, and never stated as checked when it was not."""

import base64
import io
import json

import numpy as np
import pytest
from onnx.helper import make_node
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression

from medagentrx import InputError, Study
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from medagentrx.cli.commands import init
from medagentrx.explanation.trust import assurance
from medagentrx.plan.loader import load_plan
from tests.certifying.clinic import INPUTS, TRUTH, Clinic, patients
from tests.support import cohort, run

OWN = patients(1500, 1, "own")


def meta(modification="M1"):
    return {"version": "2", "modification_id": modification}


def forest():
    return RandomForestClassifier(60, min_samples_leaf=15, random_state=0)


def exported(model, path):
    rows = OWN[list(INPUTS)].clip(upper=3).to_numpy(np.float32)
    path.write_bytes(to_onnx(model.fit(rows, OWN["y_true"]), rows[:1]).SerializeToString())
    return path


def stated(result):
    return json.loads(base64.b64decode(json.loads(result.certificate)["payload"]))["predicate"]["change"]


def test_another_family_or_other_inputs_are_refused_under_every_other_label_for_nothing(tmp_path):
    clinic = Clinic(tmp_path)
    assert "(linear model, reading age, lab, dose). [`--allow new_architecture`]" in clinic.said.out
    trees, guard = exported(forest(), tmp_path / "trees.onnx"), clinic.guard()
    answers = [
        guard.submit(model=trees, model_meta=meta(label)) for label in ("M1", "M2", "new_architecture")
    ]
    answers += [guard.preflight(model=trees, model_meta=meta())]
    answers += [guard.submit(model=clinic.model("two", TRUTH[:2], names=INPUTS[:2]), model_meta=meta())]
    for answer in answers:
        assert (answer.failed_checks, answer.looks_used) == (("PLAN-002",), 0)
        assert "Ask the custodian" in answer.reason and "M3" not in answer.reason
    assert "its family is forest, where that of the model in service is linear model" in answers[0].reason
    assert "does not read dose" in answers[-1].reason
    assert clinic.check(trees, model_meta=meta("M3")).failed_checks == ("PLAN-002",)

    released = clinic.check(clinic.model("good"))
    assert released.verdict in ("ACCEPTED", "PENDING") and not clinic.entries("run")[1:]
    assert clinic.entries("check")[-1]["change"] == {
        "id": "M1",
        "type": "retrain_same_architecture",
        "checked": True,
        "family": ["linear model"],
    }
    assert replay(clinic.ledger).checks == 1


def test_once_allowed_it_is_released_as_what_it_is_and_the_next_retraining_must_match_it(tmp_path):
    wide = "--margin", 0.1, "--max-gain", 1, "--max-shift", 1, "--max-updates", 2
    clinic = Clinic(tmp_path, "--allow", "new_architecture", *wide)
    trees = exported(forest(), tmp_path / "trees.onnx")
    refused = clinic.guard().submit(model=trees, model_meta=meta())
    assert "That is a `new_architecture`, which the plan lists as 'M4'." in refused.reason
    said = stated(clinic.check(trees, model_meta=meta("M4")))
    assert said == {"id": "M4", "declared": "new_architecture", "checked": True, "family": ["forest"]}
    assert clinic.guard().submit(model=clinic.model("line"), model_meta=meta()).failed_checks == ("PLAN-002",)
    assert clinic.guard().preflight(model=trees, model_meta=meta())
    assert replay(clinic.ledger).checks == 1


@pytest.mark.parametrize("label", ["M1", "M3"])
def test_what_the_guard_cannot_tell_is_not_stated_as_checked(tmp_path, label):
    """No file shows a fine-tuning, and a graph with other operators shows no family."""
    clinic = Clinic(tmp_path, "--max-gain", 1, "--max-shift", 1)
    odd = [make_node("Abs", ["p"], ["out"])] if label == "M1" else ()
    result = clinic.check(clinic.model("good", then=odd), model_meta=meta(label))
    assert stated(result)["checked"] is False
    (record,) = state_of(clinic.ledger).passed.values()
    assert "which the guard could not confirm" in " ".join(assurance(record, load_plan(clinic.plan)))


def test_a_pickled_ensemble_is_no_retraining_of_one_of_its_members(tmp_path):
    rows, y = OWN[list(INPUTS)], OWN["y_true"]
    current = LogisticRegression().fit(rows[["age", "lab"]], y)
    study = Study.create(patients(600), out=tmp_path, current_model=current, inputs=INPUTS, quiet=True)
    vote = VotingClassifier([("a", LogisticRegression()), ("b", forest())], voting="soft").fit(rows, y)
    reason = study.preflight(model=vote, model_meta=meta()).reason
    assert "its family is ensemble of forest and linear model" in reason and "it reads dose" in reason


@pytest.mark.parametrize(("answer", "allowed"), [("yes\n", True), ("\n", False)])
def test_a_person_at_a_terminal_is_asked(tmp_path, monkeypatch, answer, allowed):
    cohort(300)[["row_id", "y_true", "y_score"]].to_csv(tmp_path / "cohort.csv", index=False)
    monkeypatch.setattr(init, "at_terminal", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"none\n{answer}"))
    assert "another family" in run("init", tmp_path / "cohort.csv", "--out", tmp_path / "study").err
    assert bool(load_plan(tmp_path / "study/change-plan.yaml").modification("M4")) == allowed


def test_an_unknown_kind_of_change_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="Give new_architecture or fine_tune"):
        Study.create(cohort(300), out=tmp_path, allow="anything")
