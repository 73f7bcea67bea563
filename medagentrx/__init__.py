"""A guard for a locked clinical test set. Start at `Study`. An agent holds a `Guard` or a `RemoteGuard`."""

from typing import TYPE_CHECKING

from medagentrx.errors import InputError, LedgerError, PlanError

if TYPE_CHECKING:
    from medagentrx.api import Study
    from medagentrx.tables.database import Query
else:

    def __getattr__(name: str) -> object:
        # `Study` brings in NumPy, SciPy and Arrow, which the command line and the gate must not wait for.
        if name == "Study":
            from medagentrx.api import Study

            return Study
        if name == "Query":
            from medagentrx.tables.database import Query

            return Query
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["InputError", "LedgerError", "PlanError", "Query", "Study"]
