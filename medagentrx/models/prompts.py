"""A prompt file, and what a prompt or a program may ask of an endpoint."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any

import yaml

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.errors import InputError

PROMPT = "prompt"
_MOST_BYTES, _MOST_FORMAT_CHARACTERS = 1 << 20, 20_000
_BRACES = "Write an input as {name}, and a brace that is to be sent as {{ or }}."
_ROLES = ("system", "developer", "user", "assistant")
_RANGES = {"temperature": (0, 2), "top_p": (0, 1), "frequency_penalty": (-2, 2), "presence_penalty": (-2, 2)}
KEYS = ("model", "messages", *_RANGES, "max_tokens", "seed", "stop", "response_format")
"""No others are passed on: a tool, an image or a search could make the server send a case elsewhere."""


def is_prompt(content: bytes) -> bool:
    """Whether it is meant as one."""
    return len(content) <= _MOST_BYTES and bool(re.search(rb'(?m)(^(\xef\xbb\xbf)?|")messages"? *:', content))


def checked(request: object) -> dict[str, Any]:
    """A chat request that holds only text and plain settings. Raises `InputError`."""
    if not isinstance(request, dict) or not isinstance(request.get("model"), str):
        raise InputError("A prompt needs `model`, which is the model's name at the endpoint.")
    if others := [f"`{key!s:.40}`" for key in request if key not in KEYS]:
        raise InputError(
            f"A prompt cannot set {', '.join(others):.200}. Only the plan names the endpoint. A prompt may "
            f"have: {', '.join(KEYS)}."
        )
    messages = request.get("messages")
    if not (isinstance(messages, list) and 0 < len(messages) <= 1000 and all(map(_is_message, messages))):
        raise InputError(
            f"`messages` must be a list, in which each has only a `role` ({', '.join(_ROLES)}) and a "
            '`content` that is text. In YAML, put quotes round a text that begins with a brace: "{name}".'
        )
    for key, value in request.items():
        if not _is_setting(key, value):
            raise InputError(f"A prompt's `{key}` cannot be {value!r:.80}. See the chat protocol's values.")
    return request


def require_listed(request: Mapping[str, Any], spec: EndpointSpec) -> None:
    """Raise `InputError` unless the plan lists its model."""
    if request["model"] not in spec.models:
        fix = f"Use one of: {', '.join(spec.models)}." if spec.models else "It lets a candidate call none."
        raise InputError(f"The plan does not list the model `{request['model']:.100}`. {fix}")


def _is_message(message: object) -> bool:
    shaped = isinstance(message, dict) and message.keys() == {"role", "content"}
    return shaped and message["role"] in _ROLES and _is_text(message["content"])  # type: ignore[index]


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not re.search("[\ud800-\udfff]", value)


def _is_setting(key: str, value: Any) -> bool:
    if key in _RANGES:
        return type(value) in (int, float) and _RANGES[key][0] <= value <= _RANGES[key][1]
    if key in ("max_tokens", "seed"):
        return type(value) is int and (key == "max_tokens") <= value < 1 << 63
    if key == "stop":
        stops = value if isinstance(value, list) else [value]
        return len(stops) <= 16 and all(_is_text(each) and len(each) <= 200 for each in stops)
    if key == "response_format":
        try:
            text = json.dumps(value, allow_nan=False, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError):
            return False
        # Some servers fetch a schema that a reference names.
        fetches = re.search(r'"\$(ref|dynamicRef|recursiveRef)": "(?!#)|"\$id":', text)
        return type(value) is dict and _is_text(text) and len(text) <= _MOST_FORMAT_CHARACTERS and not fetches
    return True


@dataclass(frozen=True)
class Prompt:
    """A chat request whose messages have placeholders, written as for Python's `str.format`."""

    request: Mapping[str, Any]
    placeholders: tuple[str, ...]

    @classmethod
    def of(cls, content: bytes) -> "Prompt":
        """Raises `InputError`."""
        try:
            if any(isinstance(each, yaml.AliasToken) for each in yaml.scan(content)):
                raise InputError("A prompt file cannot use YAML's aliases. Write each value out.")
            request = checked(yaml.safe_load(content))
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise InputError(f"The prompt file is not YAML: {' '.join(str(error).split()):.300}") from None
        try:
            parts = [part for each in request["messages"] for part in Formatter().parse(each["content"])]
        except ValueError:
            raise InputError(f"A message in the prompt has a brace without its pair. {_BRACES}") from None
        fields = [(name, form, turn) for _, name, form, turn in parts if name is not None]
        for name, form, turn in fields:
            if form or turn or not name.strip() or '"' in name:
                raise InputError(f"The braces at `{{{name:.40}` hold more or less than a name. {_BRACES}")
        if not fields:
            raise InputError(f"The prompt has no placeholder, so it would not see the case. {_BRACES}")
        return cls(request, tuple(dict.fromkeys(name for name, _, _ in fields)))

    @property
    def model(self) -> str:
        """Its name at the endpoint."""
        return str(self.request["model"])

    def filled(self, case: Mapping[str, str | float | None], most: int) -> dict[str, Any] | None:
        """The request for one case, or None if it has over `most` characters. No value is a template."""
        texts = {name: _written(case[name]) for name in self.placeholders}
        pieces = [
            [
                piece
                for text, name, _, _ in Formatter().parse(each["content"])
                for piece in (text, texts.get(name or "", ""))
            ]
            for each in self.request["messages"]
        ]
        if sum(len(piece) for each in pieces for piece in each) > most:
            return None
        messages = zip(self.request["messages"], pieces, strict=True)
        return {**self.request, "messages": [{**each, "content": "".join(made)} for each, made in messages]}


def _written(value: str | float | None) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else value or ""
