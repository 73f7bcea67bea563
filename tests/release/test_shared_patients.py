"""Patients whom two sets hold."""

import pandas as pd
import pytest

from medagentrx import InputError
from tests.support import META, Site, better, cohort, run

CLUSTERED = {"cluster_by": "patient_id"}


def revise(site, revision, table, **plan):
    site.write_plan(table, plan={"id": "TEST", "revision": revision}, **plan)
    assert run("plan", "adopt", site.plan).code == 0


def check(site, release):
    both = pd.concat([site.table, release])
    return site.check(better(both), previous=both, test_set=site.table, release_set=release)


@pytest.mark.parametrize("rewritten", [lambda ids: ids, lambda ids: ids.str.upper()])
@pytest.mark.parametrize("shared", [1, 1500])
def test_a_release_set_with_the_locked_sets_patients_is_refused(tmp_path, shared, rewritten):
    table, release = cohort(), cohort(seed=5, prefix="s")
    release.loc[: shared - 1, "patient_id"] = rewritten(table["patient_id"])
    site = Site(tmp_path, table, release=release, data=CLUSTERED)
    site.guard().submit(better(table), META)
    with pytest.raises(InputError, match=f"not sealed.* {shared:,} of its 1,500 rows .'s000000'"):
        check(site, release)
    assert run("status", site.plan, "--json").json["checks_used"] == 0


def test_a_locked_set_with_a_pinned_release_sets_patients_answers_no_look(tmp_path):
    table = cohort()
    release = table.assign(row_id="s" + table["row_id"])
    site = Site(tmp_path, table, release=release, data=CLUSTERED, max_updates=2)
    check(site, release)
    with pytest.raises(InputError, match="not sealed"):
        site.guard().submit(better(table), META)


@pytest.mark.parametrize("shared", [True, False])
def test_patients_that_a_revision_names_are_compared_too(tmp_path, shared):
    table, release = cohort(), cohort(seed=5, prefix="s")
    release = release.assign(patient_id=table["patient_id"]) if shared else release
    site = Site(tmp_path, table, release=release)
    site.guard().submit(better(table), META)
    revise(site, 2, table, release=release, data=CLUSTERED)
    if shared:
        with pytest.raises(InputError, match="not sealed"):
            check(site, release)
    else:
        assert check(site, release).level == 0.025


def test_the_few_rows_that_a_fresh_cohort_shares_are_named_and_can_be_dropped(tmp_path):
    site, fresh = Site(tmp_path, looks=1), cohort(seed=3, prefix="n")
    site.guard().submit(better(site.table), META)
    table = pd.concat([fresh, site.table[7:8]])
    revise(site, 2, table, looks=1)
    with pytest.raises(InputError, match=r"would inherit.* 1 of its 1,501 rows \('r000007'\)"):
        site.guard(previous=table).submit(better(table), META)
    revise(site, 3, fresh, looks=1)
    told = site.guard(previous=fresh).submit(better(fresh), META)
    assert (told.failed_checks, told.looks_used) == ((), 1)


@pytest.mark.parametrize(
    ("change", "used"),
    [
        (lambda t: t.assign(row_id="new" + t["row_id"]), 2),
        (lambda t: pd.concat([t, cohort(6000, seed=3, prefix="n")]), 2),
        (lambda t: t[:100], 2),
        (lambda t: cohort(seed=8), 1),
    ],
    ids=["new row ids", "pooled with more", "a small part", "other patients under the same ids"],
)
def test_an_old_sets_patients_bring_its_account(tmp_path, change, used):
    site = Site(tmp_path, data=CLUSTERED)
    site.guard().submit(better(site.table), META)
    revise(site, 2, table := change(site.table), data=CLUSTERED)
    assert site.guard(previous=table).submit(better(table), META).looks_used == used
