"""A copy of what agents may know of a study, which can be read without the ledger's lock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from medagentrx.plan.model import Plan
from medagentrx.protocol import baselines, budget, declared_change, rows
from medagentrx.protocol.agents import Heard, Nominee
from medagentrx.protocol.state import LedgerState


@dataclass(frozen=True)
class AgentOverview:
    """The mappings are by caller."""

    heard: Mapping[str | None, tuple[Heard, ...]]
    nominees: Mapping[str | None, tuple[Nominee, ...]]
    in_service: int
    parts: tuple[str, ...]
    """Those that a look reads."""
    preflights_left: int
    baseline_rows_left: int
    why_no_baseline: str | None
    family: str | None
    """That of the model in service, with its inputs."""

    @classmethod
    def of(cls, state: LedgerState, plan: Plan) -> Self:
        """A copy, since a look that is being padded must not show in it."""
        agents = state.agents
        nominators = {each.caller for each in agents.nominations.values()}
        return cls(
            {caller: tuple(heard) for caller, heard in agents.heard.items()},
            {who: tuple(e for e in agents.nominees if agents.of(e).caller == who) for who in nominators},
            state.in_service,
            rows.for_looks(state, plan),
            budget.preflights_left(state, plan),
            baselines.rows_left(state, plan),
            baselines.why_not_now(state, plan),
            declared_change.in_service(state),
        )
