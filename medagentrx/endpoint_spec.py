"""Where a language model is served, and how much may be asked of it."""

import ipaddress
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from medagentrx.errors import InputError

KEY_VARIABLE = "MEDAGENTRX_API_KEY"


@dataclass(frozen=True)
class EndpointSpec:
    """An OpenAI-compatible endpoint. `docs/reference/plan-keys.md` says what each field means."""

    url: str
    models: tuple[str, ...] = ()
    max_tokens: int = 512
    max_characters: int = 100_000
    max_calls: int = 8
    concurrency: int = 8
    seconds: float = 120
    remote: bool = False

    def require_allowed(self) -> None:
        """Raise `InputError` unless patients' text may be sent there."""
        if not is_base_url(self.url):
            raise InputError(
                "The endpoint must be an http or https URL with no password or query, such as "
                f"http://127.0.0.1:8080/v1. A key goes in the environment, as {KEY_VARIABLE}."
            )
        # Some machines look up a name such as `llm.localhost` in the DNS, which could answer anything.
        host = urlsplit(self.url).hostname or ""
        if not (self.remote or host == "localhost" or (is_local(self.url) and "localhost" not in host)):
            raise InputError(
                f"{self.url} is not on this machine, and would be sent patients' text. If that is allowed, "
                "say so with `init --allow-remote-endpoint` (`endpoint.remote: true` in a plan)."
            )


def is_base_url(url: object) -> bool:
    """Whether it can be stored and shown, since it has no place for a secret."""
    if not isinstance(url, str) or not url.isprintable() or {*" \\?#"} & {*url}:
        return False
    try:
        parts = urlsplit(url)
        named = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return named and "@" not in parts.netloc


def is_local(url: str) -> bool:
    """Whether the address, however it is spelt, means this machine. No name is looked up."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    if host.rpartition(".")[2] == "localhost":
        return True
    try:
        address = ipaddress.ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
