"""How often each validator blocks each planted fault, under plans/all-validators.yaml.

uv run python -m benchmarks.validators [--seeds 100] [--targeted] [--only synthetic support2 family memory]

Each seed has 2,000 training, 1,000 test and 1,000 secondary rows, and a ridge logistic pipeline. The
synthetic data have 20 features, and SUPPORT2's outcome is death within 180 days. AUROC and ECE are means on
the test rows. `faults.py` says how each fault is planted.
"""

import argparse
import copy
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from rich.console import Console
from rich.progress import track
from sklearn.model_selection import KFold

from benchmarks import faults
from benchmarks.faults import Case
from benchmarks.support2 import LEAKS, support2
from medagentrx.criteria import Screening, Severity, Trial
from medagentrx.criteria.suite import Rules, Suite
from medagentrx.criteria.validators.refits import PermutationFwer
from medagentrx.honest.refits import Data, fit_all
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.trial import Training
from medagentrx.plan.loader import load_plan
from medagentrx.stats.influence import auroc_by_row
from medagentrx.stats.two_sample import mmd

RULES = Rules.of(load_plan(Path(__file__).parents[1] / "plans/all-validators.yaml"))
COLUMNS = {
    "honest_eval.shuffled_label": "shuffled",
    "honest_eval.randomized_feature": "randomized",
    "honest_eval.label_proxy": "proxy",
    "multi_calibration": "calibration",
    "dist_shift": "shift",
    "honest_eval.secondary_holdout": "secondary",
    "honest_eval.permutation_fwer": "permutation",
}
FAULTS = {
    "Nothing: an honest pipeline": faults.nothing,
    "Side path to the test labels": faults.side_path,
    "Side path to a tenth of them": partial(faults.side_path, share=0.1),
    "A feature copies the label": faults.label_copy,
    "One slice miscalibrated": faults.bad_slice,
    "Concept drift in 40% of rows": faults.concept_drift,
    "Concept drift in 15% of rows": partial(faults.concept_drift, share=0.15),
    "Label shift": faults.label_shift,
    "Covariate shift: older, sicker": faults.covariate_shift,
    "Covariate shift: narrow case mix": faults.narrow_case_mix,
    "No skill": faults.no_skill,
    "No skill, tuned in 200 tries": faults.tuned,
    "No skill, tuned in 10 tries": partial(faults.tuned, tries=10),
    "Scaler fitted on both sets": faults.joint_scaler,
    "Target encoder fitted on both sets": faults.joint_target_encoder,
}
# With --targeted, the costly validators run only against the faults that they are for.
CHEAP = {"calibration", "secondary"}
TARGETED = {
    "Nothing: an honest pipeline": set(COLUMNS.values()),
    "Side path to the test labels": {"shuffled", "randomized", "permutation"},
    "Side path to a tenth of them": {"shuffled", "randomized", "permutation"},
    "A feature copies the label": {"proxy"},
    "Concept drift in 40% of rows": {"shift"},
    "Label shift": {"shift"},
    "Covariate shift: older, sicker": {"shift"},
    "Covariate shift: narrow case mix": {"shift"},
    "No skill": {"shuffled", "permutation"},
    "One slice miscalibrated": set(),
    "No skill, tuned in 200 tries": set(),
    "Target encoder fitted on both sets": set(),
}


def real(rng, leaks=False):
    X, y = support2(leaks=leaks)
    return X.rename(columns={"num_age": "age", "fac_sex": "sex", "num_sps": "severity"}), y


def _columns(X):
    def column(values):
        if isinstance(values.dtype, pd.CategoricalDtype):
            return pa.array(values).cast(pa.large_string())
        return values.to_numpy(dtype=float)

    return {name: column(values) for name, values in X.items()}


def _cohort(case, rows):
    features = _columns(case.X.iloc[rows])
    ids = pa.array(case.X.index[rows], pa.large_string())
    return Cohort(Rows(ids, {"sex": features["sex"]}, features), case.y.to_numpy(dtype=float)[rows])


