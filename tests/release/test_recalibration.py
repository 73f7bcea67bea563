"""A candidate that is only a map of the model in service."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks import default_plan as bench
from medagentrx import InputError
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from medagentrx.guard import Guard
from medagentrx.release import check
from tests.certifying.clinic import Clinic
from tests.server.servers import in_thread
from tests.support import META, run


def meta(intercept, slope=1, **more):
    return {
        "version": "r",
        "modification_id": "M2",
        "recalibration": {"intercept": intercept, "slope": slope},
    } | more


def overstated(folder, *options, seed=0):
    """1,000 rows with about 150 events, and a model whose odds are three times too high."""
    table = bench.plain(np.random.default_rng(seed), 1000, 0.15).table
    table = table.assign(y_score=bench.odds_times(table["y_score"], 3), row_id=table.index)
    table.to_csv(folder / "cohort.csv", index=False)
    assert run("init", folder / "cohort.csv", "--out", folder, "--reuse", "adjusted", *options).code == 0
    return table, folder / "change-plan.yaml"


def test_the_map_passes_on_150_events_where_the_same_scores_cannot(tmp_path):
    for name in ("map", "scores"):
        (tmp_path / name).mkdir()
        table, plan = overstated(tmp_path / name)
    scores = table.assign(y_score=bench.odds_times(table["y_score"], 1 / 3))
    as_scores = check(plan, candidate=scores, model_meta=META)
    as_map = check(tmp_path / "map/change-plan.yaml", model_meta=meta(-np.log(3)))
    assert (as_scores.failed_checks, as_map.failed_checks, as_map.verdict) == (("PERF-001",), (), "PENDING")
    assert [m.estimate for m in as_map.criteria] == pytest.approx([m.estimate for m in as_scores.criteria])
    assert replay(tmp_path / "map/ledger.jsonl").checks == 1


@pytest.mark.parametrize(("intercept", "slope"), [(1, 1), (-3.5, 1), (-1.1, 3), (-1.7, 0.1)])
def test_a_wrong_map_fails(tmp_path, intercept, slope):
    _, plan = overstated(tmp_path)
    assert "PERF-003" in check(plan, model_meta=meta(intercept, slope)).failed_checks


@pytest.mark.parametrize("slope", [0, -1, 1e-9, {"other": 1}])
def test_a_map_that_need_not_keep_the_order_is_refused_for_free(tmp_path, slope):
    _, plan = overstated(tmp_path)
    with pytest.raises(InputError, match="slope"):
        Guard(plan).submit(model_meta=meta(0, slope))
    assert Guard(plan).looks_remaining() == 20


def test_no_scores_and_no_other_kind_of_change_can_ride_on_a_map(tmp_path):
    table, plan = overstated(tmp_path)
    with pytest.raises(InputError, match="whole candidate"):
        Guard(plan).submit(table, meta(0))
    assert Guard(plan).submit(model_meta=meta(0, modification_id="M1")).failed_checks == ("PLAN-002",)


def test_an_agent_submits_one_to_a_server_and_a_retry_is_free(tmp_path):
    _, plan = overstated(tmp_path)
    with in_thread(SimpleNamespace(plan=plan, ledger=tmp_path / "ledger.jsonl")) as served:
        first, again = (served.guard().submit(model_meta=meta(-1.1), request_id="a") for _ in range(2))
        assert (first.looks_used, again.receipt) == (1, first.receipt)
        assert served.guard("supervisor").check(model_meta=meta(-1.1)).criteria[0].test == "same_ranking"


def test_a_recalibrated_model_is_certified_with_its_map_and_serves_as_the_next_comparator(tmp_path):
    clinic = Clinic(tmp_path, "--max-updates", 3, "--max-shift", 1)
    first, second = (check(clinic.plan, model_meta=meta(each)) for each in (-0.4, -0.1))
    assert first and second and first.model_sha256 != second.model_sha256
    out = tmp_path / "out"
    assert run("model", "export", clinic.ledger, "--out", out).code == 0
    (model,) = (each for each in out.iterdir() if each.stem == "model")
    found = verify(model, out / "certificate.json", clinic.study / "public-key.txt")
    assert found.model_digest == second.model_sha256
    sealed = clinic.table.merge(pd.read_parquet(clinic.study / "release.parquet")[["row_id"]])
    risks = expit(sealed[["age", "lab", "dose"]].clip(upper=3) @ Clinic.FIRST - 0.5)
    error = abs(logit(risks.mean()) - logit(sealed["y_true"].mean()))
    (own,) = (m for m in second.criteria if (m.metric, m.vs) == ("mean_risk_error", "previous"))
    assert own.comparator + own.estimate == pytest.approx(error, abs=1e-5)
    assert replay(clinic.ledger, rerun_models=True).checks == 2
