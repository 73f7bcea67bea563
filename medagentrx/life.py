"""What happens between formal checks: new patients, a revised plan, a rollback. See `docs/years.md`."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ledger_store.head import read_signing_key
from medagentrx.errors import InputError
from medagentrx.protocol import endings, revisions
from medagentrx.protocol.people import checked_name, statement
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Addition, Adoption, Endorsement, Proposal, Rollback
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import status_of
from medagentrx.store import names, recovery
from medagentrx.store.clock import today
from medagentrx.store.ledger import PathLike, Recorded
from medagentrx.store.login import login
from medagentrx.store.recovery import Recovered
from medagentrx.store.sets import Sources
from medagentrx.study.adding import NewPatients
from medagentrx.study.handling import ANYONE, Caller, Handler, Withdrawing
from medagentrx.tables.reader import Encoded, Source

__all__ = [
    "Added",
    "Recovered",
    "Revision",
    "RolledBack",
    "add_data",
    "adopt_plan",
    "approve_plan",
    "recover",
    "roll_back",
]


@dataclass(frozen=True)
class Added:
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


@dataclass(frozen=True)
class RolledBack:
    """The model that is in service now, and the one that was withdrawn."""

    release: int
    in_service: str
    withdrawn: str
    entry: int
    receipt: str = field(compare=False, repr=False)


@dataclass(frozen=True)
class Revision:
    """A revision of the plan. It is true once it is in force, and false while it waits for signatures."""

    revision: int
    in_force: bool
    loosened: tuple[str, ...]
    entry: int
    receipt: str = field(compare=False, repr=False)

    def __bool__(self) -> bool:
        return self.in_force


def is_sealed(to: object) -> bool:
    """Whether `to` names the rows for formal checks. Raises `InputError` if it names none."""
    if to not in ("release", "locked"):
        raise InputError(f"`to` is {to!r:.40}. Choose `release`, which seals the rows, or `locked`.")
    return to == "release"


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


def run_addition(study: Handler, given: NewPatients, caller: Caller = ANYONE) -> Added:
    """New patients on an open study, for `add_data` and for the server."""
    recorded = study.add(given, caller)
    addition = recorded.record
    assert isinstance(addition, Addition)
    with study.ledger.peek() as state:
        labels = addition.inputs.test_set.labels
        said = tuple(_still_needed(study, state, labels))
        scored_by = tuple(map(state.name_of, state.pins[labels].releases))
        mended = labels in state.mended
    return Added(
        addition.rows,
        addition.events,
        addition.sealed,
        scored_by,
        said,
        recorded.seq,
        recorded.receipt,
        mended,
    )


def add_data(
    table: Source,
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    *,
    to: str = "release",
    by: str | None = None,
    scored_by: int | None = None,
    anchor: Source | None = None,
    best: Source | None = None,
    before: Source | None = None,
    previous: Source | None = None,
    test_set: Source | None = None,
    release_set: Source | None = None,
    secondary_holdout: Source | None = None,
    signing_key: PathLike | None = None,
    event_label: str | None = None,
) -> Added:
    """Add new patients, with the cohort's columns and in their order of arrival.

    The guard scores them itself with the models that it holds. Otherwise the table's scores count as those
    of the model in service. After a release or a rollback, say so once with `scored_by`, a release's number.
    `anchor`, `best` and `before` are tables of the scores of the first model, the best so far, and the one
    that the model in service replaced. The same patients may be given again, to mend any of these.
    `previous` and the sets are the custodian's usual tables, if they do not lie beside the plan.
    `event_label` names the event in a table that is not coded as the study is.
    """
    scores = {
        role: each
        for role, each in {"anchor": anchor, "best": best, "before": before}.items()
        if each is not None
    }
    who = login() if by is None else checked_name(by)
    given = NewPatients(table, is_sealed(to), scored_by, scores, file_name(table), who, event_label)
    sources = Sources(previous, test_set, None, release_set, secondary_holdout)
    return run_addition(Handler.at(plan, ledger, sources, signing_key), given)


def run_rollback(study: Handler, asked: Withdrawing, caller: Caller = ANYONE) -> RolledBack:
    """A rollback on an open study, for `roll_back` and for the server."""
    recorded = study.roll_back(asked, caller)
    done = recorded.record
    assert isinstance(done, Rollback)
    with study.ledger.peek() as state:
        return RolledBack(
            done.to, state.name_of(done.to), state.name_of(done.withdrawn), recorded.seq, recorded.receipt
        )


def roll_back(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    *,
    by: str,
    reason: str,
    release: int | None = None,
    to: int | None = None,
    end_checks: Collection[int] = (),
    signing_key: PathLike | None = None,
) -> RolledBack:
    """Withdraw the model in service, for the one that it replaced or the earlier release `to`.

    The first model is 0. `release` is the number of the one to withdraw, and a second rollback in a row
    needs it. A rollback ends every open check, so it stops first, unless `end_checks` holds their entries.
    """
    asked = Withdrawing(by, reason, release, to, end_checks)
    return run_rollback(Handler.at(plan, ledger, Sources(), signing_key), asked)


def _revision(before: Adoption | None, recorded: Recorded) -> Revision:
    record = recorded.record
    new = record.revision if isinstance(record, Proposal) else record
    assert isinstance(new, Adoption)
    looser = revisions.loosened(LedgerState(adoption=before), plan_of(new))
    return Revision(new.revision, new is record, tuple(map(str, looser)), recorded.seq, recorded.receipt)


def adopt_plan(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    *,
    by: str | None = None,
    reason: str | None = None,
    end_checks: Collection[int] = (),
    signing_key: PathLike | None = None,
) -> Revision:
    """Put a revised plan in force. A looser one waits for `approve_plan`, if the old has `approvals`.

    A revision ends every open check, so it stops first, unless `end_checks` holds their entries.
    """
    study = Handler.at(plan, ledger, Sources(), signing_key)
    with study.ledger.peek() as state:
        before = state.adoption
    return _revision(before, study.adopt(by=by, reason=reason, end_checks=end_checks))


def approve_plan(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    *,
    by: str,
    reason: str,
    key: PathLike,
    revision: int | None = None,
    end_checks: Collection[int] = (),
    signing_key: PathLike | None = None,
) -> Revision:
    """Sign the looser plan that waits. Name it by its `revision`, which must be given, and by its file."""
    study, own, by = (
        Handler.at(plan, ledger, Sources(), signing_key),
        read_signing_key(Path(key)),
        checked_name(by),
    )
    with study.held() as state:
        if state.proposal is None:
            raise InputError("No revision of the plan is waiting for approval.")
        if revision != (waits := state.proposal.revision.revision):
            raise InputError(
                f"Revision {waits} is the one that waits, so nothing was signed. If it is the one that you "
                f"read, name it: `--revision {waits}` (`revision` in Python)."
            )
        if state.proposal.revision.plan_digest != study.plan.digest:
            raise InputError(
                f"{plan} is not the revision that waits. Name that file, or propose this one with "
                "`medagentrx plan adopt`."
            )
        before, signature = (
            state.adoption,
            own.sign(statement(revisions.subject_of(state, state.proposal), by, reason)),
        )
        signed = revisions.endorse(state, Endorsement(by, reason, today(state.time), signature.hex()))
        if isinstance(signed, Adoption):
            endings.require_named("This revision", endings.open_checks(state), end_checks)
        recorded = study.ledger.record(signed)
    return _revision(before, recorded)


def recover(
    ledger: PathLike = names.LEDGER,
    *,
    by: str,
    reason: str,
    cut_at: int | None = None,
    signing_key: PathLike | None = None,
) -> Recovered:
    """Go on from an old backup. Lost looks, checks and bits stay spent, and rollbacks and alarms stand.

    Run it as the account that last wrote to the ledger, since that account remembers what was lost.
    `cut_at` first sets aside the entries from that one on, where an older program wrote it.
    """
    return recovery.recover(ledger, by, reason, cut_at, signing_key)
