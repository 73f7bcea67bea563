"""Putting cases to a judge, whose weights must be those that were measured on the controls."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.graders.base import Ask
from medagentrx.models import endpoint
from medagentrx.models.canary import QUESTIONS
from medagentrx.models.failures import Interrupted
from medagentrx.models.replies import Replies
from medagentrx.outcomes.texts import TextTask

_TOKENS_FOR_A_VERDICT = 128


def canary_of(spec: EndpointSpec, model: str) -> list[str]:
    """Short digests of the name that the endpoint reports, and then of each answer to a made-up case."""
    asked = {"model": model, "temperature": 0, "max_tokens": 16}
    with endpoint.Client(spec) as client:
        found = [
            client.completion({**asked, "messages": [{"role": "user", "content": q}]}) for q in QUESTIONS
        ]
        said = [(found[0] or client.greeting(model)).model, *(each.text if each else "" for each in found)]
    return [hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8] for text in said]


def _is_same_judge(spec: EndpointSpec, task: TextTask) -> bool:
    """Even at temperature 0, a busy server now and then gives one other answer."""
    name, *answers = (a != b for a, b in zip(canary_of(spec, task.judge), task.canary, strict=False))
    return not name and sum(answers) <= 1


def _changed(task: TextTask) -> Interrupted:
    return Interrupted(
        f"The judge `{task.judge}` no longer answers as it did at `init`, so its grades cannot be set "
        "beside the earlier ones. Serve the same weights again, or start a new study with the new ones."
    )


def require_same_judge(spec: EndpointSpec, task: TextTask) -> None:
    """The comparators keep their grades, so a judge that has grown kinder would pass a worse model."""
    if not _is_same_judge(spec, task):
        raise _changed(task)


def judge_at(spec: EndpointSpec, replies: Replies, task: TextTask) -> Ask:
    """One case's output gets one reply, so a grade cannot be drawn again.

    The controls' replies are kept apart: a quick answer would tell an agent that it had hit the reference.
    """
    name = " ".join(("judge" if task.controls else "control", *task.canary))
    roomy = replace(spec, max_tokens=max(spec.max_tokens, _TOKENS_FOR_A_VERDICT))

    def ask(model: str, asked: list[list[dict[str, str]]]) -> Sequence[str]:
        if task.canary:
            require_same_judge(spec, task)
        requests = [{"model": model, "messages": each, "temperature": 0} for each in asked]
        with replies.confirmed(lambda: not task.canary or _is_same_judge(spec, task), lambda: _changed(task)):
            return endpoint.ask(roomy, requests, [name] * len(requests), replies)

    return ask
