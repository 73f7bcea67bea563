"""The page to which an invitation leads, on which an approver makes a passkey."""

import hashlib
import logging

from fastapi.responses import Response
from webauthn import generate_registration_options, options_to_json, verify_registration_response
from webauthn.helpers import (
    bytes_to_base64url,
    decode_credential_public_key,
    decoded_public_key_to_cryptography,
    structs,
)

from medagentrx.errors import InputError
from medagentrx.plan.passkeys import Passkey
from medagentrx.server.dashboard.sessions import Visitor
from medagentrx.server.dashboard.steps import Form, explaining, step
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.store.invitations import Invitations
from medagentrx.study.acts.enrolments import EnrolmentRequest, require_usable
from medagentrx.study.handling import Handler

_log = logging.getLogger("medagentrx.serve")


def _challenge(secret: str, visitor: Visitor) -> bytes:
    """It holds for this link and this session, and the link works once."""
    return hashlib.sha256(f"medagentrx enrolment\n{secret}\n{visitor.key}".encode()).digest()


@explaining
def offer(study: Handler, secret: str, visitor: Visitor, visible: VisitorView) -> Response:
    """Opening the link uses nothing up, so a mail scanner that follows it does no harm."""
    invitation, plan = Invitations(study.ledger.path).find(secret), visible.view.plans[-1].plan
    with study.ledger.peek() as state:  # now, or the device would keep a passkey that nothing knows
        require_usable(state, invitation)
    options = generate_registration_options(
        rp_id=Passkey(invitation.origin, b"", b"").host,
        rp_name="MedAgentRx",
        user_name=f"{invitation.name} ({plan.id})",  # with a random id, so it replaces no older passkey
        challenge=_challenge(secret, visitor),
        authenticator_selection=structs.AuthenticatorSelectionCriteria(
            resident_key=structs.ResidentKeyRequirement.PREFERRED,
            user_verification=structs.UserVerificationRequirement.REQUIRED,
        ),
    )
    values = {"invitation": invitation, "plan": plan, "secret": secret, "options": options_to_json(options)}
    return step("enrol.html", visitor=visitor, **values)


@explaining
def enrol(study: Handler, secret: str, form: Form, visitor: Visitor, _: VisitorView) -> Response:
    """The origin is the one that the custodian named, whatever the request says of itself."""
    origin = Invitations(study.ledger.path).find(secret).origin
    try:
        raw_id, client, attestation = map(bytes.fromhex, form.get("signature", "").split(" ")[1:])
        made = verify_registration_response(
            credential=structs.RegistrationCredential(
                id=bytes_to_base64url(raw_id),
                raw_id=raw_id,
                response=structs.AuthenticatorAttestationResponse(client, attestation),
            ),
            expected_challenge=_challenge(secret, visitor),
            expected_rp_id=Passkey(origin, b"", b"").host,
            expected_origin=origin,
            require_user_verification=True,
        )
        decoded_public_key_to_cryptography(decode_credential_public_key(made.credential_public_key))
    except Exception as error:  # the library's parsers raise many kinds
        _log.warning("A passkey of %s was refused: %r", visitor.name, error)
        raise InputError(
            f"The passkey was not accepted. Open the link again, at {origin}, on a device that asks for "
            "your fingerprint, your face or a PIN."
        ) from None
    passkey = Passkey(origin, made.credential_id, made.credential_public_key)
    request = EnrolmentRequest(
        secret=secret, credential_id=passkey.credential_id, public_key=passkey.public_key
    )
    done = request.run(study, visitor.caller)
    for message in done.messages:
        _log.warning("%s", message)
    if done.in_force:
        return step(
            "told-so.html", title="Your passkey is ready", said=["You can now sign and decline with it."]
        )
    said = [
        f"It counts once the plan's present approvers have signed revision {done.revision}, which names it.",
        f"Its fingerprint is `{passkey.fingerprint}`. Tell them that, so that they know it is yours.",
    ]
    return step("told-so.html", title="Your passkey waits for approval", said=said)
