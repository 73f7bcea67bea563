"""The groups that commands are added to, and the exit codes."""

from typing import Annotated

import typer

FAILED, OUTSIDE_PLAN, BAD_INPUT, PENDING = 1, 2, 3, 4

app = typer.Typer(
    help="A guard for a locked clinical test set. Start with `init`, or watch `demo`.",
    epilog="Exit codes: 0 accepted, allowed or verified; 1 failed; 2 outside the plan; 3 bad input or usage; "
    "4 waiting: for a person, or for more patients.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they print local variables, and so labels
    rich_markup_mode=None,
)
ledger_app = typer.Typer(help="Verify, replay, show or export a ledger.", no_args_is_help=True)
plan_app = typer.Typer(help="Work with a change plan.", no_args_is_help=True)
app.add_typer(ledger_app, name="ledger")
app.add_typer(plan_app, name="plan")
model_app = typer.Typer(help="Verify or export a released model.", no_args_is_help=True)
key_app = typer.Typer(help="Make, rotate or recover keys.", no_args_is_help=True)
app.add_typer(model_app, name="model")
app.add_typer(key_app, name="key")
data_app = typer.Typer(help="Add patients, and update, retract or erase records.", no_args_is_help=True)
app.add_typer(data_app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("medagentrx-guard"))
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def exit_with(verdict: str | None, allowed: bool) -> typer.Exit:
    """The exit for an answer."""
    codes = {"OUTSIDE_PLAN": OUTSIDE_PLAN, "PENDING": PENDING, "UNDECIDED": PENDING}
    return typer.Exit(0 if allowed else codes.get(verdict or "", FAILED))
