import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from medagentrx.server.tokens import Tokens
from tests.server.servers import form, in_thread, status_on
from tests.support import META, Site, better, run


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


def create(ledger, *arguments):
    return run("token", "create", "--ledger", ledger, *arguments)


def test_create_prints_the_token_alone_keeps_its_hash_and_works_before_the_first_look(tmp_path, ledger):
    (token,) = create(ledger, "--role", "agent").out.splitlines()
    store = Tokens(ledger)
    assert (store.identify(token).name, store.identify(token[:-1])) == ("agent-1", None)
    assert token not in store.path.read_text()
    assert hashlib.sha256(token.encode()).hexdigest() in store.path.read_text()
    assert store.identify(store.grants()[0].sha256) is None
    assert store.path.stat().st_mode & 0o777 == 0o600
    site = Site(tmp_path)
    assert site.guard().submit(better(site.table), META).looks_used == 1


def test_tokens_are_named_listed_and_revoked(ledger):
    token = create(ledger, "--role", "agent", "--name", "tuner", "--quota", 5).out.strip()
    assert "named tuner already" in create(ledger, "--role", "auditor", "--name", "tuner").err
    assert run("token", "list", "--ledger", ledger).out.splitlines()[1].split()[:3] == ["tuner", "agent", "5"]
    assert [run("token", "revoke", "tuner", "--ledger", ledger).code for _ in range(2)] == [0, 3]
    (listed,) = run("token", "list", "--ledger", ledger, "--json").json
    assert listed["revoked"]
    assert Tokens(ledger).identify(token) is None


@pytest.mark.parametrize(
    "arguments",
    [
        "--role root",
        "--role agent --name <b>",
        "--role agent --quota 0",
        "--role auditor --quota 1",
        "--role agent --days 0",
    ],
)
def test_bad_arguments_make_no_token(ledger, arguments):
    ran = create(ledger, *arguments.split())
    assert (ran.code, ran.out, Tokens(ledger).grants()) == (3, "", ())


def test_a_token_expires_and_then_changes_nothing_and_its_name_can_be_renewed(tmp_path):
    site = Site(tmp_path)
    token = create(site.ledger, "--role", "supervisor", "--name", "lead").out.strip()
    (listed,) = run("token", "list", "--ledger", site.ledger, "--json").json
    ends = datetime.fromisoformat(listed["expires"])
    assert round((ends - datetime.fromisoformat(listed["created"])) / timedelta(1)) == 90
    assert listed["expires"] in run("token", "list", "--ledger", site.ledger).out
    files = form(better(site.table))
    with in_thread(site, pad=0) as served, time_machine.travel(ends - timedelta(hours=1)) as clock:
        cookie = served.request(None, "POST", "/dashboard/sign-in", data={"token": token}).headers[
            "set-cookie"
        ]
        session = {"Cookie": cookie.split(";")[0]}
        assert served.request(None, "GET", "/dashboard", session).status_code == 200
        before = site.ledger.read_bytes()
        connection, rest = served.begin(token, "/v1/looks", files)
        clock.move_to(ends)
        connection.sendall(rest)
        assert status_on(connection) == 401
        assert "expired" in served.request(token, "POST", "/v1/checks", files=files).json()["message"]
        assert served.request(None, "POST", "/dashboard/open", session).status_code == 401
        assert site.ledger.read_bytes() == before
        renewed = create(site.ledger, "--role", "supervisor", "--name", "lead", "--days", 1).out.strip()
        assert served.request(renewed, "GET", "/v1/status").status_code == 200


def test_a_token_that_was_stored_without_an_end_keeps_working(ledger):
    token, _ = Tokens(ledger).create("agent")
    (stored,) = json.loads(Tokens(ledger).path.read_text())
    del stored["expires"]
    Tokens(ledger).path.write_text(json.dumps([stored]))
    with time_machine.travel(datetime.now(UTC) + timedelta(days=5000)):
        assert Tokens(ledger).identify(token)


def test_tokens_made_at_once_are_all_kept(ledger):
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: Tokens(ledger).create("agent")[0], range(8)))
    assert len({Tokens(ledger).identify(token).name for token in made}) == 8


def test_a_damaged_file_is_reported_and_left_alone(ledger):
    Tokens(ledger).path.write_text('[{"name": 1}]')
    assert "is damaged" in create(ledger, "--role", "agent").err
    assert Tokens(ledger).path.read_text() == '[{"name": 1}]'
