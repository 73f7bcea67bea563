import hashlib

import numpy as np
import pytest
from scipy.stats import ks_2samp

from medagentrx.stats.shuffles import best_of_junk, deal, shuffles
from medagentrx.stats.skill import improvement


def test_a_shuffle_is_the_order_of_shake_256_words_so_no_library_version_changes_it():
    stream = hashlib.shake_256(b"parts").digest(80)
    words = [int.from_bytes(stream[8 * i : 8 * i + 8], "little") for i in range(10)]
    assert shuffles(10, 1, "parts")[0].tolist() == sorted(range(10), key=words.__getitem__)


def test_parts_are_even_share_out_the_events_and_keep_clusters_whole():
    events = np.arange(90) < 6
    parts = deal(90, 3, events=events)
    assert np.bincount(parts).tolist() == [30, 30, 30]
    assert np.bincount(parts[events]).tolist() == [2, 2, 2]
    by_patient = deal(90, 3, np.repeat(np.arange(18), 5), events).reshape(18, 5)
    assert (by_patient == by_patient[:, :1]).all()
    assert np.bincount(by_patient[:, 0]).tolist() == [6, 6, 6]


@pytest.mark.parametrize("rows", [16, 101, 3000])
def test_the_null_is_that_of_brute_force_shuffles_even_for_skewed_data(rows):
    rng = np.random.default_rng(rows)
    y, scores, baseline = rng.exponential(size=rows), rng.lognormal(size=rows) / 3, rng.normal(size=rows)
    errors = ((y - rng.permuted(np.tile(scores, (3000, 1)), axis=1)) ** 2).sum(axis=1)
    brute = (1 - errors / ((y - baseline) ** 2).sum()).reshape(300, 10).max(axis=1)
    assert ks_2samp(best_of_junk(y, scores, baseline, 10, 300), brute).pvalue > 0.01


def test_the_order_of_the_rows_does_not_change_the_null():
    y, scores = np.random.default_rng(0).normal(size=(2, 50))
    np.testing.assert_allclose(
        best_of_junk(y, scores, 0.0, 5, 20), best_of_junk(y[::-1], scores[::-1], 0.0, 5, 20)
    )


def passes(rng, visits, told):
    clusters = np.repeat(np.arange(40), visits)
    y, *junk = rng.normal(size=(11, 40))[:, clusters]
    best = max((0.2 * each for each in junk), key=lambda scores: improvement(y, scores, y.mean()).value)
    null = best_of_junk(y, best, y.mean(), 10, 99, clusters if told else None)
    return np.sum(null >= improvement(y, best, y.mean()).value) < 5


def test_selected_junk_beats_the_null_at_its_level_and_clusters_must_be_told():
    rng = np.random.default_rng(2)
    alone, told, untold = (
        np.mean([passes(rng, *how) for _ in range(300)]) for how in [(1, False), (4, True), (4, False)]
    )
    assert 0.01 < alone < 0.08
    assert told < 0.08
    assert untold > 0.5
