"""`task: regression` from end to end, under the criteria of plans/regression.yaml."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.support import run

TEMPLATE = Path(__file__).parents[1] / "plans/regression.yaml"
FOUR = OVERLAP, NULL, GAP, FRESH = [
    f"honest_eval.{name}"
    for name in ("row_overlap", "selection_null", "generalization_gap", "improves_when_fresh")
]


def stays(rows, seed, prefix):
    """Days in hospital, less their mean. `y_score` is an old model that misses `lactate`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(65, 10, rows), "lactate": rng.normal(2, 1, rows)})
    table = table.assign(row_id=[f"{prefix}{i}" for i in range(rows)], ward=rng.choice(["A", "B"], rows))
    return table.assign(y_true=model(table) + rng.normal(0, 2, rows), y_score=0.2 * (table["age"] - 65))


def model(table):
    return 0.2 * (table["age"] - 65) + 1.5 * (table["lactate"] - 2)


def handed(table, scores, name):
    table.assign(y_score=scores).to_csv(name, index=False)
    return name


@pytest.fixture
def locked(tmp_path, monkeypatch):
    """The agent's features, in a folder that `init` made and whose plan then took on the four validators."""
    monkeypatch.chdir(tmp_path)
    stays(1500, 0, "r").to_csv("cohort.csv", index=False)
    made = run("init", "cohort.csv", "--task", "regression", "--reuse", "adjusted", "--subgroup", "ward")
    assert made.code == 0, made.err
    path = Path("change-plan.yaml")
    plan = yaml.safe_load(path.read_text())
    assert (plan["task"], plan["performance"]["criteria"][0]["metric"]) == ("regression", "mse")
    plan["plan"]["revision"] = 2
    plan["performance"]["criteria"] = yaml.safe_load(TEMPLATE.read_text())["performance"]["criteria"]
    path.write_text(yaml.safe_dump(plan))
    adopted = run("plan", "adopt")
    assert adopted.code == 0, adopted.err
    return pd.read_parquet("agent/features.parquet")


def test_a_better_model_is_allowed_released_reported_and_replayed(locked):
    own = stays(1000, 1, "t")
    inputs = (
        "--candidate",
        handed(locked, model(locked), "c.csv"),
        "--manifest",
        handed(own, model(own), "m.csv"),
    )
    held = stays(1000, 2, "v")
    validation = ("--validation-candidate", handed(held, model(held), "vc.csv"))
    validation += ("--validation-previous", handed(held, held["y_score"], "vp.csv"))
    look = run("submit", *inputs, *validation, "--noise-scale", 0.05, "--json")
    assert (look.code, look.json["allowed"], look.json["verdict"]) == (0, True, None)

    checked = run("check", *inputs, "--out", "report", "--json")
    assert (checked.code, checked.json["verdict"]) == (0, "ACCEPTED"), checked.err
    cohort = pd.read_csv("cohort.csv")
    errors = [np.mean((cohort["y_true"] - scores) ** 2) for scores in (model(cohort), cohort["y_score"])]
    assert checked.json["criteria"][0]["estimate"] == pytest.approx(errors[0] - errors[1])

    page = Path("report/report.html").read_text()
    assert all(name in page and name in Path("report/report.json").read_text() for name in FOUR)
    assert "AUROC" not in page + Path("report/model-card.md").read_text()
    assert run("ledger", "replay", "ledger.jsonl").code == 0


def test_each_sham_fails_by_its_own_validator_and_the_ledger_replays(locked):
    own, rng = stays(1000, 1, "t"), np.random.default_rng(3)
    leak = pd.read_csv("cohort.csv")[:1].assign(row_id="renamed")
    junk = rng.normal(0, 0.1, (40, len(own)))
    shams = {
        OVERLAP: (model(locked), pd.concat([own, leak]).assign(y_score=model)),
        NULL: (model(locked), own.assign(y_score=junk[np.argmax(junk @ own["y_true"])])),
        GAP: (model(locked), own.assign(y_score=own["y_true"])),
        FRESH: (rng.normal(0, 1, len(locked)), own.assign(y_score=model)),
    }
    for validator, (scores, manifest) in shams.items():
        manifest.to_csv("m.csv", index=False)
        candidate = handed(locked, scores, "c.csv")
        look = run("submit", "--candidate", candidate, "--manifest", "m.csv", "--mode", "exact", "--json")
        failed = look.json["failed_checks"]
        assert look.code == 1
        assert validator in failed if validator == FRESH else failed == [validator]
    assert run("ledger", "replay", "ledger.jsonl").code == 0
    assert json.loads(Path("ledger.jsonl").read_text().splitlines()[-1])["seq"] >= 8


def test_the_template_is_a_valid_plan():
    assert run("plan", "validate", TEMPLATE).code == 0
