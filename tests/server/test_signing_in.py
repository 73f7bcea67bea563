"""Signing in through a real provider, and every way in which its answer must not be believed."""

import json
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import time_machine
from joserfc.jwk import KeySet, RSAKey
from werkzeug.wrappers import Request, Response

from tests.server.provider import OpenIDCode, provider, visiting, way_back
from tests.server.servers import in_thread
from tests.support import META, Site, run, worse

ROLES = {"leads": "approver", "cn=safety,dc=test": "supervisor", "quality": "auditor"}


@pytest.fixture(scope="module")
def hospital():
    with provider() as hospital:
        hospital.add("lead", groups=["leads", "canteen"])
        hospital.add("officer", groups=["cn=safety,dc=test", "quality"])
        hospital.add("porter", groups=["canteen", "supervisor"])
        yield hospital


@pytest.fixture(scope="module")
def served(hospital, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("signing-in"))
    site.guard().submit(worse(site.table), META)
    with in_thread(site, pad=0, provider=hospital, roles=ROLES) as served:
        served.site = site
        yield served


@pytest.fixture
def altered(hospital, monkeypatch):
    """Changes the JSON with which the provider answers at one path."""

    def alter(path, change):
        honest = hospital.app.wsgi_app

        @Request.application
        def answer(request):
            reply = Response.from_app(honest, request.environ)
            if request.path == path:
                reply.set_data(json.dumps(change(json.loads(reply.get_data()))))
            return reply

        monkeypatch.setattr(hospital.app, "wsgi_app", answer)

    return alter


def is_in(client):
    return client.get("/dashboard").status_code == 200


def test_a_person_comes_back_to_the_page_they_asked_for_with_their_groups_roles(served):
    with visiting(served.public_url) as client:
        form = client.get("/dashboard/releases")
        assert f'href="{served.public_url}/sign-in?next=%2Fdashboard%2Freleases"' in form.text
        arrival = client.get(way_back(client, "lead", "/dashboard/releases"))
        assert arrival.headers["location"] == "/dashboard/releases"
        assert "HttpOnly" in arrival.headers["set-cookie"]
        assert "lead@hospital.test (approver)" in client.get("/dashboard").text
        assert client.post("/dashboard/open").status_code == 403
        assert client.get("/v1/status").status_code == 401  # a cookie is no token


def test_an_act_records_the_name_that_the_provider_gave_and_only_from_our_own_page(served):
    before = served.site.entries()
    with visiting(served.public_url, "officer") as client:
        assert client.post("/dashboard/open", headers={"Origin": "http://localhost:1"}).status_code == 403
        assert served.site.entries() == before
        client.post("/dashboard/open", data={"by": "Someone else"})
        assert "<svg" in client.get("/dashboard/runs/3").text
    assert [each["caller"] for each in served.site.entries("disclosure")] == ["officer@hospital.test"]


@pytest.mark.parametrize(
    ("subject", "claims", "status"),
    [
        ("porter", None, 403),
        ("ungrouped", {}, 403),
        ("in-a-longer-name", {"groups": "team-leads"}, 403),
        ("unverified", {"groups": ["leads"], "email_verified": False}, 401),
        ("nameless", {"groups": ["leads"], "email": None}, 401),
    ],
)
def test_a_person_with_no_role_or_no_verified_name_changes_nothing(hospital, served, subject, claims, status):
    if claims is not None:
        hospital.add(subject, **claims)
    before = served.site.snapshot()
    with visiting(served.public_url, subject) as client:
        assert client.arrival.status_code == status and "set-cookie" not in client.arrival.headers
        assert not is_in(client) and client.post("/dashboard/open").status_code == 401
    assert served.site.snapshot() == before


def test_an_answer_counts_only_once_and_in_the_browser_that_asked(served):
    with visiting(served.public_url) as first, visiting(served.public_url) as second:
        answer, own = httpx.URL(way_back(first, "officer")), httpx.URL(way_back(second, "lead"))
        assert second.get(answer).status_code == 400
        # Another's code under one's own state gives an ID token with the other's nonce.
        assert second.get(own.copy_set_param("code", answer.params["code"])).status_code == 401
        attempt = dict(second.cookies)
        assert second.get(own).status_code == 303
        first.cookies = attempt
        assert first.get(own).status_code == 401 and not is_in(first)


