"""A look and a formal check. Each knows its set, its criteria, its budget and its price."""

from typing import ClassVar

from medagentrx.criteria.suite import Rules, Suite
from medagentrx.plan.model import Plan, SetName
from medagentrx.protocol import budget, rows
from medagentrx.protocol.records import JobName, Request, Reservation
from medagentrx.protocol.state import LedgerState


class Job:
    """What a request asks for. This base is the look, from which the other two differ."""

    name: ClassVar[JobName] = "look"
    """As the ledger stores it, in the request and as the kind of its entry."""
    measures: ClassVar[bool] = True
    releases: ClassVar[bool] = False

    def set_name(self, plan: Plan) -> SetName:
        """The set that it reads."""
        return "locked set"

    def parts(self, state: LedgerState, plan: Plan, request: Request) -> tuple[str, ...]:
        """The fingerprints of the rows that it may read."""
        return rows.for_looks(state, plan)

    def suite(self, rules: Rules) -> Suite:
        """The criteria that it applies."""
        return rules.look

    def evaluations_left(self, state: LedgerState, plan: Plan, request: Request) -> int:
        """How many more the set and the caller's quota allow."""
        return budget.looks_left(state, plan, request.caller, request.quota)

    def alpha(self, state: LedgerState, plan: Plan) -> float:
        """The share of the plan's error rate that it spends."""
        return 0.0

    def level(self, state: LedgerState, plan: Plan, reservation: Reservation) -> float:
        """The one-sided level of its tests."""
        return plan.look_level


class _Preflight(Job):
    name, measures = "preflight", False


class _FormalCheck(Job):
    name, releases = "check", True

    def set_name(self, plan: Plan) -> SetName:
        return "release set" if plan.release_test_set else "locked set"

    def parts(self, state: LedgerState, plan: Plan, request: Request) -> tuple[str, ...]:
        return (rows.for_next_stage if request.continues else rows.for_new_check)(state, plan)

    def suite(self, rules: Rules) -> Suite:
        return rules.check

    def evaluations_left(self, state: LedgerState, plan: Plan, request: Request) -> int:
        left = budget.evaluations_for_checks(state, plan)
        return left if request.quota is None else min(left, request.quota - state.used_by[request.caller])

    def alpha(self, state: LedgerState, plan: Plan) -> float:
        return budget.next_alpha(state, plan)

    def level(self, state: LedgerState, plan: Plan, reservation: Reservation) -> float:
        return budget.reserved_level(state, plan, reservation)


LOOK, PREFLIGHT, FORMAL_CHECK = Job(), _Preflight(), _FormalCheck()
_BY_NAME = {job.name: job for job in (LOOK, PREFLIGHT, FORMAL_CHECK)}


def job_of(request: Request) -> Job:
    """The job that a recorded request names."""
    return _BY_NAME[request.job]
