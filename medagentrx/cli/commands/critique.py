"""The critic: review one pipeline, or score an endpoint on the ones that ship with the package."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from medagentrx.cli import options
from medagentrx.cli.app import BAD_INPUT, FAILED, app
from medagentrx.cli.output import complain, progress, say, say_json, say_table
from medagentrx.errors import InputError

if TYPE_CHECKING:
    from medagentrx.honest.critic import Critic
    from medagentrx.honest.critic.gate import Recorder


@app.command()
def critique(
    pipeline: Annotated[Path | None, Argument(help="A .py, .R or .sql file, or a .yaml spec.")] = None,
    *,
    endpoint: Annotated[
        str | None, Option(help="An OpenAI-compatible base URL. There is no default.")
    ] = None,
    model: Annotated[str | None, Option(help="The model's name at that endpoint.")] = None,
    context: Annotated[str, Option(help="What is predicted, and at what moment.")] = "",
    timeout: Annotated[float, Option(help="Seconds to wait for each review.")] = 120.0,
    fields: Annotated[
        str, Option("--options", help="Further request fields, as JSON.")
    ] = '{"temperature": 0}',
    dry_run: Annotated[bool, Option("--dry-run", help="Print the pipeline as it would be sent.")] = False,
    score: Annotated[bool, Option("--score", help="Score the model on known pipelines instead.")] = False,
    plan: Annotated[Path | None, Option(help="Record the finding in this plan's ledger.")] = None,
    model_meta: options.ModelMeta = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
    url: Annotated[str | None, Option(help="Record the finding with a served guard instead.")] = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Have a language model look for leaks before a pipeline runs. Sends no data and spends no look.

    Exits 1 on a blocker, 3 if there was no review, and otherwise 0, which clears nothing. A key goes in
    MEDAGENTRX_CRITIC_API_KEY.
    """
    from medagentrx.honest import critic as package
    from medagentrx.honest.critic.source import source_of
    from medagentrx.plan.model_meta import UNNAMED

    record = any((plan, model_meta, ledger, signing_key, url))
    if any((plan, ledger, signing_key) if url else (token, ca_file)):
        raise InputError("Give --url, --token and --ca-file for a served guard, or --plan and --ledger.")
    if score == (pipeline is not None) or (score and (record or dry_run or context)):
        raise InputError("Give either a pipeline to review, or --score with the endpoint's settings alone.")
    if dry_run:
        say(source_of(pipeline))
        return
    if endpoint is None or model is None:
        raise InputError("The critic has no default endpoint. Give --endpoint URL and --model NAME.")
    try:
        critic = package.Critic(endpoint, model, timeout=timeout, options=json.loads(fields))
    except ValueError as error:
        raise InputError(
            f"--options is not JSON ({error}). Write it as '{{\"max_tokens\": 2000}}'."
        ) from None
    if score:
        raise Exit(_score(critic, as_json))

    guard: Recorder | None = None
    meta = version = None
    if record:
        from medagentrx.plan.model_meta import read_model_meta

        plan = plan or options.PLAN
        meta = options.model_meta_at(model_meta, plan)
        version = read_model_meta(meta).version  # a slip here should not cost a review
        if url:
            from medagentrx.client import RemoteGuard

            guard = RemoteGuard(url, token, ca_file=ca_file)
        else:
            from medagentrx.guard import Guard

            guard = Guard(plan, ledger, signing_key=signing_key)
    try:
        review = package.critique(pipeline, critic, context=context, guard=guard, model_meta=meta)
    except package.Blocked as stop:
        review = stop.review
    finding = review.finding
    if as_json:
        told = {"blocked": review.blocked, "severity": finding.severity, "advice": review.advice}
        say_json({**told, "recorded": record, **finding.figures})
    else:
        say(f"{finding.severity}. {review.advice or finding.summary}")
        complain(
            "The finding is in the ledger." if record else "Not recorded. To record it, give --plan or --url."
        )
    if version == UNNAMED:
        complain(f"{UNNAMED} is the default version, so no look is joined to this finding. Name the model.")
    raise Exit(FAILED if review.blocked else 0)


def _score(critic: "Critic", as_json: bool) -> int:
    from medagentrx.honest.critic import scoring

    cases, results = scoring.cases(), []
    with progress("Reviewing") as advance:
        for result in scoring.score(critic, cases):
            results.append(result)
            advance(len(results), len(cases))
    totals = scoring.totals(results)
    if as_json:
        say_json({"model": critic.model, **totals, "cases": [asdict(each) for each in results]})
    else:
        words = {True: "blocked", False: "not blocked", None: "error"}
        twins = zip(results[::2], results[1::2], strict=True)
        say_table(
            ("pair", "leaky", "clean"), ((a.name, words[a.blocked], words[b.blocked]) for a, b in twins)
        )
        say(
            "\nBlocked {leaky_blocked} of {leaky} leaky pipelines and {clean_blocked} of {clean} clean ones. "
            "Errors: {errors}.".format(**totals)
        )
        for error in list(dict.fromkeys(each.error for each in results if each.error))[:3]:
            complain(f"Error: {error}")
    return BAD_INPUT if totals["errors"] else 0
