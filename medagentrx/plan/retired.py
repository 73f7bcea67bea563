"""Switches and defaults that let a worse model through, and that only entries before method 4 obey.

A stored plan must still open, and the plan in force cannot be edited in place. So the switches are read, and
have no effect.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from medagentrx.plan.model import Plan


def notices_of_retired_switches(values: Mapping[str, Any]) -> Iterator[str]:
    """Names those that a whole checked plan still holds."""
    performance = values["performance"]
    if values["data_management"].get("reuse") == "unadjusted":
        yield "`reuse: unadjusted` has no effect: every check pays for what its set has told. Remove it."
    if performance.get("se_floor") is False:
        yield "`se_floor: false` has no effect: every test has the floor. Remove it."
    if (performance.get("subgroups") or {}).get("on_insufficient") == "warn":
        yield "`on_insufficient: warn` has no effect: a small level is screened. Write `screen`."


def as_before_method_4(plan: Plan) -> Plan:
    """The plan as methods 1 to 3 read it."""
    performance = plan.values["performance"]
    for_life = plan.release_test_set or {"checks_a_year", "release_rows", "accrual"} & performance.keys()
    reuse = plan.values["data_management"].get("reuse", "adjusted" if for_life else "unadjusted")
    floor = performance.get("se_floor", reuse == "adjusted" or bool(for_life))
    written = (performance.get("subgroups") or {}).get("on_insufficient", "fail")
    return replace(
        plan,
        adjusted=reuse == "adjusted",
        se_floor=bool(floor),
        adaptive_floor=floor == "adaptive",
        subgroups=plan.subgroups and replace(plan.subgroups, on_insufficient=written),
        notices=tuple(each for each in plan.notices if each not in notices_of_retired_switches(plan.values)),
    )
