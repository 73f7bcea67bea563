"""The routes. Most are derived from the acts in `study/acts/`, and the rest only read the ledger."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar, cast

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from medagentrx.audit import closed
from medagentrx.audit.findings import Correlation, FindingRow, Findings
from medagentrx.client.replies import FOR_AGENT, NOTICE, Health, Problem
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.disclosures import closed_sets
from medagentrx.server import forms
from medagentrx.server.study import ServedStudy, Snapshot
from medagentrx.server.tokens import Grant, Tokens, holders
from medagentrx.store.certification import status_file
from medagentrx.study.acts.base import READERS, SUPERVISORS, Act, QuickAct, Role, Route, served_acts
from medagentrx.study.handling import Caller

T = TypeVar("T")

_POLL_SECONDS = 0.01
_BEARER = HTTPBearer(auto_error=False, description="A token from `medagentrx token create`.")
_Validators = Annotated[list[str] | None, Query(description="A validator or check id. May be repeated.")]
_Severity = Annotated[str, Query(description="The least: info, low, medium or blocker.")]
_Open = Annotated[
    bool,
    Query(
        alias="open",
        description="Include the true results of closed looks. For supervisors: the ledger records it.",
    ),
]


def _unknown() -> HTTPException:
    message = "The token is missing, unknown, expired or revoked. Ask the custodian for one."
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _require(request: Request, roles: tuple[Role, ...], what: str) -> None:
    grant: Grant | None = request.state.grant
    if grant is None:
        raise _unknown()
    if grant.role not in roles:
        raise HTTPException(403, f"{what} is for {holders(roles)}, not {grant.role}s.")


def _only(*roles: Role) -> dict[str, Any]:
    """A route's options, so that the roles which are enforced are the ones which are documented."""

    async def admit(request: Request) -> None:
        _require(request, roles, "This")

    return {
        "dependencies": [Depends(_BEARER), Depends(admit)],
        "openapi_extra": {"x-roles": roles},
        "responses": {"default": {"model": Problem, "description": "Not answered."}},
    }


def _caller(request: Request) -> Caller:
    return Caller(request.state.grant.name, request.state.grant.quota)


