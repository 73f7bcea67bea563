"""What a revision of the plan changes, with the meaning of each key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from medagentrx.plan.differences import differences
from medagentrx.plan.loader import plan_schema
from medagentrx.plan.loosening import loosenings, shown
from medagentrx.plan.model import Plan
from medagentrx.plan.passkeys import Passkey, key_shown

_APPROVER = "approvals.approvers."


@dataclass(frozen=True)
class PlanChange:
    """One key that differs, in words."""

    key: str
    meaning: str
    was: str
    now: str
    is_passkey: bool = False
    looser: bool = False
    """Whether it is part of what needs the signatures."""


def changes_between(old: Plan, new: Plan) -> list[PlanChange]:
    """All but the revision's own number, with what is looser first."""
    found = []
    for each in differences(old, new):
        if each.key.startswith(_APPROVER):
            was, now = (key_shown(key) if key else "not an approver" for key in (each.was, each.now))
            meaning = f"How {each.key.removeprefix(_APPROVER)} signs."
            found.append(PlanChange(each.key, meaning, was, now, bool(each.now and Passkey.of(each.now))))
        elif each.key != "plan.revision":
            meaning = _test_of(old, each.key) + _meaning(each.key)
            found.append(PlanChange(each.key, meaning, shown(each.was), shown(each.now)))
    for loosened in loosenings(old, new):
        places = [n for n, each in enumerate(found) if _overlap(each.key, loosened.key)]
        for place in places:
            found[place] = replace(found[place], looser=True)
        if not places:  # a default that follows from another key
            found.append(
                PlanChange(loosened.key, _meaning(loosened.key), loosened.was, loosened.now, looser=True)
            )
    return sorted(found, key=lambda each: not each.looser)


def _overlap(*keys: str) -> bool:
    """Whether the two are one key, or one lies within the other."""
    short, long = sorted(keys, key=len)
    return long == short or long.startswith((f"{short}.", f"{short}["))


def _test_of(plan: Plan, key: str) -> str:
    if not (found := re.match(r"performance\.criteria\[(\d+)\]", key)):
        return ""
    criterion = plan.values["performance"]["criteria"][int(found[1])]
    return f"In the test of `{criterion.get('metric') or criterion.get('validator')}`. "


def _meaning(key: str) -> str:
    """The schema's description of that key, or else of the nearest section around it."""
    schema = plan_schema()
    nodes: list[Mapping[str, Any]] = [schema]
    meaning = ""
    for name in re.sub(r"\[\d+\]", "", key).split("."):
        for node in nodes:  # grows, as references, lists and alternatives are followed
            nodes += [schema["$defs"][node["$ref"].rpartition("/")[2]]] if "$ref" in node else []
            nodes += [node[each] for each in ("items", "then", "else") if isinstance(node.get(each), Mapping)]
            nodes += [each for kind in ("oneOf", "anyOf", "allOf") for each in node.get(kind, ())]
        found = (node.get("properties", {}).get(name) for node in nodes)
        nodes = [each for each in found if isinstance(each, Mapping)]
        meaning = next((each["description"] for each in nodes if "description" in each), meaning)
    return meaning.partition("\n")[0]  # what follows is for the manual, and may be a table
