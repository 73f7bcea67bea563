"""Putting cases to a judge, whose weights must be those that were measured on the controls."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.graders.base import Ask
from medagentrx.models.canary import Answers, answers_of
from medagentrx.models.endpoint import side_by_side
from medagentrx.models.failures import Interrupted
from medagentrx.models.replies import Replies
from medagentrx.models.watch import Watch
from medagentrx.outcomes.texts import TextTask

_TOKENS_FOR_A_VERDICT = 128


def canary_of(said: Answers) -> list[str]:
    """Short digests of the name that the endpoint reports, and then of each answer to a made-up case."""
    return [
        hashlib.sha256(each.encode(errors="replace")).hexdigest()[:8] for each in (said.name, *said.texts)
    ]


def _is_same_judge(said: Answers, task: TextTask) -> bool:
    """Even at temperature 0, a busy server now and then gives one other answer."""
    name, *answers = (a != b for a, b in zip(canary_of(said), task.canary, strict=False))
    return not name and sum(answers) <= 1


def _changed(task: TextTask) -> Interrupted:
    return Interrupted(
        f"The judge `{task.judge}` no longer answers as it did at `init`, so its grades cannot be set "
        "beside the earlier ones. Serve the same weights again, or start a new study with the new ones."
    )


def require_same_judge(spec: EndpointSpec, task: TextTask) -> Answers:
    """The comparators keep their grades, so a judge that has grown kinder would pass a worse model."""
    if not _is_same_judge(said := answers_of(spec, task.judge), task):
        raise _changed(task)
    return said


def judge_at(spec: EndpointSpec, replies: Replies, task: TextTask) -> Ask:
    """One case's output gets one reply, so a grade cannot be drawn again.

    The controls' replies are kept apart: a quick answer would tell an agent that it had hit the reference.
    """
    name = " ".join(("judge" if task.controls else "control", *task.canary))
    roomy = replace(spec, max_tokens=max(spec.max_tokens, _TOKENS_FOR_A_VERDICT))

    def stands() -> bool:
        return not task.canary or _is_same_judge(answers_of(spec, task.judge), task)

    def ask(model: str, asked: list[list[dict[str, str]]]) -> Sequence[str]:
        def reply(row: int) -> str:
            request = {"model": model, "messages": asked[row], "temperature": 0}
            return replies.once((name, request), partial(client.output, request))

        before = {task.judge: require_same_judge(spec, task)} if task.canary else {}
        client = Watch(roomy, len(asked), before, stands, partial(_changed, task))
        with client.over(replies):
            return side_by_side(reply, len(asked), spec.concurrency, client.stopped)

    return ask
