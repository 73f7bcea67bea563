"""`plan renew`: fresh patients give a way on, and nothing that was spent comes back."""

import shutil
from pathlib import Path

import pytest
import yaml

from medagentrx import Study
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from medagentrx.errors import InputError
from medagentrx.plan.editing import edited
from medagentrx.plan.loader import load_plan, parse_plan
from medagentrx.plan.loosening import loosenings
from medagentrx.store.ledger import Ledger
from tests.certifying.clinic import Clinic, patients
from tests.life.years import BAD, FIRST, GOOD, REVIEWED, Hospital, model
from tests.support import AUROC, META, cohort, plan_for, run

STORED = Path(__file__).parents[1] / "stored"


def renew(site, **options):
    return Study.open(site.plan).renew_plan(**options)


def spent(site):
    """What each set that the ledger knows has spent and told."""
    state = state_of(site.ledger)
    return {part: (state.account(part), state.bits(part)) for part in state.pins}, site.status.looks_remaining


@pytest.fixture
def failed(tmp_path):
    """A study whose one check has failed, and that has new patients."""
    site = Hospital(tmp_path / "site", max_updates=1)
    assert site.check(BAD).verdict == "FAILED"
    site.add()
    return site


@pytest.mark.parametrize("spending", ["bonferroni", "alpha_investing"])
@pytest.mark.parametrize("sets", [{}, {"sealed": 0, "reserved": 2}], ids=["sealed", "unsplit"])
def test_round_after_round_reads_only_new_patients_at_the_same_level(tmp_path, sets, spending):
    site = Hospital(tmp_path, max_updates=1, performance={"alpha_spending": spending}, **sets)
    assert site.check(BAD).verdict == "FAILED"
    serving, first = FIRST, site.entries("check")[0]["level"]
    for number, candidate in enumerate((model(0.3), BAD, model(0.1), GOOD)):
        site.add(1500 + number, serving, **({} if serving is FIRST else {"anchor": FIRST}))
        assert spending == "alpha_investing" or not site.status.checks_remaining
        before = spent(site)
        assert renew(site).revision == number + 2
        assert spent(site) == before
        result = site.check(candidate, version=str(number))
        assert result.verdict == ("FAILED" if candidate is BAD else "ACCEPTED")
        assert site.rows_read() == [1500 + number]
        assert (
            first * REVIEWED - 1e-12 <= site.entries("check")[-1]["level"] <= 0.025
        )  # a pass earns alpha-investing a little
        serving = serving if candidate is BAD else candidate
    assert site.replays()


def test_a_plan_without_an_anchor_gets_one_when_it_allows_more_releases(tmp_path):
    site = Hospital(tmp_path, sealed=6000, max_updates=1, criteria=[AUROC | {"margin": 0.05}])
    assert site.check(model(1.1))
    site.add(6000, model(1.1), anchor=FIRST)
    assert "first model too" in renew(site).messages[-1]
    assert site.check(model(1.6), version="3").verdict == "FAILED"
    tests = site.entries("check")[-1]["observed"]["measurements"]
    assert {each["vs"]: each["passed"] for each in tests} == {"previous": True, "anchor": False}


def test_alpha_that_is_left_is_used_before_any_new(tmp_path):
    site = Hospital(tmp_path, max_updates=2)
    site.check(BAD)
    site.add(700)
    sealed = load_plan(site.plan).checked_set
    renew(site)
    assert (load_plan(site.plan).checked_set, site.status.checks_remaining) == (sealed, 1)
    assert site.check(GOOD) and site.rows_read() == [700]


def test_it_changes_nothing_where_it_cannot_help(tmp_path):
    site = Hospital(tmp_path / "once", max_updates=1)

    def stops(message):
        before = site.plan.read_bytes(), site.entries()
        with pytest.raises(InputError, match=message):
            renew(site)
        assert (site.plan.read_bytes(), site.entries()) == before

    site.add(100)
    stops("needs no renewal")
    site.check(BAD)
    stops("no fresh patients")
    site.add(100, to="locked")
    stops("no fresh patients")
    site.add(100)
    site.revise(2, criteria=[AUROC | {"margin": 0.2}])
    stops("edits that are not in force")
    site = Hospital(tmp_path / "yearly", performance={"checks_a_year": 1, "release_rows": "fresh"})
    site.check(BAD)
    site.add(100)
    stops("365 days")


def test_it_ends_no_open_check_unasked(tmp_path):
    site = Hospital(tmp_path, max_updates=1, performance={"accrual": {"max_events": 1500}})
    assert site.check(model(0.68)).verdict == "UNDECIDED"
    site.add(700)
    before, entry = site.plan.read_bytes(), site.entries("check")[-1]["seq"]
    assert f"--end-check {entry}" in site.run("plan", "renew").err
    assert site.plan.read_bytes() == before
    assert site.run("plan", "renew", "--end-check", entry).code == 0


