"""Requests that are malformed, too large or too many. None of them spends a look."""

import gzip
import http.client
import json

import pytest

from medagentrx import InputError, LedgerError
from medagentrx.criteria import Finding, Severity
from medagentrx.server.access import Rate
from tests.server.servers import PATIENCE, form, in_thread
from tests.support import META, Site, better, cohort

TABLE = cohort()
GOOD = better(TABLE)
FILES = form(GOOD)
LIMIT = 300_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("door"), TABLE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDAGENTRX_MAX_TABLE_BYTES", str(LIMIT))
        patch.setenv("MEDAGENTRX_MAX_YAML_BYTES", "5000")
        with in_thread(site) as served:
            served.site = site
            yield served


@pytest.fixture
def served(server):
    before = server.site.entries()
    yield server
    assert server.site.entries() == before


def meta(data, kind="application/json"):
    return {"files": FILES | {"model_meta": ("m", data, kind)}}


def candidate(data):
    return {"files": FILES | {"candidate": ("c", data)}}


MALFORMED = {
    "Send multipart/form-data": {"json": {"candidate": "scores.parquet"}},
    "Missing boundary": {"content": b"x", "headers": {"content-type": "multipart/form-data"}},
    "cannot be read": {"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=b"}},
    "`model_meta` is missing": {"files": {"candidate": FILES["candidate"]}},
    "no part 'test_set'": {"files": FILES | {"test_set": FILES["candidate"]}},
    "nothing after `?`": {"files": FILES, "params": {"dry_run": 1}},
    "sent twice": {"files": [*FILES.items(), ("candidate", FILES["candidate"])]},
    "Too many files": {"files": [("candidate", ("c", b"x"))] * 20},
    "as plain text": {"files": FILES | {"mode": ("m", b"exact")}},
    "Choose `thresholdout`": {"files": FILES, "data": {"mode": "EXACT"}},
    "need both": {"files": form(GOOD, validation_previous=TABLE)},
    "not a JSON object": meta(b"[" * 4000),
    "not valid YAML": meta(b"version: [", "text/yaml"),
    "cannot be recorded": meta(b'{"version": "\\ud800"}'),
    "limit of 5,000 bytes": meta(b" " * 5001),
    "neither UTF-8 text": candidate(b"\x80\x04\x95 a pickle\n"),
    "not a whole Parquet file": candidate(FILES["candidate"][1][:500]),
    "unpacked, is over the limit": candidate(gzip.compress(b"row_id,y_score\n" + b"a,0\n" * LIMIT)),
    "is over the limit of 300,000": candidate(b"x" * (LIMIT + 1)),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_request_is_told_its_cause(served, message):
    reply = served.request("agent", "POST", "/v1/looks", **MALFORMED[message])
    assert (reply.status_code, reply.json()["error"]) == (422, "InputError")
    assert message in reply.json()["message"]


def test_a_path_that_a_client_names_is_not_opened(served):
    table, model = served.site.previous, served.site.folder / "model.yaml"
    model.write_text(json.dumps(META))
    for request in (
        {"files": {"model_meta": FILES["model_meta"]}, "data": {"candidate": str(table)}},
        {"files": FILES | {"candidate": (str(table), b"")}},
        candidate(str(table)),
        meta(json.dumps(str(model))),
        meta(str(model), "text/yaml"),
    ):
        assert served.request("agent", "POST", "/v1/looks", **request).status_code == 422


@pytest.mark.parametrize(
    ("role", "chunks", "status"),
    [("agent", None, 413), ("agent", 8, 413), ("auditor", None, 403), ("nobody", None, 401)],
)
def test_an_upload_is_refused_before_it_has_arrived(served, role, chunks, status):
    connection = http.client.HTTPConnection(served.url.removeprefix("http://"), timeout=PATIENCE)
    connection.putrequest("POST", "/v1/looks")
    connection.putheader("Authorization", f"Bearer {served.tokens.get(role)}")
    connection.putheader("Content-Type", "multipart/form-data; boundary=b")
    connection.putheader(*(("Transfer-Encoding", "chunked") if chunks else ("Content-Length", 1 << 40)))
    connection.endheaders()
    start = b'--b\r\nContent-Disposition: form-data; name="candidate"; filename="c"\r\n\r\n'
    for chunk in [start, *[b"x" * 50_000] * chunks] if chunks else []:
        connection.send(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    assert connection.getresponse().status == status
    connection.close()


def test_the_client_raises_for_what_is_too_large(served, tmp_path):
    with pytest.raises(InputError, match="limit of 300,000 bytes"):
        served.guard().submit(GOOD, META, cohort(8000, prefix="t"))
    (path := tmp_path / "large.csv").write_bytes(b"x" * (LIMIT + 1))
    with pytest.raises(InputError, match=r"large.csv\), unpacked, is over"):
        served.guard().submit(path, META)
    reply = served.request("agent", "POST", "/v1/reports", files={"finding": ("f", b" " * 70_000)})
    assert reply.status_code == 413


def test_a_bucket_holds_a_minutes_requests_and_refills_evenly():
    rate = Rate(per_minute=3)
    assert [rate.wait("a", 0) for _ in range(5)] == [0, 0, 0, 20, 20]
    assert (rate.wait("b", 0), rate.wait("a", 15), rate.wait("a", 20)) == (0, 5, 0)
    assert [rate.wait("a", 9999) for _ in range(4)] == [0, 0, 0, 20]


def test_too_many_requests_get_429_and_do_not_count_against_others(tmp_path):
    site = Site(tmp_path, TABLE)
    with in_thread(site, rate=2) as served:
        replies = [served.request("agent", "POST", "/v1/looks", files=FILES) for _ in range(3)]
        assert [reply.status_code for reply in replies] == [200, 200, 429]
        assert 0 < int(replies[2].headers["retry-after"]) <= 30
        assert len(site.entries("reservation")) == 2
        with pytest.raises(LedgerError, match="2 requests a minute"):
            served.guard(patience=0).looks_remaining()
        guesses = [served.request(f"mrx_{n}", "GET", "/v1/looks").status_code for n in range(3)]
        assert guesses == [401, 401, 429]
        assert served.request(None, "GET", "/v1/health").status_code == 200

        supervisor, finding = served.guard("supervisor", patience=0), Finding(Severity.LOW, "", validator="v")
        supervisor.report(finding, META)
        with pytest.raises(LedgerError, match="1 reports a minute"):
            supervisor.report(finding, META)
