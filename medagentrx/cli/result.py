"""A formal check's result, for the terminal."""

import shutil
import sys
import textwrap

from medagentrx.cli.output import say, say_table
from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.explanation.comparisons import Comparison
from medagentrx.explanation.result import Explanation
from medagentrx.explanation.terms import titled
from medagentrx.explanation.trust import level_said
from medagentrx.study.acts.checks import TEST_COLUMNS, CheckResult, comparison_table


def say_result(result: CheckResult) -> None:
    """The verdict with its kind, the worst finding, the next step, and then every figure."""
    explained = result.explanation
    told = {f"{each.check}: {each.text}" for each in explained.points}
    _say_explanation(result.verdict, explained)
    if result.criteria:
        _say_tests(result)
    say("")
    if result.level is not None:
        _paragraph(level_said(result.level, result.stage))
    for finding in result.findings:
        if finding.validator not in result.failed_checks:
            _paragraph(f"{finding.validator}: {finding.severity}. {finding.summary} {finding.advice}")
    for message in result.messages:
        if message not in told and not explained.replaces(message.partition(":")[0]):
            _paragraph(message)
    facts = {
        "Failed checks": ", ".join(map(titled, result.failed_checks)),
        "Candidate": result.candidate,
        "Model's SHA-256": result.model_sha256,
        "To approve": f"medagentrx approve --check {result.entry}" * (result.verdict == Verdict.PENDING),
        "Receipt": result.receipt,
    }
    say("\n".join(f"{label}: {text}" for label, text in facts.items() if text))


def _say_explanation(verdict: str, explained: Explanation) -> None:
    word, rest = explained.headline[: len(verdict)], explained.headline[len(verdict) :]
    say(verdict + rest if word.upper() == verdict else f"{verdict}. {explained.headline}.")
    _paragraph(explained.summary)
    for point in explained.points:
        _paragraph(f"{point.title}: {point.text}", "  - ")
    say("")
    _paragraph(f"What next: {explained.next_step}")
    if explained.untested:
        say("\nNot tested:")
        for gap in explained.untested:
            _paragraph(gap, "  - ")


def _say_tests(result: CheckResult) -> None:
    endpoints = result.explanation.endpoints
    say("")
    say_table(TEST_COLUMNS, comparison_table(result.criteria, endpoints, result.verdict))
    for each in result.criteria:
        row = Comparison(each, endpoints.get(each.endpoint or "", each.endpoint))
        if row.cap:
            _paragraph(f"{row.name}: {row.own_values or row.figures[0]}. {row.cap}")


def _paragraph(text: str, bullet: str = "") -> None:
    """Wrapped for a person. In a pipe each stays one line, so that `grep` finds it."""
    if not sys.stdout.isatty():
        say(bullet + text)
        return
    width = min(shutil.get_terminal_size().columns, 110)
    indent = " " * len(bullet)
    say(textwrap.fill(text, width, initial_indent=bullet, subsequent_indent=indent, break_long_words=False))
