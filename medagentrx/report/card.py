"""What the model card says, apart from how Markdown or a page lays it out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from medagentrx.criteria.gate import Grade
from medagentrx.explanation.figures import spaced
from medagentrx.protocol.records import asker_of
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.wording import flattened

_AS_WRITTEN = 15
"""Significant figures that leave a number of the model's owner unrounded."""
_GATES = {
    Grade.PASSED_STRICT: "its estimates clear the strict gate",
    Grade.PASSED_RELAXED: "its estimates clear the relaxed gate, and not the strict one",
    Grade.BELOW_GATE: "its estimates clear neither gate",
}


@dataclass(frozen=True)
class Card:
    """Labelled lines under headings. What was not given is left out."""

    model: list[tuple[str, str]]
    stated: list[tuple[str, str]]
    """Every field of `card` in model.yaml."""
    plan: list[tuple[str, str]]
    record: list[tuple[str, str]]


def _given(lines: Iterable[tuple[str, Any]]) -> list[tuple[str, str]]:
    return [(label, str(value)) for label, value in lines if value not in (None, "")]


def _listed(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def card_of(run: Evaluation) -> Card:
    """Gather a check's model card from the submitted metadata, the plan and the ledger entry."""
    stated = run.record.request.model.card
    return Card(_model(run), list(flattened(stated, _AS_WRITTEN)) if stated else [], _plan(run), _record(run))


def _model(run: Evaluation) -> list[tuple[str, str]]:
    model, plan, change = run.record.request.model, run.event.plan, run.modification
    found = run.result.change if run.result else None
    confirmed = bool(run.result and (model.recalibration or (found and found.checked)))
    return _given(
        [
            ("Device", plan.values["plan"].get("device")),
            ("Version", model.version),
            ("Model's SHA-256", run.model),
            ("Model's inputs", ", ".join(run.model_inputs)),
            ("Previous version", model.previous_version),
            ("First authorised version", plan.values.get("anchor_version")),
            ("Trained", model.trained_at),
            ("Task", plan.task),
            *((spaced(key), _listed(value)) for key, value in plan.outcome.settings.items()),
            ("Modification", model.modification_id),
            ("Type of modification", spaced(change.type) if change else "not listed in the plan"),
            ("That type is", "confirmed by the guard" if confirmed else "as its makers declared it"),
            ("Family of model", found and ", ".join(found.family)),
            *((f"Recalibration's {key}", value) for key, value in (model.recalibration or {}).items()),
            ("Scope", change and change.scope),
            ("Description", change and change.description),
        ]
    )


def _plan(run: Evaluation) -> list[tuple[str, str]]:
    plan = run.event.plan

    def section(name: str) -> Mapping[str, Any]:
        return plan.values.get(name) or {}

    impact, procedures, rules = map(section, ("impact_assessment", "update_procedures", "regulatory_map"))
    risks = [
        line
        for place, each in enumerate(impact.get("risks", ()), 1)
        for line in ((f"Risk {place}", each["risk"]), (f"Mitigation {place}", each["mitigation"]))
    ]
    eu = rules.get("eu")
    return _given(
        [
            ("Plan", f"{plan.id}, revision {plan.revision}"),
            ("Authorised", section("plan").get("authorised")),
            ("Benefits", impact.get("benefits")),
            *risks,
            ("User communication", procedures.get("user_communication")),
            ("Real-world monitoring", procedures.get("real_world_monitoring")),
            ("FDA reference", rules.get("fda")),
            *(("EU reference", each) for each in (eu if isinstance(eu, list) else [eu])),
            *(("Notice", notice) for notice in plan.notices),
        ]
    )


def _record(run: Evaluation) -> list[tuple[str, str]]:
    request, inputs, result = run.record.request, run.record.inputs, run.result
    alpha = result and ("none: the first stage paid for all" if request.continues else f"{result.alpha:.4g}")
    added = (f"{e.name or 'a table'} ({e.rows:,} rows, {e.date})" for e in run.event.past.batches)
    held = run.event.past.previous_model  # a model goes by its own digest, and scores only by theirs
    verdict = f"{run.record.told.verdict} when checked; {run.hold}" if run.hold else run.verdict
    return _given(
        [
            ("Verdict" if run.is_check else "True verdict", verdict),
            ("Ledger entry", run.event.seq),
            ("Recorded", f"{run.event.recorded_at[:19].replace('T', ' ')} UTC"),
            ("Asked by", asker_of(request)),
            ("Rows read", run.sample),
            ("Added patients among them", "; ".join(added)),
            ("Size at each stage", result and result.stage and ", ".join(map(str, result.stage.events))),
            ("Alpha spent", alpha if run.is_check else None),
            ("Gate", run.event.plan.gate and run.record.outcome and _GATES.get(run.record.outcome)),
            ("Refits", result and result.refits),
            ("Entry's hash", run.event.entry.hash),
            ("Plan's digest", run.event.plan.digest),
            ("Test set's fingerprint", inputs and ", ".join(inputs.fingerprints)),
            ("Candidate's scores", None if run.model else run.scores),
            ("Previous model's SHA-256", held),
            (
                "Previous model's scores",
                None if held else inputs and inputs.previous and inputs.previous.scores,
            ),
            ("Stated architecture", request.model.architecture_sha256),
            ("Stated intended use", request.model.intended_use_sha256),
            ("Stated predictions file", request.model.predictions_sha256),
            ("Stated manifest file", request.model.training_manifest_sha256),
        ]
    )
