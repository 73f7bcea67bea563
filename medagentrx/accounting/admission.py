"""Whether a request may go ahead. A refusal is recorded and costs nothing.

The agent hears these messages, so none holds a fingerprint, a count of events or of bits.
"""

from collections.abc import Iterator

from medagentrx.accounting import budget
from medagentrx.accounting.jobs import job_of
from medagentrx.accounting.records import Request, Reservation
from medagentrx.accounting.screening import UNSTEADY
from medagentrx.accounting.state import LedgerState, Pins
from medagentrx.inputs.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.label_free.verdict import Reason
from medagentrx.plan.model import Plan

REFIT_TOLERANCE = 1e-6

_EVALUATIONS_USED = Reason("DATA-004", "The set's evaluations are used up. A further check needs fresh data.")


def refusals(
    state: LedgerState,
    plan: Plan,
    request: Request,
    inputs: Inputs | None,
    resumed: Reservation | None = None,
) -> tuple[Reason, ...]:
    """Why not, judging by what has been read so far. A `resumed` reservation has paid already."""
    if state.adoption and request.plan != state.adoption.plan_digest:
        message = (
            f"This is not the plan that the ledger runs under ({state.adoption.plan_id}, revision "
            f"{state.adoption.revision}). Restore that plan, or record this one with `medagentrx plan adopt`."
        )
        return (Reason("PLAN-001", message),)
    if found := tuple(_of_model(state, plan, request)):
        return found
    found = tuple(_of_release(state, plan, request.date, resumed)) if job_of(request).releases else ()
    found += () if resumed else tuple(_of_budget(state, plan, request))
    if found or inputs is None:
        return found
    return tuple(_of_sets(state, plan, request, inputs)) or (
        *comparator_refusals(state, plan, inputs),
        *_of_retired(state, request, inputs, resumed),
        *_of_files(request, inputs),
        *_of_rehearsal(inputs),
    )


def next_check_refusals(state: LedgerState, plan: Plan, date: str) -> tuple[Reason, ...]:
    """What a formal check on `date` would meet, whatever its candidate. All advice on checks asks this."""
    spent = [] if budget.evaluations_for_checks(state, plan) else [_EVALUATIONS_USED]
    return (*_of_release(state, plan, date, None), *spent)


def _of_model(state: LedgerState, plan: Plan, request: Request) -> Iterator[Reason]:
    model = request.model
    modification = plan.modification(model.modification_id)
    usable = [each.id for each in plan.modifications if each.automatic or job_of(request).releases]
    if model.modification_id not in usable:
        why = "needs a supervisor's formal check" if modification else "is not in the plan"
        yield Reason(
            "PLAN-002",
            f"Modification {model.modification_id!r} {why}. Allowed here: {', '.join(usable) or 'none'}.",
        )
    released = [u.architecture for u in state.updates if u.architecture and u.plan == request.plan]
    if released and model.architecture_sha256 not in (None, released[-1]):
        yield Reason("PLAN-002", "The architecture differs from the released one. That needs a revised plan.")
    if plan.model and plan.model.required and not request.model_sha256:
        yield Reason("PLAN-005", "The plan takes no file of scores. Submit the model itself, as `model`.")
    if plan.intended_use_sha256 and model.intended_use_sha256 not in (None, plan.intended_use_sha256):
        yield Reason("PLAN-003", "The intended use differs from the plan's. That needs a revised plan.")


def _of_budget(state: LedgerState, plan: Plan, request: Request) -> Iterator[Reason]:
    if job_of(request).evaluations_left(state, plan, request) <= 0:
        if request.quota is not None and state.used_by[request.caller] >= request.quota:
            yield Reason("DATA-004", f"Your quota of {request.quota} looks is used up. Stop searching.")
        elif job_of(request).releases:
            yield _EVALUATIONS_USED
        else:
            advice = "ask for a formal check"
            if next_check_refusals(state, plan, request.date):
                advice = "tell the custodian, since the plan allows no formal check now either"
            yield Reason("DATA-004", f"The looks are used up. Stop searching, and {advice}.")
    elif not job_of(request).measures and not budget.preflights_left(state, plan):
        yield Reason(
            "DATA-004", f"All {plan.guard.max_preflights} preflights are used. You can still submit."
        )


def update_refusals(state: LedgerState, plan: Plan, date: str) -> Iterator[Reason]:
    """Why no model may be released on `date`."""
    frequency = plan.update_frequency
    if budget.updates_left(state, plan) == 0:
        yield Reason("PLAN-004", f"`max_updates` ({plan.max_updates}) is reached. More need a revised plan.")
    elif frequency and budget.updates_in_period(state, frequency.max_per, date) >= frequency.count:
        yield Reason("PLAN-004", f"This {frequency.max_per}'s updates are used up. Wait for the next.")


def _of_release(state: LedgerState, plan: Plan, date: str, resumed: Reservation | None) -> Iterator[Reason]:
    yield from update_refusals(state, plan, resumed.request.date if resumed else date)
    if resumed and resumed.screened.failures:
        return
    level = budget.reserved_level(state, plan, resumed) if resumed else budget.next_level(state, plan)
    if level < budget.LEAST_LEVEL:
        why = (
            f"The set has told too much: the level is below {budget.LEAST_LEVEL:g}"
            if level
            else "No alpha is left"
        )
        yield Reason("LIFE-002", f"{why}. Fresh data are needed: lock a new set, in a revised plan.")


