"""The plan in force, and the rule for replacing it."""

from functools import lru_cache

from medagentrx.errors import PlanError
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import METHOD, Plan
from medagentrx.protocol.records import Adoption
from medagentrx.protocol.state import LedgerState


def plan_of(adoption: Adoption, method: int = METHOD) -> Plan:
    """The plan that an entry put in force, as that method reads it."""
    return _parsed(adoption.plan_text, adoption.revision, method)


@lru_cache(maxsize=16)
def _parsed(text: str, revision: int, method: int) -> Plan:
    return parse_plan(text.encode(), f"The ledger's plan (revision {revision})", method)


def adopt(
    state: LedgerState, plan: Plan, noise_commitment: str | None = None, caller: str | None = None
) -> Adoption:
    """Budgets belong to sets and updates to the ledger, so a new revision starts none of them afresh."""
    if (old := state.adoption) is not None:
        if plan.id != old.plan_id:
            raise plan.document.complain(
                ("plan", "id"), f"must stay `{old.plan_id}`, the id of this ledger's plan."
            )
        if plan.digest == old.plan_digest:
            raise PlanError(f"{plan.document.name} is the plan in force already. There is nothing to adopt.")
        before, after = plan_of(old).outcome, plan.outcome
        if state.method > 1 and (before.name != after.name or (before.settled and before != after)):
            raise plan.document.complain(
                ("outcome",) if before.name == after.name else ("task",),
                "cannot change in a revision: the ledger's scores and releases are for the old outcome. "
                "Start a new study with `medagentrx init`.",
            )
        _keep_first_model(state, plan)
        renewed = plan.checked_set.sha256
        if (
            renewed in state.batches
            and renewed != plan_of(old).checked_set.sha256
            and state.checked_under(renewed)
        ):
            raise plan.document.complain(
                ("data_management",),
                "names added patients whom a check has read. Only fresh ones bring new alpha.",
            )
        # Until its first use, a plan is a draft that may change under one number.
        if plan.revision < old.revision + (state.last_look > 0):
            raise plan.document.complain(
                ("plan", "revision"), f"must rise above {old.revision}, the one in force."
            )
    return Adoption(plan.id, plan.revision, plan.digest, plan.source.decode(), noise_commitment, caller)


def _keep_first_model(state: LedgerState, plan: Plan) -> None:
    """Its scores are pinned, so a plan that named another would not be the plan that is applied."""
    first, named = state.first_model, plan.model.current if plan.model else None
    if first is None or named is None:
        return
    stated = "inputs" in plan.values["model"]["current"]
    if named.sha256 != first.sha256 or (stated and named.inputs != first.inputs):
        raise plan.document.complain(
            ("model", "current"),
            f"cannot change in a revision: the ledger scored {first.sha256} on {', '.join(first.inputs)}. "
            "Only a formal check replaces that model. If it was the wrong one, start a new study.",
        )
