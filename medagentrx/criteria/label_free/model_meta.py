"""What a submission says about its model, and whether that fills the model card."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.plan.model import Plan

UNNAMED = "candidate-1"
"""The version that `init` writes. Every model carries it until someone names one, so it identifies none."""


def short_digest(scores: str) -> str:
    """Enough of the digest of a model's scores to tell it from any other in a ledger."""
    return scores[:12]


def digest_name(version: str, scores: str) -> str:
    """`version@digest`, which names one model even where its version names several."""
    return f"{version}@{short_digest(scores)}"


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


def card_gaps(plan: Plan, meta: ModelMeta) -> list[Reason]:
    """DOC-001, if the plan requires a model card and a field of it is blank."""
    if not plan.card_required:
        return []
    given: dict[str, Any] = {"previous_version": meta.previous_version, "trained_at": meta.trained_at}
    given |= {f"card.{name}": meta.card.get(name) for name in plan.card_fields}
    missing = [name for name, value in given.items() if value in (None, [], {}) or not str(value).strip()]
    if not missing:
        return []
    return [
        Reason("DOC-001", f"The model card needs {', '.join(missing)}. Fill that in the model's metadata.")
    ]
