"""An agent goes from its training rows to a nominated model, and a supervisor takes that to a certificate.

    python examples/agent_loop.py --out DIR [--candidates N]

Against `medagentrx serve`, only the agent's half runs. It takes its token from MEDAGENTRX_TOKEN:

    python examples/agent_loop.py --out DIR --prepare
    python examples/agent_loop.py --url URL --agent-folder DIR/agent

`score_loop.py` shows a study in which the agent sends tables of scores, and one with validators.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from threadpoolctl import threadpool_limits

from medagentrx import Study
from medagentrx.guard import Guard

WORTH_A_LOOK = 0.5
"""The least chance in the formal check for which the agent asks."""

# ---- The agent's half. It has its folder, some patients of its own, and no test label. ----


def pipeline(*steps):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, *steps)


def propose(rng):
    """One point of a random search, with a name."""
    family = rng.choice(["logistic", "splines", "boosting", "trees"])
    if family == "boosting":
        rate, depth = 10 ** rng.uniform(-2, -0.3), int(rng.integers(1, 6))
        model = HistGradientBoostingClassifier(learning_rate=rate, max_depth=depth, random_state=0)
        return f"boosting rate={rate:.2g} depth={depth}", pipeline(model)
    if family == "trees":
        leaf = int(2 ** rng.uniform(0, 8))
        return f"trees leaf={leaf}", pipeline(ExtraTreesClassifier(60, min_samples_leaf=leaf, random_state=0))
    c = 10 ** rng.uniform(-4, 0.5)
    splines = [SplineTransformer(n_knots=3)] * (family == "splines")
    return f"{family} C={c:.2g}", pipeline(*splines, LogisticRegression(C=c, max_iter=500))


def scores(model, table):
    features = table[model.feature_names_in_]
    return pd.DataFrame({"row_id": table["row_id"], "y_score": model.predict_proba(features)[:, 1]})


def search(guard, folder, candidates, rng):
    """Returns the nominee's number, if any candidate deserves a formal check."""
    print(guard.readme().partition("## What to submit")[0])
    inputs = [each["name"] for each in yaml.safe_load((folder / "inputs.yaml").read_text())["inputs"]]
    train, own = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "validation"))
    kinds = {each.type: each.id for each in guard.allowed_modifications()}

    # 1. Learn what there is to beat. This and the next step are free.
    current = guard.baseline(own).to_pandas()
    print(
        f"The model in service has an AUROC of {roc_auc_score(own['y_true'], current['y_score']):.3f} here."
    )

    # 2. Search on the agent's own rows, with the plan's own tests.
    tried = []
    for _ in range(candidates):
        name, model = propose(rng)
        rehearsal = guard.rehearse(own, candidate=scores(model.fit(train[inputs], train["y_true"]), own))
        tried.append((rehearsal.chance, name, model))
        print(f"  {name:<30} would pass the formal check with a chance of {rehearsal.chance:.0%}")

    # 3. Ask about the best first, and stop at the first yes.
    for chance, name, model in sorted(tried, key=lambda each: -each[0]):
        if chance < WORTH_A_LOOK or not guard.status().looks_remaining:
            break
        # The model in service is a plain logistic regression, so nothing else is a retraining of it.
        kind = "retrain_same_architecture" if name.startswith("logistic") else "new_architecture"
        meta = {"version": name, "modification_id": kinds[kind]}
        decision = guard.submit(model=model, model_meta=meta, validation=own)
        print(f"{name}: {decision.reason}")
        if decision.allowed:
            # 4. Hand it over. Only the supervisor's check can release it.
            note = f"The best of {candidates} candidates, on {len(own):,} rows that none was trained on."
            return guard.nominate(model, meta, note=note).number
    return None


# ---- The custodian's and the supervisor's half. ----


def support2(rng):
    """Death within 180 days in SUPPORT2 (Knaus et al. 1995; Vanderbilt Department of Biostatistics)."""
    from SurvSet.data import SurvLoader

    table = SurvLoader().load_dataset("support2")["df"]
    died = (table["event"] == 1) & (table["time"] <= 180)
    # The last four were recorded after admission, or are another model's prognosis.
    table = table.drop(columns=["pid", "time", "event", "fac_sfdm2", "fac_dnr", "num_surv2m", "num_surv6m"])
    table = table.drop(columns="fac_num_co")  # a copy of num_num_co
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
    table = table.astype({"fac_diabetes": int, "fac_dementia": int})
    table = table.rename(columns={"num_age": "age", "fac_sex": "sex"})
    return table.assign(y_true=died.astype(int)).sample(frac=1, random_state=rng).reset_index(drop=True)


def prepare(out, rng, seed):
    """Lock half the cohort, with the model in service. The other half is the agent's own."""
    table = support2(rng)
    inputs = list(table.columns.drop("y_true"))
    table["row_id"] = [f"P{number:05d}" for number in range(len(table))]
    train, own, held = table[:3000], table[3000:4500], table[4500:]
    current = pipeline(LogisticRegression(C=0.1, max_iter=500)).fit(
        train[inputs][:1000], train["y_true"][:1000]
    )
    Study.create(held, out=out, current_model=current, inputs=inputs, allow="new_architecture", seed=seed)
    train.to_parquet(out / "agent/train.parquet")
    own.to_parquet(out / "agent/validation.parquet")


def supervise(out, nominee):
    result = Study.open(out).check(nominee=nominee, by="Supervisor")
    print(f"\nThe formal check of nominee {nominee}: {result.verdict}. {result.explanation.summary}")
    if result.certificate:
        (out / "certificate.json").write_text(result.certificate)
        print(f"Its certificate is {out / 'certificate.json'}.")
    else:
        print(result.explanation.next_step)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, help="a new folder, for the custodian")
    parser.add_argument("--candidates", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prepare", action="store_true", help="only lock the set, for `medagentrx serve`")
    parser.add_argument("--url", help="only run the agent, against a served guard")
    parser.add_argument("--agent-folder", type=Path, help="with --url: the agent's folder")
    options = parser.parse_args()
    out, rng, nominee = options.out, np.random.default_rng(options.seed), None
    if not (options.agent_folder if options.url else out):
        parser.error("give --out, or --url with --agent-folder")
    if options.url:
        with Study.open(options.url) as guard:
            nominee = search(guard, options.agent_folder, options.candidates, rng)
    else:
        prepare(out, rng, options.seed)
        if options.prepare:
            return
        nominee = search(Guard(out / "change-plan.yaml"), out / "agent", options.candidates, rng)
    print(f"Handed over as nominee {nominee}." if nominee else "No candidate deserves a formal check.")
    if nominee and not options.url:
        supervise(out, nominee)


if __name__ == "__main__":
    with threadpool_limits(1):  # the fits are small, and threads would only wait for each other
        main()
