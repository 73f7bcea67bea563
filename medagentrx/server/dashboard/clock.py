"""The time, as the pages give it."""

from datetime import UTC, datetime


def now() -> str:
    """To the second, with its zone."""
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
