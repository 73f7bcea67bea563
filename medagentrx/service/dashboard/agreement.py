"""Which validators and checks agree about one candidate, over every entry that concerns it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from medagentrx.audit.findings import Correlation
from medagentrx.audit.findings_database import rank
from medagentrx.criteria.measurement import Severity


@dataclass(frozen=True)
class Opinion:
    validator: str
    severity: Severity
    """The worst that it gave."""
    by_agent: bool
    entries: tuple[int, ...]
    """Those in which it gave that."""


def opinions(candidates: Iterable[Correlation]) -> list[Opinion]:
    """The gravest first. An agent can report under any name, so its word is never pooled with the guard's."""
    given = defaultdict(list)
    for candidate in candidates:
        for row in candidate.findings:
            given[row.validator, row.reported_by == "agent"].append(row)
    found = []
    for (validator, by_agent), rows in sorted(given.items()):
        worst = max((row.severity for row in rows), key=rank)
        entries = sorted({row.entry for row in rows if row.severity == worst})
        found.append(Opinion(validator, worst, by_agent, tuple(entries)))
    return sorted(found, key=lambda each: -rank(each.severity))


def about(candidates: Iterable[Correlation], version: str, scores: str | None) -> list[Opinion]:
    """Where one version was given to several models, their scores tell them apart."""
    names = (version, f"{version}@{scores[:12]}" if scores else None)
    return opinions(
        each for each in candidates if each.version == version and (scores is None or each.candidate in names)
    )
