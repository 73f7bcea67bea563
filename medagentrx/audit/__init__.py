"""The auditor's side: replaying a ledger, exporting it, and asking what its validators found."""