def router(
    study: ServedStudy, tokens: Tokens, noise_scale: float | None, threshold: float | None
) -> APIRouter:
    """The routes under /v1."""
    routes, turn, kept = APIRouter(prefix="/v1"), asyncio.Lock(), Findings(study.ledger.path)
    study.noise_scale, study.threshold = noise_scale, threshold
    queues, turns_taken = defaultdict[str, asyncio.Lock](asyncio.Lock), 0

    def confirm(request: Request) -> None:
        """The token may have ended since the request began, and its name been given to another."""
        if request.state.grant not in tokens.grants() or request.state.grant.expired:
            raise _unknown()

    async def in_turn(request: Request, work: Callable[[], T]) -> T:
        """The study serves one at a time. Waiting here holds no thread, and no upload in memory."""

        def served() -> T:
            with study.serving(lambda: confirm(request)):
                return work()

        nonlocal turns_taken
        # One place in the queue for each caller. Or an agent's free requests could keep a rollback waiting.
        async with queues[request.state.grant.name], turn:
            try:
                return await run_in_threadpool(served)
            finally:
                turns_taken += 1

    async def snapshot_if_busy() -> Snapshot | None:
        """The snapshot that a running look or check has left, or None once the turn is free.

        An agent's questions get no thread of their own. Work beside a look would compete with it for the
        interpreter, and could tell measuring from padding.
        """
        last = turns_taken + 1  # rehearsals leave no snapshot, and may follow each other for ever
        while (snapshot := study.snapshot) is None and turn.locked() and turns_taken <= last:
            await asyncio.sleep(_POLL_SECONDS)
        return snapshot

    async def reply_to(act: type[Act[T]], route: Route, request: Request) -> T:
        caller = _caller(request)
        if route.method == "POST":
            async with forms.received(request, act.parts(), route.needs_body) as form:
                if form.texts.get("mode") == "exact":
                    _require(request, SUPERVISORS, "Exact mode")
                return await in_turn(request, lambda: act(**form.values()).run(study, caller))
        snapshot = await snapshot_if_busy()
        confirm(request)
        if not issubclass(act, QuickAct):
            return await run_in_threadpool(act().run, study, caller)
        asked = cast(QuickAct[T], act())
        if snapshot:
            return asked.answer(snapshot.overview, caller)
        return await in_turn(request, lambda: asked.run(study, caller))

    def add_route(act: type[Act[Any]], route: Route) -> None:
        async def endpoint(request: Request) -> Response:
            if act.for_agents and request.state.grant.role == "agent":
                own = await reply_to(act.for_agents, route, request)
                return JSONResponse(to_json(own), headers={FOR_AGENT: "true"})
            # The ledger's codec writes the reply, since it adds each criterion's `slack` and `passed`.
            return JSONResponse(to_json(await reply_to(act, route, request)))

        options = _only(*route.roles)
        options["responses"][200] = {"model": route.reply}
        if route.method == "POST":
            options["openapi_extra"] |= forms.described(act.parts(), route.needs_body)
        routes.add_api_route(
            f"/{route.path}",
            endpoint,
            methods=[route.method],
            name=route.name,
            description=inspect.getdoc(act),
            **options,
        )

    @routes.get("/health")
    async def health() -> Health:
        """The server is up. It starts only once the locked set is read and pinned."""
        return Health("ok")

    for act, route in served_acts():
        add_route(act, route)

    @routes.get("/releases/status", response_model=dict[str, Any])
    async def release_status() -> Response:
        """The signed status file, for `model verify`. It needs no token: it holds only hashes and dates."""
        if snapshot := await snapshot_if_busy():
            return Response(snapshot.status_file, media_type="application/json")
        async with turn:
            return Response(await run_in_threadpool(status_file, study.ledger), media_type="application/json")

    async def opening(request: Request, opens: _Open = False) -> frozenset[str]:
        def opened() -> frozenset[str]:
            if request.state.grant.role not in SUPERVISORS:
                with study.ledger.peek() as state:
                    if not closed_sets(state):
                        return closed.NONE
                _require(request, SUPERVISORS, "The ledger records who opens closed looks, so `open`")
            return closed.record_opening(study.ledger, _caller(request).name)

        return await in_turn(request, opened) if opens else closed.NONE

    @routes.get("/entries", **_only(*READERS))
    def entries(
        opened: Annotated[frozenset[str], Depends(opening)],
        start: Annotated[int, Query(ge=0, description="The first entry's `seq`.")] = 0,
        limit: Annotated[int, Query(ge=1, le=1000, description="How many, at most.")] = 100,
    ) -> list[dict[str, Any]]:
        """The ledger's entries, once the whole chain is checked. A closed look has only what it was told."""
        return [
            *map(dict, closed.entries(study.ledger.path, range(start, start + limit).__contains__, opened))
        ]

    def found(opened: Annotated[frozenset[str], Depends(opening)], response: Response) -> Findings:
        return kept.seen_by(opened, lambda notice: response.headers.update({NOTICE: notice}))

    @routes.get("/findings", **_only(*READERS))
    def findings(
        found: Annotated[Findings, Depends(found)],
        validator: _Validators = None,
        severity: _Severity = "info",
    ) -> list[FindingRow]:
        """Each validator's findings and each failed check, in ledger order.

        Those of closed looks are left out, and the header `X-Notice` then says so.
        """
        return found.rows(validator, severity)

    @routes.get("/findings/correlations", **_only(*READERS))
    def correlations(
        found: Annotated[Findings, Depends(found)],
        validator: _Validators = None,
        severity: _Severity = "blocker",
        mode: Annotated[Literal["and", "or"], Query(description="All of the validators, or any.")] = "and",
    ) -> list[Correlation]:
        """The candidates that several validators flag. With none named, those that two or more do."""
        return found.correlations(validator, severity, mode)

    return routes