def _of_sets(state: LedgerState, plan: Plan, request: Request, inputs: Inputs) -> Iterator[Reason]:
    name = job_of(request).set_name(plan)
    yield from set_refusals(state, inputs.test_set, plan.sets[name], name)
    if inputs.secondary:
        yield from set_refusals(
            state, inputs.secondary.test_set, plan.secondary_holdout_sha256, "secondary holdout"
        )


def set_refusals(state: LedgerState, ref: SetRef, planned: str | None, name: str) -> Iterator[Reason]:
    """Why a table is not the set that the plan and the ledger have fixed."""
    remedy = "The custodian must restore it, or lock the new one in a revised plan."
    if ref.labels != planned:
        yield Reason("DATA-001", f"The {name}'s ids or labels are not the ones that the plan pins. {remedy}")
        return
    pinned = dict(ref.pinned) | state.pins.get(ref.labels, Pins()).columns
    if changed := {key.partition(" ")[2] for key, now in ref.pinned if pinned[key] != now}:
        if changed <= set(map(str.casefold, ref.from_candidate)):
            remedy = (
                "The first candidate's table fixed these columns. Give the same values, or leave them out."
            )
        yield Reason("DATA-001", f"The {name} has changed in: {', '.join(sorted(changed))}. {remedy}")


def _mismatch(message: str) -> Reason:
    return Reason("DATA-006", message)


def _unless_named(
    ref: ScoresRef | ManifestRef | None, digest: str | None, name: str, key: str
) -> Iterator[Reason]:
    if ref and digest and ref.file != digest:
        yield _mismatch(f"The {name} is not the file that `{key}` names. Pass that file, by its path.")


def comparator_refusals(state: LedgerState, plan: Plan, inputs: Inputs) -> Iterator[Reason]:
    """Why `previous` or `anchor` is not a model that may serve as one."""
    pins = state.pins.get(inputs.test_set.labels, Pins())
    # An update that was accepted on another set has no scores on this one yet. It may bring them, once.
    # So may the model in service, run again by the guard on a column that has been mended.
    in_service = (scores for scores, release in pins.lineage.items() if release == len(state.updates))
    closed = any(not state.is_stale(inputs.test_set, scores) for scores in in_service)
    if closed and inputs.previous and inputs.previous.scores not in pins.lineage:
        yield _mismatch(
            "`previous` is neither the model first pinned nor an accepted update. Pass one of those."
        )
    if pins.anchor and inputs.anchor and inputs.anchor.scores != pins.anchor.scores:
        yield _mismatch("`anchor` is not the one pinned. Pass that one, or leave it out.")
    yield from _unless_named(
        inputs.anchor, plan.anchor_predictions_sha256, "anchor", "anchor_predictions_sha256"
    )


def _of_retired(
    state: LedgerState, request: Request, inputs: Inputs, resumed: Reservation | None
) -> Iterator[Reason]:
    """A formal check must beat the model in service. A look may go on against a retired one."""
    if state.method < 2:
        if state.superseded(inputs) and request.model.previous_version == state.updates[-1].version:
            yield _mismatch("`previous_version` names the latest release, but `previous` is an older model.")
    elif job_of(request).releases and resumed and state.superseded(resumed.inputs):
        yield Reason(
            "LIFE-004",
            f"This check began before {state.updates[-1]} was released, against the model that it replaced. "
            "Start a new one, with a new `request_id`.",
        )
    elif job_of(request).releases and state.superseded(inputs):
        yield Reason(
            "LIFE-004",
            f"`previous` is a retired model, and the ledger has no scores of {state.updates[-1]}, the one "
            "released last, on this set. Score the set with that model, and pass its table as `previous`.",
        )


def _of_files(request: Request, inputs: Inputs) -> Iterator[Reason]:
    model = request.model
    yield from _unless_named(inputs.candidate, model.predictions_sha256, "candidate", "predictions_sha256")
    yield from _unless_named(
        inputs.manifest, model.training_manifest_sha256, "manifest", "training_manifest_sha256"
    )
    if inputs.refit and inputs.refit.gap > REFIT_TOLERANCE:
        yield _mismatch(
            f"The pipeline's scores differ from the candidate's by up to {inputs.refit.gap:.3g}. "
            "Pass the pipeline, the manifest and the seed that made them."
        )


def _of_rehearsal(inputs: Inputs) -> Iterator[Reason]:
    """What a model showed on made-up rows."""
    if (candidate := inputs.candidate) is None:
        return
    if candidate.unapproved:
        yield Reason(
            "PLAN-005",
            f"The model reads inputs that the plan does not approve: {', '.join(candidate.unapproved):.400}. "
            f"Fit it again on these alone: {', '.join(candidate.inputs):.2000}.",
        )
    if candidate.unscored == "unsteady on made-up rows":
        yield UNSTEADY
