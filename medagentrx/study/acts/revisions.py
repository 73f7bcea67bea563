"""Revising the plan. These acts have no route, since they read the plan's file in the custodian's folder."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ledger_store.head import read_signing_key
from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import Plan
from medagentrx.protocol import budget, endings, revisions, rows
from medagentrx.protocol.people import checked_name, statement
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Endorsement, Proposal
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.clock import today
from medagentrx.store.ledger import PathLike
from medagentrx.store.tidying import rewrite
from medagentrx.study.acts.base import Act
from medagentrx.study.agent_folder import for_agents, refresh
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.plan_file import put_in_place
from medagentrx.study.renewal import renewed


@dataclass(frozen=True, kw_only=True)
class Revision(Displayed):
    """A revision of the plan. It is true once it is in force, and false while it waits for signatures."""

    revision: int
    in_force: bool
    loosened: tuple[str, ...]
    entry: int
    receipt: str = field(compare=False, repr=False)
    messages: tuple[str, ...] = ()
    """What a renewal means for the next check, and which of the agent's files have changed."""

    def __bool__(self) -> bool:
        return self.in_force


@dataclass(frozen=True, kw_only=True)
class AdoptionRequest(Act[Revision]):
    """Put the plan in force or, if it needs signatures, propose it."""

    by: str | None = None
    reason: str | None = None
    end_checks: Collection[int] = ()

    def run(self, study: Handler, caller: Caller) -> Revision:
        """Record the revision, unless it would end an open check that was not named."""
        with study.held() as state:
            return record_revision(study, state, self._record(state, study.plan, caller), self.end_checks)

    def _record(self, state: LedgerState, plan: Plan, caller: Caller) -> Adoption | Proposal:
        if state.proposal and state.proposal.revision.plan_digest == plan.digest:
            raise InputError(
                f"This revision is waiting already, for `medagentrx approve --revision {plan.revision}`."
            )
        # A proposer may not sign. A login need not be their name in the plan, so it cannot stand in.
        by = self.by if revisions.signatures_needed(state, plan) else caller.named(self.by)
        return revisions.revise(state, plan, by, self.reason, caller.name)


@dataclass(frozen=True, kw_only=True)
class RenewalRequest(AdoptionRequest):
    """Revise the plan's file for a check on fresh patients, and adopt it."""

    def run(self, study: Handler, caller: Caller) -> Revision:
        """All that can refuse comes first, then the file, and then the entry."""
        with study.held() as state:
            path, old = Path(study.plan.document.name), study.in_force(state)
            if old is not study.plan and state.adoption:  # the ledger's copy, under the file's name
                old = parse_plan(state.adoption.plan_text.encode(), str(path))
            new = renewed(state, old, today(state.time))
            if study.plan.digest == new.digest:  # an earlier run wrote it, and was cut off or waits
                new = study.plan
            elif study.plan.digest != old.digest:
                raise InputError(
                    f"{path} has edits that are not in force, so nothing was changed. Put them in force with "
                    "`medagentrx plan adopt`, or undo them. Then renew the plan."
                )
            if state.proposal and state.proposal.revision.plan_digest == new.digest:
                rewrite(path, new.source)  # the old file was put back meanwhile, and approvers need this one
                raise InputError(
                    f"This renewal is waiting already, and {path} now holds it. The approvers can run "
                    f"`medagentrx approve --revision {new.revision}`."
                )
            # Even for a proposal: no open check can be finished while the file is not the plan in force.
            endings.require_named("This revision", endings.open_checks(state), self.end_checks)
            record, messages = self._record(state, new, caller), [*_meaning(state, old, new)]
            if isinstance(record, Proposal):
                rewrite(kept := path.with_stem(f"{path.stem}.revision-{old.revision}"), old.source)
                messages.append(
                    f"To go on working until it is signed, put the old plan back from {kept}. Run "
                    "`medagentrx plan renew` again when the approvers are ready."
                )
            rewrite(path, new.source)
            done = record_revision(study, state, record, self.end_checks)
            return replace(done, messages=(*messages, *done.messages))


