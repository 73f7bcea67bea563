"""A served guard, used as `Guard` is. It needs the `client` extra."""

from medagentrx.errors import missing_extra

try:
    from medagentrx.client.remote import RemoteGuard
except ModuleNotFoundError as error:
    raise missing_extra("Talking to a served guard", "client") from error

__all__ = ["RemoteGuard"]
