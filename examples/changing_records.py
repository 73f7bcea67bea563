"""Two years of a survival study whose records change: follow-up matures, and mistakes are put right.

    python -m examples.changing_records --out DIR

The Python only makes the hospital's exports, and the rest is `medagentrx` commands. The outcome is death
within 180 days in SUPPORT2 (Knaus et al. 1995; Vanderbilt Department of Biostatistics), through SurvSet. It
has no dates, so each patient gets a random day of admission, and an export knows only what has happened by
its day. The script moves the clock, and makes the mistakes.
"""

import argparse
import os
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from SurvSet.data import SurvLoader
from time_machine import travel

from examples.certify_model import LATE, logistic, support2, train
from examples.three_years import LABS, STOPPED, WAITING, check, medagentrx, printed_by

OWN_ROWS, FIRST_ROWS, QUARTERS, QUARTER = 2500, 3000, 8, 91
START = date(2024, 1, 15)
BY = '--by "Custodian"'


class Hospital:
    """Its true records, and what it can export of them so many days after the study began."""

    def __init__(self, seed):
        table, rng = support2(seed).drop(columns=LATE), np.random.default_rng(seed)
        self.own, rest = table[:OWN_ROWS], table[OWN_ROWS:].drop(columns="y_true")
        followed = SurvLoader().load_dataset("support2")["df"].set_index("pid")[["time", "event"]]
        self.patients = rest.join(followed, on="row_id").assign(
            row_id=[f"MRN{n}" for n in 100_000 + rest.index]
        )
        days = rng.integers(-730, 0, FIRST_ROWS), rng.integers(0, QUARTERS * QUARTER, len(rest) - FIRST_ROWS)
        self.admitted = np.sort(np.concatenate(days))
        # Fifteen early deaths are in the records of other patients, until an audit finds that.
        survivors = self.patients[:1500].query("time > 365").sample(15, random_state=seed)
        self.misfiled = survivors.index

    def export(self, day, since=-730, until=None):
        """The patients who were admitted in that period, followed to `day`."""
        chosen = (since <= self.admitted) & (self.admitted < (day if until is None else until))
        table, days = self.patients[chosen].copy(), day - self.admitted[chosen]
        table.loc[table.index.intersection(self.misfiled), ["time", "event"]] = 20, 1
        return table.assign(
            time=np.minimum(table["time"], days), event=table["event"] * (table["time"] <= days)
        )

    def audit(self, day):
        """The true outcomes of the misfiled patients."""
        found, self.misfiled = self.misfiled, self.misfiled[:0]
        return self.export(day).loc[found, ["row_id", "time", "event"]]


def make_models(own):
    train(logistic(), own[["row_id", "y_true", "age", "dzgroup", "num_co", "scoma", "ca"]], Path("v1.onnx"))
    train(logistic(), own.drop(columns=[*LABS, "sps"], errors="ignore"), Path("v2.onnx"))
    train(logistic(), own, Path("v3.onnx"))
    for version in ("v2", "v3"):  # each reads more inputs, and so is a new architecture
        Path(f"{version}.yaml").write_text(f"version: {version}\nmodification_id: M4\n")


def add(table, quarter):
    name, command = f"q{quarter}.csv", f"data add q{quarter}.csv {BY}"
    if quarter == 2:  # creatinine in µmol/L, which the review stops
        table.assign(crea=88.4 * table["crea"]).to_csv(name, index=False)
        medagentrx(command, (STOPPED,))
    if quarter == 4:  # a wrong join gives each patient another's age, and no review can see that
        table.assign(age=np.roll(table["age"], 1)).to_csv(name, index=False)
        medagentrx(command)
        medagentrx(f'data retract {name} {BY} --reason "The ages came from a wrong join."')
    if quarter >= 5:  # the laboratory has renamed a column, which must be said once
        table = table.rename(columns={"crea": "creat_serum"})
        command += " --rename creat_serum=crea" * (quarter == 5)
    table.to_csv(name, index=False)
    medagentrx(command)


def play(hospital, seed):
    with travel(START):
        hospital.export(0).to_csv("cohort.csv", index=False)
        medagentrx(
            "init cohort.csv --task survival --horizon 180 --current-model v1.onnx --allow new_architecture "
            f'--approver "Clinical lead={printed_by("key new lead.key")}" --seed {seed}'
        )
    for quarter in range(1, QUARTERS + 1):
        day, today = quarter * QUARTER, START + timedelta(quarter * QUARTER)
        print(f"\n{'=' * 20} {today} {'=' * 20}")
        with travel(today):
            if quarter == 3:
                hospital.audit(day - QUARTER).to_csv("audit.csv", index=False)
                medagentrx(f'data update audit.csv {BY} --reason "An audit found 15 misfiled deaths."')
            earlier = hospital.export(day, until=day - QUARTER)
            earlier[["row_id", "time", "event"]].to_csv("later.csv", index=False)
            medagentrx(f"data update later.csv {BY}")
            add(hospital.export(day, since=day - QUARTER), quarter)
            if quarter == 6:
                medagentrx(f'data erase {earlier["row_id"].iloc[13]} {BY} --reason "Withdrew consent."')
            medagentrx("monitor")
            if quarter == 1:
                check("--model v2.onnx --model-meta v2.yaml")
            if quarter == QUARTERS:
                medagentrx(f'plan renew {BY} --reason "Two years of new patients."', (WAITING,))
                medagentrx('approve --revision 2 --by "Clinical lead" --key lead.key --reason "Agreed."')
                check("--model v3.onnx --model-meta v3.yaml")
                for command in (
                    "data list",
                    "releases",
                    "dossier --out dossier",
                    "ledger replay ledger.jsonl",
                ):
                    medagentrx(command)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder, in which the commands run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        parser.error("give --out a new folder: a ledger's looks, once spent, stay spent")
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    hospital = Hospital(options.seed)
    make_models(hospital.own)
    play(hospital, options.seed)


if __name__ == "__main__":
    main()
