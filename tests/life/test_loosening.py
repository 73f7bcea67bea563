"""A looser plan shows, needs its signatures, and never judges rows that a check has read."""

import pandas as pd
import pytest

from medagentrx import InputError, Study
from tests.life.years import GOOD, Hospital, model
from tests.naming import last_check
from tests.support import AUROC, cohort, fingerprint, run

WORSE, WIDE = model(1.1), [AUROC | {"margin": 0.2}]


def test_fail_widen_the_margin_and_check_again_is_not_released(tmp_path):
    site = Hospital(tmp_path)
    assert site.check(WORSE).verdict == "FAILED"
    site.revise(2, criteria=WIDE)
    ran = site.run("plan", "adopt")
    assert ran.code == 0 and "Loosened: " in ran.out and "PLAN-007" in ran.out
    assert site.entries("plan")[-1]["by"].startswith("login ")
    assert site.check(WORSE).failed_checks == ("PLAN-007",)

    # Nor by way of a third revision, or with the set less one row.
    site.revise(3, criteria=WIDE, release=(trimmed := site.sealed[1:]))
    Study.open(site.plan).adopt_plan()
    assert site.check(WORSE, release_set=trimmed).failed_checks == ("PLAN-007",)

    site.revise(4, criteria=WIDE)
    Study.open(site.plan).adopt_plan()
    site.add(500)
    assert (bool(site.check(WORSE)), site.rows_read()) == (True, [500])
    assert site.replays()


def test_rows_open_again_under_the_strict_plan_and_a_larger_budget_closes_none(tmp_path):
    site = Hospital(tmp_path)
    site.check(WORSE)
    for revision, changes in ((2, {"criteria": WIDE}), (3, {"looks": 99})):
        site.revise(revision, **changes)
        assert Study.open(site.plan).adopt_plan().loosened
    assert site.check(GOOD)


def test_new_patients_do_not_open_a_secondary_holdout_that_a_stricter_plan_has_read(tmp_path):
    second, validator = cohort(400, 9, "h"), {"validator": "honest_eval.secondary_holdout"}
    data = {"secondary_holdout": {"sha256": fingerprint(second)}}
    site = Hospital(tmp_path, criteria=[AUROC, validator], data=data)

    def checked(candidate):
        return site.check(candidate(pd.concat([site.everyone, second])), secondary_holdout=second)

    assert checked(WORSE).verdict == "FAILED"
    site.revise(2, criteria=[*WIDE, validator])
    Study.open(site.plan).adopt_plan()
    site.add(500)
    refused = checked(WORSE)
    assert refused.failed_checks == ("PLAN-007",) and "secondary holdout" in refused.messages[0]
    site.revise(3)
    Study.open(site.plan).adopt_plan()
    assert checked(GOOD) and site.replays()


@pytest.fixture
def signed(tmp_path):
    keys = {name: tmp_path / name for name in ("Lead", "Quality", "Scientist")}
    public = {name: run("key", "new", path).out.strip() for name, path in keys.items()}
    site = Hospital(tmp_path / "site", approvals={"release": 1, "loosening": 2, "approvers": public})
    site.keys = keys
    site.add(100)
    return site


