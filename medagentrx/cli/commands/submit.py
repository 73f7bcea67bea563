"""The agent's command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app, exit_with
from medagentrx.cli.output import say, say_json
from medagentrx.errors import InputError


@app.command()
def submit(
    plan: options.Plan = options.PLAN,
    *,
    candidate: options.Candidate = None,
    model: options.Model = None,
    known_answers: options.KnownAnswers = None,
    model_meta: options.ModelMeta = None,
    manifest: options.Manifest = None,
    validation: Annotated[
        Path | None,
        Option(help="With --model: your own labelled rows, which the guard scores with both models."),
    ] = None,
    validation_candidate: Annotated[
        Path | None, Option(help="The candidate on your own labelled rows.")
    ] = None,
    validation_previous: Annotated[Path | None, Option(help="The current model on the same rows.")] = None,
    validation_anchor: Annotated[Path | None, Option(help="The anchor on them, once it differs.")] = None,
    mode: Annotated[
        Literal["thresholdout", "exact"], Option(help="Exact is for supervisors.")
    ] = "thresholdout",
    ask: Annotated[
        Literal["passes", "better"], Option(help="Whether it meets the plan, or beats your best so far.")
    ] = "passes",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Run the label-free checks and spend no look.")
    ] = False,
    encoding: options.Encoding = None,
    request_id: options.RequestId = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    previous: options.Previous = None,
    test_set: options.TestSet = None,
    anchor: options.Anchor = None,
    secondary_holdout: options.SecondaryHoldout = None,
    seed: options.NoiseSeed = None,
    noise_scale: options.NoiseScale = None,
    threshold: options.Threshold = None,
    signing_key: options.SigningKey = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Ask whether a candidate is good enough. Spends one look and releases nothing."""
    from medagentrx.study.submission import Validation
    from medagentrx.tables.reader import Source

    table = options.Tables(encoding)
    own: Validation | Source | None = table(validation)
    if validation and (validation_candidate or validation_previous or validation_anchor):
        raise InputError("Give --validation, or --validation-candidate and --validation-previous. Not both.")
    if validation_candidate and validation_previous:
        own = Validation(table(validation_candidate), table(validation_previous), table(validation_anchor))
    elif validation_candidate or validation_previous or validation_anchor:
        raise InputError("Validation data need both --validation-candidate and --validation-previous.")
    study = options.study_at(
        plan,
        url,
        token,
        ca_file,
        mode,
        ledger=ledger,
        previous=table(previous),
        test_set=table(test_set),
        anchor=table(anchor),
        secondary_holdout=table(secondary_holdout),
        seed=seed,
        noise_scale=noise_scale,
        threshold=threshold,
        signing_key=signing_key,
        scheduler=scheduler,
    )
    inputs = table(candidate), options.model_meta_at(model_meta, plan), table(manifest), own
    known, model = table(known_answers), model and options.versioned(model)
    decision = (
        study.preflight(*inputs, model=model, known_answers=known)
        if dry_run
        else study.submit(*inputs, request_id, model=model, known_answers=known, ask=ask)
    )
    if as_json:
        say_json(asdict(decision))
    else:
        say(f"{decision.verdict}. {decision.reason}" if decision.verdict else decision.reason)
        say(f"Looks: {decision.looks_used} used, {decision.looks_remaining} left.")
        say(f"Receipt: {decision.receipt}")
    raise exit_with(decision.verdict, decision.allowed)
