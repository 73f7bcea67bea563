"""Setting up: `init` and `fingerprint`."""

import math
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.asking import at_terminal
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


def _thresholds() -> list[float]:
    """Asked only of a person: a script's standard input may be the table, or answers to other questions."""
    if not at_terminal():
        return []
    while True:
        answer = _ask("At what risk does the model alert? Give one or more, such as 0.1 or 10%, or none.")
        words = (
            []
            if answer.casefold() in ("none", "no")
            else re.sub(r"\s*%", "%", answer).replace(", ", " ").split()
        )
        with suppress(ValueError):
            found = [float(word.removesuffix("%")) / (100 if word.endswith("%") else 1) for word in words]
            if all(0 < each < 1 for each in found):
                return found


def _types(given: list[str]) -> "dict[str, ColumnType]":
    from medagentrx.tables.types import TYPES

    pairs = {name.strip(): kind.strip() for name, _, kind in (each.rpartition("=") for each in given)}
    if not all(name and kind in TYPES for name, kind in pairs.items()):
        raise InputError(f"Write `--type COLUMN=TYPE`, with one of: {', '.join(TYPES)}.")
    return cast("dict[str, ColumnType]", pairs)


def _missing_codes(given: list[str]) -> tuple[tuple[str, float], ...]:
    try:
        pairs = [(name.strip(), float(code)) for name, _, code in (each.rpartition("=") for each in given)]
    except ValueError:
        pairs = [("", math.nan)]
    if not all(math.isfinite(code) for _, code in pairs):
        raise InputError("Write `--missing NUMBER` or `--missing COLUMN=NUMBER`, such as `--missing -99`.")
    return tuple(pairs)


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
It withholds a column from models and agents, and says why, if the column names a person, by its name or by
having another value for nearly each patient; if it is filled only for patients with the event, or only for
those without; if alone it foretells the label with an AUROC or R² above 0.95; or if it is named as a
follow-up time is, or is a date that gives one away.

At a terminal it asks about a column that, added to the current model, gains more than 0.8 of `max_gain` and
more than three SEs in cross-validation: that may be a good predictor, or one that was recorded too late.
Without a yes it is withheld, but stays in the locked tables, so that a report can say whether a
candidate's gain goes with it.

It seals the least share of the patients, from 50% to 80%, at which an equally good model passes 97% of
the time. Failing that, it seals the least share from 80% to 90% that gives 83%, or else all that the
looks can spare, as it does with `--accrue-to`. If even that gives under 20%, it seals nothing unless an
option asks for it. Looks keep about 25 rows of each class (100 rows for regression) and 4 clusters, or
else half. Patients are drawn at random and never parted. The agent can count the locked rows, so the
share depends only on the sizes of the classes and clusters, and takes the current AUROC to be 0.8.

For risks, the plan also tests `mean_risk_error` with a margin of 0.2, `slope_error` with 0.3, and the Brier
score. The last margin is twice what a calibrated model like the current one loses with `--margin` of AUROC,
and at least `--margin` times the event rate. `--alert-at` adds net benefit, with a margin of 0.07 times the
event rate. With several rows a patient, it also adds the patients alerted in time (0.1) and those spared a
false alert (0.05). A wider `--margin` widens all of these but the first. Each is tested against the model in
service and against the first one. The agent reads the plan, so no margin for risks depends on which patients
had the event.

Columns that are named for sex, race, ethnicity or site are subgroups. They get three times the margin, and
a level with under 100 rows of either class is only screened. Fewer than 15 `--sites` are strata.

A column that is named for patients or stays, and that repeats, becomes `cluster_by`. Of any other it asks,
if 30 or more of its values recur, in 5% of the rows, and it is named as an id or rows that share a value are
alike in score or outcome. It does not ask where such rows differ freely in age or sex.

One honest predictor often adds over 0.05 of R², so for regression such a column is shared unless the
answer is no, and gives no `max_gain`.

