"""How a look was answered, in plain words."""

from collections.abc import Iterator

from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.explanation import terms
from medagentrx.explanation.figures import metric_name
from medagentrx.protocol.records import Result

SOURCES = {
    "holdout": "blurred",
    "validation": "from own data",
    "exact": "exact",
}


def how_answered(look: Result) -> Iterator[str]:
    """Where the answer came from, why it differs from the truth if it does, and what it gave away."""
    yield terms.LOOK
    told, lead = look.told.allowed, look.observed.lead
    foretold = look.observed.foretold
    passed = not foretold.failed_checks if foretold else look.verdict == Verdict.ACCEPTED
    misled = told != (lead.passed if lead else passed)
    if foretold:
        yield (
            f"This one asked whether a formal check on {foretold.rows:,} rows would pass. The answer rests "
            "on the estimates, with an allowance for their error. The tests here show what the look's own "
            "rows can prove, which is less."
        )
    if lead:
        yield (
            f"This one asked whether the model beats the asker's best so far, by {metric_name(lead.metric)}. "
            "It did not ask whether the model meets the plan."
        )
    if look.answer.source == "holdout":
        yield "This answer came from the test patients, blurred on purpose so that it gives little away."
    elif look.answer.source == "validation":
        yield "This answer came from the asker's own data, since the test patients roughly agreed with those."
    else:
        yield "This answer was exact."
    if misled:
        cause = "The blur turned it" if look.answer.source == "holdout" else "It was not the true one"
        truth = "would have failed" if told else "would have passed"
        if foretold:
            truth = "was foretold to fail" if told else "was foretold to pass"
        if lead:
            truth = "was not ahead" if told else "was ahead"
        yield (
            f"{cause}: the asker was told {'yes' if told else 'no'}, though the model {truth}. "
            "That happens by design, and a formal check is never blurred."
        )
    yield f"It gave away {look.bits:.1f} bits. {terms.BITS} A toss-up costs one."
