"""The one reading of the clock that decisions depend on."""

from datetime import UTC, datetime, timedelta

SKEW = timedelta(days=1)
"""How far two clocks may differ with neither at fault. It covers a wrong time zone."""


def today(not_before: str = "") -> str:
    """The date in UTC, as year-month-day. Give a ledger's last time, since its time never runs backwards."""
    return max(datetime.now(UTC).date().isoformat(), not_before[:10])


def from_the_future(time: str, entry: int) -> str | None:
    """What is wrong, if that entry's time has yet to come."""
    now = datetime.now(UTC)
    if time <= (now + SKEW).isoformat():
        return None
    return (
        f"entry {entry} is from the future: it is dated {time[:10]}, and this machine's clock says "
        f"{now.date()}. Either this clock is wrong, or the one that wrote the entry was"
    )
