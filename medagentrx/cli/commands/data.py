"""Adding patients, and changing the records that the study holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, data_app
from medagentrx.cli.output import say, say_json, say_table
from medagentrx.errors import InputError
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.study.acts.data import Added, Changed

_Reason = Annotated[str, Option(help="Why. It goes in the ledger.")]
_Rename = Annotated[
    list[str] | None,
    Option(metavar="THEIRS=OURS", help="The study's name for a column. It is remembered. Repeatable."),
]
_EventLabel = Annotated[
    str | None, Option(help="The label that means the event, if the table is not coded as the study is.")
]
_Accept = Annotated[bool, Option("--accept", help="What the review doubts is really so. Give a --reason.")]
_Complete = Annotated[
    bool, Option("--complete", help="No more outcomes will come, so use the rows that have one.")
]
_DryRun = Annotated[bool, Option("--dry-run", help="Show the review of the table, and record nothing.")]
_PlanOption = Annotated[Path, Option("--plan", help="The change plan.")]


def _renames(given: list[str] | None) -> dict[str, str]:
    return {old.strip(): new.strip() for old, _, new in (each.rpartition("=") for each in given or ())}


def _table_and_plan(table: Path | None, plan: Path, query: Path | None) -> tuple[Path | None, Path]:
    """With a query there is no table, so a lone argument is the plan."""
    return (None, table) if query and table and table.suffix in (".yaml", ".yml") else (table, plan)


def _say_result(result: "Added | Changed", headline: str, as_json: bool, *more: str) -> None:
    from medagentrx.protocol.codec import to_json

    if as_json:
        say_json(to_json(result))
    elif result.entry is not None:
        accepted = (f"Accepted: {each}" for each in result.doubts)
        said = (f"{headline}, in entry {result.entry}.", *accepted, *result.messages, *more)
        say("\n".join((*said, f"Receipt: {result.receipt}")))
    else:
        if result.review:
            say_table(
                ("column", "this table", "the study"), ((e.column, e.batch, e.study) for e in result.review)
            )
        stops = (f"This would stop it: {each}" for each in result.doubts)
        say("\n".join((f"Dry run, so nothing was recorded. {headline}.", *stops, *result.messages)))
    if result.entry is None and result.doubts:
        raise Exit(FAILED)


@data_app.command()
def add(
    table: Annotated[
        Path | None, Argument(help="New patients, with the cohort's columns, in order of arrival.")
    ] = None,
    plan: options.Plan = options.PLAN,
    *,
    database: options.Database = None,
    query: options.QueryFile = None,
    to: Annotated[
        Literal["release", "locked"], Option(help="Seal them for formal checks, or let them answer looks.")
    ] = "release",
    by: options.By = None,
    reason: Annotated[str | None, Option(help="Why. It goes in the ledger.")] = None,
    rename: _Rename = None,
    accept: _Accept = False,
    complete: _Complete = False,
    dry_run: _DryRun = False,
    scored_by: Annotated[
        int | None,
        Option(min=0, help="The release that gave their scores. Needed once, after the model changes."),
    ] = None,
    anchor: Annotated[Path | None, Option(help="The first model's scores on them.")] = None,
    best: options.Best = None,
    before: Annotated[
        Path | None, Option(help="The scores of the model that the one in service replaced, for `monitor`.")
    ] = None,
    event_label: _EventLabel = None,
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
    scheduler: options.Scheduler = None,
) -> None:
    """Add new patients, in one entry. The plan needs no edit, and a server no restart.

    The table is looked over first, and stopped if it is unlike the study's rows. A batch with blank outcomes
    waits for `data update`. A dry run exits with 1 if the table would be stopped.
    """
    from medagentrx.audit import history
    from medagentrx.protocol.status import Status
    from medagentrx.study.status import of_rows

    read, (table, plan) = options.Tables(encoding), _table_and_plan(table, plan, query)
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
        scheduler=scheduler,
    )
    added = study.add_data(
        read.or_query(table, database, query),
        to=to,
        by=by,
        scored_by=scored_by,
        anchor=read(anchor),
        best=read(best),
        before=read(before),
        event_label=event_label,
        rename=_renames(rename),
        reason=reason,
        accept=accept,
        complete=complete,
        dry_run=dry_run,
    )
    events = "" if added.events is None else f" with {added.events:,} events"
    done = "No new patients. Mended the" if added.mended else "It has" if dry_run else "Added"
    headline = f"{done} {added.rows:,} rows{events}, {'sealed' if added.sealed else 'for looks'}"
    if as_json or dry_run:
        return _say_result(added, headline, as_json)
    now = study.status() if url else history.status(ledger or plan.parent / names.LEDGER)
    assert isinstance(now, Status)  # no agent may add patients
    _say_result(added, headline, as_json, *of_rows(now))


@data_app.command()
def update(
    table: Annotated[
        Path | None, Argument(help="row_id, and the outcomes or inputs that are new or were wrong.")
    ] = None,
    plan: options.Plan = options.PLAN,
    *,
    database: options.Database = None,
    query: options.QueryFile = None,
    by: options.By = None,
    reason: Annotated[
        str | None, Option(help="Why. It goes in the ledger, and a correction needs it.")
    ] = None,
    rename: _Rename = None,
    accept: _Accept = False,
    complete: _Complete = False,
    dry_run: _DryRun = False,
    event_label: _EventLabel = None,
    end_checks: options.EndChecks = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Bring longer follow-up, outcomes that were blank, a new input or corrections, in one entry.

    A blank cell changes nothing. No look, bit or alpha comes back. If records that were read are corrected,
    a later check on them is worked out both ways.
    """
    table, plan = _table_and_plan(table, plan, query)
    changed = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key).update_data(
        options.Tables(encoding).or_query(table, database, query),
        by=by,
        reason=reason,
        rename=_renames(rename),
        event_label=event_label,
        accept=accept,
        complete=complete,
        dry_run=dry_run,
        end_checks=end_checks or (),
    )
    _say_result(changed, f"{'It has' if dry_run else 'Updated'}: {changed.summary}", as_json)


