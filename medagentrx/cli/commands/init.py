"""Setting up: `init` and `fingerprint`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import complain, say
from medagentrx.errors import InputError

if TYPE_CHECKING:
    from medagentrx.tables.types import ColumnType


def _ask(question: str) -> str:
    complain(question)
    try:
        return sys.stdin.readline().strip()
    except OSError:  # there is no input to read
        return ""


def _types(given: list[str]) -> "dict[str, ColumnType]":
    from medagentrx.tables.types import TYPES

    pairs = {name.strip(): kind.strip() for name, _, kind in (each.rpartition("=") for each in given)}
    if not all(name and kind in TYPES for name, kind in pairs.items()):
        raise InputError(f"Write `--type COLUMN=TYPE`, with one of: {', '.join(TYPES)}.")
    return cast("dict[str, ColumnType]", pairs)


def _approvers(given: list[str]) -> dict[str, str]:
    pairs = {name.strip(): key.strip() for name, _, key in (each.rpartition("=") for each in given)}
    if not all(name and re.fullmatch("[0-9a-fA-F]{64}", key) for name, key in pairs.items()):
        raise InputError(
            "Write `--approver NAME=PUBLIC_KEY`, with the 64 hex digits that `medagentrx key new` printed."
        )
    if len(pairs) < len(given):
        raise InputError("`--approver` names one person twice. Give each person one key.")
    return pairs


_RULES = """\
It withholds a column from models and agents, and says why, if the column alone foretells the label with
an AUROC or R² above 0.95; if it is named as a follow-up time is; or if, added to the current model, it
gains more than 0.8 of `max_gain` and more than three SEs in cross-validation. One that is withheld for
its gain stays in the locked tables, so that a report can say whether a candidate's gain goes with it.

It seals the least share of the patients, from 50% to 80%, at which an equally good model passes 97% of
the time. Failing that, it seals the least share from 80% to 90% that gives 83%, or else all that the
looks can spare, as it does with `--accrue-to`. If even that gives under 20%, it seals nothing unless an
option asks for it. Looks keep about 25 rows of each class (100 rows for regression) and 4 clusters, or
else half. Patients are drawn at random and never parted. The agent can count the locked rows, so the
share depends only on the sizes of the classes and clusters, and takes the current AUROC to be 0.8.

For risks, the plan also tests the Brier score, with a margin of a tenth of `p (1 - p)` for an event rate
`p`, or three times `--margin` of it if that is more. Subgroups get three times the margin, and a level
with under 100 rows of either class is only screened. For regression, errors are capped just above the
current model's largest, but at three to five times its root mean squared error. One honest predictor
often adds over 0.05 of R², so there a suspect column alone gives a warning and no `max_gain`.

