"""HTTP, with retries where a repeat can do no harm."""

import os
import ssl
import time
import warnings
from collections.abc import Mapping
from itertools import count
from typing import Any, TypeVar

import httpx

from medagentrx.client.parts import FormFiles
from medagentrx.client.replies import FOR_AGENT, NOTICE, Problem
from medagentrx.errors import InputError, LedgerError
from medagentrx.protocol.codec import from_json

T = TypeVar("T")

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FROM_A_PROXY = (502, 503, 504)


def _checked_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and not (parsed.userinfo or parsed.query):
            return parsed
    except (httpx.InvalidURL, TypeError):
        pass
    raise InputError("`url` is not a guard's address. Give the one that `medagentrx serve` printed.")


def _checked_token(token: str | None) -> str:
    token = os.environ.get("MEDAGENTRX_TOKEN") if token is None else token
    if not (isinstance(token, str) and (token := token.strip()) and token.isascii() and token.isprintable()):
        raise InputError(
            "There is no usable token. Pass one from `medagentrx token create`, or set MEDAGENTRX_TOKEN."
        )
    return token


def _is_tls_fault(error: BaseException | None) -> bool:
    """Waiting does not mend a certificate."""
    return error is not None and (
        isinstance(error, ssl.SSLCertVerificationError) or _is_tls_fault(error.__cause__ or error.__context__)
    )


class Connection:
    """One authenticated link to a served guard. It turns replies into types, and faults into errors."""

    def __init__(
        self,
        url: str,
        token: str | None,
        ca_file: str | os.PathLike[str] | None,
        timeout: float,
        patience: float,
    ) -> None:
        self._url, self._patience = _checked_url(url), patience
        headers = {"Authorization": f"Bearer {_checked_token(token)}"}
        try:
            trust = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise InputError(f"Cannot use {ca_file} ({error}). Give certificates in PEM form.") from None
        # No proxy from the environment: the token and the tables go to `url` alone.
        self._http = httpx.Client(
            base_url=self._url,
            headers=headers,
            verify=trust,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            trust_env=False,
        )

    def close(self) -> None:
        """Release the pooled sockets."""
        self._http.close()

    def get(self, kind: type[T], path: str, query: Mapping[str, Any] | None = None, own: Any = None) -> T:
        """Fetch `v1/<path>` as a `kind` or, for an agent, as its `own`. It is harmless, and so retried."""
        request = self._http.build_request("GET", f"v1/{path}", params=query)
        return self._ask(kind, request, repeatable=True, own=own)

    def post(self, kind: type[T], path: str, parts: FormFiles, texts: Mapping[str, str]) -> T:
        """Send a form to `v1/<path>`. It is retried only with a `request_id`, which makes a repeat free."""
        # As files with no name, or a form of texts alone would not go as multipart.
        fields: dict[str, Any] = {name: (None, text) for name, text in texts.items()}
        request = self._http.build_request("POST", f"v1/{path}", files=fields | parts)
        try:
            return self._ask(kind, request, repeatable="request_id" in texts)
        except LedgerError as error:
            if "request_id" not in texts:
                raise
            raise LedgerError(f"{error} The `request_id` was {texts['request_id']!r}.") from error.__cause__

    def _ask(self, kind: type[T], request: httpx.Request, *, repeatable: bool, own: Any = None) -> T:
        """What is not `repeatable` is sent again only if the guard cannot have acted on it."""
        deadline = None
        for attempt in count():
            wait = min(0.1 * 2.0 ** min(attempt, 10), 2.0)
            try:
                response = self._http.send(request)
            except httpx.RequestError as error:
                again = (repeatable or isinstance(error, _NEVER_SENT)) and not _is_tls_fault(error)
                failure: Exception = LedgerError(
                    f"No answer from {self._url} ({error or type(error).__name__}). Check the address and, "
                    "for TLS, `ca_file`. A repeat with the same `request_id` costs no second look."
                )
                failure.__cause__ = error
            else:
                try:
                    if response.status_code == 200:
                        if NOTICE in response.headers:
                            warnings.warn(response.headers[NOTICE], stacklevel=4)
                        return from_json(
                            own if own and FOR_AGENT in response.headers else kind, response.json()
                        )
                    said = from_json(Problem, response.json())
                    failure = (InputError if said.error == "InputError" else LedgerError)(said.message)
                except ValueError:
                    failure = LedgerError(
                        f"{self._url} gave status {response.status_code}, and not a guard's reply. "
                        "Check the address, and that the guard is running."
                    )
                again = response.status_code == 429 or (repeatable and response.status_code in _FROM_A_PROXY)
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait = max(wait, int(asked))
            deadline = deadline or time.monotonic() + self._patience
            if not again or time.monotonic() + wait > deadline:
                break
            time.sleep(wait)
        raise failure
