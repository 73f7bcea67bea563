"""The endpoint's faults are waited out or raised, and a prompt file is read strictly."""

import json
import logging
import threading
import time
from email.utils import formatdate

import pytest

from medagentrx.endpoint_spec import KEY_VARIABLE, EndpointSpec
from medagentrx.errors import InputError
from medagentrx.models import Model, canary, endpoint
from medagentrx.models.endpoint import Client, Outage, side_by_side
from medagentrx.models.prompts import Prompt
from medagentrx.models.replies import Replies
from tests.prompts.mock import CutOff, Fault, serving


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(endpoint, "WAITS", (0, 0))


def chats(*texts):
    return [{"model": "small", "messages": [{"role": "user", "content": text}]} for text in texts]


def spec(server, **settings):
    return EndpointSpec(server.url, ("small",), **settings)


def ask(spec, requests):
    with Client(spec) as client:
        return side_by_side(
            lambda row: client.output(requests[row]), len(requests), spec.concurrency, client.stopped
        )


def test_calls_run_side_by_side_under_the_cap_with_the_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "sesame")
    together = threading.Barrier(4, timeout=30)
    with serving(lambda text: (together.wait(), text.upper())[1]) as server:
        requests = [each | {"max_tokens": 999} for each in chats(*"abcdefgh")]
        assert ask(spec(server, concurrency=4, max_tokens=20), requests) == [*"ABCDEFGH"]
    assert server.key == "Bearer sesame" and {each["max_tokens"] for each in server.asked} == {20}


def test_a_reply_that_is_cut_off_or_refused_and_a_case_that_is_too_long_are_empty():
    said = {"a": CutOff("ye"), "b": Fault(400), "c": None, "d": "yes"}
    with serving(said.get) as server:
        assert ask(spec(server, max_characters=5), chats(*"abcd", "longer")) == ["", "", "", "yes", ""]
    assert len(server.asked) == 4


@pytest.mark.parametrize("after", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_obeyed(after):
    times = []

    def model(text):
        times.append(time.monotonic())
        return "yes" if times[1:] else Fault(429, {"Retry-After": after()})

    with serving(model) as server:
        assert ask(spec(server), chats("a")) == ["yes"]
    assert times[1] - times[0] > 0.95


@pytest.mark.parametrize(
    "fault", [*map(Fault, (200, 307, 400, 401, 404, 429, 500)), Fault(429, {"Retry-After": "86400"})]
)
def test_an_endpoint_that_answers_nobody_is_an_outage_and_quotes_nothing(fault):
    with serving(str) as server, pytest.raises(Outage) as caught:
        server.down, fault.said = fault, "private"
        ask(spec(server), chats("private"))
    assert "private" not in str(caught.value)


def test_the_librarys_log_holds_no_case(caplog):
    caplog.set_level(logging.DEBUG, "openai")
    with serving(str) as server:
        ask(spec(server), chats("private"))
    assert caplog.text and "private" not in caplog.text


def test_the_cap_goes_by_its_newer_name_where_the_endpoint_asks_for_that():
    older = Fault(400, said="Use 'max_completion_tokens' instead.")
    with serving(lambda _: older if "max_tokens" in server.asked[-1] else "yes") as server:
        assert ask(spec(server), chats("a")) == ["yes"]
    assert server.asked[-1]["max_completion_tokens"] == 512


def test_a_torn_or_forged_reply_is_passed_over_and_the_first_stands(tmp_path):
    path = tmp_path / "replies"
    Replies(path, b"other").once("a", lambda: "forged")
    path.write_bytes(path.read_bytes() + b"torn")
    ours, twin = Replies(path, b"secret"), Replies(path, b"secret")
    assert ours.once("a", lambda: twin.once("a", lambda: "first") and "second") == "first"


def test_a_run_does_not_bring_back_a_file_that_an_erasure_removed(tmp_path):
    replies = Replies(path := tmp_path / "replies", b"secret")
    path.unlink()
    assert replies.once("a", lambda: "private") == "private" and not path.exists()


@pytest.mark.parametrize("stands", [True, False])
def test_the_replies_of_a_run_that_is_cut_off_are_kept_only_if_the_weights_stand(stands):
    kept = Replies()
    with pytest.raises(Outage), kept.confirmed(lambda: stands, InputError):
        kept.once("a", lambda: "first")
        raise Outage("down")
    assert kept.once("a", lambda: "again") == ("first" if stands else "again")


@pytest.mark.parametrize("knows_the_key", [True, False])
def test_the_canary_goes_round_a_servers_cache_where_it_can(knows_the_key):
    def answer(body):
        if knows_the_key:
            return "steady" if body.get("cache_prompt") is False else "as the cache has it"
        return Fault(400) if "cache_prompt" in body else "steady"

    with serving(None) as server:
        server.canary = answer
        assert canary.answers_of(spec(server), "small").texts == ("steady",) * 4


def test_the_canary_bears_one_odd_answer_and_not_two():
    kept = Replies()
    first, odd, other = (canary._edition("small", "s", [*each], kept) for each in ("abcd", "abcx", "abxx"))
    assert first == odd != other and first != canary._edition("small", "renamed", [*"abcd"], kept)


@pytest.mark.parametrize(
    "url", ["http://llm.invalid/v1", "http://llm.localhost", "http://127.0.0.1.invalid", "http://a@127.0.0.1"]
)
def test_an_address_needs_to_be_local_or_allowed(url):
    with pytest.raises(InputError, match=r"patients' text|no password"):
        EndpointSpec(url).require_allowed()


def prompt(content="{note}", **more):
    return json.dumps({"model": "small", "messages": [{"role": "user", "content": content}], **more}).encode()


def test_an_input_is_text_and_never_a_template():
    case = {"note": "{age} {{answer}} {0}", "age": 63.0, "gap": None}
    filled = Prompt.of(Model.from_bytes(prompt("{{{note}}} {age}{gap}")).content).filled(case, 100)
    assert filled["messages"][0]["content"] == "{{age} {{answer}} {0}} 63"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (prompt(base_url="http://127.0.0.1:1"), "Only the plan names"),
        (prompt(tools=[]), "cannot set `tools`"),
        (prompt(n=5), "cannot set `n`"),
        (prompt([{"type": "image_url"}]), "that is text"),
        (prompt(response_format={"$ref": "http://llm.invalid"}), "response_format"),
        (prompt(temperature="hot"), "temperature"),
        (prompt("{note:>999999999}"), "more or less than a name"),
        (prompt('{note} Give {"a": 1}'), "more or less than a name"),
        (prompt("{note"), "without its pair"),
        (prompt("{{note}}"), "no placeholder"),
        (b"model: &a small\nmessages: *a", "aliases"),
        (b"messages: [", "not YAML"),
    ],
)
def test_a_prompt_file_that_is_unclear_or_reaches_further_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        Prompt.of(content)
