"""The dashboard on a real server, with tokens that a test can revoke."""

import re
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn
from fastapi import FastAPI

from medagentrx.server.dashboard import router
from medagentrx.store.sets import Sources
from medagentrx.study.handling import Handler
from tests.server.servers import ROLES

TOKENS = {f"{role}-token": (f"the-{role}", role) for role in ROLES}
BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}


@contextmanager
def hosted(ledger, tokens=TOKENS, *, opened=False, role="auditor"):
    """Gives a client that is signed in with that role, or as a supervisor who has opened the looks."""
    app = FastAPI()
    plan = ledger.with_name("change-plan.yaml")
    study = Handler.at(plan, ledger, Sources()) if plan.exists() else None
    app.include_router(router(ledger, tokens.get, study))
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.post("/dashboard/sign-in", data={"token": f"{'supervisor' if opened else role}-token"})
                if opened:
                    client.post("/dashboard/open")
                yield client
        finally:
            server.should_exit = True
            thread.join()


def text_of(reply):
    return " ".join(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", reply.text, flags=re.S).split())


def replayed(client):
    client.post("/dashboard/verification")
    deadline = time.monotonic() + 120
    while "refresh" in (reply := client.get("/dashboard/verification")).headers:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return reply.text
