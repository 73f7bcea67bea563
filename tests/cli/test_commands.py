import subprocess
import sys

import pytest
import yaml

from tests.support import META, Site, better, cohort, run, worse


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = Site(tmp_path, max_updates=2)
    better(site.table).to_csv("good.csv")
    worse(site.table).to_csv("bad.csv")
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(META | {"version": "v\x1b[2J"}))
    (tmp_path / "manual.yaml").write_text(yaml.safe_dump(META | {"modification_id": "M7"}))
    return site


@pytest.mark.parametrize("command", [["submit", "--mode", "exact"], ["check"]])
def test_exit_codes_tell_accepted_failed_outside_and_bad_input_apart(site, command):
    calls = [
        ("good.csv", "m.yaml"),
        ("bad.csv", "m.yaml"),
        ("good.csv", "manual.yaml"),
        ("absent.csv", "m.yaml"),
    ]
    calls.insert(0, calls.pop())
    paths = [site.plan, "--ledger", site.ledger, "--previous", site.previous]
    codes = [run(*command, *paths, "--candidate", c, "--model-meta", m).code for c, m in calls]
    assert codes == [3, 0, 1, 2]


@pytest.mark.parametrize(
    "arguments", [[], ["nonsense"], ["submit"], ["submit", "--bogus"], ["ledger", "verify", "absent"]]
)
def test_bad_usage_exits_3(site, arguments):
    ran = run(*arguments)
    assert (ran.code, bool(ran.err)) == (3, True)


def test_check_prints_the_documented_json(site):
    printed = run("check", "--candidate", "good.csv", "--model-meta", "m.yaml", "--json").json
    expected = {
        "verdict": "ACCEPTED",
        "failed_checks": [],
        "warnings": [],
        "level": 0.0125,
        "surprise_bits": 0,
    }
    assert printed.items() >= expected.items()
    (criterion,) = printed["criteria"]
    expected = {"check": "PERF-001", "metric": "auroc", "vs": "previous", "subgroup": None, "passed": True}
    assert criterion.items() >= expected.items()
    assert min(criterion["estimate"], criterion["se"], criterion["slack"]) > 0


def test_a_dry_run_spends_nothing_and_status_counts_what_is_spent(site):
    own = cohort(seed=3, prefix="v")
    own.to_csv("vp.csv")
    better(own).to_csv("vc.csv")
    ask = ["submit", "--candidate", "good.csv", "--model-meta", "m.yaml"]
    assert run(*ask, "--dry-run").code == 0
    assert run(*ask, "--validation-candidate", "vc.csv").code == 3
    run(*ask, "--validation-candidate", "vc.csv", "--validation-previous", "vp.csv")
    now = run("status", "--json").json
    assert (now["looks_used"], now["looks_remaining"], now["preflights_used"], now["alpha_used"]) == (
        1,
        19,
        1,
        0,
    )
    assert now["surprise_bits"] == site.entries("look")[0]["bits"]
    assert now["next_level"] == pytest.approx(0.0125 / 2 ** now["surprise_bits"])


def test_show_sets_told_beside_true_and_keeps_control_characters_from_the_terminal(site):
    run("submit", "--candidate", "bad.csv", "--model-meta", "m.yaml", "--mode", "exact")
    shown = run("ledger", "show", "--open").out
    assert shown.splitlines()[-2].split()[2:8] == ["look", "-", r"v\x1b[2J", "no", "exact", "FAILED"]
    assert run("ledger", "show", "--entry", 3, "--open").json == site.entries()[3]


def test_verify_takes_receipts_and_keys_as_text_or_files_and_fails_with_1(site, tmp_path):
    receipt = site.guard().submit("good.csv", META).receipt
    (tmp_path / "receipts").write_text(f"{receipt}\r\n{receipt}\r\n")
    (tmp_path / "none").touch()
    key = site.entries()[0]["public_key"]
    assert (
        run("ledger", "verify", "--receipt", "receipts", "--receipt", receipt, "--json").json["receipts"] == 3
    )
    assert run("ledger", "verify", "--receipt", "none").code == 3
    assert "There is no file 'recipts'" in run("ledger", "verify", "--receipt", "recipts").err
    assert [run("ledger", "verify", "--public-key", each).code for each in (key, "ab" * 32)] == [0, 1]
    with site.ledger.open("ab") as log:
        log.write(b'{"half')
    assert run("ledger", "verify", "--json").json["entry"] == 4
    assert [run("ledger", command).code for command in ("verify", "repair", "verify")] == [1, 0, 0]


def test_help_and_verify_import_nothing_heavy(site):
    site.guard().submit("good.csv", META)
    script = """
import sys
from medagentrx.cli import run
assert run(["--help"]) == run(["ledger", "verify"]) == 0
print(sorted({"numpy", "pandas", "pyarrow", "scipy", "yaml", "jinja2", "fastapi"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"
