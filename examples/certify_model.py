"""From a real cohort and the model in service to a verified certificate, and on to a second release.

    python examples/certify_model.py --out DIR

The Python here only makes what a hospital already has: a table of patients and some ONNX files. All the
rest is `medagentrx` commands, printed as they run, so with a cohort and models of your own you need no
script. The data are SUPPORT2 (Knaus et al. 1995; Vanderbilt Department of Biostatistics), through SurvSet.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from SurvSet.data import SurvLoader

LATE = ["dnr", "sfdm2"]
"""A do-not-resuscitate order, and disability after two months. Neither is known at admission."""
OWN_ROWS = 4000
"""The developer's own patients, to train on. The custodian has the others."""

# ---- What a hospital already has. ----


def support2(seed):
    """The patients in a random order, with `y_true` for death within 180 days."""
    table = SurvLoader().load_dataset("support2")["df"]
    died = (table["event"] == 1) & (table["time"] <= 180)
    # The outcome itself, an older model's predictions, and a copy of num_num_co.
    table = table.drop(columns=["time", "event", "num_surv2m", "num_surv6m", "fac_num_co"])
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
    table = table.astype({"fac_diabetes": int, "fac_dementia": int})
    table = table.rename(columns=lambda name: "row_id" if name == "pid" else name.split("_", 1)[1])
    return table.assign(y_true=died.astype(int)).sample(frac=1, random_state=seed).reset_index(drop=True)


def features(table):
    """Numbers as float32, which is what ONNX's operators take."""
    table = table.drop(columns=["row_id", "y_true"])
    return table.astype(dict.fromkeys(table.select_dtypes("number"), "float32"))


def logistic(c=0.1):
    return LogisticRegression(C=c, max_iter=500)


def train(estimator, table, path):
    """Fit on all of a table's features, and save as ONNX with an input for each, by name."""
    X = features(table)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), list(X.select_dtypes("number"))),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            list(X.select_dtypes(exclude="number")),
        ),
    )
    model = make_pipeline(columns, estimator).fit(X, table["y_true"])
    path.write_bytes(to_onnx(model, X[:1]).SerializeToString())
    return model


def make_files(out, seed):
    table = support2(seed)
    own, honest = table[:OWN_ROWS], table[:OWN_ROWS].drop(columns=LATE)
    table[OWN_ROWS:].to_csv(out / "cohort.csv", index=False)
    (out / "cohort.csv").chmod(0o600)
    train(logistic(), honest[:1000], out / "v1.onnx")
    train(logistic(), own, out / "leaky.onnx")
    train(logistic(), honest[:2500], out / "v2.onnx")
    train(logistic(), honest, out / "v3.onnx")
    for version in ("v2", "v3"):
        (out / f"{version}.yaml").write_text(f"version: {version}\nmodification_id: M1\n")


# ---- The commands. ----


def medagentrx(command, expected=(0,)):
    print(f"\n$ medagentrx {command}", flush=True)
    words = [sys.executable, "-m", "medagentrx", *shlex.split(command)]
    code = subprocess.run(words, stdin=subprocess.DEVNULL).returncode  # so that `init` asks nothing
    if code not in expected:
        sys.exit(f"That ended with exit code {code}, so the example stops here.")


def verify(model, release, expected=(0,)):
    medagentrx(
        f"model verify {model} --certificate {release}/certificate.json --public-key public-key.txt", expected
    )


def certify(seed):
    print("# The custodian locks the cohort. The agent's folder gets no patient's row.")
    medagentrx(f"init cohort.csv --current-model v1.onnx --max-updates 2 --seed {seed}")

    print("\n# The agent asks. A model that reads a withheld column is refused, and that costs no look.")
    medagentrx("submit --model leaky.onnx", expected=(2,))
    medagentrx("submit --model v2.onnx", expected=(0, 1))  # an answer is noisy, and releases nothing

    print("\n# The supervisor checks the model on the sealed half. A deployment checks its certificate.")
    medagentrx("check --model v2.onnx --model-meta v2.yaml --out release-2")
    verify("v2.onnx", "release-2")

    print("\n# The next model needs a certificate of its own, and is compared with v2.")
    verify("v3.onnx", "release-2", expected=(1,))
    medagentrx("check --model v3.onnx --model-meta v3.yaml --out release-3")
    verify("v3.onnx", "release-3")

    print("\n# An auditor runs the models again, and works out every answer again.")
    medagentrx("ledger replay ledger.jsonl --rerun-models")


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
    certify(options.seed)


if __name__ == "__main__":
    main()
