"""From YAML to a `Plan`, refusing whatever the schema cannot and the guard would otherwise ignore."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from medagentrx.endpoint_spec import EndpointSpec, is_base_url
from medagentrx.errors import InputError, PlanError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.tasks import task_kinds
from medagentrx.plan.document import Document, Place, nearest, parse_document, read_document
from medagentrx.plan.model import (
    KEYS,
    Accrual,
    ApprovalSpec,
    Condition,
    Frequency,
    GuardSpec,
    HeldModel,
    InclusionRule,
    Junction,
    MetricSpec,
    ModelSpec,
    Modification,
    Plan,
    SetSpec,
    SubgroupSpec,
    ValidatorSpec,
    person,
)
from medagentrx.plan.monitoring import notices_of_monitoring
from medagentrx.plan.timestamps import Authority
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import loose, plain

# For each test: the settings it needs, and those it may have.
_SETTINGS = {
    "non_inferiority": ({"vs", "margin"}, set()),
    "superiority": ({"vs"}, {"margin"}),
    "within": ({"bounds"}, set()),
    "equivalence": ({"bounds"}, set()),
    "at_least": ({"value"}, set()),
    "at_most": ({"value"}, set()),
}
# The same for each metric.
_METRIC_SETTINGS: dict[str, tuple[set[str], set[str]]] = {
    "ece": (set(), {"bins"}),
    "sensitivity_at_specificity": ({"specificity"}, set()),
    **dict.fromkeys(("ppv_at_rate", "sensitivity_at_rate"), ({"rate"}, set())),
    **dict.fromkeys(("net_benefit", "ppv_at_threshold", "npv_at_threshold"), (set(), {"at_thresholds"})),
    **{
        f"{unit}{share}_at_threshold": (set(), {"at_thresholds"})
        for unit in ("", "patient_")
        for share in ("sensitivity", "specificity")
    },
}
_BYTES = {"MB": 10**6, "GB": 10**9, "MiB": 1 << 20, "GiB": 1 << 30}
_DATA = "data_management"


@cache
def plan_schema() -> dict[str, Any]:
    """The JSON Schema of plans, with the tasks that are installed."""
    schema: dict[str, Any] = json.loads(
        (resources.files(__package__) / "change-plan.schema.json").read_bytes()
    )
    schema["properties"]["task"]["enum"] = sorted(task_kinds())
    return schema


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Read and check a plan's file. Raises `PlanError`."""
    if not isinstance(path, str | os.PathLike):
        raise PlanError(f"The plan must be the path of a YAML file, not a {type(path).__name__}.")
    return parse_plan(read_document(Path(path), PlanError), str(path))


def parse_plan(source: bytes, name: str) -> Plan:
    """Check a plan's text. `name` is what a `PlanError` calls it."""
    document = parse_document(source, name, PlanError)
    top = document.checked(plan_schema())
    data, performance = top[_DATA], top["performance"]
    locked = _set(data["locked_test_set"])
    release = _set(data["release_test_set"]) if "release_test_set" in data else None
    subgroups = SubgroupSpec(**_frozen(performance["subgroups"])) if performance.get("subgroups") else None
    if subgroups and subgroups.on_insufficient == "warn":
        subgroups = replace(subgroups, on_insufficient="screen")
    approvals = top.get("approvals", {})
    # Wherever approvers are named, or one person could put a key of their own in an approver's place.
    signers = approvals.get("release") or int(bool(approvals.get("approvers")))
    inclusion, drift = data.get("training_inclusion"), performance.get("cumulative_drift")
    task = _task(document, top)
    if subgroups and isinstance(task, GradedTask):
        derived = tuple(name for name in subgroups.by if name in task.groupings)
        subgroups = replace(subgroups, by=tuple(n for n in subgroups.by if n not in derived), derived=derived)
    plan = Plan(
        **{name: key.read(top, plan_schema()) for name, key in KEYS.items()},
        outcome=task,
        schema=_schema(document, data, task),
        update_frequency=Frequency(**top["update_frequency"]) if "update_frequency" in top else None,
        modifications=tuple(Modification(**item) for item in top["modifications"]),
        locked_test_set=locked,
        release_test_set=release,
        adjusted=True,
        training_inclusion=None
        if inclusion is None
        else _rule(document, (_DATA, "training_inclusion"), inclusion),
        guard=GuardSpec(**{"max_preflights": 2 * locked.max_evaluations, **_frozen(top.get("guard", {}))}),
        model=_model(top["model"]) if "model" in top else None,
        endpoint=_endpoint(document, top["endpoint"]) if "endpoint" in top else None,
        timestamps=_authority(document, top["timestamps"]) if "timestamps" in top else None,
        approvals=ApprovalSpec(**{"loosening": signers, **approvals}),
        fresh_rows=performance.get("release_rows") == "fresh",
        accrual=Accrual(**performance["accrual"], exact=isinstance(task, GradedTask))
        if "accrual" in performance
        else None,
        se_floor=True,
        adaptive_floor=performance.get("se_floor") is not True,
        criteria=tuple(
            _criterion(document, ("performance", "criteria", index), item)
            for index, item in enumerate(performance["criteria"])
        ),
        drift=drift and _drift(drift),
        subgroups=subgroups,
        notices=(*notices_of_monitoring(top), *notices_of_retired_switches(top)),
        digest=_identity(top, document),
        values=top,
        source=source,
        document=document,
    )
    _check_date(plan)
    _check_alpha(plan)
    _check_modifications(plan)
    _check_sets(plan)
    _check_columns(plan)
    _check_people(plan)
    _check_scales(plan)
    if plan.card_fields and not plan.card_required:
        raise document.complain(
            ("update_procedures", "model_card_fields"),
            "has no effect. Set `require_model_card_update: true` beside it.",
        )
    return plan


