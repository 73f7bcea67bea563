"""Clusters that are sites: the floor counts their patients, and the SE still counts the sites."""

import numpy as np
import pytest
from scipy import stats

from medagentrx.errors import PlanError
from tests.criteria.trials import LEVEL, measure, patients, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with

SITES = {"data": {"cluster_by": "patient", "clusters_are": "sites"}, "se_floor": "adaptive"}
SITE = np.arange(6000) % 20


@pytest.mark.parametrize(
    "criterion",
    [
        NON_INFERIOR,
        NON_INFERIOR | {"metric": "brier"},
        NON_INFERIOR | {"metric": "sensitivity_at_threshold", "margin": 0.05},
        NON_INFERIOR | {"metric": "average_precision", "margin": 0.05},
        {"metric": "auroc", "test": "at_least", "value": 0.75},
        {"metric": "specificity_at_threshold", "test": "at_least", "value": 0.75},
    ],
)
def test_a_good_model_passes_on_twenty_sites_but_not_on_twenty_patients(criterion):
    trial = trial_of(*patients(np.random.default_rng(0), 6000, noise=0.3), patient=SITE)
    as_sites = measure(criterion, trial, operating_threshold=0.5, **SITES)
    as_patients = measure(criterion, trial, operating_threshold=0.5, se_floor="adaptive")
    assert as_sites.passed
    assert (as_sites.estimate, as_sites.se) == (as_patients.estimate, as_patients.se)
    assert not as_patients.passed


@pytest.mark.parametrize("events", [150, 250])
def test_the_floor_still_counts_the_events_within_sites(events):
    y, scores = np.arange(6000) < events, np.random.default_rng(0).random(6000)
    found = measure(NON_INFERIOR, trial_of(y, scores, scores, patient=SITE), **SITES)
    assert found.scale == pytest.approx((1 - LEVEL ** (1 / events)) / stats.t.isf(LEVEL, events - 1))
    assert found.passed == (events == 250)


def test_sites_that_differ_widen_the_test_and_unequal_ones_count_for_less():
    rng = np.random.default_rng(0)
    (y, candidate, previous), site = patients(rng, 6000, noise=0.1), np.where(np.arange(6000) < 3000, 0, SITE)
    candidate = np.where(site % 4 == 3, rng.random(6000), candidate)
    found = measure(
        NON_INFERIOR | {"metric": "brier"}, trial_of(y, candidate, previous, patient=site), **SITES
    )
    assert found.scale > found.se > 3 * np.std((y - candidate) ** 2 - (y - previous) ** 2) / 6000**0.5
    assert found.df == pytest.approx(6000**2 / (3150**2 + 19 * 150**2) - 1)


def test_a_subgroup_within_one_site_is_tested_on_its_rows():
    arrays, site = patients(np.random.default_rng(0), 6000), SITE % 3
    subgroups = {"by": ["site"], "max_drop": 0.06}
    clustered, plain = (
        rules_with(subgroups=subgroups, **SITES).look.measure(trial_of(*arrays, site=site, **keys), LEVEL)
        for keys in ({"patient": site}, {})
    )
    levels = [each for each in clustered.measurements if each.subgroup]
    assert len(levels) == 3 and all(each.passed for each in levels)
    assert levels == [each for each in plain.measurements if each.subgroup]


def test_blind_spot_harm_at_one_site_in_forty_can_leave_no_trace():
    """It would cost more than the margin, and 20 sites lack such a site 60% of the time."""
    y, scores, _ = patients(np.random.default_rng(0), 6000)
    assert measure(NON_INFERIOR, trial_of(y, scores, scores, patient=SITE), **SITES).passed


def test_clusters_are_needs_clusters():
    with pytest.raises(PlanError, match="needs `cluster_by`"):
        rules_with(data={"clusters_are": "sites"})


def test_one_site_says_nothing_of_others():
    found = measure(
        NON_INFERIOR, trial_of(*patients(np.random.default_rng(0), 6000), patient=0 * SITE), **SITES
    )
    assert "single cluster" in found.note and not found.passed
