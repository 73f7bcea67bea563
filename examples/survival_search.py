"""From a censored cohort to a released survival model: `init`, an Optuna search, a formal check, a replay.

    python examples/survival_search.py --out DIR

The outcome is death within two years in SUPPORT2 (Knaus et al. 1995; Vanderbilt Department of Biostatistics),
loaded through SurvSet. The model in service knows only age, disease group and the number of comorbidities.
The agent may add vital signs and laboratory values. The guard's answers never feed Optuna's objective.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from SurvSet.data import SurvLoader
from threadpoolctl import threadpool_limits

from medagentrx import Study
from medagentrx.guard import Guard, Validation
from medagentrx.release import check

HORIZON = 730
PERIODS = ((0, 7), (7, 30), (30, 90), (90, 180), (180, 365), (365, HORIZON))
"""In days. Most deaths come early, so the early periods are short."""
WARM_UP = 5
"""Trials before the first look. Early records are soon beaten."""
GAIN = 0.002
"""A trial must beat the current model, and every trial submitted so far, by this much AUROC."""


class HazardModel:
    """Discrete-time survival: boosted trees give the chance of dying in a period, if alive at its start."""

    def __init__(self, train, features, **settings):
        self.features, rows, died = list(features), [], []
        for number, (start, end) in enumerate(PERIODS):
            at_risk = train[train["time"] > start]
            dies = (at_risk["event"] == 1) & (at_risk["time"] <= end)
            # A censored patient counts as a survivor only after half the period.
            seen = dies | (at_risk["time"] > (start + end) / 2)
            rows.append(at_risk.loc[seen, self.features].assign(period=number))
            died.append(dies[seen])
        self.trees = HistGradientBoostingClassifier(max_bins=32, early_stopping=False, **settings)
        self.trees.fit(pd.concat(rows), pd.concat(died))
        self.intercept, self.slope = 0.0, 1.0

    def recalibrate(self, table):
        """A search for AUROC pays no heed to whether the risks come true, and the plan tests that too."""
        known, died, weights = known_by_horizon(table)
        log_odds = logit(self.scores(table)[["y_score"]][known])
        fit = LogisticRegression(C=1e6).fit(log_odds, died, weights)
        self.intercept, self.slope = fit.intercept_[0], fit.coef_[0, 0]

    def scores(self, table):
        """A candidate's table: each row's risk of death by the horizon."""
        periods = (table[self.features].assign(period=number) for number in range(len(PERIODS)))
        alive = np.prod([self.trees.predict_proba(rows)[:, 0] for rows in periods], axis=0)
        risk = expit(self.intercept + self.slope * logit(1 - alive))
        return pd.DataFrame({"row_id": table["row_id"], "y_score": risk})


# ---- The agent's half. It gets its own folder and something to submit to, and no test outcome. ----


def known_by_horizon(table):
    """Each row whose outcome is known counts for one over its chance of staying under follow-up that long."""
    time, censored = table["time"].to_numpy(), table["event"].to_numpy() == 0
    days, lost = np.unique(time[censored], return_counts=True)
    followed = np.cumprod([1, *(1 - lost / (lost + (time > days[:, None]).sum(axis=1)))])
    known = ~censored | (time >= HORIZON)
    weights = 1 / followed[np.searchsorted(days, np.minimum(time[known], HORIZON))]
    died = (table["event"].to_numpy() == 1) & (time <= HORIZON)
    return known, died[known], weights


def auroc_by_horizon(table, risk):
    known, died, weights = known_by_horizon(table)
    return roc_auc_score(died, risk[known], sample_weight=weights)


def search(guard, folder, trials, seed):
    """Returns the metadata and the model of the last candidate that was allowed, or None."""
    train, own, test = (pd.read_parquet(folder / f"{n}.parquet") for n in ("train", "validation", "features"))
    modification, models, allowed = guard.allowed_modifications()[0].id, {}, None
    bar = auroc_by_horizon(own, own["y_score"])
    print(f"\nThe model in service has an AUROC of {bar:.3f} on the agent's own rows.")

    def objective(trial):
        model = models[trial.number] = HazardModel(
            train,
            test.columns.drop("row_id"),
            learning_rate=trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            max_depth=trial.suggest_int("max_depth", 1, 5),
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 200, log=True),
        )
        return auroc_by_horizon(own, model.scores(own)["y_score"])

    def look_if_promising(study, trial):
        nonlocal bar, allowed
        best = study.best_trial
        if trial.number + 1 < min(WARM_UP, trials) or best.value < bar + GAIN:
            return
        bar, model = best.value, models[best.number]
        model.recalibrate(own)
        meta = {"version": f"trial-{best.number}", "modification_id": modification}
        decision = guard.submit(
            candidate=model.scores(test),
            model_meta=meta,
            validation=Validation(candidate=model.scores(own), previous=own),
        )
        if decision.verdict not in (None, "ACCEPTED"):  # a refusal, or a fault that later trials would share
            print(f"Refused. {decision.reason}")
            study.stop()
            return
        print(f"Trial {best.number}: own AUROC {best.value:.3f}, {'yes' if decision else 'no'}.")
        if decision:
            allowed = meta, model
        if not decision.looks_remaining:
            study.stop()

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials, callbacks=[look_if_promising])
    return allowed


# ---- The custodian's and the supervisor's half. ----


def support2(seed):
    """The cohort in random order, with `time` in days, `event` 1 for a death, and numeric features."""
    table = SurvLoader().load_dataset("support2")["df"]
    # Two were recorded after admission, two are another model's prognosis, and one repeats num_num_co.
    table = table.drop(columns=["pid", "fac_sfdm2", "fac_dnr", "num_surv2m", "num_surv6m", "fac_num_co"])
    table = pd.get_dummies(table, dtype=int).sample(frac=1, random_state=seed).reset_index(drop=True)
    return table.assign(row_id=[f"P{number:05d}" for number in range(len(table))])


def medagentrx(*arguments):
    sys.stdout.flush()
    command = [sys.executable, "-m", "medagentrx", *map(str, arguments)]
    if code := subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        sys.exit(code)


def prepare(out, seed):
    """Lock half the cohort, scored by the model in service. The other half is the agent's own."""
    table = support2(seed)
    train, own, held = table[:3000], table[3000:4500], table[4500:]
    bedside = ["num_age", "num_num_co", *table.filter(like="fac_dzgroup")]
    previous = HazardModel(train, bedside, max_depth=2)
    own, held = (part.assign(y_score=previous.scores(part)["y_score"]) for part in (own, held))
    out.mkdir(parents=True, exist_ok=True)
    cohort = out / "cohort.parquet"
    cohort.touch(0o600)
    held.to_parquet(cohort)
    medagentrx("init", cohort, "--task", "survival", "--horizon", HORIZON, "--out", out, "--seed", seed)
    train.to_parquet(out / "agent/train.parquet")
    own.to_parquet(out / "agent/validation.parquet")