def notices_of_retired_switches(values: Mapping[str, Any]) -> Iterator[str]:
    """A stored plan must still open, so switches that let a worse model through are read and ignored."""
    performance = values["performance"]
    if values["data_management"].get("reuse") == "unadjusted":
        yield "`reuse: unadjusted` has no effect: every check pays for what its set has told. Remove it."
    if performance.get("se_floor") is False:
        yield "`se_floor: false` has no effect: every test has the floor. Remove it."
    if (performance.get("subgroups") or {}).get("on_insufficient") == "warn":
        yield "`on_insufficient: warn` has no effect: a small level is screened. Write `screen`."


def _check_scales(plan: Plan) -> None:
    """Some keys are about risks, and one is about other numbers."""
    risks = math.isfinite(plan.outcome.score_range[1])
    unused: tuple[str, ...] = ("max_error",) if risks else ("clip_scores", "max_shift")
    if isinstance(plan.outcome, GradedTask):
        unused = ("max_error", "clip_scores", "max_shift", "operating_threshold")
        if plan.weight_by:
            raise plan.document.complain(
                (_DATA, "weight_by"), "cannot go with a test of grades, which takes no weights. Remove it."
            )
    for idle in unused:
        if getattr(plan, idle):
            raise plan.document.complain(
                ("performance", idle), f"has no meaning when the task is {plan.task}. Remove it."
            )


def _task(document: Document, top: dict[str, Any]) -> Task:
    kind = task_kinds()[top.get("task", "binary")]
    keys = dict(kind.outcome_schema)
    required = [name for name, schema in keys.items() if "default" not in schema]
    if "outcome" not in top and required:
        raise document.complain(
            ("outcome",), f"is missing. The task {kind.name} needs `{required[0]}` in it."
        )
    if "outcome" in top and not keys:
        raise document.complain(("outcome",), f"has no meaning when the task is {kind.name}. Set `task`.")
    schema = {"type": "object", "additionalProperties": False, "properties": keys, "required": required}
    try:
        return kind.of(document.checked(schema, ("outcome",)) if "outcome" in top else {})
    except ValueError as error:
        raise document.complain(("outcome",), f"{error}. Mend the list.") from None


def _schema(document: Document, data: dict[str, Any], task: Task) -> Schema:
    for role in data.get("also_named", {}):
        if role not in (roles := ("row_id", *task.usual_names)):
            raise document.complain(
                (_DATA, "also_named", role), f"is no column of the task. {nearest(role, roles)}"
            )
    if (column := event_column(task)) is None and "event_label" in data:
        raise document.complain(
            (_DATA, "event_label"), f"has no meaning when the task is {task.name}. Remove it."
        )
    files = data.get("files", {})
    for place, root in enumerate(files.get("roots", ())):
        if not Path(root).is_absolute():
            raise document.complain(
                (_DATA, "files", "roots", place), "is no absolute path. Write it in full."
            )
    return Schema(
        data.get("columns", {}) | dict.fromkeys(files.get("columns", ()), "code"),
        data.get("also_named", {}),
        data.get("event_label"),
        column or "y_true",
        data.get("missing_codes", {}),
    )


def event_column(task: Task) -> str | None:
    """The one column that says whether the event happened, if the task has one."""
    if "event" in task.outcome_columns:
        return "event"
    return None if task.events(np.empty(0)) is None else "y_true"


def _identity(top: dict[str, Any], document: Document) -> str:
    """An inclusion rule compares text as it was written, so there `007` and `7` are different plans."""
    rule = (_DATA, "training_inclusion")
    written = sorted((str(at), text) for at, text in document.spellings.items() if at[:2] == rule)
    numbers = [pair for pair in written if pair[1][:1] in tuple("+-.0123456789")]
    return hashlib.sha256(json.dumps([top, numbers], sort_keys=True).encode()).hexdigest()


