"""The check that a forecast is for: its size, its level, and what would stop it. Nothing is simulated."""

from dataclasses import dataclass
from pathlib import Path

from ledger_store.reader import reading
from medagentrx.errors import InputError
from medagentrx.outcomes.task import Task
from medagentrx.plan.model import Plan
from medagentrx.protocol import budget, rows
from medagentrx.protocol.admission import next_check_refusals, update_refusals
from medagentrx.protocol.evidence.roles import fingerprint
from medagentrx.protocol.records import Result
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.clock import today
from medagentrx.store.sets import Sources

_FOR_WANT_OF_ROWS = ("LIFE-005", "PLAN-007")
_NO_NEW_ROWS = "LIFE-005: No patients have come since the last stage. Add some with `medagentrx data add`."


@dataclass(frozen=True)
class Upcoming:
    """The next stage of the check that is undecided or, if there is none, a new check.

    With `imagined_rows` it is a new check on so many fresh ones, whatever the ledger holds.
    """

    plan: Plan
    state: LedgerState
    sources: Sources
    ledger: Path
    imagined_rows: int | None = None

    @property
    def _last_stage(self) -> Result | None:
        """To adopt a draft would end a check that is undecided."""
        state = self.state
        in_force = state.adoption is not None and state.adoption.plan_digest == self.plan.digest
        return state.undecided.result if state.undecided and in_force and not self.imagined_rows else None

    @property
    def earlier(self) -> tuple[int, ...]:
        """The events at each stage that is over."""
        return last.stage.events if (last := self._last_stage) and last.stage else ()

    @property
    def parts(self) -> tuple[str, ...]:
        """The fingerprints of the rows that it reads."""
        return (rows.for_next_stage if self._last_stage else rows.for_new_check)(self.state, self.plan)

    def level(self, further_bits: float = 0.0) -> float:
        """That which all its stages share. It is fixed when a check begins."""
        if (last := self._last_stage) and last.stage:
            return last.stage.overall
        return budget.adjusted(budget.next_level(self.state, self.plan), further_bits)

    @property
    def refused(self) -> str:
        """Why it would not run, even with more patients."""
        refusals = update_refusals if self._last_stage else next_check_refusals
        found = refusals(self.state, self.plan, today())
        return " ".join(str(why) for why in found if why.check not in _FOR_WANT_OF_ROWS)

    @property
    def waiting(self) -> str:
        """Why it would not run until patients are added."""
        if last := self._last_stage:
            return _NO_NEW_ROWS * (self.parts == last.inputs.fingerprints)
        found = () if self.imagined_rows else next_check_refusals(self.state, self.plan, today())
        return " ".join(str(why) for why in found if why.check in _FOR_WANT_OF_ROWS)

    def size(self, task: Task, rate: float) -> tuple[int, int]:
        """Its rows and its events. Those that the ledger has not counted are taken to come at `rate`."""
        if self.imagined_rows:
            return self.imagined_rows, round(self.imagined_rows * rate)
        read = last.inputs.fingerprints if (last := self._last_stage) else ()
        size, events = 0, max(self.earlier, default=0)
        for part in self.parts:
            batch = self.state.batches.get(part)
            size += (count := batch.rows if batch else self._planned_rows(task))
            if part not in read:
                events += batch.events if batch and batch.events is not None else round(count * rate)
        return size, events

    def _planned_rows(self, task: Task) -> int:
        """The size of the set that the plan pins for checks, which a file beside it may no longer be."""
        pinned, source = self.plan.checked_set.sha256, self.sources.release_set
        if source is None and pinned in self.state.pins:
            if version := self.state.pins[pinned].version:
                return version.used
            with reading(self.ledger) as reader:
                return reader.evidence(pinned).count(b"\n")
        if source is None and not (source := self.sources.folder / names.RELEASE).exists():
            raise InputError(
                "The forecast needs the release set's size. Give it as `rows`, or its table as `release_set`."
            )
        table = self.plan.schema.open(source, "release set")
        if task.outcome_columns[0] in table and fingerprint(table, task, [pinned]) != pinned:
            raise table.complain(
                "is not the one that the plan pins (DATA-001). Give that as `release_set`, or its size as "
                "`rows`."
            )
        return table.rows
