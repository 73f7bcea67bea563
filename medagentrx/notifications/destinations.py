"""Where notices go, and one attempt to get one there."""

import base64
import hmac
import json
import logging
import re
import secrets
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from medagentrx.addresses import checked_url
from medagentrx.endpoint_spec import is_local
from medagentrx.errors import InputError, missing_extra
from medagentrx.notifications.notices import EVENTS, Notice

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_SECRET = "whsec_"
_SECONDS = 10


class Undelivered(Exception):
    """The notice did not arrive, or may not have. The text never quotes the address."""


class Unreachable(Undelivered):
    """No other notice would arrive there now either."""


@dataclass(frozen=True)
class Destination:
    """An address, with what has yet to reach it."""

    name: str
    kind: Literal["webhook", "apprise"]
    url: str = field(repr=False)
    events: tuple[str, ...]
    link: str | None
    """The study's own address, for the notice to lead to."""
    secret: str | None = field(repr=False)
    """What a webhook is signed with."""
    waiting: tuple[Notice, ...] = ()
    failure: str | None = None
    """Why the last attempt failed, if it did."""
    id: str = ""
    """Random, so that an address which is removed and added again is another."""

    @classmethod
    def new(
        cls, name: str, kind: Literal["webhook", "apprise"], url: str, events: Sequence[str], link: str | None
    ) -> "Destination":
        """Raises `InputError` for one that could never be delivered to."""
        if not _NAME.fullmatch(name):
            raise InputError(f"The name {name!r:.80} is unusable. Give up to 64 letters, digits and `_.-`.")
        if unknown := set(events) - set(EVENTS):
            raise InputError(f"There is no event {min(unknown)!r:.80}. Choose from {', '.join(EVENTS)}.")
        link = link and checked_url(link, "--link").rstrip("/").removesuffix("/dashboard")
        secret = None
        if kind == "webhook":
            checked_url(url, "--webhook")
            _httpx()
            secret = _SECRET + base64.b64encode(secrets.token_bytes(32)).decode()
        else:
            _apprise_at(url)
        return cls(name, kind, url, tuple(events or EVENTS), link, secret, id=secrets.token_hex(16))

    @property
    def shown(self) -> str:
        """Enough of the address to know it by. The rest may hold a password."""
        scheme = self.url.partition(":")[0]
        return f"{scheme}://{urlsplit(self.url).hostname if self.kind == 'webhook' else ''}..."

    def deliver(self, notice: Notice) -> None:
        """Raises `Undelivered` unless the other side said that it has the notice."""
        try:
            (self._post if self.kind == "webhook" else self._mail)(notice)
        except InputError as error:  # an extra that this installation lacks
            raise Unreachable(str(error)) from None

    def _post(self, notice: Notice) -> None:
        """Signed as the Standard Webhooks specification has it, so that its libraries can verify."""
        httpx, now = _httpx(), str(int(time.time()))
        data = {"study": notice.study, "entry": notice.entry, "url": notice.page(self.link)}
        body = json.dumps(
            {"type": notice.event, "timestamp": notice.time, "text": notice.title, "data": data}
        )
        key = base64.b64decode((self.secret or "").removeprefix(_SECRET))
        signature = base64.b64encode(hmac.digest(key, f"{notice.id}.{now}.{body}".encode(), "sha256"))
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{signature.decode()}",
        }
        options = {"verify": ssl.create_default_context(), "trust_env": not is_local(self.url)}
        try:
            # No redirect is followed, since the custodian alone says where a notice goes.
            with httpx.stream(
                "POST", self.url, content=body, headers=headers, timeout=_SECONDS, **options
            ) as reply:
                if not reply.is_success:
                    raise Undelivered(f"It answered with status {reply.status_code}.")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unreachable(f"It did not answer ({type(error).__name__}: {error}).") from None

    def _mail(self, notice: Notice) -> None:
        where = f"It is entry {notice.entry} of the study's ledger, of {notice.time[:10]}." * (
            notice.entry is not None
        )
        lines = f"{notice.title}.", where, notice.page(self.link) or "The study's dashboard has more."
        service = _apprise_at(self.url)
        with _apprise().LogCapture(level=logging.WARNING, fmt="%(message)s") as said:
            if not service.notify(title=notice.title, body="\n".join(filter(None, lines))):
                raise Unreachable(f"Apprise could not send it. {' '.join(said.getvalue().split()):.300}")


def _httpx() -> Any:
    try:
        import httpx
    except ModuleNotFoundError as error:
        raise missing_extra("A webhook", "notify") from error
    return httpx


def _apprise() -> Any:
    try:
        import apprise
    except ModuleNotFoundError as error:
        raise missing_extra("A notice through Apprise", "notify") from error
    return apprise


def _apprise_at(url: str) -> Any:
    service = _apprise().Apprise()
    # With several in one, a failure at any would send the notice to all again.
    if not service.add(url) or len(service) != 1:
        raise InputError(
            "--apprise must be one address that Apprise knows, such as "
            "mailtos://USER:PASSWORD@mail.example.org?from=guard@example.org&to=leads@example.org."
        )
    return service
