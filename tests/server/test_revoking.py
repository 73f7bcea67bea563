"""A token that is revoked while its requests are under way."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from medagentrx import InputError
from medagentrx.criteria import Severity
from medagentrx.criteria.suite import Suite
from medagentrx.tables import schema
from tests.server.servers import PATIENCE, Served, form, in_process, in_thread, status_on
from tests.support import META, Site, better, cohort, run

TABLE = cohort()
GOOD = better(TABLE)
FILES = form(GOOD)
FINDING = json.dumps({"validator": "v", "severity": Severity.LOW, "summary": ""}).encode()
REPORT = {"finding": ("f", FINDING), "model_meta": FILES["model_meta"]}


def test_an_upload_that_ends_after_its_token_was_revoked_writes_nothing_on_any_route(tmp_path):
    site = Site(tmp_path, TABLE)
    served = Served(site.ledger)
    with served.closing, in_process(site.plan) as process:
        served.url, before = process.url, site.entries()
        routes = {"looks": FILES, "preflights": FILES, "checks": FILES, "reports": REPORT}
        uploads = [served.begin("supervisor", f"/v1/{path}", files) for path, files in routes.items()]
        assert run("token", "revoke", "supervisor", "--ledger", site.ledger).code == 0
        successor = served.store.create("supervisor", "supervisor")[0]
        for connection, rest in uploads:
            connection.sendall(rest)
        assert [status_on(connection) for connection, _ in uploads] == [401] * 4
        assert site.entries() == before
        for path, files in routes.items():
            assert served.request(successor, "POST", f"/v1/{path}", files=files).status_code == 200


def held_up(monkeypatch, owner, name):
    """Two events: the first is set when the function is reached, and it waits for the second."""
    real, reached, go = getattr(owner, name), threading.Event(), threading.Event()

    def waiting(*arguments):
        reached.set()
        assert go.wait(PATIENCE)
        return real(*arguments)

    monkeypatch.setattr(owner, name, waiting)
    return reached, go


def test_a_request_whose_tables_are_being_read_is_stopped(tmp_path, monkeypatch):
    site = Site(tmp_path, TABLE)
    with in_thread(site) as served, ThreadPoolExecutor() as pool:
        reached, go = held_up(monkeypatch, schema, "read_table")
        call = pool.submit(served.guard().submit, GOOD, META)
        assert reached.wait(PATIENCE)
        served.store.revoke("agent")
        go.set()
        with pytest.raises(InputError, match="revoked"):
            call.result()
    assert not site.entries("reservation")


def test_a_reserved_look_is_finished_and_the_one_that_waits_behind_it_is_stopped(tmp_path, monkeypatch):
    site = Site(tmp_path, TABLE)
    with in_thread(site, pad=0) as served, ThreadPoolExecutor() as pool:
        reached, go = held_up(monkeypatch, Suite, "measure")
        call = pool.submit(served.guard().submit, GOOD, META)
        assert reached.wait(PATIENCE)
        connection, rest = served.begin("agent", "/v1/looks", FILES)
        connection.sendall(rest)
        served.request(None, "GET", "/v1/health")
        served.store.revoke("agent")
        go.set()
        assert (call.result().looks_used, status_on(connection)) == (1, 401)
    assert len(site.entries("reservation")) == len(site.entries("look")) == 1
