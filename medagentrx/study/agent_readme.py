"""The agent's README. It follows the plan, and holds none of its fingerprints."""

import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.suite import Rules
from medagentrx.explanation.comparisons import MODELS, Comparison
from medagentrx.explanation.figures import listed, metric_name, written
from medagentrx.explanation.terms import OF_METRICS
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.protocol.baselines import why_no_rehearsal

if TYPE_CHECKING:
    import jinja2

ALLOWS = {
    "retrain_same_architecture": "The family of model that is in service, on the same inputs, fitted anew.",
    "recalibrate": "The model in service, with only its risks mapped anew.",
    "fine_tune": "The model in service, trained further.",
    "new_architecture": "Another family of model, or others of the plan's inputs.",
}
_TASKS = {
    "binary": "the chance of the event, from 0 to 1",
    "regression": "a number, in the outcome's own unit",
    "multiclass": "the chance of each class",
    "multilabel": "the chance of each label",
    "survival": "the chance of the event by each of these times",
}


def readme(plan: Plan, why_no_baseline: str | None, in_service: str | None = None) -> str:
    """In Markdown. `why_no_baseline` is None where the guard scores the agent's own rows.

    `in_service` is the family of the model in service, with its inputs, if the guard can tell them.
    """
    task, rules = plan.outcome, Rules.of(plan)
    needs, is_text = rules.check.needs, isinstance(task, TextTask)
    gives = _TASKS.get(task.name, "an output, which the guard grades against the case's reference")
    named = task.names and not isinstance(task, GradedTask)
    manifest = (*needs.training_keys, *(plan.file_columns if plan.files_in_manifest else ()))
    manifest += ("the inputs",) * needs.training_features + ("y_true",) * needs.training_labels
    text = _template().render(
        plan=plan,
        gives=gives + f": {listed(task.names, 30)}" * bool(named),
        outcomes=_code(task.outcome_columns or ("y_true_<label>",)),
        results=_code(task.given_columns),
        groups=_code(dict.fromkeys((*plan.strata, *filter(None, [plan.cluster_by]), *needs.features))),
        criteria=[*_criteria(plan)],
        terms=[OF_METRICS[name] for name in sorted(plan.metrics) if name in OF_METRICS],
        allows=ALLOWS,
        runs_models=bool(plan.model and plan.model.required),
        inputs=_code(plan.model.inputs, 40) if plan.model else "",
        is_text=is_text,
        grading=_grading(task) if isinstance(task, TextTask) else "",
        graded=isinstance(task, GradedTask),
        why_no_rehearsal=why_no_rehearsal(plan),
        why_no_baseline=why_no_baseline,
        in_service=in_service,
        manifest=", ".join((*manifest, *["an out-of-fold y_score"] * needs.training_scores)),
        refits=bool(needs.controls),
        nominates=takes_nominees(plan) and not (needs.controls or plan.supervised_refits),
        card=_code(("previous_version", "trained_at", *(f"card.{name}" for name in plan.card_fields))),
        looks=plan.locked_test_set.max_evaluations - plan.locked_test_set.reserved_for_checks,
    )
    return "\n".join(map(_wrapped, text.splitlines())) + "\n"


def takes_nominees(plan: Plan) -> bool:
    """Whether the guard can run what an agent has built. What wrote a table of outputs needs an endpoint."""
    if plan.model and not plan.model.required and isinstance(plan.outcome, TextTask):
        return bool(plan.endpoint and plan.endpoint.models)
    return plan.model is not None


@cache
def _template() -> "jinja2.Template":
    import jinja2  # slow to import, and no look needs it

    source = (resources.files(__package__) / "agent-readme.md.jinja").read_text("utf-8")
    return jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined).from_string(source)


def _wrapped(line: str) -> str:
    if line.startswith(("|", "medagentrx", "#", "model: ", "  - ")):
        return line
    indent = "  " if line.startswith("- ") else "   " if line[1:3] == ". " else ""
    return textwrap.fill(line, 110, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _code(names: "tuple[str, ...] | dict[str, None]", most: int = 12) -> str:
    return listed([f"`{name}`" for name in names], most)


def _grading(task: TextTask) -> str:
    """Of a rubric or a program it says nothing, since a search could use that."""
    return {
        "exact": "An output must be the reference itself, case and spacing aside.",
        "choice": f"An output must open with the right label, out of {_code(task.labels, 100)}.",
        "fields": f"An output must be a JSON object with {_code(task.fields, 100)}, and `null` for no value.",
        "judge": "A language model grades each output by the custodian's rubric.",
    }.get(task.grader, "The custodian's own program grades each output.")


def _criteria(plan: Plan) -> Iterator[str]:
    for spec in (*plan.criteria, *filter(None, [plan.drift])):
        yield (
            _of_metric(plan, spec)
            if isinstance(spec, MetricSpec)
            else f"The validator `{spec.name}` must pass."
        )
    if groups := plan.subgroups:
        small = {"fail": "fails", "screen": "fails only if it plainly loses more"}
        by, others = _code((*groups.derived, *groups.by)), listed([MODELS[each] for each in groups.vs])
        yield (
            f"In each level of {by}, {metric_name(groups.metric)} must be at most "
            f"{written(groups.max_drop)} worse than {others}. A level "
            f"that is too small to test {small.get(groups.on_insufficient, 'is passed over')}."
        )
    if plan.gate:
        yield f"It must reach the {plan.gate} gate, which sets limits on AUROC and on calibration."


def _of_metric(plan: Plan, spec: MetricSpec) -> str:
    first, *others = spec.vs or (None,)
    about = Measurement(
        spec.metric,
        boundary=spec.margin if first else spec.value,
        test=spec.test,
        vs=first,
        bounds=spec.bounds or None,
        average=spec.average,
        rate=spec.rate,
        specificity=spec.specificity,
    )
    said, thresholds = Comparison(about), spec.at_thresholds
    if not thresholds and spec.metric.endswith("at_threshold") and plan.operating_threshold:
        thresholds = (plan.operating_threshold,)
    at = f" at a risk of {listed([f'{each:g}' for each in thresholds], 12)}" * bool(thresholds)
    where = f" ({listed([*map(plan.outcome.title, spec.endpoints)], 12)})" * bool(spec.endpoints)
    also = "".join(f", and than {MODELS[each]}" for each in others if each)
    return f"{said.name}{at}{where} must be {said.rule}{also}."
