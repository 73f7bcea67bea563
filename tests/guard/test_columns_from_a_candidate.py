"""The layout of PyPI's `medagentrx`: patients and subgroups stand in the candidate's table."""

import pytest

from medagentrx import InputError
from medagentrx.audit.replay import replay
from tests.server.servers import in_thread
from tests.support import META, Site, better, cohort, run

TABLE, MANIFEST = cohort(3000), cohort(50, seed=1, prefix="t")
CANDIDATE = TABLE.assign(y_score=better(TABLE)["y_score"])
PLAN = {
    "data": {"forbid_overlap_on": ["patient_id"]},
    "performance": {"subgroups": {"by": ["sex"], "max_drop": 0.05}},
}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "bare", TABLE[["row_id", "y_true", "y_score"]], **PLAN)


def test_they_give_what_the_custodians_own_columns_would_and_the_ledger_says_whose_they_are(site, tmp_path):
    harmful = CANDIDATE.assign(
        y_score=CANDIDATE["y_score"].where(TABLE["sex"] == "M", TABLE["blur"].rank(pct=True))
    )
    guard = site.guard(mode="exact")
    assert guard.submit(CANDIDATE[::-1], META, MANIFEST).allowed
    assert "PERF-005" in guard.submit(harmful, META, MANIFEST).failed_checks
    assert guard.submit(CANDIDATE, META, TABLE[:1]).failed_checks == ("DATA-002",)
    result = site.check(CANDIDATE, manifest=MANIFEST)
    full = Site(tmp_path / "full", TABLE, **PLAN).check(CANDIDATE, manifest=MANIFEST)
    figures = ([(m.subgroup, m.estimate, m.se) for m in each.criteria] for each in (result, full))
    assert next(figures) == next(figures)
    assert "came from a candidate's table" in result.messages[-1]
    (pin,) = site.entries("pin")
    assert pin["inputs"]["test_set"]["from_candidate"] == ["patient_id", "sex"]
    assert "supplied these columns: patient_id, sex" in run("status", site.plan).out
    assert replay(site.ledger).looks == 3


def test_a_later_candidate_may_leave_them_out_but_not_change_them(site):
    site.guard().submit(CANDIDATE, META, MANIFEST)
    refused = site.guard().submit(CANDIDATE.assign(sex="F"), META, MANIFEST)
    assert (refused.failed_checks, refused.looks_used) == (("DATA-001",), 1)
    assert "first candidate's table fixed" in refused.reason
    assert site.guard(mode="exact").submit(better(TABLE), META, MANIFEST).allowed


def test_a_column_that_no_table_has_costs_nothing(site):
    with pytest.raises(InputError, match="no column `sex`"):
        site.guard().submit(CANDIDATE.drop(columns="sex"), META, MANIFEST)
    assert not site.ledger.exists()


def test_a_set_that_has_a_table_of_its_own_takes_none(site):
    with pytest.raises(InputError, match="no column `patient_id`"):
        site.guard(test_set=site.table).submit(CANDIDATE, META, MANIFEST)


def test_a_served_guard_takes_none(site):
    with pytest.raises(InputError, match="no column `patient_id`"), in_thread(site):
        pass
