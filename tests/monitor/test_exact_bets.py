"""Bets, shares of the false-alarm rate and prices, against their formulas. A replay must find the same."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from benchmarks import monitor as bench
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import stacked
from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED, Monitoring
from medagentrx.protocol.monitor import bets, charts, cusum, price
from medagentrx.protocol.monitor.charts import Batch, Chart, advance

PLAN = bench.plan_of(bench.World("plain", bench.binary))
SURVIVAL = bench.plan_of(
    bench.World("survival", bench.survival, plan=(("task", "survival"), ("outcome", {"horizons": [1, 2]})))
)
REGRESSION = bench.plan_of(bench.DESIGNS[5])
SETTINGS = Monitoring(tolerance=0.25, margin=0.2)


def information(bet):
    return bet - math.log(1 + bet)


@pytest.mark.parametrize(
    ("kind", "risk", "before", "edge", "if_event", "if_none"),
    [
        (ABOVE, 0.2, 0.0, 0.25, 0.4 * 0.75, -0.4 * 0.25),
        (ABOVE, 0.9, 0.0, 1.0, 0.0, -0.4),
        (BELOW, 0.5, 0.0, 0.4, -0.4 * 0.6, 0.4 * 0.4),
        (PAIRED, 0.2, 0.6, 0.4, 0.9 * (0.64 - 0.16 - 0.2), 0.9 * (0.04 - 0.36 - 0.2)),
        (PAIRED, 1.0, 0.0, 0.5, -0.9, 0.9 * 0.8),
    ],
)
def test_a_bet_on_a_risk_and_its_information(kind, risk, before, edge, if_event, if_none):
    found = bets.on_risks(kind, np.array([1.0, 0.0]), np.full(2, risk), np.full(2, before), SETTINGS)
    assert found.values == approx([if_event, if_none])
    assert found.information == approx(edge * information(if_event) + (1 - edge) * information(if_none))
    assert (found.errors, found.differences) == (0, 0)


def on_errors(kind, errors, before=0.0, so_far=(40, 160.0, 40.0), cap=None, **more):
    """By default 40 patients have come, with a mean squared error of 4."""
    errors = np.array(errors, float)
    y = np.full(len(errors), 7.0)
    return bets.on_values(kind, y, y - errors, y - before, SETTINGS, cap=cap, so_far=so_far, **more)


@pytest.mark.parametrize("tame", [True, False])
@pytest.mark.parametrize(("kind", "sign"), [(ABOVE, 1), (BELOW, -1)])
def test_an_error_is_staked_in_units_of_the_earlier_errors(kind, sign, tame):
    found = on_errors(kind, [3, -1], tame=tame)
    assert found.values == approx([0.125 * (sign * z - 0.25) for z in (3 / 2, -1 / math.sqrt(169 / 41))])
    assert (found.errors, found.differences, *found.information) == approx((10, 0, *[0.125**2 / 2] * 2))
    assert [on_errors(kind, [each * sign], tame=tame).values[0] for each in (19, -19)] == [0.9, -0.9]
    assert on_errors(kind, [3], cap=2.0, tame=tame).values == approx([0.125 * (sign - 0.25)])


@pytest.mark.parametrize(("differences", "stake"), [(90.0, 0.9 / 4 / 4), (640.0, 0.1 / 4)])
def test_a_paired_bet_has_the_smaller_of_two_stakes(differences, stake):
    found = on_errors(PAIRED, [3], before=2.0, so_far=(40, 160.0, differences))
    assert (*found.values, *found.information) == approx((stake * (9 - 4 - 0.2), 0.1**2 / 2))
    assert (found.errors, found.differences) == (4, 25)


def test_the_first_thirty_errors_only_set_the_scale():
    assert on_errors(ABOVE, [2] * 31, so_far=(0, 0.0, 0.0)).values * 8 == approx([-0.25] * 30 + [0.75])
    assert math.isfinite(on_errors(PAIRED, [1e200] * 3, so_far=(0, 0.0, 0.0)).differences)
    assert on_errors(ABOVE, [2], so_far=(40, 0.0, 0.0)).values * 8 == approx([-0.25])


@pytest.mark.parametrize(
    ("errors", "so_far", "rise"),
    [
        ([2] * 49 + [1e3], (0, 0.0), 49 * 4 + 400),  # a square counts as at most 100 usual ones
        ([2] * 98 + [52, 1e3], (0, 0.0), 98 * 4 + 800),  # which leave out the largest 2%
        ([2] * 97 + [10, 1e3, 1e3], (0, 0.0), 488 + 200 * 488 / 98),
        ([1, 1e3], (0, 0.0), 101),
        ([0] * 49 + [1e3], (0, 0.0), 1e6),
        ([1e3], (30, 120.0), 400),  # a small batch is judged by the patients before it
        ([1e3], (30, 0.0), 1e6),
        ([1e3], (29, 116.0), 1e6),
        ([2] * 30, (40, 1e9), 400 * 40 - 1e9 + 120),  # and a large one can show that those were wild
        ([2] * 29, (40, 1e9), 116),
    ],
)
def test_a_wild_error_does_not_set_the_scale(errors, so_far, rise):
    assert on_errors(ABOVE, errors, so_far=(*so_far, 0.0)).errors == approx(rise, rel=1e-9)


@pytest.mark.parametrize(
    ("staked", "weights", "clusters", "placed"),
    [
        ([0.1, 0.1, 0.1], [1, 1, 1], [5, 3, 5], [0.2 * 0.6, 0.1 * 0.6, 0]),  # a design effect of 5/3
        ([0.3, -0.1], [1, 1], [0, 0], [0.2, 0]),
        ([0.1, 0.1], [1.5, 0.5], None, [0.15 * 0.8, 0.05 * 0.8]),
        ([-0.8] * 2 + [0.8] * 8, [1] * 10, [0, 0, *range(1, 9)], [-0.9, 0] + [0.45] * 8),
        ([0.0, 0.0], [1, 1], None, [0, 0]),
    ],
)
def test_weights_and_clusters_shrink_the_bets(staked, weights, clusters, placed):
    found = bets.under_design(np.array(staked), np.array(weights, float), clusters and np.array(clusters))
    assert found == approx(placed)


def test_a_limit_by_its_formula():
    target = 30 * (3 + math.log(3)) ** 2 / (3 * 0.05)
    assert cusum.limits(np.array([20.0]), 0.05) == approx(math.log(2 + target + math.log(1 + target)))
    assert cusum.path(np.array([0.5])) == approx(math.log(1.5))


def batch(y, weights=None, cluster_by=None, task=PLAN.outcome, arrival=None, **keys):
    y = np.array(y, float)
    rows = Rows(pa.nulls(len(y)), {name: pa.array(list(values)) for name, values in keys.items()})
    scores = np.full((len(y), *[2] * (y.ndim - 1)), 0.2)
    cohort = Cohort(rows, y, task, cluster_by, weights and np.array(weights, float))
    return Batch(cohort, Scores(scores), Scores(scores * 2), arrival)


def rates(stretches):
    """The false-alarm rate that each chart's last limit stands for."""
    grid = np.geomspace(1e-5, 0.1, 4000)
    return {
        (each.chart.kind, each.chart.subgroup): approx(
            np.interp(-each.limits[-1], -cusum.limits(each.chart.information, grid), grid), rel=1e-4
        )
        for each in stretches
    }


