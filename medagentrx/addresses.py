"""Addresses that the custodian gives, to which something private will be sent."""

from urllib.parse import urlsplit

from medagentrx.endpoint_spec import is_local
from medagentrx.errors import InputError


def checked_url(url: str, what: str) -> str:
    """`url`, if nobody on the network could read or change what goes there. It is never quoted."""
    try:
        parts = urlsplit(url)
        named = bool(parts.hostname) and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        named = False
    if not (named and (parts.scheme == "https" or (parts.scheme == "http" and is_local(url)))):
        raise InputError(f"{what} must be an https:// address. Only one on this machine may be http://.")
    return url


def checked_origin(url: str, what: str) -> str:
    """The same for a server's own address, which has no path."""
    parts = urlsplit(checked_url(url, what))
    if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise InputError(f"{what} must have only a host and perhaps a port, as in https://guard.example.org.")
    return f"{parts.scheme}://{parts.netloc}"
