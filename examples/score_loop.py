"""A study of scores: the guard holds no model, and an agent sends it tables until it refuses.

    python -m examples.score_loop --out DIR [--data synthetic|support2] [--looks N] [--validators]

With --validators, the plan names the validators of plans/all-validators.yaml. Each look then needs 40 refits.

Against `medagentrx serve`, only the agent's half runs. It takes its token from MEDAGENTRX_TOKEN:

    python -m examples.score_loop --out DIR --prepare
    python -m examples.score_loop --url URL --agent-folder DIR/agent
"""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from examples.agent_loop import pipeline, propose, scores, support2
from medagentrx.guard import Guard, Validation
from medagentrx.honest import run_controls
from medagentrx.release import check

# ---- The agent's half. It gets its own folder and something to submit to, and no test label. ----


@dataclass
class Trained:
    meta: dict
    model: Pipeline
    validation_auroc: float
    manifest: pd.DataFrame | None


def with_controls(model, train, test, plan):
    """What validators read: scores with refits beside them, and the training rows scored out of fold."""
    X, y = train[model.feature_names_in_], train["y_true"]
    candidate = run_controls(model, X, y, test.set_index("row_id"), plan=plan)
    out_of_fold = cross_val_predict(model, X, y, method="predict_proba")[:, 1]
    return candidate, X.assign(y_true=y, y_score=out_of_fold)


def search(guard, folder, seed, validators=False):
    """Submit until the guard refuses. Returns the allowed model that did best on validation data."""
    train, own, test = (
        pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "validation", "features")
    )
    features = test.columns.drop("row_id")
    modification = guard.allowed_modifications()[0].id
    rng, allowed = np.random.default_rng(seed), []
    print(f"\n{'look':>4}  {'model':<30} {'own AUROC':>9}  answer")
    for number in count(1):
        name, model = propose(rng)
        model.fit(train[features], train["y_true"])
        on_own = scores(model, own)
        meta = {"version": f"{number}: {name}", "modification_id": modification}
        candidate, manifest = scores(model, test), None
        if validators and guard.looks_remaining():
            candidate, manifest = with_controls(model, train, test, folder / "change-plan.yaml")
        decision = guard.submit(
            candidate=candidate,
            model_meta=meta,
            manifest=manifest,
            validation=Validation(candidate=on_own, previous=own),
        )
        if decision.verdict == "OUTSIDE_PLAN":
            print(f"Refused. {decision.reason}")
            break
        auroc = roc_auc_score(own["y_true"], on_own["y_score"])
        print(f"{decision.looks_used:>4}  {name:<30} {auroc:>9.3f}  {'yes' if decision.allowed else 'no'}")
        if decision.allowed:
            allowed.append(Trained(meta, model, auroc, manifest))
    return max(allowed, key=lambda trained: trained.validation_auroc, default=None)


# ---- The custodian's and the supervisor's half. ----


def synthetic(rng, n=9000):
    table = pd.DataFrame(rng.normal(size=(n, 8)), columns=[f"lab_{i}" for i in range(8)])
    table["age"], table["sex"] = rng.normal(62, 14, n).round(), rng.choice(["F", "M"], n)
    risk = table.eval(
        "0.03 * (age - 62) + 0.9 * lab_0 - 0.6 * lab_1 + 0.3 * lab_2 ** 2 + 0.4 * lab_3 * lab_4 - 1"
    )
    return table.assign(y_true=(rng.random(n) < 1 / (1 + np.exp(-risk))).astype(int))


def medagentrx(*arguments, capture=False):
    sys.stdout.flush()
    command = [sys.executable, "-m", "medagentrx", *map(str, arguments)]
    ran = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE if capture else None, text=True
    )
    if ran.returncode:
        sys.exit(ran.returncode)
    return ran.stdout


def add_validators(out):
    """Revise the plan that `init` wrote, record the revision, and give the agent its copy."""
    path, model = out / "change-plan.yaml", Path(__file__).parents[1] / "plans/all-validators.yaml"
    plan = yaml.safe_load(path.read_text())
    criteria = yaml.safe_load(model.read_text())["performance"]["criteria"]
    plan["plan"]["revision"] += 1
    plan["performance"]["criteria"] += [each for each in criteria if "validator" in each]
    plan["performance"]["supervised_refits"] = True
    fingerprint = medagentrx("fingerprint", out / "secondary.parquet", capture=True).strip()
    plan["data_management"]["secondary_holdout"] = {"sha256": fingerprint}
    path.write_text(yaml.safe_dump(plan, sort_keys=False))
    medagentrx("plan", "adopt", path)
    (out / "agent/change-plan.yaml").write_text(medagentrx("plan", "share", path, capture=True))


