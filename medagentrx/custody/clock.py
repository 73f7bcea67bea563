"""The one reading of the clock that decisions depend on."""

from datetime import UTC, datetime


def today() -> str:
    """The date in UTC, as year-month-day."""
    return datetime.now(UTC).date().isoformat()
