"""The routes. Each says which roles may call it, and its docstring is what the OpenAPI document shows."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, cast

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from medagentrx.audit import closed
from medagentrx.audit.findings import Correlation, FindingRow, Findings
from medagentrx.audit.releases import Release, releases_of
from medagentrx.criteria.measurement import Finding
from medagentrx.errors import InputError
from medagentrx.guard import Decision, decision_of
from medagentrx.life import Added, RolledBack, run_addition, run_rollback
from medagentrx.plan.model import Modification
from medagentrx.protocol.answers.thresholdout import Mode
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.protocol.jobs import LOOK, PREFLIGHT, Job
from medagentrx.protocol.people import checked_name
from medagentrx.protocol.settings import noise_of
from medagentrx.release import CheckResult, run_approval, run_check
from medagentrx.replies import NOTICE, Health, Problem, Receipt, Remaining, Waiting
from medagentrx.server import forms
from medagentrx.server.study import FullStatus, ServedStudy
from medagentrx.server.tokens import Grant, Role, Tokens
from medagentrx.store.certification import status_file
from medagentrx.study.handling import Caller, Withdrawing
from medagentrx.study.monitoring import MonitorResult, run_monitor

T = TypeVar("T")

_BEARER = HTTPBearer(auto_error=False, description="A token from `medagentrx token create`.")
_Validators = Annotated[list[str] | None, Query(description="A validator or check id. May be repeated.")]
_Severity = Annotated[str, Query(description="The least: info, low, medium or blocker.")]
_Open = Annotated[
    bool,
    Query(alias="open", description="Include the true results of closed looks. The ledger records that."),
]


def _unknown() -> HTTPException:
    message = "The token is missing, unknown or revoked. Ask the custodian for one."
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _require(request: Request, roles: tuple[Role, ...], what: str) -> None:
    grant: Grant | None = request.state.grant
    if grant is None:
        raise _unknown()
    if grant.role not in roles:
        raise HTTPException(403, f"{what} is for {' and '.join(f'{r}s' for r in roles)}, not {grant.role}s.")


def _only(*roles: Role, body: Mapping[str, forms.Part] | None = None) -> dict[str, Any]:
    """A route's options, so that the roles which are enforced are the ones which are documented."""

    async def admit(request: Request) -> None:
        _require(request, roles, "This")

    return {
        "dependencies": [Depends(_BEARER), Depends(admit)],
        "openapi_extra": {"x-roles": roles, **(forms.described(body) if body else {})},
        "responses": {"default": {"model": Problem, "description": "Not answered."}},
    }


def _caller(request: Request) -> Caller:
    return Caller(request.state.grant.name, request.state.grant.quota)