def prepare(out, data, seed, looks=20, validators=False):
    """Lock half the cohort, scored by the model in service. The other half is the agent's own."""
    table = {"synthetic": synthetic, "support2": support2}[data](np.random.default_rng(seed))
    features = table.columns.drop("y_true")
    table["row_id"] = [f"P{number:05d}" for number in range(len(table))]
    train, own, held = table[:3000], table[3000:4500], table[4500:]
    previous = pipeline(LogisticRegression(C=0.1, max_iter=500)).fit(
        train[features][:1500], train["y_true"][:1500]
    )
    own, held = (part.assign(y_score=scores(previous, part)["y_score"]) for part in (own, held))
    out.mkdir(parents=True, exist_ok=True)
    parts = {"cohort": held[500:], "secondary": held[:500]} if validators else {"cohort": held}
    for name, part in parts.items():
        part.to_parquet(out / f"{name}.parquet")
        (out / f"{name}.parquet").chmod(0o600)
    medagentrx(
        "init", out / "cohort.parquet", "--out", out, "--seed", seed, "--plan-id", data, "--looks", looks
    )
    if validators:
        add_validators(out)
    train.to_parquet(out / "agent/train.parquet")
    own.to_parquet(out / "agent/validation.parquet")


def supervise(out, best):
    """The supervisor scores the sealed rows with the frozen model, so the release is of the model."""
    sealed = pd.read_parquet(out / "release-features.parquet")
    more = {}
    if best.manifest is not None:  # the check then refits the model and its controls itself
        second = out / "secondary.parquet"
        sealed = pd.concat([sealed, pd.read_parquet(second)[sealed.columns]])
        more = {"manifest": best.manifest, "secondary_holdout": second, "pipeline": best.model}
    result = check(
        out / "change-plan.yaml", candidate=scores(best.model, sealed), model_meta=best.meta, **more
    )
    print(f"\nFormal check of {best.meta['version']} on the sealed set: {result.verdict}")
    for finding in result.findings:
        print(f"  {finding.validator}, {finding.severity}: {finding.summary}")
    for each in (each for each in result.criteria if each.vs and not each.subgroup):
        print(f"  {each.metric}: {each.estimate:+.4f} (SE {each.se:.4f}), slack {each.slack:.2f}")
    print(*result.messages, sep="\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, help="a new folder, for the custodian")
    parser.add_argument("--data", choices=["synthetic", "support2"], default="synthetic")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--looks", type=int, default=20)
    parser.add_argument("--validators", action="store_true", help="run under a plan with the validators")
    parser.add_argument(
        "--prepare", action="store_true", help="only lock the set, ready for `medagentrx serve`"
    )
    parser.add_argument("--url", help="only run the agent, against a served guard")
    parser.add_argument("--agent-folder", type=Path, help="with --url: the agent's folder")
    options = parser.parse_args()
    if options.url:
        if not options.agent_folder or "MEDAGENTRX_TOKEN" not in os.environ:
            parser.error("--url needs --agent-folder, and a token in MEDAGENTRX_TOKEN")
        from medagentrx.client import RemoteGuard

        guard = RemoteGuard(options.url, token=os.environ["MEDAGENTRX_TOKEN"])
        search(guard, options.agent_folder, options.seed, options.validators)
        return
    out = options.out
    if out is None or (out / "ledger.jsonl").exists():
        parser.error("give --out a new folder: a ledger's looks, once spent, stay spent")
    prepare(out, options.data, options.seed, options.looks, options.validators)
    if options.prepare:
        return
    best = search(Guard(out / "change-plan.yaml"), out / "agent", options.seed, options.validators)
    if best is None:
        print("\nThe guard allowed no model, so there is none to check.")
    else:
        supervise(out, best)
    medagentrx("ledger", "replay", out / "ledger.jsonl")


if __name__ == "__main__":
    with threadpool_limits(1):  # the fits are small, and threads would only wait for each other
        main()
