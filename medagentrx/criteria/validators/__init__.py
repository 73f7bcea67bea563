"""The built-in validators. Each class here that sets `name` is found by the registry."""
