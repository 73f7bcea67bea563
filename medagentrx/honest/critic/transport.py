"""One POST to the critic's endpoint.

OpenAI's own client is not used: it adds headers from `OPENAI_*` variables to a request for any host, and
has no option that stops it.
"""

import ipaddress
import os
import socket
import ssl
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import getproxies

from medagentrx.errors import missing_extra
from medagentrx.honest.critic.review import CriticError, one_line

if TYPE_CHECKING:
    import httpx

_MAX_REPLY_BYTES = 4 << 20
_PROXY_VARIABLES = "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY"


def post(endpoint: str, body: bytes, key: str, timeout: float) -> tuple[int, bytes]:
    """Send a chat request once, and give the reply's status and body. No reply is a `CriticError`."""
    try:
        import httpx
    except ImportError:
        raise missing_extra("The critic", "critic") from None

    url = f"{endpoint.rstrip('/')}/chat/completions"
    json = "application/json"
    headers = {"Authorization": f"Bearer {key}", "Content-Type": json, "Accept": json}
    late = f"{endpoint} did not answer within {timeout:g} s. Raise the timeout."
    with _client(endpoint, timeout) as client:
        deadline, reply = time.monotonic() + timeout, bytearray()
        try:
            with client.stream("POST", url, content=body, headers=headers) as response:
                for chunk in response.iter_bytes():  # the client's timeout starts anew with every byte
                    reply += chunk
                    if time.monotonic() > deadline:
                        raise CriticError(late)
                    if len(reply) > _MAX_REPLY_BYTES:
                        raise CriticError("The reply is over 4 MiB. Check the endpoint's address.")
        except CriticError:
            raise
        except httpx.TimeoutException:
            raise CriticError(late) from None
        except Exception as error:  # httpx lets some through, such as a bad host name's or a SOCKS reply's
            raise CriticError(
                f"The request to {endpoint} failed ({one_line(error)}). {_remedy(endpoint, error)}"
            ) from error
    return response.status_code, bytes(reply)


def _client(endpoint: str, timeout: float) -> "httpx.Client":
    import httpx

    try:
        # OpenSSL reads SSL_CERT_FILE here, and a stale one fails only a request that needs a certificate.
        trust = ssl.create_default_context()
    except OSError as error:
        raise CriticError(f"TLS cannot be set up ({one_line(error)}). Check SSLKEYLOGFILE.") from None
    try:
        return httpx.Client(
            verify=trust, timeout=timeout, follow_redirects=False, trust_env=not _is_local(endpoint)
        )
    except ImportError:
        raise CriticError(
            f'The environment names a SOCKS proxy. Run pip install "httpx[socks]", or see {_PROXY_VARIABLES}.'
        ) from None
    except (ValueError, OSError, httpx.InvalidURL):  # its words could hold the proxy's password
        raise CriticError(
            f"The environment's proxy settings are unusable. Check {_PROXY_VARIABLES}: "
            "a proxy is written as http://HOST:PORT."
        ) from None


def _is_local(endpoint: str) -> bool:
    """Whether the address, however it is spelt, means this machine. No name is looked up."""
    host = (urlsplit(endpoint).hostname or "").removesuffix(".")
    if host.rpartition(".")[2] == "localhost":
        return True
    try:
        address = ipaddress.ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _remedy(endpoint: str, error: Exception) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        named = os.environ.get("SSL_CERT_FILE")
        return "Set SSL_CERT_FILE to a PEM file that holds the server's authority." + (
            f" It is now {named!r}." if named else ""
        )
    proxied = not _is_local(endpoint) and getproxies().keys() & {urlsplit(endpoint).scheme, "all"}
    return "Check the address, and that the server is running." + (
        f" The environment names a proxy: check {_PROXY_VARIABLES} too." if proxied else ""
    )