def test_the_charts_share_the_false_alarm_rate_and_a_level_keeps_its_share():
    kinds, by_site = {ABOVE: 0.025, BELOW: 0.025, PAIRED: 0.05}, replace(PLAN, sites="site")
    first = advance((), batch([0, 1, 0], site="abb"), by_site)
    shares = {None: 0.5, "site=b": 0.5 * 10 / (10 * 11), "site=a": 0.5 * 10 / (11 * 12)}
    assert rates(first) == {(k, s): rate * share for k, rate in kinds.items() for s, share in shares.items()}
    later = rates(advance([each.chart for each in first], batch([0, 1, 0], site="Acc"), by_site))
    assert (later[PAIRED, "site=a"], later[PAIRED, "site=c"]) == (0.25 / (11 * 12), 0.25 / (12 * 13))
    for plan in (PLAN, replace(by_site, method=3)):
        assert rates(advance((), batch([0, 1, 0], site="abb"), plan)) == {(k, None): kinds[k] for k in kinds}


@pytest.mark.parametrize(("most", "levels"), [(11, 1), (12, 2), (17, 2)])
def test_levels_past_the_most_charts_are_only_in_the_whole(monkeypatch, most, levels):
    monkeypatch.setattr(charts, "MOST_SUBGROUP_CHARTS", most)
    patients = batch([[3, 0], [0.5, 1]] * 3, task=SURVIVAL.outcome, site="aabbcc")
    assert len(advance((), patients, replace(SURVIVAL, sites="site"))) == 6 * (1 + levels)


def test_a_chart_starts_at_nothing_and_names_the_patient_at_whom_it_alarms():
    first = advance((), batch([1] * 5), PLAN)[0]
    rise, edge = 0.4 * 0.79, 0.21
    known = 5 * (edge * information(rise) + (1 - edge) * information(-0.4 * edge))
    assert first.chart == Chart(ABOVE, None, approx(known), approx(5 * math.log1p(rise)), None, 5, 5, 0, 0)
    later = advance([first.chart], batch([1] * 60), PLAN)[0]
    assert later.chart.alarm_at == 5 + 1 + sum(later.values < later.limits) < 60
    assert later.chart.weight == 65


def test_weights_are_relative_to_their_mean_so_far():
    before = Chart(ABOVE, patients=2, weight=14.0)
    found = advance([before], batch([1, 1], weights=[2, 4]), PLAN)[0]
    assert found.chart.weight == 20
    assert found.values == approx(np.cumsum(np.log1p(0.4 * 0.79 * np.array([0.4, 0.8]))))


