import pytest

from tests.honest.critic.stub import SOURCE, completion, concern, review_of, stub
from tests.server.servers import in_thread
from tests.support import Site, run


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "train.py"
    path.write_text("# A comment.\n" + SOURCE)
    return path


def ask(reply, *arguments):
    with stub(reply) as server:
        return run("critique", "--endpoint", server.url, "--model", "small", *arguments), server.requests


def test_a_blocker_exits_1_and_reaches_the_plans_ledger(tmp_path, script):
    site = Site(tmp_path)
    meta = tmp_path / "model.yaml"
    meta.write_text("version: '2'\nmodification_id: M1\n")
    ran, _ = ask(review_of(concern()), script, "--plan", site.plan, "--model-meta", meta, "--json")
    assert (ran.code, ran.json["blocked"], ran.json["recorded"]) == (1, True, True)
    assert ran.json["concerns"] == [concern()]
    assert [entry["outcome"] for entry in site.entries("report")] == ["blocked_before_running"]


def test_a_blocker_reaches_a_served_guard_under_the_callers_name(tmp_path, script):
    site, meta = Site(tmp_path), tmp_path / "model.yaml"
    meta.write_text("version: '2'\nmodification_id: M1\n")
    with in_thread(site) as served:
        remote = ("--url", served.url, "--token", served.tokens["agent"], "--model-meta", meta)
        ran, _ = ask(review_of(concern()), script, *remote)
        assert served.guard().looks_remaining() == 20
    [entry] = site.entries("report")
    assert (ran.code, entry["caller"], entry["outcome"]) == (1, "agent", "blocked_before_running")


@pytest.mark.parametrize(("version", "told"), [("candidate-1", True), ("candidate-2", False)])
def test_a_finding_under_the_default_version_is_said_to_join_no_look(tmp_path, script, version, told):
    meta = tmp_path / "model.yaml"
    meta.write_text(f"version: {version}\nmodification_id: M1\n")
    ran, _ = ask(review_of(), script, "--plan", Site(tmp_path).plan, "--model-meta", meta)
    assert (ran.code, "Name the model" in ran.err) == (0, told)


def test_missing_metadata_is_found_before_the_review(tmp_path, script):
    ran, requests = ask(review_of(), script, "--plan", Site(tmp_path).plan)
    assert (ran.code, requests) == (3, []) and "model.yaml" in ran.err


def test_without_a_blocker_it_exits_0_and_claims_nothing(script):
    ran, [request] = ask(review_of(), script, "--context", "At admission.", "--options", '{"seed": 4}')
    assert ran.code == 0 and "clears nothing" in ran.out and "Not recorded" in ran.err
    assert "At admission." in request.shown and request.body["seed"] == 4


def test_a_malformed_reply_exits_3(script):
    ran, _ = ask(completion("Approved."), script)
    assert (ran.code, ran.out) == (3, "") and "not reviewed" in ran.err


def test_a_dry_run_prints_what_a_real_one_sends(script):
    dry, requests = ask(review_of(), script, "--dry-run")
    assert (dry.code, dry.out, requests) == (0, SOURCE, [])
    assert dry.out in ask(review_of(), script)[1][0].shown


def test_there_is_no_default_endpoint(script, monkeypatch):
    with stub(review_of()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        ran = run("critique", script, "--model", "small")
    assert (ran.code, server.requests) == (3, []) and "--endpoint" in ran.err


@pytest.mark.parametrize(
    "arguments", [(), ("a.py", "--score"), ("--score", "--dry-run"), ("a.py", "--options", "{")]
)
def test_bad_usage_exits_3_and_sends_nothing(arguments):
    ran, requests = ask(review_of(), *arguments)
    assert (ran.code, requests) == (3, [])


def test_scoring_shows_a_model_that_blocks_everything_for_what_it_is():
    ran, _ = ask(review_of(concern()), "--score")
    assert ran.code == 0
    assert "Blocked 11 of 11 leaky pipelines and 11 of 11 clean ones. Errors: 0." in ran.out


def test_scoring_counts_an_error_as_neither_a_block_nor_a_pass():
    ran, _ = ask(completion("Approved."), "--score", "--json")
    assert (ran.code, ran.json["errors"], ran.json["leaky_blocked"]) == (3, 22, 0)
    assert {case["blocked"] for case in ran.json["cases"]} == {None}