def _meaning(state: LedgerState, old: Plan, new: Plan) -> Iterator[str]:
    parts = rows.for_new_check(state, new)
    added = sum(state.batches[each].rows for each in parts if each in state.batches)
    also = "the release set and " * any(each not in state.batches for each in parts)
    yield (
        f"The next formal check reads {also}{added:,} added rows that no check has read, at a level of "
        f"{budget.next_level(state, new):.2g}. `medagentrx plan power` says whether they are enough."
    )
    if new.checked_set.sha256 != old.checked_set.sha256 and not new.checks_a_year:
        spent = sum(alpha for _, alpha in state.check_days.values())
        yield (
            f"They bring a new `alpha_total` of {new.alpha_total:g}. The study's earlier checks spent "
            f"{spent:.3g}, and these chances of a false release add up."
        )
    if new.uses_anchor:
        yield (
            "Candidates must still match the study's first model, the anchor."
            if old.uses_anchor
            else "Candidates must now match the study's first model too, so that small losses cannot add up."
        )


@dataclass(frozen=True, kw_only=True)
class EndorsementRequest(Act[Revision]):
    """Sign the looser plan that waits."""

    by: str
    reason: str
    key: PathLike
    revision: int | None = None
    end_checks: Collection[int] = ()

    def run(self, study: Handler, caller: Caller) -> Revision:
        """Sign only if both the number and the file are those of the revision that waits."""
        own, by = read_signing_key(Path(self.key)), checked_name(self.by)
        with study.held() as state:
            proposal = revisions.waiting(state, self.revision)
            # An enrolment is proposed by the server, so its approver has no file of it to name.
            enrols = study.in_force(state) is study.plan and revisions.only_enrols(state, proposal)
            if proposal.revision.plan_digest != study.plan.digest and not enrols:
                raise InputError(
                    "This plan's file is not the revision that waits. Name that file, or propose this one "
                    "with `medagentrx plan adopt`."
                )
            signature = own.sign(statement(revisions.subject_of(state, proposal), by, self.reason))
            record = revisions.endorse(
                state, Endorsement(by, self.reason, today(state.time), signature.hex())
            )
            return record_revision(study, state, record, self.end_checks, moves_file=enrols)


@dataclass(frozen=True, kw_only=True)
class PasskeyEndorsementRequest(Act[Revision]):
    """The same, for an approver who has read the revision in a browser, and signed it there."""

    by: str
    reason: str
    signature: str
    revision: int
    end_checks: Collection[int] = ()

    def run(self, study: Handler, caller: Caller) -> Revision:
        """The signature covers both plans, so the file in the custodian's folder does not matter."""
        with study.held() as state:
            revisions.waiting(state, self.revision)
            said = checked_name(self.by), self.reason, today(state.time), self.signature, caller.name
            record = revisions.endorse(state, Endorsement(*said))
            return record_revision(study, state, record, self.end_checks, moves_file=True)


def record_revision(
    study: Handler,
    state: LedgerState,
    record: Adoption | Proposal,
    end_checks: Collection[int],
    *,
    moves_file: bool = False,
) -> Revision:
    """Write its entry. With `moves_file`, a file that holds the plan which it replaces follows it."""
    new, moved = record.revision if isinstance(record, Proposal) else record, list[str]()
    if new is record:
        endings.require_named("This revision", endings.open_checks(state), end_checks)
        # Before the entry, since a command that is cut off here can be run again.
        if (copy := study.sources.folder / names.AGENT / names.PLAN).exists():
            rewrite(copy, for_agents(plan_of(new)))
        if moves_file and state.adoption:
            moved += put_in_place(study.plan_file, state.adoption, new)
    looser = tuple(map(str, revisions.loosened(state, plan_of(new))))
    recorded = study.ledger.record(record)
    sets = study.store_under(plan_of(new))
    return Revision(
        revision=new.revision,
        in_force=new is record,
        loosened=looser,
        entry=recorded.seq,
        receipt=recorded.receipt,
        messages=(*moved, *refresh(study.sources.folder, sets, state)) if new is record else (),
    )
