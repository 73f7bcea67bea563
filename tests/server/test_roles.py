"""Every route, with every role and with none, and what an agent can learn from the replies."""

import base64
import json
import logging
import re

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts

from medagentrx import InputError, LedgerError
from medagentrx.audit.findings import Findings
from medagentrx.guard import Verdict
from medagentrx.protocol.codec import to_json
from medagentrx.study import handling as study
from tests.server.servers import ROLES, form, in_thread
from tests.support import AUROC, META, Site, better, cohort, fingerprint, run, scored, worse

TABLE = cohort()
GOOD, BAD = better(TABLE), worse(TABLE)
CALLERS = (*ROLES, "mrx_unknown", None)
ASKERS, READERS = {"agent", "supervisor"}, {"supervisor", "approver", "auditor"}
DECIDERS = {"supervisor", "approver"}
ADMITTED = {
    ("GET", "/openapi.json"): set(CALLERS),
    ("GET", "/docs"): set(CALLERS),
    ("GET", "/v1/health"): set(CALLERS),
    ("GET", "/v1/releases/status"): set(CALLERS),
    ("GET", "/v1/modifications"): set(ROLES),
    ("GET", "/v1/looks"): set(ROLES),
    ("POST", "/v1/looks"): ASKERS,
    ("POST", "/v1/preflights"): ASKERS,
    ("POST", "/v1/reports"): ASKERS,
    **{("POST", f"/v1/{act}"): ASKERS for act in ("baselines", "rehearsals", "nominations")},
    ("GET", "/v1/readme"): set(ROLES),
    ("GET", "/v1/status/own"): set(ROLES),
    ("POST", "/v1/checks"): {"supervisor"},
    ("GET", "/v1/status"): set(ROLES),
    ("GET", "/v1/releases"): READERS,
    ("GET", "/v1/approvals"): READERS,
    ("POST", "/v1/checks/continue"): {"supervisor"},
    ("POST", "/v1/approvals"): DECIDERS,
    ("POST", "/v1/declines"): DECIDERS,
    ("GET", "/v1/data"): READERS,
    **{("POST", f"/v1/data{act}"): {"supervisor"} for act in ("", "/updates", "/retractions", "/erasures")},
    ("POST", "/v1/rollbacks"): {"supervisor"},
    ("POST", "/v1/monitor"): {"supervisor"},
    ("GET", "/v1/entries"): READERS,
    ("GET", "/v1/findings"): READERS,
    ("GET", "/v1/findings/correlations"): READERS,
}
PAGES = {("POST", "/dashboard/open"): {"supervisor"}, ("POST", "/dashboard/patients"): {"supervisor"}}
"""Every other address of the dashboard is for all readers."""
DECIDING = {
    ("POST", "/dashboard/decide"): DECIDERS,
    **{(method, "/dashboard/rollback"): {"supervisor"} for method in ("GET", "POST")},
    **{(method, "/dashboard/enrol/{secret}"): {"approver"} for method in ("GET", "POST")},
}
NEED_MORE = {
    ("POST", f"/v1/{name}")
    for name in ["checks/continue", "approvals", "declines", "data", "rollbacks", "monitor"]
} | {("POST", f"/v1/data/{name}") for name in ["updates", "retractions", "erasures"]}
NEED_MORE |= {("POST", f"/v1/{name}") for name in ["baselines", "rehearsals", "nominations"]}
"""These let a supervisor in, and may then refuse the form that is sent here. `tests/life/` uses them."""


def routes(served):
    """From the application itself, so that a new route cannot go unwalked."""
    found = iter_route_contexts(served.app.routes)
    return [(method, route.path) for route in found for method in route.methods if method != "HEAD"]


def call(served, caller, method, path):
    options = {}
    if path == "/v1/reports":
        finding = json.dumps({"validator": "llm_critic", "severity": "LOW", "summary": "Hm."})
        options["files"] = {"finding": ("f", finding), "model_meta": form(GOOD)["model_meta"]}
    elif path.endswith("/sign-in"):
        options["data"] = {"token": served.tokens.get(caller, caller) or ""}
    elif method == "POST" and path.startswith("/v1"):
        options["files"] = form(GOOD)
    return served.request(caller, method, re.sub(r"\{\w+\}", "3", path), **options)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("roles"), TABLE, looks=100, max_updates=5)
    with in_thread(site, seed=1) as served:
        served.site = site
        assert served.guard("supervisor").check(GOOD, META).entry == 3
        yield served


