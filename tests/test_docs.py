"""The tutorial and the guides run as written, and the references are those of today's code."""

import importlib
import os
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medagentrx import Study
from medagentrx.certificate import CertificateError
from medagentrx.models import Model
from medagentrx.protocol.stored_format import KINDS
from tests.server.servers import in_thread
from tests.support import better, cohort, run
from tools import reference
from tools.reference.commands import commands
from tools.walkthrough import NotAsWritten, blocks, follow

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def in_this_process(line):
    """As much of a shell as the pages use, since a process for each command is slow."""
    line = re.sub(r"\$\(cat (\S+)\)", lambda found: Path(found[1]).read_text().strip(), line)
    command, _, file = os.path.expandvars(line).partition(" > ")
    program, *arguments = shlex.split(command)
    assert program == "medagentrx"
    ran = run(*arguments)
    if file:
        Path(file).write_text(ran.out)
    return ran.code, ran.out + ran.err


def test_the_tutorial_leads_to_a_signed_certificate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    follow(DOCS / "tutorial/first-release.md", in_this_process, names)
    follow(DOCS / "guides/agent/models.md", in_this_process, names)
    assert names["certificate"].name == "v2"
    assert "Clinical lead" in str(names["certificate"].predicate)


def test_an_agent_works_on_its_own_rows_and_hands_a_model_over(tutorial_files, tmp_path, monkeypatch):
    patients, study = pd.read_csv("cohort.csv"), tmp_path / "study"
    patients[:1000].to_csv("own.csv", index=False)
    Study.create(
        patients[1000:],
        out=study,
        current_model="v1.onnx",
        quiet=True,
        known_answers="v1-answers.csv",
        inputs=list(patients)[2:],
        seed=0,
    )
    shutil.copy(study / "agent/model.yaml", ".")
    with in_thread(SimpleNamespace(plan=study / "change-plan.yaml", ledger=study / "ledger.jsonl")) as served:
        monkeypatch.setenv("URL", served.url)
        monkeypatch.setenv("MEDAGENTRX_TOKEN", served.tokens["agent"])
        follow(DOCS / "guides/agent/own-rows.md", in_this_process, {"url": served.url})
    assert Study.open(study).status().nominees[0].model_sha256 == Model.of("v2.onnx").digest


@pytest.fixture
def tutorial_files(tmp_path, monkeypatch):
    """The working folder has the cohort and the models that the tutorial's script makes."""
    monkeypatch.chdir(tmp_path)
    exec(dict(blocks(DOCS / "tutorial/first-release.md"))["python"], {})


def test_the_readmes_loop_ends_with_a_model_that_passes(tutorial_files):
    names = {"next_candidate": lambda: ("v2.onnx", "v2")}
    exec(dict(blocks(ROOT / "README.md"))["python"], names)
    assert names["result"].verdict in ("ACCEPTED", "PENDING")
    assert names["study"].looks_remaining() < 20


def test_the_python_page_releases_rolls_back_and_reaches_a_server(tutorial_files, tmp_path):
    on_a_folder, on_a_server = (DOCS / "reference/python.md").read_text().split("## On a server")
    names, page, study = {}, tmp_path / "part.md", tmp_path / "study"
    page.write_text(on_a_folder)
    follow(page, in_this_process, names)
    assert names["released"].verdict == "ACCEPTED"
    with pytest.raises(CertificateError, match="withdrawn"):
        names["verify"]("v2.onnx", "certificate.json", "study/public-key.txt")

    before = names["study"].looks_remaining()
    with in_thread(SimpleNamespace(plan=study / "change-plan.yaml", ledger=study / "ledger.jsonl")) as served:
        page.write_text(on_a_server)
        follow(page, in_this_process, names | {"url": served.url, "token": served.tokens["agent"]})
    assert names["study"].looks_remaining() == before - 1


def test_the_tutorial_of_an_earlier_release_still_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(ROOT / "tests/stored/tutorial-1.md", in_this_process)
    assert Path("release/certificate.json").exists()


