"""Three years of a model's life, a quarter at a time, with no edit of a file and no restart.

    python -m examples.three_years --out DIR

As in `certify_model.py`, the Python only makes what a hospital already has, and the rest is `medagentrx`
commands. The data are SUPPORT2 (Knaus et al. 1995; Vanderbilt Department of Biostatistics), through SurvSet.
It has no dates, so its patients arrive in a random order, and the script moves the clock.
"""

import argparse
import io
import json
import os
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path

from time_machine import travel

from examples.certify_model import LATE, logistic, support2, train
from medagentrx import cli

OWN_ROWS, FIRST_ROWS, QUARTERS = 2800, 300, 12
LABS = ["crea", "bili", "bun", "alb", "glucose", "wblc", "sod", "pafi", "ph"]
PLANNED = {0: "v2", 4: "harmful", 5: "v3"}
"""The quarter in which each candidate is ready. It waits if another check is still undecided."""
BROKEN = 9
"""In this quarter, the laboratory reports creatinine and bilirubin in µmol/L where it had used mg/dL."""
PASSED, FAILED, STOPPED, WAITING = 0, 1, 3, 4


def make_files(out, seed):
    table = support2(seed).drop(columns=LATE)
    own, rest = table[:OWN_ROWS], table[OWN_ROWS + FIRST_ROWS :]
    table[OWN_ROWS:][:FIRST_ROWS].to_csv(out / "cohort.csv", index=False)
    for quarter in range(1, QUARTERS + 1):
        patients = rest[quarter - 1 :: QUARTERS]
        if quarter == BROKEN:
            patients = patients.assign(crea=88.4 * patients["crea"], bili=17.1 * patients["bili"])
        patients.to_csv(out / f"q{quarter}.csv", index=False)
    bedside = own.drop(columns=LABS)
    train(logistic(), bedside[:300], out / "v1.onnx")
    train(logistic(), bedside[:900], out / "v2.onnx")
    train(logistic(), own[["row_id", "y_true", "age", "sex", "hrt", "temp"]], out / "harmful.onnx")
    train(logistic(), own, out / "v3.onnx")
    for version in PLANNED.values():
        change = "M1" if version == "v2" else "M4"  # with other inputs, a model is no retraining
        (out / f"{version}.yaml").write_text(f"version: {version}\nmodification_id: {change}\n")


def medagentrx(command, expected=(PASSED,)):
    print(f"\n$ medagentrx {command}", flush=True)
    if (code := cli.run(shlex.split(command))) not in expected:
        sys.exit(f"That ended with exit code {code}, so the example stops here.")
    return code


def printed_by(command):
    with redirect_stdout(io.StringIO()) as out:
        cli.run(shlex.split(command))
    return out.getvalue().strip()


def status():
    return json.loads(printed_by("status --json"))


def check(how):
    medagentrx(f'check {how} --by "Data scientist" --out report', (PASSED, FAILED, WAITING))
    if status()["pending_checks"]:
        medagentrx('approve --by "Clinical lead" --key lead.key --reason "Read the report." --out report')


def add(quarter):
    command = f'data add q{quarter}.csv --by "Custodian"'
    if quarter == BROKEN:  # the model in service was really given these values, so the monitor must see them
        medagentrx(command, (STOPPED,))
        command += ' --accept --reason "The laboratory changed its units, and nobody told the model."'
    medagentrx(command)


def play(seed):
    waiting = []
    for quarter in range(QUARTERS + 1):
        day = f"{2023 + quarter // 4}-{1 + 3 * (quarter % 4):02}-15"
        print(f"\n{'=' * 20} {day} {'=' * 20}")
        with travel(day):
            if quarter:
                add(quarter)
                if (
                    medagentrx("monitor", (PASSED, FAILED)) == FAILED
                    and "roll back" in str(status()["alarms"]).lower()
                ):
                    medagentrx("monitor --out alarm.html", (FAILED,))
                    medagentrx(
                        'rollback --by "Clinical lead" --reason "The monitor: worse than the model before."'
                    )
            else:
                key = printed_by("key new lead.key")
                medagentrx(
                    "init cohort.csv --current-model v1.onnx --accrue-to 600 --checks-a-year 4 "
                    "--allow new_architecture "
                    f'--approver "Clinical lead={key}" --seed {seed}'
                )
            waiting += [PLANNED[quarter]] if quarter in PLANNED else []
            if status()["undecided_check"]:
                check("--continue")
            elif waiting:
                check(f"--model {waiting[0]}.onnx --model-meta {waiting.pop(0)}.yaml")
            if quarter == QUARTERS:
                medagentrx("releases")
                medagentrx("dossier --out dossier")
                medagentrx("ledger replay ledger.jsonl")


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
    make_files(options.out, options.seed)
    os.chdir(options.out)
    play(options.seed)


if __name__ == "__main__":
    main()
