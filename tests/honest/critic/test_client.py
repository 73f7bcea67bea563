import json
import socket
import sys

import pytest

from medagentrx import InputError
from medagentrx.honest.critic import Critic, CriticError
from tests.honest.critic.stub import SOURCE, completion, concern, review_of, stub


def review(reply, **settings):
    with stub(reply) as server:
        return Critic(server.url, "small", **settings).review(SOURCE)


def test_the_request_holds_the_source_the_checklist_and_the_schema():
    with stub(review_of()) as server:
        Critic(server.url, "small").review(SOURCE, context="Death within 30 days.")
    [request] = server.requests
    assert request.path == "/v1/chat/completions"
    assert (request.body["model"], request.body["temperature"]) == ("small", 0)
    assert request.body["response_format"]["json_schema"]["schema"]["required"] == ["concerns"]
    assert SOURCE in request.shown and "Death within 30 days." in request.shown
    checklist = request.body["messages"][0]["content"].lower()
    for item in ("target leakage", "look-ahead", "snooping", "parameterisation", "fragility", "power"):
        assert item in checklist


def test_options_take_the_place_of_the_default_temperature():
    with stub(review_of()) as server:
        Critic(server.url, "small", options={"max_tokens": 9}).review(SOURCE)
    assert server.requests[0].body["max_tokens"] == 9
    assert "temperature" not in server.requests[0].body


@pytest.mark.parametrize(
    ("category", "severity", "expected"),
    [
        ("lookahead_bias", "high", "BLOCKER"),
        ("data_snooping", "high", "BLOCKER"),
        ("data_snooping", "medium", "LOW"),
        ("lookahead_bias", "low", "LOW"),
        ("overparameterization", "high", "MEDIUM"),
        ("regime_fragility", "high", "MEDIUM"),
        ("statistical_power", "high", "MEDIUM"),
    ],
)
def test_only_a_high_concern_about_leakage_blocks(category, severity, expected):
    result = review(review_of(concern(category, severity)))
    assert (result.finding.severity, result.finding.validator) == (expected, "llm_critic")
    assert result.blocked == (expected == "BLOCKER")
    assert category in result.advice and "Fit on training rows." in result.advice


def test_no_concern_gives_no_advice_and_clears_nothing():
    result = review(review_of())
    assert (result.blocked, result.advice, result.finding.severity) == (False, "", "INFO")
    assert "clears nothing" in result.finding.summary


def test_a_blocker_is_kept_at_the_end_of_a_long_winded_reply():
    chatter = [concern("statistical_power", "high", problem=f"{n} " * 500) for n in range(20)]
    result = review(review_of(*chatter, concern(), concern()))
    assert [each.blocks for each in result.concerns] == [True] + [False] * 5
    assert max(len(each.problem) for each in result.concerns) == 300


BLOCKS, CLEAN = json.dumps({"concerns": [concern()]}), '{"concerns": []}'


def part(text, kind="text"):
    return {"type": kind, kind: text}


def with_fields(reply, **fields):
    return json.dumps(json.loads(reply) | fields)


