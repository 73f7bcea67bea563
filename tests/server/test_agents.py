"""The examples, the docs' snippets and an MCP client, against one `medagentrx serve` of one `init`."""

import asyncio
import json
import os
import pwd
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from tests.server.servers import ENVIRONMENT, PATIENCE, Served, in_process

ROOT = Path(__file__).parents[2]
DOCS = (ROOT / "docs/guides/custodian/serving.md").read_text()
WITH_COMMAND = ENVIRONMENT | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}


def ran(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def served():
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory() as name:
        top, custodian = Path(name), Path(name, "custodian")
        top.chmod(0o755)
        ran(
            sys.executable,
            "-m",
            "examples.score_loop",
            "--out",
            custodian,
            "--prepare",
            env=ENVIRONMENT,
            cwd=ROOT,
        )
        served = Served(custodian / "ledger.jsonl")
        served.custodian, served.folder = custodian, (custodian / "agent").rename(top / "agent")
        custodian.chmod(0o700)
        with served.closing, in_process(custodian / "change-plan.yaml") as process:
            served.url = process.url
            yield served


def as_agent(served, name, quota):
    return {"MEDAGENTRX_TOKEN": served.store.create("agent", name, quota)[0]}


def looks_by(served, name):
    entries = map(json.loads, (served.custodian / "ledger.jsonl").read_text().splitlines())
    return sum(entry["kind"] == "look" and entry["request"]["caller"] == name for entry in entries)


AS_NOBODY = """
import os, runpy, sys
uid, gid, *secrets = sys.argv[1].split(os.pathsep)
os.setgroups([]); os.setgid(int(gid)); os.setuid(int(uid))
for path in secrets:
    try:
        open(path, "rb")
    except PermissionError:
        continue
    sys.exit(f"The agent can read {path}")
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a second user")
def test_the_example_loop_runs_as_a_user_who_cannot_read_the_custodians_folder(served):
    packages, nobody = Path(sysconfig.get_path("purelib")), pwd.getpwnam("nobody")
    if not all(f.stat().st_mode & stat.S_IXOTH for p in (packages, ROOT) for f in (p, *p.parents)):
        pytest.skip("the checkout or its environment is in a folder that other users cannot enter")
    # Root's Python may live in root's home, so the second user gets a copy of its standard library.
    home, library = served.folder.with_name("python"), Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("site-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")
    shutil.copytree(library, home / sys.platlibdir / library.name, ignore=unused)
    for path in (served.folder, *served.folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    secrets = [str(path) for path in served.custodian.rglob("*") if path.is_file()]
    assert str(served.custodian / "locked.parquet") in secrets
    environment = {"PYTHONHOME": str(home), "PYTHONPATH": f"{ROOT}{os.pathsep}{packages}"}
    out = ran(
        *(sys.executable, "-S", "-c", AS_NOBODY),
        os.pathsep.join([str(nobody.pw_uid), str(nobody.pw_gid), *secrets]),
        *(ROOT / "examples/score_loop.py", "--url", served.url, "--agent-folder", served.folder),
        env=environment | as_agent(served, "loop", 3) | {"OMP_NUM_THREADS": "1"},
        cwd=served.folder,
    )
    assert "Refused. DATA-004" in out
    assert looks_by(served, "loop") == 3


def test_optuna_spends_a_look_on_its_best_trial_only_and_stops_at_the_refusal(served, monkeypatch, capsys):
    from examples import optuna_search

    monkeypatch.setenv(*as_agent(served, "optuna", 1).popitem())
    monkeypatch.setattr(sys, "argv", ["", str(served.folder), "--url", served.url])
    optuna_search.main()
    assert re.search(r"yes.\nNo looks are left.\nAfter 5 trials, take trial \d", capsys.readouterr().out)
    optuna_search.main()
    assert re.search(r"Refused. DATA-004.*\nAfter 5 trials, none was allowed", capsys.readouterr().out)
    assert looks_by(served, "optuna") == 1


def write_candidate(folder, name, sign=1):
    """The true risk of the example's cohort or, with `sign` -1, its opposite."""
    risk = "0.03 * (age - 62) + 0.9 * lab_0 - 0.6 * lab_1 + 0.3 * lab_2 ** 2 + 0.4 * lab_3 * lab_4 - 1"
    for source, prefix in (("features", ""), ("validation", "val_")):
        table = pd.read_parquet(folder / f"{source}.parquet")
        scores = table[["row_id"]].assign(y_score=1 / (1 + 2.718 ** (-sign * table.eval(risk))))
        scores.to_parquet(folder / f"{prefix}{name}")


def test_an_mcp_client_configured_as_the_docs_say_completes_a_search(served):
    (config,) = json.loads(re.search(r"```json\n(\{\s+\"mcpServers.*?)```", DOCS, re.S)[1])[
        "mcpServers"
    ].values()
    ours = {"--url": served.url, "--folder": str(served.folder)}
    arguments = [ours.get(a, b) for a, b in zip(["", *config["args"]], config["args"], strict=False)]
    token = as_agent(served, "mcp", 3)
    assert config["env"].keys() == token.keys()
    command = StdioServerParameters(command=config["command"], args=arguments, env=WITH_COMMAND | token)
    (served.folder / "link.parquet").symlink_to(served.custodian / "locked.parquet")

    async def search():
        async with Client(stdio_client(command), read_timeout_seconds=PATIENCE) as client:

            async def call(tool, **given):
                result = await client.call_tool(tool, given)
                return result.content[0].text if result.is_error else result.structured_content

            tools = {tool.name: tool.description for tool in (await client.list_tools()).tools}
            assert tools.keys() > {"allowed_modifications", "looks_remaining", "preflight", "submit"}
            assert re.search("Costs one look.*Stop when", tools["submit"], re.S)
            modification = (await call("allowed_modifications"))["modifications"][0]
            meta = {"version": "a", "modification_id": modification["id"]}
            for outside in ("../custodian/locked.parquet", "link.parquet"):
                assert "is outside" in await call("submit", candidate=outside, model_meta=meta)
            assert "cannot be read" in await call("submit", candidate="absent.csv", model_meta=meta)
            write_candidate(served.folder, "c.parquet")
            assert (await call("preflight", candidate="c.parquet", model_meta="model.yaml"))["allowed"]
            assert await call("looks_remaining") == {"looks_remaining": 3}
            answers = []
            while not (answers and answers[-1]["stop"]):
                write_candidate(served.folder, "c.parquet", sign=1 if answers else -1)
                own = {"validation_candidate": "val_c.parquet", "validation_previous": "validation.parquet"}
                named = meta | {"version": str(len(answers))}
                answers.append(await call("submit", candidate="c.parquet", model_meta=named, **own))
            return answers

    answers = asyncio.run(search())
    assert [answer["allowed"] for answer in answers] == [False, True, True]
    assert answers[-1]["next_step"].startswith("Stop")
    assert looks_by(served, "mcp") == 3


def test_the_python_in_the_docs_runs(served, monkeypatch):
    monkeypatch.chdir(served.folder)
    write_candidate(served.folder, "candidate.parquet")
    monkeypatch.setenv(*as_agent(served, "docs", 1).popitem())
    names = {"url": served.url, "auditor_token": served.tokens["auditor"]}
    for snippet in re.findall(r"```python\n(.*?)```", DOCS, re.S):
        exec(snippet, names)
    assert names["decision"]
    assert looks_by(served, "docs") == 1
