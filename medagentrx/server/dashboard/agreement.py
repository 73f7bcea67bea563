"""Which validators and checks agree about one candidate, over every entry that concerns it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from medagentrx.audit.findings import FindingRow
from medagentrx.audit.findings_database import name_apart, rank, storable
from medagentrx.criteria.measurement import Severity
from medagentrx.server.dashboard.visitor_view import VisitorView


@dataclass(frozen=True)
class Opinion:
    """What one validator or check made of a candidate, over all of its entries."""

    validator: str
    severity: Severity
    """The worst that it gave."""
    by_agent: bool
    by_name: bool
    """Only the version links it to the model in question, so it may be about another."""
    entries: tuple[int, ...]
    """Those in which it gave that."""
    summary: str
    """What it said in the last of them."""

    @property
    def blocks(self) -> bool:
        """Whether the guard itself gave a BLOCKER to the very scores in question."""
        return self.severity == Severity.BLOCKER and not (self.by_agent or self.by_name)


def opinions(
    findings: Iterable[FindingRow], by_name: Callable[[FindingRow], bool] = lambda row: False
) -> list[Opinion]:
    """The gravest first. An agent can report under any name, so its word is never pooled with the guard's."""
    given = defaultdict(list)
    for row in findings:
        given[row.validator, row.reported_by == "agent", by_name(row)].append(row)
    found = []
    for (validator, by_agent, named), rows in sorted(given.items()):
        worst = max((row.severity for row in rows), key=rank)
        entries = sorted({row.entry for row in rows if row.severity == worst})
        summary = next(row.summary for row in reversed(rows) if row.severity == worst)
        found.append(Opinion(validator, worst, by_agent, named, tuple(entries), summary))
    return sorted(found, key=lambda each: -rank(each.severity))


def about(visible: VisitorView, entry: int, version: str) -> list[Opinion]:
    """The opinions on the candidate of `entry`. Empty if it has no scores and `version` names several."""
    view = visible.view
    version, scores = storable(version), view.scores.get(entry)
    model = None if scores else view.models.get(entry)  # which then stands for the scores that it lacks
    given = {scores, *(view.scores.get(seq) for seq, other in view.models.items() if other == model)} - {None}
    models = (other for seq, other in view.models.items() if view.scores.get(seq) in given)
    names = {version, *(name_apart(version, each, entry) for each in (scores or model, *given, *models))}

    def by_name(row: FindingRow) -> bool:
        if model:
            return view.models.get(row.entry) != model
        return scores is None or view.scores.get(row.entry) != scores

    own = (each for each in visible.candidates() if each.version == version and each.candidate in names)
    return opinions((row for each in own for row in each.findings), by_name)
