import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from time_machine import travel

from medagentrx import InputError
from medagentrx.audit.history import status
from medagentrx.study import handling as study
from medagentrx.tables import schema
from tests.support import AUROC, META, Site, better, cohort, run, scored, validation, worse

ADJUSTED = {"reuse": "adjusted"}


def test_a_check_reports_each_criterion_at_its_level(tmp_path):
    site = Site(tmp_path, max_updates=2)
    result = site.check(better(site.table))
    assert (result.verdict, result.failed_checks, result.warnings) == ("ACCEPTED", (), ())
    assert (result.level, result.surprise_bits, bool(result)) == (0.0125, 0, True)
    (auroc,) = result.criteria
    critical = stats.t.isf(0.0125, site.table["y_true"].value_counts().min() - 1)
    assert auroc.slack == pytest.approx((auroc.estimate + 0.02) / auroc.test_se - critical)
    assert auroc.test_se > auroc.se


def test_bonferroni_spends_a_share_on_each_check_passed_or_not(tmp_path):
    site = Site(tmp_path, max_updates=2)
    results = [site.check(worse(site.table)) for _ in range(3)]
    assert [(r.verdict, r.failed_checks, r.level) for r in results] == [
        ("FAILED", ("PERF-001",), 0.0125),
        ("FAILED", ("PERF-001",), 0.0125 / 2),  # the first verdict told one bit
        ("OUTSIDE_PLAN", ("LIFE-002",), None),
    ]
    assert not any(results)


def test_alpha_investing_earns_on_a_pass_pays_on_a_failure_and_is_capped(tmp_path):
    site = Site(tmp_path, max_updates=3, performance={"alpha_spending": "alpha_investing"})
    wealth, left = 0.025 * 0.975, 3
    for model in (worse, better, worse, better, better):
        level = min(wealth / (1 + wealth) / left, 0.025)
        result = site.check(model(site.table))
        assert result.level == pytest.approx(level / 2**result.surprise_bits)
        wealth, left = (wealth + 0.025, left - 1) if model is better else (wealth - level / (1 - level), left)
    assert level == 0.025
    assert site.check(better(site.table)).failed_checks == ("PLAN-004",)


def test_update_frequency_counts_accepted_updates_by_the_calendar(tmp_path, monkeypatch):
    site = Site(tmp_path, max_updates=5, update_frequency={"max_per": "quarter", "count": 1})

    def on(month, day, model):
        with travel(f"2017-{month:02}-{day:02}"):
            return site.check(model(site.table)).failed_checks

    days = [(1, 1, worse), (1, 1, better), (3, 31, better), (4, 1, better)]
    assert [on(*day) for day in days] == [("PERF-001",), (), ("PLAN-004",), ()]


def test_looks_spend_no_alpha_and_never_count_as_updates(tmp_path):
    site = Site(tmp_path)
    for mode in ("thresholdout", "exact"):
        site.guard(mode=mode).submit(better(site.table), META)
    now = status(site.ledger)
    assert (now.alpha_used, now.updates_used, now.next_level) == (0, 0, 0.025 / 2**now.surprise_bits)
    told = site.guard(previous=better(site.table), test_set=site.table).submit(better(site.table), META)
    assert told.failed_checks == ("DATA-006",), "a yes does not make a candidate the previous model"


def test_an_adjusted_check_pays_for_every_answer(tmp_path):
    site = Site(tmp_path, data=ADJUSTED, max_updates=2)
    guard, bits, yeses = site.guard(), 0.0, 0
    for number, model in enumerate((better, worse, better)):
        allowed, chance = guard.submit(model(site.table), META).allowed, (yeses + 0.5) / (number + 1)
        bits, yeses = bits - math.log2(chance if allowed else 1 - chance), yeses + allowed
    first = site.check(worse(site.table))
    assert (first.surprise_bits, first.level) == pytest.approx((bits, 0.0125 * 2**-bits))
    assert site.check(worse(site.table)).surprise_bits == pytest.approx(bits + 1), "a check tells a bit too"
    assert {look["level"] for look in site.entries("look")} == {0.0125}, "looks run at the plain level"


