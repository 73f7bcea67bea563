"""Where a request is handled, from refusal to result. A look and a formal check take the same steps."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.review import require_not_backwards
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError, LedgerError, custodians_fault
from medagentrx.models.failures import Interrupted
from medagentrx.models.files import FileChanged
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Plan, SetName
from medagentrx.plan.model_meta import read_model_meta
from medagentrx.protocol import approvals, changes, decisions, endings, screening
from medagentrx.protocol.admission import comparator_refusals, refusals, set_refusals
from medagentrx.protocol.answers.thresholdout import Mode, Noise
from medagentrx.protocol.budget import looks_left
from medagentrx.protocol.evidence.loader import Loader, scores_on
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.jobs import Job
from medagentrx.protocol.observation import observe
from medagentrx.protocol.people import checked_name
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Pin, Refusal, Request, Reservation
from medagentrx.protocol.settings import noise_of
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import Status, status_of
from medagentrx.store import names
from medagentrx.store.clock import from_the_future, today
from medagentrx.store.ledger import Ledger, PathLike, Recorded
from medagentrx.store.login import login
from medagentrx.store.scores import Store
from medagentrx.store.sets import Sources
from medagentrx.store.unlocking import unlocking
from medagentrx.study.agent_overview import AgentOverview
from medagentrx.study.data.incoming import first_pin
from medagentrx.study.retries import checked_id, earlier_attempt
from medagentrx.study.submission import NO_METADATA, Submission, SubmissionReader, model_of, question_of


@dataclass(frozen=True)
class Caller:
    """Who asks, as a server knows them, and how many evaluations they may have in all."""

    name: str | None = None
    quota: int | None = None

    def named(self, by: str | None) -> str | None:
        """The person to record. Without `by`, a token's name says who acted, and otherwise the login does."""
        if by is not None:
            return checked_name(by)
        return None if self.name else login()


ANYONE = Caller()
"""Whoever calls in the study's own process, with no token."""


@dataclass(frozen=True)
class Waiting:
    """A passed check that waits for approval. An approver signs `subject`, their name and their reason."""

    entry: int
    candidate: str
    subject: tuple[Any, ...]
    hash: str = ""
    """That of its entry. A decline signs it too, after `subject`."""


@dataclass(frozen=True)
class Overview:
    """The few facts that quick questions need. It is a copy, so it can be read without the ledger's lock."""

    plan: Plan
    """The one in force."""
    looks_left: int
    evaluations_by: Mapping[str | None, int]
    waiting: tuple[Waiting, ...]
    agents: AgentOverview


@dataclass(frozen=True)
class _Admitted:
    inputs: Inputs
    trial: Trial
    screened: LabelFreeResult
    resumed: Reservation | None


