"""Commands as a reader can run them. A word in capitals is theirs to fill in."""

import re

from medagentrx.plan.model import Plan
from medagentrx.plan.passkeys import Passkey
from medagentrx.protocol.records import Request

_LACKING = {
    "data add": "TABLE",
    "data update": "TABLE --reason TEXT",
    "plan renew": "--by NAME --reason TEXT",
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


def to_decide(kind: str, number: int, plan: Plan) -> str:
    """How to approve or decline a `check` or a `revision` that waits."""
    keys = plan.approvals.approvers.values()
    if keys and all(map(Passkey.of, keys)):
        return "An approver signs or declines it on the dashboard."
    options = f"--{kind} {number} --by NAME{' --key FILE' * bool(keys)} --reason TEXT"
    return f"At a terminal, run `medagentrx approve {options}` or `medagentrx decline {options}`."


def to_check(nominee: int, plan: Plan) -> str:
    """The command that checks a nominee."""
    return f"`medagentrx check --nominee {nominee}{_asker(plan)}`"


def _asker(plan: Plan) -> str:
    """Whoever asks for a check cannot approve it, so a plan with approvers must be told who that is."""
    return " --by NAME" * bool(plan.approvals.approvers)


def to_continue(request: Request, plan: Plan) -> str:
    """How to run the next stage of the check that `request` asked for, as the end of a sentence."""
    command = f"medagentrx check --continue{_asker(plan)}"
    if request.model_sha256 or request.model.recalibration:
        return f"`{command}`"
    return f"`{command} --candidate SCORES`, with this model's scores on the old patients and the new"
