"""A look: an agent asks whether a candidate is good enough, and hears one counted, recorded answer."""

from medagentrx.audit.findings import Findings
from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.errors import InputError
from medagentrx.plan.model import Modification
from medagentrx.protocol.agents import Nominee, PastAnswer
from medagentrx.protocol.records import Decision
from medagentrx.store import names
from medagentrx.store.ledger import PathLike
from medagentrx.store.sets import Sources
from medagentrx.study.acts.base import Act, Reply
from medagentrx.study.acts.nominations import Nominated
from medagentrx.study.acts.orientation import AgentStatus
from medagentrx.study.acts.rehearsals import BaselineScores, Rehearsal, RehearsedTest
from medagentrx.study.handling import ANYONE, Handler
from medagentrx.study.methods import AgentMethods
from medagentrx.study.submission import Validation
from medagentrx.tables.reader import Source

__all__ = [
    "AgentStatus",
    "BaselineScores",
    "Decision",
    "Guard",
    "Modification",
    "Nominated",
    "Nominee",
    "PastAnswer",
    "Rehearsal",
    "RehearsedTest",
    "Validation",
    "Verdict",
]


class Guard(AgentMethods):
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
        self._study.noise_scale, self._study.threshold = noise_scale, threshold
        self._study.noise(mode)  # so that a setting which the plan forbids fails here, and not at a look
        self._mode = mode

    @property
    def findings(self) -> Findings:
        """What the validators found. That depends on test labels, so only a guard in exact mode has it."""
        if self._mode != "exact":
            raise InputError(
                "Findings depend on test labels. They are for supervisors, approvers and auditors."
            )
        return Findings(self._study.ledger.path)

    def status(self) -> AgentStatus:
        """Your looks and preflights left, your best so far, your own past answers and your nominees."""
        return self.own_status()

    def _send(self, request: Act[Reply]) -> Reply:
        return request.run(self._study, ANYONE)
