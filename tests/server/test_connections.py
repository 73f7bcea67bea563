"""Clients that stall, against `medagentrx serve` as a process."""

import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.server.servers import PATIENCE, Served, form, in_process, status_on, wait_for
from tests.support import META, Site, better, cohort, run

TABLE = cohort()
GOOD = better(TABLE)
FILES = form(GOOD)
HEALTH = b"GET /v1/health HTTP/1.1\r\nHost: guard\r\n\r\n"
GATED = """
import pathlib, time
from medagentrx.criteria.suite import Suite
measure, gate = Suite.measure, pathlib.Path({!r})

def gated(*arguments):
    while gate.exists():
        time.sleep(0.01)
    return measure(*arguments)

Suite.measure = gated
"""


@contextmanager
def serving(folder, *arguments):
    """No look is measured while the file `gate` exists."""
    site = Site(folder, TABLE)
    served = Served(site.ledger)
    served.site, served.gate = site, folder / "gate"
    with served.closing, in_process(site.plan, *arguments, before=GATED.format(str(served.gate))) as process:
        served.url, served.process = process.url, process
        yield served


def is_dropped(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def reserved(served):
    return lambda: b'"kind":"reservation"' in served.site.ledger.read_bytes()


def never_reading(served):
    """A connection that has asked for more than the kernel will hold for it."""
    connection = served.connect()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: guard\r\n\r\n" * 1000)
    return connection


def test_a_client_that_stalls_at_any_stage_is_dropped_and_spends_nothing(tmp_path):
    with serving(tmp_path, "--client-timeout", 2, "--rate", 100_000) as served:
        silent, half_head, second_head, refused = (served.connect() for _ in range(4))
        half_head.sendall(HEALTH[:20])
        second_head.sendall(HEALTH)
        refused.sendall(b"POST /v1/looks HTTP/1.1\r\nHost: guard\r\nContent-Length: 9\r\n\r\n")
        assert [status_on(second_head), status_on(refused)] == [200, 401]
        second_head.sendall(HEALTH[:20])
        refused.sendall(b"x")
        half_body, _ = served.begin("agent", "/v1/looks", FILES)
        deaf = never_reading(served)
        dripping, rest = served.begin("agent", "/v1/looks", FILES)
        with suppress(ConnectionError):
            for byte in rest[: 10 * PATIENCE]:
                if select.select([dripping], [], [], 0.1)[0]:
                    break
                dripping.sendall(bytes([byte]))
            else:
                raise AssertionError("a byte now and then kept the connection")
        assert all(map(is_dropped, (silent, half_head, second_head, refused, half_body, dripping)))

        def is_reset():
            with suppress(ConnectionError):
                return not deaf.send(b"\r\n")
            return True

        wait_for(is_reset)
        assert served.guard().looks_remaining() == 20


def test_a_slow_upload_and_a_long_wait_for_the_server_are_not_stalls(tmp_path):
    with serving(tmp_path, "--client-timeout", 2, "--pad", 0) as served:
        connection, rest = served.begin("agent", "/v1/looks", FILES)
        served.gate.touch()
        for start in range(0, len(rest), step := len(rest) // 30):
            connection.sendall(rest[start : start + step])
            time.sleep(0.1)
        wait_for(reserved(served))
        time.sleep(3)
        served.gate.unlink()
        assert status_on(connection) == 200


def test_sigterm_drops_stalled_clients_and_finishes_the_look_that_is_being_measured(tmp_path):
    with serving(tmp_path, "--pad", 0, "--rate", 100_000) as served, ThreadPoolExecutor() as pool:
        stalled, _ = served.begin("agent", "/v1/looks", FILES)
        never_reading(served)
        served.gate.touch()
        call = pool.submit(served.guard(patience=0).submit, GOOD, META)
        try:
            wait_for(reserved(served))
            served.process.terminate()
            assert is_dropped(stalled)
        finally:
            served.gate.unlink()
        assert call.result().looks_used == 1
        assert served.process.wait(PATIENCE) in (0, -signal.SIGTERM)
    assert len(served.site.entries("look")) == 1
    assert run("ledger", "replay", served.site.ledger).code == 0
