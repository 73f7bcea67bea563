"""What a revision loosens. Whatever is not plainly neutral or tighter counts.

Every key of the schema is in `NEUTRAL`, has a rule here, or has one in its `Key`. A test holds that.
"""

import json
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from medagentrx.plan.implication import admits_no_more, asks_metric, asks_validator
from medagentrx.plan.keys import (
    AsStrict,
    no_higher,
    no_lower,
    none_added,
    none_dropped,
    rising,
    same_once_set,
    written,
)
from medagentrx.plan.model import KEYS, MetricSpec, Plan, fields_of, person
from medagentrx.plan.monitoring import ENFORCED, Monitoring, not_enforced
from medagentrx.plan.passkeys import key_shown
from medagentrx.tables.table import loose

NOT_SET = "not set"


@dataclass(frozen=True)
class Loosening:
    """One difference. With `acceptance`, it could pass a candidate that the same rows failed or held."""

    key: str
    was: str
    now: str
    acceptance: bool

    def __str__(self) -> str:
        return f"`{self.key}` was {self.was}, and is now {self.now}"


def loosenings(old: Plan, new: Plan) -> tuple[Loosening, ...]:
    """Each way in which `new` may be looser than `old`, with those that bear on acceptance first."""
    found = dict.fromkeys(each for rule in dict.fromkeys(RULES.values()) for each in rule(old, new))
    return tuple(sorted(found, key=lambda each: not each.acceptance))


_Rule: TypeAlias = Callable[[Plan, Plan], Iterator[Loosening]]

_DATA, _PERFORMANCE = "data_management", "performance"
_LOCKED, _RELEASE, _HOLDOUT = (
    f"{_DATA}.{name}" for name in ("locked_test_set", "release_test_set", "secondary_holdout")
)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_CLIPPED = {"log_loss", "calibration_slope", "calibration_intercept", "slope_error"}

NEUTRAL = (
    *("pccp_version", "anchor_version", "modifications.description", f"{_DATA}.independent_rows"),
    *(f"plan.{key}" for key in ("id", "revision", "authorised", "device")),
    *(f"update_procedures.{key}" for key in ("user_communication", "real_world_monitoring")),
    *(f"impact_assessment.{key}" for key in ("benefits", "risks.risk", "risks.mitigation")),
    *("regulatory_map.fda", "regulatory_map.eu"),
    f"{_DATA}.files.roots",  # a file is pinned by its digest, wherever it lies
    "timestamps.url",  # a stamp counts by its signer, wherever it was asked for
    *("endpoint.concurrency", "endpoint.seconds"),  # a slow call is tried again, and never graded
)
"""Names and prose, on which no verdict rests."""

RULES: dict[str, _Rule] = {}
"""The rule that judges each other key."""


def shown(value: Any) -> str:
    """A plan's value, on one line."""
    if value is None or value == ():
        return NOT_SET
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _change(key: str, was: Any, now: Any, *, acceptance: bool) -> Loosening:
    sections = isinstance(was, Mapping) and isinstance(now, Mapping)
    if sections and (changed := [name for name in (*was, *now) if was.get(name) != now.get(name)]):
        told = [*filter(was.get, ("metric", "validator")), *changed]  # so that nobody has to spot the change
        was, now = ({name: each.get(name) for name in told} for each in (was, now))
    return Loosening(key, shown(was), shown(now), acceptance)


def _value(key: str, kept: AsStrict, read: Callable[[Plan], Any] | None = None, *, acceptance: bool) -> None:
    """Judge a key by its own value. `read` gives it with its default, where it has one."""

    def rule(old: Plan, new: Plan) -> Iterator[Loosening]:
        was, now = (read(plan) if read else written(plan.values, key) for plan in (old, new))
        if not kept(was, now):
            yield _change(key, was, now, acceptance=acceptance)

    RULES[key] = rule


def _judges(section: str, *keys: str) -> Callable[[_Rule], _Rule]:
    """Judge keys whose meaning depends on others."""

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys((f"{section}.{key}".lstrip(".") for key in keys), rule))
        return rule

    return register