def test_a_patients_rows_are_one_bet_and_a_sites_are_not():
    visits, rise = batch([1, 1], cluster_by="id", id="aa"), math.log1p(0.4 * 0.79)
    assert advance((), visits, replace(PLAN, cluster_by="id"))[0].values == approx([rise, rise])
    sites = replace(PLAN, cluster_by="id", clusters_are="sites")
    assert advance((), visits, sites)[0].values == approx([rise, 2 * rise])


def test_a_regressions_chart_carries_its_sums_to_the_next_batch():
    found = ()
    for y in ([1.2, 2.2], [3.2]):
        found = [each.chart for each in advance(found, batch(y, task=REGRESSION.outcome), REGRESSION)]
    older = [0.8**2, 1.8**2, 2.8**2]
    differences = sum((new - old) ** 2 for new, old in zip([1, 4, 9], older, strict=True))
    assert (found[0].errors, found[2].errors, found[2].differences) == approx((14, sum(older), differences))


def mixture(rows):
    return sorted(range(rows), key=lambda place: place * 2654435761 % 2**32)


@pytest.mark.parametrize(
    ("y", "plan", "mixed"),
    [
        ([0, 0, 1, 1, 1, 1, 0, 0], PLAN, False),
        ([0, 0, 0, 0, 1, 1, 1, 1], PLAN, True),
        ([0, 0, 1, 1, 1, 1, 0, 0], replace(PLAN, sites="site"), True),
        ([0, 0, 1, 1, 1, 1, 0, 0], replace(PLAN, clusters_are="sites"), True),
        ([[3, 0], [0.5, 1]] * 4, SURVIVAL, False),
        ([[3, 0], [0.5, 1]] * 3 + [[1.5, 0], [0.5, 1]], SURVIVAL, True),  # censored between the horizons
        ([[1.5, 1], [0.5, 1]] * 2 + [[3, 0]] * 4, SURVIVAL, True),  # in order at the later horizon alone
    ],
)
def test_rows_are_mixed_where_their_order_could_move_a_chart(y, plan, mixed):
    assert charts._order(batch(y, task=plan.outcome), plan).tolist() == (mixture(8) if mixed else [*range(8)])


def test_the_mixture_of_a_large_batch_is_fixed_too():
    assert charts._order(batch([0] * 10**5 + [1] * 10**5), PLAN).tolist() == mixture(2 * 10**5)


def test_a_level_with_no_known_outcome_leaves_its_chart_as_it_was():
    patients = batch(
        stacked([np.array([3, 0.5, 0.2]), np.array([0, 1, 0])]), task=SURVIVAL.outcome, site="aab"
    )
    found = advance((), patients, replace(SURVIVAL, sites="site"))
    assert {(e.chart.subgroup, len(e.values), len(e.limits)) for e in found if not e.chart.patients} == {
        ("site=b", 0, 0)
    }


def chart(kind, subgroup=None, value=0.0):
    return Chart(kind, subgroup=subgroup, value=value, alarm_at=1 if value else None)


QUIET = [chart(ABOVE), chart(BELOW), chart(ABOVE, "F"), chart(ABOVE, "M"), chart(BELOW, "F")]


@pytest.mark.parametrize(
    ("alarmed", "earlier", "named", "chance"),
    [
        ({}, [], (), 0.95 * 0.95),
        ({0: 9, 2: 9}, [], (0,), 0.05 * 0.8 / 2 * 0.95),  # the whole's alarm speaks for its subgroups
        ({0: 9, 1: 9}, [], (0, 1), 0.05 * 0.2),
        ({2: 9, 3: 8}, [], (2,), 0.95 * 0.05 * (16 / 21) / 3),  # only the highest subgroup is named
        ({2: 8, 3: 9, 4: 7}, [], (3, 4), 0.95 * 0.05 * (4 / 21) / 3),
        ({0: 9, 2: 9}, [0], (), 0.85 * 0.85),
        ({2: 9, 3: 8}, [2], (3,), 0.95 * 0.15 * 0.8 / 2),
    ],
)
@pytest.mark.parametrize("gap", [False, True])
def test_what_a_run_tells_and_its_price(alarmed, earlier, named, chance, gap):
    found = [chart(each.kind, each.subgroup, alarmed.get(place, 0.0)) for place, each in enumerate(QUIET)]
    told = price.told(found, [QUIET[place].key for place in earlier], gap=gap)
    assert told == (named, approx(-math.log2(chance * (0.005 if gap else 0.995))))


def test_an_outcome_at_the_mean_is_low_and_a_wild_one_is_no_overflow():
    assert not charts._grouped(np.array([0, 0, 0, 1, 1, 2, 1, 2, 1, 2.0]))
    assert charts._grouped(np.array([1e308] * 4 + [0] * 4))
