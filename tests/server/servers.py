"""Real servers on loopback: in a thread, which starts quickly, or as `medagentrx serve` in a process."""

import http.client
import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx

from medagentrx.client import RemoteGuard
from medagentrx.server import app
from medagentrx.server.study import ServedStudy
from medagentrx.server.tokens import Tokens
from medagentrx.store.sets import Sources
from tests.support import META

ROLES = ("agent", "supervisor", "approver", "auditor")
PATIENCE = 240
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}


class Served:
    """An address, and a token for each role, whose caller has the role's name."""

    def __init__(self, ledger):
        self.url, self.store, self.closing = None, Tokens(ledger), ExitStack()
        self.tokens = {role: self._token(role) for role in ROLES}
        self.http = self.closing.enter_context(httpx.Client(timeout=PATIENCE, trust_env=False, verify=False))

    def _token(self, role):
        again = any(grant.name == role for grant in self.store.grants())
        return self.store.create(role, None if again else role, days=3660)[0]

    def guard(self, role="agent", **options):
        return self.closing.enter_context(RemoteGuard(self.url, self.tokens.get(role, role), **options))

    def request(self, role, method, path, headers=(), **options):
        bearer = {"Authorization": f"Bearer {self.tokens.get(role, role)}"} if role else {}
        self.http.cookies.clear()
        return self.http.request(method, self.url + path, headers=bearer | dict(headers), **options)

    def connect(self):
        address = httpx.URL(self.url)
        return self.closing.enter_context(socket.create_connection((address.host, address.port), PATIENCE))

    def begin(self, role, path, files):
        """A connection on which the server is reading a POST's body, and the half that is not yet sent."""
        bearer = {"Authorization": f"Bearer {self.tokens.get(role, role)}", "Expect": "100-continue"}
        request, connection = httpx.Request("POST", self.url, headers=bearer, files=files), self.connect()
        head = [f"POST {path} HTTP/1.1", *map(": ".join, request.headers.items()), "", ""]
        connection.sendall("\r\n".join(head).encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        body = request.read()
        connection.sendall(body[: len(body) // 2])
        return connection, body[len(body) // 2 :]


def status_on(connection):
    reply = http.client.HTTPResponse(connection)
    with reply:
        reply.begin()
        reply.read()
    return reply.status


@contextmanager
def in_thread(
    site, *, seed=None, rate=100_000, pad=None, provider=None, roles=(), public_url=None, **sources
):
    """`provider` is one from `provider.py`, and `roles` maps its groups to roles."""
    served = Served(site.ledger)
    study = served.study = ServedStudy.at(site.plan, site.ledger, Sources(**sources), None, seed)
    study.warm(pad)
    with app.bound("127.0.0.1", 0, exposed=False) as listener:
        served.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        served.public_url = public_url or served.url.replace("127.0.0.1", "localhost")
        sign_in = provider and provider.sign_in_for(roles, served.public_url)
        served.app = app.application(study, rate, None, None, sign_in and sign_in.start)
        if sign_in:
            sign_in.add_to(served.app, site.plan.parent.name)
        server = app.configured(served.app, None, None)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with served.closing:
                wait_for(lambda: server.started)
                yield served
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_process(plan, *arguments, port=0, before=""):
    """Gives the process, with its address as `url`. `before` is Python to run in it first."""
    code = f"{before}\nfrom medagentrx.cli import main\nmain()"
    command = [sys.executable, "-c", code, "serve", *map(str, (plan, "--port", port, *arguments))]
    log = plan.with_name("serve.log")
    with (
        log.open("a") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=ENVIRONMENT
        ) as process,
    ):
        try:
            process.url = process.stdout.readline().strip()
            assert process.url, log.read_text()
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def parquet(frame):
    frame.to_parquet(data := io.BytesIO())
    return data.getvalue()


def form(candidate, meta=META, **tables):
    """The files of a request, made with none of the client's code."""
    files = {name: (name, parquet(table)) for name, table in {"candidate": candidate, **tables}.items()}
    return files | {"model_meta": ("model.yaml", json.dumps(meta).encode())}