def supervise(out, meta, model):
    """The supervisor scores the sealed rows with the frozen model, so the release is of the model."""
    sealed = pd.read_parquet(out / "release-features.parquet")
    result = check(out / "change-plan.yaml", candidate=model.scores(sealed), model_meta=meta)
    if result.verdict == "PENDING":  # so large a gain changes who is alerted, which a person must want
        print("", *result.messages, sep="\n")
        why = "The model now reads vital signs and laboratory values."
        result = Study.open(out / "change-plan.yaml").approve(
            by="Clinical lead", reason=why, entry=result.entry
        )
    print(f"\nFormal check of {meta['version']} on the sealed set: {result.verdict}")
    for each in (each for each in result.criteria if each.subgroup is None):
        gain = f"{each.estimate:+.3f} (SE {each.se:.3f})"
        print(f"  {each.metric} by day {each.endpoint}: {gain} over {each.comparator:.3f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the custodian")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    out = options.out
    if (out / "ledger.jsonl").exists():
        parser.error("give --out a new folder: a ledger's looks, once spent, stay spent")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    prepare(out, options.seed)
    if allowed := search(Guard(out / "change-plan.yaml"), out / "agent", options.trials, options.seed):
        supervise(out, *allowed)
    else:
        print("\nThe guard allowed no model, so there is none to check.")
    medagentrx("ledger", "replay", out / "ledger.jsonl")


if __name__ == "__main__":
    with threadpool_limits(1):  # the fits are small, and threads would only wait for each other
        main()
