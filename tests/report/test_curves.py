import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score, roc_curve

from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan
from medagentrx.report.curves import curves_of, whiskers
from medagentrx.report.rendering import render
from tests.support import Site, cohort


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return load_plan(Site(tmp_path_factory.mktemp("site"), cohort(50)).plan)


def drawn(plan, y, scores, binary=True):
    y, scores = np.asarray(y, float), Scores(np.asarray(scores, float))
    trial = Trial(Cohort(Rows(pa.nulls(len(y))), y, BINARY if binary else REGRESSION), scores, scores, scores)
    return {chart.title: chart for chart in curves_of(trial, plan)}


def svg(charts):
    return render("sheet.svg", placed=[(0, 0, chart) for chart in charts.values()], width=1, height=1)


def sample(n, digits=None):
    rng = np.random.default_rng(0)
    scores = expit(rng.normal(-1, 1.3, n))
    return (rng.random(n) < scores).astype(float), scores if digits is None else scores.round(digits)


@pytest.mark.parametrize("digits", [None, 1, 0])
def test_every_point_of_the_roc_curve_is_one_of_scikit_learns(plan, digits):
    y, scores = sample(3000, digits)
    series = drawn(plan, y, scores)["ROC curve"].series[0]
    theirs = np.column_stack(roc_curve(y, scores, drop_intermediate=False)[:2])
    ours = np.array(series.lines[0])
    assert np.abs(ours[:, None] - theirs).max(axis=2).min(axis=1).max() < 1e-12
    assert np.trapezoid(ours[:, 1], ours[:, 0]) == pytest.approx(roc_auc_score(y, scores), abs=0.002)
    assert series.label == f"Candidate {roc_auc_score(y, scores):.3f}"


def test_calibration_points_are_the_means_of_each_tenth(plan):
    y, scores = sample(3000)
    tenths = np.argsort(scores).reshape(10, -1)
    points = drawn(plan, y, scores)["Calibration"].series[0].marks
    assert np.allclose(points, np.column_stack([scores[tenths].mean(1), y[tenths].mean(1)]))


def test_the_decision_curve_matches_a_count_at_each_threshold(plan):
    y, scores = sample(3000, 1)
    for threshold, benefit in drawn(plan, y, scores)["Decision curve"].series[0].lines[0]:
        worth = np.where(y == 1, 1, -threshold / (1 - threshold))
        assert benefit == pytest.approx((worth * (scores >= threshold)).mean(), abs=1e-12)


def test_the_bars_are_scipys_wilson_intervals():
    (line,) = whiskers([(0.5, 3 / 20)], [20]).lines
    assert [end for _, end in line] == pytest.approx(
        stats.binomtest(3, 20).proportion_ci(method="wilson"), 1e-6
    )


def test_the_curve_of_errors_is_their_distribution(plan):
    rng = np.random.default_rng(0)
    y, errors = rng.normal(100, 20, 500), rng.normal(0, 5, 500)
    charts = drawn(plan, y, y + errors, binary=False)
    assert list(charts) == ["Calibration", "Size of errors"]
    for size, share in charts["Size of errors"].series[0].lines[0]:
        assert share == (np.abs(errors) <= size).mean()


def test_a_million_rows_draw_no_more_than_a_few_thousand(plan):
    few, many = (len(svg(drawn(plan, *sample(n)))) for n in (3000, 1_000_000))
    assert many < 1.1 * few < 25_000


def test_no_point_of_a_small_set_stands_for_fewer_than_ten_rows(plan):
    y, scores = sample(47)
    alarms, found = np.array(drawn(plan, y, scores)["ROC curve"].series[0].lines[0]).T
    assert np.diff(alarms * (47 - y.sum()) + found * y.sum()).round().min() >= 10


@pytest.mark.parametrize(
    ("y", "scores", "binary"),
    [
        ([0, 1], [0.2, 0.9], True),
        ([0] * 30, [0.0] * 30, True),
        ([1] * 30, np.linspace(0, 1, 30), True),
        ([0, 1] * 30, [1.0] * 60, True),
        ([5.0] * 30, [5.0] * 30, False),
        (np.arange(30) * 1e12, np.arange(30) * -1e-12, False),
    ],
)
def test_degenerate_sets_still_draw(plan, y, scores, binary):
    text = svg(drawn(plan, y, scores, binary))
    assert "Calibration" in text and "nan" not in text and "inf" not in text
