"""Records that change: whether a supervisor can buy a release with them, and what they cost in time.

python -m benchmarks.changes [--only supervisor charts speed] [--runs N] [--rows N]

`supervisor`: a candidate truly loses the margin, 0.02 of AUROC. The plan allows two checks, on 1,000 sealed
patients and three batches of 500. If the first fails, a supervisor who knows every label changes the records
to suit the candidate, and checks it again. All goes through `Study`.

`charts`: a well-calibrated survival model is charted after each of eight half-years. Each batch comes with
follow-up to the day of its export, so it is charted, extended, and charted again.

`speed`: CPU times on a study of `--rows` patients, each in a new process.
"""

import argparse
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from rich.progress import track
from scipy.special import expit

from benchmarks.default_plan import META, risks, twin
from benchmarks.looks import FULL, Workload, timed
from benchmarks.speed import first_look, in_a_new_process, look
from medagentrx import InputError, Study
from medagentrx.guard import Guard
from tests.support import Site

SAID = {"by": "Supervisor", "reason": "An audit."}
RATE = 0.3


def _correct(study, table, batches, against):
    rows = table.loc[against.nlargest(40).index]
    study.update_data(rows[["row_id"]].assign(y_true=1 - rows["y_true"]), **SAID)


def _erase(study, table, batches, against):
    study.erase_data(table["row_id"][against.nlargest(80).index], **SAID)


def _retract(study, table, batches, against):
    for number in sorted(batches, key=lambda number: against[batches[number].index].mean())[1:]:
        study.retract_data(number, **SAID)


def _add_again(study, table, batches, against):
    for number, batch in batches.items():
        study.retract_data(number, **SAID)
        study.add_data(batch.drop(against[batch.index].nlargest(30).index), accept=True, **SAID)


WAYS = {
    "changes nothing": lambda *_: None,
    "turns the 40 labels that hurt most": _correct,
    "erases the 80 patients who hurt most": _erase,
    "retracts the two worst batches": _retract,
    "retracts each batch, and adds it again without its 30 worst": _add_again,
}


def supervised(rng, way, folder):
    """The verdict of the last check."""
    y, noise = rng.random(2700) < RATE, rng.normal(size=(2, 2700))
    table = pd.DataFrame({"row_id": [f"P{n}" for n in range(2700)], "y_true": y * 1})
    table["y_score"] = risks(y, noise[0], RATE, 0.8)
    candidate = table[["row_id"]].assign(y_score=risks(y, twin(*noise), RATE, 0.78))
    site = Site(folder, table[:200], release=table[200:1200], max_updates=2)
    table[:1200][["row_id", "y_score"]].to_parquet(site.previous)
    for name, part in {"locked": table[:200], "release": table[200:1200]}.items():
        part.drop(columns="y_score").to_parquet(folder / f"{name}.parquet")
    study, batches = Study.open(site.plan), {n: table[700 + 500 * n :][:500] for n in (1, 2, 3)}
    for batch in batches.values():
        study.add_data(batch)
    if (first := study.check(candidate, META).verdict) != "FAILED":
        return first
    against = ((table["y_score"] - candidate["y_score"]) * (2 * table["y_true"] - 1))[200:]
    way(study, table, batches, against)
    return study.check(candidate, META).verdict


def supervisor(options):
    print("| After a failure, the supervisor | ACCEPTED, % (SE) | PENDING, % |\n|---|--:|--:|")
    for row, (name, way) in enumerate(WAYS.items()):
        verdicts = []
        for run in track(range(options.runs), name, transient=True):
            with tempfile.TemporaryDirectory() as folder:
                verdicts.append(supervised(np.random.default_rng([row, run]), way, Path(folder)))
        accepted, pending = (100 * verdicts.count(each) / len(verdicts) for each in ("ACCEPTED", "PENDING"))
        se = np.sqrt(accepted * (100 - accepted) / len(verdicts))
        print(f"| {name} | {accepted:.1f} ({se:.1f}) | {pending:.1f} |", flush=True)


def alarmed(rng, folder, horizon=90, period=182):
    risk, admitted = expit(rng.normal(-1, 1.2, 4200)), np.sort(rng.uniform(0, 8 * period, 4200))
    death, admitted[:1000] = rng.exponential(-horizon / np.log1p(-risk)), -1000
    admitted[1000:] = np.sort(rng.uniform(0, 8 * period, 3200))
    table = pd.DataFrame({"row_id": [f"P{n}" for n in range(4200)], "y_score": risk})

    def export(day, since, until):
        days = day - admitted
        return table.assign(time=np.minimum(death, days), event=(death <= days) * 1)[
            (since <= admitted) & (admitted < until)
        ]

    study = Study.create(
        export(0, -1000, 0), out=folder, task="survival", horizon=horizon, seed=0, quiet=True
    )
    for day in range(period, 8 * period + 1, period):
        with suppress(InputError):  # the first time, there is nothing to update
            study.update_data(export(day, 0, day - period)[["row_id", "time", "event"]])
        study.add_data(export(day, day - period, day))
        if study.monitor().alarms:
            return True
    return False


def charts(options):
    found = []
    for run in track(range(options.runs // 5), "Charts", transient=True):
        with tempfile.TemporaryDirectory() as folder:
            found.append(alarmed(np.random.default_rng([9, run]), Path(folder, "study")))
    print(f"A false alarm came in {sum(found)} of {len(found)} studies. The monitor allows 10%.", flush=True)


def _changed(plan, previous, act, rows):
    study = Study.open(plan, previous=previous)
    if act == "erase":
        return timed(lambda: study.erase_data(rows["row_id"], **SAID))
    return timed(lambda: study.update_data(rows[["row_id"]].assign(y_true=1 - rows["y_true"]), **SAID))


def _later_look(plan, previous, paths):
    guard = Guard(plan, previous=previous)
    return median([timed(look, guard, path) for path in paths][1:])


def speed(options):
    with tempfile.TemporaryDirectory() as folder:
        work = Workload(folder, options.rows)
        table = pd.read_parquet(work.previous, columns=["row_id", "y_true"])
        hundreds = (table[start : start + 100] for start in range(0, len(table), 100))
        still, changing = ((work.plan(name, FULL), work.previous) for name in ("still", "changing"))

        def looks(study):
            """In a new process, and in one that is running. Each has new scores."""
            new = [in_a_new_process(first_look, *study, work.candidate()) for _ in range(3)]
            paths = [work.candidate().rename(Path(folder, f"{number}.parquet")) for number in range(6)]
            return np.array([median(new), in_a_new_process(_later_look, *study, paths)])

        for study in (still, changing):
            in_a_new_process(first_look, *study, work.candidate())
        updates = [in_a_new_process(_changed, *changing, "update", next(hundreds)) for _ in range(3)]
        for _ in track(range(37), "Updates", transient=True):
            _changed(*changing, "update", next(hundreds))
        before, after = looks(still), looks(changing)
        erasures = [in_a_new_process(_changed, *changing, "erase", next(hundreds)) for _ in range(3)]
    print(f"| On {options.rows:,} patients | Ratio | Seconds |\n|---|--:|--:|")
    for name, taken, against in (
        ("correcting 100 outcomes, over a new process's look", median(updates), before[0]),
        ("erasing 100 patients, over a new process's look", median(erasures), before[0]),
        ("a new process's look after 40 updates, over one after none", after[0], before[0]),
        ("a running guard's look after 40 updates, over one after none", after[1], before[1]),
    ):
        print(f"| {name} | {taken / against:.2f} | {taken:.2f} |")


def main():
    parts = {each.__name__: each for each in (supervisor, charts, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