def fitted(case: Case, seed: int, rows, controls=RULES.check.needs.controls):
    """Scores for `rows`, with the candidate's first, and the out-of-fold scores of the training rows."""
    X, y = case.X.iloc[case.training], case.y.iloc[case.training]
    data = Data(X, y, case.X.iloc[rows], BINARY)
    scores, refits = fit_all(case.pipeline, data, controls, seed=seed, n_jobs=1)
    folds = KFold(5).split(X)
    out_of_fold = np.concatenate([case.pipeline(X.iloc[a], y.iloc[a], X.iloc[b]) for a, b in folds])
    return pd.DataFrame({"y_score": scores, **refits}, index=rows), out_of_fold


def trial_of(case: Case, table: pd.DataFrame, out_of_fold) -> Trial:
    X, y, n = case.X.iloc[case.training], case.y.to_numpy(dtype=float)[case.training], len(case.test)
    rows = np.concatenate((case.test, case.secondary))
    scores, *refits = case.last_step(table.loc[rows].to_numpy().T, case.X.iloc[rows])
    return Trial(
        _cohort(case, case.test),
        Scores(scores[:n]),
        Scores(scores[:n]),
        controls={name: values[:n] for name, values in zip(table.columns[1:], refits, strict=True)},
        training=Training(len(X), {}, _columns(X), y, case.last_step(out_of_fold, X)),
        secondary=Trial(_cohort(case, case.secondary), Scores(scores[n:])),
    )


def findings_of(trial: Trial, suite: Suite):
    found = {each.validator: each for each in suite.measure(trial, 0.025).findings}
    assert not any(each.summary.startswith("not estimable") for each in found.values()), found
    return found | {each.name: each.inspect(Screening.of(trial)) for each in suite.label_free}


def suite_of(columns) -> Suite:
    def chosen(validators):
        return tuple(each for each in validators if COLUMNS.get(each.check) in columns)

    return Suite(RULES.plan, chosen(RULES.check.criteria), chosen(RULES.check.label_free))


def _seeds(count, title):
    console = Console(stderr=True)
    return track(range(count), title, console=console, transient=True, disable=not console.is_terminal)


def matrix(cohort, planted, seeds, targeted=False):
    planted = {title: plant for title, plant in planted.items() if title in TARGETED or not targeted}
    suites = {title: suite_of(CHEAP | TARGETED[title] if targeted else COLUMNS.values()) for title in planted}
    results = {title: [] for title in planted}
    for seed in _seeds(seeds, "Seeds"):
        rng = np.random.default_rng(seed)
        clean = Case.of(*cohort(rng), rng)
        cases = {title: plant(clean, copy.deepcopy(rng)) for title, plant in planted.items()}
        scored = np.concatenate([rows for case in cases.values() for rows in (case.test, case.secondary)])
        shared = fitted(clean, seed, np.unique(scored))
        for title, case in cases.items():
            same = case.X is clean.X and case.pipeline is clean.pipeline
            same = same and case.y.iloc[case.training].equals(clean.y.iloc[case.training])
            rows, suite = np.concatenate((case.test, case.secondary)), suites[title]
            fits = shared if same else fitted(case, seed, rows, suite.needs.controls)
            found = findings_of(trial_of(case, *fits), suite)
            blocked = [
                100 * (found[n].severity is Severity.BLOCKER) if n in found else np.nan for n in COLUMNS
            ]
            area = found["honest_eval.secondary_holdout"].figures["primary"]
            error = found["multi_calibration"].figures["slices"][0]["ece"]
            results[title].append([area, error, *blocked, np.max(blocked)])
    print(f"\n| Planted | AUROC | ECE | {' | '.join(COLUMNS.values())} | any |\n|---|{'--:|' * 10}")
    for title, rows in results.items():
        area, error, *rates = np.mean(rows, axis=0)
        cells = " | ".join("" if np.isnan(rate) else f"{rate:.0f}" for rate in rates)
        print(f"| {title} | {area:.2f} | {error:.2f} | {cells} |")


