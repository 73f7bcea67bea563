"""What waits for a person's decision, and who can make it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from medagentrx.explanation.figures import listed
from medagentrx.plan.model import Plan
from medagentrx.plan.passkeys import Passkey
from medagentrx.protocol import approvals, declines, endings, revisions, rollbacks
from medagentrx.protocol.holds import Declined
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, asker_of
from medagentrx.protocol.state import LedgerState


@dataclass(frozen=True)
class Matter:
    """A check that has passed, or a looser plan."""

    kind: Literal["check", "revision"]
    number: int
    """The check's entry, or the revision's number."""
    title: str
    asked_by: str | None
    subject: tuple[object, ...]
    """What a passkey signs for it, with the choice, the name and the reason."""
    signed: tuple[str, ...]
    left: int
    """How many more must sign."""
    objections: Mapping[str, str | None]
    """For each of the plan's approvers: why they cannot sign now, if they cannot."""
    ends: Mapping[int, str]
    """The open checks that the next signature would end."""
    first: tuple[str, ...] = ()
    """Those who once declined this very model, and so must sign."""

    @property
    def path(self) -> str:
        """Its page, within the dashboard."""
        return f"/runs/{self.number}" if self.kind == "check" else "/revision"

    @property
    def who_must_sign(self) -> str:
        """A sentence."""
        able = [name for name, why in self.objections.items() if why is None]
        if self.first:
            gone = "" if able or not self.objections else " They cannot, so it can only be declined."
            return f"{listed(self.first)} once declined this very model, and must sign first.{gone}"
        if not self.objections:
            return "Anyone but the asker may sign."
        if len(able) < self.left:
            return "Too few approvers are left who may sign, so it can only be declined."
        if len(able) == self.left:
            return f"{listed(able, len(able))} must sign."
        return f"{self.left} of these must sign: {', '.join(able)}."


@dataclass(frozen=True)
class Desk:
    """A copy of all that deciding needs from the ledger's state."""

    matters: tuple[Matter, ...]
    passkeys: Mapping[str, Passkey]
    """By the approver's name."""
    by_name: bool
    """Whether the plan names no approvers, so that a name is enough."""
    proposed: Adoption | None
    declines: tuple[Declined, ...]
    way_back: Mapping[int, str]
    """The releases that a rollback may go to, nearest first."""
    open_checks: Mapping[int, str]

    @classmethod
    def of(cls, state: LedgerState, plan: Plan) -> "Desk":
        """As things stand in `state`, which may then move on."""
        named = plan.approvals.approvers
        return cls(
            matters=(*_matters(state, plan),),
            passkeys={name: passkey for name, key in named.items() if (passkey := Passkey.of(key))},
            by_name=not named,
            proposed=state.proposal.revision if state.proposal else None,
            declines=state.declines,
            way_back={number: state.name_of(number) for number in rollbacks.way_back(state)},
            open_checks=endings.open_checks(state),
        )

    def matter(self, kind: str, number: object) -> Matter | None:
        """The one of that kind and number, if it still waits."""
        return next(
            (each for each in self.matters if (each.kind, str(each.number)) == (kind, str(number))), None
        )


def _matters(state: LedgerState, plan: Plan) -> Iterator[Matter]:
    named, still_open = plan.approvals.approvers, endings.open_checks(state)
    for held in state.held.values():
        first = approvals.outstanding(state, held)
        left = max(plan.approvals.release - len(held.approvers), len(first), 1)
        yield Matter(
            "check",
            held.entry,
            f"version {held.result.request.model.version}",
            asker_of(held.result.request),
            (*declines.subject_of(state, held.entry, None),),
            held.approvers,
            left,
            {name: approvals.objection(state, held, name) for name in named},
            {entry: what for entry, what in still_open.items() if entry != held.entry and left == 1},
            (*first,),
        )
    if state.proposal:
        new = state.proposal.revision
        left = max(revisions.signatures_needed(state, plan_of(new)) - len(new.approvals), 1)
        yield Matter(
            "revision",
            new.revision,
            f"revision {new.revision} of the plan",
            asker_of(new),
            (*declines.subject_of(state, None, new.revision),),
            tuple(each.by for each in new.approvals),
            left,
            {name: revisions.objection(new, name) for name in named},
            still_open if left == 1 else {},
        )
