import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.power import SUBGROUPS
from medagentrx import InputError
from medagentrx.criteria.cohort import Cohort, Rows
from medagentrx.data.candidates import Sample, Wishes
from medagentrx.power import forecast
from tests.power.worlds import World
from tests.support import AUROC, META, Site, better, cohort, run, worse

MSE = AUROC | {"metric": "mse", "margin": 0.1}
QUICK = {"draws": 20}


def candidates(drawn, binary=True, groupings=(), correlation=0.9, gain=None):
    size, rng = len(drawn["y_true"]), np.random.default_rng(1)
    rows = Cohort(Rows(pa.nulls(size)), drawn["y_true"].astype(float), binary)
    made, sample = (
        rows.task.candidates(rows, drawn["y_score"], Wishes(groupings, correlation, gain, rng)),
        Sample(np.arange(size), None),
    )
    return made.equal(sample, rng), made.better(sample, rng)


def test_imagined_models_are_what_the_assumptions_say():
    drawn = World(100_000, blur_of_few=3.0).draw(np.random.default_rng(0))
    y, previous, few = drawn["y_true"], drawn["y_score"], drawn["group"] == "few"
    equal, improved = candidates(drawn, groupings=[few.astype(int)], correlation=0.8, gain=0.03)
    assert roc_auc_score(y, improved) - roc_auc_score(y, previous) == pytest.approx(0.03, abs=0.004)
    for rows in (few, ~few):
        assert roc_auc_score(y[rows], equal[rows]) == pytest.approx(
            roc_auc_score(y[rows], previous[rows]), abs=0.008
        )

    def slope(scores):
        return LogisticRegression(C=1e9).fit(logit(scores)[:, None], y).coef_[0, 0]

    for scores in (equal, improved):
        assert np.corrcoef(logit(scores[y == 0]), logit(previous[y == 0]))[0, 1] == pytest.approx(
            0.8, abs=0.02
        )
        assert slope(scores) == pytest.approx(slope(previous), abs=0.04)


def test_imagined_regression_models_are_what_the_assumptions_say():
    drawn = World(100_000, {"task": "regression"}, heavy_tails=True).draw(np.random.default_rng(0))
    errors = [drawn["y_true"] - each for each in (drawn["y_score"], *candidates(drawn, False, gain=0.2))]
    previous, equal, improved = (np.mean(each**2) for each in errors)
    assert (equal / previous, improved / previous) == pytest.approx((1, 0.8), abs=0.01)


def test_a_points_score_keeps_its_ties():
    drawn = World(5000).draw(np.random.default_rng(0))
    drawn["y_score"] = expit(np.round(logit(drawn["y_score"])))
    assert set(candidates(drawn)[0]) <= set(drawn["y_score"])


@pytest.mark.parametrize(
    "world",
    [
        World(700, sharper=0.95),
        World(1600, {"data": {"cluster_by": "patient_id"}}, visits=4, sharper=0.95),
        World(400, {"task": "regression", "criteria": (MSE,)}, sharper=0.97),
    ],
    ids=["binary", "clusters", "regression"],
)
def test_forecasts_match_real_pass_rates(world, tmp_path):
    """The tolerance holds both simulations' error and that of the one locked set."""
    rng = np.random.default_rng(0)
    site = world.site(tmp_path, rng)
    found = world.forecast(site, rows=world.rows, draws=300).outlooks[0].together
    real = world.real(site, rng, 0.025, 300)
    assert 0.3 < real["equal"] < 0.75
    assert (found.equal.power, found.better.power) == pytest.approx((real["equal"], real["better"]), abs=0.15)
    rows = round(found.equal.enough / (site.table["y_true"].mean() if world.binary else 1))
    assert world.real(site, rng, 0.025, 200, rows)["equal"] == pytest.approx(0.8, abs=0.13)


def test_it_runs_at_the_next_checks_level_and_writes_nothing(tmp_path):
    site = Site(tmp_path, max_updates=2, data={"reuse": "adjusted"})
    site.guard().submit(better(site.table), META)
    before, steps = site.snapshot(), []
    found = forecast(site.plan, bits=[20, 40], draws=20, progress=lambda *step: steps.append(step))
    assert site.snapshot() == before
    now, later, spent = found.outlooks
    assert now.level == site.check(worse(site.table)).level == 0.0125 / 2
    assert later.level == now.level / 2**20
    assert later.together.equal.power < 0.2 < 0.5 < now.together.equal.power
    assert later.together.equal.enough > 3 * now.together.equal.enough
    assert spent.refused.startswith("LIFE-002") and spent.together is None
    assert steps[-1][0] == steps[-1][1] > 0
    site.check(worse(site.table))
    assert "refused. LIFE-002: No alpha is left." in run("plan", "power", site.plan).out


def test_the_se_floor_is_counted(tmp_path):
    """Under it, a copy of the previous model needs t^2 (1 - margin) / margin, or 190 events."""
    site = Site(tmp_path, cohort(300), performance={"se_floor": True})
    found = forecast(site.plan, correlation=1, draws=80).outlooks[0].together.equal
    assert found.power == 0 and 160 <= found.enough <= 260
    assert not site.ledger.exists()


