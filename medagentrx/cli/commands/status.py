"""What is used and what is left."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, app
from medagentrx.cli.output import complain, say, say_json, say_table
from medagentrx.store import names


@app.command()
def status(
    plan: Annotated[Path, Argument(help="The change plan, or the ledger itself.")] = options.PLAN,
    ledger: options.Ledger = None,
    *,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
) -> None:
    """Show looks, alpha and bits, used and left, and the nominees that wait.

    With an agent's token it shows only that agent's looks, preflights, best so far and past answers.

    If the plan lacks a protection that `init` writes, it says which, and prints a revision that adds it.
    It exits with 1 if the ledger is behind what this account remembers, or has an entry from the future.
    """
    from medagentrx.audit import history
    from medagentrx.study.acts.orientation import ANSWER_COLUMNS, AgentStatus
    from medagentrx.study.status import advice, budgets, checked_set, with_protections

    if options.is_served(url, token, ca_file, ledger=ledger):
        now = options.study_at(plan, url, token, ca_file).status()
        if isinstance(now, AgentStatus):
            if as_json:
                return say_json(asdict(now))
            say("\n".join(f"{label.capitalize()}: {value}" for label, value in now.facts()))
            return say_table(ANSWER_COLUMNS, now.lines()) if now.answers else None
    else:  # an auditor has only a ledger, and no plan to open a study with
        ledger = ledger or (plan.parent / names.LEDGER if plan.suffix in (".yaml", ".yml") else plan)
        state = history.state_of(ledger)
        now = with_protections(history.status(ledger, state), ledger, state, plan.parent)
        if (older := history.behind(ledger, state)) and older.is_copy:
            complain(f"{older}.")
    if as_json:
        say_json(asdict(now))
        raise Exit(FAILED if now.faults else 0)
    for fault in now.faults:
        say(f"FAULT: {fault}.\n")
    say(f"Plan {now.plan_id}, revision {now.revision}. Formal checks read {checked_set(now)}.\n")
    say_table(("", "used", "left"), budgets(now))
    say("\n" + "\n".join(advice(now)))
    if ledger and (left := ledger.with_name(names.RECOVERY_KEY)).exists():
        say(f"The recovery key still lies in the study's folder. Move {left} off this machine.")
    if now.lacking:
        say("\nThis plan lacks protections that `init` writes:")
        say("\n".join(f"  - {each}" for each in now.lacking))
    if now.protective_revision:
        ends = now.pending_checks or now.undecided_check
        when = "once the open check has ended, since a revision ends it" if ends else "now"
        say(f"\nTo add them, make this the plan's text, and run `medagentrx plan adopt` {when}:\n")
        say("\n".join(f"    {line}" for line in now.protective_revision.splitlines()))
    raise Exit(FAILED if now.faults else 0)
