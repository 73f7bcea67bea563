"""The page of check ids, from the table that also names them in reports."""

from collections.abc import Iterator

from medagentrx.criteria.label_free.check_ids import CHECK_IDS, Kind
from medagentrx.criteria.label_free.verdict import verdict_of
from tools.reference.markdown import table

_SECTIONS: dict[Kind, tuple[str, str]] = {
    "refusal": ("Refusals", "They are recorded, told in full, and cost nothing."),
    "label-free": (
        "Label-free checks",
        "They never read test labels, so they are told in full. A failure spends the look, and no bits or "
        "alpha. A label-free [validator](../guides/custodian/validators.md) fails "
        "under its own name.",
    ),
    "criterion": (
        "Criteria",
        "They read test labels. What cannot be estimated fails. An id does not say which horizon, class or "
        "label failed: the report does. A validator fails under its own name.",
    ),
    "hold": (
        "Holds",
        "A formal check that has passed is `PENDING` until "
        "[a person approves it](../guides/supervisor/checking.md#approving). "
        "The ids are among its `warnings`.",
    ),
    "warning": ("Warnings", "They go to the ledger and the supervisor, never to an agent."),
}


def blocks() -> Iterator[str]:
    """The page's paragraphs and tables."""
    yield (
        "A verdict is `OUTSIDE_PLAN` if any failed check says so, `FAILED` if any other failed, and "
        "otherwise `ACCEPTED`, unless it is [held](#holds) or [undecided](../tutorial/years.md)."
    )
    for kind, (heading, meaning) in _SECTIONS.items():
        heads = ["Id", "About", "When", "Remedy", "Verdict"]
        heads = heads if kind in ("refusal", "label-free") else heads[:3]
        rows = [
            [check, each.title, each.when, each.remedy, f"`{verdict_of([check])}`"][: len(heads)]
            for check, each in sorted(CHECK_IDS.items())
            if each.kind == kind
        ]
        yield from (f"## {heading}", meaning, table(heads, rows))