def test_a_looser_plan_waits_for_the_old_plans_approvers(signed):
    site, keys = signed, signed.keys
    site.revise(2, criteria=WIDE, approvals={"release": 0})
    for given in ({}, {"by": "Scientist"}, {"reason": "Too strict."}):
        with pytest.raises(InputError, match="Give your name as `by`, and a `reason`"):
            Study.open(site.plan).adopt_plan(**given)
    assert site.run("plan", "adopt", "--by", "Scientist", "--reason", "Too strict.").code == 4
    assert site.check(GOOD).failed_checks == ("PLAN-001",)
    for by, key, message in (
        ("scientist ", "Scientist", "asked for this revision"),
        ("Lead", "Quality", "not signed with the key"),
        ("Nobody", "Lead", "not one of the plan's approvers"),
    ):
        with pytest.raises(InputError, match=message):
            Study.open(site.plan).approve_plan(revision=2, by=by, reason="Agreed.", key=keys[key])
    assert not Study.open(site.plan).approve_plan(revision=2, by="Lead", reason="Agreed.", key=keys["Lead"])
    with pytest.raises(InputError, match="has approved this revision already"):
        Study.open(site.plan).approve_plan(revision=2, by="Lead", reason="Again.", key=keys["Lead"])
    assert (site.status.revision, site.status.proposed_revision, len(site.entries("proposal"))) == (1, 2, 2)
    ran = site.run(
        "approve", "--revision", 2, "--by", "Quality", "--reason", "Agreed.", "--key", keys["Quality"]
    )
    assert (ran.code, site.status.revision, site.status.proposed_revision) == (0, 2, None)
    assert [each["by"] for each in site.entries("plan")[-1]["approvals"]] == ["Lead", "Quality"]
    assert site.replays()


def test_a_stricter_plan_waits_for_nobody_and_only_the_file_that_waits_is_signed(signed):
    signed.revise(2, criteria=WIDE)
    Study.open(signed.plan).adopt_plan(by="Scientist", reason="Too strict.")
    signed.revise(2, criteria=[AUROC | {"margin": 0.01}])
    with pytest.raises(InputError, match="is not the revision that waits"):
        Study.open(signed.plan).approve_plan(revision=2, by="Lead", reason="Agreed.", key=signed.keys["Lead"])
    assert Study.open(signed.plan).adopt_plan()
    assert signed.status.proposed_revision is None


def test_a_revision_needs_enough_other_approvers_and_each_approval_a_reason(tmp_path):
    key = run("key", "new", tmp_path / "key").out.strip()
    site = Hospital(tmp_path / "site", approvals={"approvers": {"Lead": key}})
    site.add(100)
    site.revise(2, criteria=WIDE)
    signing = {"by": "Lead", "key": tmp_path / "key"}
    with pytest.raises(InputError, match="leaves 0 of the plan's approvers"):
        Study.open(site.plan).adopt_plan(by="Lead", reason="Too strict.")
    assert not Study.open(site.plan).adopt_plan(by="Scientist", reason="Too strict.")
    with pytest.raises(InputError, match="reason"):
        Study.open(site.plan).approve_plan(revision=2, reason=" ", **signing)
    assert Study.open(site.plan).approve_plan(revision=2, reason="Agreed.", **signing)


def test_nobody_who_asked_for_a_stage_approves_the_check(signed):
    site = signed
    site.revise(2, performance={"accrual": {"max_events": 1500}})
    if not Study.open(site.plan).adopt_plan(by="Scientist", reason="Few events."):
        for name in ("Lead", "Quality"):
            Study.open(site.plan).approve_plan(revision=2, by=name, reason="Agreed.", key=site.keys[name])
    assert site.check(model(0.68), by="Lead").verdict == "UNDECIDED"
    site.add(2500)
    assert site.go_on(model(0.68), by="Scientist").verdict == "PENDING"
    with pytest.raises(InputError, match="Lead asked for this check"):
        Study.open(site.plan).approve(
            entry=last_check(site), by="Lead", reason="Fine.", key=site.keys["Lead"]
        )
    assert Study.open(site.plan).approve(
        entry=last_check(site), by="Quality", reason="Fine.", key=site.keys["Quality"]
    )
    assert site.replays()


def test_nobody_can_put_their_own_key_in_an_approvers_place(tmp_path):
    theirs, own = (run("key", "new", tmp_path / name).out.strip() for name in "ab")
    site = Hospital(
        tmp_path / "site", approvals={"approvers": {"Lead": theirs}}, performance={"max_gain": 0.01}
    )
    assert site.check(GOOD, by="Scientist").verdict == "PENDING"
    site.revise(2, approvals={"approvers": {"Lead": own}})
    assert not Study.open(site.plan).adopt_plan(by="Scientist", reason="A new key.")
