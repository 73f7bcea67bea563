"""Promises 1 and 2: the agent needs no labels, and learns one bit about them."""

import logging
import warnings
from dataclasses import replace

import numpy as np
import pytest

from medagentrx import InputError
from tests.support import AUROC, META, Site, better, cohort, scored, validation, worse

EVERYTHING = {
    "criteria": [
        AUROC,
        {"metric": "sensitivity_at_threshold", "test": "non_inferiority", "vs": ["previous"], "margin": 0.2},
        {"metric": "calibration_slope", "test": "within", "bounds": [0.5, 1.5]},
        {"metric": "calibration_intercept", "test": "within", "bounds": [-0.5, 0.5]},
        {"metric": "log_loss", "test": "at_most", "value": 0.7},
        {"metric": "ece", "test": "at_most", "value": 0.2},
    ],
    "performance": {
        "operating_threshold": 0.3,
        "power": {"min_power": 0.99},
        "subgroups": {"by": ["sex"], "max_drop": 0.1, "on_insufficient": "warn"},
    },
    "data": {"forbid_overlap_on": ["patient_id"]},
    "looks": 12,
}


def test_a_label_column_in_a_submission_is_never_read(tmp_path):
    site = Site(tmp_path, **EVERYTHING)
    guard, manifest = site.guard(mode="exact"), cohort(50, prefix="t")
    plain = better(site.table)
    for candidate in (
        plain,
        plain.assign(y_true=1 - site.table["y_true"], sex="X"),
        plain.assign(y_true="junk"),
    ):
        assert guard.submit(candidate, META, manifest).allowed
    first, *others = (entry["observed"] for entry in site.entries("look"))
    assert others == [first, first]


def _heard(folder, labels, capfd, caplog):
    table = cohort()
    site = Site(folder, table.assign(y_true=labels), **EVERYTHING)
    guard, clean = site.guard(seed=1), cohort(50, prefix="t")
    candidates = [better(table), worse(table), scored(table, 0.5), scored(table, table["y_true"] * 1.0)]
    calls = [
        *(
            {"candidate": each, "validation": own}
            for each in candidates
            for own in (None, validation(better))
        ),
        {"candidate": scored(table, 0.0)},
        {"candidate": better(table), "manifest": table[:3]},
        {"candidate": better(table)[1:]},
        {"candidate": scored(table, 40.0)},
        {"candidate": better(table), "model_meta": META | {"modification_id": "M2"}},
        *[{"candidate": scored(table, 1.0)}] * 3,
    ]
    heard, bits = [], []
    with warnings.catch_warnings(record=True) as warned, caplog.at_level(logging.DEBUG, "medagentrx"):
        warnings.simplefilter("always")
        for call in calls:
            try:
                decision = guard.submit(**{"model_meta": META, "manifest": clean} | call)
            except InputError as error:
                heard.append(str(error))
                continue
            bits.append((decision.allowed, decision.reason))
            blind = decision if decision.verdict else replace(decision, allowed=None, reason=None)
            heard.append((blind, len(decision.receipt)))
    return bits, (heard, [str(w.message) for w in warned], capfd.readouterr(), caplog.messages)


def test_sets_that_differ_only_in_labels_give_the_same_but_for_the_bit(tmp_path, capfd, caplog):
    true = cohort()["y_true"].to_numpy()
    one_event = np.arange(len(true)) == 7
    worlds = [true, 1 - true, np.random.default_rng(1).permutation(true), one_event * 1, true * 0]
    results = [_heard(tmp_path / str(n), labels, capfd, caplog) for n, labels in enumerate(worlds)]
    (bits, rest), *others = results
    assert all(other == rest for _, other in others)
    assert all(other != bits for other, _ in others)
    told = {pair for said, _ in results for pair in said if "noisy bit" in pair[1]}
    assert sorted(allowed for allowed, _ in told) == [False, True], "the reason follows from the bit alone"


def test_a_decision_holds_no_fingerprint_even_when_the_set_was_changed(tmp_path):
    site = Site(tmp_path)
    refused = site.guard(test_set=site.table.assign(y_true=1 - site.table["y_true"])).submit(
        better(site.table), META
    )
    assert refused.failed_checks == ("DATA-001",)
    assert site.entries("refusal")[0]["inputs"]["test_set"]["labels"][:8] not in refused.reason


@pytest.mark.parametrize(("model", "allowed"), [(better, True), (worse, False)])
def test_a_decision_is_true_just_when_it_allows(tmp_path, model, allowed):
    site = Site(tmp_path)
    assert bool(site.guard(mode="exact").submit(model(site.table), META)) is allowed


def test_findings_are_kept_from_a_guard_in_thresholdout_mode(tmp_path):
    site = Site(tmp_path)
    site.guard().submit(worse(site.table), META)
    with pytest.raises(InputError, match="supervisors"):
        _ = site.guard().findings
    assert [row.validator for row in site.guard(mode="exact").findings.open().rows()] == ["PERF-001"]
