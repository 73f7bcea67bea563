"""Checks that never read test labels, so that their failures can be told exactly."""
