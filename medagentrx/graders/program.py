"""The custodian's own Python file, which defines `grade(output, reference)`, and perhaps `harmful` too."""

import ast
import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from medagentrx.errors import InputError
from medagentrx.graders.base import Case, Grader, Mark
from medagentrx.tables.table import Table

_SECONDS_A_CASE = 10
_HARNESS = """
import json, os, signal, sys

source, seconds, cases = json.load(sys.stdin)
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # what the program prints is no reply
program = {"__name__": "grader"}
exec(compile(source, "grader", "exec"), program)


def too_slow(*_):
    raise TimeoutError


def asked(name, case, convert, failed):
    signal.alarm(seconds)
    try:
        return convert(program[name](*case))
    except BaseException:
        return failed
    finally:
        signal.alarm(0)


signal.signal(signal.SIGALRM, too_slow)
marks = [
    [asked("grade", case, float, None), "harmful" in program and asked("harmful", case, bool, True)]
    for case in cases
]
json.dump(marks, replies)
replies.close()
"""


class Program(Grader):
    """It runs in a process of its own. An output on which it fails, or takes too long, is unusable."""

    name, suffixes = "program", (".py",)

    def settings(self, table: Table) -> dict[str, Any]:
        """Whether it marks harm."""
        try:
            defined = {each.name for each in ast.parse(self.source).body if isinstance(each, ast.FunctionDef)}
        except (SyntaxError, ValueError) as error:
            raise InputError(f"The grader is not Python: {error}.") from None
        if "grade" not in defined:
            raise InputError("The grader must define `grade(output, reference)`, which gives 0 to 1.")
        return {"marks_harm": "harmful" in defined}

    def marks(self, cases: Sequence[Case]) -> list[Mark]:
        """A grade outside 0 to 1 is unusable too."""
        asked = [self.source.decode(), _SECONDS_A_CASE, [(case.output, case.reference) for case in cases]]
        ran = subprocess.run(
            [sys.executable, "-P", "-c", _HARNESS],
            input=json.dumps(asked).encode(),
            capture_output=True,
            check=False,
        )
        if ran.returncode or not ran.stdout:
            why = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"The grader's program stopped: {why:.300}")
        return [
            Mark([grade if grade is not None and 0 <= grade <= 1 else None], harmful)
            for grade, harmful in json.loads(ran.stdout)
        ]
