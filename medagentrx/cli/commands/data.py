"""New patients."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import data_app
from medagentrx.cli.output import say, say_json
from medagentrx.store import names


@data_app.command()
def add(
    table: Annotated[Path, Argument(help="New patients, with the cohort's columns, in order of arrival.")],
    plan: options.Plan = options.PLAN,
    *,
    to: Annotated[
        Literal["release", "locked"], Option(help="Seal them for formal checks, or let them answer looks.")
    ] = "release",
    by: options.By = None,
    scored_by: Annotated[
        int | None,
        Option(min=0, help="The release that gave their scores. Needed once, after the model changes."),
    ] = None,
    anchor: Annotated[Path | None, Option(help="The first model's scores on them.")] = None,
    best: options.Best = None,
    before: Annotated[
        Path | None, Option(help="The scores of the model that the one in service replaced, for `monitor`.")
    ] = None,
    event_label: Annotated[
        str | None, Option(help="The label that means the event, if the table is not coded as the study is.")
    ] = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    previous: options.Previous = None,
    test_set: options.TestSet = None,
    release_set: options.ReleaseSet = None,
    secondary_holdout: options.SecondaryHoldout = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Add new patients, in one entry. The plan needs no edit, and a server no restart."""
    from medagentrx.audit import history
    from medagentrx.protocol.codec import to_json
    from medagentrx.study.status import of_rows

    read = options.Tables(encoding)
    study = options.study_at(
        plan,
        url,
        token,
        ca_file,
        ledger=ledger,
        previous=read(previous),
        test_set=read(test_set),
        release_set=read(release_set),
        secondary_holdout=read(secondary_holdout),
        signing_key=signing_key,
    )
    added = study.add_data(
        read(table),
        to=to,
        by=by,
        scored_by=scored_by,
        anchor=read(anchor),
        best=read(best),
        before=read(before),
        event_label=event_label,
    )
    if as_json:
        say_json(to_json(added))
        return
    events = "" if added.events is None else f" with {added.events:,} events"
    done = "No new patients. Mended the" if added.mended else "Added"
    use = "sealed" if added.sealed else "for looks"
    say(f"{done} {added.rows:,} rows{events}, {use}, in entry {added.entry}.")
    now = study.status() if url else history.status(ledger or plan.parent / names.LEDGER)
    say("\n".join((*added.messages, *of_rows(now), f"Receipt: {added.receipt}")))
