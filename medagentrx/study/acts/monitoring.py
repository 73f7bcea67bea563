"""Watching the model in service, on the patients who have been added."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from medagentrx.display import Displayed
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.model import Plan
from medagentrx.plan.monitoring import PAIRED, Monitoring, notices_of_monitoring
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.monitor.bets import FIRST_GRADES
from medagentrx.protocol.monitor.charts import MOST_SUBGROUP_CHARTS
from medagentrx.protocol.monitor.readings import Alarm
from medagentrx.protocol.standing import undermined
from medagentrx.protocol.state import LedgerState
from medagentrx.store.clock import today
from medagentrx.study.acts.base import (
    OPTIONAL_BY,
    SUPERVISORS,
    Act,
    Route,
)
from medagentrx.study.handling import ANYONE, Caller, Handler


@dataclass(frozen=True, kw_only=True)
class MonitorResult(Displayed):
    """Of the outcomes, it tells only what was priced. `entry` and `receipt` are None if nothing was new."""

    in_service: str
    alarms: tuple[Alarm, ...]
    """All that stand, whether this run raised them or an earlier one."""
    charts: tuple[str, ...]
    patients: int
    """Those charted since the model went into service."""
    new_patients: int
    false_alarm_rate: float
    bits: float
    messages: tuple[str, ...]
    entry: int | None
    receipt: str | None = field(compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class MonitorRequest(Act[MonitorResult]):
    """Chart the patients added since the last run, and give the alarms that stand. A repeat is free."""

    route = Route("monitor", "POST", "monitor", MonitorResult, SUPERVISORS, needs_body=False)

    by: str | None = field(default=None, metadata=OPTIONAL_BY)
    progress: Callable[[int, int], object] = lambda done, total: None

    def run(self, study: Handler, caller: Caller) -> MonitorResult:
        """Read only the ledger's own evidence, under the plan in force. No model is run."""
        by = caller.named(self.by)
        with study.held() as state:
            plan, watch = study.in_force(state), state.watch
            reading = monitoring.read(
                state, plan, study.ledger.stored, (today(state.time), by, caller.name), self.progress
            )
            recorded = study.ledger.record(reading) if reading else None
            settings = Monitoring.of(plan.values)
            kept = (
                each
                for found in watch.readings.values()
                for each in found.charts
                if each.kind in settings.watch
            )
            return MonitorResult(
                in_service=state.name_of(state.in_service),
                alarms=monitoring.standing(state, plan),
                charts=tuple(dict.fromkeys(monitoring.title(plan, *each.key) for each in kept)),
                patients=sum(each.rows for each in watch.readings.values()),
                new_patients=reading.rows if reading else 0,
                false_alarm_rate=settings.false_alarm_rate,
                bits=reading.bits if reading else 0.0,
                messages=(
                    *filter(None, [undermined(state, state.in_service)]),
                    *gaps(state, plan),
                    *notices_of_monitoring(plan.values),
                ),
                entry=recorded.seq if recorded else None,
                receipt=recorded.receipt if recorded else None,
            )


def gaps(state: LedgerState, plan: Plan) -> Iterator[str]:
    """What this period's charts do not cover, so that silence is not taken for good news."""
    watch, serving = state.watch, state.serving
    if not watch.readings:
        yield "No patients are charted for this model yet. Add them with `medagentrx data add`."
    elif isinstance(plan.outcome, GradedTask):
        yield (
            f"This model's first {FIRST_GRADES} charted patients set the grade that is expected of it. A "
            "fall that came before them shows only against the model before, if there was one."
        )
    if watch.missed:
        yield (
            f"{watch.missed:,} patients were added under the model before, and never charted. Run "
            "`medagentrx monitor` after each `data add`."
        )
    if waiting := sum(state.batches[name].rows for name in watch.arrived if not state.in_use(name)):
        yield f"{waiting:,} patients are not charted yet, since their batch waits for outcomes."
    if state.unscored_rows:
        yield (
            f"{state.unscored_rows:,} patients are left out: they lack the scores of the model in service. "
            "If their table holds those, add it again with `--scored-by`."
        )
    traces = (trace for reading in watch.readings.values() for trace in reading.traces)
    if any(not trace.patients for trace in traces if trace.subgroup is None):
        yield (
            "A batch is left out of some chart: nobody in it, or in one of its sites or subgroups, was "
            "followed to the horizon, or had that label. "
            "Add patients only once their outcomes are known."
        )
    if sum(each.subgroup is not None for each in watch.charts.values()) > MOST_SUBGROUP_CHARTS * 0.6:
        yield f"Subgroups have {MOST_SUBGROUP_CHARTS:,} charts at most. Later levels are only in the whole."
    if PAIRED not in Monitoring.of(plan.values).watch or not watch.readings:
        return
    alone = sum(state.batches[name].rows for name in watch.charted if not monitoring.before_on(state, name))
    if serving is None:
        yield "No model came before this one, so there is no chart that compares the two."
    elif alone:
        yield (
            f"{alone:,} patients are not compared with {state.name_of(serving.replaced)}, whose scores did "
            "not come with them. Give those to `data add` as `--before`."
        )


def open_charts(study: Handler, caller: Caller = ANYONE) -> int | None:
    """Record that the charts will be drawn, if they hold rows that a check may yet read. Gives the entry."""
    with study.held() as state:
        needed = monitoring.disclosure(state, study.in_force(state), today(state.time), caller.name)
        return study.ledger.record(needed).seq if needed else None
