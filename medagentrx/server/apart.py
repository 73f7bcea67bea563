"""One study of several, in a process of its own.

Studies that shared an interpreter would share its lock, so a request to one could time a look in another.
A slow model or a crash in one would also stop the rest. Only the front, in `front.py`, can reach the process.
"""

import hmac
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from medagentrx.errors import InputError, LedgerError, PlanError
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.server import app, attention
from medagentrx.server.dashboard.replies import PREFIX
from medagentrx.server.dashboard.visits import STUDIES
from medagentrx.server.people import Person
from medagentrx.server.study import ServedStudy
from medagentrx.store.sets import Sources

FROM_THE_FRONT = "x-medagentrx-front"

_log = logging.getLogger("medagentrx.serve")
_PROGRAM = "from medagentrx.server.apart import main; main()"
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


@dataclass(frozen=True)
class Settings:
    """What the studies of one server have in common."""

    rate: int
    client_timeout: int
    pad: float | None
    noise_scale: float | None
    threshold: float | None
    scheduler: str | None
    sign_in_at: str | None
    folders: tuple[str, ...]
    """Every study's, since a model in one must not see another's."""


@dataclass(frozen=True)
class Orders:
    """What a study's process is told when it starts."""

    name: str
    plan: str
    socket: str
    """It lies in a folder of its own, which no other user can enter."""
    settings: Settings
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Forwarded:
    """What the front says of a request, in one header."""

    secret: str = field(repr=False)
    address: str
    over_tls: bool
    person: Person | None


class StudyProcess:
    """The front's hold on a study's process. One that dies is started again."""

    def __init__(self, orders: Orders) -> None:
        self.orders, self._stopping, self._lock = orders, threading.Event(), threading.Lock()
        self._process = self._spawn()

    def _spawn(self) -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", "-c", _PROGRAM]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        with suppress(BrokenPipeError):  # `_ready` reports a process that has gone
            print(json.dumps(to_json(self.orders)), file=process.stdin, flush=True)
        return process

    def _ready(self) -> str:
        assert self._process.stdout
        with self._process.stdout as said:
            ready, text = json.loads(said.readline() or '[false, "Its process ended. See the log above."]')
        if not ready:
            raise InputError(f"The study {self.orders.name} cannot be served. {text}")
        return str(text)

    def start(self) -> str:
        """Wait until the study is ready, and give its summary. Raises `InputError` if it cannot be served."""
        summary = self._ready()
        threading.Thread(target=self._keep_running, daemon=True).start()
        return summary

    def _keep_running(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            status = self._process.wait()
            if self._stopping.wait(pause):
                return
            _log.error("The process of %s ended with status %d, and starts again.", self.orders.name, status)
            with self._lock:
                if self._stopping.is_set():
                    return
                self._dismiss()
                self._process = self._spawn()
            try:
                self._ready()
                pause = _FIRST_PAUSE
            except InputError as error:
                _log.error("%s", error)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _dismiss(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def stop(self) -> None:
        """Let the process answer what it has, and wait for it to end."""
        with self._lock:
            self._stopping.set()
            self._dismiss()
        self._process.wait()
        shutil.rmtree(Path(self.orders.socket).parent, ignore_errors=True)


class BehindTheFront:
    """Takes the front's word for who sent a request, and from where."""

    def __init__(self, app: ASGIApp, orders: Orders) -> None:
        self._app, self._orders = app, orders

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on as the browser sent it, or refuse one that the front did not send."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            said = from_json(Forwarded, json.loads(Headers(scope=scope).get(FROM_THE_FRONT, "")))
        except ValueError:
            said = None
        if said is None or not hmac.compare_digest(said.secret.encode(), self._orders.secret.encode()):
            return await Response(status_code=403)(scope, receive, send)
        scope.update(client=(said.address, 0), scheme="https" if said.over_tls else "http")
        scope.setdefault("state", {})["person"] = said.person
        PREFIX.set(f"{STUDIES}/{self._orders.name}")
        await self._app(scope, receive, send)


def main() -> None:
    """Serve the study that standard input names, until that input ends. So it never outlives the front."""
    orders = from_json(Orders, json.loads(sys.stdin.readline()))
    settings, to_front = orders.settings, os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a third party's validator may print
    try:
        sources = Sources(scheduler=settings.scheduler)
        study = cast(ServedStudy, ServedStudy.at(orders.plan, None, sources))
        study.hide(settings.folders)
        served = app.application(
            study, settings.rate, settings.noise_scale, settings.threshold, settings.sign_in_at
        )
        summary = app.warmed(served, study, settings.pad)
    except (InputError, PlanError, LedgerError) as error:
        print(json.dumps([False, str(error)]), file=to_front, flush=True)
        return
    served.include_router(attention.router(served.state.dashboard, study.ledger.path))
    served.add_middleware(BehindTheFront, orders=orders)
    served.servers = [{"url": f"{STUDIES}/{orders.name}"}]
    served.router.redirect_slashes = False  # that redirect would lack the prefix
    # The front times the client, and logs each request.
    server = app.configured(served, None, None, 2 * settings.client_timeout)
    logging.getLogger("uvicorn").setLevel(logging.WARNING)

    def follow_the_front() -> None:
        os.read(0, 1)
        server.should_exit = True
        shutil.rmtree(Path(orders.socket).parent, ignore_errors=True)  # a front that was killed cannot

    Path(orders.socket).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, suppress(KeyboardInterrupt):
        listener.bind(orders.socket)
        listener.listen()
        threading.Thread(target=follow_the_front, daemon=True).start()
        with suppress(BrokenPipeError), to_front:
            print(json.dumps([True, summary]), file=to_front)
        app.run(server, listener, orders.name)
