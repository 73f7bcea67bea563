"""Multipart bodies. Whatever a client sends reaches a reader as bytes or a mapping, never as a path.

They are parsed here and not by FastAPI, which would take in the whole body before it checks the token.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from medagentrx import limits
from medagentrx.errors import InputError
from medagentrx.evidence.model_meta import MetaSource
from medagentrx.life import is_sealed
from medagentrx.protocol.people import checked_name
from medagentrx.study.adding import NewPatients
from medagentrx.study.submission import Submission, Validation
from medagentrx.tables.reader import Upload
from medagentrx.tables.table import refuse_oversize


@dataclass(frozen=True)
class Part:
    """One field that a route's form takes, as the API's documentation describes it."""

    description: str
    required: bool = False
    file: bool = True


_META = {"model_meta": Part("model.yaml, or the same keys with the type application/json.", required=True)}
_ID = {"request_id": Part("Makes a retry free: the same id gets the recorded answer.", file=False)}
_MODEL = {
    "candidate": Part("row_id and y_score (or y_score_<endpoint>), as a table of any format."),
    "model": Part("The model itself, in place of `candidate`. A folder goes as a tar archive."),
    "known_answers": Part("A few of the model's own rows, with the scores that its author gets for them."),
    **_META,
    "manifest": Part("The training records, where the plan's checks need them."),
}
PREFLIGHT = _MODEL | {
    "validation_candidate": Part("The candidate on your own labelled rows."),
    "validation_previous": Part("The current model on the same rows. One of the two holds y_true."),
    "validation_anchor": Part("The anchor on them, once it differs from the current model."),
    "mode": Part("thresholdout (the default) or, for a supervisor, exact.", file=False),
}
LOOK = PREFLIGHT | _ID | {"ask": Part("passes (the default), or better: than your best so far.", file=False)}
_ENDS = {"end_checks": Part("The entries of the open checks that this may end, such as 7,12.", file=False)}
_CHECK = _MODEL | _ID | {"by": Part("The name of the person who asks.", file=False)}
CHECK = _CHECK | _ENDS
STAGE = {name: replace(part, required=False) for name, part in _CHECK.items()}
_BY = {"by": Part("The name of the person who acts.", required=True, file=False)}
_WHY = _BY | {"reason": Part("Why. It goes in the ledger.", required=True, file=False)}
ROLLBACK = _WHY | {
    "release": Part("The release to withdraw. A second rollback in a row needs it.", file=False),
    "to": Part("The release to go back to; 0 is the first model.", file=False),
    **_ENDS,
}
APPROVAL = _WHY | {
    "entry": Part("The entry of the check that you approve.", required=True, file=False),
    "signature": Part("In hex, where the plan names its approvers.", file=False),
    **_ENDS,
}
ADDITION = {
    "table": Part("New patients, with the cohort's columns, in order of arrival.", required=True),
    "to": Part("release (the default) seals them; locked lets them answer looks.", file=False),
    "name": Part("What people will know the table by.", file=False),
    "by": replace(_BY["by"], required=False),
    "scored_by": Part("The release that gave their scores, if not the one in service.", file=False),
    "event_label": Part("The event, in a table that is not coded as the study is.", file=False),
    "anchor": Part("The first model's scores on them."),
    "best": Part("Those of the best release so far."),
    "before": Part("Those of the model that the one in service replaced."),
}
REPORT = {"finding": Part("JSON: validator, severity, summary, advice, figures.", required=True), **_META}


def described(parts: Mapping[str, Part]) -> dict[str, Any]:
    """The body, for OpenAPI."""
    properties = {
        name: {"type": "string", "description": part.description}
        | ({"format": "binary"} if part.file else {})
        for name, part in parts.items()
    }
    required = [name for name, part in parts.items() if part.required]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def _whole(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 18):
        raise InputError(f"`{name}` is {text!r:.40}. Send a whole number.")
    return int(text)


class Form:
    """Large files wait on disk until they are asked for."""

    def __init__(self, data: FormData, parts: Mapping[str, Part]) -> None:
        for name, value in data.multi_items():
            if name not in parts:
                raise InputError(f"There is no part {name!r:.60} here. Use: {', '.join(parts)}.")
            if len(data.getlist(name)) > 1:
                raise InputError(f"The part `{name}` was sent twice. Send it once.")
            if parts[name].file != isinstance(value, UploadFile):
                how = f"a file (curl -F {name}=@FILE). The guard opens no path or URL"
                raise InputError(f"Send `{name}` as {how if parts[name].file else 'plain text'}.")
        if missing := [name for name, part in parts.items() if part.required and name not in data]:
            raise InputError(
                f"The part `{missing[0]}` is missing. Send it{' as a file' * parts[missing[0]].file}, in "
                "multipart/form-data."
            )
        self._files = {name: value for name, value in data.items() if isinstance(value, UploadFile)}
        self.texts = {name: value for name, value in data.items() if isinstance(value, str)}

    def number(self, name: str) -> int | None:
        """A text part that must be a whole number, if it was sent."""
        return None if (text := self.texts.get(name)) is None else _whole(name, text)

    def end_checks(self) -> tuple[int, ...]:
        """The entries of the open checks that the caller lets this act end."""
        return tuple(
            _whole("end_checks", e) for e in self.texts.get("end_checks", "").replace(",", " ").split()
        )

    def new_patients(self) -> NewPatients:
        """The form as `data add` takes it."""
        table, by = self._table("table"), self.texts.get("by")
        assert table is not None
        scores = {role: found for role in ("anchor", "best", "before") if (found := self._table(role))}
        sealed, name = is_sealed(self.texts.get("to", "release")), self.texts.get("name")
        who, label = by and checked_name(by), self.texts.get("event_label")
        return NewPatients(table, sealed, self.number("scored_by"), scores, name, who, label)

    def _table(self, name: str) -> Upload | None:
        if (file := self._files.get(name)) is None:
            return None
        refuse_oversize(f"The {name.replace('_', ' ')}", size=file.size or 0)
        return Upload(file.file.read())

    def _small(self, name: str) -> bytes:
        if (self._files[name].size or 0) > limits.YAML_BYTES.current():
            raise InputError(f"`{name}` {limits.YAML_BYTES.complaint('bytes')}")
        return self._files[name].file.read()

    def mapping(self, name: str) -> dict[str, Any]:
        """A small part read as a JSON object. Anything else raises `InputError`."""
        try:
            value = json.loads(self._small(name))
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise InputError(f"`{name}` is not a JSON object. Send one, in UTF-8.")
        return value

    def model_meta(self) -> MetaSource:
        """The model's metadata: a mapping if it was sent as JSON, else bytes for the YAML reader."""
        as_json = (self._files["model_meta"].content_type or "").startswith("application/json")
        return self.mapping("model_meta") if as_json else Upload(self._small("model_meta"))

    def submission(self) -> Submission:
        """The form as the guard takes it. Half a pair of validation tables is an error."""
        ours, theirs, anchor = (self._table(f"validation_{n}") for n in ("candidate", "previous", "anchor"))
        validation = Validation(ours, theirs, anchor) if ours and theirs else None
        if validation is None and (ours or theirs or anchor):
            raise InputError("Validation data need both `validation_candidate` and `validation_previous`.")
        candidate, request_id = self._table("candidate"), self.texts.get("request_id")
        meta = self.model_meta() if "model_meta" in self._files else None
        parts = candidate, meta, self._table("manifest"), validation, request_id
        by, ask = self.texts.get("by"), self.texts.get("ask", "passes")
        return Submission(
            *parts, model=self._table("model"), known_answers=self._table("known_answers"), by=by, ask=ask
        )


class _Parser(MultiPartParser):
    spool_max_size = 8 << 20
    """A usual table stays in memory. On disk, each piece of it would cost a turn in another thread."""
    closed = False

    def on_end(self) -> None:
        """Without the closing boundary the last part is dropped in silence, and it may be `request_id`."""
        self.closed = True


@asynccontextmanager
async def received(request: Request, parts: Mapping[str, Part]) -> AsyncIterator[Form]:
    """The request's parts, once they have all arrived. Anything else that it carries is refused."""
    if request.url.query:  # or `?dry_run=1` would spend a look
        raise InputError(f"This route takes nothing after `?`. Send only the parts: {', '.join(parts)}.")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InputError(f"Send multipart/form-data, with the parts: {', '.join(parts)}.")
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
