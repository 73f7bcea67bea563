"""Whether a request may go ahead. A refusal is recorded and costs nothing.

The agent hears these messages, so none holds a fingerprint, a count of events or of bits.
"""

from collections.abc import Iterator
from dataclasses import replace

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol import budget, declared_change, rows
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.records import Request, Reservation
from medagentrx.protocol.screening import UNSTEADY
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins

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
    if resumed and not request.continues and state.is_abandoned(resumed):
        return (
            Reason("DATA-001", "The records have changed since this was cut off. Send it as a new request."),
        )
    if request.continues:
        found = tuple(_of_next_stage(state, plan, request, resumed))
    else:
        found = tuple(_of_release(state, plan, request.date, resumed)) if job_of(request).releases else ()
        paid = resumed or request.run_key in state.running
        found += () if paid else tuple(_of_budget(state, plan, request))
    if found or inputs is None:
        return found
    return tuple(_of_sets(state, plan, request, inputs, resumed)) or (
        *dict.fromkeys(why for part in inputs.parts for why in comparator_refusals(state, plan, part)),
        *_of_retired(state, request, inputs, resumed),
        *_of_same_candidate(state, request, inputs),
        *_of_files(request, inputs),
        *_of_rehearsal(state, plan, request, inputs.candidate, inputs.previous),
    )


def candidate_refusals(
    state: LedgerState, plan: Plan, request: Request, candidate: ScoresRef | None
) -> tuple[Reason, ...]:
    """What refuses a candidate for what it is, whatever is left of the budgets."""
    return tuple(_of_model(state, plan, request)) or tuple(_of_rehearsal(state, plan, request, candidate))


def next_check_refusals(state: LedgerState, plan: Plan, date: str) -> tuple[Reason, ...]:
    """What a formal check on `date` would meet, whatever its candidate. All advice on checks asks this."""
    spent = [] if budget.evaluations_for_checks(state, plan) else [_EVALUATIONS_USED]
    return (*_of_release(state, plan, date, None), *spent)


def _of_model(state: LedgerState, plan: Plan, request: Request) -> Iterator[Reason]:
    model = request.model
    modification = plan.modification(model.modification_id)
    if modification is None:
        yield Reason("PLAN-002", _not_listed(plan, request))
    elif not (modification.automatic or job_of(request).releases):
        yield Reason(
            "PLAN-002",
            f"Modification {modification.id!r} needs a supervisor's formal check. Ask a supervisor for one.",
        )
    elif model.recalibration and modification.type != "recalibrate":
        yield Reason(
            "PLAN-002",
            f"Modification {modification.id!r} is a `{modification.type}`, and this is a `recalibration`. "
            f"{declared_change.way_on(plan, request, 'recalibrate')}",
        )
    released = [u.architecture for u in state.updates if u.architecture and u.plan == request.plan]
    is_new = modification and modification.type == declared_change.NEW_ARCHITECTURE
    if released and model.architecture_sha256 not in (None, released[-1]) and not is_new:
        way = declared_change.way_on(plan, request, declared_change.NEW_ARCHITECTURE)
        yield Reason("PLAN-002", f"The architecture differs from the released one. {way}")
    if plan.model and plan.model.required and not (request.model_sha256 or model.recalibration):
        yield Reason("PLAN-005", "The plan takes no file of scores. Submit the model itself, as `model`.")
    if plan.intended_use_sha256 and model.intended_use_sha256 not in (None, plan.intended_use_sha256):
        yield Reason("PLAN-003", "The intended use differs from the plan's. That needs a revised plan.")


def _not_listed(plan: Plan, request: Request) -> str:
    """It offers no other id to try, since that would invite a false one."""
    named = request.model.modification_id
    said = f"Modification {named!r} is not in the plan."
    if named == declared_change.NEW_ARCHITECTURE or any(each.type == named for each in plan.modifications):
        return f"{said} {declared_change.way_on(plan, request, named)}"
    return (
        f"{said} Its `modifications` say what each id covers. If none describes this change, it is not "
        f"allowed yet. {declared_change.ASK_THE_CUSTODIAN}"
    )


