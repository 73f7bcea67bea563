"""Accounts whose entries are numbered and kept, with batches, alarms and rollbacks."""

from dataclasses import dataclass, field, replace

from medagentrx.plan.monitoring import ABOVE
from medagentrx.protocol import approvals
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef, Version
from medagentrx.protocol.monitor.charts import Chart
from medagentrx.protocol.records import Addition, Change, Reading
from medagentrx.protocol.rollbacks import roll_back
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import LOCKED, SEALED, TODAY, Books, inputs, measurement
from tests.protocol.test_years import EARLY, SEALING

READY = Version("ids", "outcomes", 10, 10)


@dataclass
class Numbered(LedgerState):
    records: list = field(default_factory=list)

    def enter(self, record):
        self.at = len(self.records), f"hash {len(self.records)}"
        self.records.append(record)
        super().enter(record)


def folded(records):
    state = Numbered()
    for record in records:
        state.enter(record)
    return state


class Journal(Books):
    """Checks read a sealed set. Both sets are pinned, with `v0` in service."""

    def __init__(self, **changes):
        super().__init__(**SEALING | {"max_updates": 9} | changes)
        self.state = folded([self.state.adoption])
        for labels in (LOCKED, SEALED):
            self.pin(inputs(SetRef(labels, version=READY)))

    def enter(self, record):
        """Gives the entry's number."""
        self.state.enter(record)
        return self.state.at[0]

    def on(self, *parts, candidate="new", **more):
        first, *rest = (inputs(part, self.state.current(part), candidate) for part in parts)
        return replace(
            first, added=(*rest,), account=None if parts[0] in (SEALED, LOCKED) else SEALED, **more
        )

    def add(self, name, sealed=True, version=READY, scored=True, **more):
        previous = ScoresRef(f"release {self.state.in_service}", release=self.state.in_service)
        read = Inputs(SetRef(name, version=version), previous if scored else None)
        return self.enter(Addition(read, sealed, TODAY, 10, 1, "", **more))

    def passes(self, scores, *parts, model=None):
        return self.check(1.0, self.on(SEALED, *parts, candidate=ScoresRef(scores, model=model)))

    def approve(self, result, by="Lead"):
        return self.enter(approvals.approve(self.state, self.plan, result.look, by, "Read.", TODAY, None))

    def release(self, scores, *parts, model=None):
        result = self.passes(scores, *parts, model=model)
        if result.verdict == "PENDING":
            self.approve(result)
        return result

    def undecided(self, *parts, read=None, **request):
        begun = self.reserve("check", read or self.on(SEALED, *parts), **request)
        return self.conclude(begun, measurements=(measurement(1, critical=2.0),), stage=EARLY)

    def roll_back(self, to=None, release=None):
        self.enter(done := roll_back(self.state, to, "Lead", "Alarm.", TODAY, None, release))
        return done.to

    def monitor(self, *alarms, bits=0.0, value=1.0):
        """Chart the batches that wait, and raise those charts."""
        charts = tuple(Chart(kind, information=2.0, value=value) for kind in alarms or [ABOVE])
        waiting, raised = (*self.state.watch.waiting,), (*range(len(alarms)),)
        return self.enter(Reading(self.state.in_service, waiting, 10, charts, (), raised, bits, TODAY))

    def retract(self, batch, **more):
        return self.enter(Change("retraction", "Custodian", "Wrong.", TODAY, retracted=batch, **more))

    def update(self, *parts, **more):
        return self.enter(Change("update", "Custodian", "Mended.", TODAY, parts, **more))
