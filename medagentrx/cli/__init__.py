"""The command line. Each module in `commands` adds its commands, and imports what is heavy inside them."""

import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

import typer

from medagentrx.cli import commands
from medagentrx.cli.app import BAD_INPUT, app
from medagentrx.cli.output import complain
from medagentrx.errors import InputError, LedgerError, PlanError
from medagentrx.store import names, written

_FIRST = ("init", "submit", "check", "status")
_ONCE = {
    *("--row-id", "--y-true", "--y-score", "--time", "--event", "--event-label", "--event-of-interest"),
    *("--cluster-by", "--weight-by", "--candidate", "--manifest", "--previous", "--anchor", "--test-set"),
    *("--release-set", "--secondary-holdout", "--validation-candidate", "--validation-previous"),
    *("--model", "--current-model", "--certificate", "--validation", "--nominee"),
}
"""These name a column or a file, so a second one is not meant to replace the first."""


def _refuse_repeats(arguments: Sequence[str]) -> None:
    given: dict[str, str] = {}
    for word, following in zip_longest(arguments, arguments[1:], fillvalue=""):
        flag, joined, value = word.partition("=")
        value = value if joined else following
        if flag in _ONCE and given.setdefault(flag, value) != value:
            several = " For several labels, use `--task multilabel`." * (flag == "--y-true")
            raise InputError(
                f"`{flag}` is given twice ({given[flag]} and {value}), but takes one. Keep one.{several}"
            )


def run(arguments: Sequence[str] | None = None) -> int:
    """Usage errors exit 3, as all bad input does: typer's own 2 would say "outside the plan"."""
    for name in dict.fromkeys(
        (*_FIRST, *(module.name for module in pkgutil.iter_modules(commands.__path__)))
    ):
        importlib.import_module(f"{commands.__name__}.{name}")
    with written.noting() as ledgers:
        code = _run(arguments)
    for ledger in ledgers:
        _notify(ledger)
    return code


def _notify(ledger: Path) -> None:
    """After the command has said all it has to say. Its exit code stands, whatever happens here."""
    if not names.outbox(ledger).exists():
        return
    from medagentrx.notifications.outbox import Outbox

    sys.stdout.flush()
    try:
        faults = Outbox(ledger).send()
    except Exception as error:  # a traceback would exit with 1, which says that the check failed
        faults = [f"No notice was sent. {error}"]
    for fault in faults:
        complain(f"Warning: {fault} See `medagentrx notify send`.")


def _run(arguments: Sequence[str] | None) -> int:
    try:
        _refuse_repeats(sys.argv[1:] if arguments is None else arguments)
        return int(app(arguments, prog_name="medagentrx", standalone_mode=False) or 0)
    except (InputError, PlanError, LedgerError) as error:
        complain(f"Error: {error}")
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
    except typer.Abort:
        complain("Stopped.")
    return BAD_INPUT


def main() -> NoReturn:
    """The `medagentrx` program."""
    # A pipe on Windows is otherwise cp1252, which has no minus sign, and a passed check would exit 1.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(run())
