"""The agent's free commands."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import complain, say, say_json, say_table

_Plan = Annotated[Path, Option("--plan", help="The change plan.")]


@app.command()
def readme(
    plan: options.Plan = options.PLAN,
    *,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
) -> None:
    """Print the agent's README for the plan in force: the task, the criteria, the costs and the commands."""
    say(options.study_at(plan, url, token, ca_file, ledger=ledger).readme().rstrip())


@app.command()
def baseline(
    rows: Annotated[Path, Argument(help="Your own rows: row_id and the model's inputs.")],
    *,
    out: Annotated[
        Path | None, Option(help="A .csv or .parquet file for the scores. [default: CSV, printed]")
    ] = None,
    encoding: options.Encoding = None,
    plan: _Plan = options.PLAN,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Score your own rows with the model in service. Spends no look.

    The plan's `guard.max_baseline_rows` limits the rows. The ledger records their number, and keeps none.
    """
    from medagentrx.study.acts.rehearsals import require_writable

    if out:
        require_writable(out, rows)
    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    scores = study.baseline(options.Tables(encoding)(rows))
    if out:
        scores.write(out)
        say(f"Wrote {len(scores.columns['row_id']):,} rows to {out}. The plan leaves {scores.rows_left:,}.")
    else:
        sys.stdout.write(scores.to_csv())
    for note in scores.notes:
        complain(note)


@app.command()
def rehearse(
    rows: Annotated[
        Path, Argument(help="Your own rows, kept out of training: row_id, outcomes, inputs and subgroups.")
    ],
    *,
    model: options.Model = None,
    known_answers: options.KnownAnswers = None,
    candidate: Annotated[Path | None, Option(help="The candidate's scores on those rows.")] = None,
    model_meta: Annotated[Path | None, Option(help="A model.yaml with a `recalibration`.")] = None,
    previous: Annotated[
        Path | None, Option(help="The current model's scores on them. [default: the guard works them out]")
    ] = None,
    anchor: Annotated[
        Path | None, Option(help="With --previous: the first model's, once it differs.")
    ] = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    plan: _Plan = options.PLAN,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Run the plan's tests on your own rows, and give the chance of passing the formal check.

    It reads no test label and spends no look. It exits with 0 whatever the chance.
    """
    from medagentrx.protocol.codec import to_json
    from medagentrx.study.acts.rehearsals import REHEARSAL_COLUMNS

    table = options.Tables(encoding)
    found = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key).rehearse(
        table(rows),
        model=model and options.versioned(model),
        known_answers=table(known_answers),
        candidate=table(candidate),
        model_meta=model_meta,
        previous=table(previous),
        anchor=table(anchor),
    )
    if as_json:
        say_json(to_json(found))
        return
    say(f"{found.summary}\n\nOn your {found.rows:,} rows, with each test's chance in the formal check:")
    say_table(REHEARSAL_COLUMNS, found.lines())
    said = (f"{each.validator}: {each.severity}. {each.summary} {each.advice}" for each in found.findings)
    for line in (*said, *found.notes):
        say(f"\n{line}")


@app.command()
def nominate(
    plan: options.Plan = options.PLAN,
    *,
    note: Annotated[str, Option(help="For the supervisor: what you changed, and why. Name no patient.")],
    model: Annotated[str | None, Option(metavar="PATH|URI", help="The model to hand over.")] = None,
    known_answers: options.KnownAnswers = None,
    model_meta: options.ModelMeta = None,
    manifest: options.Manifest = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Hand a model over for a supervisor's formal check. Spends no look and releases nothing.

    The ledger keeps the model, its metadata, its known answers and its manifest, for `check --nominee N`. A
    recalibration needs no `--model`.
    """
    from medagentrx.protocol.codec import to_json

    table = options.Tables(encoding)
    done = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key).nominate(
        model and options.versioned(model),
        options.model_meta_at(model_meta, plan),
        note=note,
        known_answers=table(known_answers),
        manifest=table(manifest),
    )
    if as_json:
        say_json(to_json(done))
        return
    digest = f"\nModel's SHA-256: {done.model_sha256}" if done.model_sha256 else ""
    say(f"{done.next_step}{digest}\nReceipt: {done.receipt}")
