"""`medagentrx serve` as a process: races, crashes, TLS and faults at the start."""

import datetime
import ipaddress
import json
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from medagentrx import InputError, LedgerError
from medagentrx.server import app
from tests.evidence.packed import BOMBS, PEAK
from tests.server.servers import PATIENCE, Served, form, in_process, in_thread, wait_for
from tests.support import META, Site, better, cohort, run, worse

TABLE = cohort()
GOOD = better(TABLE)
STALL = "import time, medagentrx.study.handling as study; study.observe = lambda *_: time.sleep(3600)"
MUTE = "import time, medagentrx.study.acts.looks as looks; looks.decision_of = lambda *_: time.sleep(3600)"


def certificate(path):
    """Self-signed, for loopback, with its key in the same file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=guard"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem) + private
    )
    return path


def test_32_clients_racing_over_tls_for_20_looks_get_exactly_20_answers(tmp_path):
    site, pem = Site(tmp_path, TABLE, looks=20), certificate(tmp_path / "tls.pem")
    served, start = Served(site.ledger), threading.Barrier(32)
    with served.closing, in_process(site.plan, "--tls-cert", pem) as process, ThreadPoolExecutor(32) as pool:
        served.url = process.url
        assert served.url.startswith("https://127.0.0.1:")
        with pytest.raises(LedgerError, match="CERTIFICATE_VERIFY_FAILED"):
            served.guard(patience=3600).looks_remaining()

        def race(guard):
            start.wait()
            return guard.submit(GOOD, META)

        guards = [served.guard(served.store.create("agent")[0], ca_file=pem) for _ in range(32)]
        decisions = list(pool.map(race, guards))
        served.closing.close()
        process.terminate()
        assert process.wait(PATIENCE) in (0, -signal.SIGTERM)
    assert sorted(d.looks_used for d in decisions if d.verdict is None) == list(range(1, 21))
    assert [d.failed_checks for d in decisions if d.verdict] == [("DATA-004",)] * 12
    assert len({look["request"]["caller"] for look in site.entries("look")}) == 20
    assert run("ledger", "replay", site.ledger).code == 0
    assert "mrx_" not in (tmp_path / "serve.log").read_text()


def test_a_retry_after_a_kill_costs_no_second_look(tmp_path):
    """Killed once between the reservation and the result, and once between the result and the reply."""
    site = Site(tmp_path, TABLE)
    served = Served(site.ledger)

    def recorded(kind):
        return lambda: f'"kind":"{kind}"'.encode() in site.ledger.read_bytes().replace(b" ", b"")

    with ThreadPoolExecutor() as pool, served.closing:
        with in_process(site.plan, before=STALL) as process:
            served.url, port = process.url, process.url.rpartition(":")[2]
            call = pool.submit(served.guard(patience=PATIENCE).submit, GOOD, META)
            wait_for(recorded("reservation"))
        with in_process(site.plan, port=port, before=MUTE):
            wait_for(recorded("look"))
            assert not call.done()
        with in_process(site.plan, port=port):
            decision = call.result()
            assert (decision.allowed, decision.looks_used, served.guard().looks_remaining()) == (True, 1, 19)
    assert len(site.entries("reservation")) == len(site.entries("look")) == 1
    assert run("ledger", "replay", site.ledger).code == 0


def test_after_a_release_or_a_revision_a_restart_goes_on_with_the_same_tokens(tmp_path):
    site = Site(tmp_path, TABLE, max_updates=2)
    with in_thread(site) as served:
        token = served.tokens["supervisor"]
        assert served.guard(token).check(GOOD, META)
    site.write_plan(max_updates=2, plan={"id": "TEST", "revision": 2})
    assert "PLAN-001" in run("serve", site.plan, "--port", 0).err
    assert run("plan", "adopt", site.plan).code == 0
    with in_thread(site, previous=GOOD, test_set=TABLE) as served:
        decision = served.guard(token, mode="exact").submit(TABLE, META)
    assert (decision.failed_checks, decision.looks_used) == (("PERF-001",), 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--previous", "absent.parquet"], "absent.parquet) cannot be read"),
        (["--tls-cert", "absent.pem"], "for TLS"),
        (["--tls-key", "key.pem"], "needs --tls-cert"),
        (["--noise-scale", 0], "must be above 0"),
        (["--pad", "nan"], "Give seconds"),
    ],
)
def test_a_fault_stops_the_start_and_opens_no_ledger(tmp_path, arguments, message):
    site = Site(tmp_path, TABLE)
    ran = run("serve", site.plan, "--port", 0, *arguments)
    assert (ran.code, ran.out, site.entries()) == (3, "", [])
    assert message in ran.err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_uploads_that_unpack_hugely_are_refused_in_little_memory(tmp_path):
    site = Site(tmp_path, TABLE)
    served = Served(site.ledger)
    with served.closing, in_process(site.plan) as process:
        served.url = process.url
        for bomb in BOMBS.values():
            files = form(GOOD) | {"candidate": ("c", bomb())}
            reply = served.request("agent", "POST", "/v1/looks", files=files)
            assert (reply.status_code, "unpacked, is over" in reply.text) == (422, True)
            assert eval(PEAK.format(process.pid)) < 500
    assert not site.entries("reservation")


def test_a_port_in_use_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = run("serve", Site(tmp_path, TABLE).plan, "--port", taken.getsockname()[1])
    assert (ran.code, "Cannot listen" in ran.err) == (3, True)


def test_any_address_but_loopback_needs_tls(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)  # so that a broken check cannot open a port
    with pytest.raises(InputError, match="without TLS"):
        app.bound("0.0.0.0", 0, exposed=False)


def test_submit_with_url_has_the_exit_codes_of_submit(tmp_path, monkeypatch):
    site, scores, meta = Site(tmp_path / "site", TABLE, looks=2), tmp_path / "c.csv", tmp_path / "m.yaml"
    meta.write_text(json.dumps(META))
    with in_thread(site, seed=1) as served:
        monkeypatch.setenv("MEDAGENTRX_TOKEN", served.tokens["agent"])

        def submit(*more, table=GOOD):
            table.to_csv(scores)
            return run("submit", "--url", served.url, "--candidate", scores, "--model-meta", meta, *more)

        assert submit("--dry-run", "--json").json["looks_used"] == 0
        assert "the server sets --seed" in submit("--seed", 0).err
        assert "not auditors" in submit("--token", served.tokens["auditor"]).err
        assert [submit(table=table).code for table in (GOOD[1:], GOOD, worse(TABLE), GOOD)] == [3, 0, 1, 2]
    assert "Give its --url" in run("submit", "--candidate", scores, "--token", "t").err
