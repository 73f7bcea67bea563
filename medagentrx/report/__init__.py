"""Pages and cards, built from a ledger alone. They hold exact figures, so they are never for the agent."""

from medagentrx.report.audit import write_audit_report
from medagentrx.report.check import write_check_report
from medagentrx.report.dossier import write_dossier

__all__ = ["write_audit_report", "write_check_report", "write_dossier"]
