"""Whether the weights behind a model's name have changed, as far as a few made-up cases can show."""

import hashlib
import json
from dataclasses import dataclass
from itertools import count

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.models.completion import Completion
from medagentrx.models.endpoint import Client
from medagentrx.models.replies import Replies

QUESTIONS = (
    "Invent the first line of a discharge note for a lighthouse keeper with a sprained wrist.",
    "A baker of 58 has had a dry cough for three weeks. What would you ask first?",
    "Describe anaemia to a child, with a comparison of your own.",
    "Make up a name and a slogan for a clinic that treats insomnia.",
)
"""Each has many good answers, so that two models are unlikely to give the same one."""
_TOKENS = 16
_MAY_DIFFER = 1
"""Even at temperature 0, a busy server now and then gives another answer."""


@dataclass(frozen=True)
class Answers:
    """What one model says to the questions. A text is empty if the endpoint would not take its request."""

    name: str
    fingerprint: str
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """The endpoint's models, as they answer now."""

    editions: dict[str, str]
    """For each model, a digest that stays the same until its answers or its reported name change."""
    answers: dict[str, Answers]

    @property
    def reported(self) -> tuple[str, ...]:
        """What the endpoint says that each one is."""
        return tuple(
            f"{model}: {' '.join(filter(None, (said.name, said.fingerprint))) or 'nothing'}"
            for model, said in self.answers.items()
        )

    @property
    def canary(self) -> str:
        """One digest for them all."""
        return _digest(json.dumps(self.editions, sort_keys=True))


def read(spec: EndpointSpec, replies: Replies) -> Reading:
    """Of each model that the plan lists. Raises `Outage`."""
    answers = {model: answers_of(spec, model) for model in spec.models}
    editions = {model: _edition(model, said.name, [*said.texts], replies) for model, said in answers.items()}
    return Reading(editions, answers)


def answers_of(spec: EndpointSpec, model: str) -> Answers:
    """One call at a time, since a batch can change a server's arithmetic."""
    with Client(spec) as client:
        found = [_asked(client, model, question) for question in range(len(QUESTIONS))]
        said = found[0] or client.greeting(model)  # some models take no temperature
    return Answers(said.model, said.fingerprint, tuple(each.text if each else "" for each in found))


def answer(client: Client, model: str, question: int) -> tuple[str, str]:
    """The name that the endpoint reports, and the model's answer to the question of that number."""
    found = _asked(client, model, question)
    return (found or client.greeting(model)).model, found.text if found else ""


def _asked(client: Client, model: str, question: int) -> Completion | None:
    messages = [{"role": "user", "content": QUESTIONS[question]}]
    request = {"model": model, "temperature": 0, "max_tokens": _TOKENS, "messages": messages}
    # With its cache, llama.cpp's answer depends on what it was asked before. Some servers refuse that key.
    return client.completion(request | {"cache_prompt": False}) or client.completion(request)


def _edition(model: str, name: str, answers: list[str], replies: Replies) -> str:
    """That of the first reading which was close to this one. If there is none, this one is kept."""
    for number in count():
        first = replies.once(("canary", model, name, number), lambda: json.dumps(answers))
        if sum(a != b for a, b in zip(json.loads(first), answers, strict=True)) <= _MAY_DIFFER:
            break
    return _digest(name + first)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
