import re
import time
from html import unescape

import pytest

from medagentrx.server.dashboard import router, sessions
from tests.server.dashboard.hosting import BROWSER, TOKENS, hosted
from tests.support import Site, better


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    assert site.check(better(site.table)).entry == 3
    return site


@pytest.fixture(scope="module")
def server(site):
    tokens = dict(TOKENS)
    with hosted(site.ledger, tokens) as client:
        yield client, tokens


@pytest.fixture
def client(server):
    server[0].cookies.clear()
    return server[0]


def bearer(role):
    return {"Authorization": f"Bearer {role}-token"}


def sign_in(client, token="supervisor-token", **options):
    return client.post("/dashboard/sign-in", data={"token": token}, **options)


def addresses(site, entry):
    routes = router(site.ledger, TOKENS.get).routes
    return [(method, each.path.format(entry=entry)) for each in routes for method in each.methods]


@pytest.mark.parametrize(("headers", "status"), [({}, 401), (bearer("nobody"), 401), (bearer("agent"), 403)])
def test_others_get_one_reply_from_every_route_whether_or_not_an_entry_exists(site, client, headers, status):
    asked = [each for entry in (3, 99, "x") for each in addresses(site, entry) if "sign-in" not in each[1]]
    replies = [client.request(method, path, params={"page": "x"}, headers=headers) for method, path in asked]
    assert len({(reply.status_code, reply.content) for reply in replies}) == 1
    assert replies[0].status_code == status and 'name="token"' in replies[0].text


@pytest.mark.parametrize("role", ["supervisor", "approver", "auditor"])
def test_people_read_every_page_and_change_nothing(site, client, role):
    before = site.snapshot()
    for path in (path for method, path in addresses(site, 3) if method == "GET"):
        reply = client.get(path, headers=bearer(role))
        assert reply.status_code == 200 and f"the-{role}" in reply.text
        policy = reply.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert reply.headers["cache-control"] == "no-store"
    assert site.snapshot() == before


def test_the_cookie_is_hidden_from_scripts_and_other_sites_and_is_not_the_token(client):
    reply = sign_in(client)
    assert (reply.status_code, reply.headers["location"]) == (303, "/dashboard")
    cookie = reply.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=strict", "Path=/dashboard"} <= set(cookie.split("; "))
    assert "supervisor-token" not in cookie and "Secure" not in cookie
    assert client.get("/dashboard").status_code == 200
    behind_a_proxy = {"Origin": "https://guard.test", "Host": "guard.test"}
    assert "Secure" in sign_in(client, headers=behind_a_proxy).headers["set-cookie"]


@pytest.mark.parametrize(
    ("token", "status"), [("agent-token", 403), ("<b>", 401), ("", 401), ("x" * 9999, 401)], ids=list("abcd")
)
def test_other_tokens_get_no_cookie(client, token, status):
    reply = sign_in(client, token)
    assert reply.status_code == status and "set-cookie" not in reply.headers and "<b>" not in reply.text


def test_a_token_in_the_address_or_the_cookie_opens_nothing(client):
    assert client.get("/dashboard", params={"token": "auditor-token"}).status_code == 401
    assert client.post("/dashboard/sign-in", params={"token": "auditor-token"}).status_code == 401
    name = sign_in(client).headers["set-cookie"].split("=")[0]
    assert client.get("/dashboard", headers={"Cookie": f"{name}=auditor-token"}).status_code == 401


def test_revoking_a_token_ends_its_session(server, client):
    server[1]["brief"] = ("a-visitor", "auditor")
    sign_in(client, "brief")
    assert client.get("/dashboard").status_code == 200
    del server[1]["brief"]
    reply = client.get("/dashboard")
    assert reply.status_code == 401 and "Your session has ended" in reply.text
    client.cookies.clear()
    assert "has ended" not in client.get("/dashboard").text


def test_the_cookie_outlasts_its_session_so_that_the_end_can_be_told(client):
    assert int(re.search(r"Max-Age=(\d+)", sign_in(client).headers["set-cookie"])[1]) > 10 * sessions.SECONDS


def test_a_link_survives_signing_in_and_a_mistyped_token(client):
    link = "/dashboard/findings?validator=PERF-001&candidate=a%26b+%C3%A9"
    form = client.get(link, headers=BROWSER)
    for token in ("mistyped", "agent-token", "auditor-token"):
        back = unescape(re.search('name="next" value="([^"]*)"', form.text)[1])
        form = client.post("/dashboard/sign-in", data={"token": token, "next": back})
    assert (form.status_code, form.headers["location"]) == (303, link)


@pytest.mark.parametrize(
    "back",
    [
        "//other.test",
        "https://other.test/dashboard",
        "/dashboard/../v1",
        "/dashboard\\x",
        "/dashboard?\r\nA: b",
    ],
)
def test_signing_in_leads_nowhere_but_to_the_dashboard(client, back):
    reply = client.post("/dashboard/sign-in", data={"token": "auditor-token", "next": back})
    assert reply.headers["location"] == "/dashboard"


def test_signing_out_ends_the_session_for_a_copy_of_the_cookie_too(client):
    copy = {"Cookie": sign_in(client).headers["set-cookie"].split(";")[0]}
    client.post("/dashboard/sign-out")
    assert not client.cookies and client.get("/dashboard", headers=copy).status_code == 401


def test_a_session_expires(monkeypatch):
    held = sessions.Sessions(TOKENS.get)
    cookie, later = held.begin("auditor-token"), time.time() + sessions.SECONDS + 1
    assert held.of_cookie(cookie).roles == ("auditor",)
    monkeypatch.setattr(time, "time", lambda: later)
    assert held.of_cookie(cookie) is None


@pytest.mark.parametrize(
    "elsewhere", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}]
)
def test_a_form_from_another_origin_is_refused(client, elsewhere):
    assert sign_in(client, headers=elsewhere).status_code == 403
    sign_in(client)
    assert client.post("/dashboard/verification", headers=elsewhere).status_code == 403
    assert "None has run" in client.get("/dashboard/verification").text


@pytest.mark.parametrize(
    "path", ["/runs/99", "/runs/-1", "/runs/0", "/runs/2", "/runs/²", "/cards/1", "?page=0", "?page=2"]
)
def test_what_is_not_there_is_a_plain_404(client, path):
    reply = client.get(f"/dashboard{path}", headers=bearer("auditor"))
    assert reply.status_code == 404 and "No such page" in reply.text
