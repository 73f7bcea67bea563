"""All the label-free checks of one submission."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from medagentrx.criteria.label_free.inclusion import by_type, exclusions
from medagentrx.criteria.label_free.overlap import overlaps, shared_files
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator
from medagentrx.criteria.suite import Suite
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Screening, Training
from medagentrx.plan.model import Plan
from medagentrx.plan.model_meta import ModelMeta


@dataclass(frozen=True)
class LabelFreeResult:
    """The checks that failed, and each label-free validator's finding, passed or not."""

    failures: tuple[Reason, ...] = ()
    findings: tuple[Finding, ...] = ()


def manifest_failures(plan: Plan, training: Training, rows: Rows) -> list[Reason]:
    """The checks that the training rows fail: overlap with the test set, and the plan's inclusion rule."""
    found = overlaps(plan.forbid_overlap_on, training, rows, plan.method)
    found += shared_files(plan.files, training, rows)
    if plan.training_inclusion:
        found += exclusions(plan.training_inclusion, training, by_type(plan.schema, plan.method))
    return found


def screen(
    suite: Suite,
    screening: Screening,
    meta: ModelMeta,
    of_manifest: Callable[[Plan, Training, Rows], list[Reason]] = manifest_failures,
) -> LabelFreeResult:
    """Run every label-free check. Raises `InputError` if one cannot be made."""
    plan, training = suite.plan, screening.training
    if training is None and (plan.forbid_overlap_on or plan.training_inclusion or plan.files_in_manifest):
        raise InputError("The plan checks the training rows. Pass the table that lists them as `manifest`.")
    failures = card_gaps(plan, meta)
    if training is not None:
        failures += of_manifest(plan, training, screening.rows)
    findings = []
    for validator in suite.label_free:
        finding = replace(_inspect(validator, screening), validator=validator.name)
        findings.append(finding)
        if finding.severity.reaches(validator.fail_at):
            failures.append(Reason(validator.name, f"{finding.summary} {finding.advice}".strip()))
    return LabelFreeResult(tuple(failures), tuple(findings))


def _inspect(validator: LabelFreeValidator, screening: Screening) -> Finding:
    try:
        finding = validator.inspect(screening)
        json.dumps(vars(finding), allow_nan=False)
        return replace(finding, severity=Severity(finding.severity))
    except InputError:
        raise
    except Exception as error:
        summary = f"The validator could not run ({type(error).__name__})."
        return Finding(Severity.BLOCKER, summary, "Tell the custodian.", {"error": str(error)[:300]})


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
