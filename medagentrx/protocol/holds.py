"""What became of each formal check that passed and was held for a person."""

from dataclasses import dataclass, field
from typing import Any, Literal

from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption


@dataclass(frozen=True)
class Approved:
    """One person's approval."""

    entry: int
    recorded_at: str
    by: str
    reason: str
    signed: bool
    """Whether with a key of their own. If not, the name is as it was typed."""


@dataclass(frozen=True)
class Hold:
    """A held check, as far as the ledger has been read."""

    entry: int
    adoption: Adoption = field(repr=False)
    """The plan under which it was checked."""
    last_entry: int
    """The last that concerns it: its own, an approval, or the one at which it lapsed."""
    approvals: tuple[Approved, ...] = ()
    state: Literal["waiting", "released", "lapsed"] = "waiting"
    lapsed_because: str | None = None

    @property
    def needed(self) -> int:
        """How many approvals release it."""
        return max(plan_of(self.adoption).approvals.release, 1)

    @property
    def entries(self) -> tuple[int, ...]:
        """The check's own entry, and that of each approval."""
        return self.entry, *(each.entry for each in self.approvals)

    def to_json(self) -> dict[str, Any]:
        """As a check's `result.json` holds it."""
        names = "entry", "needed", "last_entry", "approvals", "state", "lapsed_because"
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        if self.state == "released":
            return f"released by the approval in entry {self.last_entry}"
        if self.state == "lapsed":
            return f"lapsed at entry {self.last_entry}, when {self.lapsed_because}"
        return f"waiting, with {len(self.approvals)} of {self.needed} approvals"