def test_the_survival_guide_leads_from_cox_models_to_a_signed_certificate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, names, beta = np.random.default_rng(0), {}, [0.04, 0.8]
    table = pd.DataFrame({"age": rng.normal(65, 15, 5000), "creatinine": rng.gamma(2, 0.6, 5000)})
    dies, leaves = rng.exponential(50_000 / np.exp(table @ beta)), rng.exponential(2000, 5000)
    table.loc[::20, "creatinine"] = np.nan
    table = table.assign(time=np.minimum(dies, leaves), event=(dies <= leaves).astype(int))
    table.to_csv("cohort.csv", index_label="row_id")
    Path("v2.yaml").write_text("version: v2\nmodification_id: M1\n")
    exec(dict(blocks(DOCS / "tutorial/survival.md"))["python"], names)
    for version, coefficients in {"v1": [0.045, 0.5], "v2": beta}.items():
        names["save_cox"](f"{version}.onnx", coefficients, [np.exp(-730 / 50_000)], [65, 1.2])
    follow(DOCS / "tutorial/survival.md", in_this_process)
    assert Model.of("release/model.onnx").content == Path("v2.onnx").read_bytes()


def test_the_guides_lead_from_a_table_of_scores_to_an_audited_release(tmp_path, monkeypatch):
    (study := tmp_path / "custodian").mkdir()
    monkeypatch.chdir(study)
    table = cohort(8000)
    table.to_csv("cohort.csv", index=False)
    better(table).to_csv("scores.csv", index=False)
    names = {"own": cohort(4000, seed=1, prefix="v"), "predict": lambda rows: expit(rows["risk"])}
    follow(
        DOCS / "guides/custodian/locking.md",
        lambda line: in_this_process(line.replace("power", "power --draws 50")),
    )

    # The agent has its own folder, an address and a token, and nothing else.
    monkeypatch.chdir(shutil.copytree(study / "agent", tmp_path / "agent"))
    better(pd.read_parquet("features.parquet")).to_csv("scores.csv", index=False)
    with in_thread(SimpleNamespace(plan=study / "change-plan.yaml", ledger=study / "ledger.jsonl")) as served:
        monkeypatch.setenv("URL", served.url)
        monkeypatch.setenv("MEDAGENTRX_TOKEN", served.tokens["agent"])
        names["url"] = served.url
        follow(DOCS / "guides/agent/looks.md", in_this_process, names)

    monkeypatch.chdir(study)
    Path("receipts.txt").write_text(names["decision"].receipt)
    follow(DOCS / "guides/supervisor/checking.md", in_this_process, names)
    follow(DOCS / "guides/auditor/auditing.md", in_this_process, names)
    assert (names["result"].verdict, names["replayed"].looks, names["replayed"].checks) == ("ACCEPTED", 2, 2)
    assert Path("release-2.1/report.html").exists()


@pytest.mark.parametrize("text", ["```sh\nfalse\n```", "```sh\necho yes\n```\n```text\nno\n```"])
def test_a_page_that_says_otherwise_is_noticed(tmp_path, text):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(NotAsWritten):
        follow(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_in_the_docs_exists_with_its_flags(page):
    known = {
        tuple(name.split()): {flag for each in command.params for flag in each.opts}
        for name, command in commands().items()
    }
    text = page.read_text().replace("\\\n", " ")
    for words in re.findall(
        r"(?:`|^ *|^\$ |uv run |\$\()medagentrx ((?!--)[a-z][^`\n#|&)]*)", text, re.MULTILINE
    ):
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


def test_the_generated_pages_are_those_of_todays_code():
    stale = [
        name for name, text in reference.pages().items() if (DOCS / "reference" / name).read_text() != text
    ]
    assert not stale, "Run `python -m tools.reference`."


def test_the_references_are_complete():
    def missing(page, words):
        return [word for word in words if word not in (ROOT / page).read_text()]

    assert missing("README.md", [f"({page.relative_to(ROOT)}" for page in PAGES[1:]]) == []
    assert missing("mkdocs.yml", [f" {page.relative_to(DOCS)}\n" for page in PAGES[1:]]) == []
    assert missing("docs/reference/entries.md", [f"`{kind}`" for kind in KINDS]) == []


def test_each_public_name_has_a_docstring():
    modules = map(
        importlib.import_module, re.findall(r"^::: (\S+)", (DOCS / "reference/python.md").read_text(), re.M)
    )
    found = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    # A dataclass without one gets its signature instead.
    bare = [each for each in filter(callable, found) if not each.__doc__ or each.__doc__.endswith(")")]
    assert found and not bare
