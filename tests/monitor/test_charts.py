"""The charts, for each task and design. `benchmarks/monitor.py` measures their rates."""

import math
from dataclasses import astuple, replace

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import monitor as bench
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import stacked
from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED
from medagentrx.protocol.monitor import price
from medagentrx.protocol.monitor.charts import Batch, advance

PLAIN = bench.World("plain", bench.binary)
WORLDS = [PLAIN, *bench.DESIGNS]
SURVIVAL, REGRESSION = bench.DESIGNS[2], bench.DESIGNS[5]
each_world = pytest.mark.parametrize("world", WORLDS, ids=lambda world: world.title)


def drawn(world, months=24, seed=0, **changes):
    world = replace(world, months=months, batch=months, **changes)
    plan = bench.plan_of(world)
    return next(bench.batches(world, plan, np.random.default_rng(seed))), plan


def part(batch, rows):
    cohort = batch.cohort
    y, weights = cohort.y[rows], None if cohort.weights is None else cohort.weights[rows]
    kept = Cohort(Rows(pa.nulls(len(y))), y, cohort.task, weights=weights)
    return Batch(kept, Scores(batch.scores.values[rows]), Scores(batch.before.values[rows]))


def alarms(batch, plan):
    return {each.chart.kind for each in advance((), batch, plan) if each.chart.alarm_at}


def under(plan_keys, world=PLAIN):
    return bench.plan_of(replace(world, plan=(*world.plan, *plan_keys.items())))


def test_three_patients_by_hand():
    cohort = Cohort(Rows(pa.nulls(3)), np.array([0.0, 1.0, 1.0]))
    batch = Batch(cohort, Scores(np.array([0.5, 0.2, 0.1])), Scores(np.array([0.3, 0.6, 0.1])))
    above, below, paired = advance((), batch, under({}))
    first = math.log(1 + 0.4 * (1 - 0.21))
    assert above.values == pytest.approx([0, first, first + math.log(1 + 0.4 * (1 - 0.105))])
    assert below.values == pytest.approx([math.log(1 + 0.4 * 0.5 / 1.05), 0, 0])
    assert paired.chart.value == pytest.approx(math.log(1 + 0.9 * 0.16) + math.log(1 + 0.9 * 0.48))
    assert (above.observed, above.expected) == pytest.approx((2 / 3, 0.8 / 3))
    assert (paired.observed, paired.expected) == pytest.approx((1.7 / 3, 1.06 / 3))


@each_world
def test_each_fault_raises_its_own_alarm_and_none_raises_none(world):
    assert alarms(*drawn(world, 48)) == set()
    assert ABOVE in (raised := alarms(*drawn(world, 48, odds=3))) and PAIRED not in raised
    assert BELOW in alarms(*drawn(world, 48, odds=1 / 3))
    assert PAIRED in alarms(*drawn(world, 48, broken="scrambled"))


@each_world
def test_the_limits_come_from_no_label(world):
    batch, plan = drawn(world, 3)
    other = replace(batch, cohort=replace(batch.cohort, y=batch.cohort.y[::-1]))
    for ours, theirs in zip(advance((), batch, plan), advance((), other, plan), strict=True):
        assert ours.limits[-1] == pytest.approx(theirs.limits[-1], abs=1e-12)


@pytest.mark.parametrize("world", [PLAIN, REGRESSION], ids=lambda world: world.title)
def test_dividing_the_patients_into_batches_changes_nothing(world):
    batch, plan = drawn(world, 12, odds=2, broken="missing")
    charts = ()
    for rows in (slice(0, 1), slice(1, 20), slice(20, 700), slice(700, None)):
        charts = [each.chart for each in advance(charts, part(batch, rows), plan)]
    for pieces, whole in zip(charts, advance((), batch, plan), strict=True):
        # What counts as a wild value in a regression hangs a little on the batch.
        close = {"rel": 0.05 if world is REGRESSION else 1e-6}
        ours, theirs = ([value or 0 for value in astuple(each)[2:]] for each in (pieces, whole.chart))
        assert (pieces.key, ours) == (whole.chart.key, pytest.approx(theirs, **close))
    assert charts[0].alarm_at


def test_patients_are_read_in_order_of_arrival():
    batch, plan = drawn(PLAIN, odds=3, changes_at=18)
    assert advance((), batch, plan)[0].chart.alarm_at > 18 * 200
    late_first = replace(batch, arrival=np.arange(len(batch.cohort))[::-1])
    assert advance((), late_first, plan)[0].chart.alarm_at < 6 * 200


