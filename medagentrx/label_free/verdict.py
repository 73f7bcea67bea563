"""Check ids, and the verdict that their failures add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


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


TITLES = {
    "PLAN-001": "the plan in force",
    "PLAN-002": "the modification",
    "PLAN-003": "the intended use",
    "PLAN-004": "the number of updates",
    "PLAN-005": "the model's inputs",
    "PLAN-006": "a person's approval",
    "PLAN-007": "a plan that was loosened",
    "MODEL-001": "running the model",
    "MODEL-002": "one score for one patient",
    "DATA-001": "the locked set",
    "DATA-002": "overlap with training data",
    "DATA-003": "the inclusion rule",
    "DATA-004": "the budget of looks",
    "DATA-005": "the balance of features",
    "DATA-006": "the files' digests",
    "PERF-001": "AUROC",
    "PERF-002": "sensitivity or specificity",
    "PERF-003": "calibration",
    "PERF-004": "net benefit",
    "PERF-005": "a subgroup",
    "PERF-006": "the power of the AUROC test",
    "PERF-007": "another metric, or the gate",
    "PERF-008": "a gain that is too large to take on trust",
    "LIFE-001": "drift from the anchor",
    "LIFE-002": "the alpha left",
    "LIFE-003": "reuse of the test set",
    "LIFE-004": "a comparator that was replaced",
    "LIFE-005": "the rows that a check may read",
    "LIFE-006": "an undecided check that was given up",
    "LIFE-007": "the looks' true results were opened",
    "DOC-001": "the model card",
    "DOC-002": "a version that names two models",
}

_OUTSIDE_PLAN = frozenset(
    {
        "PLAN-001",
        "PLAN-002",
        "PLAN-003",
        "PLAN-004",
        "PLAN-005",
        "PLAN-007",
        "MODEL-002",
        "DATA-001",
        "DATA-003",
        "DATA-004",
        "DATA-006",
        "LIFE-002",
        "LIFE-004",
        "LIFE-005",
    }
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