`--checks-a-year` also writes `release_rows: fresh`, `vs: [previous, best]` and budgets for ten years.
`--approver` asks for one signature for a release, and one for a looser plan."""


@app.command(epilog=_RULES)
def init(
    table: Annotated[
        Path,
        Argument(
            help="A row for each case: id, label, the current model's score, features. `-` is standard input."
        ),
    ],
    out: Annotated[Path, Option(help="The custodian's folder.")] = Path(),
    row_id: Annotated[str | None, Option(help="The column of ids.")] = None,
    number_rows: Annotated[bool, Option("--number-rows", help="Use 1, 2, 3, ... as the ids.")] = False,
    row_names: Annotated[
        bool, Option("--row-names", help="Use R's row names, or pandas' index, as the ids.")
    ] = False,
    y_true: Annotated[str | None, Option(help="The column of labels.")] = None,
    event_label: Annotated[
        str | None, Option(help="The label that means the event, such as Dead or 2.")
    ] = None,
    y_score: Annotated[str | None, Option(help="The column of the current model's scores.")] = None,
    current_model: Annotated[
        Path | None, Option(help="The model in service, in place of its scores. Agents then get no test row.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            help=(
                "The columns that a model may have, in order, parted by commas. [default: all that look safe]"
            )
        ),
    ] = None,
    current_inputs: Annotated[
        list[str] | None, Option(help="Those that the current model takes, if they are not the same.")
    ] = None,
    max_gain: Annotated[
        float | None,
        Option(
            help=(
                "A larger gain in AUROC waits for a person. [default: 0.05, with a model or a suspect column]"
            )
        ),
    ] = None,
    subgroup: Annotated[
        list[str] | None, Option(help="A column whose levels are each tested. Repeatable.")
    ] = None,
    cluster_by: Annotated[
        str | None, Option(help="The column of patients, if they have several rows.")
    ] = None,
    sites: Annotated[
        str | None, Option(help="The column of hospitals or wards, if each row is another patient.")
    ] = None,
    forbid_overlap_on: Annotated[
        list[str] | None, Option(help="A column that training rows may not share. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="A column to keep from the agent. Repeatable.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column to share though it foretells the label.")] = None,
    types: Annotated[
        list[str] | None, Option("--type", help="COLUMN=TYPE, to correct a column's type. Repeatable.")
    ] = None,
    encoding: options.Encoding = None,
    task: options.Task = None,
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
    seal: Annotated[
        float | None, Option(help="The share of patients to seal. [default: what a good model needs to pass]")
    ] = None,
    looks: Annotated[
        int | None,
        Option(min=1, help="How many looks the agent gets. [default: 20; as many a check for ten years]"),
    ] = None,
    max_updates: Annotated[
        int | None,
        Option(
            min=1, max=10_000, help="How many models may be released. [default: 1; any with yearly checks]"
        ),
    ] = None,
    checks_a_year: Annotated[
        int | None,
        Option(min=1, max=365, help="Write a plan for years, with this many formal checks in each."),
    ] = None,
    accrue_to: Annotated[
        int | None,
        Option(
            min=10,
            max=10**9,
            metavar="EVENTS",
            help="Let an undecided check go on with new patients, to this many events (regression: rows).",
        ),
    ] = None,
    approver: Annotated[
        list[str] | None,
        Option(metavar="NAME=PUBLIC_KEY", help="A person who may sign releases. Repeatable."),
    ] = None,
    margin: Annotated[
        float | None, Option(help="The loss to rule out. [default: 0.02 AUROC; 10% of MSE]")
    ] = None,
    superiority: Annotated[
        bool, Option("--superiority", help="Release only a model that is shown to be better.")
    ] = False,
    plan_id: Annotated[str, Option(help="A name for the plan.")] = "PLAN-1",
    seed: Annotated[int | None, Option(min=0, help="Makes the split repeatable.")] = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Lock a test set. Writes the sets, a plan, the ledger with its keys, and a folder for the agent.

    It asks for a column that it cannot tell, writes nothing until the table is usable, and overwrites
    nothing.
    """
    from medagentrx.custody.setup.choices import Choices, Columns
    from medagentrx.custody.setup.folder import initialise
    from medagentrx.custody.setup.outcome import task_from_options
    from medagentrx.models import Model
    from medagentrx.power.advice import advice_on_power
    from medagentrx.tables.table import ROW_NAMES

    def once(names: list[str] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names or ()))

    def listed(names: list[str] | None) -> tuple[str, ...]:
        return once([name.strip() for each in names or () for name in each.split(",") if name.strip()])

    if current_model and y_score:
        raise InputError("Give one of `--current-model` and `--y-score`.")
    if cluster_by and sites:
        raise InputError("Give one of `--cluster-by` and `--sites`. If patients recur, use `--cluster-by`.")
    if current_inputs and not current_model:
        raise InputError("`--current-inputs` are those of a `--current-model`. Give that too.")
    if max_gain is not None and not 0 < max_gain <= 1:
        raise InputError(f"`--max-gain` is {max_gain}. Give a gain such as 0.05, or 1 so that none waits.")
    if (row_id is not None) + number_rows + row_names > 1:
        raise InputError("Give one of `--row-id`, `--number-rows` and `--row-names`.")
    named = {
        "row_id": ROW_NAMES if row_names else row_id,
        "y_true": y_true,
        "y_score": y_score,
        "time": time,
        "event": event,
    }
    outcome = {"horizons": horizon or None, "event_of_interest": event_of_interest, "competing": competing}
    columns = Columns(
        named,
        once(subgroup),
        cluster_by or sites,
        once(forbid_overlap_on),
        once(drop),
        once(keep),
        weight_by,
        _types(types or []),
        event_label,
        number_rows,
        listed(inputs),
        listed(current_inputs),
        bool(sites),
    )
    choices = Choices(
        columns,
        task_from_options(task or options.USUAL_TASK, outcome),
        task is not None,
        reuse,
        looks,
        max_updates,
        margin,
        plan_id,
        seed,
        signing_key,
        Model.of(current_model) if current_model else None,
        max_gain,
        superiority,
        seal,
        accrue_to,
        checks_a_year,
        _approvers(approver or []),
    )
    say("\n".join(initialise(options.Tables(encoding)(table), out, choices, _ask)))
    say(advice_on_power(out))


@app.command()
def fingerprint(
    table: Annotated[Path, Argument(help="A table with row_id and the labels.")],
    task: options.Task = None,
    plan: Annotated[
        Path | None, Option(help="Read the table as this plan does: its task, names and labels.")
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Print a set's fingerprint, as a plan gives it."""
    from medagentrx.custody.setup.outcome import kind_named
    from medagentrx.inputs import roles
    from medagentrx.plan.loader import load_plan
    from medagentrx.tables.schema import Schema

    if plan and task:
        raise InputError("The plan names the task. Leave `--task` out.")
    planned = load_plan(plan) if plan else None
    opened = (planned.schema if planned else Schema()).open(options.Tables(encoding)(table), "table")
    outcome = planned.outcome if planned else kind_named(task or options.USUAL_TASK)()
    say(roles.fingerprint(opened, outcome, planned.fingerprints if planned else ()))
