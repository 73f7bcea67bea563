"""Optuna searches on validation data, and only a trial that stands out is worth a look.

    python -m examples.score_loop --out DIR --prepare
    python examples/optuna_search.py DIR/agent --plan DIR/change-plan.yaml
    python examples/optuna_search.py DIR/agent --url URL      # the token is in MEDAGENTRX_TOKEN

After `init --current-model`, the agent's folder has inputs.yaml and no test row. The search then submits the
fitted estimator itself, which the guard runs in its sandbox. Put your own train.parquet and
validation.parquet in that folder, the latter with the current model's `y_score`. Unless that model is boosted
trees too, the study needs `init --allow new_architecture`.

The guard's answers never feed the objective, so the sampler cannot fit the locked set.
"""

import argparse
import uuid
from pathlib import Path

import optuna
import pandas as pd
import yaml
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from medagentrx.guard import Guard, Validation

WARM_UP = 5
"""Trials before the first look. Early records are soon beaten."""
GAIN = 0.002
"""A trial must beat the current model, and every trial submitted so far, by this much AUROC."""


def search(guard, folder, trials, seed):
    train, own = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "validation"))
    if (folder / "inputs.yaml").exists():
        inputs = yaml.safe_load((folder / "inputs.yaml").read_text())["inputs"]
        test, features = None, [each["name"] for each in inputs if each["type"] == "number"]
    else:
        test = pd.read_parquet(folder / "features.parquet")
        features = test.drop(columns="row_id").select_dtypes("number").columns
    # Boosted trees are a retraining only where the model in service is of that family.
    allowed = {each.type: each.id for each in guard.allowed_modifications()}
    modification, run = allowed.get("new_architecture", next(iter(allowed.values()))), uuid.uuid4()
    bar, models = roc_auc_score(own["y_true"], own["y_score"]), {}

    def scores(model, table):
        return pd.DataFrame(
            {"row_id": table["row_id"], "y_score": model.predict_proba(table[features])[:, 1]}
        )

    def objective(trial):
        model = models[trial.number] = HistGradientBoostingClassifier(
            learning_rate=trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            max_depth=trial.suggest_int("max_depth", 1, 5),
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 200, log=True),
            random_state=seed,
        ).fit(train[features], train["y_true"])
        return roc_auc_score(own["y_true"], scores(model, own)["y_score"])

    def look_if_promising(study, trial):
        nonlocal bar
        best = study.best_trial
        if trial.number + 1 < WARM_UP or best.value < bar + GAIN:
            return
        bar, model = best.value, models[best.number]
        decision = guard.submit(
            **{"model": model} if test is None else {"candidate": scores(model, test)},
            model_meta={"version": f"trial-{best.number}", "modification_id": modification},
            validation=Validation(candidate=scores(model, own), previous=own),
            request_id=f"{run}/{best.number}",
        )
        if decision.verdict is not None:  # a refusal, or a fault that every later trial would share
            print(f"Refused. {decision.reason}")
            study.stop()
            return
        print(f"Trial {best.number}: own AUROC {best.value:.3f}, {'yes' if decision else 'no'}.")
        if decision:
            study.set_user_attr("allowed", best.number)
        if not decision.looks_remaining:
            print("No looks are left.")
            study.stop()

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials, callbacks=[look_if_promising])
    return study


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the agent's folder")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--plan", type=Path, help="for a guard in this process")
    where.add_argument("--url", help="for a served guard")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.url:
        from medagentrx.client import RemoteGuard

        guard = RemoteGuard(options.url)
    else:
        guard = Guard(options.plan)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with threadpool_limits(1):  # the fits are small, and threads would only wait for each other
        study = search(guard, options.folder, options.trials, options.seed)
    best = study.user_attrs.get("allowed")
    found = "none was allowed" if best is None else f"take trial {best} to a supervisor's formal check"
    print(f"After {len(study.trials)} trials, {found}.")


if __name__ == "__main__":
    main()
