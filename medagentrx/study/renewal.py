"""The revision that lets the next formal check run on fresh patients, in the same study.

A new study would take the model in service as its anchor, and small losses could then add up without end.
"""

import copy
from dataclasses import replace
from typing import Any

from medagentrx.errors import InputError, PlanError
from medagentrx.plan.editing import edited
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import Plan
from medagentrx.protocol import budget, rows
from medagentrx.protocol.admission import next_check_refusals
from medagentrx.protocol.state import LedgerState

_COMMENTS = {
    "checks_a_set": "This many formal checks share alpha_total, whatever max_updates is.",
    "release_rows": "A check reads only rows that no ended check has read.",
    "release_test_set": "Added patients, whom `medagentrx plan renew` named.",
}
_NOT_NEEDED = (
    "The plan needs no renewal, and nothing was changed: the next formal check can run as it is, on patients "
    "whom no look or check has read."
)


def renewed(state: LedgerState, plan: Plan, date: str) -> Plan:
    """`plan`, which is in force, revised as little as will do. Raises `InputError` if that cannot help."""
    refused = next_check_refusals(state, plan, date)
    unread = rows.for_new_check(state, replace(plan, fresh_rows=True))
    fresh = [part for part in unread if part in state.batches and state.batches[part].sealed]
    read = any(part in state.pins and state.pins[part].read for part in rows.for_new_check(state, plan))
    if _is_funded(state, plan) and not (refused or read):
        raise InputError(_NOT_NEEDED)
    if not (fresh or (plan.release_test_set and unread)):
        raise InputError(
            "There are no fresh patients, so nothing was changed. Add patients whom the study has not seen "
            "with `medagentrx data add`, without `--to locked`, and then renew the plan."
        )
    values: dict[str, Any] = copy.deepcopy(dict(plan.values))
    values["performance"]["release_rows"] = "fresh"
    _make_room_for_updates(state, plan, values)
    _fund_checks(state, _written(plan, values), values, fresh)
    if values == plan.values and not refused:
        raise InputError(_NOT_NEEDED)

    # Approvers sign by number. So the renewal that waits keeps its own, and any other takes a new one.
    waiting = state.proposal.revision if state.proposal else None
    values["plan"]["revision"] = waiting.revision if waiting else plan.revision
    if not waiting or _written(plan, values).digest != waiting.plan_digest:
        values["plan"]["revision"] = max([plan.revision, *state.proposed]) + 1
    new = _written(plan, values)
    if why := next_check_refusals(state, new, date):
        raise InputError(
            f"A renewed plan would still allow no check, so nothing was changed. {' '.join(map(str, why))}"
        )
    return new


def _is_funded(state: LedgerState, plan: Plan) -> bool:
    """Whether the next check would get as much alpha as a first one."""
    return budget.next_alpha(state, plan) >= plan.look_level * (1 - 1e-9)


def _make_room_for_updates(state: LedgerState, plan: Plan, values: dict[str, Any]) -> None:
    if budget.updates_left(state, plan) != 0:
        return
    performance = values["performance"]
    values["max_updates"] = len(state.release_dates) + plan.shares
    if not plan.checks_a_year:
        # Otherwise the tenth release would face a tenth of the alpha, to pay for checks on other patients.
        performance["checks_a_set"] = plan.shares
    if not (plan.uses_anchor or plan.against_best):  # until now, only `max_updates` bounded the sum of losses
        for each in performance["criteria"]:
            if each.get("test") == "non_inferiority":
                each["vs"].append("anchor")


def _fund_checks(state: LedgerState, plan: Plan, values: dict[str, Any], fresh: list[str]) -> None:
    """New alpha is another chance of a false release. So a sealed set's own is used up first."""
    data, spare = values["data_management"], 2 * plan.shares
    if plan.release_test_set and (_is_funded(state, plan) or not fresh):
        if not budget.evaluations_for_checks(state, plan):
            used = state.account(plan.checked_set.sha256).evaluations
            data["release_test_set"]["max_evaluations"] = used + spare
        return
    data.setdefault("release_test_set", {"sha256": "", "max_evaluations": spare})["sha256"] = fresh[0]
    if reserved := (locked := plan.locked_test_set).reserved_for_checks:
        # A plan cannot have both a reserve and a release set, and what is left of it must not become looks.
        unused = max(reserved - state.account(locked.sha256).checks, 0)
        data["locked_test_set"]["max_evaluations"] = max(locked.max_evaluations - unused, 1)
        data["locked_test_set"]["reserved_for_checks"] = 0


def _written(plan: Plan, values: dict[str, Any]) -> Plan:
    try:
        new = parse_plan(edited(plan, values, _COMMENTS), plan.document.name)
    except PlanError:
        new = None
    if new is None or new.values != values:
        raise InputError(
            f"{plan.document.name} cannot be edited safely, so nothing was changed. Write out in full any "
            "value that it shares by a YAML alias (`&name` and `*name`), and renew again."
        )
    return new
