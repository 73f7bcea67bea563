"""One request to an OpenAI-compatible endpoint. Every way in which it can go wrong is a `CriticError`."""

import json
import math
import os
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from urllib.parse import urlsplit

from medagentrx.errors import InputError, missing_extra
from medagentrx.honest.critic.prompt import digest_of, messages
from medagentrx.honest.critic.review import CriticError, Review, one_line, read_concerns, reply_schema
from medagentrx.honest.critic.source import source_of

KEY_VARIABLE = "MEDAGENTRX_CRITIC_API_KEY"

_MAX_REPLY_BYTES = 4 << 20
_OURS = ("messages", "model", "stream", "n")


@dataclass(frozen=True)
class Critic:
    """A model at an endpoint. Neither has a default, so source goes nowhere that you did not name."""

    endpoint: str
    model: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    """Else MEDAGENTRX_CRITIC_API_KEY. Never OPENAI_API_KEY, which is meant for one host only."""
    timeout: float = 120.0
    """Seconds. There are no retries."""
    options: Mapping[str, Any] = field(default_factory=lambda: {"temperature": 0})
    """Further fields of the request, such as `max_tokens`."""

    def __post_init__(self) -> None:
        if not _is_base_url(self.endpoint):
            raise InputError(
                "The critic's endpoint must be an http or https URL with no password or query, such as "
                f"http://127.0.0.1:8080/v1. A key goes in {KEY_VARIABLE}."
            )
        if not isinstance(self.model, str) or not self.model.strip():
            raise InputError("The critic needs a model. Give the name by which the endpoint serves it.")
        if not 0 < self.timeout < math.inf:
            raise InputError(f"The critic's timeout is {self.timeout}. Give a number of seconds above 0.")
        if not isinstance(self.options, Mapping) or any(name in self.options for name in _OURS):
            raise InputError(f"The critic's options must be a mapping that leaves out {', '.join(_OURS)}.")

    def review(self, pipeline: object, context: str = "") -> Review:
        """The model's concerns. `context` says what is predicted, and when. Nothing is recorded."""
        source = source_of(pipeline)
        concerns = read_concerns(_content(self._ask(messages(source, context))))
        return Review(concerns, self.model, digest_of(source))

    def _key(self) -> str:
        key = (self.api_key or os.environ.get(KEY_VARIABLE, "")).strip()
        if not (key.isascii() and key.isprintable()):  # the HTTP library's own complaint would print it
            raise InputError("The critic's API key holds a line break or is not ASCII. Copy it again.")
        return key or "no-key"  # the client insists on one, even for a local server

    def _ask(self, conversation: Any) -> bytes:
        try:
            import openai
        except ImportError:
            raise missing_extra("The critic", "critic") from None

        key = self._key()
        unset: Any = {"OpenAI-Organization": openai.Omit(), "OpenAI-Project": openai.Omit()}
        client = openai.OpenAI(
            base_url=self.endpoint,
            api_key=key,
            timeout=self.timeout,
            max_retries=0,
            default_headers=unset,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        request = client.chat.completions.with_streaming_response.create(
            model=self.model,
            messages=conversation,
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "review", "strict": True, "schema": reply_schema(bounded=True)},
            },
            extra_body=dict(self.options),
        )
        late = f"{self.endpoint} did not answer within {self.timeout:g} s. Raise the timeout."
        deadline, body = time.monotonic() + self.timeout, bytearray()
        try:
            with client, request as response:
                for chunk in response.iter_bytes():  # the client's timeout starts anew with every byte
                    body += chunk
                    if time.monotonic() > deadline:
                        raise CriticError(late)
                    if len(body) > _MAX_REPLY_BYTES:
                        raise CriticError("The reply is over 4 MiB. Check the endpoint's address.")
        except CriticError:
            raise
        except openai.APIStatusError as error:
            said = one_line(error.response.text.replace(key, "***"))
            raise CriticError(
                f"{self.endpoint} answered HTTP {error.status_code}: {said!r}. {_remedy(error.status_code)}"
            ) from None
        except Exception as error:  # while a body is read, the client lets its transport's errors through
            if time.monotonic() >= deadline:
                raise CriticError(late) from None
            raise CriticError(
                f"The request to {self.endpoint} failed ({one_line(error.__cause__ or error)}). "
                "Check the address, and that the server is running."
            ) from error
        return bytes(body)


def _is_base_url(endpoint: object) -> bool:
    if not isinstance(endpoint, str) or not endpoint.isprintable():
        return False
    try:
        url = urlsplit(endpoint)
        named = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return named and "@" not in url.netloc and not url.query and " " not in endpoint


def _remedy(status: int) -> str:
    if status in (401, 403):
        return f"Set {KEY_VARIABLE}."
    if status < 400:
        return "Redirects are not followed: name the final address."
    if status == 404:
        return "Check the model's name, and that the address ends as the server expects, usually in /v1."
    return "Check the model's name, its context size and the options." if status < 429 else "Try again later."


def _content(body: bytes) -> str:
    """The text of a reply that the model finished of its own accord."""
    try:
        [choice] = json.loads(body)["choices"]
        ending, message = choice.get("finish_reason"), choice["message"]
        content, refusal = message.get("content"), message.get("refusal")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        begins = one_line(body[:80].decode(errors="replace"))
        raise CriticError(
            f"The reply is not a chat completion. It begins {begins!r}. Check the endpoint's address."
        ) from None
    if refusal or ending == "content_filter":
        raise CriticError(f"The model refused: {one_line(refusal or ending)!r}. Use another model.")
    if ending == "length":
        raise CriticError("The reply was cut short. Raise the server's context size, or `max_tokens`.")
    if not isinstance(content, str) or not content.strip():
        raise CriticError("The model's reply holds no text. Use a chat model.")
    return content
