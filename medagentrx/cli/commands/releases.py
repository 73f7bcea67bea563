"""Which models were released."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.commands.ledger import failing
from medagentrx.cli.output import say, say_json, say_table
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.audit.releases import Release

PlanOrLedger = Annotated[Path, Argument(help="The change plan, the ledger itself, or a bundle.")]


def ledger_of(study: Path, ledger: Path | None) -> Path:
    """The ledger that was named, or the one beside a plan."""
    return ledger or (study.parent / names.LEDGER if study.suffix in (".yaml", ".yml") else study)


@app.command()
def releases(
    study: PlanOrLedger = options.PLAN,
    ledger: options.Ledger = None,
    *,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
) -> None:
    """List the releases: what is current, what was, who signed, and which digest."""
    from medagentrx.audit.releases import releases_of
    from medagentrx.protocol.codec import to_json

    if options.is_served(url, token, ca_file, ledger=ledger):
        found = options.study_at(study, url, token, ca_file).releases()
    else:  # an auditor has only a ledger or a bundle, and no plan to open a study with
        with failing(as_json):
            found = list(releases_of(ledger_of(study, ledger)))
    current = next((each for each in found if each.state == "current"), None)
    if as_json:
        say_json({"current": current and current.number, "releases": to_json(found)})
        return
    if not found:
        say("No model has been released. The one that the study began with is current.")
        return
    if current:
        what = "model" if current.model_sha256 else "scores"
        say(f"Current: release {current.number}, version {current.version}.")
        say(f"SHA-256 of its {what}: {current.model_sha256 or current.scores_sha256}\n")
    else:
        say("Current: the model that the study began with.\n")
    headers = (
        "release",
        "state",
        "version",
        "digest",
        "released (UTC)",
        "entry",
        "plan",
        "asked by",
        "signed by",
    )
    say_table(headers, map(_row, found))
    for each in found:
        if each.undermined:
            say(f"\n{each.undermined}")
        if why := each.withdrawal:
            say(f"\nRelease {each.number} was rolled back by {why.by}, in entry {why.entry}: {why.reason}")


def _row(each: "Release") -> tuple[object, ...]:
    from medagentrx.plan.model_meta import short_digest

    digest = short_digest(each.model_sha256 or each.scores_sha256)
    return (
        each.number,
        each.state + ", best" * each.best,
        each.version,
        f"{'model' if each.model_sha256 else 'scores'} {digest}",
        each.released_at[:16].replace("T", " "),
        each.entry,
        f"{each.plan_id}, revision {each.revision}",
        each.asked_by,
        ", ".join(f"{one.by} ({'key' if one.signed else 'name only'})" for one in each.approvals) or None,
    )