def _of_budget(state: LedgerState, plan: Plan, request: Request) -> Iterator[Reason]:
    if job_of(request).evaluations_left(state, plan, request) <= 0:
        if request.quota is not None and state.used_by[request.caller] >= request.quota:
            yield Reason("DATA-004", f"Your quota of {request.quota} looks is used up. Stop searching.")
        elif job_of(request).releases:
            yield _EVALUATIONS_USED
        else:
            advice = "ask for a formal check"
            if any(why.check != "LIFE-005" for why in next_check_refusals(state, plan, request.date)):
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
    if not resumed and (found := tuple(_of_new_check(state, plan, date))):
        yield from found
        return
    level = budget.reserved_level(state, plan, resumed) if resumed else budget.next_level(state, plan)
    if level < budget.LEAST_LEVEL:
        why = (
            f"The set has told too much: the level is below {budget.LEAST_LEVEL:g}"
            if level
            else "No alpha is left"
        )
        how = "run `medagentrx data add`, if you have not, and then `medagentrx plan renew`"
        yield Reason("LIFE-002", f"{why}. Fresh data are needed: {how}.")


def _of_new_check(state: LedgerState, plan: Plan, date: str) -> Iterator[Reason]:
    if plan.checks_a_year and not budget.checks_left_in_year(state, plan, date):
        day = budget.next_check_day(state, plan, date)
        yield Reason("LIFE-002", f"The checks of these 365 days are used up. The next may start on {day}.")
    second = plan.secondary_holdout_sha256
    if second and (looser := rows.loosened_since_read(state, plan, second)):
        yield Reason(
            "PLAN-007",
            "A check has read the secondary holdout under a stricter plan "
            f"({'; '.join(map(str, looser)):.600}). Lock a new one, or restore what was loosened.",
        )
    if rows.for_new_check(state, plan):
        return
    remedy = "Add new patients with `medagentrx data add`"
    if any(not (state.in_use(batch) or batch in state.retracted) for batch in state.batches):
        remedy += ", or bring the outcomes that some still wait for with `medagentrx data update`"
    if looser := rows.closed_by(state, plan):
        yield Reason(
            "PLAN-007",
            f"A check has read these rows under a stricter plan ({'; '.join(map(str, looser)):.600}), so "
            f"this one cannot judge them. {remedy}, or restore what was loosened.",
        )
    else:
        then = " Then continue the undecided check, or start another." * bool(state.undecided)
        yield Reason(
            "LIFE-005", f"Every row has been read by a check, and a new one needs fresh rows. {remedy}.{then}"
        )


def _of_next_stage(
    state: LedgerState, plan: Plan, request: Request, resumed: Reservation | None
) -> Iterator[Reason]:
    """It has no budget of its own: the first stage paid for all."""
    if state.undecided is None or (resumed and state.is_abandoned(resumed)):
        yield Reason(
            "LIFE-005",
            "No check is undecided. One ends at its verdict, or at a new check, a release, a rollback or a "
            "revision of the plan. Start a new one.",
        )
        return
    yield from update_refusals(state, plan, resumed.request.date if resumed else request.date)
    if not resumed and not rows.has_news(state, plan):
        yield Reason(
            "LIFE-005", "No patients have come since the last stage. Add some with `medagentrx data add`."
        )


