"""The supervisor's command."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app, exit_with
from medagentrx.cli.asking import ending
from medagentrx.cli.output import complain, say, say_json
from medagentrx.errors import InputError, LedgerError
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.release import CheckResult


@app.command()
def check(
    plan: options.Plan = options.PLAN,
    *,
    candidate: options.Candidate = None,
    model: options.Model = None,
    known_answers: options.KnownAnswers = None,
    model_meta: options.ModelMeta = None,
    manifest: options.Manifest = None,
    nominee: Annotated[
        int | None, Option(help="The number of a model that an agent has handed over. `status` lists them.")
    ] = None,
    grades: Annotated[
        Path | None,
        Option(help="People's grades of a random sample of text outputs: row_id, candidate and previous."),
    ] = None,
    out: options.Out = None,
    by: options.By = None,
    continues: Annotated[
        bool, Option("--continue", help="Go on with the undecided check, on the patients added since.")
    ] = False,
    end_checks: options.EndChecks = None,
    encoding: options.Encoding = None,
    request_id: options.RequestId = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    previous: options.Previous = None,
    test_set: options.TestSet = None,
    release_set: options.ReleaseSet = None,
    anchor: options.Anchor = None,
    best: options.Best = None,
    secondary_holdout: options.SecondaryHoldout = None,
    signing_key: options.SigningKey = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Run the formal check that releases a model. Spends alpha, pass or fail.

    If a crash or a full disk cuts it off, run the same command again. The same candidate finishes its check
    at the same level and spends nothing more, and no other can. `status` lists such checks.

    With `--request-id` a retry is free, until a later release retires the model or a held check lapses. After
    an approval, the retry gives ACCEPTED and the certificate. While a check is PENDING, the same person's
    repeat of it without an id is free too.

    A check that fails before it measures, on overlap, the model card or MODEL-001, spends one of the set's
    evaluations and no alpha.
    """
    from medagentrx.cli.result import say_result
    from medagentrx.protocol.codec import to_json

    options.is_served(url, token, ca_file, out=out)
    if out is not None:
        from medagentrx.report.check import prepare_folder

        prepare_folder(out)
    table = options.Tables(encoding)
    study = options.study_at(
        plan,
        url,
        token,
        ca_file,
        ledger=ledger,
        previous=table(previous),
        test_set=table(test_set),
        anchor=table(anchor),
        release_set=table(release_set),
        secondary_holdout=table(secondary_holdout),
        best=table(best),
        signing_key=signing_key,
        scheduler=scheduler,
    )
    checked = partial(
        study.check,
        table(candidate),
        model_meta if continues or nominee is not None else options.model_meta_at(model_meta, plan),
        table(manifest),
        request_id,
        model=model and options.versioned(model),
        known_answers=table(known_answers),
        grades=table(grades),
        by=by,
        continues=continues,
        nominee=nominee,
    )
    result = ending(lambda ends: checked(end_checks=ends), end_checks)
    if as_json:
        say_json(to_json(result))
    else:
        say_result(result)
    if out is not None:
        write_release(ledger or plan.parent / names.LEDGER, signing_key, result, out, as_json)
    raise exit_with(result.verdict, bool(result))


def write_release(
    ledger: Path, signing_key: Path | None, result: "CheckResult", out: Path, quietly: bool
) -> None:
    """Fill `--out`. Alpha is spent by now, so whatever goes wrong here, the exit code stays the verdict's."""
    from medagentrx.store import certification
    from medagentrx.store.ledger import Ledger

    certification.clear(out)
    _write_report(ledger, result.entry, out, quietly)
    if result.certificate is None:
        return
    try:
        certificate, model, _ = certification.export(
            Ledger(ledger, signing_key), out, text=result.certificate
        )
    except (InputError, LedgerError) as error:
        complain(f"The release stands. {error}\nRun: medagentrx model export {ledger} --out FOLDER")
    else:
        if not quietly:
            say(f"Certificate: {certificate}\nModel: {model}")


def _write_report(ledger: Path, entry: int, out: Path, quietly: bool) -> None:
    from medagentrx.report import write_check_report

    try:
        page = write_check_report(ledger, entry, out)
    except Exception as error:
        complain(
            f"The verdict stands, but its report was not written: {error}\n"
            f"Do not check again. Run: medagentrx ledger report {ledger} --entry {entry} --out FOLDER"
        )
    else:
        if not quietly:
            say(f"Report: {page}")