def test_an_alarm_stands_until_a_restart_which_keeps_the_limit():
    charts = [each.chart for each in advance((), *drawn(PLAIN, 6, odds=3))]
    later = advance(charts, *drawn(PLAIN, 60, odds=0.8))[0]
    assert later.chart.alarm_at == charts[0].alarm_at and later.chart.value < 3
    afresh, first = (advance(each, *drawn(PLAIN, 1))[0] for each in ([later.chart.restarted()], ()))
    assert afresh.chart.alarm_at is None and (afresh.values == first.values).all()
    assert afresh.limits[0] >= later.limits[-1] > first.limits[-1]


@pytest.mark.parametrize("world", [PLAIN, REGRESSION], ids=lambda world: world.title)
def test_a_file_that_is_sorted_by_outcome_raises_no_alarm(world):
    batch, plan = drawn(world)
    assert alarms(replace(batch, arrival=np.argsort(batch.cohort.y)), plan) == set()


def test_sites_count_by_their_patients_and_may_come_one_after_another():
    batch, plan = drawn(PLAIN)
    site = np.arange(len(batch.cohort)) // 2400
    by_site = replace(
        batch.cohort, rows=Rows(pa.nulls(len(site)), {"site": pa.array(site)}), cluster_by="site"
    )
    sites = replace(plan, cluster_by="site", clusters_are="sites")
    uneven = Scores(np.minimum(batch.scores.values * np.where(site, 1.4, 0.6), 1))
    assert alarms(Batch(batch.cohort, uneven), plan)
    charts = (each.chart for each in advance((), Batch(by_site, uneven), sites))
    assert {(c.subgroup, c.kind) for c in charts if c.alarm_at} == {("site=0", ABOVE), ("site=1", BELOW)}
    assert alarms(Batch(by_site, Scores(batch.scores.values / 2)), sites) == {ABOVE}


def test_weights_undo_the_sampling():
    batch, plan = drawn(bench.DESIGNS[0])
    assert ABOVE in alarms(replace(batch, cohort=replace(batch.cohort, weights=None)), plan)
    scaled = replace(batch, cohort=replace(batch.cohort, weights=1000 * batch.cohort.weights))
    assert advance((), scaled, plan)[0].values == pytest.approx(advance((), batch, plan)[0].values)


def test_a_batch_that_follows_nobody_to_the_horizon_leaves_the_chart_as_it_was():
    batch, plan = drawn(SURVIVAL, 3)
    charts = [each.chart for each in advance((), batch, plan)]
    time, event = batch.cohort.y.T
    early = replace(batch.cohort, y=stacked([np.minimum(time, 0.5), event * (time < 0.5)]))
    after = advance(charts, replace(batch, cohort=early), plan)
    assert [each.chart for each in after] == charts and not any(len(each.values) for each in after)


def test_the_plans_keys_act():
    def raised(batch, **keys):
        return alarms(batch, under({"deployment_qc": {"cusum_charts": keys}}))

    batch, plan = drawn(PLAIN, odds=2, broken="scrambled")
    assert raised(batch) == {ABOVE, PAIRED}
    assert raised(batch, watch=[ABOVE]) == raised(batch, margin=0.1) == {ABOVE}
    assert raised(batch, tolerance=1) == {PAIRED}
    assert raised(replace(batch, before=None)) == {ABOVE}
    rarer = under({"deployment_qc": {"cusum_charts": {"false_alarm_rate": 0.001}}})
    rise = advance((), batch, rarer)[0].limits - advance((), batch, plan)[0].limits
    assert rise == pytest.approx(math.log(100), abs=0.02)


def test_endpoints_share_the_rate():
    batch, plan = drawn(bench.DESIGNS[3], 1)
    first = Cohort(batch.cohort.rows, batch.cohort.endpoints[0].y)
    found, alone = advance((), batch, plan), advance((), Batch(first, batch.scores.endpoints[0]), under({}))
    assert [each.chart.endpoint for each in found] == [*"aaabbbccc"]
    assert found[0].limits - alone[0].limits == pytest.approx(math.log(3), abs=0.02)


def test_one_wild_value_does_not_blind_a_regression():
    batch, plan = drawn(REGRESSION, odds=3)
    batch.cohort.y[0] = 1e308
    assert all(np.isfinite([each.chart.errors, each.observed]).all() for each in advance((), batch, plan))
    assert (alarms(batch, replace(plan, method=3)), alarms(batch, plan)) == (set(), {ABOVE})


def test_a_fault_that_both_models_share_is_not_seen_by_the_paired_chart():
    batch, plan = drawn(PLAIN, broken="scrambled")
    assert alarms(replace(batch, before=batch.scores), plan) == set()


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize("quiet", [0, 1, 3, 300])
def test_the_chances_of_all_answers_sum_to_one(quiet, standing):
    chances = (math.comb(quiet, k) * 2 ** -price.bits(quiet, k, standing=standing) for k in range(quiet + 1))
    assert sum(chances) == pytest.approx(1)
