"""The three errors that the product raises. Each message gives the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from ledger_store import LedgerError

__all__ = ["InputError", "LedgerError", "PlanError"]


class InputError(Exception):
    """A table, the model's metadata or an argument is unusable. No look was spent."""


class CustodyError(InputError):
    """A fault in the custodian's own tables. It may quote paths and labels, so no served agent hears it."""


@contextmanager
def custodians_fault() -> Iterator[None]:
    """Bad input inside this is a `CustodyError`."""
    try:
        yield
    except InputError as error:
        raise CustodyError(str(error)) from error


class PlanError(Exception):
    """The change plan is unusable."""


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f'{feature} needs the `{extra}` extra. From a clone of the project: pip install ".[{extra}]"'
    )
