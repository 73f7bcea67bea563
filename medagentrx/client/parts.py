"""Tables and metadata as the parts of a request."""

import hashlib
import json
from typing import Any, TypeAlias

from medagentrx.errors import InputError
from medagentrx.models import Model
from medagentrx.study.submission import Validation
from medagentrx.tables.packing import packed
from medagentrx.tables.reader import Source

Parts: TypeAlias = dict[str, tuple[str, bytes, str]]


def file_part(name: str, data: bytes) -> Parts:
    """Bytes as a file in a multipart form."""
    return {name: (name, data, "application/octet-stream")}


def json_part(name: str, value: Any) -> Parts:
    """A value as a JSON file in a multipart form."""
    return {name: (name, json.dumps(value, ensure_ascii=False).encode(), "application/json")}


def of_model(model: Model) -> Parts:
    """A model, with any known answers that travel with it."""
    return file_part("model", model.content) | known(model.known_answers)


def known(answers: Source | None) -> Parts:
    """A model's known answers, if there are any."""
    return {} if answers is None else file_part("known_answers", packed(answers, "table of known answers"))


def digest(parts: Parts) -> str:
    """A SHA-256 of all the parts. The order of an object's keys does not count."""
    whole = hashlib.sha256()
    for name, data, kind in sorted(parts.values()):
        if kind == "application/json":
            data = json.dumps(json.loads(data), sort_keys=True).encode()
        whole.update(f"{name} {len(data)}\n".encode())
        whole.update(data)
    return whole.hexdigest()


def tables(candidate: Source | None, manifest: Source | None, validation: Validation | None) -> Parts:
    """The form's parts for a submission's tables, leaving out those that were not given."""
    parts = {} if candidate is None else file_part("candidate", packed(candidate, "candidate"))
    if manifest is not None:
        parts |= file_part("manifest", packed(manifest, "manifest"))
    if validation is None:
        return parts
    if not isinstance(validation, Validation):
        raise InputError("`validation` must be a `Validation(candidate=..., previous=...)`.")
    for role, source in vars(validation).items():
        if source is not None or role != "anchor":
            parts |= file_part(f"validation_{role}", packed(source, f"validation {role} table"))
    return parts
