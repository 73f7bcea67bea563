"""Whether one criterion or inclusion rule plainly asks all that another does. In doubt, it does not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from medagentrx.plan.model import Condition, InclusionRule, Junction, MetricSpec, Plan, ValidatorSpec

_SEVERITIES = ("LOW", "MEDIUM", "BLOCKER")


def asks_metric(plan: Plan, spec: MetricSpec, under: Plan) -> bool:
    """Whether `plan` puts every test that `spec` stands for in the plan `under`, or a stricter one."""
    specs = (each for each in (*plan.criteria, plan.drift) if isinstance(each, MetricSpec))
    asked = [test for each in specs for test in _tests(each, plan.operating_threshold)]
    # Where both plans say "the operating threshold", a move of it is one change and not one for each test.
    thresholds = {under.operating_threshold, plan.operating_threshold}
    return any(
        all(any(_implies(new, old) for new in asked) for old in _tests(spec, threshold))
        for threshold in thresholds
    )


def _tests(spec: MetricSpec, operating_threshold: float | None) -> Iterator[MetricSpec]:
    """The criterion, once for each comparator, threshold and endpoint that it names."""
    at_threshold = spec.metric.endswith("_at_threshold") or spec.metric == "net_benefit"
    thresholds = spec.at_thresholds or ((operating_threshold or 0.0) if at_threshold else 0.0,)
    named = tuple(sorted(spec.endpoints))
    endpoints = [named] if spec.average or not named else [(name,) for name in named]
    for vs, threshold, among in product(spec.vs or ("",), thresholds, endpoints):
        yield replace(spec, place=(), vs=(vs,), at_thresholds=(threshold,), endpoints=among)


def _implies(new: MetricSpec, old: MetricSpec) -> bool:
    if not new.endpoints and not new.average:  # every endpoint
        new = replace(new, endpoints=old.endpoints)
    if replace(new, test=old.test, margin=old.margin, bounds=old.bounds, value=old.value) != old:
        return False
    match old.test, new.test:
        case "non_inferiority" | "superiority", "non_inferiority" | "superiority":
            return _least_gain(new) >= _least_gain(old)
        case ("within", "within") | ("within" | "equivalence", "equivalence"):
            return old.bounds[0] <= new.bounds[0] and new.bounds[1] <= old.bounds[1]
        case "at_least", "at_least":
            return new.value >= old.value
        case "at_most", "at_most":
            return new.value <= old.value
    return False


def _least_gain(spec: MetricSpec) -> float:
    return spec.margin if spec.test == "superiority" else -spec.margin


def asks_validator(plan: Plan, spec: ValidatorSpec, under: Plan) -> bool:
    """Only a validator knows which way a setting is stricter, so its settings must be as they were."""
    return any(
        isinstance(each, ValidatorSpec)
        and _settings(each, plan) == _settings(spec, under)
        and _SEVERITIES.index(each.fail_at) <= _SEVERITIES.index(spec.fail_at)
        for each in plan.criteria
    )


def _settings(spec: ValidatorSpec, plan: Plan) -> dict[str, object]:
    written = plan.values["performance"]["criteria"][spec.place[-1]]
    return {key: item for key, item in written.items() if key != "fail_at"}


def admits_no_more(new: InclusionRule | None, old: InclusionRule | None) -> bool:
    """Whether every training row that `new` lets in, `old` did too."""
    if old is None or new == old:
        return True
    if new is None:
        return False
    if parts := _parts(old, "all"):
        return all(admits_no_more(new, part) for part in parts)
    if parts := _parts(new, "any"):
        return all(admits_no_more(part, old) for part in parts)
    if isinstance(new, Condition) and isinstance(old, Condition):
        return (new.field, new.op) == (old.field, old.op) and _narrower(new, old)
    return any(admits_no_more(part, old) for part in _parts(new, "all")) or any(
        admits_no_more(new, part) for part in _parts(old, "any")
    )


def _parts(rule: InclusionRule, op: str) -> Sequence[InclusionRule]:
    return rule.parts if isinstance(rule, Junction) and rule.op == op else ()


def _narrower(new: Condition, old: Condition) -> bool:
    if new.lists:
        now, was = (set(zip(each.values, each.spellings, strict=True)) for each in (new, old))
        return now <= was if new.op in ("eq", "in") else now >= was
    if any(isinstance(value, str | bool) for value in (*new.values, *old.values)):
        return False  # the order of dates and text depends on the column
    low_kept, high_kept = (
        float(new.values[0]) >= float(old.values[0]),
        float(new.values[-1]) <= float(old.values[-1]),
    )
    return (low_kept or new.op in ("lt", "le")) and (high_kept or new.op in ("gt", "ge"))