@data_app.command()
def retract(
    batch: Annotated[str, Argument(help="The batch's name or number, as `data list` has them.")],
    plan: options.Plan = options.PLAN,
    *,
    by: options.By = None,
    reason: _Reason,
    end_checks: options.EndChecks = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Take a batch out of every later test and chart, so that its mended table can be added."""
    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    _say_result(
        study.retract_data(batch, by=by, reason=reason, end_checks=end_checks or ()),
        f"Retracted {batch}",
        as_json,
    )


@data_app.command()
def erase(
    patients: Annotated[
        list[str] | None, Argument(help="The id of each patient, or of any of their rows.")
    ] = None,
    *,
    ids: Annotated[
        Path | None, Option(help="A file of ids: one a line, or a table with a column of them.")
    ] = None,
    column: Annotated[str | None, Option(help="The column of the ids, if that is in doubt.")] = None,
    plan: _PlanOption = options.PLAN,
    by: options.By = None,
    reason: _Reason,
    end_checks: options.EndChecks = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Destroy a patient's ids and inputs in every file of the study. This cannot be undone.

    The outcomes, scores and subgroups that earlier answers rest on stay, with no id, so that all replays.
    """
    from medagentrx.tables.id_lists import ids_in

    listed = list(patients or ())
    if listed and Path(listed[-1]).suffix in (".yaml", ".yml"):  # as the other commands take it
        plan = Path(listed.pop())
    if bool(listed) == (ids is not None):
        raise InputError("Give the patients' ids, or a file of them as `--ids`.")
    if ids is not None:
        listed = ids_in(options.Tables(encoding)(ids), column)
    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    changed = study.erase_data(listed, by=by, reason=reason, column=column, end_checks=end_checks or ())
    _say_result(changed, f"Erased {changed.erased:,} row{'s' * (changed.erased != 1)}", as_json)


@data_app.command("list")
def list_data(
    plan: options.Plan = options.PLAN,
    *,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Show the plan's sets and each batch: its rows, what it is used for, and what has changed in it."""
    from medagentrx.protocol.codec import to_json
    from medagentrx.study.methods import PART_COLUMNS

    parts = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key).list_data()
    if as_json:
        return say_json(to_json(parts))
    say_table(PART_COLUMNS, ([getattr(each, name) for name in PART_COLUMNS] for each in parts))
    for each in (each for each in parts if each.changes):
        say("\n  ".join((f"\n{each.name}:", *each.changes)))
