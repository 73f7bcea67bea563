"""Why a check that passes after a decline must wait for a person."""

from collections.abc import Iterator

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.plan.methods import Rule
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.state import LedgerState

DECLINED = "LIFE-010"


def holds(state: LedgerState, inputs: Inputs) -> Iterator[Reason]:
    """A pass does not answer a person's objection, so only a person can set it aside."""
    if not Rule.DECLINE_STANDS.applies(state.method):
        return
    if own := state.declines_of(inputs):
        yield Reason(
            DECLINED,
            f"This very model was turned down. {' '.join(map(str, own))} Only with the approval of "
            f"{' and '.join(state.decliners_of(inputs))} can it be released.",
        )
        return
    # Saved anew, or with one weight moved, a declined model has other scores and passes just as well.
    released = state.updates[-1].entry if state.updates else 0
    if since := [each for each in state.declines if each.record.check and each.entry > released]:
        yield Reason(
            DECLINED,
            f"Another model passed these tests too, and was turned down. {since[-1]} Confirm that this one "
            "does not have its fault.",
        )
