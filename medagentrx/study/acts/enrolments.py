"""Giving an approver a passkey. That changes the plan's approvers, so it is a revision like any other.

Neither act has a route. Only whoever has the custodian's folder can invite, just as only they can revise.
"""

import copy
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from medagentrx.display import Displayed
from medagentrx.errors import InputError, PlanError
from medagentrx.plan.editing import edited
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import person
from medagentrx.plan.passkeys import Passkey
from medagentrx.protocol import endings, revisions
from medagentrx.protocol.people import checked_name
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Proposal
from medagentrx.protocol.state import LedgerState
from medagentrx.store.invitations import Invitation, Invitations
from medagentrx.study.acts.base import Act
from medagentrx.study.acts.revisions import Revision, record_revision
from medagentrx.study.handling import Caller, Handler

HOURS, _MOST_HOURS = 72, 30 * 24
_HOST_NAME = re.compile(r"([a-z0-9-]+\.)*[a-z][a-z0-9-]*")


@dataclass(frozen=True, kw_only=True)
class Invited(Displayed):
    """A link for one person. It is shown once, and works once."""

    link: str
    expires: str
    messages: tuple[str, ...] = ()
    """What will happen when it is used."""


@dataclass(frozen=True, kw_only=True)
class InvitationRequest(Act[Invited]):
    """Make the link from which `name` makes a passkey. Nothing is written to the ledger yet."""

    name: str
    url: str
    by: str | None = None
    hours: float = HOURS

    def run(self, study: Handler, caller: Caller) -> Invited:
        """Try the revision now, so that the custodian hears of a fault, and not the approver."""
        name, by, (origin, path) = checked_name(self.name), caller.named(self.by), _address(self.url)
        if not (isinstance(self.hours, int | float) and 0 < self.hours <= _MOST_HOURS):
            raise InputError(f"`hours` must be above 0, and at most {_MOST_HOURS}.")
        with study.held() as state:
            tried = _tried(state, Invitation(name, origin, by or "", ""))
            secret, made = Invitations(study.ledger.path).create(name, origin, by or "", self.hours)
            if isinstance(tried, Proposal):
                needed = revisions.signatures_needed(state, plan_of(tried.revision))
                said = [
                    f"The passkey counts once {needed} of the plan's present approvers have signed for it."
                ]
            else:
                said = [f"The passkey counts as soon as it is made, so give the link to {name} alone."]
            if why := _obstacle(state, tried):
                said.append(why)
        return Invited(
            link=f"{origin}{path}/dashboard/enrol/{secret}", expires=made.expires, messages=(*said,)
        )


@dataclass(frozen=True, kw_only=True)
class EnrolmentRequest(Act[Revision]):
    """Use a link: put the passkey in the plan or, if the plan has approvers, propose that to them."""

    secret: str = field(repr=False)
    credential_id: bytes
    public_key: bytes

    def run(self, study: Handler, caller: Caller) -> Revision:
        """A refusal leaves the link good."""
        with study.held() as state:
            invitation = (invitations := Invitations(study.ledger.path)).find(self.secret)
            passkey = Passkey(invitation.origin, self.credential_id, self.public_key)
            record = _revision(state, invitation, passkey, caller.name or "")
            if why := _obstacle(state, record):
                raise InputError(why)
            invitations.use(self.secret)  # first, so that no crash leaves it good for a second passkey
            return record_revision(study, state, record, (), moves_file=True)


def require_usable(state: LedgerState, invitation: Invitation) -> None:
    """Raise `InputError` if a passkey from this invitation would be refused just now."""
    if why := _obstacle(state, _tried(state, invitation)):
        raise InputError(why)


def _tried(state: LedgerState, invitation: Invitation) -> Adoption | Proposal:
    return _revision(state, invitation, Passkey(invitation.origin, b"0", b"0"), "")


def _obstacle(state: LedgerState, record: Adoption | Proposal) -> str | None:
    """Why a link cannot be used just now. Whoever follows one must not end another's work by it."""
    if state.proposal:
        waits = state.proposal.revision.revision
        return f"Revision {waits} of the plan waits for signatures. The link works once that is decided."
    if isinstance(record, Adoption) and (ended := endings.open_checks(state)):
        return (
            f"A new approver changes the plan, which would end {' and '.join(ended.values())}. The link "
            "works once that has been decided."
        )
    return None


def _address(url: str) -> tuple[str, str]:
    """The origin, as a browser writes it, and the path under which the study is served."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except (ValueError, AttributeError, TypeError):
        raise InputError(
            f"{url!r:.80} is not an address. Give one such as https://guard.example.org."
        ) from None
    secure = parts.scheme == "https" or (parts.scheme, host) == ("http", "localhost")
    if not (secure and _HOST_NAME.fullmatch(host)):
        raise InputError(
            "Browsers make passkeys only for a host's name, over TLS. Give the address that approvers open, "
            "such as https://guard.example.org or, on this machine, http://localhost:8750."
        )
    usual = port in (None, {"https": 443, "http": 80}[parts.scheme])
    return f"{parts.scheme}://{host}{'' if usual else f':{port}'}", parts.path.rstrip("/").removesuffix(
        "/dashboard"
    )


def _revision(
    state: LedgerState, invitation: Invitation, passkey: Passkey, account: str
) -> Adoption | Proposal:
    assert state.adoption is not None
    old = plan_of(state.adoption)
    name = next((n for n in old.approvals.approvers if person(n) == person(invitation.name)), invitation.name)
    values: dict[str, Any] = copy.deepcopy(dict(old.values))
    approvals = values.setdefault("approvals", {})
    if not old.approvals.approvers:  # as `init --approver` has it
        approvals |= {"release": 1, "loosening": 1}
    approvals.setdefault("approvers", {})[name] = str(passkey)
    values["plan"]["revision"] = revisions.next_number(state)
    try:
        new = parse_plan(edited(old, values), "The plan with this passkey")
    except (PlanError, IndexError):  # the second is an empty section
        new = old
    if new.values != values:
        raise InputError(
            f"{name!r} cannot be written among the plan's approvers. Give a name of letters, digits and "
            "spaces, and a passkey that nobody else has. Take any empty `approvals` out of the plan."
        )
    reason = f"{name} made the passkey {passkey.fingerprint} from an invitation, signed in as {account}."
    return revisions.revise(state, new, invitation.by, reason)
