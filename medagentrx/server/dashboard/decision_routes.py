"""The addresses at which people decide."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response

from medagentrx.server.dashboard import enrolling, visits
from medagentrx.server.dashboard.deciding import Deciding, revision_page
from medagentrx.server.dashboard.faults import Faults
from medagentrx.server.dashboard.pages import Page
from medagentrx.server.dashboard.sessions import Visitor
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.study.acts.base import DECIDERS, READERS, SUPERVISORS
from medagentrx.study.handling import Handler

_Form: TypeAlias = Annotated[dict[str, str], Depends(visits.form_of)]
_Guard: TypeAlias = Callable[
    [Request, Sequence[str], Callable[[Visitor, VisitorView], Page | Response]], Response
]

_INVITED = ("approver",)
"""A link may end up in a log, so it serves only someone who has this role as well."""


def add_to(
    routes: APIRouter, act: _Guard, study: Handler, faults: Faults, of_token: Callable[[str], Visitor | None]
) -> None:
    """`act` checks the session, the role and the origin of each request."""
    deciding = Deciding(study, faults, of_token)

    @routes.get("/revision")
    def revision(request: Request) -> Response:
        return act(request, READERS, lambda _, visible: revision_page(visible))

    @routes.post("/decide")
    def decide(request: Request, form: _Form) -> Response:
        return act(request, DECIDERS, partial(deciding.decide, form, request.headers.get("origin")))

    @routes.get("/rollback")
    def rollback(request: Request) -> Response:
        return act(request, SUPERVISORS, lambda *_: Page("rollback.html", {}))

    @routes.post("/rollback")
    def roll_back(request: Request, form: _Form) -> Response:
        return act(request, SUPERVISORS, partial(deciding.roll_back, form))

    @routes.get("/enrol/{secret}")
    def offer(request: Request, secret: str) -> Response:
        return act(request, _INVITED, partial(enrolling.offer, study, secret))

    @routes.post("/enrol/{secret}")
    def enrol(request: Request, secret: str, form: _Form) -> Response:
        return act(request, _INVITED, partial(enrolling.enrol, study, secret, form))
