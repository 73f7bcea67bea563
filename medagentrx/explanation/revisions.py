"""Each revision that loosened the plan: the differences, who made it, and why."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from medagentrx.explanation.figures import listed
from medagentrx.plan.loosening import loosenings
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption


@dataclass(frozen=True)
class Loosened:
    """One revision. Each of `changes` reads "`key` was X, and is now Y"."""

    revision: int
    changes: tuple[str, ...]
    easier_to_pass: bool
    by: str | None
    reason: str | None
    approved_by: tuple[str, ...]

    @property
    def title(self) -> str:
        """What happened."""
        how = "may have made the plan easier to pass" if self.easier_to_pass else "loosened the plan"
        return f"Revision {self.revision} {how}"

    @property
    def account(self) -> str:
        """Who made it and why, or that the ledger does not say."""
        who = f"Made by {self.by}" if self.by else "No name was given"
        signed = f"signed by {listed(self.approved_by)}" if self.approved_by else "no one else signed it"
        why = f'The reason given: "{self.reason}"' if self.reason else "No reason was given."
        return f"{who}, and {signed}. {why}"

    def __str__(self) -> str:
        return f"{self.title}: {'; '.join(self.changes)}. {self.account}"


@lru_cache(maxsize=16)
def loosened_by(adoptions: tuple[Adoption, ...]) -> tuple[Loosened, ...]:
    """Of a ledger's plans in order, those that were looser than the one before."""
    return tuple(filter(None, (_between(old, new) for old, new in pairwise(adoptions))))


@lru_cache(maxsize=256)
def _between(old: Adoption, new: Adoption) -> Loosened | None:
    if not (found := loosenings(plan_of(old, new.method), plan_of(new, new.method))):
        return None
    easier, approvers = any(each.acceptance for each in found), tuple(each.by for each in new.approvals)
    approvers += ("the recovery key",) * bool(new.recovery_signature)
    return Loosened(new.revision, tuple(map(str, found)), easier, new.by or new.caller, new.reason, approvers)
