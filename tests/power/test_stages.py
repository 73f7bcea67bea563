"""Forecasts for a study that gets new patients."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.init_power import Hospital, after_undecided, row
from medagentrx.audit.history import state_of
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.plan.loader import load_plan
from medagentrx.power import BySize, forecast
from medagentrx.protocol.later_stages import chances_after
from medagentrx.study.init.rough_power import RoughPower
from tests.life import years

pytestmark = pytest.mark.usefixtures("one_size")
ACCRUING = {"accrual": {"max_events": 1000}, "checks_a_year": 4, "release_rows": "fresh"}


def said(site):
    return " ".join(site.run("plan", "power", "--draws", 20).out.split())


def test_the_forecast_follows_a_check_through_its_stages(tmp_path):
    site = years.Hospital(tmp_path, 300, performance=ACCRUING)
    site.add(200)
    found, first = forecast(site.plan, draws=20), site.check(years.model(0.72))
    assert first.verdict == "UNDECIDED"
    assert (found.rows, found.continues) == (500, False)
    assert found.events == pytest.approx(first.stage.events[0], rel=0.15)
    assert [each.events for each in found.outlooks[0].equal_by_size][-4:] == [400, 600, 800, 1000]

    before, waiting = site.snapshot(), said(site)
    assert "refused. LIFE-005: No patients" in waiting and "given that it is undecided" in waiting
    # A near copy of the previous model is far surer to pass than the usual one, which correlates 0.9.
    assert first.ahead.sizes[-2] == BySize(800, 1.0)
    assert site.snapshot() == before

    site.add(300)
    found, second = forecast(site.plan, draws=20), site.go_on(years.model(0.72))
    assert (found.rows, found.events, found.continues) == (800, second.stage.events[-1], True)
    assert found.outlooks[0].level == second.stage.level


def test_only_fresh_rows_count_and_a_size_can_be_asked_about_without_any(tmp_path):
    site = years.Hospital(tmp_path, performance={"checks_a_year": 4, "release_rows": "fresh"})
    assert site.check(years.BAD).verdict == "FAILED"
    assert "refused. LIFE-005" in said(site)
    assert forecast(site.plan, rows=3000, draws=20).outlooks[0].together.equal.power > 0.8
    added, found = site.add(450), forecast(site.plan, draws=20)
    assert (found.rows, found.events) == (450, added.events)
    assert found.outlooks[0].level == site.check(years.BAD).level


@pytest.mark.long
def test_later_stages_go_as_they_were_foretold():
    found = after_undecided(Hospital(1000), 4, 200, np.random.default_rng(0), draws=25)
    assert list(found) == [240, 360, 480, 600]
    for real, *foretold in found.values():
        assert np.mean(foretold, axis=1) == pytest.approx([real, real], abs=15)


def test_what_lies_ahead_does_not_turn_on_the_estimate(tmp_path):
    site = years.Hospital(tmp_path, 500, performance=ACCRUING)
    first, result = site.check(years.EQUAL), state_of(site.ledger).undecided.result
    moved = (replace(m, estimate=m.estimate + 0.03, distance=m.distance + 0.03) for m in first.criteria)
    luckier = replace(result, observed=replace(result.observed, measurements=tuple(moved)))
    assert chances_after(luckier, load_plan(site.plan)) == first.ahead
    assert 0 < first.ahead.sizes[0].chance < first.ahead.sizes[-1].chance < 1
    site.add(500)
    assert site.check(years.BAD, end_checks=[first.entry]).ahead is None


def test_each_of_many_sites_is_forecast_as_a_subgroup_of_its_own_size():
    cells = row("", Hospital(20, site_size=300), 1, 60, np.random.default_rng(0)).split("|")
    assert float(cells[4].split()[0]) == pytest.approx(float(cells[3]), abs=20)


def test_the_split_of_a_small_cohort_lets_an_equal_model_pass_as_forecast():
    cells = row("", Hospital(1500, bits=5), 2, 300, np.random.default_rng(0)).split("|")
    real, foretold = float(cells[3]), float(cells[4].split()[0])
    assert real > 45 and foretold == pytest.approx(real, abs=20)
    rough = RoughPower(Cohort(Rows(pa.nulls(1500)), (np.arange(1500) < 225) * 1.0), 0.025, 0.02, 1.0)
    assert 100 * rough.chance(float(cells[2]) / 100) == pytest.approx(real, abs=8)
