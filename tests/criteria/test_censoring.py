"""Censoring that depends on the site or on the score."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks import default_plan as bench
from medagentrx.stats.censoring import dependence
from tests.outcomes import World

WORLD = World("survival", {"horizons": [1]})


def checked(folder, table, candidate, **plan):
    table = table.assign(row_id=[f"r{n:06}" for n in range(len(table))])
    site = WORLD.site(folder, table, **plan)
    result = site.check(table[["row_id"]].assign(y_score=candidate))
    return result.criteria[0], site.entries("check")[0]["observed"]["censoring_by"]


def weights_by_scipy(rows):
    lost = (rows["event"] == 0) & (rows["time"] < 1)
    followed = stats.ecdf(stats.CensoredData.right_censored(rows["time"], ~lost)).sf
    return pd.Series(~lost / followed.evaluate(np.minimum(rows["time"], 1) - 1e-12), rows.index)


def test_each_site_is_weighted_by_its_own_curve(tmp_path, monkeypatch):
    monkeypatch.setattr("medagentrx.criteria.censoring._LEVEL", 1e-6)  # so that chance adds no factor
    drawn = bench.late_site(np.random.default_rng(0), 8000)
    table = drawn.table
    found, by = checked(tmp_path, table, drawn.worse, data={"sites": "site"})
    weights = pd.concat(weights_by_scipy(rows) for _, rows in table.groupby("site")).sort_index()
    y = (table["event"] == 1) & (table["time"] <= 1)
    after, before = (roc_auc_score(y, s, sample_weight=weights) for s in (drawn.worse, table["y_score"]))
    assert (by, found.estimate, found.comparator) == (
        ["`site`"],
        pytest.approx(after - before),
        pytest.approx(before),
    )


def test_the_loss_at_a_late_site_is_estimated_without_bias_and_with_its_true_spread(tmp_path):
    found = []
    for seed in range(30):
        drawn = bench.late_site(np.random.default_rng(seed), 6000)
        found.append(checked(tmp_path / str(seed), drawn.table, drawn.worse, data={"sites": "site"})[0])
    many = bench.plain(np.random.default_rng(0), 10**6, 0.15, np.where(np.arange(10**6) % 10 < 3, 0.72, 0.8))
    truths = [roc_auc_score(many.table["y_true"], each) for each in (many.worse, many.table["y_score"])]
    estimates = [each.estimate for each in found]
    assert np.mean(estimates) == pytest.approx(truths[0] - truths[1], abs=3 * stats.sem(estimates))
    assert np.mean([each.se for each in found]) == pytest.approx(np.std(estimates), rel=0.35)


def test_sicker_patients_who_leave_earlier_do_not_bias_the_auroc(tmp_path):
    rng = np.random.default_rng(0)
    table = bench.plain(rng, 40_000, 0.2).table
    y, scores = table.pop("y_true") == 1, table["y_score"]
    due = np.where(y, rng.random(len(y)), 2)
    leaves = rng.exponential(np.where(scores > scores.quantile(0.4), 0.5, 20))
    table = table.assign(time=np.minimum(due, leaves), event=(y & (due <= leaves)) * 1)
    found, by = checked(tmp_path, table, scores)
    pooled = roc_auc_score(table["event"], scores, sample_weight=weights_by_scipy(table))
    assert by[0] == "the previous model's score"
    assert abs(found.comparator - roc_auc_score(y, scores)) < 0.006 < abs(pooled - roc_auc_score(y, scores))


def test_the_test_of_dependence_is_near_scipys_log_rank_test():
    rng = np.random.default_rng(0)
    codes, censored = rng.integers(2, size=600), rng.random(600) < 0.5
    time = rng.exponential(1 + 0.3 * codes)
    groups = (stats.CensoredData.right_censored(time[codes == k], ~censored[codes == k]) for k in (0, 1))
    found = dependence(codes, np.zeros(600, dtype=int), time, censored, np.inf)
    assert stats.norm.isf(found / 2) == pytest.approx(abs(stats.logrank(*groups).statistic), rel=0.03)
