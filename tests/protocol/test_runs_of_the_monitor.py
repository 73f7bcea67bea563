"""The entry for one run of the monitor, from real evidence."""

from math import log2

import numpy as np
import pytest
from pytest import approx

from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.monitor import readings
from medagentrx.protocol.monitor.charts import Chart, Stretch
from medagentrx.protocol.records import Addition, PartChange, Trace
from tests.protocol.books import TODAY, inputs
from tests.protocol.parts import Parts
from tests.protocol.test_fold import planned, survival


class Watched(Parts):
    def bring(self, name, y, risk=0.2, before=None, arrival=None, **keys):
        ref, rows = self.ref(name, [f"{name} {row}" for row in range(len(y))], y, **keys), len(y)
        others = (self.scores([before] * rows, 0),) if before else ()
        read = Inputs(ref, self.scores([risk] * rows, self.state.in_service))
        self.enter(Addition(read, True, TODAY, rows, None, self.column(arrival or range(rows)), others))

    def run(self):
        self.progress = []
        asked = TODAY, "Lead", None
        found = readings.read(self.state, self.plan, self.evidence, asked, lambda *n: self.progress.append(n))
        if found:
            self.enter(found)
        return found


def test_one_run_carries_the_charts_through_every_waiting_batch_and_tells_of_each_alarm_once():
    books = Watched()
    assert books.run() is None
    books.bring("q1", "1" * 15), books.bring("q2", "1" * 15)
    first = books.run()
    assert (first.batches, first.rows, books.progress) == (("q1", "q2"), 30, [(1, 2), (2, 2)])
    assert [(each.kind, each.patients) for each in first.charts] == [(ABOVE, 30), (BELOW, 30)]
    assert [(each.batch, each.patients) for each in first.traces] == [("q1", (15,))] * 2 + [("q2", (30,))] * 2
    assert (first.raised, first.bits) == ((0,), approx(-log2(0.995 * 0.05 * 0.8 / 2)))
    books.bring("q3", "1")
    later = books.run()
    assert (later.charts[0].patients, later.raised, later.bits) == (31, (), approx(-log2(0.995 * 0.85)))
    books.update(PartChange(books.state.ref_of("q1"), moves_charts=True))
    assert (books.run().raised, books.state.watch.charts[ABOVE, None, None].patients) == ((), 31)


def test_the_paired_chart_reads_the_model_before_and_patients_in_order_of_arrival():
    books = Watched()
    books.check(1.0, inputs())
    books.bring("q1", "101", before=0.6, arrival=[0, 2, 1])
    paired = books.run().charts[2]
    assert (paired.kind, paired.value) == (PAIRED, approx(2 * np.log1p(0.9 * 0.48) + np.log1p(-0.9 * 0.32)))


@pytest.mark.parametrize(("followed", "chance"), [([3, 3], 0.995), ([3, 1], 0.995), ([1, 1], 0.005)])
def test_a_batch_that_follows_nobody_to_the_horizon_is_priced_as_news_and_such_a_site_is_not(
    followed, chance
):
    books = Watched(outcome=planned(**survival(2)).outcome, sites="site")
    books.bring("q1", [[3, 0], [3, 0]], site="ab")
    books.bring("q2", [[time, 0] for time in followed], site="ab")
    assert books.run().bits == approx(-log2(chance * 0.95 * 0.95))


@pytest.mark.parametrize(
    ("patients", "charts", "points"), [(0, 1, 0), (49, 1, 1), (50, 1, 2), (1825, 1, 72), (999, 5, 14)]
)
def test_a_trace_has_a_point_for_every_25_patients_and_72_at_most_among_its_like(patients, charts, points):
    chart, values = Chart(ABOVE, patients=patients + 7), np.arange(patients, 0, -1.0)
    ours = (Stretch(chart, values, -values),) * charts
    found = next(readings._traces("q1", (*ours, *[Stretch(Chart(ABOVE, subgroup="F"), values, values)] * 9)))
    edges = [patients * point // (points or 1) for point in range(points + 1)]
    assert found == Trace(
        *("q1", ABOVE, None),
        patients=tuple(7 + edge for edge in edges[1:]),
        peaks=tuple(patients - edge for edge in edges[:-1]),
        limits=tuple(edge - 1 - patients for edge in edges[1:]),
        observed=0,
        expected=0,
    )
