import pytest

from tests.honest.critic.stub import completion, concern, review_of, stub
from tests.support import run


def play(*arguments):
    ran = run("demo", "--scenario", "leaky-pipeline", *arguments)
    return ran.code, " ".join((ran.out + ran.err).split())


def test_without_an_endpoint_the_leak_is_blocked_and_the_critic_is_said_to_be_skipped():
    code, told = play()
    assert code == 0
    assert "[ok] The guard says no: shuffled_label blocks" in told
    assert "[skipped] The critic was skipped" in told and "llm_critic" not in told


@pytest.mark.parametrize(
    ("concerns", "answer"), [([concern("lookahead_bias")], "Version 2."), ([], "None: the critic missed")]
)
def test_with_an_endpoint_it_shows_whether_the_critic_and_the_refits_agree(concerns, answer):
    with stub(review_of(*concerns)) as server:
        code, told = play("--endpoint", server.url, "--model", "small")
    assert code == 0
    assert f"--validator llm_critic --validator honest_eval.shuffled_label {answer}" in told
    [request] = server.requests
    assert "billed_at_discharge = <Series withheld>" in request.shown and "T000001" not in request.shown


def test_a_failed_review_is_an_error_and_not_a_skip():
    with stub(completion("Approved.")) as server:
        code, told = play("--endpoint", server.url, "--model", "small")
    assert code == 3 and "not reviewed" in told
