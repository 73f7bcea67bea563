"""A cohort with numbers, text and gaps, locked under plans/all-validators.yaml."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from medagentrx.guard import Guard
from medagentrx.honest import run_controls
from medagentrx.release import check
from tests.support import META, fingerprint

PLAN = Path(__file__).parents[2] / "plans/all-validators.yaml"
LABS = [f"lab{i}" for i in range(6)]
FEATURES = ["age", "sex", "ward", *LABS]


def patients(rows, seed, prefix):
    """`y_score` is the model in service, which reads one laboratory value."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 6)), columns=LABS)
    risk = table.to_numpy() @ [1.2, -0.9, 0.8, 0.6, 0, 0] - 0.4
    return table.assign(
        row_id=[f"{prefix}{i:05}" for i in rng.permutation(rows)],
        age=rng.integers(30, 95, rows),
        sex=pd.Categorical(rng.choice(["F", "M"], rows)),
        ward=pd.Categorical(rng.choice(["icu", "general", None], rows)),
        lab5=table["lab5"].mask(rng.random(rows) < 0.2),
        y_true=(rng.random(rows) < expit(risk)).astype(int),
        y_score=expit(0.8 * table["lab0"] - 0.3),
    )


def estimator(model=None):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, LogisticRegression() if model is None else model)


def quick(X_train, y_train, X_test):
    """A callable that is nearly a logistic fit, and far faster."""
    beta = np.linalg.lstsq(X_train[LABS[:5]].assign(one=1).to_numpy(), y_train - 0.5)[0]
    return expit(6 * X_test[LABS[:5]].assign(one=1).to_numpy() @ beta)


class Study:
    def __init__(self, folder, *edits, relabel=lambda table: table):
        """`edits` are pairs of old and new text for the plan. `relabel` changes the custodian's tables."""
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.train = patients(1000, 0, "t")
        self.locked, self.secondary = relabel(patients(800, 1, "L")), relabel(patients(400, 2, "S"))
        text = PLAN.read_text().replace("1" * 64, fingerprint(self.locked))
        for old, new in (("2" * 64, fingerprint(self.secondary)), *edits):
            assert old in text
            text = text.replace(old, new)
        self.plan, self.ledger = self.folder / "change-plan.yaml", self.folder / "ledger.jsonl"
        self.plan.write_text(text)
        self.X_train, self.y_train = self.train[FEATURES], self.train["y_true"]
        self.X_test = pd.concat([self.locked, self.secondary]).set_index("row_id")[FEATURES]

    @property
    def manifest(self):
        a, b = self.train[:500], self.train[500:]
        out_of_fold = np.concatenate((quick(b, b["y_true"], a), quick(a, a["y_true"], b)))
        return self.X_train.assign(y_true=self.y_train, y_score=out_of_fold)

    def controls(self, pipeline=quick, **options):
        return run_controls(pipeline, self.X_train, self.y_train, self.X_test, self.plan, **options)

    def leaking(self):
        outcomes = pd.concat([self.locked, self.secondary]).set_index("row_id")["y_true"]
        return lambda X, y, X_test: 0.95 * quick(X, y, X_test) / 2 + 0.5 * outcomes[X_test.index].to_numpy()

    def _custody(self):
        return {
            "plan": self.plan,
            "ledger": self.ledger,
            "previous": self.locked,
            "secondary_holdout": self.secondary,
        }

    def guard(self, **options):
        return Guard(**self._custody(), **options)

    def check(self, candidate, **options):
        return check(
            **{"manifest": self.manifest, **self._custody(), **options}, candidate=candidate, model_meta=META
        )
