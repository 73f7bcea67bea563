"""The plan that a ledger's entry holds, parsed once and kept."""

from functools import lru_cache

from medagentrx.legacy.plans import read_under
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.methods import METHOD
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Adoption


def plan_of(adoption: Adoption, method: int = METHOD) -> Plan:
    """The plan that an entry put in force, as that method reads it."""
    return _parsed(adoption.plan_text, adoption.revision, method)


@lru_cache(maxsize=16)
def _parsed(text: str, revision: int, method: int) -> Plan:
    return read_under(method, parse_plan(text.encode(), f"The ledger's plan (revision {revision})"))
