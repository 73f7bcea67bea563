import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.power import ECE
from medagentrx import InputError
from medagentrx.outcomes.candidates import Assumptions, Resample, imagine
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.trial import Trial
from medagentrx.power import forecast
from medagentrx.power.luck import without_luck
from medagentrx.stats.calibration import ece
from tests.power.worlds import World
from tests.support import AUROC, META, Site, better, cohort, run, worse

MSE = AUROC | {"metric": "mse", "margin": 0.1}
QUICK = {"draws": 20}


def candidates(drawn, binary=True, groupings=(), correlation=0.9, gain=None):
    size, rng = len(drawn["y_true"]), np.random.default_rng(1)
    rows = Cohort(Rows(pa.nulls(size)), drawn["y_true"].astype(float), BINARY if binary else REGRESSION)
    made, sample = (
        imagine(rows, drawn["y_score"], Assumptions(groupings, correlation, gain, rng)),
        Resample(np.arange(size), None),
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


@pytest.mark.long
@pytest.mark.parametrize(
    "world",
    [
        World(1100, sharper=0.95),
        World(3600, {"data": {"cluster_by": "patient_id"}}, visits=4, sharper=0.95),
        World(750, {"task": "regression", "criteria": (MSE,)}, sharper=0.97),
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


@pytest.mark.parametrize(("rule", "together"), [("fail", 0), ("screen", 1)])
def test_a_subgroup_that_is_too_small_counts_as_the_plan_says(tmp_path, rule, together):
    table = cohort().assign(ward=["small"] * 30 + ["large"] * 1470)
    subgroups = {"by": ["ward"], "max_drop": 0.2, "min_events": 50, "on_insufficient": rule}
    site = Site(tmp_path, table, criteria=(AUROC | {"margin": 0.1},), performance={"subgroups": subgroups})
    outlook = forecast(site.plan, **QUICK).outlooks[0]
    small = outlook.criteria[-1]
    assert (small.subgroup, small.equal.power, outlook.together.equal.power) == (
        "ward=small",
        *[together] * 2,
    )
    if rule == "screen":
        return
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
        ("--bits", -3, "bits"),
        ("--rows", 0, "from 10"),
        ("--ledger", "nowhere.jsonl", "There is no ledger"),
    ],
)
def test_bad_options_exit_3_with_the_fix(tmp_path, flag, value, message):
    ran = run("plan", "power", Site(tmp_path, cohort(200)).plan, flag, value)
    assert ran.code == 3 and message in ran.err


def test_the_docs_snippet_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(Site(tmp_path, cohort(600)).folder)
    docs = (Path(__file__).parents[2] / "docs/guides/custodian/power.md").read_text()
    exec(re.search(r"```python\n(.*?)```", docs, re.S)[1], {})
    power, enough = map(float, capsys.readouterr().out.split())
    assert 0 < power <= 1 and enough >= 25


def said_and_real(world, folder, sets, draws):
    rng = np.random.default_rng(0)
    sites = [world.site(folder / str(number), rng) for number in range(sets)]  # each has its own luck
    outlooks = [world.forecast(site, rows=world.rows, draws=draws).outlooks[0] for site in sites]
    said = np.mean([each.together.equal.power for each in outlooks])
    return said, world.real(sites[0], rng, 0.025, 300)["equal"]


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 0.85, 1), (0.4, 0, 0.1)])
def test_a_bound_on_ece_is_forecast_without_the_locked_sets_luck(tmp_path, one_size, shift, least, most):
    said, real = said_and_real(World(1500, {"criteria": (ECE,)}, shift=shift), tmp_path, 12, 30)
    assert least <= real <= most
    assert said == pytest.approx(real, abs=0.15)


def test_taking_the_luck_out_keeps_the_order_of_the_scores():
    drawn = World(1500).draw(np.random.default_rng(0))
    y, scores = drawn["y_true"].astype(float), Scores(drawn["y_score"].round(2))
    found = without_luck(Trial(Cohort(Rows(pa.nulls(1500)), y), scores, scores)).previous.values
    assert (rankdata(found) == rankdata(scores.values)).all()
    assert ece(y, found).value < ece(y, scores.values).value


def test_models_are_less_alike_in_a_weaker_subgroup():
    world = World(100_000, blur_of_few=2.0)
    drawn = world.draw(np.random.default_rng(0))
    few, correlation = drawn["group"] == "few", world.assumptions["correlation"]
    imagined = candidates(drawn, groupings=[few.astype(int)], correlation=correlation)[0]
    for rows in (few & (drawn["y_true"] == 0), ~few & (drawn["y_true"] == 0)):
        alike = np.corrcoef(logit([drawn["y_score"][rows], drawn["equal"][rows], imagined[rows]]))[0]
        assert alike[2] == pytest.approx(alike[1], abs=0.015)


def test_blind_spot_a_weak_subgroup_whose_scores_spread_as_much_is_taken_to_be_as_alike():
    drawn = World(50_000).draw(np.random.default_rng(0))
    few, scores = drawn["group"] == "few", drawn["y_score"]
    scores[few] = np.random.default_rng(1).permutation(scores[few])
    imagined = candidates(drawn, groupings=[few.astype(int)], correlation=0.9)[0]
    assert np.corrcoef(logit(scores[few]), logit(imagined[few]))[0, 1] > 0.89


def test_twins_of_a_small_set_are_truly_equal():
    rng, losses = np.random.default_rng(0), []
    for _ in range(20):
        drawn = World(120).draw(rng)
        y, previous, rows = drawn["y_true"].astype(float), drawn["y_score"], np.tile(np.arange(120), 500)
        small = Cohort(Rows(pa.nulls(120)), y)
        twin = imagine(small, previous, Assumptions((), 0.9, None, rng)).equal(Resample(rows, None), rng)
        losses.append(roc_auc_score(y, previous) - roc_auc_score(y[rows], twin))
    assert np.mean(losses) == pytest.approx(0, abs=0.0008)