@pytest.mark.parametrize("caller", CALLERS)
def test_each_route_admits_its_roles_and_no_other(served, caller):
    assert set(ADMITTED) == {route for route in routes(served) if not route[1].startswith("/dashboard")}
    assert ("GET", "/dashboard") in routes(served)
    for route in routes(served):
        before = served.site.ledger.read_bytes()
        reply = call(served, caller, *route)
        if caller in (ADMITTED | PAGES | DECIDING).get(route, READERS):
            admitted = (200, 422) if route in NEED_MORE | DECIDING.keys() else (200, 303)
            assert reply.status_code in admitted, (route, reply.text)
        else:
            assert reply.status_code == (403 if caller in ROLES else 401), route
            assert served.site.ledger.read_bytes() == before
        assert reply.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("role", ["auditor", "approver"])
def test_no_route_lets_a_reader_write_or_see_a_closed_look(tmp_path, role):
    site = Site(tmp_path, TABLE)
    with in_thread(site, pad=0) as served:
        assert served.request(role, "GET", "/v1/entries?open=true").status_code == 200  # nothing is closed
        served.guard().submit(BAD, META)
        before, figure = site.ledger.read_bytes(), repr(site.entries("look")[0]["slack"])
        for method, path in routes(served):
            if (method, path) != ("POST", "/dashboard/verification"):  # a replay, which takes long
                assert figure not in call(served, role, method, f"{path}?open=true").text
        with pytest.raises(InputError, match="`open` is for supervisors"):
            served.guard(role).findings.open().rows()
        assert site.ledger.read_bytes() == before
        assert figure in served.request("supervisor", "GET", "/v1/entries?open=true").text


def test_the_openapi_document_states_the_roles_and_its_page_needs_nothing_from_outside(served):
    paths = served.request(None, "GET", "/openapi.json").json()["paths"]
    stated = {(m.upper(), p): set(o.get("x-roles", CALLERS)) for p in paths for m, o in paths[p].items()}
    assert stated == {route: roles for route, roles in ADMITTED.items() if route[1].startswith("/v1")}
    page = served.request(None, "GET", "/docs")
    assert all(f"{method} {path}" in page.text for method, path in stated)
    assert not re.search(r"//|<script|<link|<img|url\(", page.text)
    assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_an_agent_has_no_exact_mode_and_cannot_choose_the_noise_or_fetch_anothers_answer(served):
    supervisor = served.guard("supervisor", mode="exact")
    assert supervisor.submit(BAD, META, request_id="one").failed_checks == ("PERF-001",)
    before = served.site.entries()
    for ask in (served.guard(mode="exact").submit, served.guard(mode="exact").preflight):
        with pytest.raises(InputError, match="Exact mode is for supervisors"):
            ask(BAD, META)
    reply = served.request("agent", "POST", "/v1/looks", files=form(BAD), data={"noise_scale": "1e-9"})
    assert (reply.status_code, served.site.entries()) == (422, before)
    assert served.guard().submit(BAD, META, request_id="one").failed_checks == ()
    assert [look["request"]["caller"] for look in served.site.entries("look")[-2:]] == ["supervisor", "agent"]


def test_a_quota_stops_one_agent_and_outlives_its_token(served):
    guard = served.guard(served.store.create("agent", "tuner", quota=2)[0])
    assert guard.looks_remaining() == 2
    assert [guard.submit(GOOD, META).looks_remaining for _ in range(2)] == [1, 0]
    assert "Your quota of 2" in guard.submit(GOOD, META).reason
    assert served.guard().looks_remaining() > 50
    served.store.revoke("tuner")
    with pytest.raises(InputError, match="revoked"):
        guard.looks_remaining()
    assert served.guard(served.store.create("agent", "tuner", quota=3)[0]).looks_remaining() == 1


def test_readers_get_what_the_custodians_own_tools_give(served):
    served.guard().submit(BAD, META)
    local, remote = Findings(served.site.ledger).open(), served.guard("supervisor").findings.open()
    assert remote.correlations("PERF-001") == local.correlations("PERF-001") != []
    assert remote.correlations(["PERF-001", "DATA-002"]) == []
    assert remote.correlations(mode="or") == local.correlations(mode="or")
    assert remote.rows() == local.rows()
    for bad in ({"validators": ["PERF-01"]}, {"validators": []}, {"severity": "dire"}, {"mode": "xor"}):
        with pytest.raises(InputError):
            remote.correlations(**bad)
    with pytest.raises(InputError, match="not agents"):
        served.guard().findings.correlations()
    assert (
        served.request("auditor", "GET", "/v1/status").json()
        == run("status", served.site.ledger, "--json").json
    )
    assert (
        served.request("auditor", "GET", "/v1/entries?start=1&limit=2").json() == served.site.entries()[1:3]
    )


