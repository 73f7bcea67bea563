"""What `RemoteGuard` does when the network or a proxy fails, against a scripted server."""

import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from medagentrx import InputError, LedgerError
from medagentrx.client import RemoteGuard
from tests.support import META, better, cohort

GOOD = better(cohort(10))
YES = {"allowed": True, "reason": "", "looks_remaining": 1, "looks_used": 1, "failed_checks": []}
YES |= {"verdict": None, "receipt": "r"}
HANG_UP = None


@pytest.fixture
def scripted():
    """Replies with `statuses` in turn, and notes each request's path and id."""
    statuses, seen = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            seen.append((self.path, *re.findall(rb'name="request_id"\r\n\r\n(.*?)\r\n', body)))
            if status := statuses.pop(0):
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(json.dumps(YES).encode() if status == 200 else b"<h1>A proxy's page</h1>")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with RemoteGuard(f"http://127.0.0.1:{server.server_port}/guard", "t", patience=600) as guard:
            yield guard, statuses, seen
        server.shutdown()


def test_a_look_is_retried_under_one_request_id_and_the_next_has_another(scripted):
    guard, statuses, seen = scripted
    statuses += [HANG_UP, 502, 429, 200, 200]
    assert guard.submit(GOOD, META)
    assert guard.submit(GOOD, META)
    assert (len(set(seen[:4])), len(set(seen)), seen[0][0]) == (1, 2, "/guard/v1/looks")


@pytest.mark.parametrize("failure", [HANG_UP, 504])
def test_a_preflight_that_may_have_arrived_is_not_sent_twice(scripted, failure):
    guard, statuses, seen = scripted
    statuses += [429, failure, 200]
    with pytest.raises(LedgerError):
        guard.preflight(GOOD, META)
    assert len(seen) == 2


@pytest.mark.parametrize("status", [201, 307, 404, 500])
def test_a_reply_that_is_not_a_guards_is_no_answer_and_is_not_followed(scripted, status):
    guard, statuses, seen = scripted
    statuses += [status, 200]
    with pytest.raises(LedgerError, match="not a guard's reply"):
        guard.submit(GOOD, META)
    assert len(seen) == 1


def test_giving_up_tells_the_request_id_and_not_the_token():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        guard = RemoteGuard(f"http://127.0.0.1:{deaf.getsockname()[1]}", "mrx_secret", patience=0.2)
        with pytest.raises(LedgerError, match=r"No answer.*`request_id` was '[0-9a-f-]{36}'") as raised:
            guard.submit(GOOD, META)
    assert "mrx_secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "token", "message"),
    [
        ("127.0.0.1:1", "t", "not a guard's address"),
        ("change-plan.yaml", "t", "not a guard's address"),
        (None, "t", "not a guard's address"),
        ("http://127.0.0.1:1", None, "MEDAGENTRX_TOKEN"),
        ("http://127.0.0.1:1", "a\r\nX-Other: 1", "no usable token"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(monkeypatch, url, token, message):
    monkeypatch.delenv("MEDAGENTRX_TOKEN", raising=False)
    with pytest.raises(InputError, match=message):
        RemoteGuard(url, token)


def test_the_client_needs_no_other_extra_and_each_command_names_its_own():
    code = """
import sys
sys.modules.update(dict.fromkeys(["fastapi", "starlette", "uvicorn", "mcp", "sklearn", "httpx"]))
from medagentrx.cli import run
for command in ("serve", "mcp --url u", "submit --candidate c --url u"):
    assert run(command.split()) == 3
del sys.modules["httpx"]
from medagentrx.client import RemoteGuard
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert re.findall(r"needs the `(\w+)` extra", ran.stderr) == ["server", "mcp", "client"]
