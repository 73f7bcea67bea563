"""What each page shows. Whoever calls these has been admitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from fastapi.responses import Response

from medagentrx.audit.history import Event
from medagentrx.explanation import terms
from medagentrx.protocol.records import Report
from medagentrx.report.card import card_of
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.findings import shown
from medagentrx.server.dashboard import agreement
from medagentrx.server.dashboard.downloads import Downloads
from medagentrx.server.dashboard.query import Query
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.server.dashboard.watch import Watch

T = TypeVar("T")
PER_PAGE = 50


class NoSuchPage(Exception):
    """The address names no page or entry, so the reply is a 404."""


@dataclass(frozen=True)
class Page:
    """A template's name and what to fill it with."""

    template: str
    values: dict[str, Any]
    status: int = 200


@dataclass(frozen=True)
class PageOfItems(Generic[T]):
    """One page of a list, the newest first."""

    items: Sequence[T]
    number: int
    pages: int

    @classmethod
    def of(cls, items: Sequence[T], asked: str) -> "PageOfItems[T]":
        """Page number `asked` of the items, newest first."""
        pages = max(math.ceil(len(items) / PER_PAGE), 1)
        number = _whole(asked, 1, pages)
        return cls(items[::-1][(number - 1) * PER_PAGE : number * PER_PAGE], number, pages)


def _whole(text: str, least: int, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12 and least <= int(text) <= most):
        raise NoSuchPage
    return int(text)


def message(title: str, text: str, status: int = 200) -> Page:
    """A page that says one thing."""
    return Page("message.html", {"title": title, "text": text}, status)


class Pages:
    """The dashboard's pages, each built from the ledger as one visitor sees it."""

    def __init__(self, watch: Watch, downloads: Downloads) -> None:
        self._watch, self._downloads = watch, downloads

    def overview(self, visible: VisitorView, page: str) -> Page:
        """The budget and the list of entries. Only the first page has the plots."""
        view = visible.view
        part = PageOfItems.of(view.moments, page)
        part = replace(part, items=[*map(visible.shown, part.items)])
        charts = [None if visible.closed else view.told_and_true, *view.spending] if part.number == 1 else []
        return Page("overview.html", {"part": part, "charts": charts})

    def findings(self, visible: VisitorView, query: Query, page: str) -> Page:
        """The candidates that answer a query, each with what flagged it."""
        complaint = query.complaint(visible)
        found = [] if complaint else query.answer(visible)
        part = PageOfItems.of(found, page)
        explained = {each.line.entry: each for each in visible.moments if each.kind_of_result}
        ticked = set() if complaint else {*query.validators}
        values = {
            "query": query,
            "complaint": complaint,
            "validators": sorted(ticked.union(*(each.validators for each in visible.candidates()))),
            "count": len(found),
            "part": part,
            "flagged": [
                (each.candidate, agreement.opinions(each.findings), explained.get(each.entries[-1]))
                for each in part.items
            ],
        }
        return Page("findings.html", values, 400 if complaint else 200)

    def cards(self, visible: VisitorView, page: str) -> Page:
        """The list of formal checks, each of which has a model card."""
        return Page("cards.html", {"part": PageOfItems.of(visible.view.checks, page)})

    def _entry(self, visible: VisitorView, entry: str) -> tuple[Event, Evaluation | None]:
        event, run = self._watch.run(_whole(entry, 0, len(visible.view.places) - 1))
        view = visible.view
        if run is None:
            return event, None
        release, known = view.release_by(event.seq), len(event.status.recoveries)
        return event, replace(
            run,
            hold=view.holds.get(event.seq),
            declines=view.desk.declines,
            undermined=release.undermined if release else None,
            recovered_since=view.status.recoveries[known:],
        )

    def _check(self, visible: VisitorView, entry: str) -> Evaluation:
        _, run = self._entry(visible, entry)
        if run is None or not run.is_check:
            raise NoSuchPage
        return run

    def run(self, visible: VisitorView, entry: str) -> Page:
        """One entry in full, beside all else that was said of the same candidate."""
        event, run = self._entry(visible, entry)
        if isinstance(event.record, Report):
            opinions = agreement.about(visible, event.seq, event.record.model.version)
            return Page(
                "reported.html", {"event": event, "shown": shown(event.record.finding), "opinions": opinions}
            )
        if run is None:
            raise NoSuchPage
        if moment := visible.closed.get(event.seq):
            told = {"moment": moment, "said": run.record.told.reason, "plan": event.plan, "terms": terms}
            return Page("told.html", told)
        opinions = agreement.about(visible, event.seq, run.record.request.model.version)
        files = self._downloads.offered(visible, run)
        return Page("run.html", {"run": run, "card": card_of(run), "opinions": opinions, "files": files})

    def card(self, visible: VisitorView, entry: str) -> Page:
        """A check's model card."""
        run = self._check(visible, entry)
        return Page(
            "card.html", {"run": run, "card": card_of(run), "files": self._downloads.offered(visible, run)}
        )

    def download(self, visible: VisitorView, entry: str, name: str) -> Page | Response:
        """One of a check's files."""
        run = self._check(visible, entry)
        if name not in self._downloads.offered(visible, run):
            raise NoSuchPage
        self._watch.evidence.sweep()
        return self._downloads.file(visible, run, name) or message(
            "No download while the ledger is in doubt",
            "The file would not carry the warning above. Have the fault mended, and replay the ledger.",
            409,
        )
