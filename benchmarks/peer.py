"""One look here and in PyPI's `medagentrx` 0.2.0, on the same files and plan, through the same script.

The two share an import name, so the peer needs an environment of its own:

    uv venv ../peer && uv pip install --python ../peer medagentrx==0.2.0
    uv run python -m benchmarks.peer ../peer/bin/python
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.looks import FULL, Workload

LOOKS = """
import statistics, sys, time
from medagentrx.guard import Guard

guard = Guard(plan=sys.argv[1], ledger=sys.argv[2], mode="exact", previous="previous.parquet")
times = []
for number in range(int(sys.argv[3])):
    began = time.process_time()
    decision = guard.submit(f"{number}.parquet", f"{number}.yaml", manifest="manifest.parquet")
    times.append(time.process_time() - began)
print(statistics.median(times[1:]), *sorted(decision.failed_checks))
"""
OUR_LOOKS, PEERS_LOOKS = 12, 2


def lay_out(folder, rows):
    """The peer wants labels and subgroups in every table, a manifest, and more keys in the plan."""
    work, digest = Workload(folder, rows), "1" * 64
    locked = pd.read_parquet(work.previous).assign(patient_id=lambda table: table["row_id"])
    locked.to_parquet(work.previous, index=False)
    manifest = pd.DataFrame({"patient_id": [f"T{number}" for number in range(1000)], "age": 50})
    manifest.assign(row_id=manifest["patient_id"]).to_parquet(folder / "manifest.parquet")
    for number in range(OUR_LOOKS):
        scores = pd.read_parquet(work.candidate()).merge(locked.drop(columns="y_score"))
        scores.to_parquet(folder / f"{number}.parquet")
        meta = {"version": f"2.{number}", "previous_version": "1.0", "modification_id": "M1"}
        meta |= {
            "architecture_sha256": digest,
            "intended_use_sha256": digest,
            "trained_at": "2026-04-01T08:00:00Z",
        }
        for key, name in (("predictions_sha256", number), ("training_manifest_sha256", "manifest")):
            meta[key] = hashlib.sha256((folder / f"{name}.parquet").read_bytes()).hexdigest()
        (folder / f"{number}.yaml").write_text(json.dumps(meta))
    drift = {"metric": "auroc", "max_drop_vs_anchor": 0.03}
    subgroups = FULL["subgroups"] | {"min_events": 30, "on_insufficient": "fail", "multiplicity": "none"}
    more = {"alpha_spending": "bonferroni", "cumulative_drift": drift, "subgroups": subgroups}
    path = work.plan("plan", FULL | more, looks=100)
    plan = json.loads(path.read_text())
    plan["plan"] |= {"authorised": "2026-01-01", "device": "Benchmark", "intended_use_sha256": digest}
    plan["modifications"][0]["scope"] = "global"
    plan["data_management"]["training_inclusion"] = {"field": "age", "op": "ge", "value": 18}
    plan["data_management"]["forbid_overlap_on"] = ["patient_id"]
    prose = {"user_communication": "None.", "real_world_monitoring": "None."}
    plan |= {
        "anchor_version": "1.0",
        "update_frequency": {"max_per": "year", "count": 1},
        "update_procedures": {"require_model_card_update": False, **prose},
        "impact_assessment": {"benefits": "None.", "risks": [{"risk": "None.", "mitigation": "None."}]},
    }
    path.write_text(json.dumps(plan))
    return path


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", type=Path, help="the interpreter of the peer's environment")
    parser.add_argument("rows", type=int, nargs="*", default=[10_000, 100_000])
    options = parser.parse_args()
    print("| Rows | This guard, CPU ms | The peer, CPU ms | Times as fast | Same failed checks |")
    print("|---|---|---|---|---|")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            plan, results = lay_out(Path(folder), rows), []
            # Isolated, or a PYTHONPATH could give the peer's interpreter this package in place of its own.
            peer = [options.python.absolute(), "-I"]
            for python, looks in (([sys.executable], OUR_LOOKS), (peer, PEERS_LOOKS)):
                command = [*python, "-c", LOOKS, plan, f"ledger-{looks}.jsonl", str(looks)]
                seconds, *failed = subprocess.check_output(command, cwd=folder, text=True).split()
                results.append((1000 * float(seconds), failed))
        (ours, our_failures), (theirs, their_failures) = results
        same = "yes" if our_failures == their_failures else f"no: {our_failures}, {their_failures}"
        print(f"| {rows:,} | {ours:.1f} | {theirs:,.0f} | {theirs / ours:.0f} | {same} |", flush=True)


if __name__ == "__main__":
    main()
