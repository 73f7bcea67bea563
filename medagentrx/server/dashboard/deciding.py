"""Signing and declining in the browser. The first step gives the reason, and the second confirms it."""

import logging
from collections.abc import Callable
from typing import TypeAlias

from fastapi.responses import Response
from webauthn import generate_authentication_options, options_to_json
from webauthn.helpers.structs import PublicKeyCredentialDescriptor, UserVerificationRequirement

from medagentrx.errors import InputError
from medagentrx.explanation.changes import changes_between
from medagentrx.plan.loosening import loosenings
from medagentrx.protocol.assertions import challenge_of
from medagentrx.protocol.people import checked_reason, statement
from medagentrx.protocol.plans import plan_of
from medagentrx.server.dashboard.desk import Matter
from medagentrx.server.dashboard.faults import Faults
from medagentrx.server.dashboard.pages import Page
from medagentrx.server.dashboard.replies import HOME, go
from medagentrx.server.dashboard.sessions import Visitor
from medagentrx.server.dashboard.steps import Form, ended_in, explaining, reason_in, step
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.study.acts.checks import ApprovalRequest
from medagentrx.study.acts.declines import DeclineRequest, RevisionDeclineRequest
from medagentrx.study.acts.revisions import PasskeyEndorsementRequest
from medagentrx.study.acts.rollbacks import RollbackRequest
from medagentrx.study.handling import Handler

_log = logging.getLogger("medagentrx.serve")
_OfToken: TypeAlias = Callable[[str], Visitor | None]


def revision_page(visible: VisitorView) -> Page:
    """The looser plan that waits, beside the one in force."""
    old, new = visible.view.plans[-1].plan, visible.view.desk.proposed
    looser, changes = (loosenings(old, plan_of(new)), changes_between(old, plan_of(new))) if new else ((), [])
    return Page("revision.html", {"new": new, "looser": looser, "changes": changes})


class Deciding:
    """Whoever calls these has been admitted. The acts judge every signature, as they do for any caller."""

    def __init__(self, study: Handler, faults: Faults, of_token: _OfToken) -> None:
        self._study, self._faults, self._of_token = study, faults, of_token

    def _require_token(self, visitor: Visitor, form: Form) -> None:
        """A cookie can leak to another port of this host, so without a passkey it is not enough."""
        holder = self._of_token(form.get("token", "").strip())
        if not (visitor.by_provider or (holder and holder.name == visitor.name)):
            raise InputError("That is not the token with which you signed in. Go back, and give it again.")

    @explaining
    def decide(self, form: Form, origin: str | None, visitor: Visitor, visible: VisitorView) -> Response:
        """Ask for confirmation or, once the form has it, record the decision."""
        desk, choice = visible.view.desk, form.get("choice")
        if (matter := desk.matter(form.get("kind", ""), form.get("number"))) is None:
            raise InputError("That is no longer waiting. The overview says what has become of it.")
        if choice not in ("sign", "decline"):
            raise InputError("Choose Sign or Decline.")
        by, reason = visitor.name if desk.by_name else form.get("by", ""), reason_in(form)
        checked_reason(reason, "why you decide so")
        if not (desk.by_name or by in desk.passkeys):
            raise InputError(
                "Choose an approver who has a passkey. The custodian can send a link to make one."
            )
        if choice == "sign" and (why := matter.objections.get(by)):
            raise InputError(why)
        if choice == "sign" and self._faults.known:
            raise InputError("A fault was found in the ledger. Nothing can be signed until a replay passes.")
        if "confirmed" not in form:
            return self._confirmation(visible, matter, choice, by, reason, origin, visitor)
        if desk.by_name:
            self._require_token(visitor, form)
        ends = ended_in(form, matter.ends) if choice == "sign" else None
        self._record(matter, by, reason, form.get("signature") or None, ends, visitor)
        return go(HOME + matter.path)

    def _confirmation(
        self,
        visible: VisitorView,
        matter: Matter,
        choice: str,
        by: str,
        reason: str,
        origin: str | None,
        visitor: Visitor,
    ) -> Response:
        options = None
        if passkey := visible.view.desk.passkeys.get(by):
            if origin not in (None, passkey.origin):
                raise InputError(
                    f"The passkey of {by} works only at {passkey.origin}. Open the dashboard there."
                )
            said = statement(matter.subject, by, reason, "approval" if choice == "sign" else "decline")
            options = options_to_json(
                generate_authentication_options(
                    rp_id=passkey.host,
                    challenge=challenge_of(said),
                    allow_credentials=[PublicKeyCredentialDescriptor(passkey.credential_id)],
                    user_verification=UserVerificationRequirement.REQUIRED,
                )
            )
        values = {"matter": matter, "choice": choice, "by": by, "reason": reason, "options": options}
        return step("confirm-decision.html", visitor=visitor, status=visible.view.status, **values)

    def _record(
        self,
        matter: Matter,
        by: str,
        reason: str,
        signature: str | None,
        ends: list[int] | None,
        visitor: Visitor,
    ) -> None:
        """`ends` is None for a decline."""
        study, caller, number = self._study, visitor.caller, matter.number
        if matter.kind == "check" and ends is None:
            DeclineRequest(by=by, reason=reason, entry=number, signature=signature).run(study, caller)
        elif matter.kind == "check":
            ApprovalRequest(
                by=by, reason=reason, entry=number, signature=signature, end_checks=ends or ()
            ).run(study, caller)
        else:
            act = (
                RevisionDeclineRequest(by=by, reason=reason, revision=number, signature=signature)
                if ends is None
                else PasskeyEndorsementRequest(
                    by=by, reason=reason, revision=number, signature=signature or "", end_checks=ends
                )
            )
            for message in act.run(study, caller).messages:  # they are about the custodian's files
                _log.warning("%s", message)

    @explaining
    def roll_back(self, form: Form, visitor: Visitor, visible: VisitorView) -> Response:
        """The same two steps. The form names the release that it withdraws, so it withdraws no other."""
        desk, serving, reason = visible.view.desk, visible.view.status.in_service, reason_in(form)
        to = next((number for number in desk.way_back if str(number) == form.get("to")), None)
        if form.get("release") != str(serving) or to is None:
            raise InputError("The model in service has changed since you read that page. See the releases.")
        if "confirmed" not in form:
            values = {"release": visible.view.releases[serving - 1], "to": to, "desk": desk, "reason": reason}
            return step("confirm-rollback.html", visitor=visitor, **values)
        self._require_token(visitor, form)
        ends = ended_in(form, desk.open_checks)
        request = RollbackRequest(by=visitor.name, reason=reason, release=serving, to=to, end_checks=ends)
        request.run(self._study, visitor.caller)
        return go(f"{HOME}/releases")
