"""Where a request is handled, from refusal to result. A look and a formal check take the same steps."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from medagentrx.answers.thresholdout import Noise
from medagentrx.books import decisions
from medagentrx.books.accounts import Books
from medagentrx.books.admission import comparator_refusals, refusals, set_refusals
from medagentrx.books.codec import from_json
from medagentrx.books.observation import observe, suite_for
from medagentrx.books.pinning import pin_of
from medagentrx.books.plans import adopt, plan_of
from medagentrx.books.records import Job, Mode, Pin, Refusal, Request, Reservation
from medagentrx.books.status import Status, status_of
from medagentrx.checks.screen import Screened, screen
from medagentrx.criteria.measurement import Finding
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.criteria.trial import Screening, Trial
from medagentrx.custody import names
from medagentrx.custody.clock import today
from medagentrx.custody.holdings import Holdings, Role, Sources
from medagentrx.custody.ledger import Ledger, PathLike, Recorded
from medagentrx.custody.retries import checked_id, earlier_attempt
from medagentrx.custody.submission import Intake, Submission
from medagentrx.errors import InputError, LedgerError
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.loader import Loader
from medagentrx.inputs.model_meta import MetaSource, plain_json, read_model_meta
from medagentrx.inputs.references import Inputs
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Plan


@dataclass(frozen=True)
class Caller:
    """Who asks, as a server knows them, and how many evaluations they may have in all."""

    name: str | None = None
    quota: int | None = None


ANYONE = Caller()


@dataclass(frozen=True)
class _Admitted:
    inputs: Inputs
    trial: Trial
    screened: Screened
    resumed: Reservation | None


class Desk:
    """Writes nothing, and opens no table, until it is asked something. Safe to share between threads."""

    def __init__(self, plan: Plan, ledger: Ledger, sources: Sources) -> None:
        self.plan, self.rules, self.ledger = plan, Rules.of(plan), ledger
        self._sources = sources
        self._holdings = self._fresh_holdings()
        self._loader = Loader(plan)
        self._busy = threading.RLock()

    @classmethod
    def at(
        cls,
        plan: PathLike,
        ledger: PathLike | None,
        sources: Sources,
        signing_key: PathLike | None = None,
        seed: int | None = None,
    ) -> "Desk":
        """Paths that are left out are taken from the plan's folder, not from wherever the caller stands."""
        loaded, folder = load_plan(plan), Path(plan).absolute().parent
        opened = Ledger(folder / names.LEDGER if ledger is None else ledger, signing_key, seed)
        opened.refuse_twin(loaded, folder / names.LEDGER)
        return cls(loaded, opened, replace(sources, folder=folder))

    def _fresh_holdings(self) -> Holdings:
        return Holdings(self.rules, self._sources, self.ledger.stored)

    def in_force(self, books: Books) -> Plan:
        same = books.adoption is None or books.adoption.plan_digest == self.plan.digest
        return plan_of(books.adoption) if books.adoption and not same else self.plan

    def status(self) -> Status:
        with self.ledger.peek() as books:
            return status_of(books, self.in_force(books), today())

    def handle(
        self, job: Job, mode: Mode, noise: Noise | None, submission: Submission, caller: Caller = ANYONE
    ) -> Recorded:
        """Gives a `Refusal`, a `Preflight` or a `Result`. Bad input raises before anything is written."""
        model, request_id = read_model_meta(submission.model_meta), checked_id(submission.request_id)
        request = Request(
            job, mode, self.plan.digest, model, today(), caller.name, request_id, caller.quota, noise
        )
        with self._busy:
            intake = Intake(self.rules, self._holdings, request, submission)
            try:
                # Bad input must not start a ledger, and refits must not keep others from one.
                if submission.supervision or not self.ledger.exists():
                    with self.ledger.peek() as books:
                        ahead = self._admit(books, request, intake)
                    if (
                        submission.supervision
                        and isinstance(ahead, _Admitted)
                        and not ahead.screened.failures
                    ):
                        intake.refit(submission.supervision, ahead.trial)
                with self.ledger.hold(self.plan) as books:
                    return self._handle(books, request, intake)
            except InputError:
                self._holdings.forget_tables()
                raise

    def _admit(self, books: Books, request: Request, intake: Intake) -> Recorded | Refusal | _Admitted:
        """The recorded answer, a refusal, or all that is needed to go ahead. No label is read here."""
        intake.begin(books)
        resumed = earlier_attempt(books, self.ledger, request, intake)
        if isinstance(resumed, Recorded):
            return resumed
        for inputs in intake.stages(books):
            if why := refusals(books, self.plan, request, inputs, resumed):
                if inputs and not inputs.candidate:  # the custodian's fault: see a mended file next time
                    self._holdings = self._fresh_holdings()
                return decisions.refuse(
                    books, self.in_force(books), request, inputs, why, resumed.look if resumed else None
                )
        assert inputs is not None
        if resumed:
            return _Admitted(
                resumed.inputs, self._loader.trial(intake.evidence, resumed.inputs), resumed.screened, resumed
            )
        trial = self._loader.trial(intake.evidence, inputs)
        screened = screen(suite_for(self.rules, request), Screening.of(trial), request.model)
        return _Admitted(inputs, trial, screened, None)

    def _handle(self, books: Books, request: Request, intake: Intake) -> Recorded:
        ledger, evidence = self.ledger, intake.evidence

        # 1. Answer a repeat, or refuse. Both are free.
        ledger.mend()
        admitted = self._admit(books, request, intake)
        if not isinstance(admitted, _Admitted):
            return ledger.record(admitted) if isinstance(admitted, Refusal) else admitted
        inputs, screened, key = admitted.inputs, admitted.screened, ledger.noise_key(books)
        validation = self._loader.validation(evidence, inputs)
        if intake.supervised and not (inputs.refit or screened.failures):
            raise InputError("The ledger changed while this check was being prepared. Run it again.")

        # 2. Pin whatever is used for the first time.
        for part in filter(None, (self._unseen_patients(books, request), inputs, inputs.secondary)):
            if pin := self._pin_of(books, part, evidence):
                ledger.append(pin, evidence)
                if pin.kin:  # it has just inherited what another set spent
                    return self._handle(books, request, intake)
        if request.job == "preflight":
            return ledger.record(decisions.preflight(books, self.plan, request, inputs, screened), evidence)

        # 3. Spend the look. From here on it stays spent, whatever fails.
        reservation = admitted.resumed or decisions.reserve(books, self.plan, request, inputs, screened)
        if not admitted.resumed:
            ledger.append(reservation, evidence)

        # 4. Read the labels, and record the result before it leaves.
        observed = observe(books, self.rules, reservation, admitted.trial, validation)
        retry = None if request.key == reservation.request.key else request
        return ledger.record(decisions.conclude(books, self.rules, reservation, observed, key, retry))

    def _unseen_patients(self, books: Books, request: Request) -> Inputs | None:
        """The locked set, if it answered before the plan named its patients. A sealed set must lack them."""
        plan, pins = self.plan, books.pins.get(self.plan.locked_test_set.sha256)
        if not (request.job == "check" and plan.release_test_set and plan.cluster_by and pins):
            return None
        if plan.cluster_by.casefold() in pins.keys:
            return None
        ref = self._holdings.held("locked set", Needs(keys=(plan.cluster_by,))).ref
        if why := tuple(set_refusals(books, ref, plan.locked_test_set.sha256, "locked set")):
            raise InputError(" ".join(map(str, why)))
        return Inputs(ref)

    def _pin_of(self, books: Books, inputs: Inputs, evidence: Evidence) -> Pin | None:
        return pin_of(books, self.plan, inputs, lambda ref: self._loader.cohort(evidence, ref))

    def pin(self, role: Role = "locked set") -> None:
        """Read a set and its comparators now, and pin them, so that a fault shows before any agent asks."""
        needs = (self.rules.check if role == "release set" else self.rules.look).needs
        planned = self.plan.checked_set if role == "release set" else self.plan.locked_test_set

        def baseline(books: Books) -> Inputs:
            if self.in_force(books) is not self.plan:
                raise InputError(
                    "PLAN-001: the ledger runs under another plan. Use that, or `medagentrx plan adopt`."
                )
            held = self._holdings.held(role, needs)
            why = tuple(set_refusals(books, held.ref, planned.sha256, role))
            why = why or tuple(comparator_refusals(books, self.plan, self._holdings.baseline(books, held)))
            if why:
                raise InputError(" ".join(map(str, why)))
            return self._holdings.baseline(books, held)

        with self._busy:
            with self.ledger.peek() as books:
                baseline(books)
            with self.ledger.hold(self.plan) as books:
                inputs = baseline(books)
                self._loader.cohort(self._holdings.evidence, inputs.test_set)
                if pin := self._pin_of(books, inputs, self._holdings.evidence):
                    self.ledger.append(pin, self._holdings.evidence)

    def adopt(self, caller: Caller = ANYONE) -> Recorded:
        """Put this desk's plan in force."""
        if not self.ledger.exists():
            raise LedgerError(f"There is no ledger at {self.ledger.path}. Name the one that the plan is for.")
        with self.ledger.hold(self.plan) as books:
            return self.ledger.record(adopt(books, self.plan, caller=caller.name))

    def report(self, finding: Finding, model_meta: MetaSource, caller: Caller = ANYONE) -> Recorded:
        if not isinstance(finding, Finding) or not finding.validator:
            raise InputError("`finding` must be a `medagentrx.criteria.Finding` that names its `validator`.")
        try:
            finding = from_json(Finding, plain_json(vars(finding), "The finding"))
        except ValueError as error:
            raise InputError(f"The finding's {error}.") from None
        record = decisions.report(read_model_meta(model_meta), finding, caller.name)
        with self.ledger.hold(self.plan):
            return self.ledger.record(record)
