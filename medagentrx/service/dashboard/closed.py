"""Which looks are closed, and all that is shown of one.

A formal check pays for what the agent was told. Whoever picks its candidate by the true results of looks on
the same rows has used what nobody paid for, so a page shows those only to a visitor who has opened them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from medagentrx.accounting import rows
from medagentrx.accounting.records import Record, Result
from medagentrx.accounting.state import LedgerState
from medagentrx.audit.history import Line
from medagentrx.explanation.terms import titled
from medagentrx.plan.model import Plan
from medagentrx.report.timeline import Moment

_ASKED_BETTER = "asked: better than the best so far?"


@dataclass(frozen=True)
class Look:
    """A look that read labels."""

    sets: frozenset[str]
    """The fingerprints of the sets that it read."""
    as_told: Moment


def as_told(moment: Moment, detail: str | None = None) -> Moment:
    """Built from what may be shown, so that a field which is added later stays closed."""
    line = moment.line
    told = Line(
        entry=line.entry,
        time=line.time,
        kind=line.kind,
        caller=line.caller,
        version=line.version,
        told=line.told,
        bits=line.bits,
        looks_left=line.looks_left,
        detail=detail,
    )
    return Moment(told, moment.status, moment.scores, moment.model, first_entry=moment.first_entry)


def look_of(record: Record, moment: Moment) -> Look | None:
    """None for any other entry. A look that failed before it read labels was told all there is."""
    if not isinstance(record, Result) or record.request.job != "look" or record.level is None:
        return None
    sets = frozenset(each.labels for each in record.inputs.sets)
    failed = ", ".join(map(titled, record.told.failed_checks)) or None
    return Look(sets, as_told(moment, _ASKED_BETTER if record.request.ask == "better" else failed))


@dataclass(frozen=True)
class Closed:
    """The looks at rows that a formal check would read."""

    looks: Mapping[int, Moment]
    """By entry, as they were told."""
    sets: frozenset[str]
    """The fingerprints of what they read. An opening holds for these, and not for rows that come later."""


def closed_among(looks: Mapping[int, Look], state: LedgerState, plan: Plan) -> Closed:
    """Those that are closed under `plan`."""
    # A looser plan may not read a set that was checked before, but the next revision could again.
    parts = (*rows.sets_checked(state, plan), *[plan.checked_set.sha256] * (not plan.fresh_rows))
    checked = set().union(*(state.account(each).sets for each in parts))
    # Until a new set is pinned, nothing shows that it shares no rows with those that looks have read.
    unknown = plan.locked_test_set.sha256 not in state.pins
    found = {entry: look for entry, look in looks.items() if unknown or look.sets & checked}
    read = frozenset().union(*(look.sets for look in found.values()))
    return Closed({entry: look.as_told for entry, look in found.items()}, read if unknown else read & checked)
