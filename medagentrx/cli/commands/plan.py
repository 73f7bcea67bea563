"""Working with plans."""

from medagentrx.cli import options
from medagentrx.cli.app import plan_app
from medagentrx.cli.output import say, say_json


@plan_app.command()
def validate(plan: options.Plan = options.PLAN) -> None:
    """Check a plan without using it."""
    from medagentrx.criteria.suite import Rules
    from medagentrx.plan.loader import load_plan

    loaded = Rules.of(load_plan(plan)).plan
    say("\n".join((f"{loaded.id}, revision {loaded.revision}, is a valid plan.", *loaded.notices)))


@plan_app.command()
def adopt(
    plan: options.Plan = options.PLAN, ledger: options.Ledger = None, signing_key: options.SigningKey = None
) -> None:
    """Record a new revision of the plan. Looks, bits, alpha and updates that are spent stay spent."""
    from medagentrx.accounting.status import PROVISIONAL
    from medagentrx.custody.sets import Sources
    from medagentrx.custody.study import Study

    study = Study.at(plan, ledger, Sources(), signing_key)
    waiting = study.status().pending_checks
    recorded, now = study.adopt(), study.status()
    say(f"Revision {now.revision} is in force from entry {recorded.seq}.")
    lapsed = (f"The check of {each} was waiting for approval, and has lapsed." for each in waiting)
    notices = (*lapsed, *[PROVISIONAL] * now.provisional, *study.plan.notices)
    say("\n".join((f"Looks: {now.looks_used} used, {now.looks_remaining} left.", *notices)))


@plan_app.command()
def share(plan: options.Plan = options.PLAN) -> None:
    """Print the plan without its fingerprints, for an agent."""
    from medagentrx.custody.setup.folder import for_agents
    from medagentrx.plan.loader import load_plan

    print(for_agents(load_plan(plan)).decode(), end="")


@plan_app.command()
def schema() -> None:
    """Print the JSON Schema of plans, for an editor."""
    from medagentrx.plan.loader import plan_schema

    say_json(plan_schema())
