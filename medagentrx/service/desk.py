"""The desk as a server keeps it: warm, steady in time, and clear about whose fault an error is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from medagentrx.books import budget
from medagentrx.books.accounts import Books
from medagentrx.books.records import Pin, Record, Request, Result
from medagentrx.criteria.protocol import Needs
from medagentrx.custody.desk import Caller, Desk
from medagentrx.custody.holdings import Held, Holdings, Role, Sources
from medagentrx.custody.ledger import Ledger, Recorded
from medagentrx.custody.submission import Intake
from medagentrx.errors import InputError
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.references import Inputs
from medagentrx.plan.model import Plan
from medagentrx.service.pacing import Pace, PacedSuite, rehearse


class CustodyError(InputError):
    """A fault in the custodian's own tables. Its message may hold paths and labels, so no agent hears it."""


@contextmanager
def _custodians() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise CustodyError(str(error)) from error


class _Holdings(Holdings):
    def held(self, role: Role, needs: Needs, other_features: bool = False) -> Held:
        with _custodians():
            return super().held(role, needs, other_features)

    def secondary(self, beside: Held, features: bool) -> Held:
        with _custodians():
            return super().secondary(beside, features)

    def baseline(self, books: Books, held: Held) -> Inputs:
        with _custodians():
            return super().baseline(books, held)


class ServedDesk(Desk):
    def __init__(self, plan: Plan, ledger: Ledger, sources: Sources) -> None:
        super().__init__(plan, ledger, sources)
        self.pace, look = Pace(), self.rules.look
        self.rules = replace(self.rules, look=PacedSuite(plan, look.criteria, look.label_free, self.pace))
        self._confirm: Callable[[], None] | None = None
        ledger.before_append = self._before_append

    @contextmanager
    def serving(self, confirm: Callable[[], None]) -> Iterator[None]:
        """Work for one caller at a time. `confirm` raises once that caller may no longer ask.

        It is called now, and again before each entry, since the lock and the tables can take long.
        """
        confirm()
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

    def _fresh_holdings(self) -> Holdings:
        return _Holdings(self.rules, self._sources, self.ledger.stored)

    def _pin_of(self, books: Books, inputs: Inputs, evidence: Evidence) -> Pin | None:
        with _custodians():
            return super()._pin_of(books, inputs, evidence)

    def _handle(self, books: Books, request: Request, intake: Intake) -> Recorded:
        # Inside the ledger's lock, or the wait of another request would time the work.
        with self.pace.request(request.caller):
            return super()._handle(books, request, intake)

    def warm(self, pad: float | None = None) -> None:
        """Read and pin the tables now, so that a fault stops the start and the first look is not slower."""
        self.pin()
        if self._sources.release_set is not None:
            self.pin("release set")
        suite, level = self.rules.look, self.plan.look_level
        held = self._holdings.held("locked set", suite.needs)
        if suite.needs.secondary_holdout:
            self._holdings.secondary(held, False)
        with self.ledger.peek() as books:
            inputs = self._holdings.baseline(books, held)
        trial = self._loader.trial(self._holdings.evidence, replace(inputs, candidate=inputs.previous))
        suite.measure(trial, level)  # for what the cohort keeps; the result goes nowhere
        if pad != 0:
            self.pace.allowance, self.pace.recording = rehearse(suite, trial, level)
        if pad is not None:
            self.pace.allowance = pad

    def looks_left(self, caller: Caller) -> int:
        with self.ledger.peek() as books:
            return budget.looks_left(books, self.in_force(books), caller.name, caller.quota)
