"""All that can fail a request that was admitted, before any label is read."""

from dataclasses import replace
from typing import Any, cast

from medagentrx.criteria.label_free.screen import LabelFreeResult, manifest_failures, screen
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator
from medagentrx.criteria.suite import Rules, Suite
from medagentrx.legacy import manifests
from medagentrx.outcomes.trial import Screening, Trial
from medagentrx.plan.methods import Rule
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.records import Request

# Fixed words: anything more that a model could shape on real rows would carry their values to the agent.
UNSTEADY = Reason(
    "MODEL-002",
    "A patient's score changed when it was worked out again, among other rows. Make the model use nothing "
    "random, and nothing of the other rows, such as their mean or their ranks.",
)
_FAILED = Reason(
    "MODEL-001",
    "The model ran on made-up rows, but gave no usable scores for the real ones within its limits. Try it on "
    "many rows, with missing values, rare levels and extreme numbers.",
)
_OF_REAL_ROWS = {"failed": (_FAILED,), "unsteady": (UNSTEADY,)}


class _NoScores(Exception):
    """A validator asked for the scores of a model that has none."""


class _Unscored(Screening):
    """The trial of such a model holds the previous one's scores, by which it must not be judged."""

    def __getattribute__(self, name: str) -> Any:
        if name == "candidate":
            raise _NoScores
        return super().__getattribute__(name)


class _Deferred:
    """A validator that finds nothing, instead of failing, where it needs scores that are not there."""

    def __init__(self, validator: LabelFreeValidator) -> None:
        self.name, self.fail_at, self._validator = validator.name, validator.fail_at, validator

    def inspect(self, screening: Screening) -> Finding:
        try:
            return self._validator.inspect(_Unscored(screening.rows, screening.candidate, screening.training))
        except _NoScores:
            return Finding(Severity.INFO, "It reads scores, and the model has given none.", "Nothing to do.")


def screened(rules: Rules, request: Request, inputs: Inputs, trial: Trial) -> LabelFreeResult:
    """The label-free checks, and what became of a model on the real rows."""
    suite, unscored = job_of(request).suite(rules), (inputs.candidate and inputs.candidate.unscored) or ""
    if unscored:
        deferred = (cast(LabelFreeValidator, _Deferred(each)) for each in suite.label_free)
        suite = Suite(suite.plan, suite.criteria, tuple(deferred))
    by_meaning = Rule.MANIFEST_READ_BY_MEANING.applies(suite.plan.method)
    of_manifest = manifest_failures if by_meaning else manifests.failures
    found = screen(suite, Screening.of(trial), request.model, of_manifest)
    return replace(found, failures=(*found.failures, *_OF_REAL_ROWS.get(unscored, ())))
