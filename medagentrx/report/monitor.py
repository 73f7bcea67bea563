"""The monitor's page: the alarms, and a plot of each chart."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ledger_store.files import replace_durably
from medagentrx.errors import InputError
from medagentrx.explanation.figures import metric_name
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.model import Plan
from medagentrx.plan.monitoring import PAIRED, Monitoring
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.monitor.charts import Key
from medagentrx.protocol.monitor.readings import Alarm
from medagentrx.protocol.records import Addition, Reading, Trace
from medagentrx.protocol.standing import undermined
from medagentrx.protocol.state import LedgerState
from medagentrx.report.charts import MAIN, REFERENCE, RELEASED, SECOND, WIDE, Axis, Plot, Series
from medagentrx.report.rendering import render
from medagentrx.store import names
from medagentrx.store.ledger import PathLike
from medagentrx.store.sets import Sources
from medagentrx.study.acts.monitoring import gaps, open_charts
from medagentrx.study.handling import Handler

_TITLE = b"<title>Monitoring of "


@dataclass(frozen=True)
class BatchFigures:
    """One batch at one endpoint: the mean outcome and score, and both models' mean squared errors."""

    batch: Addition
    endpoint: str | None
    observed: float | None
    expected: float | None
    loss: float | None
    loss_before: float | None


@dataclass(frozen=True)
class Period:
    """One model's time in service. Only `alarms` were priced."""

    model: str
    current: bool
    alarms: tuple[Alarm, ...]
    plots: list[Plot]
    rows: list[BatchFigures]
    subgroups: list[str]
    """Those that have charts of their own. Only one that has alarmed is drawn."""
    grade: str | None = None
    """The metric whose means the `rows` hold, for a graded task."""
    before: str | None = None
    """The model that it replaced."""
    past_alarms: tuple[str, ...] = ()
    """Its alarms without their advice, which is of no use once the model has left service."""


def last_run(state: LedgerState) -> str | None:
    """The day on which the monitor last charted the model in service."""
    return max((each.date for each in state.watch.readings.values()), default=None)


def periods(state: LedgerState, plan: Plan) -> list[Period]:
    """That of the model in service, if it has charts, and then each earlier one that had an alarm."""
    return [_period(state, plan, each) for each in monitoring.drawn(state) if each]


def _period(state: LedgerState, plan: Plan, readings: Mapping[int, Reading]) -> Period:
    by_chart: defaultdict[Key, list[Trace]] = defaultdict(list)
    by_batch: defaultdict[tuple[str, str | None], dict[bool, Trace]] = defaultdict(dict)
    alarm_at = {c.key: c.alarm_at for reading in readings.values() for c in reading.charts}
    for trace in (each for reading in readings.values() for each in reading.traces if each.patients):
        key = trace.kind, trace.endpoint, trace.subgroup
        if trace.subgroup is None or alarm_at[key]:  # dozens of quiet plots would bury the one that matters
            by_chart[key].append(trace)
        if trace.subgroup is None:
            by_batch[trace.batch, trace.endpoint][trace.kind == PAIRED] = trace

    def figures(trace: Trace | None) -> tuple[float | None, float | None]:
        return (trace.observed, trace.expected) if trace else (None, None)

    current = readings is state.watch.readings
    release = next(iter(readings.values())).release
    alarms = monitoring.standing(state, plan) if current else monitoring.alarms_in(readings, plan)
    return Period(
        state.name_of(release),
        current,
        alarms,
        [_plot(monitoring.title(plan, *key), traces, alarm_at[key]) for key, traces in by_chart.items()],
        [
            BatchFigures(state.batches[name], endpoint, *figures(found.get(False)), *figures(found.get(True)))
            for (name, endpoint), found in by_batch.items()
        ],
        list(dict.fromkeys(name for *_, name in alarm_at if name is not None)),
        metric_name(plan.outcome.usual_metric) if isinstance(plan.outcome, GradedTask) else None,
        state.name_of(update.replaced) if (update := state.release(release)) else None,
        tuple(
            f"Alarm of {e.date}: {monitoring.title(plan, e.chart, e.endpoint, e.subgroup)}." for e in alarms
        ),
    )


def _plot(title: str, traces: list[Trace], alarm_at: int | None) -> Plot:
    peaks = [point for each in traces for point in zip(each.patients, each.peaks, strict=True)]
    limits = [point for each in traces for point in zip(each.patients, each.limits, strict=True)]
    y = Axis.from_zero("Evidence (CUSUM)", (value for _, value in (*peaks, *limits)))
    reached = [(alarm_at, next(limit for n, limit in limits if n >= alarm_at))] if alarm_at else []
    ends = [[(each.patients[-1], 0), (each.patients[-1], y.high)] for each in traces[:-1]]
    return Plot(
        title[0].upper() + title[1:],
        Axis.from_zero("Patients, in order of arrival", [peaks[-1][0]], whole=True),
        y,
        [
            Series("Alarm", RELEASED, marks=reached),
            Series("Evidence", MAIN, [[(0, 0), *peaks]]),
            Series("Limit", SECOND, [[(0, limits[0][1]), *limits]]),
            Series("End of a batch", REFERENCE, ends),
        ],
        f"It reached its limit at patient {alarm_at:,}." if alarm_at else "It has not reached its limit.",
        WIDE,
        160,
    )


def page_at(out: str | os.PathLike[str]) -> Path:
    """The page's path, with its folder made. Raises `InputError` for one that it must not or cannot take."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} does not end in .html. Name a web page, such as monitor.html.")
    try:
        if path.exists():
            with path.open("rb") as file:
                if (opening := file.read(600)) and _TITLE not in opening:
                    raise InputError(f"{path} exists and is not the monitor's page. Name another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another file.") from error
    return path


def write_monitor_report(
    out: str | os.PathLike[str],
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    *,
    signing_key: PathLike | None = None,
) -> int | None:
    """Write the page of what `monitor` has recorded.

    If it shows rows that a check may yet read, an entry records that first. Its number is returned.
    """
    path, study, entry = page_at(out), Handler.at(plan, ledger, Sources(), signing_key), None
    while True:
        entry = open_charts(study) or entry
        with study.ledger.peek() as state:
            in_force = study.in_force(state)
            if monitoring.closed(state, in_force):  # another process has charted more meanwhile
                continue
            page = render(
                "monitor.html",
                plan=in_force,
                model=state.name_of(state.in_service),
                alarms=monitoring.standing(state, in_force),
                patients=sum(each.rows for each in state.watch.readings.values()),
                as_of=state.time,
                last_run=last_run(state),
                waiting=state.unmonitored_rows,
                gaps=list(gaps(state, in_force)),
                settings=Monitoring.of(in_force.values),
                undermined=undermined(state, state.in_service),
                recoveries=[*map(str, state.recoveries)],
                shown=periods(state, in_force),
            )
            break
    try:
        replace_durably(path, page.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another file.") from error
    return entry
