"""Pages and cards, built from a ledger alone. They hold exact figures, so they are never for the agent."""

from medagentrx.report.audit import write_audit_report
from medagentrx.report.check import write_check_report

__all__ = ["write_audit_report", "write_check_report"]
