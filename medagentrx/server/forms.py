"""Multipart bodies. Whatever a client sends reaches a reader as bytes or a mapping, never as a path.

They are parsed here and not by FastAPI, which would take in the whole body before it checks the token.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from medagentrx.errors import InputError
from medagentrx.study.acts.base import Part
from medagentrx.study.acts.looks import finding_of
from medagentrx.tables import limits
from medagentrx.tables.reader import Upload
from medagentrx.tables.table import refuse_oversize


def described(parts: Mapping[str, Part], needs_body: bool) -> dict[str, Any]:
    """The body, for OpenAPI."""
    properties = {
        name: {"type": "string", "description": part.description}
        | ({"format": "binary"} if part.is_file else {})
        for name, part in parts.items()
    }
    required = [name for name, part in parts.items() if part.required]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"requestBody": {"required": needs_body, "content": {"multipart/form-data": {"schema": schema}}}}


def _whole(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 18):
        raise InputError(f"`{name}` is {text!r:.40}. Send a whole number.")
    return int(text)


class Form:
    """A request's parts, checked against those that its act declares. Large files wait on disk."""

    def __init__(self, data: FormData, parts: Mapping[str, Part]) -> None:
        for name, value in data.multi_items():
            if name not in parts:
                raise InputError(f"There is no part {name!r:.60} here. Use: {', '.join(parts)}.")
            if len(data.getlist(name)) > 1:
                raise InputError(f"The part `{name}` was sent twice. Send it once.")
            if parts[name].is_file != isinstance(value, UploadFile):
                how = f"a file (curl -F {name}=@FILE). The guard opens no path or URL"
                raise InputError(f"Send `{name}` as {how if parts[name].is_file else 'plain text'}.")
        if missing := [name for name, part in parts.items() if part.required and name not in data]:
            raise InputError(
                f"The part `{missing[0]}` is missing. Send it{' as a file' * parts[missing[0]].is_file}, in "
                "multipart/form-data."
            )
        self._parts = parts
        self._files = {name: value for name, value in data.items() if isinstance(value, UploadFile)}
        self.texts = {name: value for name, value in data.items() if isinstance(value, str)}

    def values(self) -> dict[str, Any]:
        """The fields of the act's request. This brings the files into memory."""
        return {name: self._value(name) for name in (*self.texts, *self._files)}

    def _value(self, name: str) -> Any:
        match self._parts[name].kind:
            case "text":
                return self.texts[name]
            case "number":
                return _whole(name, self.texts[name])
            case "flag":
                if self.texts[name] not in ("true", "false"):
                    raise InputError(f"`{name}` is {self.texts[name]!r:.40}. Send `true` or `false`.")
                return self.texts[name] == "true"
            case "json":
                try:
                    return json.loads(self._small(name))
                except (ValueError, RecursionError):
                    raise InputError(f"`{name}` is not JSON. Send it as JSON, in UTF-8.") from None
            case "entries":
                return tuple(_whole(name, each) for each in self.texts[name].replace(",", " ").split())
            case "table" | "model":
                refuse_oversize(f"The {name.replace('_', ' ')}", size=self._files[name].size or 0)
                return Upload(self._files[name].file.read())
            case "metadata":
                as_json = (self._files[name].content_type or "").startswith("application/json")
                return self._mapping(name) if as_json else Upload(self._small(name))
            case "finding":
                return finding_of(self._mapping(name))

    def _small(self, name: str) -> bytes:
        if (self._files[name].size or 0) > limits.YAML_BYTES.current():
            raise InputError(f"`{name}` {limits.YAML_BYTES.complaint('bytes')}")
        return self._files[name].file.read()

    def _mapping(self, name: str) -> dict[str, Any]:
        try:
            value = json.loads(self._small(name))
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise InputError(f"`{name}` is not a JSON object. Send one, in UTF-8.")
        return value


class _Parser(MultiPartParser):
    spool_max_size = 8 << 20
    """A usual table stays in memory. On disk, each piece of it would cost a turn in another thread."""
    closed = False

    def on_end(self) -> None:
        """Without the closing boundary the last part is dropped in silence, and it may be `request_id`."""
        self.closed = True


@asynccontextmanager
async def received(request: Request, parts: Mapping[str, Part], needs_body: bool) -> AsyncIterator[Form]:
    """The request's parts, once they have all arrived. Anything else that it carries is refused."""
    if request.url.query:  # or `?dry_run=1` would spend a look
        raise InputError(f"This route takes nothing after `?`. Send only the parts: {', '.join(parts)}.")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        if needs_body:
            raise InputError(f"Send multipart/form-data, with the parts: {', '.join(parts)}.")
        yield Form(FormData(), parts)
        return
    try:
        sizes = {"max_files": len(parts), "max_fields": len(parts), "max_part_size": 8192}
        data = await (parser := _Parser(request.headers, request.stream(), **sizes)).parse()
    except MultiPartException as error:
        raise InputError(
            f"The body cannot be read. {error.message} The parts are: {', '.join(parts)}."
        ) from None
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut short. Send it again.") from None
    try:
        if not parser.closed:
            raise InputError(
                "The body lacks its closing boundary, so a part may be cut short. Send it whole."
            )
        yield Form(data, parts)
    finally:
        await data.close()
