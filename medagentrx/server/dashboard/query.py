"""The findings page's question: which candidates do these validators flag?"""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from medagentrx.audit.findings import Correlation, misspelt
from medagentrx.criteria.measurement import Severity
from medagentrx.server.dashboard.visitor_view import VisitorView


@dataclass(frozen=True)
class Query:
    """The parameters are those of `/v1/findings/correlations`, and a part of a candidate's name."""

    validators: tuple[str, ...]
    severity: str
    mode: str
    candidate: str

    @classmethod
    def of(cls, asked: QueryParams) -> "Query":
        """With no parameters: whatever any validator graded MEDIUM or worse."""
        return cls(
            tuple(dict.fromkeys(filter(None, asked.getlist("validator")))),
            asked.get("severity", "medium").lower(),
            asked.get("mode", "or"),
            asked.get("candidate", "").strip(),
        )

    def complaint(self, visible: VisitorView) -> str | None:
        """What is wrong with the question. A slip of the pen must not read as a clean result."""
        if self.severity.upper() not in list(Severity):
            return f"`severity` must be one of: {', '.join(Severity).lower()}."
        if self.mode not in ("and", "or"):
            return "`mode` must be `and` or `or`."
        version = re.split("[@#]", self.candidate.casefold())[0]
        versions = (each.line.version or "" for each in visible.view.moments)
        if self.candidate and not (
            any(version in each.casefold() for each in versions) or self._named(visible)
        ):
            return f"No candidate has {self.candidate!r:.60} in its name."
        return misspelt(self.validators, visible.validator_names()) if self.validators else None

    def _named(self, visible: VisitorView) -> bool:
        return any(self.candidate.casefold() in each.candidate.casefold() for each in visible.candidates())

    @property
    def encoded(self) -> str:
        """As an address holds it."""
        asked = {"validator": self.validators, "severity": self.severity, "mode": self.mode}
        return urlencode(asked | {"candidate": self.candidate}, doseq=True)

    def answer(self, visible: VisitorView) -> list[Correlation]:
        """The candidates, by their last finding, for a question that raised no complaint."""
        mode: Literal["and", "or"] = "and" if self.mode == "and" else "or"
        found = set(visible.validators()).intersection(self.validators) if self.validators else None
        if found == set() or (found and mode == "and" and len(found) < len(self.validators)):
            return []
        flagged = visible.candidates(found, self.severity, mode)
        named = (each for each in flagged if self.candidate.casefold() in each.candidate.casefold())
        return sorted(named, key=lambda each: each.entries[-1])
