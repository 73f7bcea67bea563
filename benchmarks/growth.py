"""How the cost of an act grows with a study's columns, sites, batches and additions.

uv run python -m benchmarks.growth [--only wide sites batches replay served] [--shrink 10]

Each line is a ratio of two things that are timed within this run. It is CPU time, unless a model runs in
another process: then it is by the clock. `--shrink` divides the columns and the rows, for a quick look.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path
from statistics import median

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks.looks import META, timed
from benchmarks.speed import in_a_new_process
from medagentrx import Study, release
from medagentrx.audit.replay import replay
from medagentrx.models import Model
from medagentrx.power.advice import advice_on_power
from medagentrx.study.init.choices import Choices, Columns
from medagentrx.study.init.folder import initialise
from tests.server.servers import Served, in_process

INPUTS = ["lab_0", "lab_1", "lab_2"]
REPEATS = 3


def patients(rng, rows, first=0, columns=3):
    labs = rng.normal(size=(rows, columns)).round(4)
    risk = expit(labs[:, :3] @ [1.2, 0.8, 0.4] - 1)
    table = pd.DataFrame(labs, columns=[f"lab_{number}" for number in range(columns)])
    ids = [f"P{number:07d}" for number in range(first, first + rows)]
    return table.assign(row_id=ids, y_true=(rng.random(rows) < risk).astype(int), y_score=risk)


def saved_model(rng, path):
    training = patients(rng, 5000)
    joblib.dump(LogisticRegression().fit(training[INPUTS], training["y_true"]), path)
    return path


def new_scores(rng, table):
    moved = table["y_score"] + rng.normal(0, 0.01, len(table))
    return pd.DataFrame({"row_id": table["row_id"], "y_score": moved.clip(0, 1)})


def init(table, folder, **choices):
    """All that the command does once it has started, with its forecast."""
    initialise(table, folder, Choices(seed=0, **choices), lambda question: "")
    advice_on_power(folder)
    return folder / "change-plan.yaml"


def by_the_clock(action):
    return timed(action, clock=time.perf_counter)


def _wide_init(path, folder):
    reading = median(timed(pd.read_csv, path) for _ in range(REPEATS))
    taken = timed(init, path, folder)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20
    return taken, reading, peak


def wide(rng, folder, shrink):
    columns = 5000 // shrink
    patients(rng, 600, columns=columns).to_csv(folder / "cohort.csv", index=False)
    taken, reading, peak = in_a_new_process(_wide_init, folder / "cohort.csv", folder / "study")
    return f"`init` on 600 rows of {columns:,} columns (peak {peak:.2f} GiB), over `read_csv`", taken, reading


def sites(rng, folder, shrink):
    table = patients(rng, 20_000 // shrink)

    def init_and_check(cohort, name):
        plan = init(cohort, folder / name)
        release.check(plan, candidate=new_scores(rng, table), model_meta=META, by="A person")

    init_and_check(table, "warm")
    three = table.assign(site=rng.choice(list("ABC"), len(table)))
    taken = timed(init_and_check, three, "three"), timed(init_and_check, table, "none")
    return f"`init` and a check on {len(table):,} rows with three sites, over none", *taken


def batches(rng, folder, shrink):
    first, rows = patients(rng, 2000).drop(columns="y_score"), 10_000 // shrink
    later = patients(rng, rows, len(first)).drop(columns="y_score")
    current, candidate = (saved_model(rng, folder / name) for name in ("current.joblib", "new.joblib"))

    def check(count):
        choices = Choices(Columns(inputs=tuple(INPUTS)), current_model=Model.of(current), reuse="sealed")
        initialise(first, folder / str(count), choices, lambda question: "")
        plan = folder / str(count) / "change-plan.yaml"
        for part in np.array_split(np.arange(rows), count):
            Study.open(plan).add_data(later.iloc[part], by="A person")
        return by_the_clock(lambda: release.check(plan, model=candidate, model_meta=META, by="A person"))

    return "a check of a joblib model on ten batches, over the same rows in one", check(10), check(1)


def additions(rng, folder, shrink):
    rows, many, taken = 500, 120 // shrink, []
    initialise(patients(rng, 4000), folder, Choices(reuse="sealed"), lambda question: "")
    for count in range(1, many + 1):
        Study.open(folder / "change-plan.yaml").add_data(
            patients(rng, rows, 4000 + rows * count), by="A person"
        )
        if count in (many // 10, many):
            taken.append(median(timed(replay, folder / "ledger.jsonl") for _ in range(REPEATS)))
    return f"replay at {many} additions, over {many // 10}", *reversed(taken)


def served(rng, folder, shrink):
    table = patients(rng, 100_000 // shrink)
    choices = Choices(Columns(inputs=tuple(INPUTS)), reuse="adjusted", looks=100)
    initialise(table, folder, choices, lambda question: "")
    server, times = Served(folder / "ledger.jsonl"), []
    with server.closing, in_process(folder / "change-plan.yaml") as process:
        server.url = process.url
        guard = server.guard()
        for _ in range(REPEATS + 1):
            model, scores = saved_model(rng, folder / "new.joblib"), new_scores(rng, table)
            at_model = by_the_clock(lambda model=model: guard.submit(model=model, model_meta=META))
            times.append((at_model, by_the_clock(lambda scores=scores: guard.submit(scores, META))))
    what = f"a served look at a joblib model on {len(table):,} rows, over one at scores"
    return what, *np.median(times[1:], axis=0)


CASES = {"wide": wide, "sites": sites, "batches": batches, "replay": additions, "served": served}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--shrink", type=int, choices=range(1, 11), default=1)
    options = parser.parse_args()
    print("| What | Its time, s | The other's, s | Ratio |\n|---|--:|--:|--:|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            what, taken, other = CASES[name](np.random.default_rng(0), Path(folder), options.shrink)
        print(f"| {what} | {taken:.2f} | {other:.2f} | {taken / other:.1f} |", flush=True)


if __name__ == "__main__":
    main()