def _frozen(mapping: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in mapping.items() if v is not None}


def _digest(text: str | None) -> str | None:
    return text and text.strip().lower()


def _set(item: dict[str, Any]) -> SetSpec:
    return SetSpec(**{**item, "sha256": _digest(item["sha256"])})


def _authority(document: Document, item: dict[str, Any]) -> Authority:
    authority = Authority(**item)
    if not is_base_url(authority.url):
        raise document.complain(
            ("timestamps", "url"), "must be an http or https URL with no password or query."
        )
    try:
        authority.certificates  # noqa: B018
    except ValueError:
        raise document.complain(
            ("timestamps", "roots"), "must hold the authority's root certificate, in PEM form."
        ) from None
    return authority


def _endpoint(document: Document, item: dict[str, Any]) -> EndpointSpec:
    spec = EndpointSpec(**{**item, "models": tuple(item["models"])})
    try:
        spec.require_allowed()
    except InputError as error:
        raise document.complain(("endpoint", "url"), f"cannot be used. {error}") from None
    return spec


def _model(item: dict[str, Any]) -> ModelSpec:
    inputs, limits, current = tuple(item["inputs"]), dict(item.get("limits", {})), item.get("current")
    if "memory" in limits:
        number, unit = re.split(r"\s*(?=[MG])", limits["memory"])
        limits["memory"] = int(float(number) * _BYTES[unit])
    held = current and HeldModel(current["sha256"].lower(), tuple(current.get("inputs", inputs)))
    outputs = tuple(map(str, item.get("outputs", ())))
    return ModelSpec(inputs, item.get("required", False), current=held, outputs=outputs, **limits)


def _drift(item: dict[str, Any]) -> MetricSpec:
    place = ("performance", "cumulative_drift")
    return MetricSpec(place, item["metric"], "non_inferiority", ("anchor",), item["max_drop_vs_anchor"])


def _criterion(document: Document, place: Place, item: dict[str, Any]) -> MetricSpec | ValidatorSpec:
    if "validator" in item:
        return ValidatorSpec(place, item["validator"], item.get("fail_at", "BLOCKER").upper())
    item = _frozen(item)
    metric, test = item["metric"], item["test"]
    allowed = {"metric", "test", "endpoints", "average"}
    for by, (needed, optional) in (
        (test, _SETTINGS[test]),
        (metric, _METRIC_SETTINGS.get(metric, (set(), set()))),
    ):
        for key in sorted(needed - item.keys()):
            raise document.complain((*place, key), f"is missing. `{by}` needs it.")
        allowed |= needed | optional
    for key in sorted(item.keys() - allowed):
        raise document.complain((*place, key), f"has no meaning for `{metric}` with `{test}`. Remove it.")
    if "bounds" in item and item["bounds"][0] >= item["bounds"][1]:
        raise document.complain((*place, "bounds"), "must be [low, high], with low below high.")
    named = enumerate(item.get("endpoints", ()))
    item["endpoints"] = tuple(document.spellings.get((*place, "endpoints", i), str(n)) for i, n in named)
    return MetricSpec(place, **item)


def _rule(document: Document, place: Place, item: dict[str, Any]) -> InclusionRule:
    if item.keys() == {"not"}:
        return Junction("not", (_rule(document, (*place, "not"), item["not"]),))
    for op in ("all", "any"):
        if item.keys() == {op}:
            return Junction(
                op, tuple(_rule(document, (*place, op, i), part) for i, part in enumerate(item[op]))
            )
    if item.keys() - {"value"} != {"field", "op"}:
        raise document.complain(place, "must be {field, op, value}, or just one of `all`, `any` and `not`.")
    op, value, at = item["op"], item.get("value"), (*place, "value")
    listed = isinstance(value, list)
    values = tuple(value) if isinstance(value, list) else () if value is None else (value,)
    fits, wanted = {
        "in": (listed and bool(values), "a list of values"),
        "not_in": (listed and bool(values), "a list of values"),
        "between": (
            listed and len(values) == 2 and len({isinstance(v, str) for v in values}) == 1,
            "[low, high]",
        ),
        "is_null": (value is None, "left out"),
        "not_null": (value is None, "left out"),
    }.get(op, (not listed and bool(values), "a single value"))
    if not fits or (op == "between" and values[0] > values[1]):
        raise document.complain(at, f"must be {wanted} for `{op}`.")
    spellings = (document.spellings.get((*at, i) if listed else at, str(v)) for i, v in enumerate(values))
    return Condition(item["field"], op, values, tuple(spellings))


def _check_date(plan: Plan) -> None:
    try:
        date.fromisoformat(plan.values["plan"].get("authorised", "2000-01-01"))
    except ValueError:
        raise plan.document.complain(("plan", "authorised"), "is no date. Write year-month-day.") from None


