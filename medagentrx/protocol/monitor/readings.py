"""What the monitor's next entry must be, and which alarms stand."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from medagentrx.outcomes.cohort import Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.model import Plan
from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED, Monitoring
from medagentrx.protocol import rows
from medagentrx.protocol.evidence.loader import Fetch, Loader, numbers, pooling_of, scores_on
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.monitor import price
from medagentrx.protocol.monitor.charts import Batch, Chart, Key, Stretch, advance
from medagentrx.protocol.records import Disclosure, Reading, Trace
from medagentrx.protocol.state import LedgerState

_POINTS, _PATIENTS_A_POINT = 72, 25
"""The most points that a batch adds to the charts of all patients, and to those of subgroups; and the fewest
patients behind each."""

TITLES = {
    ABOVE: "observed above expected",
    BELOW: "observed below expected",
    PAIRED: "worse than the model before",
}
_CHECK_INPUTS = "Rule out a broken input or a change in how outcomes are recorded, then recalibrate."
_ROLL_BACK = (
    "Roll back, with `medagentrx rollback --release {release} --by NAME --reason TEXT`, and look for a "
    "broken input."
)
_ADVICE = {
    ABOVE: f"Outcomes run higher than the model predicts. {_CHECK_INPUTS}",
    BELOW: f"Outcomes run lower than the model predicts. {_CHECK_INPUTS}",
    PAIRED: "On the same patients, its squared errors are larger than those of the model that it replaced. "
    + _ROLL_BACK,
}
_OF_GRADES = {
    BELOW: "Its grades have fallen below those of its first patients. Look for a change in the inputs, "
    "such as a new device, or in how references are made. Then retrain.",
    PAIRED: "On the same patients, its grades are lower than those of the model that it replaced. "
    + _ROLL_BACK,
}
_TREATED = (
    "But an alert that works moves this chart too, as treated patients do better than predicted. If that is "
    "the cause, recalibrating would silence the alert."
)
"""For a risk, treatment takes events away, so it moves only the chart of too few."""
_MAY_BE_TREATED = (
    "But a treatment that the model prompts would move this chart too, if it {} the outcome. If that is the "
    "cause, recalibrating would hide the need for it."
)


@dataclass(frozen=True)
class Alarm:
    """A chart that has reached its limit. It stands for as long as that release is in service."""

    chart: str
    endpoint: str | None
    action: str
    """`recalibrate` or `roll back`. For a graded task, `retrain` in place of the first."""
    message: str
    entry: int
    date: str
    subgroup: str | None = None

    def __str__(self) -> str:
        return self.message


def title(plan: Plan, kind: str, endpoint: str | None, subgroup: str | None = None) -> str:
    """A chart's name, in words."""
    named = TITLES[kind] + ("" if subgroup is None else f" in {subgroup}")
    return named + ("" if endpoint is None else f" ({plan.outcome.title(endpoint)})")


def _of_treatment(plan: Plan, kind: str) -> str:
    if kind == PAIRED or isinstance(plan.outcome, GradedTask):
        return ""
    if plan.outcome.score_range == (0, 1):
        return f" {_TREATED}" * (kind == BELOW)
    return " " + _MAY_BE_TREATED.format("raises" if kind == ABOVE else "lowers")


def alarms_in(readings: Mapping[int, Reading], plan: Plan) -> tuple[Alarm, ...]:
    """Those of one period, with any that says to roll back first."""
    graded = isinstance(plan.outcome, GradedTask)
    advice, remedy = (_OF_GRADES, "retrain") if graded else (_ADVICE, "recalibrate")
    found = (
        Alarm(
            chart.kind,
            chart.endpoint,
            "roll back" if chart.kind == PAIRED else remedy,
            f"Alarm of {reading.date}: {title(plan, *chart.key)}. "
            + advice[chart.kind].format(release=reading.release)
            + _of_treatment(plan, chart.kind),
            entry=entry,
            date=reading.date,
            subgroup=chart.subgroup,
        )
        for entry, reading in readings.items()
        for chart in reading.alarms
    )
    return tuple(sorted(found, key=lambda each: each.chart != PAIRED))


