"""All the label-free checks of one submission."""

import json
from dataclasses import dataclass, replace

from medagentrx.criteria.label_free import first_method
from medagentrx.criteria.label_free.inclusion import by_type, exclusions
from medagentrx.criteria.label_free.model_meta import ModelMeta, card_gaps
from medagentrx.criteria.label_free.overlap import overlaps
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator
from medagentrx.criteria.suite import Suite
from medagentrx.errors import InputError
from medagentrx.outcomes.trial import Screening


@dataclass(frozen=True)
class LabelFreeResult:
    """The checks that failed, and each label-free validator's finding, passed or not."""

    failures: tuple[Reason, ...] = ()
    findings: tuple[Finding, ...] = ()


def screen(suite: Suite, screening: Screening, meta: ModelMeta) -> LabelFreeResult:
    """Run every label-free check by the plan's method. Raises `InputError` if one cannot be made."""
    plan, training = suite.plan, screening.training
    if training is None and (plan.forbid_overlap_on or plan.training_inclusion):
        raise InputError("The plan checks the training rows. Pass the table that lists them as `manifest`.")
    failures = card_gaps(plan, meta)
    if training is not None:
        first = plan.method == 1
        compared = plan.forbid_overlap_on, training, screening.rows
        failures += first_method.overlaps(*compared) if first else overlaps(*compared, plan.method)
        if plan.training_inclusion:
            compare = first_method.compared if first else by_type(plan.schema, plan.method)
            failures += exclusions(plan.training_inclusion, training, compare)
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
