"""`Study`, on a folder and on a real server."""

import inspect
import shutil
import subprocess
import sys
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import pytest

from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.replay import replay
from medagentrx.client import RemoteGuard
from medagentrx.study.acts.base import served_acts
from tests.certifying.clinic import onnx_model, patients
from tests.life.years import GOOD, Hospital
from tests.server.servers import Served, in_process
from tests.support import META, cohort, run

INPUTS = ["age", "lactate"]


def arrivals(*arguments):
    return patients(*arguments).rename(columns={"lab": "lactate"})[["row_id", *INPUTS, "y_true"]]


@contextmanager
def in_folder():
    yield Study.open("sepsis")


@contextmanager
def on_server():
    served = Served(Path("sepsis/ledger.jsonl"))
    with (
        served.closing,
        in_process(Path("sepsis/change-plan.yaml"), "--pad", 0) as process,
        Study.open(process.url, token=served.tokens["supervisor"]) as study,
    ):
        yield study
        for custodians in (study.adopt_plan, study.recover):
            with pytest.raises(InputError, match="Only the custodian"):
                custodians(by="Lead", reason="From afar.")


@pytest.mark.parametrize("opened", [in_folder, on_server])
def test_a_study_from_its_cohort_to_a_rollback(opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrivals(3000).to_csv("cohort.csv", index=False)
    arrivals(400, 1, "q").to_csv("q2.csv", index=False)
    onnx_model(Path("v1.onnx"), [1.0, 0.35]), onnx_model(Path("v2.onnx"), [1.0, 0.45])

    Study.create("cohort.csv", out="sepsis", current_model="v1.onnx", inputs=INPUTS, seed=0, quiet=True)
    with opened() as study:
        assert study.submit(model="v2.onnx", model_meta=META).looks_used == 1
        result = study.check(model="v2.onnx", model_meta=META, by="Data scientist")
        assert (result.verdict, bool(result.certificate)) == ("ACCEPTED", True)
        assert study.add_data("q2.csv").rows == 400
        assert study.monitor().new_patients == 400
        now = study.status()
        assert (now.looks_remaining, now.in_service, now.added_rows) == (study.looks_remaining(), 1, 400)
        assert [(each.number, each.state) for each in study.releases()] == [(1, "current")]
        assert study.roll_back(by="Clinical lead", reason="A drill.").in_service == "the first model"
        assert study.releases()[0].withdrawal.reason == "A drill."
    replayed = replay("sepsis/ledger.jsonl")
    assert (replayed.looks, replayed.checks) == (1, 1)


def test_create_writes_the_plan_that_init_writes(tmp_path, capsys):
    table = cohort(1500).assign(ward=lambda t: t.index % 2)
    table.to_parquet(tmp_path / "cohort.parquet")
    key = run("key", "new", tmp_path / "key").out.strip()
    Study.create(
        table, out=tmp_path / "a", seed=0, looks=7, alert_at=0.2, subgroup="ward", approver={"Lead": key}
    )
    flags = "--looks", 7, "--alert-at", 0.2, "--subgroup", "ward", "--approver", f"Lead={key}"
    ran = run("init", tmp_path / "cohort.parquet", "--out", tmp_path / "b", *flags)

    def plan(folder):
        lines = (tmp_path / folder / "change-plan.yaml").read_text().splitlines()
        return [line for line in lines if "signing_key" not in line and "recovery_key" not in line]

    assert plan("a") == plan("b") and key in "".join(plan("a"))
    assert capsys.readouterr().out.splitlines()[-1] == ran.out.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_update": 2}, "Did you mean `max_updates`"),
        ({"looks": 0}, "a whole number from 1"),
        ({"checks_a_year": 2.5}, "a whole number from 1 to 365"),
        ({"superiority": "no"}, "True or False"),
        ({"reuse": "seal"}, "one of: auto, sealed, adjusted"),
        ({"margin": "0.02"}, "Give a number"),
        ({"signing_key": 3}, "Give a path"),
        ({"y_true": "died"}, "died"),
    ],
)
def test_create_refuses_what_the_command_would_and_writes_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Study.create(cohort(300), out=tmp_path / "study", **options)
    assert not (tmp_path / "study").exists()


def test_open_refuses_an_option_that_would_do_nothing(tmp_path):
    with pytest.raises(InputError, match="`token` is for a server"):
        Study.open(tmp_path, token="t")
    with pytest.raises(InputError, match="A server sets `seed`"):
        Study.open("http://127.0.0.1:1", token="t", seed=1)


def test_one_object_follows_a_revised_plan_and_a_restored_backup(tmp_path):
    site = Hospital(tmp_path / "site")
    study = Study.open(site.folder)
    study.submit(GOOD(site.table), META)
    site.revise(2, looks=50)
    assert study.submit(GOOD(site.table), META).failed_checks == ("PLAN-001",)
    assert study.adopt_plan(reason="More looks.").revision == 2
    shutil.copytree(site.folder, tmp_path / "backup")
    assert study.submit(GOOD(site.table), META).looks_remaining == 48

    shutil.rmtree(site.folder)
    shutil.copytree(tmp_path / "backup", site.folder)
    with pytest.raises(LedgerError):
        study.submit(GOOD(site.table), META)
    assert study.status().faults
    assert study.recover(by="Custodian", reason="The disk failed.").lost
    assert study.submit(GOOD(site.table), META).looks_remaining == 47


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_notebook_shows_results_as_tables_and_users_text_as_text(tmp_path):
    site, version = Hospital(tmp_path), "<img src=x>"
    study, meta = Study.open(site.folder), META | {"version": version}
    look, result = study.submit(GOOD(site.table), meta), study.check(GOOD(site.everyone), meta)
    named = result, study.status(), study.releases(), study.monitor(), study.roll_back(by="A", reason="B")
    pages = [Page(each._repr_html_()) for each in (look, *named)]
    assert set().union(*(page.tags for page in pages)) <= {"table", "tr", "th", "td", "br"}
    assert look.reason in pages[0].text and all(version in page.text for page in pages[1:])
    assert all(word in pages[1].text for word in ("ACCEPTED", "PERF-001", result.explanation.next_step))


def test_every_served_act_is_a_method_of_both_and_a_field_is_sent_unless_it_is_code():
    for act, route in served_acts():
        if route.name not in ("continue_check", "waiting"):  # parts of `check` and `approve`
            assert getattr(Study, route.name) is getattr(RemoteGuard, route.name)
        unsent = inspect.signature(act).parameters.keys() - act.parts().keys()
        assert unsent <= {"supervision", "progress", "monitored"} | (
            {"end_checks"} if "continue" in route.name else set()
        )


def test_the_package_and_the_command_line_start_without_the_heavy_libraries():
    code = "import sys, medagentrx.cli as c; c.run(['init', '--help']); print('numpy' in sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ("--current-model" in ran.stdout, ran.stdout.splitlines()[-1]) == (True, "False")
    code = "import sys; from medagentrx import Study; print('scipy.stats' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
