from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from medagentrx.stats.auroc import Layout, Ranking, auroc, from_placements, placements
from medagentrx.stats.estimate import NotEstimable
from tests.stats import by_hand
from tests.stats.estimates import flat


def test_a_reversed_model_scores_zero_and_is_never_flipped():
    assert auroc(np.array([0, 0, 1, 1]) == 1, np.array([0.9, 0.8, 0.2, 0.1])).value == 0


def test_ties_count_half_in_any_row_order():
    y, scores = np.array([0, 0, 1, 1]) == 1, np.array([0.1, 0.5, 0.5, 0.9])
    assert {auroc(y[list(order)], scores[list(order)]).value for order in permutations(range(4))} == {0.875}


@pytest.mark.parametrize("y", [[0, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1], [1, 1, 1, 0]])
def test_fewer_than_two_of_a_class_is_not_estimable(y):
    with pytest.raises(NotEstimable, match="two of each"):
        auroc(np.array(y) == 1, np.array([0.1, 0.2, 0.3, 0.4]))


def test_counts_do_not_overflow_past_two_billion_pairs():
    rng = np.random.default_rng(0)
    y = rng.random(200_000) < 0.5
    scores = np.round(rng.normal(size=len(y)) + y, 2)
    assert auroc(y, scores).value == pytest.approx(roc_auc_score(y, scores), abs=1e-12)


@pytest.mark.parametrize("digits", [0, 1, 12])
@pytest.mark.parametrize("clustered", [False, True])
def test_each_level_agrees_with_a_table_of_all_its_pairs(digits, clustered):
    rng = np.random.default_rng(digits)
    y, codes, clusters = rng.integers(0, 2, 300), rng.integers(0, 3, 300), rng.integers(0, 70, 300)
    ours, theirs = (np.round(rng.normal(size=300) + y, digits) for _ in range(2))
    layout = Layout.of(y == 1, codes, 3)
    paired = placements(Ranking.of(ours), layout) - placements(Ranking.of(theirs), layout)
    for level in range(3):
        own = codes == level
        found = from_placements(paired, layout, level, layout.arrange(clusters) if clustered else None)
        if clustered:
            expected = by_hand.obuchowski(y[own], clusters[own], ours[own], theirs[own])
        else:
            expected = by_hand.delong(y[own], ours[own], theirs[own])
        assert (found.value, found.se) == pytest.approx(expected, abs=1e-12)
        table = by_hand.pair_table(y[own], ours[own]) - by_hand.pair_table(y[own], theirs[own])
        pulls = np.empty(own.sum())  # each row's share of the estimate's error
        for label, axis in ((1, 1), (0, 0)):
            pulls[y[own] == label] = (table - table.mean()).sum(axis) / table.size
        pulls = np.bincount(clusters[own], pulls) if clustered else pulls
        assert found.third_cumulant == pytest.approx((pulls**3).sum(), rel=1e-9)


def test_one_row_a_cluster_gives_delongs_error():
    rng = np.random.default_rng(1)
    y, scores = rng.random(80) < 0.3, rng.random(80)
    layout = Layout.of(y)
    found = from_placements(placements(Ranking.of(scores), layout), layout, 0, np.arange(80))
    assert flat(found) == pytest.approx(flat(auroc(y, scores)))


def test_events_from_one_patient_are_not_estimable():
    y = np.array([1, 1, 1, 0, 0, 0]) == 1
    layout = Layout.of(y)
    with pytest.raises(NotEstimable, match="single cluster"):
        from_placements(
            placements(Ranking.of(np.arange(6.0)), layout), layout, 0, np.array([0, 0, 0, 1, 2, 3])
        )
