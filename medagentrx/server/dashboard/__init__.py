"""Pages for supervisors and auditors. All that they add to the ledger is who opened closed figures."""

from medagentrx.server.dashboard.routes import Dashboard, router

__all__ = ["Dashboard", "router"]
