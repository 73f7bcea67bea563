"""The monitor's part of the fold over the ledger."""

from dataclasses import dataclass, field

from medagentrx.accounting.records import Reading
from medagentrx.control_charts.charts import Chart, Key


@dataclass
class Watch:
    """A period is one model's time in service. Each release and each rollback begins another."""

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
    """This period's readings that an old backup lacked, by the entry of the restoration."""

    @property
    def charted(self) -> list[str]:
        """The batches on which this period's charts rest."""
        return [batch for reading in self.readings.values() for batch in reading.batches]

    def enter(self, entry: int, reading: Reading) -> None:
        """Take in a reading."""
        self.arrived = [name for name in self.arrived if name not in self.waiting]
        self.readings[entry], self.waiting = reading, []
        self.charts |= {each.key: each for each in reading.charts}

    def restart(self, missed: int) -> None:
        """Another model is in service."""
        self.earlier += [self.readings] if self.readings else []
        self.charts = {key: chart.restarted() for key, chart in self.charts.items()}
        self.readings, self.waiting, self.missed, self.arrived = {}, [], missed, []
        self.lost = {}
