"""The change plan: its schema, a strict loader and the typed result."""