# What a candidate must show.


@_judges("", "task", "outcome")
def _outcome(old: Plan, new: Plan) -> Iterator[Loosening]:
    if old.task != new.task:
        yield _change("task", old.task, new.task, acceptance=True)
    elif old.outcome.settled and old.outcome != new.outcome:
        yield _change("outcome", old.outcome.settings, written(new.values, "outcome"), acceptance=True)


@_judges(f"{_PERFORMANCE}.criteria", "metric", "test", "vs", "margin", "bounds", "value", "at_thresholds")
@_judges(f"{_PERFORMANCE}.criteria", "rate", "specificity", "endpoints", "average", "bins")
@_judges(f"{_PERFORMANCE}.criteria", "validator", "fail_at")
def _criteria(old: Plan, new: Plan) -> Iterator[Loosening]:
    key = f"{_PERFORMANCE}.criteria"
    before, after = written(old.values, key), written(new.values, key)
    for place, (spec, was) in enumerate(zip(old.criteria, before, strict=True)):
        if asks_metric(new, spec, old) if isinstance(spec, MetricSpec) else asks_validator(new, spec, old):
            continue
        kind = "metric" if isinstance(spec, MetricSpec) else "validator"
        edits = [each for each in after if each.get(kind) == was[kind] and each not in before]
        likest = max(edits, key=lambda each: sum(each.get(k) == v for k, v in was.items()), default=None)
        yield _change(f"{key}[{place}]", was, likest or "removed", acceptance=True)


@_judges(f"{_PERFORMANCE}.cumulative_drift", "metric", "max_drop_vs_anchor")
def _drift(old: Plan, new: Plan) -> Iterator[Loosening]:
    if old.drift and not asks_metric(new, old.drift, old):
        key = f"{_PERFORMANCE}.cumulative_drift"
        yield _change(key, written(old.values, key), written(new.values, key), acceptance=True)


@_judges(f"{_PERFORMANCE}.subgroups", "by", "metric", "max_drop", "min_events")
@_judges(f"{_PERFORMANCE}.subgroups", "on_insufficient", "multiplicity", "vs", "screen_low_power")
def _subgroups(old: Plan, new: Plan) -> Iterator[Loosening]:
    key, was, now = f"{_PERFORMANCE}.subgroups", old.subgroups, new.subgroups
    if was is None:
        return
    if now is None:
        yield _change(key, written(old.values, key), None, acceptance=True)
        return
    # Where small levels fail, a lower bar spares some. Where they are excused, a higher bar excuses more.
    bar: AsStrict = no_higher
    if now.on_insufficient == "fail":
        bar = no_lower if was.on_insufficient == "fail" else lambda *_: True
    kept: dict[str, AsStrict] = {
        "by": none_dropped,
        "vs": none_dropped,
        "screen_low_power": no_higher,
        "metric": operator.eq,
        "max_drop": no_higher,
        "min_events": bar,
        "on_insufficient": rising("warn", "screen", "fail"),
        "multiplicity": rising("none", "holm", "bonferroni"),
    }
    for name, holds in kept.items():
        if not holds(getattr(was, name), getattr(now, name)):
            yield _change(f"{key}.{name}", getattr(was, name), getattr(now, name), acceptance=True)
    if not none_dropped(was.derived, now.derived):
        yield _change(f"{key}.by", was.derived, now.derived, acceptance=True)


def _has_validator(plan: Plan) -> bool:
    return not all(isinstance(spec, MetricSpec) for spec in plan.criteria)


