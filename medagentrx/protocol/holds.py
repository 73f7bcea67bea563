"""What became of each formal check that passed and was held for a person."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from medagentrx.protocol.assertions import is_assertion
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Decline


@dataclass(frozen=True)
class Approved:
    """One person's approval."""

    entry: int
    recorded_at: str
    by: str
    reason: str
    signed: bool
    """Whether with a key of their own. If not, the name is as it was typed."""


def scores_by_part(inputs: Inputs) -> dict[str, str]:
    """The digests by which a candidate is known. Two models can earn the same grades, so outputs go first."""
    given = ((part.test_set.labels, part.candidate) for part in inputs.parts)
    return {**inputs.elsewhere, **{labels: each.outputs or each.scores for labels, each in given if each}}


@dataclass(frozen=True)
class Declined:
    """A decline, with its place in the ledger."""

    entry: int
    recorded_at: str
    record: Decline

    @property
    def what(self) -> str:
        """The model or the plan."""
        record = self.record
        return (
            f"version {record.model_version}" if record.check else f"revision {record.revision} of the plan"
        )

    @property
    def how(self) -> str:
        """What vouches for the name."""
        if is_assertion(self.record.signature):
            return "with their passkey"
        return "with their own key" if self.record.signature else "by name alone, with no key"

    def is_of(self, inputs: Inputs, replaced: Mapping[str, str]) -> bool:
        """Whether that candidate has the declined model's bytes, or its very scores on some part.

        `replaced` gives the digest that outputs have had since an erasure.
        """
        model = self.record.model_sha256
        if model and inputs.candidate and inputs.candidate.model == model:
            return True
        ours, theirs = (
            {(part, replaced.get(digest, digest)) for part, digest in each.items()}
            for each in (self.record.scores, scores_by_part(inputs))
        )
        return bool(ours & theirs)

    def to_json(self) -> dict[str, Any]:
        """As a check's `report.json` holds it."""
        names = "by", "reason", "date", "check", "revision", "model_version", "model_sha256"
        said = {name: getattr(self.record, name) for name in names}
        return {"entry": self.entry, **said, "signed": bool(self.record.signature)}

    def __str__(self) -> str:
        record = self.record
        return f'{record.by} declined {self.what} on {record.date}, in entry {self.entry}: "{record.reason}"'


@dataclass(frozen=True)
class Hold:
    """A held check, as far as the ledger has been read."""

    entry: int
    adoption: Adoption = field(repr=False)
    """The plan under which it was checked."""
    last_entry: int
    """The last that concerns it: its own, an approval, or the one at which it ended."""
    approvals: tuple[Approved, ...] = ()
    state: Literal["waiting", "released", "lapsed", "declined"] = "waiting"
    lapsed_because: str | None = None
    decliners: tuple[str, ...] = ()
    """Those who had declined this very model before. Each of them must approve it."""
    decline: Declined | None = None
    """The one that ended it."""

    @property
    def needed(self) -> int:
        """How many approvals release it."""
        return max(plan_of(self.adoption).approvals.release, len(self.decliners), 1)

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
        if self.decline:
            return f"declined by {self.decline.record.by}, in entry {self.last_entry}"
        if self.state == "lapsed":
            return f"lapsed at entry {self.last_entry}, when {self.lapsed_because}"
        return f"waiting, with {len(self.approvals)} of {self.needed} approvals"
