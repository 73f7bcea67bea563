"""All that can fail a request that was admitted, before any label is read."""

from dataclasses import replace

from medagentrx.accounting.jobs import job_of
from medagentrx.accounting.records import Request
from medagentrx.criteria.suite import Rules
from medagentrx.data.trial import Screening, Trial
from medagentrx.inputs.references import Inputs
from medagentrx.label_free.screen import LabelFreeResult, screen
from medagentrx.label_free.verdict import Reason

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


def screened(rules: Rules, request: Request, inputs: Inputs, trial: Trial) -> LabelFreeResult:
    """The label-free checks, and what became of a model on the real rows."""
    found = screen(job_of(request).suite(rules), Screening.of(trial), request.model)
    unscored = (inputs.candidate and inputs.candidate.unscored) or ""
    return replace(found, failures=(*found.failures, *_OF_REAL_ROWS.get(unscored, ())))