def router(
    study: ServedStudy, tokens: Tokens, noise_scale: float | None, threshold: float | None
) -> APIRouter:
    """The routes under /v1."""
    routes, turn, kept = APIRouter(prefix="/v1"), asyncio.Lock(), Findings(study.ledger.path)

    async def in_turn(request: Request, work: Callable[[], T]) -> T:
        """The study serves one at a time. Waiting here holds no thread, and no upload in memory."""

        def confirm() -> None:
            """The token may have been revoked since the request began, and its name given to another."""
            if request.state.grant not in tokens.grants():
                raise _unknown()

        def served() -> T:
            with study.serving(confirm):
                return work()

        async with turn:
            return await run_in_threadpool(served)

    async def ask(job: Job, request: Request, parts: Mapping[str, forms.Part]) -> Decision:
        async with forms.received(request, parts) as form:
            mode = form.texts.get("mode", "thresholdout")
            if mode == "exact":
                _require(request, ("supervisor",), "Exact mode")

            def handle() -> Decision:
                noise = noise_of(study.plan, mode, noise_scale, threshold)  # of the plan in force by now
                return decision_of(
                    study.handle(job, cast(Mode, mode), noise, form.submission(), _caller(request))
                )

            return await in_turn(request, handle)

    @routes.get("/health")
    async def health() -> Health:
        """The server is up. It starts only once the locked set is read and pinned."""
        return Health("ok")

    @routes.get("/modifications", **_only("agent", "supervisor", "auditor"))
    async def allowed_modifications(request: Request) -> list[Modification]:
        """The kinds of change that a look may ask about."""
        return await in_turn(request, lambda: [each for each in study.plan.modifications if each.automatic])

    @routes.get("/looks", **_only("agent", "supervisor", "auditor"))
    async def looks_remaining(request: Request) -> Remaining:
        """The plan's looks or the token's quota, whichever has fewer left."""
        return Remaining(await in_turn(request, lambda: study.looks_left(_caller(request))))

    @routes.post("/looks", **_only("agent", "supervisor", body=forms.LOOK))
    async def submit(request: Request) -> Decision:
        """Spend a look. A yes, a no and a refusal by the plan all have status 200."""
        return await ask(LOOK, request, forms.LOOK)

    @routes.post("/preflights", **_only("agent", "supervisor", body=forms.PREFLIGHT))
    async def preflight(request: Request) -> Decision:
        """Run the label-free checks, and spend no look."""
        return await ask(PREFLIGHT, request, forms.PREFLIGHT)

    @routes.post("/reports", **_only("agent", "supervisor", body=forms.REPORT))
    async def report(request: Request) -> Receipt:
        """Record a finding from the agent's side, such as the critic's, for free."""
        async with forms.received(request, forms.REPORT) as form:
            try:
                finding, meta = from_json(Finding, form.mapping("finding")), form.model_meta()
            except ValueError as error:
                raise InputError(f"The finding's {error}.") from None
        return Receipt(
            (await in_turn(request, lambda: study.report(finding, meta, _caller(request)))).receipt
        )

    # The reply is made by the ledger's codec, which adds each criterion's `slack` and `passed`.
    def answering(body: Mapping[str, forms.Part]) -> dict[str, Any]:
        options = _only("supervisor", body=body)
        options["responses"][200] = {"model": CheckResult}
        return options | {"response_model": None}

    @routes.post("/checks", **answering(forms.CHECK))
    async def check(request: Request) -> Any:
        """Run the formal check that releases a model. It spends alpha, pass or fail."""
        async with forms.received(request, forms.CHECK) as form:
            asked = _caller(request), False, form.end_checks()
            return to_json(await in_turn(request, lambda: run_check(study, form.submission(), *asked)))

    @routes.post("/checks/continue", **answering(forms.STAGE))
    async def continue_check(request: Request) -> Any:
        """Run the next stage of the undecided check. Send `candidate`, unless the guard holds the model."""
        async with forms.received(request, forms.STAGE) as form:
            return to_json(
                await in_turn(request, lambda: run_check(study, form.submission(), _caller(request), True))
            )

    @routes.get("/approvals", **_only("supervisor", "auditor"))
    async def waiting(request: Request) -> list[Waiting]:
        """The passed checks that wait for a person."""
        return await in_turn(request, study.waiting)

    @routes.post("/approvals", **answering(forms.APPROVAL))
    async def approve(request: Request) -> Any:
        """Approve a check that is PENDING. The approver signs on their own machine."""
        async with forms.received(request, forms.APPROVAL) as form:
            entry, said, ends = form.number("entry"), form.texts, form.end_checks()

        def record() -> CheckResult:
            study.require_another(entry, _caller(request))
            by = checked_name(said["by"])
            return run_approval(study, entry, by, said["reason"], lambda _: said.get("signature"), ends)

        return to_json(await in_turn(request, record))

    @routes.post("/data", **_only("supervisor", body=forms.ADDITION))
    async def add_data(request: Request) -> Added:
        """Add new patients."""
        async with forms.received(request, forms.ADDITION) as form:
            return await in_turn(request, lambda: run_addition(study, form.new_patients(), _caller(request)))

    @routes.post("/rollbacks", **_only("supervisor", body=forms.ROLLBACK))
    async def roll_back(request: Request) -> RolledBack:
        """Withdraw the model in service, for an earlier one."""
        async with forms.received(request, forms.ROLLBACK) as form:
            said = form.texts["by"], form.texts["reason"]
            asked = Withdrawing(*said, form.number("release"), form.number("to"), form.end_checks())
        return await in_turn(request, lambda: run_rollback(study, asked, _caller(request)))

    @routes.post("/monitor", **_only("supervisor"))
    async def monitor(request: Request) -> MonitorResult:
        """Chart the patients added since the last run, and give the alarms that stand. A repeat is free."""
        return await in_turn(request, lambda: run_monitor(study, None, _caller(request)))

    @routes.get("/status", **_only("supervisor", "auditor"))
    async def status(request: Request) -> FullStatus:
        """Looks, alpha and bits, used and left."""
        return await in_turn(request, study.full_status)

    @routes.get("/releases", **_only("supervisor", "auditor"))
    def releases() -> list[Release]:
        """Each release, oldest first: which is current, who signed it, and any rollback."""
        return list(releases_of(study.ledger.path)) if study.ledger.exists() else []

    @routes.get("/releases/status", response_model=dict[str, Any])
    async def release_status() -> Response:
        """The signed status file, for `model verify`. It needs no token: it holds only hashes and dates."""
        async with turn:
            return Response(await run_in_threadpool(status_file, study.ledger), media_type="application/json")

    async def opening(request: Request, opens: _Open = False) -> frozenset[str]:
        name = _caller(request).name
        return (
            await in_turn(request, lambda: closed.record_opening(study.ledger, name))
            if opens
            else closed.NONE
        )

    @routes.get("/entries", **_only("supervisor", "auditor"))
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

    @routes.get("/findings", **_only("supervisor", "auditor"))
    def findings(
        found: Annotated[Findings, Depends(found)],
        validator: _Validators = None,
        severity: _Severity = "info",
    ) -> list[FindingRow]:
        """Each validator's findings and each failed check, in ledger order.

        Those of closed looks are left out, and the header `X-Notice` then says so.
        """
        return found.rows(validator, severity)

    @routes.get("/findings/correlations", **_only("supervisor", "auditor"))
    def correlations(
        found: Annotated[Findings, Depends(found)],
        validator: _Validators = None,
        severity: _Severity = "blocker",
        mode: Annotated[Literal["and", "or"], Query(description="All of the validators, or any.")] = "and",
    ) -> list[Correlation]:
        """The candidates that several validators flag. With none named, those that two or more do."""
        return found.correlations(validator, severity, mode)

    return routes