def test_an_exact_look_is_priced_for_each_check_that_reads_labels(tmp_path):
    site = Site(tmp_path, criteria=[AUROC, {"metric": "brier", "test": "at_most", "value": 0.25}])
    site.guard(mode="exact").submit(better(site.table), META)
    site.guard(mode="exact").submit(better(site.table), META, validation=validation(better))
    blind, foretold = site.entries("look")
    assert (blind["chances"], blind["bits"]) == ({"PERF-001": 0.5, "PERF-007": 0.5}, 2)
    assert foretold["bits"] == pytest.approx(-2 * math.log2(0.98), abs=0.01)


def test_the_price_of_an_answer_is_fixed_without_test_labels(tmp_path):
    chances = []
    for name, labels in (
        ("true", cohort()["y_true"]),
        ("other", cohort(seed=1)["y_true"] * cohort()["y_true"]),
    ):
        site = Site(tmp_path / name, cohort().assign(y_true=labels))
        site.guard().submit(better(site.table), META, validation=validation(lambda t: t, n=200))
        site.guard().submit(better(site.table), META, validation=validation(better, n=150))
        chances.append([look["chances"] for look in site.entries("look")])
    assert chances[0] == chances[1]
    assert 0.02 < chances[0][1]["allowed"] < 0.98


def test_a_set_that_has_told_too_much_asks_for_fresh_data(tmp_path):
    site = Site(tmp_path, data=ADJUSTED)
    for _ in range(5):
        site.guard(noise_scale=0.01).submit(worse(site.table), META, validation=validation(better))
    result = site.check(better(site.table))
    assert (result.verdict, result.failed_checks) == ("OUTSIDE_PLAN", ("LIFE-002",))
    assert result.surprise_bits > 24.6
    assert "Fresh data" in result.messages[0]


def test_a_check_on_a_used_set_pays_for_it_whatever_the_plan_says(tmp_path):
    superior = AUROC | {"test": "superiority", "margin": 0.015}
    assert (fresh := Site(tmp_path / "fresh", criteria=[superior])).check(better(fresh.table))
    site = Site(tmp_path, criteria=[superior], data={"reuse": "unadjusted"})
    for _ in range(4):  # each no is a surprise, as the validation data are perfect
        perfect = validation(lambda t: scored(t, t["y_true"]))
        site.guard(noise_scale=0.01).submit(worse(site.table), META, validation=perfect)
    result = site.check(better(site.table))
    assert (result.verdict, result.level) == ("FAILED", pytest.approx(0.025 / 2**result.surprise_bits))
    assert result.surprise_bits > 20


def test_looks_never_read_a_sealed_set_and_checks_read_only_it(sealed, monkeypatch):
    opened, real = [], schema.read_table
    monkeypatch.setattr(schema, "read_table", lambda *given: opened.append(given[1]) or real(*given))
    for _ in range(3):
        sealed.guard().submit(better(sealed.table), META)
    assert set(opened) == {"candidate", "previous model's table", "locked set"}
    opened.clear()
    with pytest.raises(InputError, match="row ids of the release set"):
        sealed.check(better(sealed.table))
    result = sealed.check(better(sealed.both))
    assert set(opened) == {"candidate", "previous model's table", "release set"}
    assert (result.verdict, result.level, result.surprise_bits) == ("ACCEPTED", 0.0125, 0)
    assert sealed.guard().looks_remaining() == 17


def test_a_second_check_on_a_sealed_set_pays_for_the_first(sealed):
    sealed.check(worse(sealed.both))
    assert sealed.check(better(sealed.both)).level == 0.0125 / 2


def test_an_update_released_on_the_sealed_set_may_become_previous_for_looks_once(sealed):
    def look_against(model):
        return sealed.guard(previous=model(sealed.both)).submit(better(sealed.table), META).failed_checks

    assert sealed.guard().submit(better(sealed.table), META).looks_used == 1
    assert look_against(better) == ("DATA-006",)
    assert sealed.check(better(sealed.both))
    assert [look_against(better), look_against(worse), look_against(better)] == [(), ("DATA-006",), ()]


