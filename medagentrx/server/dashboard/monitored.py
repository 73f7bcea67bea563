"""The added patients and the monitor's record of them. Drawing this page charts nothing new."""

from dataclasses import dataclass

from medagentrx.audit.data_changes import DataChange, data_changes
from medagentrx.plan.model import Plan
from medagentrx.plan.monitoring import Monitoring
from medagentrx.protocol import rows
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.records import Addition
from medagentrx.protocol.state import LedgerState
from medagentrx.report.monitor import Period, last_run, periods
from medagentrx.study.acts.monitoring import gaps


@dataclass(frozen=True)
class ListedBatch:
    """Added patients, and who may read them now."""

    addition: Addition
    for_checks: bool
    for_looks: bool
    retracted: bool
    waits: bool
    """For its outcomes."""


@dataclass(frozen=True)
class Monitored:
    """What the ledger says of the model in service."""

    model: str
    alarms: tuple[monitoring.Alarm, ...]
    patients: int
    last_run: str | None
    gaps: tuple[str, ...]
    settings: Monitoring
    periods: list[Period] | None
    """None while the charts hold patients that a check may yet read, and nobody has opened them."""
    batches: tuple[ListedBatch, ...]
    changes: tuple[DataChange, ...]

    @classmethod
    def of(cls, state: LedgerState, plan: Plan) -> "Monitored":
        """As things stand in `state`, which may then move on."""
        checked, looked_at = rows.for_next_stage(state, plan), rows.for_looks(state, plan)
        return cls(
            model=state.name_of(state.in_service),
            alarms=monitoring.standing(state, plan),
            patients=sum(each.rows for each in state.watch.readings.values()),
            last_run=last_run(state),
            gaps=tuple(gaps(state, plan)),
            settings=Monitoring.of(plan.values),
            periods=None if monitoring.closed(state, plan) else periods(state, plan),
            batches=tuple(
                ListedBatch(
                    each,
                    for_checks=name in checked,
                    for_looks=name in looked_at,
                    retracted=name in state.retracted,
                    waits=not state.in_use(name),
                )
                for name, each in state.batches.items()
            ),
            changes=data_changes(state),
        )
