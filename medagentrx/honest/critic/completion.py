"""The answer in a chat completion, if the model saw the whole prompt and finished of its own accord."""

import re

from medagentrx.honest.critic.review import CriticError, one_line
from medagentrx.models.completion import FINISHED, Completion

_WORD = re.compile(r"[A-Za-z]+|[0-9]+")


def answer_in(body: bytes, prompt: str) -> str:
    """The model's answer to `prompt`, without its reasoning. Anything less is a `CriticError`."""
    try:
        reply = Completion.of(body)
    except ValueError:
        begins = one_line(body[:80].decode(errors="replace"))
        raise CriticError(
            f"The reply is not a chat completion. It begins {begins!r}. Check the endpoint's address."
        ) from None
    refusal, ending, fault = reply.refusal, reply.ending, reply.fault
    if refusal or ending == "content_filter":
        raise CriticError(f"The model refused: {one_line(refusal or ending)!r}. Use another model.")
    if ending == "length":
        raise CriticError("The reply was cut short. Raise the server's context size, or `max_tokens`.")
    if fault or ending not in FINISHED:
        raise CriticError(
            f"The model did not finish: {one_line(fault or ending)!r}. See the server's log, and try again."
        )
    _require_whole(prompt, reply.prompt_tokens)
    if not (answer := _without_reasoning(reply.text.strip())):
        raise CriticError("The model's reply holds no text. Use a chat model.")
    return answer


def _require_whole(prompt: str, counted: object) -> None:
    """A server may drop what does not fit and still say "stop". Only its count of tokens shows that.

    Tokenizers split between words, so a whole prompt has a token or more for each. A count of 0 is none.
    """
    least = len(_WORD.findall(prompt))
    if isinstance(counted, int | float) and 0 < counted < least:
        raise CriticError(
            f"The server cut the prompt short: it read {counted:,} tokens of a prompt of {least:,} words. "
            f"Raise its context size, to about {3 * least + 1000:,} tokens, or send less code."
        )


def _without_reasoning(text: str) -> str:
    """A chat template may have opened `<think>` in the prompt, so only the closing tag is looked for."""
    if text.startswith(("{", "```")):  # the answer has begun, and a tag in it is quoted code
        return text
    return text.split("</think>", 1)[-1].strip()
