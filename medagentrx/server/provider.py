"""The hospital's identity provider, which is asked by OpenID Connect's code flow with PKCE."""

import asyncio
import ssl
from dataclasses import dataclass, field
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from httpx2 import HTTPError
from joserfc.errors import JoseError

from medagentrx.addresses import checked_url
from medagentrx.endpoint_spec import is_local
from medagentrx.errors import InputError
from medagentrx.protocol.people import checked_name

_SECONDS = 10
# A reply that lacks a key, or has the wrong shape, comes out of the library as one of the last four.
_FAULTS = (AuthlibBaseError, JoseError, HTTPError, ValueError, KeyError, RuntimeError, AttributeError)


class NotVouchedFor(Exception):
    """The provider did not say who someone is. The text is for the custodian's log."""


@dataclass(frozen=True)
class Attempt:
    """The secrets of one attempt to sign in, which tie the provider's answer to the browser that asked."""

    state: str
    nonce: str
    verifier: str


@dataclass
class Provider:
    """A provider, and what this server is called there."""

    issuer: str
    client_id: str
    secret: str | None = field(default=None, repr=False)
    scopes: tuple[str, ...] = ()
    name_claim: str = "email"
    groups_claim: str = "groups"

    def __post_init__(self) -> None:
        checked_url(self.issuer, "--oidc-issuer")
        self._client: Any = OAuth().register(
            "provider",
            client_id=self.client_id,
            client_secret=self.secret,
            server_metadata_url=f"{self.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(("openid", "email", "profile", *self.scopes))),
                "code_challenge_method": "S256",
                "timeout": _SECONDS,
                "verify": ssl.create_default_context(),  # a hospital's own authority is in the system's store
                "trust_env": not is_local(self.issuer),
            },
        )

    def fault(self) -> str | None:
        """Why the provider cannot be used just now, if it cannot. For the start of a server."""
        try:
            asyncio.run(self._client.fetch_jwk_set())
        except _FAULTS as error:
            return f"{self.issuer} is not usable as a provider ({error!r})."
        return None

    async def address(self, callback: str, attempt: Attempt) -> str:
        """Where to send a browser to sign in."""
        try:
            made = await self._client.create_authorization_url(
                callback, state=attempt.state, nonce=attempt.nonce, code_verifier=attempt.verifier
            )
        except _FAULTS as error:
            raise NotVouchedFor(f"{self.issuer} is not usable as a provider: {error!r}") from error
        return str(made["url"])

    async def vouched(self, callback: str, attempt: Attempt, code: str) -> tuple[str, frozenset[str]]:
        """The name and the groups of whoever came back with that code."""
        try:
            claims = await self._claims(callback, attempt, code)
        except _FAULTS as error:
            raise NotVouchedFor(f"The answer of {self.issuer} was not accepted: {error!r}") from error
        try:
            name = checked_name(claims.get(self.name_claim))
        except InputError:
            raise NotVouchedFor(
                f"{self.issuer} gave no usable `{self.name_claim}`. Set --oidc-name-claim to one of its "
                f"claims that people cannot edit. It gave: {', '.join(sorted(claims))}."
            ) from None
        if self.name_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise NotVouchedFor(f"{self.issuer} says that it has not verified the address {name}.")
        groups = claims.get(self.groups_claim)
        listed = groups if isinstance(groups, list) else [groups]
        return name, frozenset(each for each in listed if isinstance(each, str))

    async def _claims(self, callback: str, attempt: Attempt, code: str) -> dict[str, Any]:
        token = await self._client.fetch_access_token(callback, code=code, code_verifier=attempt.verifier)
        await self._client.fetch_jwk_set(force=True)  # a key that the provider has withdrawn must not count
        claims = await self._client.parse_id_token(token, nonce=attempt.nonce)
        if claims is None:
            raise ValueError("it has no ID token")
        wanted = {self.name_claim, self.groups_claim}
        if wanted <= claims.keys() or "userinfo_endpoint" not in self._client.server_metadata:
            return dict(claims)
        # Some providers keep the ID token small. With `userinfo` there, the library compares the subjects.
        return {**await self._client.userinfo(token={**token, "userinfo": claims}), **claims}