def test_the_request_has_a_code_challenge_and_leads_back_to_the_dashboard_alone(served):
    with visiting(served.public_url) as client:
        asked = httpx.URL(client.get("/sign-in", headers={"Host": "other.test"}).headers["location"]).params
        assert asked["code_challenge_method"] == "S256"
        assert asked["redirect_uri"] == f"{served.public_url}/sign-in/callback"
        for back in ("//other.test", "https://other.test/dashboard", "/studies/../dashboard"):
            assert client.get(way_back(client, "lead", back)).headers["location"] == "/dashboard"


def test_an_id_token_that_the_providers_keys_did_not_sign_is_refused(served, altered):
    def other_key(published):
        key = RSAKey.generate_key(2048, {"kid": published["keys"][0]["kid"]})
        return KeySet([key]).as_dict(private=False)

    altered("/jwks", other_key)
    with visiting(served.public_url, "officer") as client:
        assert client.arrival.status_code == 401 and not is_in(client)


@pytest.mark.parametrize("wrong", [{"iss": "http://127.0.0.1:1"}, {"aud": "another-client"}, {"exp": 1000}])
def test_an_id_token_of_another_issuer_client_or_time_is_refused(hospital, served, monkeypatch, wrong):
    monkeypatch.setattr(OpenIDCode, "get_client_claims", lambda *_: {"iss": hospital.url} | wrong)
    with visiting(served.public_url, "officer") as client:
        assert client.arrival.status_code == 401 and not is_in(client)


def test_an_answer_without_an_id_token_is_refused(served, altered):
    altered("/oauth2/token", lambda token: {key: value for key, value in token.items() if key != "id_token"})
    with visiting(served.public_url, "officer") as client:
        assert client.arrival.status_code == 401 and not is_in(client)


@pytest.mark.parametrize(("subject", "admitted"), [("terse", True), ("another", False)])
def test_groups_may_come_from_userinfo_if_that_is_of_the_same_person(
    hospital, served, altered, subject, admitted
):
    hospital.add("terse")
    altered("/userinfo", lambda claims: claims | {"groups": ["leads"], "sub": subject})
    with visiting(served.public_url, "terse") as client:
        assert is_in(client) == admitted


def test_a_session_ends_at_signing_out_after_8_hours_and_when_the_groups_are_gone(hospital, served):
    hospital.add("leaver", groups=["leads"])
    with visiting(served.public_url, "leaver") as client:
        copy = dict(client.cookies)
        assert client.post("/sign-out", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
        assert "has ended" in client.post("/dashboard/sign-out", follow_redirects=True).text
        client.cookies = copy
        assert not is_in(client)
    with visiting(served.public_url, "leaver") as client:
        cookie = {"Cookie": client.arrival.headers["set-cookie"].split(";")[0]}
        with time_machine.travel(datetime.now(UTC) + timedelta(hours=8)):
            assert served.request(None, "GET", "/dashboard", cookie).status_code == 401
        assert is_in(client)
        hospital.add("leaver", groups=[])
        with visiting(served.public_url, "leaver"):
            assert "has no role in this study" in client.get("/dashboard").text


def test_an_attempt_lapses(served):
    with visiting(served.public_url) as client:
        answer = httpx.URL(way_back(client, "lead")).raw_path.decode()
        cookie = {"Cookie": "; ".join(map("=".join, client.cookies.items()))}
        with time_machine.travel(time.time() + 901):
            assert served.request(None, "GET", answer, cookie).status_code == 400
        assert served.request(None, "GET", answer, cookie).status_code == 303


def test_tokens_work_while_the_provider_is_down(served):
    with provider() as gone:
        pass
    with in_thread(served.site, pad=0, provider=gone, roles=ROLES) as other, visiting(other.url) as client:
        assert "does not answer" in client.get("/sign-in").text
        client.post("/dashboard/sign-in", data={"token": other.tokens["supervisor"]})
        assert is_in(client)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--role approver=leads", "Give --oidc-issuer"),
        ("--oidc-issuer ISSUER", "no group has a role"),
        ("--oidc-issuer ISSUER --role agent=leads", "An agent needs a token"),
        ("--oidc-issuer ISSUER --role other:auditor=leads", "its folder's name"),
        ("--oidc-issuer ISSUER --role auditor=leads --plain-http", "needs --public-url"),
        ("--oidc-issuer ISSUER --role auditor=leads --public-url http://guard.test", "must be an https://"),
        ("--oidc-issuer ISSUER --role auditor=leads --public-url https://guard.test/a", "only a host"),
        ("--oidc-issuer ftp://127.0.0.1 --role auditor=leads", "must be an https://"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(hospital, served, arguments, said):
    ran = run("serve", served.site.plan, "--port", 0, *arguments.replace("ISSUER", hospital.url).split())
    assert ran.code == 3 and said in ran.err
