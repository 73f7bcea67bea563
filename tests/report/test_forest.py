import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

from medagentrx.criteria.measurement import Measurement
from medagentrx.explanation.comparisons import bound_of
from medagentrx.explanation.kinds import Kind, grade
from medagentrx.explanation.points import sentence
from medagentrx.report.check import check_files
from medagentrx.report.forest import LINE, WIDTH, rows_of
from tests.explanation.test_results import words
from tests.report.sites import CRITERIA, blurred, rich_site
from tests.support import Site, better, cohort, scored, worse


def in_the_clear(drawing):
    return LINE < drawing.bound <= drawing.estimate < (drawing.upper or math.inf)


@pytest.mark.parametrize("blur", [0, 0.6, 0.8, 3])
def test_the_picture_and_the_printed_bound_agree_with_each_test(tmp_path, blur):
    site = rich_site(tmp_path, CRITERIA, rows=1500)
    for row in rows_of(site.check(blurred(blur)(site.table)).criteria):
        each, bound = row.measurement, bound_of(row.measurement)
        assert in_the_clear(row.drawing) == each.passed
        if each.critical:
            lower_is_better = each.metric in ("brier", "ece")
            assert (bound < each.boundary if lower_is_better else bound > each.boundary) == each.passed
            assert bound > each.estimate if lower_is_better else bound < each.estimate


def test_a_mean_losss_bound_is_scipys_one_sided_limit(tmp_path):
    site = Site(tmp_path, criteria=[{"metric": "brier", "test": "superiority", "vs": ["previous"]}])
    table, candidate = site.table, better(site.table)
    (each,) = site.check(candidate).criteria
    ours, theirs = ((table["y_true"] - scores["y_score"]) ** 2 for scores in (candidate, table))
    limit = stats.ttest_rel(ours, theirs, alternative="less").confidence_interval(0.975).high
    assert bound_of(replace(each, test_se=None)) == pytest.approx(limit, rel=1e-9)
    assert bound_of(each) == pytest.approx(each.estimate + (limit - each.estimate) * each.test_se / each.se)


def test_a_fixed_aurocs_bound_comes_back_from_the_logit_scale(tmp_path):
    site = Site(tmp_path, cohort(200), criteria=[{"metric": "auroc", "test": "at_least", "value": 0.7}])
    (each,) = site.check(better(site.table)).criteria
    assert 1 < each.test_se * each.estimate * (1 - each.estimate) / each.se < 1.2  # the floor adds a little
    spread = each.critical * each.test_se
    assert bound_of(each) == pytest.approx(expit(logit(each.estimate) - spread))


def test_the_whisker_crosses_the_line_when_only_the_se_floor_fails_the_test(tmp_path):
    site = Site(tmp_path, cohort(200), performance={"se_floor": True})
    nearly_the_same = site.table["y_score"] + 1e-4 * np.sin(np.arange(200))
    (row,) = rows_of(site.check(scored(site.table, nearly_the_same)).criteria)
    each = row.measurement
    assert each.estimate - each.critical * each.se > each.boundary  # a textbook interval would look clear
    assert not each.passed and row.drawing.bound < LINE < row.drawing.estimate
    assert grade(each, 1, False).kind == Kind.TOO_FEW


def test_a_narrow_failure_is_printed_with_enough_digits_to_see_it():
    each = Measurement("auroc", -0.01, 0.00501, -0.02, 0.01, 2.0, vs="previous", test="non_inferiority")
    (row,) = rows_of([each])
    assert [text.replace("\N{MINUS SIGN}", "-") for text in row.figures] == [
        "-0.01000",
        "-0.02002",
        "-0.02000",
    ]
    assert row.drawing.bound <= LINE - 2


