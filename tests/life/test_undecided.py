"""Group-sequential checks."""

import pytest
from scipy.stats import multivariate_normal, norm

from medagentrx import InputError, Study
from medagentrx.criteria import Finding, Measurement, Severity
from medagentrx.guard import Guard
from medagentrx.plan.model import Accrual
from medagentrx.protocol.records import Observed
from medagentrx.protocol.stages import goes_on, stage_of
from medagentrx.release import check
from tests.life.years import BAD, GOOD, REVIEWED, Hospital, model
from tests.naming import last_check
from tests.support import META

MODEST = model(0.6)


def accruing(folder, most=900, **performance):
    return Hospital(folder, 150, performance={"accrual": {"max_events": most}, **performance})


def test_an_undecided_check_passes_later_and_spends_its_alpha_once(tmp_path):
    site = accruing(tmp_path)
    first = site.check(MODEST)
    assert (first.verdict, first.failed_checks, bool(first)) == ("UNDECIDED", (), False)
    assert site.go_on(MODEST).failed_checks == ("LIFE-005",)
    with pytest.raises(InputError, match="again with `--continue`"):
        site.check(MODEST)
    site.add(1200)
    Guard(site.plan).submit(GOOD(site.table), META)
    assert "Run `medagentrx check --continue`" in site.run("status").out
    second = site.go_on(MODEST)
    assert (second.verdict, second.candidate, site.rows_read()) == ("ACCEPTED", first.candidate, [150, 1200])
    assert (site.status.checks_used, site.status.alpha_used, site.status.undecided_check) == (
        1,
        0.00625,
        None,
    )

    # The two stages together have spent alpha t^2, by scipy's bivariate normal.
    early, late = second.stage.events
    assert late == site.sealed["y_true"].sum() + site.newest["y_true"].sum()
    both = multivariate_normal(cov=[[1, rho := (early / late) ** 0.5], [rho, 1]])
    assert 1 - both.cdf(norm.isf([first.level, second.level])) == pytest.approx(
        0.00625 * (late / 900) ** 2, rel=0.01
    )
    assert site.go_on(MODEST).failed_checks == ("LIFE-005",)
    assert site.replays()


def test_it_fails_at_max_events_or_sooner_for_plain_harm(tmp_path):
    site = accruing(tmp_path, 150)
    assert site.check(model(0.8)).verdict == "UNDECIDED"
    site.add(300)
    last = site.go_on(model(0.8))
    assert (last.verdict, last.stage.is_last) == ("FAILED", True)
    harmed = accruing(tmp_path / "harm").check(model(9))
    assert (harmed.verdict, harmed.stage.fraction < 0.1) == ("FAILED", True)


def test_a_changed_candidate_is_refused_for_nothing(tmp_path):
    site = accruing(tmp_path)
    with pytest.raises(InputError, match="none to continue"):
        site.go_on(MODEST)
    site.check(MODEST)
    site.add()
    before = site.snapshot()
    for options, message in (
        ({"candidate": GOOD(site.everyone)}, "150 scores of rows that the check has read"),
        ({"candidate": MODEST(site.newest)}, "lacks 150 of the 150 row ids"),
        ({"candidate": MODEST(site.sealed)}, "lacks 600 of the 600 row ids of the patients added"),
        ({"candidate": MODEST(site.everyone), "model_meta": META | {"version": "3"}}, "is of 2"),
        ({}, "does not hold 2"),
    ):
        with pytest.raises(InputError, match=message):
            check(site.plan, continues=True, **options)
    assert site.snapshot() == before
    rounded = MODEST(site.everyone).round({"y_score": 12})
    again = [check(site.plan, candidate=rounded, continues=True, request_id="a") for _ in range(2)]
    assert again[0] == again[1] and len(again[0].stage.events) == 2
    assert site.replays()


@pytest.mark.parametrize(("rows", "read", "bits"), [("fresh", [400], 0), ("all", [150, 400], 1)])
def test_giving_a_check_up_costs_its_alpha_and_its_rows_or_its_bit(tmp_path, rows, read, bits):
    site = accruing(tmp_path, release_rows=rows)
    site.check(MODEST)
    if rows == "fresh":
        assert site.check(GOOD, "3").failed_checks == ("LIFE-005",)
        assert site.status.undecided_check
    site.add(400)
    Guard(site.plan).submit(GOOD(site.everyone), META)
    assert site.rows_read("look") == [300]
    new = site.check(BAD, "3", end_checks=[last_check(site)])
    assert (site.rows_read(), "LIFE-006" in new.warnings) == (read, True)
    assert (site.status.alpha_used, new.stage.overall) == (
        0.0125,
        pytest.approx(0.00625 / 2**bits * REVIEWED),
    )
    assert site.replays()


def test_a_revision_ends_it(tmp_path):
    site = accruing(tmp_path)
    site.check(MODEST)
    site.revise(2, looks=10)
    assert "was undecided, and has ended" in site.run("plan", "adopt", "--end-check", last_check(site)).out
    Study.open(site.plan).add_data(site.patients())
    assert "No check is undecided" in site.go_on(MODEST).messages[0]


def test_the_exit_code_is_4(tmp_path):
    site = accruing(tmp_path)
    (tmp_path / "meta.yaml").write_text("{version: '2', modification_id: M1}")
    codes = []
    for rows, flags in ((10, ("--model-meta", tmp_path / "meta.yaml")), (1200, ("--continue",))):
        site.add(rows)
        MODEST(site.everyone).to_csv(tmp_path / "scores.csv", index=False)
        codes.append(site.run("check", "--candidate", tmp_path / "scores.csv", *flags).code)
    assert codes == [4, 0]


def test_a_stage_with_no_new_event_or_next_to_no_alpha_cannot_pass():
    plan = Accrual(600)
    assert stage_of(plan, 0.025, (), 300).level == pytest.approx(0.025 / 4)
    assert stage_of(plan, 0.025, (0, 300, 300), 600).level == stage_of(plan, 0.025, (300,), 600).level
    for idle in (stage_of(plan, 0.025, (300,), 300), stage_of(Accrual(600, "obrien_fleming"), 0.025, (), 20)):
        assert (idle.level, goes_on(Observed((measured(9),), stage=idle))) == (0, True)


def test_a_stage_is_idle_unless_it_has_more_events_than_every_earlier_one():
    assert stage_of(Accrual(600), 0.025, (100, 300), 300).level == 0


def measured(distance, **more):
    return Measurement(
        "auroc", **{"se": 1.0, "distance": distance, "critical": 2.0, "check": "PERF-001"} | more
    )


@pytest.mark.parametrize(
    ("events", "found", "undecided"),
    [
        (299, [measured(9)], False),
        (299, [measured(9), measured(1)], True),
        (299, [measured(-3)], True),
        (299, [measured(-3.1)], False),
        (299, [measured(-3.1, test_se=2.0)], True),
        (299, [measured(-1, se=0.0)], True),
        (299, [measured(1), measured(-9, binding=False)], True),
        (300, [measured(0)], True),
        (300, [measured(-0.1)], False),
        (599, [measured(None)], True),
        (600, [measured(1)], False),
        (10, [measured(1, test="screen")], False),
        (10, [measured(1, check="leak")], False),
    ],
)
def test_when_a_check_goes_on(events, found, undecided):
    findings = (Finding(Severity.INFO, "", validator="leak"),)
    assert (
        goes_on(Observed(tuple(found), findings, stage=stage_of(Accrual(600), 0.025, (), events)))
        == undecided
    )
