"""The monitor's part of the fold over the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from medagentrx.protocol.monitor.charts import Chart, Key
from medagentrx.protocol.records import Reading


@dataclass
class MonitorState:
    """The monitor's charts and alarms, by period. A period is one model's time in service."""

    charts: dict[Key, Chart] = field(default_factory=dict)
    """In the order in which they began."""
    waiting: list[str] = field(default_factory=list)
    """The batches of this period that came with the model's scores, and are not charted yet."""
    missed: int = 0
    """The rows that were still waiting when this period began."""
    arrived: list[str] = field(default_factory=list)
    """All of this period that are not charted yet, with those that lack the model's scores."""
    readings: dict[int, Reading] = field(default_factory=dict)
    """This period's, by entry."""
    earlier: list[dict[int, Reading]] = field(default_factory=list)
    """The same for each earlier period that has any."""
    shown: set[str] = field(default_factory=set)
    """The batches whose charts were drawn while a check could still read them."""
    lost: dict[int, tuple[Reading, ...]] = field(default_factory=dict)
    """Alarms that stand without their charts, by entry: those that an old backup lacked, and those from the
    model's earlier time in service."""
    left_alarmed: dict[int, dict[int, tuple[Reading, ...]]] = field(default_factory=dict)
    """The same for each release that left service under an alarm."""
    ever_charted: set[str] = field(default_factory=set)
    opening: dict[Key, Chart] = field(default_factory=dict)
    """The charts as this period began."""
    undone: dict[int, Reading] = field(default_factory=dict)
    """This period's readings whose batches are charted again with longer follow-up. Their alarms stand."""

    @property
    def charted(self) -> list[str]:
        """The batches on which this period's charts rest."""
        return [batch for reading in self.readings.values() for batch in reading.batches]

    def enter(self, entry: int, reading: Reading) -> None:
        """Take in a reading."""
        self.arrived = [name for name in self.arrived if name not in self.waiting]
        self.readings[entry], self.waiting = reading, []
        self.charts |= {each.key: each for each in reading.charts}
        self.ever_charted.update(reading.batches)

    @property
    def alarmed(self) -> dict[int, tuple[Reading, ...]]:
        """The readings that raised the alarms about the model in service, by entry."""
        readings = self.undone | self.readings
        return {entry: (each,) for entry, each in readings.items() if each.raised} | self.lost

    def rewind(self, batch: str, *, alarms_stand: bool) -> None:
        """Take the charts back to before that batch. It and all later ones then wait to be charted again."""
        every = self.undone | self.readings
        if not alarms_stand:
            since = min((entry for entry, each in every.items() if batch in each.batches), default=inf)
            self.undone = {entry: each for entry, each in self.undone.items() if entry < since}
        since = min((entry for entry, each in self.readings.items() if batch in each.batches), default=inf)
        later = {entry: self.readings.pop(entry) for entry in [*self.readings] if entry >= since}
        self.undone |= later if alarms_stand else {}
        self.arrived[:0] = (name for each in later.values() for name in each.batches)
        self.charts = self.opening | {c.key: c for each in self.readings.values() for c in each.charts}

    def restart(self, missed: int, leaving: int, coming: Sequence[int]) -> None:
        """Another model is in service. It brings back the alarms of its releases, which are `coming`."""
        if alarmed := self.alarmed:
            self.left_alarmed[leaving] = alarmed
        self.earlier += [self.readings] if self.readings else []
        self.charts = {key: chart.restarted() for key, chart in self.charts.items()}
        self.opening, self.undone = dict(self.charts), {}
        self.readings, self.waiting, self.missed, self.arrived = {}, [], missed, []
        self.lost = {entry: kept for n in coming for entry, kept in self.left_alarmed.get(n, {}).items()}
