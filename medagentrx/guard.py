"""A look: an agent asks whether a candidate is good enough, and hears one counted, recorded answer."""

from dataclasses import replace
from typing import Any, cast

from medagentrx.audit.findings import Findings
from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.criteria.measurement import Finding
from medagentrx.errors import InputError
from medagentrx.evidence.model_meta import MetaSource
from medagentrx.plan.model import Modification
from medagentrx.protocol.answers.thresholdout import Mode
from medagentrx.protocol.budget import looks_left
from medagentrx.protocol.jobs import LOOK, PREFLIGHT, Job
from medagentrx.protocol.records import Decision, Preflight, Refusal, Result
from medagentrx.protocol.settings import noise_of
from medagentrx.store import names
from medagentrx.store.ledger import PathLike, Recorded
from medagentrx.store.sets import Sources
from medagentrx.study.handling import Handler
from medagentrx.study.submission import Submission, Validation
from medagentrx.tables.reader import Source

__all__ = ["Decision", "Guard", "Modification", "Validation", "Verdict"]


def decision_of(recorded: Recorded) -> Decision:
    """What an entry told its caller, with the receipt for it."""
    assert isinstance(recorded.record, Refusal | Preflight | Result)
    return replace(recorded.record.told, receipt=recorded.receipt)


class Guard:
    """Holds a locked test set under an approved plan, and answers submissions within its budget.

    Paths default to the files that `medagentrx init` writes beside the plan. Without `test_set`, a
    `previous` that holds labels is also the locked table. Tables are read at the first submission and
    kept. `seed` derives the noise key of a new ledger, for tests and demos: whoever knows it can take
    the noise away.

    In one process with the agent this guards against accidents only. `medagentrx serve` is the boundary.
    """

    def __init__(
        self,
        plan: PathLike = names.PLAN,
        ledger: PathLike | None = None,
        mode: str = "thresholdout",
        previous: Source | None = None,
        *,
        test_set: Source | None = None,
        anchor: Source | None = None,
        secondary_holdout: Source | None = None,
        seed: int | None = None,
        noise_scale: float | None = None,
        threshold: float | None = None,
        signing_key: PathLike | None = None,
    ) -> None:
        sources = Sources(previous, test_set, anchor, secondary_holdout=secondary_holdout)
        self._study = Handler.at(plan, ledger, sources, signing_key, seed)
        self._noise = noise_of(self._study.plan, mode, noise_scale, threshold)
        self._mode = cast(Mode, mode)

    def allowed_modifications(self) -> list[Modification]:
        """The kinds of change that the plan lets an agent make without a supervisor."""
        return [modification for modification in self._study.plan.modifications if modification.automatic]

    def looks_remaining(self) -> int:
        """How many more looks the budget allows. Asking spends none."""
        with self._study.ledger.peek() as state:
            return looks_left(state, self._study.in_force(state))

    @property
    def findings(self) -> Findings:
        """What the validators found. That depends on test labels, so only a guard in exact mode has it."""
        if self._mode != "exact":
            raise InputError("Findings depend on test labels. They are for supervisors and auditors.")
        return Findings(self._study.ledger.path)

    def submit(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        validation: Validation | None = None,
        request_id: str | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
        ask: str = "passes",
    ) -> Decision:
        """Spend a look. A refusal and bad input cost none, and nor does a repeat of a `request_id`.

        Give `candidate`, a table of scores, or `model`: a path, or a fitted scikit-learn estimator.
        `known_answers` is a table of a few of your own rows, with the scores that the model gives you.
        With `ask="better"` the answer is whether it beats your best so far, not whether it meets the plan.
        """
        return self._ask(
            LOOK,
            Submission(
                candidate,
                model_meta,
                manifest,
                validation,
                request_id,
                model=model,
                known_answers=known_answers,
                ask=ask,
            ),
        )

    def preflight(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        validation: Validation | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
    ) -> Decision:
        """Run the label-free checks and spend no look. It is recorded, and the plan limits how often."""
        return self._ask(
            PREFLIGHT,
            Submission(candidate, model_meta, manifest, validation, model=model, known_answers=known_answers),
        )

    def report(self, finding: Finding, model_meta: MetaSource) -> str:
        """Record a finding from the agent's side, such as the critic's, for free. Returns the receipt."""
        return self._study.report(finding, model_meta).receipt

    def _ask(self, job: Job, submission: Submission) -> Decision:
        return decision_of(
            self._study.handle(job, self._mode, self._noise, replace(submission, in_process=True))
        )
