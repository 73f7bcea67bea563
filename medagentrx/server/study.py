"""The study as a server keeps it: warm, steady in time, and open only to callers whose token holds."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import cast

from medagentrx.audit.history import state_of
from medagentrx.errors import CustodyError, InputError, PlanError
from medagentrx.models import keep_ready
from medagentrx.plan.model import Plan
from medagentrx.protocol import approvals, budget
from medagentrx.protocol.records import Record, Request, Result
from medagentrx.protocol.status import Status
from medagentrx.replies import Waiting
from medagentrx.server.pacing import Pace, PacedSuite, rehearse
from medagentrx.store.ledger import Ledger
from medagentrx.store.sets import Sources
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.init.protections import protections_in


@dataclass(frozen=True)
class FullStatus(Status):
    """With the protections that the plan lacks, and a revision that adds them."""

    lacking: tuple[str, ...] = ()
    protective_revision: str | None = None


class ServedStudy(Handler):
    """A study whose looks all take the same time."""

    def __init__(self, plan: Plan, ledger: Ledger, sources: Sources) -> None:
        super().__init__(plan, ledger, sources)
        self.pace, self._pad = Pace(), cast(float | None, None)
        self._pace_looks()
        self._confirm: Callable[[], None] | None = None
        ledger.before_append = self._before_append

    def _pace_looks(self) -> None:
        look = self.rules.look
        self.rules = replace(
            self.rules, look=PacedSuite(self.plan, look.criteria, look.label_free, self.pace)
        )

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
        self._confirm = confirm
        try:
            yield
        finally:
            self._confirm = None

    def _before_append(self, record: Record) -> None:
        if isinstance(record, Result):  # a look that is spent is recorded, whatever became of its token
            self.pace.writing(record)
        elif self._confirm:
            self._confirm()

    def under_the_lock(self, request: Request) -> AbstractContextManager[object]:
        """Pad the look. Outside the lock, the wait of another request would time the work."""
        return self.pace.request(request.caller)

    def warm(self, pad: float | None = None) -> None:
        """Read and pin the tables now, so that a fault stops the start and the first look is not slower."""
        self._pad = pad
        self.pin()
        if self.plan.model and self.plan.model.current:
            keep_ready()
        if self.sources.release_set is not None:
            self.pin("release set")
        suite, level = self.rules.look, self.plan.look_level
        trial = self.unchanged_model()
        suite.measure(trial, level)  # for what the cohort keeps; the result goes nowhere
        if pad != 0:
            self.pace.allowance, self.pace.recording = rehearse(suite, trial, level)
        if pad is not None:
            self.pace.allowance = pad

    def looks_left(self, caller: Caller) -> int:
        """The looks that this caller may still take, under both the plan's budget and its own quota."""
        with self.ledger.peek() as state:
            return budget.looks_left(state, self.in_force(state), caller.name, caller.quota)

    def full_status(self) -> FullStatus:
        """What `medagentrx status --json` prints."""
        now, path = self.status(), self.ledger.path
        found = protections_in(path, state_of(path), self.sources.folder or path.parent)
        return FullStatus(**vars(now), lacking=found.lacking, protective_revision=found.revision)

    def waiting(self) -> list[Waiting]:
        """The held checks, with what an approver signs."""
        with self.ledger.peek() as state:
            return [
                Waiting(
                    each.entry,
                    each.result.request.model.version,
                    (*approvals.subject_of(state, each.result),),
                )
                for each in state.held.values()
            ]

    def require_another(self, entry: int | None, caller: Caller) -> None:
        """Where no key vouches for a name, the token that asked for a check must not approve it."""
        with self.ledger.peek() as state:
            held = next((each for each in state.held.values() if each.entry == entry), None)
        if held is None:  # the approval itself says why, or is a retry
            return
        asked = filter(None, (held.result.request, held.result.resumed_by, *held.askers))
        if not self.plan.approvals.approvers and caller.name in (each.caller for each in asked):
            raise InputError("This token asked for the check, so cannot approve it. Use the approver's own.")
