from dataclasses import replace

import numpy as np
import pytest

from medagentrx.honest import battery

RIVALS = {"memoriser": "leakage", "best of 40 junk": "selection", "junk against a straw man": "weak_baseline"}


@pytest.fixture(scope="module")
def runs():
    return [battery.battery(battery.synthetic(seed)) for seed in range(100)]


def blocked(runs, subject, detector):
    return sum(run[subject].findings[detector].severity == "BLOCKER" for run in runs)


def test_over_a_hundred_seeds_all_report_a_gain_only_the_genuine_keeps_it_and_each_is_named(runs):
    for subject, resembles in {"genuine": "genuine", **RIVALS}.items():
        assert sum(run[subject].reported > 0 for run in runs) >= 95
        assert sum(run[subject].resembles == resembles for run in runs) >= 90
    assert blocked(runs, "genuine", "improves_when_fresh") == 0
    for rival in RIVALS:
        assert blocked(runs, rival, "improves_when_fresh") >= 97
        assert not any(run[rival].genuine for run in runs)

    # The decoys fall to what eight free weights fit by chance, which is 8 / 63 on average.
    assert np.mean([run["true labels, in sample"].reported for run in runs]) > 0.85
    for decoy in ("shuffled labels, in sample", "noise labels, in sample"):
        assert np.mean([run[decoy].reported for run in runs]) == pytest.approx(8 / 63, abs=0.02)


def test_blind_spot_the_gap_misses_the_smallest_lesion_which_the_scan_finds(runs):
    assert blocked(runs, "3.1% leaked", "generalization_gap") <= 10
    assert blocked(runs, "25% leaked", "generalization_gap") >= 95
    assert blocked(runs, "75% leaked", "generalization_gap") == 100
    assert all(run["3.1% leaked"].findings["row_overlap"].figures["distinctive"] == 2 for run in runs)


def test_blind_spot_the_scan_misses_near_copies_which_the_gap_finds():
    for seed in range(10):
        audit = battery.lesion(battery.synthetic(seed), 0.75, jitter=1e-4)
        assert audit.findings["row_overlap"].figures["matches"] == 0
        assert (audit.findings["generalization_gap"].severity, audit.resembles) == ("BLOCKER", "leakage")


def test_junk_has_no_skill_by_construction():
    study, rng = battery.synthetic(0), np.random.default_rng(1)
    X = rng.normal(size=(100_000, battery.FEATURES))
    y, scrambled = X[:, :2] @ battery.WEIGHTS + rng.normal(size=len(X)), X.copy()
    scrambled[:, :2] = rng.normal(size=(len(X), 2))
    for predictor in battery.junk(study, battery.JUNK_TRIED):
        scores = predictor(*study.train, X)
        assert np.array_equal(scores, predictor(*study.train, scrambled))
        assert scores.std() > 0 and abs(np.corrcoef(scores, y)[0, 1]) < 0.015


def test_the_generator_puts_its_signal_in_the_columns_that_junk_does_not_read():
    X, y = (
        np.concatenate(part) for part in zip(*(battery.synthetic(s).fresh for s in range(50)), strict=True)
    )
    weights = np.linalg.lstsq(X, y)[0]
    assert np.flatnonzero(np.abs(weights) < 0.05).tolist() == list(battery.synthetic(0).uninformative)


def test_junk_that_may_read_the_signal_is_trained_by_its_selection():
    studies = [replace(battery.synthetic(seed), uninformative=range(8)) for seed in range(20)]
    assert np.mean([battery.best_of_junk(study).fresh for study in studies]) > 0.1


def test_the_null_band_holds_the_selected_junk_and_lies_far_below_the_genuine_model():
    band = battery.null_band(0)
    reported = [battery.best_of_junk(battery.synthetic(seed)).reported for seed in range(30)]
    assert len(set(band)) == 100
    assert np.quantile(band, 0.25) < np.median(reported) < np.quantile(band, 0.75)
    assert band.max() < 0.6
