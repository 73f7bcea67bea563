"""The verdict that failed checks add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from medagentrx.criteria.label_free.check_ids import CHECK_IDS


class Verdict(StrEnum):
    """How a request came out."""

    ACCEPTED = "ACCEPTED"
    FAILED = "FAILED"
    OUTSIDE_PLAN = "OUTSIDE_PLAN"
    PENDING = "PENDING"
    """A formal check has passed, and releases nothing until a person approves it."""
    UNDECIDED = "UNDECIDED"
    """A formal check has too few events to tell, and may go on with new patients."""


@dataclass(frozen=True)
class Reason:
    """A check that failed or warned, with the cause and the remedy."""

    check: str
    message: str

    def __str__(self) -> str:
        return f"{self.check}: {self.message}"


TITLES = {check: each.title for check, each in CHECK_IDS.items()}

# A training row outside the inclusion rule spends the look, but that model is not one that the plan covers.
_OUTSIDE_PLAN = frozenset(
    {"DATA-003", *(check for check, each in CHECK_IDS.items() if each.kind == "refusal")}
)


def verdict_of(failed_checks: Iterable[str]) -> Verdict:
    """What those failures add up to."""
    failed = set(failed_checks)
    if failed & _OUTSIDE_PLAN:
        return Verdict.OUTSIDE_PLAN
    return Verdict.FAILED if failed else Verdict.ACCEPTED


def ids_of(reasons: Iterable[Reason]) -> tuple[str, ...]:
    """Their check ids, sorted, each once."""
    return tuple(sorted({reason.check for reason in reasons}))


def titled(check: str) -> str:
    """A check id with what it is about."""
    return f"{check} ({TITLES[check]})" if check in TITLES else check