@_judges(_PERFORMANCE, "clip_scores")
def _clip(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A cap mends a test's level, but it also forgives the candidate's worst rows, and so can pass it."""
    if old.clip_scores != new.clip_scores and old.metrics & _CLIPPED:
        yield _change(f"{_PERFORMANCE}.clip_scores", old.clip_scores, new.clip_scores, acceptance=True)


# The error rate.

_value(f"{_PERFORMANCE}.release_rows", operator.eq, lambda p: ("all", "fresh")[p.fresh_rows], acceptance=True)
_value(
    f"{_PERFORMANCE}.se_floor",
    lambda was, now: was in (False, now),  # each of the two floors passes something that the other fails
    lambda plan: "adaptive" if plan.adaptive_floor else plan.se_floor,
    acceptance=True,
)
_value(
    f"{_DATA}.reuse",
    rising("unadjusted", "adjusted"),
    lambda plan: "adjusted" if plan.adjusted else "unadjusted",
    acceptance=True,
)


@_judges(f"{_PERFORMANCE}.accrual", "max_events", "spending")
def _accrual(old: Plan, new: Plan) -> Iterator[Loosening]:
    if old.accrual != new.accrual:
        was, now = (plan.accrual and vars(plan.accrual) for plan in (old, new))
        yield _change(f"{_PERFORMANCE}.accrual", was, now, acceptance=True)


@_judges("", "max_updates")
def _updates(old: Plan, new: Plan) -> Iterator[Loosening]:
    """More is a larger budget. Fewer gives each check more alpha, unless a year's checks share it."""
    was, now = old.max_updates, new.max_updates
    if not no_higher(was, now):
        yield _change("max_updates", was, now, acceptance=False)
    elif was != now and (
        _gives_more_alpha(old, new) or (new.checks_a_set and new.alpha_spending != "bonferroni")
    ):  # alpha-investing shares its wealth among the updates that are left
        yield _change("max_updates", was, now, acceptance=True)


@_judges(_PERFORMANCE, "checks_a_set")
def _shares(old: Plan, new: Plan) -> Iterator[Loosening]:
    if old.checks_a_set != new.checks_a_set and _gives_more_alpha(old, new):
        yield _change(f"{_PERFORMANCE}.checks_a_set", old.checks_a_set, new.checks_a_set, acceptance=True)


def _gives_more_alpha(old: Plan, new: Plan) -> bool:
    return not new.checks_a_year and new.alpha_total / new.shares > old.alpha_total / old.shares


# The data.


@_judges(_DATA, "locked_test_set.sha256", "release_test_set.sha256", "secondary_holdout.sha256")
def _sets(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A set that the plan never had is no loosening, unless only the second cohort is traded for it."""
    before, after = old.checked_set.sha256, new.checked_set.sha256
    if old.release_test_set and not new.release_test_set:
        yield _change(_RELEASE, f"sealed ({before})", None, acceptance=True)
    elif after != before and after in old.fingerprints:
        yield _change(
            f"{_RELEASE if new.release_test_set else _LOCKED}.sha256", before, after, acceptance=True
        )
    was, now = old.secondary_holdout_sha256, new.secondary_holdout_sha256
    if after == before and not same_once_set(was, now):
        yield _change(f"{_HOLDOUT}.sha256", was, now, acceptance=True)


@_judges(_RELEASE, "max_evaluations")
def _checks(old: Plan, new: Plan) -> Iterator[Loosening]:
    was, now = old.checked_set.max_evaluations, new.checked_set.max_evaluations
    if new.release_test_set and now > was:
        yield _change(f"{_RELEASE}.max_evaluations", was, now, acceptance=False)


@_judges(_LOCKED, "reserved_for_checks")
def _reserve(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A release set takes the reserve's place, and a plan may not have both."""
    was, now = old.locked_test_set, new.locked_test_set
    looks_before, looks = (each.max_evaluations - each.reserved_for_checks for each in (was, now))
    if (
        now.reserved_for_checks < was.reserved_for_checks
        and looks > looks_before
        and not new.release_test_set
    ):
        key = f"{_LOCKED}.reserved_for_checks"
        yield _change(key, was.reserved_for_checks, now.reserved_for_checks, acceptance=False)


@_judges(f"{_DATA}.training_inclusion", "all", "any", "not", "field", "op", "value")
def _inclusion(old: Plan, new: Plan) -> Iterator[Loosening]:
    if not admits_no_more(new.training_inclusion, old.training_inclusion):
        key = f"{_DATA}.training_inclusion"
        yield _change(key, written(old.values, key), written(new.values, key), acceptance=True)


@_judges(_DATA, "columns")
def _types(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A type decides a column's levels, its matches and what a model sees. A validator may read any."""
    read = {
        *old.identifiers,
        *fields_of(old.training_inclusion),
        *old.strata,
    }
    if old.model:
        read |= {*old.model.inputs, *(old.model.current.inputs if old.model.current else ())}
    for column in {**old.schema.types, **new.schema.types}:
        was, now = old.schema.declared(column), new.schema.declared(column)
        if was != now and (_has_validator(old) or loose(column) in map(loose, read)):
            yield _change(f"{_DATA}.columns.{column}", was, now, acceptance=True)


@_judges(_DATA, "also_named")
def _names(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A further name lets more tables be read, but it also hides that column from the validators."""
    for role in {**old.schema.also_named, **new.schema.also_named}:
        was, now = old.schema.also_named.get(role), new.schema.also_named.get(role)
        if was != now and (was is not None or _has_validator(old)):
            yield _change(f"{_DATA}.also_named.{role}", was, now, acceptance=True)


@_judges(_DATA, "clusters_are")
def _sites(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A test by sites is never laxer than one by rows, so sites may be added to a plan with no clusters."""
    if old.cluster_by and (old.clusters_are, new.clusters_are) == ("patients", "sites"):
        yield _change(f"{_DATA}.clusters_are", old.clusters_are, new.clusters_are, acceptance=True)


_value(f"{_LOCKED}.max_evaluations", no_higher, acceptance=False)
_value(f"{_DATA}.event_label", operator.eq, acceptance=True)
_value(f"{_DATA}.missing_codes", operator.eq, acceptance=True)

# Scope, budgets and oversight.


@_judges("update_frequency", "max_per", "count")
def _frequency(old: Plan, new: Plan) -> Iterator[Loosening]:
    was, now = old.update_frequency, new.update_frequency
    if was and (not now or now.count * max(_MONTHS[was.max_per] // _MONTHS[now.max_per], 1) > was.count):
        yield _change("update_frequency", vars(was), now and vars(now), acceptance=False)


@_judges("modifications", "id", "type", "automatic", "scope")
def _modifications(old: Plan, new: Plan) -> Iterator[Loosening]:
    kept: dict[str, AsStrict] = {
        "type": operator.eq,
        "automatic": no_higher,
        "scope": rising("global", "local"),
    }
    for now in new.modifications:
        key, was = f"modifications.{now.id}", old.modification(now.id)
        if was is None:
            yield _change(key, None, {name: getattr(now, name) for name in kept}, acceptance=False)
            continue
        for name, holds in kept.items():
            if not holds(getattr(was, name), getattr(now, name)):
                yield _change(f"{key}.{name}", getattr(was, name), getattr(now, name), acceptance=False)


@_judges("model.limits", "seconds", "memory")
def _limits(old: Plan, new: Plan) -> Iterator[Loosening]:
    for name in ("seconds", "memory") if old.model and new.model else ():
        if getattr(new.model, name) > getattr(old.model, name):
            key = f"model.limits.{name}"
            was, now = (written(plan.values, key) or "the default" for plan in (old, new))
            yield _change(key, was, now, acceptance=False)


@_judges("model.current", "sha256", "inputs")
def _current(old: Plan, new: Plan) -> Iterator[Loosening]:
    """The comparator. Unless it is given inputs anew, it keeps those that it had."""
    was, now = (plan.model.current if plan.model else None for plan in (old, new))
    if was and (not now or now.sha256 != was.sha256):
        yield _change("model.current.sha256", was.sha256, now and now.sha256, acceptance=True)
    elif was and now and written(new.values, "model.current.inputs") and now.inputs != was.inputs:
        yield _change("model.current.inputs", was.inputs, now.inputs, acceptance=True)


@_judges("guard", "max_preflights")
def _preflights(old: Plan, new: Plan) -> Iterator[Loosening]:
    """Left out of both plans, it follows `max_evaluations`, which has its own rule."""
    key, was, now = "guard.max_preflights", old.guard.max_preflights, new.guard.max_preflights
    if now > was and (written(old.values, key), written(new.values, key)) != (None, None):
        yield _change(key, was, now, acceptance=False)


@_judges("approvals", "approvers")
def _approvers(old: Plan, new: Plan) -> Iterator[Loosening]:
    """A plan that names nobody lets anyone approve, so naming the first people is a tightening."""
    was, now = old.approvals.approvers, new.approvals.approvers
    if was and not now:
        yield _change("approvals.approvers", list(was), None, acceptance=False)
    keys = {person(name): key.lower() for name, key in was.items()}
    for name, key in now.items() if was else ():
        if (had := keys.get(person(name))) != key.lower():
            both = had and key_shown(had), key_shown(key)
            yield _change(f"approvals.approvers.{name}", *both, acceptance=False)


@_judges("", "recovery_key")
def _recovery_key(old: Plan, new: Plan) -> Iterator[Loosening]:
    """It is a way round the approvers, and also their way back if the signing key is lost."""
    if old.recovery_key != new.recovery_key and (old.recovery_key or old.approvals.approvers):
        yield _change("recovery_key", old.recovery_key, new.recovery_key, acceptance=False)


@_judges("timestamps", "roots")
def _authority(old: Plan, new: Plan) -> Iterator[Loosening]:
    was, now = (plan.timestamps.named if plan.timestamps else () for plan in (old, new))
    if was and not (now and none_added(was, now)):
        yield _change("timestamps.roots", was, now, acceptance=False)


@_judges("", "deployment_qc")
def _unenforced(old: Plan, new: Plan) -> Iterator[Loosening]:
    """The guard does not act on these, but people may."""
    now = not_enforced(new.values)
    for name, was in not_enforced(old.values).items():
        if now.get(name) != was:
            yield _change(f"deployment_qc.{name}", was, now.get(name), acceptance=False)


def _monitored(name: str, kept: AsStrict) -> None:
    key = f"deployment_qc.{ENFORCED}.{name}"
    _value(key, kept, lambda plan: getattr(Monitoring.of(plan.values), name), acceptance=False)


def _at_endpoint(name: str, kept: AsStrict, *, acceptance: bool) -> None:
    def rule(old: Plan, new: Plan) -> Iterator[Loosening]:
        was, now = (getattr(plan.endpoint, name, None) for plan in (old, new))
        if was != now and (was is None or now is None or not kept(was, now)):
            yield _change(f"endpoint.{name}", was, now, acceptance=acceptance)

    RULES[f"endpoint.{name}"] = rule


_at_endpoint("url", operator.eq, acceptance=False)  # the canary shows whether it serves other weights
_at_endpoint("remote", no_higher, acceptance=False)
_at_endpoint("models", none_added, acceptance=False)
# A higher cap favours a candidate over stored outputs, and a lower one can cut the comparator off.
for _cap in ("max_tokens", "max_characters", "max_calls"):
    _at_endpoint(_cap, operator.eq, acceptance=True)
_monitored("false_alarm_rate", no_lower)  # a lower rate raises the limits, so true alarms come later
_monitored("tolerance", no_higher)
_monitored("margin", no_higher)
_monitored("watch", none_dropped)
_value("model.inputs", none_added, lambda plan: plan.model.inputs if plan.model else (), acceptance=False)
_value("model.outputs", lambda was, now: was in (None, now), acceptance=True)
_value("model.required", no_lower, lambda plan: bool(plan.model and plan.model.required), acceptance=False)
_value("guard.modes", none_added, lambda plan: plan.guard.modes, acceptance=False)
_value("guard.max_baseline_rows", no_higher, lambda plan: plan.guard.max_baseline_rows, acceptance=False)
_value("guard.noise_scale", no_lower, acceptance=False)
_value("guard.threshold", no_lower, acceptance=False)
_value("approvals.release", no_lower, lambda plan: plan.approvals.release, acceptance=False)
_value("approvals.loosening", no_lower, lambda plan: plan.approvals.loosening, acceptance=False)

# The keys that say in `Plan` how they may change.

for _name, _key in KEYS.items():
    if _key.as_strict:
        _value(_key.path, _key.as_strict, operator.attrgetter(_name), acceptance=_key.acceptance)
