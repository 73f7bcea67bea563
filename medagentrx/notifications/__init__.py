"""Telling people that something waits or has happened. The ledger is the source, so nothing is missed."""
