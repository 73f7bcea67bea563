"""Whether a request may go ahead. A refusal is recorded and costs nothing.

The agent hears these messages, so none holds a fingerprint, a count of events or of bits.
"""

from collections.abc import Iterator

from medagentrx.books import budget
from medagentrx.books.accounts import Books, Pins
from medagentrx.books.records import Request, Reservation
from medagentrx.checks.verdict import Remark
from medagentrx.inputs.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.plan.model import Plan

REFIT_TOLERANCE = 1e-6

_EVALUATIONS_USED = Remark("DATA-004", "The set's evaluations are used up. A further check needs fresh data.")


def refusals(
    books: Books, plan: Plan, request: Request, inputs: Inputs | None, resumed: Reservation | None = None
) -> tuple[Remark, ...]:
    """Why not, judging by what has been read so far. A `resumed` reservation has paid already."""
    if books.adoption and request.plan != books.adoption.plan_digest:
        message = (
            f"This is not the plan that the ledger runs under ({books.adoption.plan_id}, revision "
            f"{books.adoption.revision}). Restore that plan, or record this one with `medagentrx plan adopt`."
        )
        return (Remark("PLAN-001", message),)
    if found := tuple(_of_model(books, plan, request)):
        return found
    found = tuple(_of_release(books, plan, request.date, resumed)) if request.job == "check" else ()
    found += () if resumed else tuple(_of_budget(books, plan, request))
    if found or inputs is None:
        return found
    return tuple(_of_sets(books, plan, request, inputs)) or (
        *comparator_refusals(books, plan, inputs),
        *_of_retired(books, request, inputs, resumed),
        *_of_files(request, inputs),
    )


def next_check_refusals(books: Books, plan: Plan, date: str) -> tuple[Remark, ...]:
    """What a formal check on `date` would meet, whatever its candidate. All advice on checks asks this."""
    spent = [] if budget.evaluations_for_checks(books, plan) else [_EVALUATIONS_USED]
    return (*_of_release(books, plan, date, None), *spent)


def _of_model(books: Books, plan: Plan, request: Request) -> Iterator[Remark]:
    model = request.model
    modification = plan.modification(model.modification_id)
    usable = [each.id for each in plan.modifications if each.automatic or request.job == "check"]
    if model.modification_id not in usable:
        why = "needs a supervisor's formal check" if modification else "is not in the plan"
        yield Remark(
            "PLAN-002",
            f"Modification {model.modification_id!r} {why}. Allowed here: {', '.join(usable) or 'none'}.",
        )
    released = [u.architecture for u in books.updates if u.architecture and u.plan == request.plan]
    if released and model.architecture_sha256 not in (None, released[-1]):
        yield Remark("PLAN-002", "The architecture differs from the released one. That needs a revised plan.")
    if plan.intended_use_sha256 and model.intended_use_sha256 not in (None, plan.intended_use_sha256):
        yield Remark("PLAN-003", "The intended use differs from the plan's. That needs a revised plan.")


def _of_budget(books: Books, plan: Plan, request: Request) -> Iterator[Remark]:
    if budget.evaluations_left(books, plan, request) <= 0:
        if request.quota is not None and books.used_by[request.caller] >= request.quota:
            yield Remark("DATA-004", f"Your quota of {request.quota} looks is used up. Stop searching.")
        elif request.job == "check":
            yield _EVALUATIONS_USED
        else:
            advice = "ask for a formal check"
            if next_check_refusals(books, plan, request.date):
                advice = "tell the custodian, since the plan allows no formal check now either"
            yield Remark("DATA-004", f"The looks are used up. Stop searching, and {advice}.")
    elif request.job == "preflight" and not budget.preflights_left(books, plan):
        yield Remark(
            "DATA-004", f"All {plan.guard.max_preflights} preflights are used. You can still submit."
        )


