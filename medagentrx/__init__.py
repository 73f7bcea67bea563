"""A guard for a locked clinical test set. Start at `medagentrx.guard` and `medagentrx.release`."""

from medagentrx.errors import InputError, LedgerError, PlanError

__all__ = ["InputError", "LedgerError", "PlanError"]
