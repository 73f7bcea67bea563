"""Setting up: `init` and `fingerprint`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import complain, say
from medagentrx.errors import InputError

_ROLES = {
    "row_id": "each row's id",
    "y_true": "the label",
    "y_score": "the current model's score",
    "time": "the follow-up time",
    "event": "how follow-up ended",
}


def _ask(role: str, columns: list[str]) -> str:
    complain(f"Which column holds {_ROLES[role]}? One of: {', '.join(columns)}")
    if answer := sys.stdin.readline().strip():
        return answer
    raise InputError(
        f"Cannot tell which column holds {_ROLES[role]}. Name it with --{role.replace('_', '-')}."
    )


@app.command()
def init(
    table: Annotated[
        Path, Argument(help="A row for each case: id, label, the current model's score, features.")
    ],
    out: Annotated[Path, Option(help="The custodian's folder.")] = Path(),
    row_id: Annotated[str | None, Option(help="The column of ids.")] = None,
    y_true: Annotated[str | None, Option(help="The column of labels.")] = None,
    y_score: Annotated[str | None, Option(help="The column of the current model's scores.")] = None,
    subgroup: Annotated[
        list[str] | None, Option(help="A column whose levels are each tested. Repeatable.")
    ] = None,
    cluster_by: Annotated[
        str | None, Option(help="The column of patients, if they have several rows.")
    ] = None,
    forbid_overlap_on: Annotated[
        list[str] | None, Option(help="A column that training rows may not share. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="A column to keep from the agent. Repeatable.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column to share though it foretells the label.")] = None,
    task: options.Task = "binary",
    horizon: Annotated[
        list[float] | None, Option(help="For survival: the time by which risk is predicted. Repeatable.")
    ] = None,
    time: Annotated[str | None, Option(help="For survival: the column of follow-up times.")] = None,
    event: Annotated[
        str | None, Option(help="For survival: the column of causes, with 0 for censored.")
    ] = None,
    event_of_interest: Annotated[
        int | None, Option(help="For survival: the cause that is predicted. [default: 1]")
    ] = None,
    competing: Annotated[
        Literal["as_competing", "as_censored"] | None,
        Option(help="For survival: how other causes count. [default: as_competing]"),
    ] = None,
    weight_by: Annotated[
        str | None, Option(help="The column of sampling weights, if the cohort is a sample.")
    ] = None,
    reuse: Annotated[
        Literal["auto", "sealed", "adjusted"], Option(help="How a release stays valid after looks.")
    ] = "auto",
    looks: Annotated[int, Option(min=1, help="How many looks the agent gets.")] = 20,
    max_updates: Annotated[int, Option(min=1, max=10_000, help="How many formal checks share alpha.")] = 1,
    margin: Annotated[
        float | None, Option(help="The loss to rule out. [default: 0.02 AUROC; 10% of MSE]")
    ] = None,
    plan_id: Annotated[str, Option(help="A name for the plan.")] = "PLAN-1",
    seed: Annotated[int | None, Option(min=0, help="Makes the split repeatable.")] = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Lock a test set. Writes the sets, a plan, the ledger with its keys, and a folder for the agent."""
    from medagentrx.custody.setup.cohort import Columns
    from medagentrx.custody.setup.folder import Choices, initialise
    from medagentrx.custody.setup.outcome import task_from_options
    from medagentrx.power.advice import advice_on_power

    def once(names: list[str] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names or ()))

    named = {"row_id": row_id, "y_true": y_true, "y_score": y_score, "time": time, "event": event}
    outcome = {"horizons": horizon or None, "event_of_interest": event_of_interest, "competing": competing}
    columns = Columns(
        named, once(subgroup), cluster_by, once(forbid_overlap_on), once(drop), once(keep), weight_by
    )
    choices = Choices(
        columns,
        task_from_options(task, outcome),
        reuse,
        looks,
        max_updates,
        margin,
        plan_id,
        seed,
        signing_key,
    )
    say("\n".join(initialise(table, out, choices, _ask)))
    say(advice_on_power(out))


@app.command()
def fingerprint(
    table: Annotated[Path, Argument(help="A table with row_id and the labels.")],
    task: options.Task = "binary",
) -> None:
    """Print a set's fingerprint, as a plan gives it."""
    from medagentrx.custody.setup.outcome import kind_named
    from medagentrx.inputs import roles
    from medagentrx.tables import reader

    say(roles.fingerprint(reader.read_table(table, "table"), kind_named(task)()))