class Handler:
    """A plan with its ledger and sets. It opens no table until it is asked, and threads may share it."""

    def __init__(self, plan: Plan, ledger: Ledger, sources: Sources) -> None:
        self.ledger, self.sources, self._busy = ledger, sources, threading.RLock()
        self.plan_file = sources.folder / Path(plan.document.name).name
        self.noise_scale: float | None = None
        self.threshold: float | None = None
        self._run_under(plan)

    def _run_under(self, plan: Plan) -> None:
        self.plan, self.rules = plan, Rules.of(plan)
        self._sets, self._loader = self._fresh_sets(), Loader(plan)

    @classmethod
    def at(
        cls,
        plan: PathLike,
        ledger: PathLike | None,
        sources: Sources,
        signing_key: PathLike | None = None,
        seed: int | None = None,
    ) -> "Handler":
        """Paths that are left out are taken from the plan's folder, not from wherever the caller stands."""
        loaded, folder = load_plan(plan), Path(plan).absolute().parent
        opened = Ledger(folder / names.LEDGER if ledger is None else ledger, signing_key, seed)
        opened.refuse_twin(loaded, folder / names.LEDGER)
        return cls(loaded, opened, replace(sources, folder=folder))

    def _fresh_sets(self) -> Store:
        return Store(self.rules, self.sources, self.ledger.stored, self.ledger)

    def store_under(self, plan: Plan) -> Store:
        """The study's parts as another plan reads them, such as one that was adopted just now."""
        return Store(Rules.of(plan), self.sources, self.ledger.stored, self.ledger)

    def in_force(self, state: LedgerState) -> Plan:
        """The plan that the ledger runs under, which may not be this study's own."""
        same = state.adoption is None or state.adoption.plan_digest == self.plan.digest
        return plan_of(state.adoption) if state.adoption and not same else self.plan

    def status(self) -> Status:
        """What is used and left today."""
        with self.ledger.peek() as state:
            return self.status_at(state)

    def status_at(self, state: LedgerState) -> Status:
        """The same, for a state that is at hand."""
        now = status_of(state, self.in_force(state), today(state.time), self.ledger.stored)
        return replace(now, faults=tuple(filter(None, [from_the_future(*state.latest)])))

    def state_before_running(self) -> LedgerState | None:
        """On a server, while a look or a check holds the ledger's lock: the state when it took the lock."""
        return None

    def noise(self, mode: str) -> Noise | None:
        """The noise of a look in that mode. Raises `InputError` for settings that the plan forbids."""
        return noise_of(self.plan, mode, self.noise_scale, self.threshold)

    def overview(self) -> Overview:
        """The study as it stands now."""
        with self.ledger.peek() as state:
            return self._overview_of(state)

    def _overview_of(self, state: LedgerState) -> Overview:
        plan = self.in_force(state)
        waiting = tuple(
            Waiting(
                each.entry,
                each.result.request.model.version,
                (*approvals.subject_of(state, each.result),),
                each.hash,
            )
            for each in state.held.values()
        )
        return Overview(
            plan, looks_left(state, plan), dict(state.used_by), waiting, AgentOverview.of(state, plan)
        )

    def require_calendar(self, state: LedgerState) -> None:
        """A limit for each year or month means nothing while the clock and the ledger disagree."""
        plan = self.in_force(state)
        if (plan.checks_a_year or plan.update_frequency) and (why := from_the_future(*state.latest)):
            raise LedgerError(
                f"The plan limits updates by the calendar, and {why}. Set the clock right. Nothing can be "
                "checked or released before that entry's day."
            )

    def handle(
        self,
        job: Job,
        mode: Mode,
        noise: Noise | None,
        submission: Submission,
        caller: Caller = ANYONE,
        end_checks: Collection[int] = (),
    ) -> Recorded:
        """Take a look, a preflight or a formal check from the request to its entry.

        Gives a `Refusal`, a `Preflight` or a `Result`. Bad input raises before anything is written.
        """
        if submission.model_meta is None:
            raise InputError(NO_METADATA)
        model, request_id = read_model_meta(submission.model_meta), checked_id(submission.request_id)
        held, by = model_of(submission, model), None if submission.by is None else checked_name(submission.by)
        request = Request(
            job=job.name,
            mode=mode,
            plan=self.plan.digest,
            model=model,
            date=today(),
            caller=caller.name,
            request_id=request_id,
            quota=caller.quota,
            noise=noise,
            model_sha256=held.digest if held else None,
            by=by,
            ask=question_of(submission.ask),
            continues=submission.continued is not None,
        )
        with (
            self._alone(),
            closing(SubmissionReader(self.rules, self._sets, job, submission, held, model)) as submitted,
        ):
            return self._steps(job, request, submission, submitted, end_checks)

    @unlocking
    def _steps(
        self,
        job: Job,
        request: Request,
        submission: Submission,
        submitted: SubmissionReader,
        end_checks: Collection[int],
    ) -> Recorded:
        """Files are read, scored and graded without the lock. After each such wait, these begin again."""
        plan, ledger, evidence = self.plan, self.ledger, submitted.evidence
        with ExitStack() as locked:
            # 1. Try the input first where it matters: bad input must not start a ledger, and a
            #    supervisor's refits must not keep others from one.
            if submission.supervision or not ledger.exists():
                with ledger.peek() as state:
                    tried = self._admit(state, request, submitted)
                if submission.supervision and isinstance(tried, _Admitted) and not tried.screened.failures:
                    submitted.refit(submission.supervision, tried.trial)

            # 2. Keep other writers out, so that the budget which is read is the one that is spent.
            state = locked.enter_context(ledger.hold(plan))
            locked.enter_context(self.under_the_lock(request, state))
            ledger.mend()
            request = replace(request, date=today(state.time))
            if job.releases:
                self.require_calendar(state)

            # 3. Answer a retry, or refuse. Both are free, and neither measures anything.
            admitted = self._admit(state, request, submitted)
            if not isinstance(admitted, _Admitted):
                return ledger.record(admitted) if isinstance(admitted, Refusal) else admitted
            inputs, screened, key = admitted.inputs, admitted.screened, ledger.noise_key(state)
            validation = self._loader.validation(evidence, inputs)
            if submitted.supervised and not (inputs.refit or screened.failures):
                raise InputError("The ledger changed while this check was being prepared. Run it again.")
            if job.releases and not (admitted.resumed or request.continues or screened.failures):
                endings.require_named("A new check", endings.ended_by_new_check(state, plan), end_checks)

            # 4. Pin what is used for the first time, so that it cannot change between answers. A new
            #    set may so inherit an old one's spending, and have nothing left. A retry pins nothing:
            #    its parts were pinned when it began, and a newer table may have replaced theirs since.
            if job.releases and not admitted.resumed:
                self._require_sound_comparators(state, inputs, evidence)
            parts = self._unseen_patients(state, job), *inputs.parts, inputs.secondary
            for part in filter(None, () if admitted.resumed else parts):
                if pin := self._pin_of(state, part, evidence):
                    ledger.append(pin, evidence)
                    read = inputs if state.batches else None  # it may have closed just some of them
                    if pin.inherits_from and (why := refusals(state, plan, request, read)):
                        return ledger.record(decisions.refuse(state, plan, request, read, why))
            self._sets.save_notes()
            if not job.measures:
                return ledger.record(decisions.preflight(state, plan, request, inputs, screened), evidence)

            # 5. Pay, and then run a model on the real rows. Otherwise it could tell of those rows for
            #    nothing, by how long it takes, and a kill would undo the cost. Outputs are graded here too.
            if submitted.runs and not (admitted.resumed or screened.failures):
                self._sets.require_unchanged(state, inputs.sets)
                # A twin of this request may have used up the payment while the ledger was unlocked.
                submitted.paid = submitted.paid and request.run_key in state.running
                if not submitted.paid and (run := decisions.run(state, request, inputs)):
                    ledger.append(run)
                    submitted.paid = True
                admitted = self._scored(state, request, submitted, admitted)
                inputs, screened = admitted.inputs, admitted.screened
            trial = admitted.trial
            if job.releases and not (admitted.resumed or screened.failures):
                # A correction must not buy a release, so the check is also worked out without it.
                inputs = submitted.with_uncorrected(state, inputs)
                trial = self._loader.trial(evidence, inputs) if inputs.uncorrected else trial

            # 6. Pay before any label is read. From here on it stays paid, whatever fails.
            reservation = admitted.resumed or decisions.reserve(state, plan, request, inputs, screened)
            if not admitted.resumed:
                ledger.append(reservation, evidence)

            # 7. Read the labels: measure every criterion, with no early exit.
            observed = observe(state, self.rules, reservation, trial, validation)

            # 8. Decide what is told, price it, and record it before it leaves.
            first = reservation.request
            retry = None if (request.key, request.by) == (first.key, first.by) else request
            return ledger.record(decisions.conclude(state, self.rules, reservation, observed, key, retry))

    def under_the_lock(self, request: Request, state: LedgerState) -> AbstractContextManager[object]:
        """Surrounds all that is done for a request while the ledger is held. A server pads the time here."""
        return nullcontext()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._busy:
            try:
                yield
            except InputError:
                self._sets.forget_tables()
                raise

    def _admit(
        self, state: LedgerState, request: Request, submitted: SubmissionReader
    ) -> Recorded | Refusal | _Admitted:
        """The recorded answer, a refusal, or all that is needed to go ahead. Nothing is measured here."""
        submitted.begin(state, request)
        resumed = earlier_attempt(state, self.ledger, request, submitted)
        if isinstance(resumed, Recorded):
            return resumed
        if resumed:
            submitted.resume(resumed.inputs)
        # More and more is read, so that a refusal comes before the tables that it makes pointless.
        for read in (None, submitted.sets, submitted.comparators, submitted.everything):
            inputs = read(state) if read else None
            if why := refusals(state, self.plan, request, inputs, resumed):
                if inputs and not inputs.candidate:  # the custodian's fault: see a mended file next time
                    self._sets = self._fresh_sets()
                resumes = resumed.look if resumed else None
                return decisions.refuse(state, self.in_force(state), request, inputs, why, resumes)
        assert inputs is not None
        # The trial is built from evidence, so what is measured is exactly what a replay will see.
        trial = self._loader.trial(submitted.evidence, resumed.inputs if resumed else inputs)
        if resumed:
            return _Admitted(resumed.inputs, trial, resumed.screened, resumed)
        return _Admitted(inputs, trial, screening.screened(self.rules, request, inputs, trial), None)

    def _scored(
        self, state: LedgerState, request: Request, submitted: SubmissionReader, waiting: _Admitted
    ) -> _Admitted:
        def admitted(inputs: Inputs) -> _Admitted:
            trial = self._loader.trial(submitted.evidence, inputs)
            return _Admitted(inputs, trial, screening.screened(self.rules, request, inputs, trial), None)

        try:
            if submitted.paid:
                return admitted(submitted.scored(state, waiting.inputs))
        except (FileChanged, Interrupted):
            raise
        except InputError:  # a validator of one's own cannot judge these scores
            pass
        assert waiting.inputs.candidate is not None
        return admitted(
            replace(waiting.inputs, candidate=replace(waiting.inputs.candidate, unscored="failed"))
        )

    @custodians_fault()
    def _unseen_patients(self, state: LedgerState, job: Job) -> Inputs | None:
        """The locked set with its patient ids, if those have yet to be pinned. Otherwise None.

        A revision may add `cluster_by` after the locked set has answered looks. Its patients must then be
        recorded before a sealed set is read, or a patient who is in both sets would go unnoticed.
        """
        plan, pins = self.plan, state.pins.get(self.plan.locked_test_set.sha256)
        if not (job.set_name(plan) == "release set" and plan.cluster_by and pins):
            return None
        if plan.cluster_by.casefold() in pins.keys:
            return None
        ref = self._sets.loaded(state, "locked set", Needs(keys=(plan.cluster_by,))).ref
        if why := tuple(set_refusals(state, ref, plan.locked_test_set.sha256, "locked set")):
            raise InputError(" ".join(map(str, why)))
        return Inputs(ref)

    def _pin_of(self, state: LedgerState, inputs: Inputs, evidence: Evidence) -> Pin | None:
        return first_pin(self._sets, state, self._loader, inputs, evidence)

    @custodians_fault()
    def _require_sound_comparators(self, state: LedgerState, inputs: Inputs, evidence: Evidence) -> None:
        """Stop a formal check against scores that run the wrong way, since any candidate would pass it.

        This reads labels, so a look must never call it: the error would tell an agent about them for free.
        """
        accepted = changes.doubted_outcomes(state, inputs)  # a check on those waits for a person instead
        for part in (part for part in inputs.parts if part.test_set.labels not in accepted):
            cohort = self._loader.cohort(evidence, part.test_set)
            roles: dict[str, str] = {}  # they are often one model, whose scores are then ranked once
            for role in ("previous", "anchor", "best"):
                if given := getattr(part, role):
                    roles.setdefault(given.scores, role)
            for digest, role in roles.items():
                scores = scores_on(evidence, cohort, digest)
                require_not_backwards(cohort, scores, f"the {role} model")

    def holds_model(self, state: LedgerState, release: int) -> bool:
        """Whether the guard can score new rows with that release itself."""
        return self._sets.model_of(state, release) is not None

    def _require_in_force(self, state: LedgerState) -> None:
        if self.in_force(state) is not self.plan:
            remedy = "Use that, or `medagentrx plan adopt`."
            if state.proposal and state.proposal.revision.plan_digest == self.plan.digest:
                remedy = f"Revision {self.plan.revision} must first be signed, or declined and undone."
            raise InputError(f"PLAN-001: the ledger runs under another plan. {remedy}")

    @unlocking
    def pin(self, name: SetName = "locked set", query: str | None = None) -> None:
        """Read a set and its comparators now, and pin them, so that a fault shows before any agent asks.

        `query` is the text of the database query that gave the set.
        """
        needs = (self.rules.check if name == "release set" else self.rules.look).needs
        required = bool(self.plan.model and self.plan.model.required)

        def baseline(state: LedgerState) -> Inputs:
            self._require_in_force(state)
            loaded = self._sets.loaded(state, name, self._sets.with_inputs(state, needs, required))
            why = tuple(set_refusals(state, loaded.ref, self.plan.sets[name], name))
            why = why or tuple(comparator_refusals(state, self.plan, self._sets.baseline(state, loaded)))
            if why:
                raise InputError(" ".join(map(str, why)))
            return self._sets.baseline(state, loaded)

        with self._busy:
            with self.ledger.peek() as state:
                baseline(state)
            with self.ledger.hold(self.plan) as state:
                inputs = baseline(state)
                self._loader.cohort(self._sets.evidence, inputs.test_set)
                if pin := self._pin_of(state, inputs, self._sets.evidence):
                    self.ledger.append(replace(pin, query=query), self._sets.evidence)

    def unchanged_model(self) -> Trial:
        """The previous model as a candidate on the locked set, with every table of a look read and kept."""
        needs, required = self.rules.look.needs, bool(self.plan.model and self.plan.model.required)
        with self.ledger.peek() as state:
            loaded = self._sets.loaded(state, "locked set", self._sets.with_inputs(state, needs, required))
            loaded.aligner.ids  # noqa: B018  (no look may be timed while they are unpacked)
            if needs.secondary_holdout:
                self._sets.secondary(state, loaded, False)
            inputs = self._sets.compared(state, [loaded], False)
        return self._loader.trial(self._sets.evidence, replace(inputs, candidate=inputs.previous))

    @contextmanager
    def held(self) -> Iterator[LedgerState]:
        """The state of a ledger that must exist, with other writers kept out and any crash recorded."""
        if not self.ledger.exists():
            raise LedgerError(f"There is no ledger at {self.ledger.path}. Name the one that the plan is for.")
        with self._busy, self.ledger.hold(self.plan) as state:
            self.ledger.mend()
            yield state

    @contextmanager
    def under_its_plan(self, *, writes: bool) -> Iterator[tuple[Store, LedgerState]]:
        """For an act on the records: the state, held, and its own store, since a table may be refused."""
        with self._busy:
            with self.ledger.peek() as state:
                self._require_in_force(state)
                if not writes:
                    yield self._fresh_sets(), state
                    return
            with self.ledger.hold(self.plan) as state:
                self.ledger.mend()
                self._require_in_force(state)
                yield self._fresh_sets(), state
