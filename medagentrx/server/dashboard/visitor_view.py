"""The ledger as one visitor may see it. Pages get looks and findings from here, and from nowhere else."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from medagentrx.audit.findings import Correlation
from medagentrx.plan.model import ValidatorSpec
from medagentrx.report.audit import Confirmation
from medagentrx.report.timeline import Moment
from medagentrx.server.dashboard.watch import View


@dataclass(frozen=True)
class VisitorView:
    """A view, less the true results of closed looks unless the visitor has opened them."""

    view: View
    opened_for: frozenset[str] = frozenset()
    """The sets whose looks the visitor has opened."""
    sees_cases: bool = False
    """Whether a report may show them patients' images and texts."""

    @property
    def opened(self) -> bool:
        """Whether there are closed looks, and the visitor has opened them all."""
        return bool(self.view.closed.looks) and self.view.closed.sets <= self.opened_for

    @property
    def closed(self) -> Mapping[int, Moment]:
        """By entry, each look of which only what was told may be shown."""
        return {} if self.opened else self.view.closed.looks

    def _may_see(self, entry: int) -> bool:
        # Findings and reports are read later than the view, so they may hold a look that it has not closed.
        return entry < len(self.view.places) and entry not in self.closed

    def shown(self, moment: Moment) -> Moment:
        """A line of the history as this visitor sees it."""
        if moment.line.kind != "look" or self._may_see(moment.line.entry):
            return moment
        return moment.as_told

    @cached_property
    def moments(self) -> list[Moment]:
        """The whole history."""
        return [self.shown(each) for each in self.view.moments]

    def validators(self) -> list[str]:
        """The validators and check ids under which something was found."""
        return sorted({each.validator for each in self.view.findings.rows() if self._may_see(each.entry)})

    def validator_names(self) -> set[str]:
        """Those too that a plan names, whether or not they have found anything."""
        specs = (each for event in self.view.plans for each in event.plan.criteria)
        return {*self.validators(), *(each.name for each in specs if isinstance(each, ValidatorSpec))}

    def candidates(
        self,
        validators: Iterable[str] | None = None,
        severity: str = "info",
        mode: Literal["and", "or"] = "or",
    ) -> list[Correlation]:
        """As `Findings.correlations`. By default, each candidate that has any finding, with all of them."""
        return self.view.findings.correlations(
            validators, severity, mode, only=lambda row: self._may_see(row.entry)
        )

    def audit(self, audit: Confirmation) -> Confirmation:
        """A replay's result, less its remarks on how near a closed look came to its limit."""
        if audit.replayed is None:
            return audit
        borderline = tuple(filter(self._may_see, audit.replayed.borderline))
        corrections = tuple(
            each for each in audit.replayed.corrections if self._may_see(int(each.split()[1]))
        )
        return replace(
            audit, replayed=replace(audit.replayed, borderline=borderline, corrections=corrections)
        )