def test_a_sealed_set_gives_only_its_size(tmp_path):
    locked, sealed = cohort(600), cohort(2500, seed=1, prefix="s")
    site = Site(tmp_path, locked, release=sealed)
    with pytest.raises(InputError, match="release set's size"):
        forecast(site.plan)
    sealed.to_parquet(tmp_path / "release.parquet")
    found = forecast(site.plan, **QUICK)
    assert (found.rows, found.events) == (2500, round(2500 * locked["y_true"].mean()))
    assert found == forecast(site.plan, rows=2500, **QUICK)
    assert found == forecast(site.plan, release_set=sealed[["row_id", "sex"]], **QUICK)
    with pytest.raises(InputError, match="DATA-001"):
        forecast(site.plan, test_set=sealed)


@pytest.mark.parametrize(("rule", "together"), [("fail", 0), ("warn", 1)])
def test_a_subgroup_that_is_too_small_counts_as_the_plan_says(tmp_path, rule, together):
    table = cohort().assign(ward=["small"] * 30 + ["large"] * 1470)
    subgroups = {"by": ["ward"], "max_drop": 0.2, "min_events": 50, "on_insufficient": rule}
    site = Site(tmp_path, table, criteria=(AUROC | {"margin": 0.1},), performance={"subgroups": subgroups})
    (outlook,) = forecast(site.plan, **QUICK).outlooks
    small = outlook.criteria[-1]
    assert (small.subgroup, small.equal.power, small.untested) == ("ward=small", 0, together)
    assert outlook.together.equal.power == together
    exactly = 50 * table["y_true"].sum() / table["y_true"][:30].sum()
    assert 0.8 * exactly < small.equal.enough < 1.6 * exactly


def test_the_command_says_what_it_assumes_and_what_it_cannot_forecast(tmp_path):
    superior = AUROC | {"test": "superiority", "margin": 0}
    refits = {"validator": "honest_eval.shuffled_label"}
    site = Site(
        tmp_path, cohort(600), criteria=(superior, refits), data={"forbid_overlap_on": ["patient_id"]}
    )
    told = " ".join(run("plan", "power", site.plan, "--draws", 20, "--gain", 0.05).out.split())
    assert re.search(r"ALL together \S+ \S+ >13,000 \d+ ", told)
    assert "correlate 0.9" in told and "adds 0.05 to AUROC" in told
    assert re.search("NOT FORECAST.*honest_eval.shuffled_label", told)
    printed = run("plan", "power", site.plan, "--draws", 20, "--bits", 0, "--json").json
    assert printed["not_forecast"] == ["honest_eval.shuffled_label"]
    assert printed["outlooks"][0]["together"]["equal"]["enough"] is None


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--correlation", "nan", "from 0 to 1"),
        ("--gain", 0, "such as 0.02"),
        ("--gain", 0.5, "AUROC is"),
        ("--target", 80, "0.05 to 0.99"),
        ("--bits", 3, "reuse: adjusted"),
        ("--rows", 0, "from 10"),
        ("--ledger", "nowhere.jsonl", "There is no ledger"),
    ],
)
def test_bad_options_exit_3_with_the_fix(tmp_path, flag, value, message):
    ran = run("plan", "power", Site(tmp_path, cohort(200)).plan, flag, value)
    assert ran.code == 3 and message in ran.err


def test_the_docs_snippet_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(Site(tmp_path, cohort(600)).folder)
    docs = (Path(__file__).parents[2] / "docs" / "power.md").read_text()
    exec(re.search(r"```python\n(.*?)```", docs, re.S)[1], {})
    power, enough = map(float, capsys.readouterr().out.split())
    assert 0 < power <= 1 and enough >= 25


def test_blind_spot_resampling_makes_a_bound_on_ece_look_harder_than_it_is(tmp_path):
    world = World(1500, {"criteria": ({"metric": "ece", "test": "within", "bounds": [0, 0.03]},)})
    rng = np.random.default_rng(0)
    sites = [world.site(tmp_path / str(number), rng) for number in range(8)]  # each has its own luck
    runs = [run("plan", "power", site.plan, "--rows", 1500, "--draws", 40) for site in sites]
    said = np.mean([int(re.search(r"together +(\d+)%", ran.out)[1]) / 100 for ran in runs])
    real = world.real(sites[0], rng, 0.025, 200)["equal"]
    assert said < real - 0.1
    assert "far too gloomy" in " ".join(runs[0].out.split())


def test_blind_spot_one_correlation_is_too_hopeful_for_a_weaker_subgroup(tmp_path):
    world, rng = World(3000, {"performance": SUBGROUPS}, blur_of_few=2.0), np.random.default_rng(0)
    sites = [world.site(tmp_path / str(number), rng) for number in range(3)]
    outlooks = [world.forecast(site, rows=world.rows, draws=100).outlooks[0] for site in sites]
    said = np.mean([each.together.equal.power for each in outlooks])
    assert said > world.real(sites[0], rng, 0.025, 300)["equal"] + 0.05