def _of_release(books: Books, plan: Plan, date: str, resumed: Reservation | None) -> Iterator[Remark]:
    frequency, date = plan.update_frequency, resumed.request.date if resumed else date
    if not budget.updates_left(books, plan):
        yield Remark("PLAN-004", f"`max_updates` ({plan.max_updates}) is reached. More need a revised plan.")
    elif frequency and budget.updates_in_period(books, frequency.max_per, date) >= frequency.count:
        yield Remark("PLAN-004", f"This {frequency.max_per}'s updates are used up. Wait for the next.")
    if resumed and resumed.screened.failures:
        return
    level = budget.reserved_level(books, plan, resumed) if resumed else budget.next_level(books, plan)
    if level < budget.LEAST_LEVEL:
        why = (
            f"The set has told too much: the level is below {budget.LEAST_LEVEL:g}"
            if level
            else "No alpha is left"
        )
        yield Remark("LIFE-002", f"{why}. Fresh data are needed: lock a new set, in a revised plan.")


def _of_sets(books: Books, plan: Plan, request: Request, inputs: Inputs) -> Iterator[Remark]:
    sealed = request.job == "check" and plan.release_test_set is not None
    spec = plan.checked_set if sealed else plan.locked_test_set
    yield from set_refusals(books, inputs.test_set, spec.sha256, "release set" if sealed else "locked set")
    if inputs.secondary:
        yield from set_refusals(
            books, inputs.secondary.test_set, plan.secondary_holdout_sha256, "secondary holdout"
        )


def set_refusals(books: Books, ref: SetRef, planned: str | None, name: str) -> Iterator[Remark]:
    remedy = "The custodian must restore it, or lock the new one in a revised plan."
    if ref.labels != planned:
        yield Remark("DATA-001", f"The {name}'s ids or labels are not the ones that the plan pins. {remedy}")
        return
    pinned = dict(ref.pinned) | books.pins.get(ref.labels, Pins()).columns
    if changed := {key.partition(" ")[2] for key, now in ref.pinned if pinned[key] != now}:
        if changed <= set(map(str.casefold, ref.from_candidate)):
            remedy = (
                "The first candidate's table fixed these columns. Give the same values, or leave them out."
            )
        yield Remark("DATA-001", f"The {name} has changed in: {', '.join(sorted(changed))}. {remedy}")


def _mismatch(message: str) -> Remark:
    return Remark("DATA-006", message)


def _unless_named(
    ref: ScoresRef | ManifestRef | None, digest: str | None, name: str, key: str
) -> Iterator[Remark]:
    if ref and digest and ref.file != digest:
        yield _mismatch(f"The {name} is not the file that `{key}` names. Pass that file, by its path.")


def comparator_refusals(books: Books, plan: Plan, inputs: Inputs) -> Iterator[Remark]:
    pins = books.pins.get(inputs.test_set.labels, Pins())
    # An update that was accepted on another set has no scores on this one yet. It may bring them, once.
    closed = books.current(inputs.test_set.labels) is not None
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
    books: Books, request: Request, inputs: Inputs, resumed: Reservation | None
) -> Iterator[Remark]:
    """A formal check must beat the model in service. A look may go on against a retired one."""
    if books.method < 2:
        if books.superseded(inputs) and request.model.previous_version == books.updates[-1].version:
            yield _mismatch("`previous_version` names the latest release, but `previous` is an older model.")
    elif request.job == "check" and resumed and books.superseded(resumed.inputs):
        yield Remark(
            "LIFE-004",
            f"This check began before {books.updates[-1]} was released, against the model that it replaced. "
            "Start a new one, with a new `request_id`.",
        )
    elif request.job == "check" and books.superseded(inputs):
        yield Remark(
            "LIFE-004",
            f"`previous` is a retired model, and the ledger has no scores of {books.updates[-1]}, the one "
            "released last, on this set. Score the set with that model, and pass its table as `previous`.",
        )


def _of_files(request: Request, inputs: Inputs) -> Iterator[Remark]:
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
