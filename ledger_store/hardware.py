"""A key in a PKCS #11 token. Its file holds only its name, as a URI of RFC 7512."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ledger_store.errors import LedgerError
from ledger_store.signer import forget, secret

SCHEME = "pkcs11:"
MODULE, PIN = "MEDAGENTRX_PKCS11_MODULE", "MEDAGENTRX_PKCS11_PIN"

_ED25519 = bytes.fromhex("06032b6570")
"""The curve's object identifier, in DER."""
_PROBE = b"ledger key probe"
_login = threading.Lock()
"""A login holds for a whole process, so its threads take turns."""
_refused: set[tuple[str, str]] = set()
"""A token locks itself after a few wrong PINs, so none is tried twice."""


class TokenKey:
    """It logs in for each signature, so a server outlives a token that is unplugged and put back."""

    def __init__(self, uri: str, *, create: bool = False) -> None:
        named = dict(each.partition("=")[::2] for each in uri.strip().removeprefix(SCHEME).split(";"))
        # A folder may come from someone else. A `module-path` in it would be code of theirs that is run.
        if (
            named.keys() != {"token", "object"}
            or not all(named.values())
            or "?" in uri
            or not uri.startswith(SCHEME)
        ):
            raise LedgerError(
                f"Name a key in a token as {SCHEME}token=LABEL;object=LABEL, with nothing else. The module "
                f"goes in {MODULE}, and the PIN in {PIN}."
            )
        self._token, self._label = unquote(named["token"]), unquote(named["object"])
        with self._session(writes=create) as (pkcs11, session):
            public = {pkcs11.Attribute.CLASS: pkcs11.ObjectClass.PUBLIC_KEY}
            if create and not [*session.get_objects(public | {pkcs11.Attribute.LABEL: self._label})]:
                self._generate(pkcs11, session)
            found = session.get_key(pkcs11.ObjectClass.PUBLIC_KEY, pkcs11.KeyType.EC_EDWARDS, self._label)
            point = bytes(found[pkcs11.Attribute.EC_POINT])
        self._public = Ed25519PublicKey.from_public_bytes(point[-32:])  # bare, or in an octet string
        # The secrets of salts and caches are signatures, so they must come out the same each time.
        if self.sign(_PROBE) != self.sign(_PROBE):
            raise LedgerError(f"The token {self._token} adds chance to its signatures. Use another token.")

    def _generate(self, pkcs11: Any, session: Any) -> None:
        attribute = pkcs11.Attribute
        curve = session.create_domain_parameters(
            pkcs11.KeyType.EC_EDWARDS, {attribute.EC_PARAMS: _ED25519}, local=True
        )
        curve.generate_keypair(
            label=self._label,
            store=True,
            mechanism=pkcs11.Mechanism.EC_EDWARDS_KEY_PAIR_GEN,
            private_template={attribute.SENSITIVE: True, attribute.EXTRACTABLE: False},
        )

    def public_key(self) -> Ed25519PublicKey:
        """The half that verifies."""
        return self._public

    def sign(self, data: bytes) -> bytes:
        """The signature, checked, since a wrong one in a head would stop the ledger."""
        with self._session() as (pkcs11, session):
            key = session.get_key(pkcs11.ObjectClass.PRIVATE_KEY, pkcs11.KeyType.EC_EDWARDS, self._label)
            signature = bytes(key.sign(data, mechanism=pkcs11.Mechanism.EDDSA))
        try:
            self._public.verify(signature, data)
        except InvalidSignature:
            raise LedgerError(
                f"The two halves of {self._label} in the token {self._token} are not one Ed25519 key."
            ) from None
        return signature

    @contextmanager
    def _session(self, *, writes: bool = False) -> Iterator[tuple[Any, Any]]:
        try:
            import pkcs11
        except ImportError:
            raise LedgerError(
                "A key in a token needs the `pkcs11` extra. From a clone of the project: "
                'pip install ".[pkcs11]"'
            ) from None
        if not (module := os.environ.get(MODULE)):
            raise LedgerError(f"The key is in a token. Set {MODULE} to the path of that token's library.")
        pin = secret(PIN, what := f"the PIN of the token {self._token}")
        with _login:
            try:
                if (self._token, pin) in _refused:
                    raise pkcs11.PinIncorrect
                token = pkcs11.lib(module).get_token(token_label=self._token)
                with token.open(rw=writes, user_pin=pin) as session:
                    yield pkcs11, session
            except pkcs11.PinIncorrect:
                _refused.add((self._token, pin))
                forget(what)
                raise LedgerError(f"The token {self._token} refuses that PIN. Check {PIN}.") from None
            except (pkcs11.PKCS11Error, RuntimeError, OSError) as error:
                raise LedgerError(
                    f"The Ed25519 key {self._label} of the token {self._token} cannot be used "
                    f"({type(error).__name__}: {error}). Check both labels, the token and {MODULE}."
                ) from error
