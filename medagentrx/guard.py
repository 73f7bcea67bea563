"""A look: an agent asks whether a candidate is good enough, and hears one counted, recorded answer."""

from dataclasses import dataclass, field, replace
from typing import cast

from medagentrx.audit.findings import Findings
from medagentrx.books.records import Job, Mode, Preflight, Refusal, Result
from medagentrx.books.settings import noise_of
from medagentrx.checks.verdict import Verdict
from medagentrx.criteria.measurement import Finding
from medagentrx.custody import names
from medagentrx.custody.desk import Desk
from medagentrx.custody.holdings import Sources
from medagentrx.custody.ledger import PathLike, Recorded
from medagentrx.custody.submission import Submission, Validation
from medagentrx.errors import InputError
from medagentrx.inputs.model_meta import MetaSource
from medagentrx.inputs.reader import Source
from medagentrx.plan.model import Modification

__all__ = ["Decision", "Guard", "Modification", "Validation", "Verdict"]


@dataclass(frozen=True)
class Decision:
    """All that the caller learns. `verdict` is None wherever it would give away more than the one bit."""

    allowed: bool
    reason: str
    looks_remaining: int
    looks_used: int
    failed_checks: tuple[str, ...]
    verdict: Verdict | None
    receipt: str = field(compare=False, repr=False)
    """Keep it: with it, anyone can later tell whether the ledger still holds this answer."""

    def __bool__(self) -> bool:
        """So that `if guard.submit(...)` cannot mistake a no for a yes."""
        return self.allowed


def decision_of(recorded: Recorded) -> Decision:
    assert isinstance(recorded.record, Refusal | Preflight | Result)
    return Decision(**vars(recorded.record.told), receipt=recorded.receipt)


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
        self._desk = Desk.at(plan, ledger, sources, signing_key, seed)
        self._noise = noise_of(self._desk.plan, mode, noise_scale, threshold)
        self._mode = cast(Mode, mode)

    def allowed_modifications(self) -> list[Modification]:
        return [modification for modification in self._desk.plan.modifications if modification.automatic]

    def looks_remaining(self) -> int:
        return self._desk.status().looks_remaining

    @property
    def findings(self) -> Findings:
        """What the validators found. That depends on test labels, so only a guard in exact mode has it."""
        if self._mode != "exact":
            raise InputError("Findings depend on test labels. They are for supervisors and auditors.")
        return Findings(self._desk.ledger.path)

    def submit(
        self,
        candidate: Source,
        model_meta: MetaSource,
        manifest: Source | None = None,
        validation: Validation | None = None,
        request_id: str | None = None,
    ) -> Decision:
        """Spend a look. A refusal and bad input cost none, and nor does a repeat of a `request_id`."""
        return self._ask("look", Submission(candidate, model_meta, manifest, validation, request_id))

    def preflight(
        self,
        candidate: Source,
        model_meta: MetaSource,
        manifest: Source | None = None,
        validation: Validation | None = None,
    ) -> Decision:
        """Run the label-free checks and spend no look. It is recorded, and the plan limits how often."""
        return self._ask("preflight", Submission(candidate, model_meta, manifest, validation))

    def report(self, finding: Finding, model_meta: MetaSource) -> str:
        """Record a finding from the agent's side, such as the critic's, for free. Returns the receipt."""
        return self._desk.report(finding, model_meta).receipt

    def _ask(self, job: Job, submission: Submission) -> Decision:
        return decision_of(
            self._desk.handle(job, self._mode, self._noise, replace(submission, in_process=True))
        )
