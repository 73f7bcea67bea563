"""The closed looks, as the dashboard keeps them. `protocol/disclosures.py` has the rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from medagentrx.protocol import disclosures
from medagentrx.protocol.state import LedgerState
from medagentrx.report.timeline import Moment


@dataclass(frozen=True)
class Closed:
    """The looks at rows that a formal check would read."""

    looks: Mapping[int, Moment]
    """By entry, as they were told."""
    sets: frozenset[str]
    """The fingerprints of what they read. An opening holds for these, and not for rows that come later."""

    @classmethod
    def among(cls, moments: Sequence[Moment], state: LedgerState) -> "Closed":
        """As things stand in `state`."""
        closed = disclosures.closed_looks(state)
        looks = {each.line.entry: each.as_told for each in moments if each.line.entry in closed}
        return cls(looks, disclosures.closed_sets(state))
