"""What each page shows. Whoever calls these has been admitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from ledger_store import LedgerError
from medagentrx.accounting.records import Report
from medagentrx.audit.history import Event
from medagentrx.criteria.measurement import Severity
from medagentrx.report.card import card_of
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.findings import shown
from medagentrx.report.timeline import spending, told_and_true
from medagentrx.service.dashboard import agreement
from medagentrx.service.dashboard.replays import Replays
from medagentrx.service.dashboard.watch import View, Watch

T = TypeVar("T")
PER_PAGE = 50


class NoSuchPage(Exception):
    """The address names no page or entry, so the reply is a 404."""


@dataclass(frozen=True)
class Page:
    """A template's name and what to fill it with."""

    template: str
    values: dict[str, Any]


@dataclass(frozen=True)
class Part(Generic[T]):
    """One page of a list, the newest first."""

    items: Sequence[T]
    number: int
    pages: int

    @classmethod
    def of(cls, items: Sequence[T], asked: str) -> "Part[T]":
        """Page number `asked` of the items, newest first."""
        pages = max(math.ceil(len(items) / PER_PAGE), 1)
        number = _whole(asked, 1, pages)
        return cls(items[::-1][(number - 1) * PER_PAGE : number * PER_PAGE], number, pages)


def _whole(text: str, least: int, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12 and least <= int(text) <= most):
        raise NoSuchPage
    return int(text)


_EMPTY = Page("message.html", {"title": "No entries yet", "text": "The first submission opens the ledger."})


class Pages:
    """The dashboard's pages, each built from the ledger as it now stands."""

    def __init__(self, ledger: Path) -> None:
        self._watch, self.replays = Watch(ledger), Replays(ledger)

    def overview(self, page: str) -> Page:
        """The budget and the list of entries. Only the first page has the plots."""
        if (view := self._watch.view()) is None:
            return _EMPTY
        part = Part.of(view.moments, page)
        charts = [told_and_true(view.moments), *spending(view.moments)] if part.number == 1 else []
        return Page("overview.html", {"view": view, "part": part, "charts": charts})

    def findings(self, page: str) -> Page:
        """The candidates that some validator graded MEDIUM or worse."""
        if (view := self._watch.view()) is None:
            return _EMPTY
        flagged = [
            (each.candidate, flags)
            for each in sorted(view.candidates, key=lambda each: each.entries[-1])
            if (
                flags := [o for o in agreement.opinions(each.findings) if o.severity.reaches(Severity.MEDIUM)]
            )
        ]
        return Page("findings.html", {"part": Part.of(flagged, page)})

    def cards(self, page: str) -> Page:
        """The list of formal checks, each of which has a model card."""
        if (view := self._watch.view()) is None:
            return _EMPTY
        checks = [each for each in view.moments if each.line.kind == "check"]
        return Page("cards.html", {"part": Part.of(checks, page)})

    def verification(self) -> Page:
        """Whether the ledger still verifies. A broken one is shown here, not raised."""
        try:
            return Page("verification.html", {"view": self._watch.view(), "fault": None})
        except LedgerError as error:
            return Page("verification.html", {"view": None, "fault": str(error)})

    def _entry(self, entry: str) -> tuple[View, Event, Evaluation | None]:
        if (view := self._watch.view()) is None:
            raise NoSuchPage
        event, run = self._watch.run(_whole(entry, 0, len(view.places) - 1))
        return view, event, run and replace(run, hold=view.holds.get(event.seq))

    def run(self, entry: str) -> Page:
        """One entry in full, beside all else that was said of the same candidate."""
        view, event, run = self._entry(entry)
        if isinstance(event.record, Report):
            opinions = agreement.about(view, event.seq, event.record.model.version)
            return Page(
                "reported.html", {"event": event, "shown": shown(event.record.finding), "opinions": opinions}
            )
        if run is None:
            raise NoSuchPage
        opinions = agreement.about(view, event.seq, run.record.request.model.version)
        return Page("run.html", {"run": run, "card": card_of(run), "opinions": opinions})

    def card(self, entry: str) -> Page:
        """A check's model card: as Markdown if `entry` ends in `.md`, else as a page."""
        _, _, run = self._entry(entry.removesuffix(".md"))
        if run is None or not run.is_check:
            raise NoSuchPage
        template = "card.md" if entry.endswith(".md") else "card.html"
        return Page(template, {"run": run, "card": card_of(run), "figures": None})
