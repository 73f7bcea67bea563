"""The three errors that the product raises. Each message gives the cause and the fix."""

from ledger_store import LedgerError

__all__ = ["InputError", "LedgerError", "PlanError"]


class InputError(Exception):
    """A table, the model's metadata or an argument is unusable. No look was spent."""


class PlanError(Exception):
    """The change plan is unusable."""


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f'{feature} needs the `{extra}` extra. From a clone of the project: pip install ".[{extra}]"'
    )
