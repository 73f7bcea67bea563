import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from medagentrx.server.tokens import Tokens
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
    ["--role root", "--role agent --name <b>", "--role agent --quota 0", "--role auditor --quota 1"],
)
def test_bad_arguments_make_no_token(ledger, arguments):
    ran = create(ledger, *arguments.split())
    assert (ran.code, ran.out, Tokens(ledger).grants()) == (3, "", ())


def test_tokens_made_at_once_are_all_kept(ledger):
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: Tokens(ledger).create("agent")[0], range(8)))
    assert len({Tokens(ledger).identify(token).name for token in made}) == 8


def test_a_damaged_file_is_reported_and_left_alone(ledger):
    Tokens(ledger).path.write_text('[{"name": 1}]')
    assert "is damaged" in create(ledger, "--role", "agent").err
    assert Tokens(ledger).path.read_text() == '[{"name": 1}]'
