"""The pages on which someone confirms an act. They stand still, where the dashboard's others are live."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from functools import wraps
from importlib.resources import files
from typing import Any, ParamSpec, TypeAlias

from fastapi.responses import HTMLResponse, Response
from markupsafe import Markup

from ledger_store import LedgerError, VerificationError
from medagentrx.errors import InputError, PlanError
from medagentrx.report.rendering import content_policy, render
from medagentrx.report.wording import visible
from medagentrx.server.dashboard import replies
from medagentrx.server.dashboard.pages import Page

P = ParamSpec("P")
Form: TypeAlias = Mapping[str, str]

_SCRIPT = (files(__package__) / "templates" / "passkey.js").read_text("utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_POLICY = f"{content_policy()}; script-src 'sha256-{_DIGEST}'"
_UNWRITTEN = "Pass the message below on to the custodian. Once that is mended, see whether it still waits."


def step(template: str, status: int = 200, /, **values: Any) -> Response:
    """A page that may run the passkey's script, and no other."""
    text = render(template, __package__, policy=_POLICY, script=Markup(_SCRIPT), **replies.places(), **values)
    policy = {"Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'"}
    return HTMLResponse(text, status, replies.HEADERS | policy)


def explaining(act: Callable[P, Page | Response]) -> Callable[P, Page | Response]:
    """Where the act is refused, give a page that says why."""

    @wraps(act)
    def explained(*arguments: P.args, **keywords: P.kwargs) -> Page | Response:
        try:
            return act(*arguments, **keywords)
        except VerificationError:  # the dashboard keeps that as a fault
            raise
        except (InputError, PlanError) as error:
            return step("told-so.html", 422, title="Nothing was done", said=[str(error)])
        except LedgerError as error:
            return step(
                "told-so.html", 503, title="The ledger could not be written", said=[_UNWRITTEN, str(error)]
            )

    return explained


def reason_in(form: Form) -> str:
    """On one line and as a page shows it, so that it comes back from a hidden field as it was signed."""
    if not (reason := visible(" ".join(form.get("reason", "").split()))):
        raise InputError("Give a reason. Go back, and write one.")
    return reason


def ended_in(form: Form, ends: Mapping[int, str]) -> list[int]:
    """The open checks that the act ends. Raises `InputError` if its reader was not shown them all."""
    if not {*map(str, ends)} <= {*form.get("ends", "").split()}:
        raise InputError(
            "Another check has begun since you read that page, and this would end it. Start again."
        )
    return [*ends]