def _of_same_candidate(state: LedgerState, request: Request, inputs: Inputs) -> Iterator[Reason]:
    if not (request.continues and state.undecided and inputs.candidate):
        return
    first = state.undecided.result

    def scores(read: Inputs) -> list[object]:
        parts = (*read.parts[: len(first.inputs.parts)], *filter(None, [read.secondary]))
        return [
            (part.candidate and part.candidate.scores, part.controls if not read.refit else None)
            for part in parts
        ]

    given = request.model, request.model_sha256, inputs.manifest
    same = given == (first.request.model, first.request.model_sha256, first.inputs.manifest)
    canaries = {
        each.conditions.canary
        for each in (inputs.candidate, first.inputs.candidate)
        if each and each.conditions
    }
    if len(canaries) > 1:
        yield _mismatch("The endpoint's model has changed since the check's first stage. Start a new check.")
    elif not (
        same
        and (
            inputs.candidate.unscored
            or scores(replace(inputs, refit=first.inputs.refit)) == scores(first.inputs)
        )
    ):
        yield _mismatch("This is not the candidate of the undecided check. A different one is a new check.")


def _of_sets(
    state: LedgerState, plan: Plan, request: Request, inputs: Inputs, resumed: Reservation | None
) -> Iterator[Reason]:
    job = job_of(request)
    name, read = job.set_name(plan), inputs.fingerprints
    planned = resumed.inputs.fingerprints if resumed else job.parts(state, plan, request)
    if not job.releases:  # a look may leave out added rows that it has no scores for
        planned = (planned[0], *(part for part in planned[1:] if part in read))
    account = None if planned[0] == plan.sets[name] else plan.sets[name]
    retracted = rows.retracted_from(state, plan) if job.releases else ()
    if (
        len(read) != len(planned)
        or inputs.account != account
        or not (resumed or inputs.retracted == retracted)
    ):
        yield Reason("DATA-001", f"The {name}'s rows changed while this was being prepared. Send it again.")
        return
    for part, fingerprint in zip(inputs.parts, planned, strict=True):
        yield from set_refusals(
            state, part.test_set, fingerprint, "added table" if fingerprint in state.batches else name
        )
    if inputs.secondary:
        yield from set_refusals(
            state, inputs.secondary.test_set, plan.secondary_holdout_sha256, "secondary holdout"
        )


def set_refusals(state: LedgerState, ref: SetRef, planned: str | None, name: str) -> Iterator[Reason]:
    """Why a table is not the set that the plan and the ledger have fixed."""
    remedy = "The custodian must restore it, or lock the new one in a revised plan."
    if ref.labels != planned:
        if planned in state.pins:
            remedy = (
                "The study holds that set, so the custodian can take the other table away, and change "
                "records with `medagentrx data update`."
            )
        yield Reason("DATA-001", f"The {name}'s ids or labels are not the ones that the plan pins. {remedy}")
        return
    held = state.pins.get(ref.labels, Pins())
    if ref.version and held.version and replace(ref.version, table=held.version.table) != held.version:
        yield Reason(
            "DATA-001", f"The {name}'s records changed while this was being prepared. Send it again."
        )
    elif held.changed_at and not ref.version:
        yield Reason("DATA-001", f"The {name}'s records are not the latest.")
    pinned = dict(ref.pinned) | held.columns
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
    # So may the model in service, run again by the guard on a column that has been mended, or with
    # other weights behind its endpoint.
    labels, added = inputs.test_set.labels, inputs.test_set.labels in state.batches
    in_service = (s for s, n in pins.lineage.items() if n == state.in_service or s == state.current(labels))
    closed = any(not state.is_stale(inputs.test_set, s) for s in in_service)
    if (again := inputs.previous) and again.conditions and again.model == state.model_of(state.in_service):
        current = state.current(labels)
        closed = closed and not (current and state.has_moved(labels, current, again.conditions.canary))
    if closed and inputs.previous and inputs.previous.scores not in pins.lineage:
        yield _mismatch(
            "`previous` is neither the model first pinned nor an accepted update. Pass one of those."
        )
    if pins.anchor and inputs.anchor and inputs.anchor.scores != pins.anchor.scores:
        yield _mismatch("`anchor` is not the one pinned. Pass that one, or leave it out.")
    if (best := inputs.best) and best.release is not None:
        known = state.scores_of(labels, state.best)
        if state.best == state.in_service and inputs.previous:
            known = inputs.previous.scores
        elif known and state.is_stale(inputs.test_set, known):
            known = None
        if best.release != state.best or known not in (None, best.scores):
            yield _mismatch(
                f"`best` is not {state.name_of(state.best)}, as pinned. Pass that, or leave it out."
            )
    if Rule.RELABELLED_SCORES_ARE_REFUSED.applies(state.method):
        yield from _of_relabelled(state, pins, inputs)
    if not added:
        yield from _unless_named(
            inputs.anchor, plan.anchor_predictions_sha256, "anchor", "anchor_predictions_sha256"
        )


