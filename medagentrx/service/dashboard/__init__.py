"""Pages for supervisors and auditors. They read the ledger and never write to it."""

from medagentrx.service.dashboard.routes import Dashboard, router

__all__ = ["Dashboard", "router"]