`--checks-a-year` also writes `release_rows: fresh`, `best` in place of `anchor`, and budgets for ten years.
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
    y_score: Annotated[
        str | None,
        Option(help="The column of the current model's scores. A `--current-model` must give the same."),
    ] = None,
    current_model: Annotated[
        Path | None, Option(help="The model in service, in place of its scores. Agents then get no test row.")
    ] = None,
    known_answers: options.KnownAnswers = None,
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
    outputs: Annotated[
        list[str] | None,
        Option(
            help="The classes or labels, in the order in which a model that does not name them gives them."
        ),
    ] = None,
    max_gain: Annotated[
        float | None,
        Option(
            help=(
                "A larger gain in AUROC waits for a person. [default: 0.05, with a model or a suspect column]"
            )
        ),
    ] = None,
    alert_at: Annotated[
        list[float] | None,
        Option(
            metavar="RISK",
            help="A risk at which the model alerts, such as 0.1. Repeatable. [default: asked for]",
        ),
    ] = None,
    max_shift: Annotated[
        float | None,
        Option(
            help="A larger change in mean risk waits for a person, as one in alerts does. [default: 0.15]"
        ),
    ] = None,
    subgroup: Annotated[
        list[str] | None, Option(help="A further column whose levels are each tested. Repeatable.")
    ] = None,
    no_subgroups: Annotated[
        bool, Option("--no-subgroups", help="Do not test the columns for sex, race, ethnicity and site.")
    ] = False,
    cluster_by: Annotated[
        str | None, Option(help="The column of patients, if they have several rows. [default: looked for]")
    ] = None,
    independent_rows: Annotated[
        bool, Option("--independent-rows", help="Each row is another patient, whatever values repeat.")
    ] = False,
    sites: Annotated[str | None, Option(help="The column of hospitals or wards.")] = None,
    forbid_overlap_on: Annotated[
        list[str] | None, Option(help="A column that training rows may not share. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="A column to keep from the agent. Repeatable.")] = None,
    keep: Annotated[list[str] | None, Option(help="A column to share though it would be withheld.")] = None,
    types: Annotated[
        list[str] | None, Option("--type", help="COLUMN=TYPE, to correct a column's type. Repeatable.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(
            metavar="[COLUMN=]NUMBER",
            help="A number that means missing, such as -99, wherever it stands apart. Repeatable.",
        ),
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
    from medagentrx.models import Model
    from medagentrx.power.advice import advice_on_power
    from medagentrx.study.init.choices import Choices, Columns
    from medagentrx.study.init.folder import initialise
    from medagentrx.study.init.outcome import task_from_options
    from medagentrx.tables.table import ROW_NAMES

    def once(names: list[str] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names or ()))

    def listed(names: list[str] | None) -> tuple[str, ...]:
        return once([name.strip() for each in names or () for name in each.split(",") if name.strip()])

    if known_answers and not current_model:
        raise InputError("`--known-answers` are those of a `--current-model`. Give that too.")
    if outputs and not current_model:
        raise InputError("`--outputs` are those of a `--current-model`. Give that too.")
    if cluster_by and independent_rows:
        raise InputError("Give one of `--cluster-by` and `--independent-rows`.")
    if cluster_by and cluster_by == sites:
        raise InputError(
            "`--cluster-by` names patients, and `--sites` hospitals. Give the column as one of them."
        )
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
        named=named,
        subgroups=once(subgroup),
        cluster_by=cluster_by,
        forbid_overlap_on=once(forbid_overlap_on),
        drop=once(drop),
        keep=once(keep),
        weight_by=weight_by,
        types=_types(types or []),
        missing=_missing_codes(missing or []),
        event_label=event_label,
        number_rows=number_rows,
        inputs=listed(inputs),
        current_inputs=listed(current_inputs),
        sites=sites,
        independent_rows=independent_rows,
        usual_subgroups=not no_subgroups,
    )
    tables = options.Tables(encoding)
    choices = Choices(
        columns=columns,
        task=task_from_options(task or options.USUAL_TASK, outcome),
        task_given=task is not None,
        reuse=reuse,
        looks=looks,
        max_updates=max_updates,
        margin=margin,
        plan_id=plan_id,
        seed=seed,
        signing_key=signing_key,
        current_model=Model.of(current_model, tables(known_answers)) if current_model else None,
        outputs=listed(outputs),
        max_gain=max_gain,
        superiority=superiority,
        seal=seal,
        accrue_to=accrue_to,
        checks_a_year=checks_a_year,
        approvers=_approvers(approver or []),
        max_shift=max_shift,
        at_terminal=at_terminal(),
    )
    thresholds = alert_at or (_thresholds() if choices.of_risks else [])
    choices = replace(choices, alert_at=tuple(sorted(set(thresholds))))
    say("\n".join(initialise(tables(table), out, choices, _ask)))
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
    from medagentrx.evidence import roles
    from medagentrx.plan.loader import load_plan
    from medagentrx.study.init.outcome import kind_named
    from medagentrx.tables.schema import Schema

    if plan and task:
        raise InputError("The plan names the task. Leave `--task` out.")
    planned = load_plan(plan) if plan else None
    opened = (planned.schema if planned else Schema()).open(options.Tables(encoding)(table), "table")
    outcome = planned.outcome if planned else kind_named(task or options.USUAL_TASK)()
    say(roles.fingerprint(opened, outcome, planned.fingerprints if planned else ()))
