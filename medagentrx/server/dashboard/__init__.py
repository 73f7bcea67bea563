"""Pages for supervisors, approvers and auditors. An auditor's visit adds nothing to the ledger."""

from medagentrx.server.dashboard.routes import Dashboard, router

__all__ = ["Dashboard", "router"]
