import numpy as np
import pandas as pd
import pytest

from medagentrx import InputError
from medagentrx.criteria.validators.row_overlap import scan
from medagentrx.honest.samples import Sample
from medagentrx.outcomes.tasks.regression import Regression
from tests.support import AUROC, META, Site, better, cohort

NAME = "honest_eval.row_overlap"


def scanned(locked, training):
    def columns(table):
        return Sample.of((table, np.zeros(len(table))), "rows", Regression()).columns

    return scan(columns(locked), columns(training))


def fine(rows, seed, features=4):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, features))).add_prefix("x")


def coarse(rows, rng, flags=6):
    """Age, sex and symptoms that come together."""
    ill = rng.random((rows, 1)) < 0.15
    table = pd.DataFrame(rng.random((rows, flags)) < np.where(ill, 0.9, 0.02)).add_prefix("flag")
    return table.assign(age=rng.normal(65, 10, rows).round(), sex=rng.choice(["F", "M"], rows))


@pytest.mark.parametrize(("rows", "features"), [(20, 2), (64, 8), (20_000, 2)])
def test_one_leaked_row_is_found(rows, features):
    locked, training = fine(rows, 0, features), fine(3 * rows, 1, features)
    assert scanned(locked, training).severity == "INFO"
    found = scanned(locked, pd.concat([training, locked[5:6]]))
    assert (found.severity, found.figures["distinctive"]) == ("BLOCKER", 1)


def test_blind_spot_near_copies_of_every_row_are_missed():
    locked = fine(64, 0)
    found = scanned(locked, locked + 1e-4)
    assert (found.severity, found.figures["matches"]) == ("INFO", 0)


def test_blind_spot_one_leaked_row_hides_among_coincidences_but_a_bulk_leak_does_not():
    rng = np.random.default_rng(0)
    locked, training = coarse(400, rng), coarse(400, rng)
    one = scanned(locked, pd.concat([training, locked[:1]]))
    assert (one.severity, one.figures["matches"] > 100) == ("INFO", True)
    assert "forbid_overlap_on" in one.advice
    assert scanned(locked, locked).severity == "BLOCKER"


@pytest.mark.parametrize(("flags", "training_rows"), [(3, 300), (30, 300), (30, 3000), (60, 600)])
def test_coincidences_on_coarse_correlated_features_are_no_leak(flags, training_rows):
    rng = np.random.default_rng(flags)
    found = [scanned(coarse(300, rng, flags), coarse(training_rows, rng, flags)) for _ in range(10)]
    assert np.mean([each.figures["matches"] for each in found]) > 10
    assert sum(each.severity == "BLOCKER" for each in found) <= 1


def test_a_column_restated_in_other_units_is_no_further_evidence():
    days = pd.DataFrame({"days": np.random.default_rng(0).integers(1, 20_000, 2000)})
    table = days.assign(years=days["days"] / 365.25, log=np.log(days["days"]), left=30_000 - days["days"])
    found = scanned(table[:500], table[500:])
    assert (found.severity, found.figures["matches"] > 10) == ("INFO", True)


@pytest.mark.parametrize("filler", [np.nan, 0.0])
def test_rows_that_are_all_missing_or_all_imputed_are_no_leak(filler):
    table, rng = fine(1000, 0, 10), np.random.default_rng(1)
    table = table.mask(rng.random(table.shape) < 0.05, filler)
    table.iloc[[0, 500, 501]] = filler
    found = scanned(table[:300], table[300:])
    assert (found.severity, found.figures["matches"]) == ("INFO", 1)


def test_a_category_with_a_missing_value_is_an_exact_duplicate():
    def table(*rows):
        return pd.DataFrame(rows, columns=["site", "dose"]).astype({"site": "category"})

    found = scanned(table(("A", np.nan), ("B", 1.0)), table(("C", 1.0), ("A", np.nan)))
    assert (found.severity, found.figures["matches"]) == ("MEDIUM", 1)


DISGUISES = {
    "single precision": lambda table: table.astype("float32"),
    "fifteen digits": lambda table: table.map(lambda value: f"{value:.15g}"),
    "other column order": lambda table: table[table.columns[::-1]],
    "oversampling": lambda table: pd.concat([table] * 5),
    "a stray word": lambda table: pd.concat([table.map(repr), table[:1].assign(x0="unknown")]),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_leak_is_found_after_what_tools_do_to_a_table(disguise):
    locked = fine(50, 0)
    locked.iloc[0, 1] = np.nan
    training = DISGUISES[disguise](pd.concat([fine(100, 1), locked[:1]]))
    assert scanned(locked, training).figures["distinctive"] == 1


def test_a_split_column_and_fresh_record_numbers_hide_nothing():
    locked, training = fine(50, 0), pd.concat([fine(99, 1), fine(50, 0)[:1]])
    found = scanned(
        locked.assign(split="test", record=range(50)), training.assign(split="train", record=range(50, 150))
    )
    assert found.figures["distinctive"] == 1


def test_the_guard_tells_of_a_leak_under_new_ids_and_labels_and_names_no_locked_row(tmp_path):
    site = Site(tmp_path, cohort(400), criteria=[AUROC, {"validator": NAME}])
    guard, clean = site.guard(mode="exact"), cohort(400, 1, "t")
    assert NAME not in guard.submit(better(site.table), META, manifest=clean).failed_checks
    copy = site.table[7:8].assign(row_id="new", patient_id="new", y_true=1 - site.table["y_true"][7])
    decision = guard.submit(better(site.table), META, manifest=pd.concat([clean, copy]))
    assert decision.failed_checks == (NAME,)
    assert "1 of 400 test rows" in decision.reason
    assert "r000007" not in decision.reason


def test_named_features_are_the_only_ones_compared(tmp_path):
    site = Site(tmp_path, cohort(400), criteria=[AUROC, {"validator": NAME, "features": ["risk", "blur"]}])
    manifest = pd.concat([cohort(400, 1, "t"), site.table[:1].assign(sex="X")])
    guard = site.guard(mode="exact")
    assert guard.submit(better(site.table), META, manifest=manifest).failed_checks == (NAME,)
    with pytest.raises(InputError, match="no column `blur`"):
        guard.submit(better(site.table), META, manifest=manifest.drop(columns="blur"))


def test_a_manifest_with_nothing_to_compare_is_refused_and_spends_no_look(tmp_path):
    site = Site(tmp_path, cohort(400), criteria=[AUROC, {"validator": NAME}])
    guard = site.guard()
    with pytest.raises(InputError, match="shares no feature"):
        guard.submit(better(site.table), META, manifest=fine(50, 0))
    assert guard.submit(better(site.table), META, manifest=cohort(50, 1, "t")).looks_used == 1
