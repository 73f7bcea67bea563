"""The study as a server keeps it: warm, steady in time, and open only to callers whose token holds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

from ledger_store.entry import read_line
from ledger_store.memory import lines_of
from medagentrx.errors import CustodyError, InputError, PlanError
from medagentrx.models import keep_ready
from medagentrx.plan.model import Plan
from medagentrx.protocol.attestation import STATUS_HOURS
from medagentrx.protocol.records import Record, Request, Result
from medagentrx.protocol.state import LedgerState
from medagentrx.server.pacing import Pace, PacedSuite, rehearse
from medagentrx.store import grading
from medagentrx.store.certification import signed_status
from medagentrx.store.ledger import Ledger
from medagentrx.store.sets import Sources
from medagentrx.study.handling import Handler, Overview


@dataclass(frozen=True)
class Snapshot:
    """The study as it stood when a look or a check took the ledger's lock.

    Nobody else can write while that lock is held, so this is true until that request has its reply.
    """

    overview: Overview
    status_file: bytes
    last_entry: tuple[int, str]
    """Its number and its hash."""


class ServedStudy(Handler):
    """A study whose looks all take the same time."""

    def __init__(self, plan: Plan, ledger: Ledger, sources: Sources) -> None:
        super().__init__(plan, ledger, sources)
        self.pace, self._pad = Pace(), cast(float | None, None)
        self._pace_looks()
        self._confirm: Callable[[], None] | None = None
        self.snapshot: Snapshot | None = None
        ledger.before_append = self._before_append

    def _pace_looks(self) -> None:
        look = self.rules.look
        self.rules = replace(
            self.rules, look=PacedSuite(self.plan, look.criteria, look.label_free, self.pace)
        )

    def hide(self, folders: Iterable[str]) -> None:
        """Keep those folders from every model too, as the study's own is kept."""
        self.ledger.private = (*self.ledger.private, *folders)
        self._run_under(self.plan)
        self._pace_looks()

    def _follow_the_ledger(self) -> None:
        """Take up a plan that was adopted since the last request, as a new start would."""
        with self.ledger.peek() as state:
            adopted = self.in_force(state)
        if adopted is self.plan:
            return
        before = self.plan
        try:
            self._run_under(adopted)
            self._pace_looks()
            self.warm(self._pad)
        except (InputError, PlanError) as error:
            self._run_under(before)  # so that the next request tries again
            self._pace_looks()
            raise CustodyError(
                f"Revision {adopted.revision} of the plan cannot be served. {error}"
            ) from error

    @contextmanager
    def serving(self, confirm: Callable[[], None]) -> Iterator[None]:
        """Work for one caller at a time. `confirm` raises once that caller may no longer ask.

        It is called now, and again before each entry, since the lock and the tables can take long.
        """
        confirm()
        self._follow_the_ledger()
        self.pace.next_caller()
        self._confirm, before = confirm, grading.padding.set(self.pace.grading)
        try:
            yield
        finally:
            grading.padding.reset(before)
            self._confirm = None

    def _before_append(self, record: Record) -> None:
        if isinstance(record, Result):  # a look that is spent is recorded, whatever became of its token
            self.pace.writing(record)
        elif self._confirm:
            self._confirm()

    @contextmanager
    def under_the_lock(self, request: Request, state: LedgerState) -> Iterator[None]:
        """Pad the look, and leave a snapshot from which others can be answered meanwhile.

        Outside the lock, the wait of another request would time the work. For the same reason the snapshot
        stays as it is until the padding has ended.
        """
        self.snapshot = Snapshot(
            self._overview_of(state), signed_status(self.ledger, state, STATUS_HOURS), state.at
        )
        try:
            with self.pace.request(request.caller, request.job == "look"):
                yield
        finally:
            self.snapshot = None

    def state_before_running(self) -> LedgerState | None:
        """Read the entries up to the snapshot again. They are never rewritten, so that needs no lock."""
        if (snapshot := self.snapshot) is None:
            return None
        state, (last, _) = LedgerState(), snapshot.last_entry
        for seq, line in enumerate(lines_of(self.ledger.path, 0, last + 1)):
            entry = read_line(line, seq)
            if seq and entry.fields["prev_hash"] != state.at[1]:
                return None
            state.apply(entry)
        # If the file is not what was verified, the usual reading waits for the lock and names the fault.
        return state if state.at == snapshot.last_entry else None

    def warm(self, pad: float | None = None) -> None:
        """Read and pin the tables now, so that a fault stops the start and the first look is not slower."""
        self._pad = pad
        self.pin()
        if self.plan.model and self.plan.model.current:
            keep_ready()
        with self.ledger.peek() as state:  # a renewed plan's release set is a batch, and is pinned already
            added = self.plan.checked_set.sha256 in state.batches
        if self.sources.release_set is not None and not added:
            self.pin("release set")
        suite, level = self.rules.look, self.plan.look_level
        trial = self.unchanged_model()
        suite.measure(trial, level)  # for what the cohort keeps; the result goes nowhere
        if pad != 0:
            self.pace.allowance, self.pace.recording = rehearse(suite, trial, level)
        if pad is not None:
            self.pace.allowance = pad
