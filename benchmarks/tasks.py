"""A running guard's whole `submit` under each task, in CPU time for each endpoint, beside a binary one.

No two follow-up times are tied. Under censoring each metric and each subgroup allows for the estimated
weights, and `c_index` passes over the rows once for each bit of their ranks.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import expit, softmax

from benchmarks.looks import AUROC_ALONE, FULL, META, timed
from medagentrx.guard import Guard
from medagentrx.outcomes.tasks import task_kinds
from medagentrx.protocol.evidence.roles import fingerprint
from medagentrx.tables.reader import read_table


def _paired(metric, **settings):
    return {"metric": metric, "test": "non_inferiority", "vs": ["previous"], "margin": 0.05, **settings}


PLANS = {
    "AUROC alone": AUROC_ALONE,
    "full": FULL,
    "alerts": {
        "operating_threshold": 0.3,
        "criteria": [
            _paired("average_precision"),
            _paired("ppv_at_threshold"),
            _paired("ppv_at_rate", rate=0.05),
            _paired("sensitivity_at_specificity", specificity=0.9),
        ],
    },
}


@dataclass(frozen=True)
class Case:
    """A task and its design. With `performance`, it has that plan whichever the binary look has."""

    task: str
    outcome: dict = field(default_factory=dict)
    weighted: bool = False
    performance: dict | None = None


CASES = {
    "binary": Case("binary"),
    "binary, weights": Case("binary", weighted=True),
    "survival": Case("survival", {"horizons": [5]}),
    "survival, 3 horizons, weights": Case("survival", {"horizons": [2, 5, 8]}, weighted=True),
    "multiclass, 3": Case("multiclass", {"classes": ["a", "b", "c"]}),
    "multiclass, 3, weights": Case("multiclass", {"classes": ["a", "b", "c"]}, weighted=True),
    "multilabel, 3 with blanks": Case("multilabel", {"labels": ["a", "b", "c"]}),
    "survival, `c_index`": Case(
        "survival", {"horizons": [5]}, performance={"criteria": [_paired("c_index")]}
    ),
}


class Study:
    """A locked table and a running guard in `folder`. No two times are tied, which is the slowest case."""

    def __init__(self, folder, case, performance, rows):
        self._folder, self._case, self._rng = Path(folder), case, np.random.default_rng(0)
        self._task = task_kinds()[case.task].of(case.outcome)
        self.endpoints, rng = len(self._task.score_columns), self._rng
        self._risk = rng.normal(-1.5, 1.3, (rows, 1 if case.task == "survival" else self.endpoints))
        numbers = pa.array(rng.permutation(rows)).cast(pa.string())
        self._ids = pc.binary_join_element_wise("P", pc.utf8_lpad(numbers, 8, "0"), "")
        outcomes = self._task.outcome_arrays(self._task.invent(self._scores(0), rng))
        columns = dict(zip(self._task.outcome_columns, outcomes, strict=True))
        for name, levels in {"sex": "FM", "age_band": "123", "site": "ABC"}.items():
            columns[name] = pa.array(list(levels)).take(rng.integers(len(levels), size=rows))
        if case.weighted:
            columns["weight"] = rng.uniform(1, 20, rows)
        table, self._order = self._table(**columns), rng.permutation(rows)
        pq.write_table(table, previous := self._folder / "previous.parquet")
        locked = {"sha256": fingerprint(read_table(table, "table"), self._task), "max_evaluations": 1000}
        plan = {
            "pccp_version": "1.0",
            "plan": {"id": "BENCH", "revision": 1},
            "max_updates": 1,
            "task": case.task,
            **({"outcome": case.outcome} if case.outcome else {}),
            "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
            "data_management": {"locked_test_set": locked}
            | ({"weight_by": "weight"} if case.weighted else {}),
            "performance": {"alpha_total": 0.025, **(case.performance or performance)},
        }
        (path := self._folder / "change-plan.yaml").write_text(json.dumps(plan))
        self._guard = Guard(path, previous=previous)
        self.look()

    def _scores(self, blur):
        logits = self._risk + self._rng.normal(0, blur, self._risk.shape)
        if self._case.task == "survival":
            logits = logits + np.log(np.array(self._case.outcome["horizons"]) / 5)
        scores = softmax(logits, axis=1) if self._case.task == "multiclass" else expit(logits)
        return scores[:, 0] if self.endpoints == 1 else scores

    def _table(self, **others):
        scores = self._scores(0.2).reshape(len(self._ids), -1).T
        return pa.table(
            {"row_id": self._ids, **dict(zip(self._task.score_columns, scores, strict=True)), **others}
        )

    def look(self):
        """The CPU time of one look at new scores. It must pass, so that nothing went unmeasured."""
        pq.write_table(self._table().take(self._order), path := self._folder / "candidate.parquet")

        def submit():
            assert not (failed := self._guard.submit(path, META).failed_checks), failed

        return timed(submit)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--plans", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    options = parser.parse_args()
    print("| Plan | Task | Binary look, ms | Look, ms | Ratio for each endpoint |\n|---|---|--:|--:|--:|")
    for plan in options.plans:
        with tempfile.TemporaryDirectory() as home:
            binary = Study(home, CASES["binary"], PLANS[plan], options.rows)
            for name, case in list(CASES.items())[1:]:
                if options.only not in name or (case.performance and plan != "AUROC alone"):
                    continue
                with tempfile.TemporaryDirectory() as folder:
                    study = Study(folder, case, PLANS[plan], options.rows)
                    # Turn about, so that both see the same load.
                    pairs = [(binary.look(), study.look()) for _ in range(options.repeats)]
                base, taken = (1000 * median(each) for each in zip(*pairs, strict=True))
                ratio = taken / base / study.endpoints
                print(f"| {plan} | {name} | {base:,.0f} | {taken:,.0f} | {ratio:.2f} |", flush=True)
                del study


if __name__ == "__main__":
    main()
