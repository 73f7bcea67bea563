"""What each entry should have been, by the code that wrote it, given the entries before it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ledger_store.entry import sha256
from medagentrx.audit.comparison import PROSE, TOLERANCE, differences
from medagentrx.criteria.censoring import allowing_for_censoring
from medagentrx.criteria.label_free.verdict import Verdict, ids_of
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.models import Model
from medagentrx.models.recalibrated import recalibrated
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.outcomes.task import Task
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import HeldModel
from medagentrx.protocol import (
    additions,
    baselines,
    changes,
    decisions,
    losses,
    nominations,
    recovery_key,
    revisions,
    rollbacks,
    rows,
    screening,
)
from medagentrx.protocol.admission import comparator_refusals, refusals, set_refusals
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.approvals import approve
from medagentrx.protocol.declines import decline
from medagentrx.protocol.evidence.loader import Fetch, Loader, numbers, records_in, scores_in
from medagentrx.protocol.evidence.pieces import Evidence, pack_labels
from medagentrx.protocol.evidence.references import Inputs, SetRef
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.observation import observe
from medagentrx.protocol.pinning import pin_of
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import (
    Addition,
    Adoption,
    Approval,
    Baseline,
    Change,
    Decline,
    Disclosure,
    Nomination,
    Observed,
    Pin,
    Preflight,
    Proposal,
    Reading,
    Record,
    Refusal,
    Report,
    Request,
    Reservation,
    Restoration,
    Result,
    Rollback,
    Run,
    evidence_of,
)
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.settings import noise_of
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import stored
from medagentrx.store.supervision import submitted_scores

T = TypeVar("T")
Difference = tuple[str, Any, Any]
"""A field's path, what it should be, and what it is."""


def on_the_line(result: Result) -> bool:
    """Whether a slack is so near zero that another machine could have put it on the other side."""
    slacks = (*(each.slack for each in result.observed.measurements), result.observed.validation_slack)
    return any(slack is not None and abs(slack) <= TOLERANCE for slack in slacks)