def test_a_release_set_that_shares_rows_with_the_locked_set_is_not_sealed(tmp_path):
    table = cohort()
    site = Site(tmp_path, table, release=table[:500])
    site.guard().submit(better(table), META)
    with pytest.raises(InputError, match="share rows"):
        site.check(better(table), release_set=table[:500])


def test_the_anchor_stops_a_slide_even_when_it_is_left_out(tmp_path):
    table = cohort(6000)
    drift = {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": 0.03}}
    site = Site(tmp_path, table, max_updates=5, criteria=[AUROC | {"margin": 0.03}], performance=drift)
    first, second = (scored(table, expit(table["risk"] + blur * table["blur"])) for blur in (0.95, 1.2))
    assert site.check(first).verdict == "ACCEPTED"
    assert site.check(second, previous=first, test_set=table).failed_checks == ("LIFE-001",)
    assert site.check(second, previous=first, test_set=table, anchor=first).failed_checks == ("DATA-006",)
    assert site.check(first, previous=second, test_set=table).failed_checks == ("DATA-006",)


def test_a_look_knows_that_a_release_on_the_sealed_set_replaced_its_comparator(sealed):
    sealed.guard().submit(better(sealed.table), META)
    assert sealed.check(better(sealed.both))
    sealed.guard().submit(better(sealed.table), META)
    sealed.guard(previous=better(sealed.both)).submit(better(sealed.table), META)
    warned = [[each["check"] for each in look["warnings"]] for look in sealed.entries("look")]
    assert warned == [[], ["LIFE-004"], []]


def test_a_check_that_is_resumed_in_a_later_period_counts_in_its_own(tmp_path, monkeypatch):
    site = Site(tmp_path, max_updates=5, update_frequency={"max_per": "quarter", "count": 1})

    def on(month, version="2", **options):
        with travel(f"2017-{month:02}-01"):
            return site.check(better(site.table), META | {"version": version}, **options).failed_checks

    with monkeypatch.context() as crash, pytest.raises(ZeroDivisionError):
        crash.setattr(study, "observe", lambda *_: 1 / 0)
        on(1, request_id="cut off")
    assert [on(2, "3"), on(4, request_id="cut off")] == [(), ("PLAN-004",)]


def test_a_supervisor_may_check_what_an_agent_may_not_submit(tmp_path):
    site = Site(tmp_path, max_updates=3)
    built = META | {"architecture_sha256": "a" * 64}
    assert site.check(better(site.table), built | {"modification_id": "M2"}).verdict == "ACCEPTED"
    assert site.check(better(site.table), built | {"modification_id": "M9"}).failed_checks == ("PLAN-002",)
    assert site.check(better(site.table), built | {"architecture_sha256": "b" * 64}).failed_checks == (
        "PLAN-002",
    )


def test_a_check_that_measures_nothing_spends_no_alpha(tmp_path):
    site = Site(tmp_path, data={"forbid_overlap_on": ["patient_id"]})
    leaked = site.check(better(site.table), manifest=site.table[:1])
    assert (leaked.verdict, leaked.failed_checks, leaked.criteria) == ("FAILED", ("DATA-002",), ())
    assert site.check(better(site.table), manifest=cohort(seed=1, prefix="t")).level == 0.025


def test_low_power_unbalanced_features_and_small_subgroups_warn(tmp_path):
    subgroups = {"by": ["sex"], "max_drop": 0.2, "min_events": 1000, "on_insufficient": "screen"}
    site = Site(tmp_path, performance={"power": {"min_power": 0.95}, "subgroups": subgroups})
    training = cohort(20_000, seed=1, prefix="t")
    result = site.check(better(site.table), manifest=training.assign(blur=training["blur"] + 1))
    assert (result.verdict, result.warnings) == ("ACCEPTED", ("DATA-005", "PERF-005", "PERF-006"))
    assert "blur" in result.messages[0]
    assert "risk" not in result.messages[0]
    power = stats.norm.cdf(0.02 / result.criteria[0].scale - result.criteria[0].critical)
    assert f"chance {power:.0%}" in result.messages[1]


def test_a_check_with_a_request_id_can_be_retried(tmp_path):
    site = Site(tmp_path)
    assert site.check(better(site.table), request_id="a") == site.check(better(site.table), request_id="a")
    assert len(site.entries("check")) == 1


def revise(site, table=None, revision=2, **plan):
    site.write_plan(table, plan={"id": "TEST", "revision": revision}, data=ADJUSTED, **plan)
    return run("plan", "adopt", site.plan)


def test_an_acceptance_is_not_repeated_under_another_plan(tmp_path):
    site = Site(tmp_path)
    assert site.check(better(site.table), request_id="a")
    assert revise(site).code == 0
    with pytest.raises(InputError, match="answered under another plan"):
        site.check(better(site.table), request_id="a")


def test_only_a_revision_may_mend_a_column(tmp_path):
    subgroups = {"subgroups": {"by": ["sex"], "max_drop": 0.2}}
    site = Site(tmp_path, performance=subgroups)
    site.guard().submit(better(site.table), META)
    site.table.assign(sex=site.table["sex"].to_numpy()[::-1]).to_parquet(site.previous)
    assert site.guard().submit(better(site.table), META).failed_checks == ("DATA-001",)
    assert revise(site, performance=subgroups).code == 0
    assert site.guard().submit(better(site.table), META).looks_used == 2


@pytest.mark.parametrize("change", [lambda t: t.drop(columns="blur"), lambda t: t.assign(extra=1.0)])
def test_a_validator_that_reads_every_feature_pins_their_list(tmp_path, change):
    site = Site(tmp_path, cohort(300).drop(columns="patient_id"), criteria=[{"validator": "dist_shift"}])
    manifest = cohort(300, seed=1, prefix="t")
    assert not site.guard().submit(better(site.table), META, manifest).failed_checks
    refused = site.guard(previous=change(site.table)).submit(better(site.table), META, manifest)
    assert (refused.failed_checks, "its list of features" in refused.reason) == (("DATA-001",), True)


def test_adopting_a_revision_resets_nothing(tmp_path):
    site = Site(tmp_path, data=ADJUSTED, looks=3)
    site.guard().submit(better(site.table), META)
    site.check(worse(site.table))
    before = status(site.ledger)
    assert "must rise above 1" in revise(site, revision=1, looks=5).err
    assert revise(site, looks=5, max_updates=2).code == 0
    after = status(site.ledger)
    assert (after.looks_used, after.looks_remaining, after.surprise_bits) == (2, 3, before.surprise_bits)
    assert site.check(better(site.table)).failed_checks == ("LIFE-002",)
    assert "nothing to adopt" in run("plan", "adopt", site.plan).err


@pytest.mark.parametrize(
    ("change", "used"),
    [
        (lambda t: t[1:], 3),
        (lambda t: t.assign(y_true=np.r_[1 - t["y_true"][:1], t["y_true"][1:]]), 3),
        (lambda t: cohort(seed=8), 1),
    ],
    ids=["a row dropped", "a label mended", "fresh rows under the same ids"],
)
def test_an_old_set_in_disguise_keeps_its_account(tmp_path, change, used):
    site = Site(tmp_path, data=ADJUSTED)
    for _ in range(2):
        site.guard().submit(better(site.table), META)
    table = change(site.table)
    assert "not yet pinned" in revise(site, table).out
    assert site.guard(previous=table).submit(better(table), META).looks_used == used
    assert (site.entries("look")[-1]["surprise_bits"] > 0) == (used > 1)
    assert not status(site.ledger).provisional


def test_an_old_set_in_disguise_gets_no_look_past_its_budget(tmp_path):
    site = Site(tmp_path, data=ADJUSTED, looks=1)
    site.guard().submit(better(site.table), META)
    assert revise(site, site.table[1:], looks=1).code == 0
    assert site.guard(previous=site.table[1:]).submit(better(site.table), META).failed_checks == ("DATA-004",)
