"""Working with plans."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from medagentrx.cli import options
from medagentrx.cli.app import PENDING, plan_app
from medagentrx.cli.asking import ending
from medagentrx.cli.output import say, say_json
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.protocol.status import Status
    from medagentrx.study.acts.revisions import Revision

_Reason = Annotated[str | None, Option(help="Why it changes. Reports show it beside what was loosened.")]


@plan_app.command()
def validate(plan: options.Plan = options.PLAN) -> None:
    """Check a plan without using it."""
    from medagentrx.criteria.suite import Rules
    from medagentrx.plan.loader import load_plan

    loaded = Rules.of(load_plan(plan)).plan
    say("\n".join((f"{loaded.id}, revision {loaded.revision}, is a valid plan.", *loaded.notices)))


@plan_app.command()
def adopt(
    plan: options.Plan = options.PLAN,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
    by: options.By = None,
    reason: _Reason = None,
    end_checks: options.EndChecks = None,
) -> None:
    """Record a new revision of the plan. Looks, bits, alpha and updates that are spent stay spent.

    A revision ends any check that waits, is undecided or was cut off. So it stops first, and names them.
    """
    from medagentrx.api import Study

    study = Study.open(plan, ledger=ledger, signing_key=signing_key)
    _revise(plan, ledger, lambda ends: study.adopt_plan(by=by, reason=reason, end_checks=ends), end_checks)


@plan_app.command()
def renew(
    plan: options.Plan = options.PLAN,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
    by: options.By = None,
    reason: _Reason = None,
    end_checks: options.EndChecks = None,
) -> None:
    """After `data add`: revise the plan so that the next check reads the fresh patients.

    It edits the plan's file, adopts it and refreshes the agent's copy. The anchor stays the first model, and
    whatever was spent stays spent. It exits with 4 if a looser plan must wait for its approvers.
    """
    from medagentrx.api import Study

    study = Study.open(plan, ledger=ledger, signing_key=signing_key)
    _revise(plan, ledger, lambda ends: study.renew_plan(by=by, reason=reason, end_checks=ends), end_checks)


def _revise(
    plan: Path, ledger: Path | None, act: Callable[[Collection[int]], "Revision"], ends: list[int] | None
) -> None:
    from medagentrx.audit import history

    before = history.status(path := ledger or plan.parent / names.LEDGER)
    say_revision(plan, path, before, ending(act, ends))


def say_revision(plan: Path, ledger: Path, before: "Status", revision: "Revision") -> None:
    """What a revision loosens, ends and leaves. Exits with 4 if it still waits for signatures."""
    from medagentrx.audit import history
    from medagentrx.plan.loader import load_plan
    from medagentrx.protocol.status import PROVISIONAL

    for each in revision.loosened:
        say(f"Loosened: {each}")
    for each in revision.messages:
        say(each)
    if not revision:
        say(
            f"PENDING: revision {revision.revision} waits for the plan's approvers to run "
            f"`medagentrx approve --revision {revision.revision}`, or to sign on the dashboard."
        )
        raise Exit(PENDING)
    now = history.status(ledger)
    say(f"Revision {now.revision} is in force from entry {revision.entry}.")
    lapsed = [
        f"The check of {each} was waiting for approval, and has lapsed." for each in before.pending_checks
    ]
    lapsed += [f"The check of {before.undecided_check} was undecided, and has ended."] * bool(
        before.undecided_check
    )
    closed = (each for each in now.next_check_refused if each.startswith("PLAN-007"))
    notices = (*lapsed, *closed, *[PROVISIONAL] * now.provisional, *load_plan(plan).notices)
    say("\n".join((f"Looks: {now.looks_used} used, {now.looks_remaining} left.", *notices)))


@plan_app.command()
def share(plan: options.Plan = options.PLAN) -> None:
    """Print the plan without its fingerprints, for an agent."""
    from medagentrx.plan.loader import load_plan
    from medagentrx.study.agent_folder import for_agents

    print(for_agents(load_plan(plan)).decode(), end="")


@plan_app.command()
def schema() -> None:
    """Print the JSON Schema of plans, for an editor."""
    from medagentrx.plan.loader import plan_schema

    say_json(plan_schema())
