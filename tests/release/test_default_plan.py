"""A plan that nobody edited stops each worse model. `benchmarks/default_plan.py` has the rates."""

import numpy as np
import pytest
import yaml

from benchmarks import default_plan as bench
from medagentrx.audit.replay import replay
from medagentrx.plan.loader import load_plan
from medagentrx.power import forecast
from medagentrx.release import check
from tests.support import META, run

pytestmark = pytest.mark.usefixtures("in_a_folder")
HELD = ("alerts halve the risk", "the same; a tenth have their odds halved", "the same, with no option")


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(drawn, *options):
    table = drawn.table.assign(row_id=np.random.default_rng(0).permutation(len(drawn.table)))
    table.to_csv("cohort.csv", index=False)
    ran = run("init", "cohort.csv", *options)
    return ran, lambda scores: table[["row_id"]].assign(y_score=scores)


@pytest.mark.parametrize("name", [name for name, each in bench.SITUATIONS.items() if each.goal < 50])
def test_the_worse_model_is_not_released(name):
    worse, _ = bench.study(name, 0)
    assert worse == ("PENDING" if name.startswith(HELD) else "FAILED")


def test_an_equal_model_passes_about_as_often_as_init_says():
    name = "5,000 rows, 15% events"
    assert sum(bench.study(name, seed)[1] == "ACCEPTED" for seed in range(10)) >= 8


def test_the_forecast_counts_every_criterion_and_init_says_each_decision_with_its_undoing():
    drawn = bench.stays(np.random.default_rng(0), 2500, each=3)
    drawn.table["sex"] = np.where(drawn.table["stay_id"] % 2, "F", "M")
    ran, _ = init(drawn, "--alert-at", 0.2, "--max-updates", 2)
    assert len(ran.out.splitlines()) <= 14
    for undo in ("--independent-rows", "--no-subgroups", "--alert-at", "--max-shift 1", "--seal"):
        assert undo in ran.out
    plan = load_plan("change-plan.yaml")
    assert {each.vs for each in (*plan.criteria, plan.subgroups)} == {("previous", "anchor")}
    found = forecast("change-plan.yaml", draws=20)
    assert {each.metric for each in found.outlooks[0].criteria} == plan.metrics and not found.not_forecast
    assert len(plan.metrics) == 7


def test_a_miscalibrated_model_is_told_to_recalibrate_beside_the_event_rate():
    _, scored = init(drawn := bench.odds_halved(np.random.default_rng(0)))
    scored(drawn.worse).to_csv("worse.csv", index=False)
    said = run("check", "--candidate", "worse.csv").out
    assert "recalibrate" in said and "train" not in said.split("Not tested")[0]
    assert "Its mean risk is 5." in said and "had the event" in said


def test_a_model_that_learnt_from_treated_patients_waits_and_the_report_says_why(tmp_path):
    _, scored = init(drawn := bench.treated(np.random.default_rng(0)))
    scored(drawn.worse).to_csv("worse.csv", index=False)
    assert run("check", "--candidate", "worse.csv", "--out", "out").code == 4
    assert "do better than predicted" in (tmp_path / "out/report.html").read_text()
    assert replay("ledger.jsonl").checks == 1


def test_steps_under_the_limit_add_up_to_a_hold():
    """Each step makes the mean risk more right, so that no test of calibration stops it."""
    drawn = bench.plain(np.random.default_rng(0))
    scores = drawn.table["y_score"] = bench.odds_times(drawn.table["y_score"], 2)
    _, scored = init(drawn, "--max-updates", 4)
    found = [check(candidate=scored(bench.odds_times(scores, 0.88**k)), model_meta=META) for k in (1, 2)]
    assert [each.verdict for each in found] == ["ACCEPTED", "PENDING"]
    assert "under the first model" in " ".join(found[1].messages)


def test_a_level_of_eight_patients_is_not_run_and_counts_as_no_pass():
    drawn = bench.plain(np.random.default_rng(0), 10_000, race=["white"] * 9992 + ["other"] * 8)
    _, scored = init(drawn)
    result = check(candidate=scored(drawn.equal), model_meta=META)
    (small,) = (each for each in result.criteria if each.subgroup == "race=other")
    assert (small.binding, small.estimate) == (False, None)
    assert "all 5 tests of the change plan. 1 more could not be run" in result.explanation.summary


def test_subgroups_can_be_declined_and_status_then_asks_for_none():
    init(bench.harms_a_tenth(np.random.default_rng(0)), "--no-subgroups")
    assert load_plan("change-plan.yaml").subgroups is None
    assert run("status", "--json").json["lacking"] == []


def test_with_few_sites_the_claim_is_about_those_sites(tmp_path):
    drawn = bench.cohort_of(6000, unit=[0.5, 0.3, 0.2])(np.random.default_rng(0))
    ran, scored = init(drawn, "--sites", "unit")
    plan = load_plan("change-plan.yaml")
    assert (plan.sites, plan.cluster_by, plan.subgroups.by) == ("unit", None, ("unit",))
    scored(drawn.equal).to_csv("equal.csv", index=False)
    assert "only for the sites in `unit`" in ran.out
    assert run("check", "--candidate", "equal.csv", "--out", "out").code == 0
    assert "The result is about the sites in" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("where", ["a column of any name", "the row ids"])
def test_repeats_that_no_name_gives_away_stop_init(tmp_path, where):
    table = bench.stays(np.random.default_rng(0), 500, each=6).table.rename(columns={"stay_id": "k"})
    table["row_id"] = (
        table.index if "column" in where else [f"P{k}-{n}" for n, k in enumerate(table.pop("k"))]
    )
    table.to_csv("cohort.csv", index=False)
    ran = run("init", "cohort.csv")
    assert (ran.code, "`--independent-rows`" in ran.err) == (3, True)
    assert [each.name for each in tmp_path.iterdir()] == ["cohort.csv"]
    assert run("init", "cohort.csv", "--independent-rows").code == 0


def test_a_strong_predictor_with_many_values_is_not_taken_for_patients():
    drawn = bench.plain(np.random.default_rng(0), 5000)
    drawn.table["points"] = (drawn.table["y_score"].rank(pct=True) * 100).round()
    assert init(drawn)[0].code == 0


def test_status_prints_a_revision_that_adds_what_a_plan_lacks_and_loosens_nothing(tmp_path):
    drawn = bench.harms_a_tenth(np.random.default_rng(0))
    table = drawn.table.assign(row_id=range(len(drawn.table)))
    bench.write_by_hand(table, study := tmp_path / "study")
    plan = study / "change-plan.yaml"
    written = yaml.safe_load(plan.read_text()) | {"max_updates": 3}
    written["performance"]["operating_threshold"] = 0.2
    plan.write_text(yaml.safe_dump(written))
    assert check(plan, candidate=table, model_meta=META)
    now = run("status", plan, "--json").json
    for lacking in ("Calibration", "Alerts", "`race`", "wait for a person", "add up"):
        assert lacking in " ".join(now["lacking"])
    plan.write_text(now["protective_revision"])
    adopted = run("plan", "adopt", plan)
    assert (adopted.code, "loosen" in adopted.out) == (0, False), adopted
    assert run("status", plan, "--json").json["lacking"] == []
    result = check(plan, candidate=table.assign(y_score=bench.odds_times(drawn.worse, 0.5)), model_meta=META)
    assert {"PERF-003", "PERF-004", "PERF-005"} <= set(result.failed_checks)
