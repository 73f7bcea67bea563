"""Chat requests to one OpenAI-compatible endpoint, through OpenAI's library. Nothing is retried here."""

import os
import ssl
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies

from medagentrx.endpoint_spec import is_local
from medagentrx.errors import InputError, missing_extra

if TYPE_CHECKING:
    import httpx2

_MAX_REPLY_BYTES = 4 << 20
_PROXY_VARIABLES = "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY"
_HEADERS = ("host", "accept", "content-type", "content-length", "connection", "x-stainless-raw-response")
"""The library reads the last back, to know that the reply is not to be parsed."""


class NoReply(Exception):
    """The request got no reply. The text gives the cause and the fix, and quotes nothing that was sent."""


class Response(NamedTuple):
    """Of any status."""

    status: int
    body: bytes
    headers: Mapping[str, str]


class Connection:
    """Threads may share it. It follows no redirect, and reaches this machine through no proxy."""

    def __init__(self, url: str, key: str, seconds: float, extra: str = "prompts") -> None:
        try:
            import openai
        except ImportError:
            raise missing_extra("A call to a language model", extra) from None
        key = key.strip()
        if not (key.isascii() and key.isprintable()):  # the HTTP library's own complaint would print it
            raise InputError("The API key holds a line break or is not ASCII. Copy it again.")
        self._url, self._seconds = url, seconds
        self._key = key or "no-key"  # some local servers want the header, whatever it holds
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key, timeout=seconds, max_retries=0, http_client=self._http()
        )

    def close(self) -> None:
        """Hang up."""
        self._client.close()

    def post(self, request: Mapping[str, Any]) -> Response:
        """Send it once. Raises `NoReply`."""
        import httpx2
        import openai

        late = f"{self._url} did not answer within {self._seconds:g} s. Raise the timeout."
        deadline, body = time.monotonic() + self._seconds, bytearray()
        try:
            with self._client.chat.completions.with_streaming_response.create(
                model=request["model"], messages=(), extra_body=request
            ) as response:
                for chunk in response.iter_bytes():  # the client's timeout starts anew with every byte
                    body += chunk
                    if time.monotonic() > deadline:
                        raise NoReply(late)
                    if len(body) > _MAX_REPLY_BYTES:
                        raise NoReply("The reply is over 4 MiB. Check the endpoint's address.")
        except openai.APIStatusError as error:
            said = error.response.content.replace(self._key.encode(), b"***")
            return Response(error.status_code, said, error.response.headers)
        except NoReply:
            raise
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise NoReply(late) from None
        except Exception as error:  # some are let through, such as a bad host name's or a SOCKS reply's
            cause = " ".join(str(error.__cause__ or error).split())
            raise NoReply(
                f"The request to {self._url} failed ({cause:.300}). {self._remedy(cause)}"
            ) from None
        return Response(response.status_code, bytes(body), response.headers)

    def _own_headers(self, request: "httpx2.Request") -> None:
        """The library adds headers from `OPENAI_*` variables, which are meant for one host only."""
        for name in {*request.headers} - {*_HEADERS}:
            del request.headers[name]
        request.headers["Authorization"] = f"Bearer {self._key}"

    def _http(self) -> "httpx2.Client":
        import httpx2

        try:
            # OpenSSL reads SSL_CERT_FILE here, and a stale one fails only a request that needs a certificate.
            trust = ssl.create_default_context()
        except OSError as error:
            raise NoReply(f"TLS cannot be set up ({error!s:.300}). Check SSLKEYLOGFILE.") from None
        try:
            return httpx2.Client(
                verify=trust,
                follow_redirects=False,
                trust_env=not is_local(self._url),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
                event_hooks={"request": [self._own_headers]},
            )
        except ImportError:
            raise NoReply(
                'The environment names a SOCKS proxy. Run pip install "httpx2[socks]", or see '
                f"{_PROXY_VARIABLES}."
            ) from None
        except (ValueError, OSError, httpx2.InvalidURL):  # its words could hold the proxy's password
            raise NoReply(
                f"The environment's proxy settings are unusable. Check {_PROXY_VARIABLES}: "
                "a proxy is written as http://HOST:PORT."
            ) from None

    def _remedy(self, cause: str) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            named = os.environ.get("SSL_CERT_FILE")
            return "Set SSL_CERT_FILE to a PEM file that holds the server's authority." + (
                f" It is now {named!r}." if named else ""
            )
        proxied = not is_local(self._url) and getproxies().keys() & {urlsplit(self._url).scheme, "all"}
        return "Check the address, and that the server is running." + (
            f" The environment names a proxy: check {_PROXY_VARIABLES} too." if proxied else ""
        )


def remedy_for(status: int, key_variable: str) -> str:
    """What to do about an HTTP status that is no success."""
    if status in (401, 403):
        return f"Set {key_variable}."
    if status == 407:
        return "The proxy wants a password. Put it in HTTP_PROXY, or name this host in NO_PROXY."
    if status < 400:
        return "Redirects are not followed: name the final address."
    if status == 404:
        return "Check the model's name, and that the address ends as the server expects, usually in /v1."
    return "Check the model's name, its context size and the options." if status < 429 else "Try again later."