def _of_relabelled(state: LedgerState, pins: Pins, inputs: Inputs) -> Iterator[Reason]:
    """Scores that are new as one release's, on someone's word, must not be those of another model."""
    known = dict(pins.releases)
    for role, ref in (("previous", inputs.previous), ("anchor", inputs.anchor), ("best", inputs.best)):
        if ref is None or ref.release is None:
            continue
        if not ref.model and known.get(ref.release) != ref.scores:
            others = (
                n for n, scores in known.items() if scores == ref.scores and not state.alike(n, ref.release)
            )
            if (other := next(others, None)) is not None:
                yield _mismatch(
                    f"`{role}` should be {state.name_of(ref.release)}, but has the scores of "
                    f"{state.name_of(other)}. Score those rows with the right model."
                )
        known[ref.release] = ref.scores


def _of_retired(
    state: LedgerState, request: Request, inputs: Inputs, resumed: Reservation | None
) -> Iterator[Reason]:
    """A formal check must beat the model in service. A look may go on against a retired one."""
    if not Rule.CHECK_NEEDS_MODEL_IN_SERVICE.applies(state.method):
        if state.superseded(inputs) and request.model.previous_version == state.updates[-1].version:
            yield _mismatch("`previous_version` names the latest release, but `previous` is an older model.")
    elif job_of(request).releases and resumed and state.superseded(resumed.inputs):
        yield Reason(
            "LIFE-004",
            f"This check began before {state.name_of(state.in_service)} came into service, against another "
            "model. Start a new one, with a new `request_id`.",
        )
    elif job_of(request).releases and state.superseded(inputs):
        yield Reason(
            "LIFE-004",
            "`previous` is a retired model, and the ledger has no scores of "
            f"{state.name_of(state.in_service)}, the one in service, on this set. Score the set with that "
            "model, and pass its table as `previous`.",
        )


def _of_files(request: Request, inputs: Inputs) -> Iterator[Reason]:
    model = request.model
    if not request.continues:  # the file of a later stage has more rows
        yield from _unless_named(
            inputs.candidate, model.predictions_sha256, "candidate", "predictions_sha256"
        )
    yield from _unless_named(
        inputs.manifest, model.training_manifest_sha256, "manifest", "training_manifest_sha256"
    )
    if inputs.refit and inputs.refit.gap > REFIT_TOLERANCE:
        yield _mismatch(
            f"The pipeline's scores differ from the candidate's by up to {inputs.refit.gap:.3g}. "
            "Pass the pipeline, the manifest and the seed that made them."
        )


def _of_rehearsal(
    state: LedgerState,
    plan: Plan,
    request: Request,
    candidate: ScoresRef | None,
    previous: ScoresRef | None = None,
) -> Iterator[Reason]:
    """What a model showed on made-up rows."""
    if candidate is None:
        return
    yield from declared_change.refusals(state, plan, request, candidate, previous)
    if candidate.unapproved:
        remedy = "Use" if plan.endpoint else "Fit it again on"
        yield Reason(
            "PLAN-005",
            f"The model reads inputs that the plan does not approve: {', '.join(candidate.unapproved):.400}. "
            f"{remedy} these alone: {', '.join(candidate.inputs):.2000}.",
        )
    if candidate.unscored == "unsteady on made-up rows":
        yield UNSTEADY
