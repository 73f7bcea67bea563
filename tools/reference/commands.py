"""The page of commands, from their help texts."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import typer

from medagentrx import cli
from medagentrx.cli.app import app
from tools.reference.markdown import first_paragraph, link, table


def commands() -> dict[str, Any]:
    """Each command, by the words that call it."""
    with redirect_stdout(io.StringIO()):
        cli.run(["--help"])  # loads them

    def leaves(group: Any, words: str) -> Iterator[tuple[str, Any]]:
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from leaves(command, f"{words}{name} ")
            else:
                yield words + name, command

    return dict(leaves(typer.main.get_command(app), ""))


def blocks() -> Iterator[str]:
    """The page's paragraphs and tables."""
    found = commands()
    yield "`medagentrx COMMAND --help` prints the same text. The [glossary](glossary.md) explains the terms."
    yield table(["Command", "Does"], [[link(name), first_paragraph(c.help)] for name, c in found.items()])
    yield "## Exit codes"
    yield str(app.info.epilog).removeprefix("Exit codes: ")
    for name, command in found.items():
        shown = [each for each in command.params if not each.hidden]
        yield f"## {name}"
        yield f"```text\n{' '.join(['medagentrx', name, *_usage(shown)])}\n```"
        yield command.help
        yield table(["Option", "Meaning", "Default"], list(map(_option, shown))) if shown else ""
        yield command.epilog or ""


def _usage(parameters: list[Any]) -> Iterator[str]:
    for each in parameters:
        if each.required:
            yield _spelling(each)
        elif each.param_type_name == "argument":
            yield f"[{_spelling(each)}]"


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.name).upper()
    value = "" if parameter.is_flag else parameter.display_type(None).strip("<>")
    word = "CHOICE" if "|" in value else value.upper().removeprefix("LIST[").removesuffix("]")
    return f"{parameter.opts[0]} {word.removesuffix(' RANGE')}".strip()


def _option(parameter: Any) -> list[str]:
    meaning, _, default = parameter.help.removesuffix("]").partition(" [default: ")
    if "|" in (value := parameter.display_type(None).strip("<>")):
        meaning += " One of " + ", ".join(f"`{each}`" for each in value.split("|")) + "."
    if parameter.required:
        default = "required"
    elif not default and parameter.default not in (None, "") and parameter.default is not False:
        default = f"`{parameter.default}`"
    return [f"`{_spelling(parameter)}`", meaning, default]