def _check_alpha(plan: Plan) -> None:
    if plan.max_updates is None and not plan.checks_a_year:
        raise plan.document.complain(
            ("max_updates",),
            "is missing. Add it, or give each year its alpha with `performance.checks_a_year`.",
        )
    if plan.checks_a_year and plan.checks_a_set:
        raise plan.document.complain(
            ("performance", "checks_a_set"), "cannot go with `checks_a_year`. Remove one of them."
        )
    if plan.checks_a_year and plan.alpha_spending != "bonferroni":
        raise plan.document.complain(
            ("performance", "alpha_spending"),
            "cannot go with `checks_a_year`, which shares alpha equally. Remove it.",
        )


def _check_modifications(plan: Plan) -> None:
    seen = set()
    for index, modification in enumerate(plan.modifications):
        if modification.id in seen:
            raise plan.document.complain(("modifications", index, "id"), "is used twice. Give each its own.")
        seen.add(modification.id)


def _check_sets(plan: Plan) -> None:
    locked, release = plan.locked_test_set, plan.release_test_set
    reserved = (_DATA, "locked_test_set", "reserved_for_checks")
    if locked.reserved_for_checks > locked.max_evaluations:
        raise plan.document.complain(reserved, "is more than `max_evaluations`, which includes it. Lower it.")
    if release and locked.reserved_for_checks:
        raise plan.document.complain(reserved, "has no use: formal checks read the release set. Remove it.")
    if release and release.sha256 == locked.sha256:
        raise plan.document.complain((_DATA, "release_test_set"), "is the locked set. Seal other rows.")
    if plan.secondary_holdout_sha256 in (locked.sha256, plan.checked_set.sha256):
        raise plan.document.complain((_DATA, "secondary_holdout"), "is a test set too. Use another cohort.")


def _check_columns(plan: Plan) -> None:
    """Failures of overlap are told exactly, so a plan that named the label there would give it away."""
    if "clusters_are" in plan.values[_DATA] and not plan.cluster_by:
        raise plan.document.complain((_DATA, "clusters_are"), "needs `cluster_by`. Add that, or remove this.")
    if plan.cluster_by and plan.clusters_are == "patients" and plan.values[_DATA].get("independent_rows"):
        raise plan.document.complain((_DATA, "independent_rows"), "contradicts `cluster_by`. Remove it.")
    if plan.subgroups and plan.subgroups.screen_low_power and plan.subgroups.on_insufficient != "screen":
        raise plan.document.complain(
            ("performance", "subgroups", "screen_low_power"), "needs `on_insufficient: screen`. Add that."
        )
    if plan.subgroups and "best" in plan.subgroups.vs and not plan.against_best:
        raise plan.document.complain(
            ("performance", "subgroups", "vs"), "names `best`, which no criterion does. Add it to the first."
        )
    named: dict[Place, tuple[str, ...]] = {
        (_DATA, "forbid_overlap_on"): plan.forbid_overlap_on,
        (_DATA, "cluster_by"): (plan.cluster_by or "",),
        (_DATA, "sites"): (plan.sites or "",),
        ("performance", "subgroups", "by"): plan.subgroups.by if plan.subgroups else (),
        ("model", "inputs"): plan.model.inputs if plan.model else (),
        ("model", "current"): plan.model.current.inputs if plan.model and plan.model.current else (),
    }
    ids = map(loose, ("row_id", plan.schema.also_named.get("row_id", "row_id")))
    if {*ids} & {*map(loose, (*named["model", "inputs"], *named["model", "current"]))}:
        raise plan.document.complain(("model",), "names the rows' ids, which no model is given. Remove them.")
    for place, columns in named.items():
        if held := next(filter(plan.holds_labels, columns), None):
            raise plan.document.complain(
                place,
                f"cannot name `y_true` or `y_score`, a follow-up time or the weights, as `{held}` does. "
                "Name another column.",
            )
    if plan.weight_by and (plan.outcome.owns(plan.weight_by) or plain(plan.weight_by) == "row_id"):
        raise plan.document.complain(
            (_DATA, "weight_by"), "names an id, a label or a score. Name the weights."
        )


def _check_people(plan: Plan) -> None:
    named, place = plan.approvals.approvers, ("approvals", "approvers")
    keys = {each.split()[-1].lower() for each in named.values()}  # a passkey ends with its public key
    if len({*map(person, named)}) < len(named) or len(keys) < len(named):
        raise plan.document.complain(place, "has one person or one key twice. Give each person their own.")
    if plan.recovery_key in [each.lower() for each in named.values()]:
        raise plan.document.complain(("recovery_key",), "is an approver's key. It must outlast that person.")
    if len(named) < (needed := max(plan.approvals.release, plan.approvals.loosening)):
        raise plan.document.complain(
            place, f"must name {needed} or more people, each with a key from `medagentrx key new`."
        )
