"""What an endpoint's reply says."""

import json
from dataclasses import dataclass
from typing import Any

# The protocol's word is "stop". Some servers pass on their model's own, and some give none.
FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "")


@dataclass(frozen=True)
class Completion:
    """One reply to a chat request."""

    text: str = ""
    ending: str = ""
    refusal: object = None
    fault: object = None
    prompt_tokens: object = None
    model: str = ""
    fingerprint: str = ""

    @classmethod
    def of(cls, body: bytes) -> "Completion":
        """Raises `ValueError` if it is no chat completion."""
        try:
            reply = json.loads(body)
            [choice] = reply["choices"]
            message = choice["message"]
            return cls(
                _joined(message.get("content"), "text"),
                str(choice.get("finish_reason") or "").lower(),
                message.get("refusal") or _joined(message.get("content"), "refusal"),
                choice.get("error") or reply.get("error"),
                (reply.get("usage") or {}).get("prompt_tokens"),
                *(f"{reply.get(name) or ''!s:.200}" for name in ("model", "system_fingerprint")),
            )
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError("not a chat completion") from error

    @property
    def output(self) -> str:
        """The text, or none if it was cut off or refused."""
        whole = self.ending in FINISHED and not self.refusal
        return self.text.encode(errors="replace").decode() if whole else ""


def _joined(content: Any, kind: str) -> str:
    """Content is a string or a list of typed parts, among which reasoning has types of its own."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return "".join(part[kind] for part in parts if part["type"] == kind)
