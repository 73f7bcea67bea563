"""A cohort, plans and candidate files for timing looks."""

import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import expit

from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.protocol.evidence.roles import fingerprint
from medagentrx.tables.reader import read_table

META = {"version": "2", "modification_id": "M1"}
_AGAINST = {"test": "non_inferiority", "vs": ["previous"]}
AUROC_ALONE = {"criteria": [{"metric": "auroc", **_AGAINST, "margin": 0.02}]}
FULL = {
    "operating_threshold": 0.3,
    "criteria": [
        *AUROC_ALONE["criteria"],
        {"metric": "sensitivity_at_threshold", **_AGAINST, "margin": 0.05},
        {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.25]},
        {"metric": "calibration_intercept", "test": "within", "bounds": [-0.2, 0.2]},
        {"metric": "net_benefit", **_AGAINST, "margin": 0.02, "at_thresholds": [0.1, 0.2, 0.3]},
    ],
    "subgroups": {"by": ["sex", "age_band", "site"], "metric": "auroc", "max_drop": 0.05},
}


class Workload:
    """A locked table with text ids in `folder`. Candidates list them in another order than it does."""

    def __init__(self, folder, rows):
        self.folder, self._rng = Path(folder), np.random.default_rng(0)
        rng = self._rng
        self._risk = rng.normal(-1.5, 1.3, rows)
        numbers = pa.array(rng.permutation(rows)).cast(pa.string())
        self._ids = pc.binary_join_element_wise("P", pc.utf8_lpad(numbers, 8, "0"), "")
        levels = {"sex": ["F", "M"], "age_band": ["young", "middle", "old"], "site": ["A", "B", "C"]}
        table = pa.table(
            {
                "row_id": self._ids,
                "y_true": (rng.random(rows) < expit(self._risk)).astype(np.int8),
                "y_score": self._scores(),
                **{
                    name: pa.array(each).take(rng.integers(len(each), size=rows))
                    for name, each in levels.items()
                },
            }
        )
        self.previous = self.folder / "previous.parquet"
        pq.write_table(table, self.previous)
        self._fingerprint = fingerprint(read_table(table, "table"), BINARY)
        self._order = rng.permutation(rows)

    def _scores(self):
        return expit(self._risk + self._rng.normal(0, 0.3, len(self._risk)))

    def candidate(self, reorder=False):
        """A file of new scores, so that no look finds its evidence stored already."""
        order = self._rng.permutation(len(self._risk)) if reorder else self._order
        path = self.folder / "candidate.parquet"
        pq.write_table(pa.table({"row_id": self._ids, "y_score": self._scores()}).take(order), path)
        return path

    def plan(self, name, performance, looks=1_000_000):
        """In a folder of its own, where its ledger will be."""
        plan = {
            "pccp_version": "1.0",
            "plan": {"id": "BENCH", "revision": 1},
            "max_updates": 1,
            "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
            "data_management": {"locked_test_set": {"sha256": self._fingerprint, "max_evaluations": looks}},
            "performance": {"alpha_total": 0.025, **performance},
        }
        path = self.folder / name / "change-plan.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(plan))
        return path


def floor(path):
    """What no look can do without: read the candidate, and put its scores in order once."""
    np.argsort(pq.read_table(path)["y_score"].to_numpy())


def timed(action, *arguments, clock=time.process_time):
    began = clock()
    action(*arguments)
    return clock() - began
