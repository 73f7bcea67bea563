"""The findings page's question: which candidates do these validators flag?"""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from medagentrx.audit.findings import Correlation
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

    @property
    def complaint(self) -> str | None:
        """What is wrong with an address that was typed by hand."""
        if self.severity.upper() not in list(Severity):
            return f"`severity` must be one of: {', '.join(Severity).lower()}."
        return None if self.mode in ("and", "or") else "`mode` must be `and` or `or`."

    @property
    def encoded(self) -> str:
        """As an address holds it."""
        asked = {"validator": self.validators, "severity": self.severity, "mode": self.mode}
        return urlencode(asked | {"candidate": self.candidate}, doseq=True)

    def answer(self, visible: VisitorView) -> list[Correlation]:
        """The candidates, by their last finding. A name under which nothing was found flags none."""
        mode: Literal["and", "or"] = "and" if self.mode == "and" else "or"
        found = set(visible.validators()).intersection(self.validators) if self.validators else None
        if (
            self.complaint
            or found == set()
            or (found and mode == "and" and len(found) < len(self.validators))
        ):
            return []
        flagged = visible.candidates(found, self.severity, mode)
        named = (each for each in flagged if self.candidate.casefold() in each.candidate.casefold())
        return sorted(named, key=lambda each: each.entries[-1])
