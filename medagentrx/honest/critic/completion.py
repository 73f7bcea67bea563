"""The answer in a chat completion, if the model saw the whole prompt and finished of its own accord."""

import json
import re
from typing import Any

from medagentrx.honest.critic.review import CriticError, one_line

# The protocol's word is "stop". Some servers pass on their model's own, and some give none.
_FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "")
_WORD = re.compile(r"[A-Za-z]+|[0-9]+")


def answer_in(body: bytes, prompt: str) -> str:
    """The model's answer to `prompt`, without its reasoning. Anything less is a `CriticError`."""
    try:
        reply = json.loads(body)
        [choice] = reply["choices"]
        ending, message = str(choice.get("finish_reason") or "").lower(), choice["message"]
        fault = choice.get("error") or reply.get("error")
        text = _joined(message.get("content"), "text")
        refusal = message.get("refusal") or _joined(message.get("content"), "refusal")
        counted = (reply.get("usage") or {}).get("prompt_tokens")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        begins = one_line(body[:80].decode(errors="replace"))
        raise CriticError(
            f"The reply is not a chat completion. It begins {begins!r}. Check the endpoint's address."
        ) from None
    if refusal or ending == "content_filter":
        raise CriticError(f"The model refused: {one_line(refusal or ending)!r}. Use another model.")
    if ending == "length":
        raise CriticError("The reply was cut short. Raise the server's context size, or `max_tokens`.")
    if fault or ending not in _FINISHED:
        raise CriticError(
            f"The model did not finish: {one_line(fault or ending)!r}. See the server's log, and try again."
        )
    _require_whole(prompt, counted)
    if not (answer := _without_reasoning(text.strip())):
        raise CriticError("The model's reply holds no text. Use a chat model.")
    return answer


def _joined(content: Any, kind: str) -> str:
    """Content is a string or a list of typed parts, among which reasoning has types of its own."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return "".join(part[kind] for part in parts if part["type"] == kind)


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
