"""The plan's `deployment_qc`: what the monitor watches after a release, and how readily it alarms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

ENFORCED = "cusum_charts"
"""Older plans hold anything under `deployment_qc`, so the keys that act have a section to themselves."""

ABOVE, BELOW, PAIRED = "above_expected", "below_expected", "worse_than_before"


@dataclass(frozen=True)
class Monitoring:
    """`docs/guides/supervisor/monitor.md` says what each key means."""

    false_alarm_rate: float = 0.1
    tolerance: float = 0.05
    margin: float = 0.0
    watch: tuple[str, ...] = (ABOVE, BELOW, PAIRED)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Monitoring":
        """From a whole checked plan, with the defaults for what it leaves out."""
        stated = dict((values.get("deployment_qc") or {}).get(ENFORCED, {}))
        watched = stated.pop("watch", cls.watch)
        return cls(**stated, watch=tuple(kind for kind in cls.watch if kind in watched))


def not_enforced(values: Mapping[str, Any]) -> dict[str, Any]:
    """What else a whole checked plan has under `deployment_qc`."""
    return {key: item for key, item in (values.get("deployment_qc") or {}).items() if key != ENFORCED}


def notices_of_monitoring(values: Mapping[str, Any]) -> Iterator[str]:
    """Names the keys that nothing acts on."""
    if keys := not_enforced(values):
        named = ", ".join(f"`{key:.64}`" for key in list(keys)[:10]) + ", ..." * (len(keys) > 10)
        yield (
            f"In `deployment_qc`, {named} {'is' if len(keys) == 1 else 'are'} accepted but not enforced. "
            f"`medagentrx monitor` reads only `{ENFORCED}`, whose keys are "
            f"{', '.join(each.name for each in fields(Monitoring))}."
        )