def test_a_remote_formal_check_is_the_local_one(tmp_path):
    sealed = cohort(seed=5, prefix="s")
    sites = [Site(tmp_path / name, TABLE, release=sealed) for name in "ab"]
    tables = {"previous": TABLE.merge(sealed, how="outer")[["row_id", "y_score"]], "test_set": TABLE}
    with in_thread(sites[0], release_set=sealed, **tables) as served:
        remote = served.guard("supervisor").check(better(sealed), META)
    local = sites[1].check(better(sealed), release_set=sealed, **tables)
    assert remote.verdict is Verdict.ACCEPTED
    assert to_json(remote.criteria) == to_json(local.criteria)
    assert (remote.level, remote.messages) == (local.level, local.messages)


def heard(site):
    """All that an agent receives, with only what it may learn from labels blanked out."""
    own = cohort(seed=9, prefix="v")
    with in_thread(site, seed=1) as served:
        replies = []
        for candidate in (GOOD, BAD, scored(TABLE, 0.5), scored(TABLE, TABLE["y_true"] * 1.0), GOOD[1:]):
            for more in ({}, {"validation_candidate": better(own), "validation_previous": own}):
                replies.append(served.request("agent", "POST", "/v1/looks", files=form(candidate, **more)))
        replies += [call(served, caller, *route) for route in routes(served) for caller in ("agent", None)]
        replies += [served.request("agent", "POST", "/v1/looks", files=form(GOOD))]
        replies += [served.request("agent", "GET", p) for p in ("/v1/absent", "/dashboard/runs/9999")]
    assert "DATA-004" in replies[-3].text

    def blanked(reply):
        headers = {name: value for name, value in reply.headers.items() if name != "date"}
        assert int(headers.pop("content-length")) == len(reply.content)
        text = re.sub(r'"receipt":"1\.\w+\.(\d+)[\w.]+"', r"entries \1", reply.text)
        if reply.url.path == "/v1/releases/status":  # each study has its own key and name
            text = str(json.loads(base64.b64decode(reply.json()["payload"]))["predicate"]["releases"])
        if reply.url.path.startswith("/v1/status") and reply.is_success:  # it repeats the caller's own bits
            text = re.sub(r'"best":(null|\{[^}]*\})|"allowed":\w+', "the bit", text)
        text = re.sub(r'"allowed":\w+,"reason":"(Yes|No)\. This is one noisy bit[^"]*"', "the bit", text)
        return reply.status_code, headers, text

    return [blanked(reply) for reply in replies], [reply.json().get("allowed") for reply in replies[:8]]


def test_other_labels_change_nothing_that_an_agent_receives_but_the_bit(tmp_path):
    slope = {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.25]}
    subgroups = {"by": ["sex"], "metric": "auroc", "max_drop": 0.1, "min_events": 30}
    plan = {"looks": 9, "criteria": [AUROC, slope], "performance": {"subgroups": subgroups}}
    labels = (TABLE["y_true"], 1 - TABLE["y_true"], (np.arange(len(TABLE)) == 0) * 1)
    (first, bits), *others = (
        heard(Site(tmp_path / str(n), TABLE.assign(y_true=y), **plan)) for n, y in enumerate(labels)
    )
    assert fingerprint(TABLE) not in str(first)
    for replies, other_bits in others:
        assert replies == first
        assert other_bits != bits


def test_faults_on_the_custodians_side_are_logged_and_kept_from_agents(tmp_path, caplog, monkeypatch):
    site = Site(tmp_path / "secret-place", TABLE)

    def fault(served, match):
        caplog.clear()
        reply = served.request("agent", "POST", "/v1/looks", files=form(GOOD))
        assert reply.status_code == 500
        assert match in caplog.text
        assert not re.search(f"{match}|secret-place|Traceback", reply.text)
        return reply.text

    with caplog.at_level(logging.ERROR), in_thread(site) as served:
        with monkeypatch.context() as patch:
            patch.setattr(study, "observe", lambda *_: {}["label 1 in row 7"])
            said = fault(served, "label 1 in row 7")
        assert served.guard().looks_remaining() == 19

        TABLE.assign(y_true="maybe").to_parquet(site.previous)
        served.study._sets = served.study._fresh_sets()  # as after a refusal that a table caused
        assert fault(served, "maybe") == said
        with pytest.raises(InputError, match="maybe"):
            served.guard("supervisor").submit(GOOD, META)

        site.ledger.with_name("ledger.jsonl.head").unlink()
        assert fault(served, "head") == said
        with pytest.raises(LedgerError, match="secret-place"):
            served.guard("supervisor").looks_remaining()
