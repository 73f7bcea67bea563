"""What needs attention in a study, as the front page of a server with several lists it."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from starlette.concurrency import run_in_threadpool

from ledger_store import LedgerError
from medagentrx.notifications.outbox import Outbox
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.status import Status
from medagentrx.server.dashboard import Dashboard
from medagentrx.server.dashboard.replies import HOME
from medagentrx.study.acts.base import READERS

ATTENTION = f"{HOME}/attention"
LEVELS = "fail", "warn", "info"
_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class Matter:
    """One thing to attend to, and the page of the dashboard that has it."""

    level: Literal["fail", "warn", "info"]
    text: str
    page: str = ""


@dataclass(frozen=True)
class Attention:
    """One study, for one visitor who has a role in it."""

    visitor: str
    roles: tuple[str, ...]
    matters: tuple[Matter, ...]


_BUSY = Matter("info", "The study is busy, so this list may be out of date.")


def _matters_in(status: Status) -> Iterator[Matter]:
    if status.faults:
        yield Matter("fail", "Something is wrong with the study's records.")
    if status.alarms:
        yield Matter("fail", "The monitor has raised an alarm about the model in service.", "/patients")
    if status.undermined:
        yield Matter("fail", "On today's records, the model in service would fail its check.", "/patients")
    for candidate in status.pending_checks:
        yield Matter(
            "warn", f"Version {candidate.rpartition('@')[0]} passed its check, and waits for a decision."
        )
    if status.nominees:
        yield Matter("warn", "A model has been handed over, and waits for a formal check.")
    if status.proposed_revision:
        yield Matter("warn", "A looser plan waits for a decision.")
    if status.undecided_check and status.can_continue:
        yield Matter("warn", "An undecided check has new patients, and can go on.")
    if status.unmonitored_rows:
        yield Matter("info", "New patients have not been monitored yet.", "/patients")
    if not status.looks_remaining:
        yield Matter("info", "No looks are left.")
    if not status.checks_remaining:
        yield Matter("info", "No formal checks are left.")


def _notices_fail(ledger: Path) -> bool:
    try:
        return any(each.failure for each in Outbox(ledger).destinations())
    except LedgerError:
        return True


def _matters(dashboard: Dashboard, ledger: Path) -> tuple[Matter, ...]:
    try:
        status = dashboard.status()
    except LedgerError:
        return (Matter("fail", "The study's records cannot be read, or do not verify.", "/verification"),)
    doubt = Matter("fail", "A fault was found in the study's records.", "/verification")
    unsent = Matter("warn", "Notifications are not arriving. Tell the custodian.")
    found = [doubt] * bool(dashboard.faults.known) + [unsent] * _notices_fail(ledger)
    found += _matters_in(status) if status else ()
    return tuple(sorted(found, key=lambda each: LEVELS.index(each.level)))


def router(dashboard: Dashboard, ledger: Path) -> APIRouter:
    """The route that the front page asks, with the visitor's own cookies."""
    routes = APIRouter(include_in_schema=False)
    reading: asyncio.Task[tuple[Matter, ...]] | None = None
    last: tuple[Matter, ...] = ()

    @routes.get(ATTENTION)
    async def attention(request: Request) -> Response:
        nonlocal reading, last
        if (visitor := dashboard.visitor(request)) is None or not visitor.may(READERS):
            return Response(status_code=401)
        # A long check holds the ledger. One reading waits for it, and the front page does not.
        if reading is None or reading.done():
            reading = asyncio.create_task(run_in_threadpool(_matters, dashboard, ledger))
        done, _ = await asyncio.wait([reading], timeout=_PATIENCE_SECONDS)
        last = done.pop().result() if (fresh := bool(done)) else last
        found = Attention(visitor.name, visitor.roles, last)
        return JSONResponse(to_json(found if fresh else replace(found, matters=(*last, _BUSY))))

    return routes