def standing(state: LedgerState, plan: Plan) -> tuple[Alarm, ...]:
    """The alarms about the model in service, on the charts that the plan keeps."""
    lost = (alarms_in({entry: each}, plan) for entry, kept in state.watch.lost.items() for each in kept)
    found = sum(lost, alarms_in(state.watch.undone | state.watch.readings, plan))
    return tuple(each for each in found if each.chart in Monitoring.of(plan.values).watch)


def summary(reading: Reading) -> str:
    """For a line of a ledger's history. It holds nothing that was not priced."""
    raised = ", ".join(dict.fromkeys(TITLES[each.kind] for each in reading.alarms))
    return f"{reading.rows:,} new patients; {f'ALARM: {raised}' if raised else 'no new alarm'}"


def before_on(state: LedgerState, batch: str) -> ScoresRef | None:
    """The scores that came with a batch of the model that the one in service replaced."""
    serving = state.serving
    return next((e for e in state.batches[batch].others if serving and e.release == serving.replaced), None)


def _batch(state: LedgerState, plan: Plan, fetch: Fetch, name: str) -> Batch:
    addition = state.batches[name]
    cohort = Loader(plan).cohort(fetch, state.as_it_is(addition.inputs.test_set))
    scores, before = (
        Scores(scores_on(fetch, cohort, ref.scores)) if ref else None
        for ref in (addition.inputs.previous, before_on(state, name))
    )
    assert scores is not None
    pooling = pooling_of(cohort)
    arrival = pooling.pooled([numbers(fetch, addition.arrival, pooling.sizes[0])])
    return Batch(cohort, scores, before, np.argsort(arrival))


def _traces(name: str, stretches: tuple[Stretch, ...]) -> Iterator[Trace]:
    alike = Counter(each.chart.subgroup is None for each in stretches)
    for each in stretches:
        chart, patients = each.chart, len(each.values)
        points = (
            max(min(_POINTS // alike[chart.subgroup is None], patients // _PATIENTS_A_POINT), 1)
            if patients
            else 0
        )
        edges = np.arange(points + 1) * patients // max(points, 1)
        yield Trace(
            name,
            chart.kind,
            chart.endpoint,
            patients=tuple((chart.patients - patients + edges[1:]).tolist()),
            peaks=tuple(np.maximum.reduceat(each.values, edges[:-1]).tolist()),
            limits=tuple(each.limits[edges[1:] - 1].tolist()),
            observed=each.observed,
            expected=each.expected,
            subgroup=chart.subgroup,
        )


def read(
    state: LedgerState,
    plan: Plan,
    fetch: Fetch,
    asked: tuple[str, str | None, str | None],
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Reading | None:
    """The entry for the batches that wait, if any do. `asked` is its date, `by` and `caller`."""
    watch = state.watch
    if not watch.waiting:
        return None
    moved: dict[Key, Chart] = {}
    traces: list[Trace] = []
    for done, name in enumerate(watch.waiting, 1):
        stretches = advance([*(watch.charts | moved).values()], _batch(state, plan, fetch, name), plan)
        moved |= {each.chart.key: each.chart for each in stretches}
        traces += _traces(name, stretches)
        progress(done, len(watch.waiting))
    gap = any(not each.patients for each in traces if each.subgroup is None)
    earlier = {chart.key for reading in (watch.undone | watch.readings).values() for chart in reading.alarms}
    raised, bits = price.told([*moved.values()], earlier, gap=gap)
    patients = sum(state.batches[name].rows for name in watch.waiting)
    found = tuple(watch.waiting), patients, tuple(moved.values()), tuple(traces), raised, bits
    return Reading(state.in_service, *found, *asked)


def drawn(state: LedgerState) -> list[dict[int, Reading]]:
    """The periods that a page shows, newest first: this one, and each earlier one that had an alarm."""
    alarmed = (each for each in state.watch.earlier[::-1] if any(r.raised for r in each.values()))
    return [state.watch.readings, *alarmed]


def closed(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """The batches on those charts that a check may yet read, and whose figures nobody has seen."""
    unread = set(rows.for_next_stage(state, plan)) - state.watch.shown
    readings = (reading for period in drawn(state) for reading in period.values())
    return tuple(batch for reading in readings for batch in reading.batches if batch in unread)


def disclosure(state: LedgerState, plan: Plan, date: str, caller: str | None) -> Disclosure | None:
    """The entry that must come before the charts are drawn, if one must."""
    batches = closed(state, plan)
    return Disclosure(batches, date, caller, "charts") if batches else None
