"""A look at few rows answers for the larger check, and changes nothing that a check demands."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, norm

from benchmarks.foretelling import Hospital, Looks
from benchmarks.release import world
from benchmarks.release.bench import LEVEL, MARGIN, RULES
from ledger_store.entry import read_line
from medagentrx import Study
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from medagentrx.criteria.foretelling import foretell
from medagentrx.criteria.suite import Rules
from medagentrx.explanation.answers import how_answered
from medagentrx.guard import Guard
from medagentrx.plan.loader import load_plan, parse_plan
from medagentrx.protocol.observation import foretells
from medagentrx.protocol.records import Result
from medagentrx.protocol.stored_format import record_of
from tests.criteria.trials import trial_of
from tests.support import META, cohort, plan_for, scored, worse

COLUMNS = ["row_id", "y_true", "y_score"]


def study_of(folder, table, **options):
    return Study.create(table[COLUMNS], out=folder, seed=0, quiet=True, **options)


def near_copy(table):
    return scored(table, table["y_score"] * 0.999)


def last_result(folder):
    lines = (folder / "ledger.jsonl").read_bytes().splitlines()
    record = record_of(read_line(lines[-1], len(lines) - 1))
    assert isinstance(record, Result)
    return record


def test_an_equal_model_mostly_hears_yes_and_one_that_loses_twice_the_margin_seldom(tmp_path):
    looks = Looks(Hospital(4000, 0.25, ("sex",), {"seal": 0.9}), tmp_path, np.random.default_rng(0))
    (by_proof, *equal), (_, *bad) = (np.sum([looks.hears_yes(n) for _ in range(40)], axis=0) for n in (0, 2))
    assert (looks.locked, looks.warned) == (400, False)
    assert by_proof < 20 < min(equal) and max(bad) <= binom.isf(0.01, 40, 0.2)


def test_with_ample_rows_the_look_asks_for_just_the_distance_that_the_check_will():
    """The check's own demand, on sets of its size, is the independent figure."""
    rng, suite = np.random.default_rng(0), RULES["sealed"].look

    def demand(events, rows=None):
        trial = (among := world.patients(rng, events, 5 * events)).trial(world.retrained(among, rng, 0.0))
        found = suite.measure(trial, LEVEL)
        (test,) = (foretell(suite, trial, LEVEL, rows, found) if rows else found).measurements
        return test.critical * test.scale

    foretold, real = (np.mean([demand(*sizes) for _ in range(30)]) for sizes in ((100, 4000), (800,)))
    assert foretold == pytest.approx(real, rel=0.1)


def test_no_allowance_lets_twice_the_margin_pass_a_test_of_all_patients():
    rng, table = np.random.default_rng(0), cohort(10)
    many = [{"metric": "auroc", "test": "non_inferiority", "vs": ["previous"], "margin": MARGIN}]
    many += [{**many[0], "metric": "sensitivity_at_rate", "rate": r, "margin": 0.05} for r in (0.1, 0.2, 0.3)]
    suite = Rules.of(parse_plan(json.dumps(plan_for(table, criteria=many)).encode(), "plan")).look
    among = world.patients(rng, 25, 150)
    trial = among.trial(world.retrained(among, rng, 0.0, 0.9))
    test = foretell(suite, trial, LEVEL, 1500, suite.measure(trial, LEVEL)).measurements[0]
    assert test.critical < 1.9  # it has an allowance
    assert norm.sf((test.critical * test.scale + MARGIN) / test.se) == pytest.approx(0.1)


@pytest.mark.parametrize(("events", "fails"), [(2, False), (0, True)])
def test_a_group_with_too_few_locked_rows_is_a_no_only_if_the_check_would_plainly_lack_them(events, fails):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(40) < events, np.arange(400) < 150]
    scores = expit(rng.normal(size=len(y)) + y)
    groups = {"by": ["site"], "max_drop": 0.1, "min_events": 30, "on_insufficient": "fail"}
    plan = plan_for(cohort(10), performance={"subgroups": groups})
    suite = Rules.of(parse_plan(json.dumps(plan).encode(), "plan")).look
    trial = trial_of(y, scores, scores, site=["a"] * 40 + ["b"] * 400)
    found = foretell(suite, trial, LEVEL, 9 * len(y), suite.measure(trial, LEVEL))
    assert found.failed_checks == (("PERF-005",) if fails else ())


def test_an_exact_look_tells_what_is_foretold_and_the_check_still_demands_proof(tmp_path):
    table = cohort(3000)
    study = study_of(tmp_path, table, seal=0.9)
    exact = Guard(tmp_path / "change-plan.yaml", mode="exact")
    told = exact.submit(near_copy(table), META)
    look = last_result(tmp_path)
    assert told.allowed and "foretell" in told.reason and not told.failed_checks
    assert "PERF-001" in look.failed_checks and look.observed.foretold.rows == 2700
    said = " ".join(how_answered(look))
    assert "2,700 rows would pass" in said and "the asker was told" not in said
    assert study.findings.rows(severity="blocker") == []
    short = exact.submit(worse(table), META).failed_checks
    assert "PERF-001" in short
    assert [each.validator for each in study.findings.rows(severity="blocker")] == [*short]

    checked = study.check(candidate=near_copy(table), model_meta=META)
    result = last_result(tmp_path)
    assert checked and (result.level, result.observed.foretold) == (0.025, None)
    assert replay(tmp_path / "ledger.jsonl").looks == 2


def test_it_needs_a_larger_sealed_set_that_no_look_reads_and_todays_method(tmp_path):
    study_of(tmp_path, cohort(1000), seal=0.8)
    state, plan = state_of(tmp_path / "ledger.jsonl"), load_plan(tmp_path / "change-plan.yaml")
    locked, sealed = plan.sets["locked set"], plan.sets["release set"]
    assert foretells(state, plan, [locked], 200)
    assert not foretells(state, plan, [locked], 800)
    assert not foretells(state, plan, [locked, sealed], 200)
    assert not foretells(state, replace(plan, release_test_set=None), [locked], 1)
    assert not foretells(replace(state, method=3), plan, [locked], 200)


def test_the_sealed_events_play_no_part_in_the_size_of_a_check_in_stages(tmp_path):
    table, found = cohort(1500), []
    for folder in (tmp_path / "a", tmp_path / "b"):
        study = study_of(folder, table, seal=0.85, accrue_to=2000)
        study.submit(candidate=worse(table), model_meta=META)
        found.append(last_result(folder).observed)
        sealed = ~table["row_id"].isin(pd.read_parquet(folder / "agent/features.parquet")["row_id"])
        table = table.assign(y_true=table["y_true"].mask(sealed & (table["y_score"] < 0.3), 0))
    assert found[0].foretold.rows == found[1].foretold.rows > 1275


def test_init_says_when_the_locked_set_is_too_small(tmp_path, capsys):
    table = Hospital(400).draw(np.random.default_rng(0), 400)[0]
    Study.create(table, out=tmp_path, number_rows=True, seed=0, accrue_to=2000, seal=0.9)
    assert "WARNING: The 40 locked rows are too few for a look" in capsys.readouterr().out
