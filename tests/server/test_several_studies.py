"""One `medagentrx serve` with two studies, each in its own process."""

import os
import re
import signal
from html import unescape
from types import SimpleNamespace

import psutil
import pytest

from medagentrx.server.apart import FROM_THE_FRONT
from medagentrx.server.study import ServedStudy
from medagentrx.store.sets import Sources
from tests.server.provider import provider, visiting, way_back
from tests.server.servers import Served, form, in_process, wait_for
from tests.support import META, Site, better, run, worse


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    signed = {"release": 1, "approvers": {"Lead": run("key", "new", folder / "lead").out.strip()}}
    sites = {"sepsis": Site(folder / "sepsis"), "stroke": Site(folder / "stroke", approvals=signed)}
    assert sites["stroke"].check(better(sites["stroke"].table), by="Analyst").verdict == "PENDING"
    roles = "auditor=quality", "stroke:approver=neurology", "sepsis:supervisor=intensive-care"
    with provider() as hospital:
        options = "--oidc-issuer", hospital.url, "--pad", 0, *(f"--role={each}" for each in roles)
        for subject in ("quality", "neurology", "intensive-care"):
            hospital.add(subject, groups=[subject])
        secret = "import os; os.environ['MEDAGENTRX_OIDC_SECRET'] = 'secret'"
        with in_process(sites["sepsis"].plan, sites["stroke"].folder, *options, before=secret) as process:
            served = {name: Served(site.ledger) for name, site in sites.items()}
            for name, each in served.items():
                each.url, each.site = f"{process.url}/studies/{name}", sites[name]
            url = process.url.replace("127.0.0.1", "localhost")
            with served["sepsis"].closing, served["stroke"].closing:
                yield SimpleNamespace(url=url, process=process, **served)


def listed(client):
    return re.findall('id="study-([^"]*)"', client.get("/", follow_redirects=True).text)


def test_each_study_has_its_own_tokens_and_its_own_ledger(server):
    sepsis, stroke, before = server.sepsis, server.stroke, server.stroke.site.entries()
    assert sepsis.guard().submit(worse(sepsis.site.table), META).looks_used == 1
    files = form(worse(stroke.site.table))
    assert stroke.request(sepsis.tokens["supervisor"], "POST", "/v1/checks", files=files).status_code == 401
    assert stroke.request(None, "POST", "/v1/reports", content=iter([b"x" * 70_000] * 3)).status_code == 401
    assert stroke.site.entries() == before


def test_the_front_page_lists_what_needs_attention_in_the_visitors_own_studies(server):
    with visiting(server.url) as stranger:
        assert not re.search("sepsis|stroke", stranger.get("/", follow_redirects=True).text)
        stranger.post("/dashboard/sign-in", data={"token": server.sepsis.tokens["agent"]})
        assert listed(stranger) == []
        stranger.post("/dashboard/sign-in", data={"token": server.sepsis.tokens["auditor"]})
        assert listed(stranger) == ["sepsis"]
        stranger.post("/dashboard/sign-out")
        assert listed(stranger) == []
    with visiting(server.url, "quality") as auditor:
        assert listed(auditor) == ["stroke", "sepsis"]
        assert auditor.get("/dashboard").text.count("waits for a decision") == 1


def test_a_role_in_one_study_is_none_in_the_other(server):
    before = server.stroke.site.entries()
    with visiting(server.url, "intensive-care") as client:
        assert listed(client) == ["sepsis"]
        assert "(supervisor)" in client.get("/studies/sepsis/dashboard").text
        claim = {FROM_THE_FRONT: '{"person": {"name": "x", "roles": ["supervisor"], "key": "x"}}'}
        for method, path in (("GET", ""), ("POST", "/open")):
            reply = client.request(method, f"/studies/stroke/dashboard{path}", headers=claim)
            assert reply.status_code == 403 and "has no role in this study" in reply.text
    assert server.stroke.site.entries() == before


def test_no_link_or_form_of_a_study_leads_out_of_it(server):
    home = "/studies/stroke/dashboard"
    with visiting(server.url) as client:
        assert (
            "next=%2Fstudies%2Fstroke%2Fdashboard"
            in client.get("/studies/stroke", follow_redirects=True).text
        )
        assert client.get(way_back(client, "neurology", home)).headers["location"] == home
        seen, waiting = {"/"}, [home, f"{home}/open"]
        while waiting:
            seen.add(path := waiting.pop())
            page = client.get(path)
            assert page.status_code == 200 and "Study: stroke" in page.text, path
            assert all(each.startswith(home) for each in re.findall('action="(/[^"]*)"', page.text))
            links = set(map(unescape, re.findall('href="(/[^"]*)"', page.text))) - seen - {*waiting}
            assert all(each.startswith(home) for each in links), path
            waiting += (each for each in links if "?" not in each)
        assert f"{home}/runs/3" in seen and "Study: stroke" in client.post(f"{home}/decide").text
        client.post(f"{home}/sign-out", follow_redirects=True)
        assert listed(client) == []


def test_a_study_that_stands_still_or_dies_stops_no_other_and_none_outlives_the_front(server):
    first, second = sorted(psutil.Process(server.process.pid).children(), key=psutil.Process.create_time)
    assert "MEDAGENTRX_OIDC_SECRET" not in first.environ()
    first.suspend()  # as it does while it pads a look
    assert server.stroke.request("auditor", "GET", "/v1/status").status_code == 200
    first.kill()
    assert server.sepsis.request("agent", "GET", "/v1/looks").status_code == 503
    with visiting(server.url, "quality") as client:
        assert 'id="silent"' in client.get("/dashboard").text
    wait_for(lambda: server.sepsis.request("agent", "GET", "/v1/looks").status_code == 200)
    children = psutil.Process(server.process.pid).children()
    os.kill(server.process.pid, signal.SIGKILL)

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert second in children
    wait_for(lambda: all(map(gone, children)))


def test_the_other_studies_folders_are_hidden_from_a_model_under_every_plan(tmp_path):
    site = Site(tmp_path)
    study = ServedStudy.at(site.plan, None, Sources())
    study.hide(["/srv/other"])
    assert "/srv/other" in study._sets.hidden and "/srv/other" in study.store_under(study.plan).hidden


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("a/x/plan.yaml b/x/plan.yaml", "its own name"),
        ("a/plan.yaml _b/plan.yaml", "Rename it"),
        ("a/plan.yaml b/plan.yaml --ledger x", "in its own folder"),
        ("a/plan.yaml b/plan.yaml", "The study a cannot be served"),
    ],
)
def test_studies_that_cannot_be_served_stop_the_start(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    ran = run("serve", "--port", 0, *arguments.split())
    assert ran.code == 3 and said in ran.err
