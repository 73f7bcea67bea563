"""Commands as a reader can run them. A word in capitals is theirs to fill in."""

import re

from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Request

_LACKING = {
    "data add": "TABLE",
    "data update": "TABLE --reason TEXT",
}
_NAMED = re.compile(rf"`medagentrx ({'|'.join(_LACKING)})`")
_TO_APPROVE = {" Then run `medagentrx approve`.": "", "`medagentrx approve` from": "approval from"}


def completed(message: str) -> str:
    """A message in which each command has what it needs. Those in a ledger often only name one."""
    return _NAMED.sub(lambda found: f"`medagentrx {found[1]} {_LACKING[found[1]]}`", message)


def without_command(hold: str) -> str:
    """Why a check is held, as the ledger has it, for a page that then says once how to approve it."""
    for said, instead in _TO_APPROVE.items():
        hold = hold.replace(said, instead)
    return hold


def to_decide(verb: str, entry: int, plan: Plan) -> str:
    """The command that approves or declines the held check of that entry."""
    key = " --key FILE" * bool(plan.approvals.approvers)
    return f"`medagentrx {verb} --check {entry} --by NAME{key} --reason TEXT`"


def to_continue(request: Request, plan: Plan) -> str:
    """How to run the next stage of the check that `request` asked for, as the end of a sentence."""
    command = "medagentrx check --continue" + " --by NAME" * bool(plan.approvals.approvers)
    if request.model_sha256 or request.model.recalibration:
        return f"`{command}`"
    return f"`{command} --candidate SCORES`, with this model's scores on the old patients and the new"