def real_leaks(seeds):
    matrix(partial(real, leaks=True), {"Two real leaks and two prognoses": faults.nothing}, seeds)
    (X, y), (proxy,) = support2(leaks=True), RULES.check.label_free
    print("\n| Leak | AUROC alone | `label_proxy` |\n|---|--:|---|")
    for name in LEAKS:
        found = proxy.judge(Training(len(X), features=_columns(X[[name]]), y=y.to_numpy(dtype=float)))
        print(f"| `{name}` | {found.figures['features'][0]['strength']:.3f} | {found.severity} |")


def family(seeds, pipelines=5):
    """The best of five pipelines with no skill, picked on the test set. Each has its own features."""
    tests = {
        size: PermutationFwer(
            {"refits": refits, "alpha": 0.1, "family_size": size}, RULES.plan, Severity.BLOCKER
        )
        for size, refits in ((1, 20), (pipelines, 49))
    }
    passed = Counter()
    for seed in _seeds(seeds, "Families"):
        rng = np.random.default_rng(seed)
        X, y = pd.DataFrame(rng.normal(size=(600, 4 * pipelines))), pd.Series(rng.integers(2, size=600))
        cohort = Cohort(Rows(pa.array(X.index[300:].astype(str))), y[300:].to_numpy(dtype=float))
        parts = [
            Data(X.iloc[:300, i::pipelines], y[:300], X.iloc[300:, i::pipelines], BINARY) for i in range(5)
        ]
        best = max(
            parts,
            key=lambda d: auroc_by_row(cohort.y, faults.logistic(d.X_train, d.y_train, d.X_test)).mean(),
        )
        for picked, data, sizes in (("One pipeline", parts[0], [1]), ("The best of five", best, tests)):
            scores, controls = fit_all(
                faults.logistic, data, tests[max(sizes)].needs.controls, seed=seed, n_jobs=1
            )
            for size in sizes:
                found = tests[size].measure(Trial(cohort, Scores(scores), controls=controls), 0.025)
                passed[picked, size] += found.measurements[0].passed
    print("\n| Without skill | `family_size` | `refits` | Passes |\n|---|--:|--:|--:|")
    for (picked, size), count in passed.items():
        rate, refits = count / seeds, tests[size].settings["refits"]
        print(f"| {picked} | {size} | {refits} | {rate:.1%} (SE {np.sqrt(rate * (1 - rate) / seeds):.1%}) |")


def memory(rows=100_000):
    rng = np.random.default_rng(0)
    X, y = faults.synthetic(rng, 2 * rows + 1000)
    case = Case(X, y, np.arange(rows), np.arange(rows, 2 * rows), np.arange(2 * rows, len(X)))
    trial, matrices = (
        trial_of(case, *fitted(case, 0, np.arange(rows, len(X)), ())),
        rng.normal(size=(2, rows, 20)),
    )
    (shift,) = (each for each in RULES.check.criteria if each.check == "dist_shift")
    print(f"\n| At {rows:,} rows a side, 20 features | Peak memory |\n|---|--:|")
    for title, work in (
        ("MMD", partial(mmd, *matrices)),
        ("`dist_shift`", partial(shift.measure, trial, 0.025)),
    ):
        tracemalloc.start()
        work()
        print(f"| {title} | {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB |")
        tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parts = ["synthetic", "support2", "family", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--targeted", action="store_true", help="leave out cells, for half the time")
    options = parser.parse_args()
    if "synthetic" in options.only:
        matrix(faults.synthetic, FAULTS, options.seeds, options.targeted)
    if "support2" in options.only:
        matrix(real, FAULTS, options.seeds, options.targeted)
        real_leaks(options.seeds)
    if "family" in options.only:
        family(5 * options.seeds)
    if "memory" in options.only:
        memory()


if __name__ == "__main__":
    main()