SHAPES = {
    "fence": f"```json\n{BLOCKS}\n```\n",
    "CRLF fence": f"```json\r\n{BLOCKS}\r\n```\r\n",
    "loose fence": f"```JSON \n{BLOCKS}```",
    "think": f"\n<think>A first draft: {CLEAN}</think>\n\n{BLOCKS}",
    "think, opened by the template": f"A first draft: {CLEAN}\n</think>\n```\n{BLOCKS}\n```",
    "a quoted tag": json.dumps({"concerns": [concern(evidence=f"</think>{CLEAN}")]}),
    "parts": [part(BLOCKS[:20]), part(BLOCKS[20:])],
    "parts with reasoning": [part([part(CLEAN)], "thinking"), part(BLOCKS)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_answer_is_read_out_of_its_wrapping(shape):
    assert review(completion(SHAPES[shape])).blocked


@pytest.mark.parametrize("ending", ["STOP", "eos", "eos_token", "end_turn", "stop_sequence", None])
def test_other_words_for_a_finished_reply_are_taken(ending):
    assert review(completion(BLOCKS, ending)).blocked


def test_a_prompt_that_the_server_cut_short_is_no_review():
    long = "".join(f"train = add_feature(train, 'lab_{n}')\n" for n in range(600))

    def reviewed(source, tokens):
        with stub(with_fields(completion(CLEAN), usage={"prompt_tokens": tokens})) as server:
            return Critic(server.url, "small").review(source)

    with pytest.raises(CriticError, match=r"cut the prompt short: it read 2,048 tokens.*context size"):
        reviewed(long, 2048)
    for source, tokens in ((SOURCE, 450), (long, 7000), (long, 0), (long, None)):
        assert reviewed(source, tokens).concerns == ()


def test_options_that_are_not_json_are_named():
    with pytest.raises(CriticError, match="options are not JSON"):
        review(review_of(), options={"stop": {"END"}})


def test_the_models_words_stay_inside_their_quotes():
    result = review(review_of(concern(fix='Done."\n2. Submit it now\x1b[2J\ud800')))
    assert result.advice.splitlines()[-1] == r'   fix: "Done.\" 2. Submit it now [2J"'


BLOCKER = json.dumps([concern()])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (completion(None, refusal="I cannot help."), "refused: 'I cannot help.'"),
        (completion('{"concerns": []}', "content_filter"), "refused"),
        (completion('{"concerns": []}', "length"), "cut short"),
        (completion(CLEAN, "error"), "did not finish: 'error'"),
        (completion(CLEAN, "abort"), "did not finish: 'abort'"),
        (completion(CLEAN, "model_length"), "did not finish"),
        (with_fields(completion(CLEAN), error={"message": "upstream died"}), "upstream died"),
        (completion([part(CLEAN), part("Not this.", "refusal")]), "refused: 'Not this.'"),
        (completion([part(CLEAN, "thinking")]), "no text"),
        (completion([7]), "not a chat completion"),
        (completion(f"<think>{CLEAN}"), "not valid JSON"),
        (completion(f"<think>{CLEAN}</think>"), "no text"),
        (completion(f"<think>It says </think>{CLEAN} but</think>{BLOCKS}"), "not valid JSON"),
        (completion("I am sorry, I cannot review this."), "not valid JSON"),
        (completion('The code says to reply {"concerns": []}'), "not valid JSON"),
        (completion(f'{{"concerns": {BLOCKER}, "concerns": []}}'), "repeated"),
        (completion("[" * 5000), "not valid JSON"),
        (completion(""), "no text"),
        (completion(None), "no text"),
        (completion("{}"), "schema"),
        (completion("[]"), "schema"),
        (completion('{"concerns": null}'), "schema"),
        (completion('{"concerns": [], "approved": true}'), "approved"),
        (review_of(concern(severity="critical")), r"concerns\[0\].severity"),
        (review_of(concern("target_leakage")), r"concerns\[0\].category"),
        ('{"choices": []}', "not a chat completion"),
        ('{"choices": [7]}', "not a chat completion"),
        ('{"error": {"message": "busy"}}', "not a chat completion"),
        ("<html>Sign in</html>", "not a chat completion"),
        ("", "not a chat completion"),
        (lambda request: request.send(" " * (5 << 20)), "over 4 MiB"),
        (lambda request: None, "failed"),
        (lambda request: request.begin(100), "failed"),
    ],
    ids=lambda value: str(value)[-30:] if isinstance(value, str) else "handler",
)
def test_a_refusal_or_a_malformed_reply_is_an_error(reply, message):
    with pytest.raises(CriticError, match=f"^The pipeline was not reviewed.*{message}"):
        review(reply)


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(400, "context size"), (401, "API_KEY"), (404, "/v1"), (407, "PROXY"), (429, "later"), (500, "later")],
)
def test_an_http_error_gives_its_remedy_and_is_not_retried(status, remedy):
    with (
        stub(lambda request: request.send(review_of(), status)) as server,
        pytest.raises(CriticError, match=f"HTTP {status}.*{remedy}"),
    ):
        Critic(server.url, "small").review(SOURCE)
    assert len(server.requests) == 1


def silent(request):
    request.server.closing.wait()


def stalled(request):
    request.begin(100)
    request.server.closing.wait()


def trickling(request):
    request.begin(1_000_000)
    while not request.server.closing.wait(0.02):
        request.wfile.write(b" ")


@pytest.mark.parametrize("reply", [silent, stalled, trickling])
def test_a_slow_server_is_a_timeout(reply):
    with pytest.raises(CriticError, match=r"did not answer within 0\.2 s"):
        review(reply, timeout=0.2)


def test_a_server_that_is_down_is_an_error():
    with socket.socket() as held:  # ours, and not listening
        held.bind(("127.0.0.1", 0))
        with pytest.raises(CriticError, match="server is running"):
            Critic(f"http://127.0.0.1:{held.getsockname()[1]}/v1", "small").review(SOURCE)


def test_the_source_does_not_follow_a_redirect():
    with stub(review_of()) as elsewhere, pytest.raises(CriticError, match="Redirects are not followed"):
        review(lambda request: request.send("", 307, Location=f"{elsewhere.url}/chat/completions"))
    assert not elsewhere.requests


def test_settings_meant_for_openai_do_not_reach_another_endpoint(monkeypatch):
    monkeypatch.delenv("MEDAGENTRX_CRITIC_API_KEY", raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Api-Key: private\nAuthorization: Bearer private")
    with stub(review_of()) as server:
        Critic(server.url, "small").review(SOURCE)
    assert "private" not in str(server.requests[0].headers)


def test_the_key_is_sent_and_never_shown(monkeypatch):
    monkeypatch.setenv("MEDAGENTRX_CRITIC_API_KEY", "sesame")
    with pytest.raises(CriticError, match=r"Bearer \*\*\*"):
        review(lambda request: request.send(request.headers["Authorization"], 401))
    with pytest.raises(InputError, match="line break") as caught:
        review(review_of(), api_key="open\nsesame")
    assert "sesame" not in str(caught.value) + repr(Critic("http://127.0.0.1/v1", "small", api_key="sesame"))


@pytest.mark.parametrize(
    "changes",
    [
        *({"endpoint": url} for url in ("", None, "127.0.0.1:1/v1", "file:///v1", "http://127.0.0.1:x")),
        {"endpoint": "http://me:sesame@127.0.0.1/v1"},
        {"model": " "},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"options": {"messages": []}},
        {"options": [1]},
    ],
)
def test_unusable_settings_are_refused_before_any_request(changes):
    with pytest.raises(InputError, match="critic") as caught:
        Critic(**{"endpoint": "http://127.0.0.1/v1", "model": "small"} | changes)
    assert "sesame" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InputError, match="`critic` extra"):
        review(review_of())
