"""The README's main example, the workflow that gates a deployment, and SUPPORT2's real leaks."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import yaml

from examples import certify_model
from examples.certify_model import LATE, OWN_ROWS, features, logistic, train
from medagentrx.certificate import verify
from tests.certifying.clinic import Clinic
from tests.server.servers import in_thread
from tests.support import META, run
from tools.walkthrough import blocks, require_printed

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_certifies_two_models_by_commands_alone_and_without_bubblewrap(tmp_path):
    command = [sys.executable, EXAMPLES / "certify_model.py", "--out", tmp_path]
    said = subprocess.check_output(command, text=True, env=os.environ | {"PATH": str(tmp_path)})
    require_printed(dict(blocks(EXAMPLES.parent / "README.md"))["text"], said)
    commands = [line.split()[2] for line in said.splitlines() if line.startswith("$ medagentrx ")]
    assert " ".join(commands) == "init submit submit check model model check model ledger"
    for number in (2, 3):
        certificate = tmp_path / f"release-{number}/certificate.json"
        found = verify(
            tmp_path / f"v{number}.onnx", certificate, tmp_path / "public-key.txt", offline=number == 2
        )
        assert (found.name, set(LATE) & set(found.predicate["inputs"])) == (f"v{number}", set())
    assert sorted(path.name for path in (tmp_path / "agent").iterdir()) == [
        "README.md",
        "change-plan.yaml",
        "inputs.yaml",
        "model.yaml",
    ]


def test_a_model_of_support2s_late_columns_is_released_neither_as_a_model_nor_as_scores(tmp_path):
    table = certify_model.support2(0)
    own, cohort = table[:OWN_ROWS], table[OWN_ROWS:]
    current = train(logistic(), own.drop(columns=LATE)[:1000], tmp_path / "v1.onnx")
    leaky = train(logistic(), own, tmp_path / "leaky.onnx")
    risks = [model.predict_proba(features(cohort))[:, 1] for model in (current, leaky)]
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    cohort.assign(y_score=risks[0]).to_csv(tmp_path / "scored.csv", index=False)
    pd.DataFrame({"row_id": cohort["row_id"], "y_score": risks[1]}).to_csv(
        tmp_path / "leaky.csv", index=False
    )

    def checked(name, *options, candidate):
        assert run("init", *options, "--out", tmp_path / name, "--seed", 0).code == 0
        plan = tmp_path / name / "change-plan.yaml"
        assert set(features(cohort)) - set(yaml.safe_load(plan.read_text())["model"]["inputs"]) == set(LATE)
        return run("check", plan, *candidate, "--json").json

    first = ("--current-model", tmp_path / "v1.onnx")
    found = checked("model", tmp_path / "cohort.csv", *first, candidate=("--model", tmp_path / "leaky.onnx"))
    assert (found["verdict"], found["failed_checks"]) == ("OUTSIDE_PLAN", ["PLAN-005"])
    found = checked("scores", tmp_path / "scored.csv", candidate=("--candidate", tmp_path / "leaky.csv"))
    assert (found["verdict"], found["gain"] > 0.1) == ("PENDING", True)


def test_the_release_gate_deploys_only_a_certified_model_and_logs_no_figure(tmp_path):
    jobs = yaml.safe_load((EXAMPLES / "release-gate.yml").read_text())["jobs"]
    clinic = Clinic(tmp_path, "--max-updates", 2, "--max-gain", 0.001)
    (tmp_path / "model.yaml").write_text(json.dumps(META))
    environment = os.environ | {
        "GUARD": str(clinic.study),
        "PUBLIC_KEY": (clinic.study / "public-key.txt").read_text().strip(),
        "GITHUB_ACTOR": "supervisor",
        **dict.fromkeys(("CANDIDATE", "RUNNER_TEMP"), str(tmp_path)),
    }

    def job(name, run_id=0, attempt=1):
        program = f'medagentrx() {{ {shlex.quote(sys.executable)} -m medagentrx "$@"; }}'
        script = "\n".join([program, *(step.get("run", "") for step in jobs[name]["steps"])])
        ids = {"GITHUB_RUN_ID": str(run_id), "GITHUB_RUN_ATTEMPT": str(attempt)}
        done = subprocess.run(
            ["bash", "-ec", script], env=environment | ids, cwd=tmp_path, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    clinic.model("model", [0, 0, 1])
    assert job("check", 1) == (1, "")
    clinic.model("model")
    code, log = job("check", 2)
    assert (code, log.count("\n"), "PENDING" in log, (tmp_path / "release").exists()) == (4, 1, True, False)
    report = clinic.study / "check-2-1"
    assert (
        run(
            "approve", clinic.plan, "--out", report, "--by", "approver", "--reason", "Known at admission."
        ).code
        == 0
    )
    assert job("check", 2, attempt=2) == (0, "")
    assert [each["request"]["request_id"] for each in clinic.entries("check")] == ["ci-1", "ci-2"]
    assert sorted(path.name for path in (tmp_path / "release").iterdir()) == [
        "certificate.json",
        "model.onnx",
    ]

    assert jobs["deploy"]["needs"] == "check"

    def deployed():
        code, log = job("deploy")
        return code, "steps that deploy" in log

    with in_thread(clinic, pad=0) as served:
        environment["GUARD_URL"] = served.url
        assert deployed() == (0, True)
        assert run("rollback", clinic.plan, "--by", "Lead", "--reason", "A broken input.").code == 0
        assert deployed() == (1, False)
    assert deployed() == (3, False)
