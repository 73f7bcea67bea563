"""The supervisor's command."""

from medagentrx.cli import options
from medagentrx.cli.app import app, exit_with
from medagentrx.cli.output import say, say_json, say_table


@app.command()
def check(
    plan: options.Plan = options.PLAN,
    *,
    candidate: options.Candidate,
    model_meta: options.ModelMeta = None,
    manifest: options.Manifest = None,
    request_id: options.RequestId = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    previous: options.Previous = None,
    test_set: options.TestSet = None,
    release_set: options.ReleaseSet = None,
    anchor: options.Anchor = None,
    secondary_holdout: options.SecondaryHoldout = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Run the formal check that releases a model. Spends alpha, pass or fail."""
    from medagentrx import release
    from medagentrx.books.codec import to_json
    from medagentrx.checks.verdict import titled

    result = release.check(
        plan,
        ledger,
        previous,
        candidate=candidate,
        model_meta=options.model_meta_at(model_meta, plan),
        manifest=manifest,
        test_set=test_set,
        anchor=anchor,
        release_set=release_set,
        secondary_holdout=secondary_holdout,
        signing_key=signing_key,
        request_id=request_id,
    )
    if as_json:
        say_json(to_json(result))
        raise exit_with(result.verdict, bool(result))
    say(f"{result.verdict}{': ' * bool(result.failed_checks)}{', '.join(map(titled, result.failed_checks))}")
    if result.level is not None:
        say(f"One-sided level {result.level:.3g}. The set had told {result.surprise_bits:.1f} bits.\n")
        columns = ("check", "metric", "threshold", "vs", "subgroup", "estimate", "se", "boundary", "slack")
        outcomes = {(True, True): "pass", (True, False): "FAIL"}
        rows = (
            [
                *(getattr(each, name) for name in columns),
                outcomes.get((each.binding, each.passed), "not tested"),
            ]
            for each in result.criteria
        )
        say_table((*columns, ""), rows)
        say("")
    for finding in result.findings:
        say(f"{finding.validator}: {finding.severity}. {finding.summary} {finding.advice}")
    say("\n".join((*result.messages, f"Receipt: {result.receipt}")))
    raise exit_with(result.verdict, bool(result))
