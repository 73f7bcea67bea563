"""Ledgers that give a page something to show."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from ledger_store.head import Head, read_signing_key
from tests.support import AUROC, META, Site, better, cohort, scored, validation, worse

SCRIPT = "<script>document.title='hit'</script>"
MARGIN = {"test": "non_inferiority", "vs": ["previous"], "margin": 0.05}
CRITERIA = (
    AUROC,
    {"metric": "auroc", "test": "at_least", "value": 0.7},
    {"metric": "sensitivity_at_threshold", **MARGIN},
    {"metric": "net_benefit", **MARGIN, "margin": 0.02, "at_thresholds": [0.2]},
    {"metric": "brier", "test": "superiority", "vs": ["previous"]},
    {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.2]},
    {"metric": "ece", "test": "at_most", "value": 0.08},
)
VALIDATORS = (
    {"validator": "multi_calibration", "slices": ["sex"]},
    {"validator": "honest_eval.shuffled_label", "refits": 20},
    {"validator": "honest_eval.permutation_fwer", "refits": 20},
)
PROSE = {
    "plan": {
        "id": "MORT-180",
        "revision": 1,
        "device": "Six-month mortality risk",
        "authorised": "2026-01-31",
    },
    "anchor_version": "1.0-first",
    "update_procedures": {
        "user_communication": "Release notes go out two weeks ahead.",
        "real_world_monitoring": "Calibration is reviewed each month.",
    },
    "impact_assessment": {
        "benefits": "The model follows the case mix.",
        "risks": [{"risk": "A subgroup loses.", "mitigation": "Each level is tested."}],
    },
    "regulatory_map": {"fda": "Section 4 of the submission", "eu": ["Annex II, part 3", "Annex II, part 6"]},
}


def rich_site(folder, criteria=CRITERIA, rows=4000, **plan):
    performance = {"operating_threshold": 0.3, "subgroups": {"by": ["sex"], "max_drop": 0.05}}
    options = {"data": {"reuse": "adjusted"}, "performance": performance, "max_updates": 3, **PROSE}
    return Site(folder, cohort(rows), criteria=criteria, **options | plan)


def with_controls(candidate):
    rng = np.random.default_rng(1)
    return candidate.assign(**{f"shuffled_label_{n:03}": rng.random(len(candidate)) for n in range(1, 21)})


def blurred(amount):
    return lambda table: scored(table, expit(table["risk"] + amount * table["blur"]))


def harming_women(table):
    return scored(table, expit(table["risk"] + np.where(table["sex"] == "F", 1.5 * table["blur"], 0)))


def searched(site, models=(worse, better), dress=lambda candidate: candidate):
    """Two looks for each model, one of them with validation data."""
    guard = site.guard(seed=0)
    for place, model in enumerate(models):
        for name, own in (("a", None), ("b", validation(model))):
            meta = META | {"version": f"1.{place}{name}"}
            guard.submit(candidate=dress(model(site.table)), model_meta=meta, validation=own)
    return guard


def regression_site(folder):
    rng = np.random.default_rng(0)
    truth = rng.normal(120, 25, 900)
    table = pd.DataFrame({"row_id": [f"r{i:06d}" for i in range(900)], "truth": truth})
    table = table.assign(y_true=truth + rng.normal(0, 10, 900), y_score=truth + rng.normal(3, 9, 900))
    criteria = [{"metric": "mse", **MARGIN, "margin": 20}, {"metric": "mae", "test": "at_most", "value": 9}]
    return Site(folder, table, criteria=criteria, task="regression")


def signed_anew(ledger, entries, spell=json.dumps):
    """What a dishonest custodian can do."""
    last, lines = "0" * 64, []
    for entry in entries:
        lines.append(spell(entry | {"prev_hash": last}).encode())
        last = hashlib.sha256(lines[-1]).hexdigest()
    ledger.write_bytes(b"\n".join(lines) + b"\n")
    key = read_signing_key(Path(f"{ledger}.signing-key"))
    Path(f"{ledger}.head").write_bytes(Head.signed(key, entries[0]["ledger"], len(lines), last).to_bytes())
