"""After a release."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, app
from medagentrx.cli.output import complain, progress, say, say_json

if TYPE_CHECKING:
    from medagentrx.study.acts.monitoring import MonitorResult


@app.command()
def monitor(
    plan: options.Plan = options.PLAN,
    *,
    out: Annotated[
        Path | None,
        Option(help="An HTML page with each chart. A later check of rows that it shows warns of that."),
    ] = None,
    by: options.By = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Watch the model in service on added patients. Exits with 1 while an alarm stands."""
    from medagentrx.protocol.codec import to_json

    options.is_served(url, token, ca_file, out=out)
    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    if out:
        from medagentrx.report.monitor import page_at, write_monitor_report

        page_at(out)  # so that a bad name is refused before anything is recorded
    with progress("Charting") as step:
        result = study.monitor(by=by, progress=step)
    if as_json:
        say_json(to_json(result))
    else:
        _say(result)
    if out:
        entry = write_monitor_report(out, plan, ledger, signing_key=signing_key)
        sealed = (
            f" It shows rows that a check may yet read: entry {entry} records that, and the check will warn."
        )
        (complain if as_json else say)(f"Wrote {out}. Keep it from the agent.{sealed * (entry is not None)}")
    raise Exit(FAILED if result.alarms else 0)


def _say(result: "MonitorResult") -> None:
    if result.patients:
        say(
            f"{'ALARM' if result.alarms else 'No alarm'} for {result.in_service}, on {result.patients:,} "
            f"patients ({result.new_patients:,} new)."
        )
        shown = "; ".join(result.charts) if 0 < len(result.charts) <= 3 else len(result.charts)
        say(
            f"Charts: {shown}. While all is well, the chance that any ever alarms is at most "
            f"{100 * result.false_alarm_rate:g}%."
        )
    for alarm in result.alarms:
        say(f"\n{alarm}")
    if result.messages:
        say("\n" * bool(result.patients) + "\n".join(result.messages))
    if result.receipt:
        say(
            f"\nEntry {result.entry}, which cost these rows {result.bits:.2f} bits. Receipt: {result.receipt}"
        )
