"""A passkey's signature, which WebAuthn calls an assertion. To verify one needs no server and no network."""

import hashlib

from medagentrx.plan.passkeys import PREFIX, Passkey


def challenge_of(statement: bytes) -> bytes:
    """What the browser is asked to sign. It is no random number, so that a replay can work it out again."""
    return hashlib.sha256(statement).digest()


def is_assertion(signature: str | None) -> bool:
    """Whether a signature claims to be a passkey's."""
    return (signature or "").startswith(f"{PREFIX} ")


def verifies(passkey: Passkey, statement: bytes, signature: str) -> bool:
    """Whether that passkey signed the statement, on a page of its own origin, with its holder verified.

    `signature` is the word `passkey`, and then in hex the authenticator's data, the client's data and the
    signature itself.
    """
    import webauthn  # most studies have no passkey, and it is slow to load
    from webauthn.helpers import bytes_to_base64url, structs

    try:
        authenticator, client, signed = map(bytes.fromhex, signature.split(" ")[1:])
        webauthn.verify_authentication_response(
            credential=structs.AuthenticationCredential(
                id=bytes_to_base64url(passkey.credential_id),
                raw_id=passkey.credential_id,
                response=structs.AuthenticatorAssertionResponse(client, authenticator, signed),
            ),
            expected_challenge=challenge_of(statement),
            expected_rp_id=passkey.host,
            expected_origin=passkey.origin,
            credential_public_key=passkey.public_key,
            # Synced passkeys keep no count. None is needed: a statement is good for one decision only.
            credential_current_sign_count=0,
            require_user_verification=True,
        )
    except Exception:  # the library's parsers raise many kinds, and each means that nothing is proven
        return False
    return is_assertion(signature)
