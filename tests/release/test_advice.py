"""What `status`, a refusal, `plan power` and `init` say is what the next request meets."""

import re

import pandas as pd
import pytest

from medagentrx import InputError
from medagentrx.power import forecast
from tests.support import META, Site, better, cohort, run, worse


def status(site):
    return run("status", site.plan, "--json").json


@pytest.mark.parametrize(
    "plan",
    [
        {"max_updates": 3, "looks": 23},
        {"max_updates": 3, "looks": 2},
        {"max_updates": 1, "performance": {"alpha_spending": "alpha_investing"}},
        {"max_updates": 2, "looks": 18, "performance": {"alpha_spending": "alpha_investing"}},
    ],
)
def test_status_counts_the_checks_that_can_really_run(tmp_path, plan):
    site, said = Site(tmp_path, cohort(300), **plan), []
    site.guard().preflight(better(site.table), META)
    while True:
        said.append(status(site)["checks_remaining"])
        if site.check(worse(site.table)).verdict == "OUTSIDE_PLAN":
            break
    assert said == list(range(len(said)))[::-1]
    assert len(said) > 1


def test_status_offers_no_check_once_the_updates_are_used(tmp_path):
    site = Site(tmp_path, performance={"alpha_spending": "alpha_investing"})
    assert site.check(better(site.table))
    assert status(site)["checks_remaining"] == 0
    assert "No further formal check can run under this plan. PLAN-004" in run("status", site.plan).out


def test_status_and_the_forecast_know_that_this_periods_updates_are_used(tmp_path):
    site = Site(tmp_path, max_updates=3, update_frequency={"max_per": "year", "count": 1})
    assert site.check(better(site.table))
    (message,) = site.check(better(site.table)).messages
    assert f"No further formal check can run today. {message}" in run("status", site.plan).out
    assert forecast(site.plan, draws=20).outlooks[0].refused == message


@pytest.mark.parametrize("reserved", [0, 1])
def test_an_agent_is_sent_to_a_formal_check_only_if_one_can_run(tmp_path, reserved):
    site = Site(tmp_path, looks=1 + reserved, reserved=reserved)
    site.guard().submit(better(site.table), META)
    advised = "ask for a formal check" in site.guard().submit(better(site.table), META).reason
    assert advised == bool(site.check(better(site.table))) == bool(reserved)


@pytest.fixture
def started(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def init(table, *options):
        table.to_csv("cohort.csv", index=False)
        return run("init", "cohort.csv", "--seed", 0, *options).out

    return init


def test_the_forecast_is_for_the_release_set_that_the_plan_pins(started, tmp_path):
    table, new = cohort(4000), cohort(800, seed=3, prefix="n")
    started(table, "--max-updates", 2)
    new.to_parquet("new.parquet")
    plan, prints = (
        tmp_path / "change-plan.yaml",
        [run("fingerprint", f"{n}.parquet").out for n in ("release", "new")],
    )
    plan.write_text(plan.read_text().replace(*map(str.strip, prints)))
    assert run("plan", "adopt").code == 0
    with pytest.raises(InputError, match="not the one that the plan pins"):
        forecast(draws=20)
    pd.concat([table, new])[["row_id", "y_score"]].to_parquet("previous.parquet")
    worse(new).to_csv("scores.csv")
    assert run("check", "--candidate", "scores.csv", "--release-set", "new.parquet").code == 1
    assert forecast(draws=20).rows == 800


@pytest.mark.long
def test_init_gives_the_forecasts_size_and_a_margin_that_does(started):
    told = started(cohort(600), "--max-updates", 3)
    assert "That is for the first check" in told and "allows one formal check" not in told
    needed, margin = re.search(r"it needs about ([\d,]+), or `--margin ([\d.]+)`", told).groups()
    enough = forecast(bits=[0], draws=400).outlooks[0].together.equal.enough
    assert int(needed.replace(",", "")) == pytest.approx(enough, rel=0.2)
    assert "WARNING" not in started(cohort(600), "--max-updates", 3, "--margin", margin, "--out", "wider")
    assert forecast("wider/change-plan.yaml", bits=[0], draws=400).outlooks[0].together.equal.power > 0.7


@pytest.mark.long
def test_init_steers_a_small_cohort_to_an_accrual_that_does(started):
    events = re.search(r"start again with `--accrue-to (\d+)`", started(cohort(400)))[1]
    told = started(cohort(400), "--accrue-to", events, "--out", "accruing")
    assert "WARNING" not in told and f"% by {int(events):,}. Bring new patients" in told
    short = started(cohort(400), "--accrue-to", 200, "--out", "short")
    assert int(re.search(r"WARNING.*`--accrue-to (\d+)`", short)[1]) == pytest.approx(int(events), rel=0.3)


def test_init_says_when_the_sealed_set_is_past_the_accrual_already(started):
    assert "`--accrue-to 50` has no effect" in started(cohort(1000), "--accrue-to", 50)
    assert "no effect" not in started(cohort(1000), "--accrue-to", 900, "--out", "later")


def test_the_cohort_that_init_split_serves_as_previous(started):
    table = cohort(4000)
    told = started(table)
    assert "Sealed" in told and "1 formal check" in told and "first check" not in told
    better(table).to_csv("scores.csv")
    assert run("submit", "--candidate", "scores.csv", "--previous", "cohort.csv", "--mode", "exact").code == 0
