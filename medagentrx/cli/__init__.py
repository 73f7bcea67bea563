"""The command line. Each module in `commands` adds its commands, and imports what is heavy inside them."""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from medagentrx.cli import commands
from medagentrx.cli.app import BAD_INPUT, app
from medagentrx.cli.output import complain
from medagentrx.errors import InputError, LedgerError, PlanError

_FIRST = ("init", "submit", "check", "status")


def run(arguments: Sequence[str] | None = None) -> int:
    """Usage errors exit 3, as all bad input does: typer's own 2 would say "outside the plan"."""
    for name in dict.fromkeys(
        (*_FIRST, *(module.name for module in pkgutil.iter_modules(commands.__path__)))
    ):
        importlib.import_module(f"{commands.__name__}.{name}")
    try:
        return int(app(arguments, prog_name="medagentrx", standalone_mode=False) or 0)
    except (InputError, PlanError, LedgerError) as error:
        complain(f"Error: {error}")
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
    except typer.Abort:
        complain("Stopped.")
    return BAD_INPUT


def main() -> NoReturn:
    sys.exit(run())
