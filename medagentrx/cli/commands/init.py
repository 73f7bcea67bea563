"""Setting up: `init` and `fingerprint`."""

import inspect
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.asking import at_terminal
from medagentrx.cli.output import complain, say
from medagentrx.errors import InputError
from medagentrx.study import creating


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

For segmentation, the plan tests Dice, and with 2.5 times its margin surface Dice and the share of outright
failures. Empty, small and large references are subgroups, and a level with under 300 patients is only
screened. Looks keep about 50 cases, and two equal models' Dice is taken to differ with an SD of 0.1.

For text, the plan tests the mean grade, with the same margin the share of harmful outputs, and with 2.5 times
it the share of unusable ones. Two equal models' grades are taken to differ with an SD of 0.3. A column that
repeats the reference far more often than chance would is withheld.

`--checks-a-year` also writes `release_rows: fresh`, `best` in place of `anchor`, and budgets for ten years.
`--approver` asks for one signature for a release, and one for a looser plan."""


def init(**values: Any) -> None:
    """Lock a test set. Writes the sets, a plan, the ledger with its keys, and a folder for the agent.

    It asks for a column that it cannot tell, writes nothing until the table is usable, and overwrites
    nothing.
    """
    from medagentrx.power.advice import advice_on_power
    from medagentrx.study.init.folder import initialise

    given = creating.InitOptions(**values)
    tables = options.Tables(given.encoding)
    source = tables.or_query(given.table, given.database, given.query)
    choices = replace(creating.choices_of(given, tables(given.known_answers)), at_terminal=at_terminal())
    if choices.of_risks and not choices.alert_at:
        choices = replace(choices, alert_at=tuple(sorted(set(_thresholds()))))
    say("\n".join(initialise(source, given.out, choices, _ask)))
    say(advice_on_power(given.out))


# Typer reads a command's options from its signature and its annotations.
init.__signature__ = inspect.signature(creating.InitOptions)  # type: ignore[attr-defined]
init.__annotations__ = dict(creating.InitOptions.__annotations__)
app.command(epilog=_RULES)(init)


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
    from medagentrx.plan.loader import load_plan
    from medagentrx.protocol.evidence import roles
    from medagentrx.study.init.outcome import kind_named
    from medagentrx.tables.schema import Schema

    if plan and task:
        raise InputError("The plan names the task. Leave `--task` out.")
    planned = load_plan(plan) if plan else None
    opened = (planned.schema if planned else Schema()).open(options.Tables(encoding)(table), "table")
    outcome = planned.outcome if planned else kind_named(task or creating.USUAL_TASK)()
    say(roles.fingerprint(opened, outcome, planned.fingerprints if planned else ()))
