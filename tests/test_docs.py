"""The guides run as written, one after another, and the references leave nothing out."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from scipy.special import expit

from medagentrx.accounting.stored_format import KINDS
from medagentrx.cli.app import app
from medagentrx.label_free.verdict import TITLES
from tests.support import better, cohort, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(group=None, path=()):
    run("--help")  # loads them
    group = group or typer.main.get_command(app)
    for name, command in group.commands.items():
        yield from (
            commands(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]
        )


def test_the_guides_lead_from_a_table_to_an_audited_release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = cohort(8000)
    table.to_csv("cohort.csv", index=False)
    better(table).to_csv("scores.csv", index=False)
    names = {"own": cohort(4000, seed=1, prefix="v"), "predict": lambda rows: expit(rows["risk"])}
    for guide in ("custodian", "agent", "supervisor", "auditor"):
        for language, code in blocks(ROOT / "docs" / f"{guide}.md"):
            if language == "python":
                exec(code, names)
            for line in code.splitlines() if language == "sh" else ():
                ran = run(*shlex.split(line)[1:])
                # A look is noisy, so even a good model may hear no.
                assert ran.code == 0 or (ran.code == 1 and "submit" in line), (line, ran)
        if "decision" in names:
            Path("receipts.txt").write_text(names["decision"].receipt)
    assert (names["result"].verdict, names["replayed"].looks, names["replayed"].checks) == ("ACCEPTED", 2, 2)
    assert Path("release-2.1/report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_in_the_docs_exists_with_its_flags(page):
    known = {path: {flag for each in command.params for flag in each.opts} for path, command in commands()}
    text = page.read_text().replace("\\\n", " ")
    for words in re.findall(r"(?:`|^ *|uv run |\$\()medagentrx ((?!--)[a-z][^`\n#|&)]*)", text, re.MULTILINE):
        parts = words.split()
        path = next((path for path in known if tuple(parts[: len(path)]) == path), None)
        assert path or parts in (["plan"], ["ledger"], ["token"]), words
        assert set(re.findall(r"--[a-z-]+", words)) <= known.get(path, set()) | {"--help"}, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_references_are_complete():
    def missing(page, words):
        return [word for word in words if word not in (ROOT / page).read_text()]

    assert missing("README.md", [f"(docs/{page.name})" for page in PAGES[1:]]) == []
    assert missing("docs/commands.md", [f"`{' '.join(path)}" for path, _ in commands()]) == []
    assert missing("docs/checks.md", [f"| {check} |" for check in TITLES]) == []
    assert missing("docs/entries.md", [f"`{kind}`" for kind in KINDS]) == []