class Recomputer:
    """For the entries under one plan and one method."""

    def __init__(
        self,
        adoption: Adoption,
        state: LedgerState,
        fetch: Fetch,
        key: NoiseKey,
        public_key: str,
        method: int,
        replaced: Collection[str],
    ) -> None:
        self._plan = plan_of(adoption, method)
        self._rules, self._loader = Rules.of(self._plan), Loader(self._plan)
        self._books, self._fetch, self._key, self._public_key = state, fetch, key, public_key
        self._patients: dict[str, Cohort] = {}
        self._replaced = replaced
        self.on_trust = False
        """Whether the last record held a finding that rested on values which have since been erased."""

    def _trusted(self, record: Record, ours: T, recorded: T) -> T:
        """`ours`, unless it differs and an erasure has destroyed ids or inputs that it rests on."""
        if any(each in self._replaced for each in evidence_of(record)) and any(
            differences(stored(ours), stored(recorded))
        ):
            self.on_trust = True
            return recorded
        return ours

    def differences(self, record: Record) -> Iterator[Difference]:
        """Each field in which `record` departs from what the plan and the evidence give."""
        state, plan, self.on_trust = self._books, self._plan, False
        if isinstance(record, Adoption):
            if plan.ledger_signing_key_sha256 not in (None, sha256(bytes.fromhex(self._public_key))):
                yield "public_key", "the key that the plan pins", self._public_key
            first = adopt(state, plan, record.noise_commitment, record.caller)
            yield from _compared(self._revised(record) if state.adoption else first, record)
        elif isinstance(record, Proposal):
            yield from _compared(self._revised(record.revision), record)
        elif isinstance(record, Addition):
            yield from self._of_addition(record)
        elif isinstance(record, Change):
            yield from self._of_change(record)
        elif isinstance(record, Rollback):
            asked = record.to, record.by, record.reason, record.date, record.caller, state.in_service
            yield from _compared(rollbacks.roll_back(state, *asked), record)
        elif isinstance(record, Reading):
            when_and_who = record.date, record.by, record.caller
            yield from _compared(monitoring.read(state, plan, self._fetch, when_and_who), record)
        elif isinstance(record, Disclosure) and record.of == "charts":
            yield from _compared(monitoring.disclosure(state, plan, record.date, record.caller), record)
        elif isinstance(record, Disclosure):
            yield from _compared(replace(record, sets=rows.sets_checked(state, plan)), record)
        elif isinstance(record, Pin):
            yield from self._of_pin(record)
        elif isinstance(record, Refusal):
            request, inputs, cut_off = (
                record.request,
                record.inputs,
                state.unanswered.get(record.resumes or 0),
            )
            resumed = cut_off.reservation if cut_off else state.pending.get(request.key)
            why = refusals(state, plan, request, inputs, resumed)
            resumes = record.resumes if cut_off else None
            yield from _compared(decisions.refuse(state, plan, request, inputs, why, resumes), record)
        elif isinstance(record, Run):
            if why := refusals(state, plan, record.request, None):
                yield "kind", f"a refusal ({', '.join(ids_of(why))})", "run"
            paying = Inputs(SetRef(plan.sets[job_of(record.request).set_name(plan)]))
            yield from _compared(decisions.run(state, record.request, paying), record)
        elif isinstance(record, Restoration):
            yield from _compared(
                losses.restoration(record.lost, record.by, record.reason, record.date), record
            )
        elif isinstance(record, Preflight | Reservation):
            yield from self._of_admitted(record)
        elif isinstance(record, Result):
            yield from self._of_result(record)
        elif isinstance(record, Approval):
            said = record.look, record.by, record.reason, record.date, record.signature, record.caller
            yield from _compared(approve(state, plan, *said), record)
        elif isinstance(record, Decline):
            signed = record.by, record.reason, record.date, record.signature, record.caller
            yield from _compared(decline(state, plan, record.check, record.revision, *signed), record)
        elif isinstance(record, Baseline):
            yield from _compared(baselines.paid(state, plan, record.rows, record.date, record.caller), record)
        elif isinstance(record, Nomination):
            yield from _compared(nominations.accepted(state, plan, record), record)
        elif isinstance(record, Report):
            yield from _compared(decisions.report(record.model, record.finding, record.caller), record)

    def _revised(self, revision: Adoption) -> Adoption | Proposal:
        if revision.recovery_signature:
            return recovery_key.replaced_again(self._books, revision)
        if revision.approvals:
            return revisions.endorse(self._books, revision.approvals[-1])
        plan = plan_of(revision, self._plan.method)
        return revisions.revise(self._books, plan, revision.by, revision.reason, revision.caller)

    def _patients_of(self, ref: SetRef) -> Cohort:
        """A part without its features. Each addition is compared with every part, so all are kept."""
        if (key := repr(ref)) not in self._patients:
            self._patients[key] = self._loader.cohort(self._fetch, ref)
        return self._patients[key]

    def _of_addition(self, addition: Addition) -> Iterator[Difference]:
        state, ref, previous = self._books, addition.inputs.test_set, addition.inputs.previous
        found = additions.checked(state, self._plan, addition, self._patients_of)
        in_service = previous and replace(previous, release=state.in_service)
        if set(found.inherits_from) <= set(addition.inherits_from):
            found = replace(
                found, inherits_from=self._trusted(addition, found.inherits_from, addition.inherits_from)
            )
        yield from _compared(replace(found, inputs=Inputs(ref, in_service)), addition)
        yield from self._of_first_version(ref, planned=False)
        rows = ref.version.rows if ref.version else found.rows
        if not np.array_equal(np.sort(numbers(self._fetch, addition.arrival, rows)), np.arange(rows)):
            yield "arrival", "an order of its rows", addition.arrival

    def _of_first_version(self, ref: SetRef, *, planned: bool) -> Iterator[Difference]:
        """A part comes into the store whole, and one of the plan's sets as the plan's fingerprint has it."""
        pins, version, task = (
            self._books.pins.get(ref.labels),
            ref.version,
            self._plan.outcome.named(ref.endpoints),
        )
        if version is None or (pins and pins.version):
            return
        ids, y = records_in(self._fetch, ref, task)
        if pins:  # in format 1 its outcomes were evidence already
            y = records_in(self._fetch, SetRef(ref.labels), task)[1]
        elif planned and version.ids not in self._replaced:
            yield from differences(
                sha256(pack_labels(ids, y, task)), ref.labels, path="inputs.test_set.labels"
            )
        outcomes = changes.first_outcomes(task, y, complete=planned or version.used > 0)
        ours = outcomes.stored(Evidence(self._fetch), version.ids, version.table)
        yield from differences(stored(ours), stored(version), path="inputs.test_set.version")

    def _of_change(self, change: Change) -> Iterator[Difference]:
        state, needs = self._books, self._rules.check.needs
        for part in change.parts:
            before, after = state.pins[part.records.labels].version, part.records.version
            assert before and after
            yield from differences(
                change.replaces.get(before.ids, before.ids), after.ids, path="parts.records.version.ids"
            )
            if (part.records.keys or part.records.features or part.records.weights) and not part.columns:
                yield "parts.columns", "the columns that changed", part.columns
        found = changes.completed(state, self._plan, Evidence(self._fetch), change)
        if (
            self._replaced
            and found.retests != change.retests
            and (needs.features or needs.all_features or needs.manifest)
        ):
            found, self.on_trust = replace(found, retests=change.retests, bits=change.bits), True
        yield from _compared(found, change)

    def _pin_of(self, inputs: Inputs) -> Pin | None:
        return pin_of(
            self._books, self._plan, inputs, lambda ref: self._loader.cohort(self._fetch, ref), self._fetch
        )

    def objections(self, record: Record) -> Iterator[str]:
        """Why today's method would not have given a result that an earlier one did."""
        if not isinstance(record, Result):
            return
        if job_of(record.request).releases and self._books.superseded(record.inputs):
            yield f"LIFE-004: It was compared with a retired model, not with {self._books.serving}."
        if job_of(record.request).releases and record.verdict in (Verdict.ACCEPTED, Verdict.PENDING):
            for each in rows.loosened_since_read(self._books, self._plan, record.inputs.test_set.labels):
                yield f"PLAN-007: An earlier check had read its rows under a stricter plan ({each})."
            if failed := record.observed.failed_if_adjusted:
                yield f"It did not pay for what its set had told. Had it done so, it would fail {failed[0]}."
        try:
            self._pin_of(record.inputs)
            if (failed := self._failed_today(record)) not in (None, record.failed_checks):
                was, now = (", ".join(each or ()) or "nothing" for each in (record.failed_checks, failed))
                yield f"It failed {was}, and today fails {now}."
        except InputError as error:
            yield str(error)

    def _failed_today(self, result: Result) -> tuple[str, ...] | None:
        suite, trial = (
            job_of(result.request).suite(self._rules),
            self._loader.trial(self._fetch, result.inputs),
        )
        if failures := screening.screened(self._rules, result.request, result.inputs, trial).failures:
            return ids_of(failures)
        if result.level is None or on_the_line(result) or result.verdict == Verdict.UNDECIDED:
            return () if result.level is None else None
        trial = allowing_for_censoring(self._plan, trial, by_candidate=job_of(result.request).releases)
        return suite.measure(trial, result.level).failed_checks

    def _of_pin(self, pin: Pin) -> Iterator[Difference]:
        plan, ref = self._plan, pin.inputs.test_set
        planned = ref.labels if ref.labels in (*plan.fingerprints, *self._books.batches) else None
        why = (
            *set_refusals(self._books, ref, planned, "set"),
            *comparator_refusals(self._books, plan, pin.inputs),
        )
        if why:
            yield "kind", f"a refusal ({', '.join(ids_of(why))})", "pin"
        found = self._pin_of(pin.inputs)
        if found and set(found.inherits_from) <= set(pin.inherits_from) and found.alters <= pin.alters:
            found = self._trusted(pin, replace(found, query=pin.query), pin)
        yield from _compared(found, pin)
        yield from self._of_first_version(ref, planned=True)

    def _of_admitted(self, record: Preflight | Reservation) -> Iterator[Difference]:
        state, plan, request, inputs = self._books, self._plan, record.request, record.inputs
        if why := refusals(state, plan, request, inputs):
            yield "kind", f"a refusal ({', '.join(ids_of(why))})", request.job
        if (request.job == "preflight") != isinstance(record, Preflight):
            yield "request.job", "that of the entry's kind", request.job
        if request.request_id and (request.key in state.answered or request.key in state.pending):
            yield "request.request_id", "one that is not yet used", request.request_id
        yield from self._of_settings(request)
        yield from (("inputs", f"to hold {part}", "without it") for part in self._lacking(request, inputs))
        led = state.with_leader(request.caller, inputs) if request.ask == "better" else None
        leaders = [part.leader for part in led.parts] if led else [None] * len(inputs.parts)
        yield from differences(
            stored(leaders), stored([p.leader for p in inputs.parts]), path="inputs.leader"
        )
        trial = self._loader.trial(self._fetch, inputs)
        if inputs.refit:
            submitted = submitted_scores(trial)
            gap = float(np.abs(numbers(self._fetch, inputs.refit.scores, len(submitted)) - submitted).max())
            yield from differences(gap, inputs.refit.gap, path="inputs.refit.gap")
        screened, candidate = screening.screened(self._rules, request, inputs, trial), inputs.candidate
        screened = self._trusted(record, screened, record.screened)
        yield from self._of_uncorrected(inputs)
        assert candidate is not None
        given: list[Any] = [
            request.model_sha256,
            list(plan.model.inputs) if plan.model and request.model_sha256 else [],
        ]
        if request.model.recalibration:
            given = self._recalibrated(request, trial.cohort.task)
            yield from self._of_mapped(request, inputs, trial.cohort.task)
        yield from differences(
            given, [candidate.model, list(candidate.inputs)], path="inputs.candidate.model"
        )
        if candidate.unscored and isinstance(record, Reservation) and not screened.failures:
            yield "inputs.candidate.unscored", None, candidate.unscored
        runs = request.model_sha256 or candidate.outputs
        ran = isinstance(record, Reservation) and runs and candidate.unscored != "not run"
        if ran and Rule.RUN_PAYS_FIRST.applies(state.method) and request.run_key not in state.running:
            yield "kind", "a run, which pays before the model meets a real row", "reservation"
        if plan.supervised_refits and job_of(request).releases and not (inputs.refit or screened.failures):
            yield "inputs.refit", "the supervised refits that the plan demands", None
        decide = decisions.preflight if isinstance(record, Preflight) else decisions.reserve
        yield from _compared(decide(state, plan, request, inputs, screened), record)

    def _of_uncorrected(self, inputs: Inputs) -> Iterator[Difference]:
        """They must be the ledger's. They may be left out, since the check then waits for a person."""
        if (former := inputs.uncorrected) is None:
            return
        ours, now = (
            rows.uncorrected(self._books, inputs),
            {part.test_set.labels: part for part in inputs.parts},
        )
        given = [
            (ref.labels, ref.version if self._books.pins[ref.labels].version else None) for ref in former.sets
        ]
        yield from differences(stored(ours), stored(given), path="inputs.uncorrected")
        for part in former.parts:
            same = now.get(part.test_set.labels)
            if (
                same
                and same.test_set.features == part.test_set.features
                and same.candidate
                and part.candidate
                and not same.candidate.model
            ):
                yield from differences(
                    same.candidate.scores, part.candidate.scores, path="inputs.uncorrected.candidate"
                )

    def _recalibrated(self, request: Request, task: Task) -> list[Any]:
        """The digest and the inputs of what a check of this recalibration would release."""
        serving, first = self._books.serving, self._books.first_model
        held = (serving.model and HeldModel(serving.model, serving.inputs)) if serving else first
        if not (held and job_of(request).releases):
            return [None, []]
        risk_map = RiskMap.of(request.model.recalibration or {}, task)
        return [recalibrated(Model.from_bytes(self._fetch(held.sha256)), risk_map).digest, list(held.inputs)]

    def _of_mapped(self, request: Request, inputs: Inputs, task: Task) -> Iterator[Difference]:
        """Its ranking went untested, so its scores must be just what the map gives."""
        risk_map = RiskMap.of(request.model.recalibration or {}, task)
        for part in inputs.parts:
            assert part.candidate and part.previous
            ours, theirs = (
                scores_in(self._fetch, e.scores, None, task) for e in (part.candidate, part.previous)
            )
            if not np.allclose(ours, risk_map(theirs), rtol=1e-9, atol=0, equal_nan=True):
                yield "inputs.candidate.scores", "the previous scores, recalibrated", part.candidate.scores

    def _of_settings(self, request: Request) -> Iterator[Difference]:
        if job_of(request).releases:
            asked_as = stored([request.mode, request.noise, request.ask])
            yield from differences(["exact", None, "passes"], asked_as, path="request.mode")
            return
        yield from differences(False, request.continues, path="request.continues")
        asked = (request.noise.scale, request.noise.threshold) if request.noise else ()
        noise = noise_of(self._plan, request.mode, *asked)
        yield from differences(stored(noise), stored(request.noise), path="request.noise")

    def _lacking(self, request: Request, inputs: Inputs) -> list[str]:
        """What the plan needs and the entry leaves out, as one that wanted to pass over a check would."""
        plan, needs, manifest = self._plan, job_of(request).suite(self._rules).needs, inputs.manifest
        held, every = inputs.test_set, needs.all_features or needs.training_features
        parts, checking = inputs.parts, job_of(request).releases
        present = {
            "the previous model": all(part.previous for part in parts),
            "the anchor": all(part.anchor for part in parts) or not plan.uses_anchor,
            "the best model": not plan.against_best
            or all(part.best and (part.best.release is not None or not checking) for part in parts),
            "every column that the plan uses": held.keys.keys() >= set(needs.keys),
            "every feature that the plan names": held.features.keys() >= set(needs.features),
            "the pinned features and no others": not every
            or (held.every_feature and not held.other_features),
            "the sampling weights, just if the plan has them": bool(held.weights) == bool(plan.weight_by),
            "the manifest": manifest or not needs.manifest,
            "the manifest's features": (manifest and manifest.features) or not needs.training_features,
            "the secondary holdout": bool(inputs.secondary) == needs.secondary_holdout,
            "only what is pinned": not any(self._pin_of(part) for part in (*parts, inputs.secondary) if part),
        }
        return [name for name, there in present.items() if not there]

    def _of_result(self, result: Result) -> Iterator[Difference]:
        state, rules = self._books, self._rules
        if result.look not in state.unanswered:
            yield "look", "one that was reserved", result.look
            return
        reservation, retry = state.unanswered[result.look].reservation, result.resumed_by
        if retry and (retry.job, retry.plan, retry.model) != (
            "check",
            self._plan.digest,
            result.request.model,
        ):
            yield "resumed_by", "a formal check of the same candidate", retry.job
        if why := refusals(state, self._plan, reservation.request, reservation.inputs, reservation):
            yield "kind", f"a refusal ({', '.join(ids_of(why))})", result.request.job
        trial = self._loader.trial(self._fetch, reservation.inputs)
        observed = observe(
            state, rules, reservation, trial, self._loader.validation(self._fetch, reservation.inputs)
        )
        observed = self._trusted(result, observed, _but_for_inputs(observed, result.observed))
        skip = PROSE | {"passed", "severity"} if on_the_line(result) else PROSE
        yield from differences(stored(observed), stored(result.observed), skip, "observed")
        # From the recorded figures, now known to be right, so that no last bit can turn an answer.
        yield from _compared(
            decisions.conclude(state, rules, reservation, result.observed, self._key, retry), result
        )


def _but_for_inputs(ours: Observed, recorded: Observed) -> Observed:
    """`ours`, with all that reads patients' inputs as it was recorded. The tests of metrics read none."""
    validators = {each.validator for each in recorded.findings}

    def merged(own: tuple[Measurement, ...], theirs: tuple[Measurement, ...]) -> tuple[Measurement, ...]:
        tests = iter([each for each in own if each.check not in validators])
        return (*(each if each.check in validators else next(tests, each) for each in theirs), *tests)

    return replace(
        ours,
        measurements=merged(ours.measurements, recorded.measurements),
        uncorrected=merged(ours.uncorrected, recorded.uncorrected),
        findings=recorded.findings,
        imbalances=recorded.imbalances,
        carriers=recorded.carriers,
        foretold=recorded.foretold if validators else ours.foretold,
    )


def _compared(expected: Record | None, record: Record) -> Iterator[Difference]:
    return differences(stored(expected), stored(record))
