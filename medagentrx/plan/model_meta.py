"""What a submission says of its model, and reading that from `model.yaml` or a mapping with the same keys."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from medagentrx.errors import InputError
from medagentrx.plan.document import Document, Place, parse_document, read_document
from medagentrx.tables import limits
from medagentrx.tables.reader import Upload

UNNAMED = "candidate-1"
"""The version that `init` writes. Every model carries it until someone names one, so it identifies none."""


def short_digest(digest: str) -> str:
    """Enough of the digest of a model, or of its scores, to tell it from any other in a ledger."""
    return digest[:12]


def digest_name(version: str, digest: str) -> str:
    """`version@digest`, which names one model even where its version names several."""
    return f"{version}@{short_digest(digest)}"


@dataclass(frozen=True)
class ModelMeta:
    """The keys of `model.yaml`."""

    version: str
    modification_id: str
    previous_version: str | None = None
    trained_at: str | None = None
    architecture_sha256: str | None = None
    intended_use_sha256: str | None = None
    predictions_sha256: str | None = None
    training_manifest_sha256: str | None = None
    card: Mapping[str, Any] = field(default_factory=dict)
    recalibration: Mapping[str, Any] | None = None
    """The `intercept` and `slope` of a candidate that is only a map of the model in service."""


MetaSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Upload

_NAME = "The model's metadata"
_SHORT = {"type": ["string", "null"], "maxLength": 200}
_DIGEST = {"type": ["string", "null"], "title": "a SHA-256 of 64 hex digits", "pattern": "^[0-9a-fA-F]{64}$"}
_DIGESTS = {
    "architecture_sha256": "It must equal that of the last release under this plan that gave one, unless "
    "the change is a `new_architecture` (PLAN-002).",
    "intended_use_sha256": "It must equal the plan's (PLAN-003).",
    "predictions_sha256": "It must be that of the submitted file of scores (DATA-006).",
    "training_manifest_sha256": "It must be that of the submitted manifest (DATA-006).",
}
_FOR_THE_CARD = {"description": "It goes in the model card. The plan may demand it (DOC-001)."}
_REQUIRED = {"type": "string", "maxLength": 200, "title": "text that is not blank", "pattern": r"\S"}


def _coefficient(least: float, most: float, description: str) -> dict[str, Any]:
    """One number, or one for each endpoint by its name. Past these bounds, risks would round to 0 or 1."""
    bounds = {"minimum": least, "maximum": most}
    each = {"type": "number", **bounds}
    return {"type": ["number", "object"], **bounds, "additionalProperties": each, "description": description}


_RECALIBRATION = {
    "type": ["object", "null"],
    "description": "It makes the candidate a map of the model in service: new log odds = `intercept` + "
    "`slope` times the old. Pass no model and no scores with it.",
    "additionalProperties": False,
    "minProperties": 1,
    "properties": {
        "intercept": _coefficient(-10, 10, "It is 0 if left out."),
        "slope": _coefficient(0.1, 10, "It is 1 if left out."),
    },
}
META_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "required": ["version", "modification_id"],
    "properties": {
        "version": {**_REQUIRED, "description": "It names this candidate."},
        "modification_id": {**_REQUIRED, "description": "It is the id of one of the plan's modifications."},
        "previous_version": {**_SHORT, **_FOR_THE_CARD},
        "trained_at": {
            **_SHORT,
            **_FOR_THE_CARD,
            "title": "a date such as 2026-01-31",
            "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}",
        },
        **{key: {**_DIGEST, "description": meaning} for key, meaning in _DIGESTS.items()},
        "card": {"type": ["object", "null"], **_FOR_THE_CARD},
        "recalibration": _RECALIBRATION,
    },
}


def plain_json(value: Any, what: str) -> Any:
    """A copy that the ledger can hold. Dates, numpy's numbers and the like become what they print as."""

    def plainly(item: Any) -> Any:
        return (
            dict(item)
            if isinstance(item, Mapping)
            else item.tolist()
            if hasattr(item, "tolist")
            else str(item)
        )

    try:
        text = json.dumps(value, default=plainly, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{what} cannot be recorded ({error}). Use text, finite numbers and lists."
        ) from None
    if len(text) > limits.YAML_BYTES.current():
        raise InputError(f"{what} {limits.YAML_BYTES.complaint('bytes')}")
    copy = json.loads(text)
    level = [copy]
    for _ in range(limits.YAML_DEPTH.current() + 1):
        nested = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        if not (level := [item for items in nested for item in items]):
            return copy
    raise InputError(f"{what} {limits.YAML_DEPTH.complaint('levels')}")


def _document(source: MetaSource) -> Document:
    if isinstance(source, Mapping):
        data = plain_json(source, _NAME)
        numbers: dict[Place, str] = {
            (key,): str(value) for key, value in data.items() if type(value) in (int, float)
        }
        return Document(_NAME, InputError, data, {}, numbers)
    if isinstance(source, Upload):
        return parse_document(source.data, _NAME, InputError)
    if isinstance(source, str | os.PathLike):
        return parse_document(read_document(Path(source), InputError), str(source), InputError)
    raise InputError(
        f"`model_meta` must be the path of a YAML file or a mapping, not {type(source).__name__}."
    )


def read_model_meta(source: MetaSource) -> ModelMeta:
    """A model's metadata, checked. Raises `InputError` with the key at fault."""
    given = {key: value for key, value in _document(source).checked(META_SCHEMA).items() if value is not None}
    if "recalibration" in given:
        given["recalibration"] = plain_json(given["recalibration"], "`recalibration`")
    return ModelMeta(**given | {key: given[key].strip().lower() for key in _DIGESTS if key in given})
