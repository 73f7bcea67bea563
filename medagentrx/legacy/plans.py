"""A plan as older entries read it, when it could still switch its safeguards off."""

from dataclasses import replace

from medagentrx.plan.loader import notices_of_retired_switches
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan


def read_under(method: int, plan: Plan) -> Plan:
    """The plan with the switches and the defaults of that method."""
    if Rule.SAFEGUARDS_HAVE_NO_SWITCH.applies(method):
        return replace(plan, method=method)
    performance = plan.values["performance"]
    for_life = plan.release_test_set or {"checks_a_year", "release_rows", "accrual"} & performance.keys()
    reuse = plan.values["data_management"].get("reuse", "adjusted" if for_life else "unadjusted")
    floor = performance.get("se_floor", reuse == "adjusted" or bool(for_life))
    written = (performance.get("subgroups") or {}).get("on_insufficient", "fail")
    return replace(
        plan,
        method=method,
        adjusted=reuse == "adjusted",
        se_floor=bool(floor),
        adaptive_floor=floor == "adaptive",
        subgroups=plan.subgroups and replace(plan.subgroups, on_insufficient=written),
        notices=tuple(each for each in plan.notices if each not in notices_of_retired_switches(plan.values)),
    )
