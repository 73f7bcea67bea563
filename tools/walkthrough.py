"""Follow a page of the manual, in the working folder: `python walkthrough.py PAGE`.

It runs each `python` block and each command of the `sh` blocks. A command must exit 0, or as its comment
says: `# exits 0 or 1`. The lines of a `text` block must be among what the block before it printed.
It imports nothing of the project, so it can try an installed copy.
"""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Execute = Callable[[str], tuple[int, str]]
"""Runs a command line, and gives its exit code and all that it printed."""


class NotAsWritten(Exception):
    """The page says one thing, and the program does another."""


def in_bash(command: str) -> tuple[int, str]:
    """Run a command as the reader would."""
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def blocks(page: Path) -> list[tuple[str, str]]:
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def require_printed(shown: str, printed: str) -> None:
    """Figures and dates may differ, since they depend on the day and on the libraries' versions."""

    def shape(text: str) -> str:
        return re.sub(r"\d+", "0", " ".join(text.split()))

    for line in shown.splitlines():
        if shape(line) not in shape(printed):
            raise NotAsWritten(f"The page shows {line!r}, but this was printed:\n{printed}")


def follow(page: Path, execute: Execute = in_bash, names: dict[str, Any] | None = None) -> None:
    """Run the page from top to bottom. Its Python blocks share `names`."""
    names, printed = {} if names is None else names, ""
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "text":
            require_printed(code, printed)
        elif language == "sh":
            printed = "".join(_run(line, execute) for line in code.replace("\\\n", " ").splitlines())


def _run(line: str, execute: Execute) -> str:
    command, _, codes = line.partition("# exits ")
    code, printed = execute(command.strip())
    if str(code) not in (codes or "0").split(" or "):
        raise NotAsWritten(f"`{line}` ended with {code}:\n{printed}")
    return printed


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
