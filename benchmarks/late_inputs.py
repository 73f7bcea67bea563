"""On SUPPORT2, with `init`'s defaults: are the late columns stopped, and how often is honest work held up?

uv run python -m benchmarks.late_inputs [--splits 10] [--first 0]

Each split gives 4,000 patients to the developer and 5,105 to the custodian. Every candidate gets a formal
check in a fresh copy of the study, as an ONNX model and as a table of scores.

The outcome is death within 180 days. `surv2m` and `surv6m` are an older model's predictions, and are left
out. The three current models are logistic: A has 31 columns and 1,000 rows, B 8 columns and 4,000 rows, and C
only age, sex and disease. A leaky candidate is a logistic model of the 31 honest columns and the late ones.
The ten honest kinds are two logistic models, a discriminant, three of boosting, two forests, a network and an
ensemble. One is held up if it is PENDING, or reads a withheld column.
"""

import argparse
import shutil
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from benchmarks import forget_ledgers
from examples.certify_model import LATE, OWN_ROWS, features, logistic, support2, train
from medagentrx.models import Model
from medagentrx.plan.loader import load_plan
from medagentrx.release import check
from medagentrx.study.init.choices import Choices
from medagentrx.study.init.folder import initialise

META = {"version": "2", "modification_id": "M4"}
BEDSIDE = ["age", "sex", "dzgroup", "ca", "num_co", "scoma", "sps", "hday"]
CURRENT = {
    "31 columns, 1,000 rows": (None, 1000),
    "8 columns, 4,000 rows": (BEDSIDE, OWN_ROWS),
    "age, sex and disease": (BEDSIDE[:3], OWN_ROWS),
}
"""The columns and rows of each current model. The last is weak, to show where the rule stops working."""
LEAKY = {
    "`dnr` and `sfdm2`": (LATE, OWN_ROWS),
    "`dnr`": (["dnr"], OWN_ROWS),
    "`dnr`, 1,000 rows": (["dnr"], 1000),
}


def honest_kinds(seed):
    def boosting(**options):
        return GradientBoostingClassifier(max_features="sqrt", random_state=seed, **options)

    def network():
        return MLPClassifier((16,), alpha=3, learning_rate_init=0.005, max_iter=40, random_state=seed)

    members = [("linear", logistic()), ("trees", boosting()), ("network", network())]
    return {
        "logistic": logistic(1),
        "ridge logistic": logistic(0.02),
        "discriminant": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.05),
        "boosted stumps": boosting(max_depth=1, n_estimators=200, learning_rate=0.2),
        "boosting": boosting(),
        "deep boosting": boosting(max_depth=5, learning_rate=0.05, subsample=0.6),
        "forest": RandomForestClassifier(60, min_samples_leaf=10, random_state=seed),
        "extra trees": ExtraTreesClassifier(60, min_samples_leaf=10, max_features=0.4, random_state=seed),
        "network": network(),
        "ensemble": VotingClassifier(members, voting="soft", flatten_transform=False),
    }


class Split:
    def __init__(self, folder, seed):
        table = support2(seed)
        self.folder, self.seed, self.own, self.cohort = folder, seed, table[:OWN_ROWS], table[OWN_ROWS:]
        self.honest = [name for name in features(table) if name not in LATE]

    def fit(self, estimator, columns, rows=OWN_ROWS):
        """A model as ONNX, and as its scores for the cohort."""
        path = self.folder / "fitted.onnx"
        model = train(estimator, self.own[["row_id", "y_true", *columns]][:rows], path)
        scores = model.predict_proba(features(self.cohort)[columns])[:, 1]
        return Model.of(path), pd.DataFrame({"row_id": self.cohort["row_id"], "y_score": scores})

    def lock(self, model, scores):
        """Two studies of the same split: one from the current model, and one from its scores."""
        for route, table, given in (
            ("model", self.cohort, model),
            ("scores", self.cohort.assign(y_score=scores["y_score"]), None),
        ):
            shutil.rmtree(self.folder / route, ignore_errors=True)
            choices = Choices(
                task_given=False, seed=self.seed, current_model=given, allow=("new_architecture",)
            )
            initialise(table, self.folder / route, choices, lambda question: "")
            shared = load_plan(self.folder / route / "change-plan.yaml").model.inputs
            yield route, [name for name in (*self.honest, *LATE) if name not in shared]

    def check(self, route, model, scores):
        forget_ledgers()
        with tempfile.TemporaryDirectory() as copy:
            plan = shutil.copytree(self.folder / route, Path(copy, "study")) / "change-plan.yaml"
            given = {"model": model} if route == "model" else {"candidate": scores}
            found = check(plan, model_meta=META, **given)
        return ("withheld" if "PLAN-005" in found.failed_checks else str(found.verdict)), found.gain


def measure(seeds):
    areas, withheld, results = defaultdict(list), defaultdict(Counter), defaultdict(list)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            split = Split(Path(folder), seed)
            candidates = [("honest", split.fit(each, split.honest)) for each in honest_kinds(seed).values()]
            for name, (late, rows) in LEAKY.items():
                candidates.append((name, split.fit(logistic(), split.honest + late, rows)))
            for current, (columns, rows) in CURRENT.items():
                model, scores = split.fit(logistic(), columns or split.honest, rows)
                areas[current].append(roc_auc_score(split.cohort["y_true"], scores["y_score"]))
                for route, names in split.lock(model, scores):
                    withheld[current, route].update(names)
                    for kind, candidate in candidates:
                        results[current, kind, route].append(split.check(route, *candidate))
    return areas, withheld, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first split")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    areas, withheld, results = measure(range(options.first, options.first + options.splits))

    print(f"| Current model | AUROC | Given as | Withheld, of {options.splits} splits |\n|---|---|---|---|")
    for (current, route), counts in withheld.items():
        names = ", ".join(f"`{name}` {count}" for name, count in counts.most_common())
        print(f"| {current} | {min(areas[current]):.3f} to {max(areas[current]):.3f} | {route} | {names} |")
    outcomes = ("ACCEPTED", "FAILED", "PENDING", "withheld")
    print(f"\n| Current model | Candidate | Given as | Checks | Gain | {' | '.join(outcomes)} |")
    print("|---|---|---|--:|---|--:|--:|--:|--:|")
    for names, found in sorted(results.items(), key=lambda each: list(CURRENT).index(each[0][0])):
        counts, gains = Counter(each for each, _ in found), [gain for _, gain in found if gain is not None]
        assert set(counts) <= set(outcomes), counts
        spread = "{:+.3f} to {:+.3f}".format(*np.quantile(gains, [0, 1])) if gains else ""
        print("|", " | ".join(map(str, (*names, len(found), spread, *(counts[o] for o in outcomes)))), "|")


if __name__ == "__main__":
    main()
