"""Adding new patients to a study."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.protocol.records import Addition
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import status_of
from medagentrx.store.clock import today
from medagentrx.study.acts.base import (
    OPTIONAL_BY,
    SUPERVISORS,
    Act,
    Route,
    part,
)
from medagentrx.study.adding import NewPatients
from medagentrx.study.handling import Caller, Handler
from medagentrx.tables.reader import Encoded, Source


@dataclass(frozen=True, kw_only=True)
class Added(Displayed):
    """A batch of new patients, as it was recorded. The count of events is for supervisors alone."""

    rows: int
    events: int | None
    sealed: bool
    scored_by: tuple[str, ...]
    """The releases whose scores the ledger now has for these rows."""
    messages: tuple[str, ...]
    entry: int
    receipt: str = field(compare=False, repr=False)
    mended: bool = False
    """Whether these patients were there already, so that only their scores or their table changed."""


@dataclass(frozen=True, kw_only=True)
class AdditionRequest(Act[Added]):
    """Add new patients."""

    route = Route("add_data", "POST", "data", Added, SUPERVISORS)

    table: Source = field(
        metadata=part("table", "New patients, with the cohort's columns, in order of arrival.", required=True)
    )
    to: str = field(
        default="release",
        metadata=part("text", "release (the default) seals them; locked lets them answer looks."),
    )
    name: str | None = field(default=None, metadata=part("text", "What people will know the table by."))
    by: str | None = field(default=None, metadata=OPTIONAL_BY)
    scored_by: int | None = field(
        default=None,
        metadata=part("number", "The release that gave their scores, if not the one in service."),
    )
    event_label: str | None = field(
        default=None, metadata=part("text", "The event, in a table that is not coded as the study is.")
    )
    anchor: Source | None = field(default=None, metadata=part("table", "The first model's scores on them."))
    best: Source | None = field(default=None, metadata=part("table", "Those of the best release so far."))
    before: Source | None = field(
        default=None, metadata=part("table", "Those of the model that the one in service replaced.")
    )

    def __post_init__(self) -> None:
        if self.to not in ("release", "locked"):
            raise InputError(f"`to` is {self.to!r:.40}. Choose `release`, which seals the rows, or `locked`.")

    def run(self, study: Handler, caller: Caller) -> Added:
        """Record the batch, and say what the next check will still need."""
        scores = {"anchor": self.anchor, "best": self.best, "before": self.before}
        given = NewPatients(
            table=self.table,
            sealed=self.to == "release",
            scored_by=self.scored_by,
            scores={role: table for role, table in scores.items() if table is not None},
            name=self.name,
            by=caller.named(self.by),
            event_label=self.event_label,
        )
        recorded = study.add(given, caller)
        addition = recorded.record
        assert isinstance(addition, Addition)
        labels = addition.inputs.test_set.labels
        with study.ledger.peek() as state:
            return Added(
                rows=addition.rows,
                events=addition.events,
                sealed=addition.sealed,
                scored_by=tuple(map(state.name_of, state.pins[labels].releases)),
                messages=tuple(_still_needed(study, state, labels)),
                entry=recorded.seq,
                receipt=recorded.receipt,
                mended=labels in state.mended,
            )


def file_name(table: Source) -> str | None:
    """What people will know a table by."""
    source = table.source if isinstance(table, Encoded) else table
    return Path(source).name if isinstance(source, str | os.PathLike) else None


def _still_needed(study: Handler, state: LedgerState, labels: str) -> Iterator[str]:
    plan, now = study.plan, status_of(state, study.plan, today())
    compared = {"previous": state.in_service} | ({"anchor": 0} if plan.uses_anchor else {})
    for role, release in (compared | ({"best": state.best} if plan.against_best else {})).items():
        if state.scores_of(labels, release) or study.holds_model(state, release):
            continue
        if role == "previous":
            yield (
                f"The next check needs the scores of {state.name_of(release)}, now in service, on all of "
                f"these rows. If the table holds just those, add it again with `--scored-by {release}`. If "
                "not, score the rows and pass that as `previous`."
            )
        elif release != state.in_service:
            hint = f" If the table holds those, add it again with `--scored-by {release}`."
            unclaimed = not state.pins[labels].releases
            yield f"The next check needs the scores of {state.name_of(release)} on them, as `{role}`." + (
                hint * unclaimed
            )
    if not (now.checks_remaining or now.checks_a_year or now.undecided_check):
        yield (
            "This plan allows no further check. To check on these patients, revise it: give "
            f"`release_test_set` the `sha256` {labels}, set `release_rows: fresh`, and see that "
            "`max_updates` leaves room."
        )
