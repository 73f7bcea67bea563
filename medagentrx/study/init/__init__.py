"""`medagentrx init`: from one labelled table to locked sets, a plan, a ledger and the agent's folder."""
