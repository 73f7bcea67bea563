"""A request as the parts of a multipart form. `server/forms.py` reads them back."""

import hashlib
import json
from typing import Any, TypeAlias

from medagentrx.models import Model
from medagentrx.models.own_files import with_files
from medagentrx.plan.model_meta import plain_json, read_model_meta
from medagentrx.protocol.codec import to_json
from medagentrx.study.acts.base import Act, PartKind
from medagentrx.tables.packing import packed

FormFiles: TypeAlias = dict[str, tuple[str, bytes, str]]


def file_part(name: str, data: bytes) -> FormFiles:
    """Bytes as a file in a multipart form."""
    return {name: (name, data, "application/octet-stream")}


def _json_part(name: str, value: Any) -> FormFiles:
    return {name: (name, json.dumps(value, ensure_ascii=False).encode(), "application/json")}


def files_of(request: Act[Any], *kinds: PartKind) -> FormFiles:
    """The request's fields of those kinds, as files. Those that were not given are left out."""
    files: FormFiles = {}
    for name, part in request.parts().items():
        if part.kind not in kinds or (value := getattr(request, name)) is None:
            continue
        if part.kind == "table":
            value = with_files(value, name, "signature") if name == "manifest" else value
            files |= file_part(name, packed(value, _table_called(name)))
        elif part.kind == "model":
            model = Model.of(value, getattr(request, "known_answers", None))
            files |= file_part(name, model.content)
            if model.known_answers is not None:  # a fitted estimator brings its own
                files |= file_part(
                    "known_answers", packed(model.known_answers, _table_called("known_answers"))
                )
        elif part.kind == "metadata":  # read here, so that a message names the caller's own file
            files |= _json_part(name, to_json(read_model_meta(value)))
        elif part.kind == "json":
            files |= _json_part(name, to_json(value))
        else:
            files |= _json_part(name, plain_json(vars(value), "The finding"))
    return files


def _table_called(name: str) -> str:
    if name == "known_answers":
        return "table of known answers"
    return f"{name.replace('_', ' ')} table" if "_" in name else name


def texts_of(request: Act[Any]) -> dict[str, str]:
    """The request's fields that are not files, as text."""
    texts: dict[str, str] = {}
    for name, part in request.parts().items():
        if part.is_file or (value := getattr(request, name)) is None:
            continue
        if part.kind == "flag":
            texts |= {name: "true"} if value else {}
        elif part.kind != "entries":
            texts[name] = str(value)
        elif value:
            texts[name] = ",".join(map(str, value))
    return texts


def digest(parts: FormFiles) -> str:
    """A SHA-256 of all the parts. The order of an object's keys does not count."""
    whole = hashlib.sha256()
    for name, data, kind in sorted(parts.values()):
        if kind == "application/json":
            data = json.dumps(json.loads(data), sort_keys=True).encode()
        whole.update(f"{name} {len(data)}\n".encode())
        whole.update(data)
    return whole.hexdigest()