@pytest.mark.parametrize(
    ("slope", "passed"), [(0.3, False), (0.8, True), (1.2, True), (1.2001, False), (9, False)]
)
def test_a_range_can_be_left_at_either_end(slope, passed):
    distance, boundary = min((slope - 0.8, 0.8), (1.2 - slope, 1.2))
    each = Measurement("calibration_slope", slope, 0.1, boundary, distance or 1e-12, bounds=(0.8, 1.2))
    (row,) = rows_of([each])
    assert each.passed == in_the_clear(row.drawing) == passed
    assert (row.drawing.estimate > row.drawing.upper) == (slope > 1.2)


def subgroup(name, estimate, se):
    against = {"vs": "previous", "test": "non_inferiority", "check": "PERF-005", "subgroup": name}
    return Measurement("auroc", estimate, se, -0.05, estimate + 0.05, 1.96, **against)


@pytest.mark.parametrize("odd", ["tiny", "far better", "withheld"])
@pytest.mark.parametrize("others", [1, 3])
def test_one_odd_subgroup_does_not_push_the_rest_onto_the_line(odd, others):
    usual = [subgroup(f"site={n}", 0.002 * n, 0.01) for n in range(others)]
    each = subgroup("site=z", *{"tiny": (0.01, 0.4), "far better": (0.6, 0.02)}.get(odd, (0, 0.01)))
    if odd == "withheld":
        each = replace(each, estimate=None, se=None, boundary=None, distance=1.0, test_se=0.0, critical=0.0)
    *rows, last = rows_of([*usual, each])
    assert all(row.drawing.bound > LINE + 35 and not row.drawing.cut_right for row in rows)
    assert len({row.drawing.no_change for row in rows}) == 1
    if odd == "withheld":
        assert rows == rows_of(usual)
    else:
        assert (last.drawing.cut_left, last.drawing.cut_right) == (odd == "tiny", odd == "far better")
        assert last.drawing.no_change == rows[0].drawing.no_change


def test_a_test_that_is_repeated_against_the_same_model_is_listed_once(tmp_path):
    drift = {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": 0.02}}
    site = Site(tmp_path, performance=drift, anchor_version="1.0")
    result = site.check(worse(site.table), anchor=site.previous)
    assert [each.vs for each in result.criteria] == ["previous", "anchor"]
    assert result.explanation.summary.startswith("It did not pass the change plan's one test.")
    files = check_files(site.ledger, result.entry)
    for text in (files["report.html"], files["model-card.md"], result._repr_html_()):
        assert text.count("at most 0.02 worse than") == 1 and "repeat" not in words(text)
        assert "the previous model and the first authorised model" in text and "PERF-001, LIFE-001" in text
    assert "The previous model is version 1.0. It is also the first authorised model." in files["report.html"]
    assert len(json.loads(files["report.json"])["criteria"]) == 2


values = st.none() | st.sampled_from([0.0, 1e-12, 0.5, 1.0]) | st.floats(-1e9, 1e9)
sizes = st.none() | st.floats(0, 1e9)
anything = st.builds(
    Measurement,
    st.sampled_from(["auroc", "brier", "their_own"]),
    *(values, sizes, values, values, st.sampled_from([0.0, 1.96, 6.0]), sizes),
    check=st.sampled_from(["PERF-001", "theirs"]),
    test=st.sampled_from([None, "at_least", "at_most", "superiority"]),
    vs=st.sampled_from([None, "previous"]),
    bounds=st.sampled_from([None, (), (0.1,), (0.2, 0.6), (1.0, 0.0)]),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(anything, min_size=1, max_size=3))
@example([Measurement("auroc", 1e-12, None, 0.0, 5e-324, 1.96, test_se) for test_se in (0.0, 1.0)])
def test_whatever_a_third_party_measures_is_drawn_on_its_own_side(measurements):
    for row in rows_of(measurements):
        assert (row.drawing is not None) == row.measurement.estimable
        why = sentence(row, grade(row.measurement, len(measurements), False).kind)
        assert not re.search(r"\bnan\b", " ".join((row.name, row.rule, why, *row.figures)))
        if row.drawing:
            assert in_the_clear(row.drawing) == row.measurement.passed
            assert 0 < row.drawing.bound <= row.drawing.estimate < WIDTH