@pytest.mark.parametrize("way_on", ["renew", "adopt"])
def test_a_kill_between_the_file_and_the_entry_leaves_a_way_on(failed, monkeypatch, way_on):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ledger, "record", killed)
        renew(failed)
    assert (load_plan(failed.plan).revision, failed.status.revision) == (2, 1)
    assert failed.run("plan", way_on).code == 0
    assert failed.check(GOOD) and failed.replays()


def test_approvers_sign_first_and_the_old_plan_can_serve_meanwhile(tmp_path):
    key = run("key", "new", tmp_path / "key").out.strip()
    site = Hospital(tmp_path / "site", max_updates=1, approvals={"approvers": {"Lead": key}})
    (shared := site.folder / "agent/change-plan.yaml").parent.mkdir()
    shared.write_text("old")
    assert site.check(model(0.3))
    site.add(1500, model(0.3), anchor=FIRST)
    old, asking = site.plan.read_bytes(), ("plan", "renew", "--by", "Scientist", "--reason", "New patients.")
    assert "Give your name" in site.run("plan", "renew").err and site.plan.read_bytes() == old
    assert (site.run(*asking).code, site.status.revision, shared.read_text()) == (4, 1, "old")
    shutil.copy(site.folder / "change-plan.revision-1.yaml", site.plan)
    assert site.plan.read_bytes() == old
    assert "waiting already" in site.run(*asking).err and len(site.entries("proposal")) == 1
    assert Study.open(site.plan).approve_plan(revision=2, by="Lead", reason="Agreed.", key=tmp_path / "key")
    assert yaml.safe_load(shared.read_text())["plan"]["revision"] == 2
    assert site.check(GOOD, version="3") and site.replays()


@pytest.mark.parametrize("reuse", ["sealed", "adjusted"])
def test_a_study_of_models_from_init_keeps_its_comments_and_its_agent_sees_no_hash(tmp_path, reuse):
    clinic = Clinic(tmp_path, "--reuse", reuse)
    study, shared = Study.open(clinic.study), clinic.study / "agent/change-plan.yaml"
    comments = [line for line in clinic.plan.read_text().splitlines() if "#" in line]
    shared.chmod(0o640)
    assert study.check(model=clinic.model("bad", (0.1, 0, 1)), model_meta=META).verdict == "FAILED"
    for number, weights in enumerate(((1, 0.3, 0.1), (1, 0.35, 0.15)), 1):
        study.add_data(patients(3000, number, f"q{number}"))
        assert run("plan", "renew", clinic.plan).code == 0
        candidate = clinic.model(f"v{number}", weights)
        assert study.submit(model=candidate, model_meta=META).looks_used
        assert study.check(model=candidate, model_meta=META | {"version": str(number)}).verdict == "ACCEPTED"
    assert [line for line in clinic.plan.read_text().splitlines() if line in comments] == comments
    assert (load_plan(shared).revision, shared.stat().st_mode & 0o777) == (3, 0o640)
    assert not any(each in shared.read_text() for each in state_of(clinic.ledger).pins)
    assert replay(clinic.ledger).corrections == ()


def test_a_stored_study_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "format-1/adjusted", tmp_path / "stored")
    study, new = Study.open(folder), cohort(1500, 77, "n")
    study.add_data(new, scored_by=study.status().in_service, anchor=model(0.9)(new))
    assert study.renew_plan()
    assert study.check(GOOD(new), META | {"version": "9"}).verdict == "ACCEPTED"
    assert replay(folder / "ledger.jsonl").checks


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("flow", [True, False, None])
@pytest.mark.parametrize("start", ["", "\ufeff# Prüfung\n"])
def test_an_edit_gives_the_values_in_any_layout(flow, newline, start):
    text = yaml.safe_dump(plan_for(cohort(50)), default_flow_style=flow).rstrip()
    plan = parse_plan(f"{start}{text}  # the end".replace("\n", newline).encode(), "plan")
    criteria = [AUROC | {"vs": ["previous", "anchor"]}, AUROC | {"metric": "brier"}]
    values = plan_for(cohort(50), criteria=criteria, release=cohort(9), max_updates=3, task="binary")
    source = edited(plan, values)
    assert parse_plan(source, "plan").values == values
    assert b"# the end" in source and source.count(b"\n") == source.count(newline.encode())


def test_fewer_shares_are_a_loosening_even_beside_more_updates():
    def plan(updates, shares):
        values = plan_for(cohort(50), max_updates=updates, performance={"checks_a_set": shares})
        return parse_plan(yaml.safe_dump(values).encode(), "plan")

    assert [each.key for each in loosenings(plan(2, 2), plan(4, 1)) if each.acceptance] == [
        "performance.checks_a_set"
    ]
    assert [each.acceptance for each in loosenings(plan(2, 2), plan(4, 2))] == [False]


def test_a_value_that_an_alias_shares_is_not_changed_by_the_way(tmp_path):
    site = Hospital(tmp_path, max_updates=1)
    text = site.plan.read_text().replace("revision: 1", "revision: &one 1")
    site.plan.write_text(text := text.replace("max_updates: 1", "max_updates: *one"))
    site.check(BAD)
    site.add(100)
    assert "YAML alias" in site.run("plan", "renew").err and site.plan.read_text() == text
