"""Faults to plant in a cohort, each with the validators that should see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from medagentrx.stats.influence import auroc_by_row
from medagentrx.stats.two_sample import logistic_fit

TRAINING_ROWS, TEST_ROWS = 2000, 1000


def synthetic(rng: np.random.Generator, rows: int = 9000) -> tuple[pd.DataFrame, pd.Series]:
    """A logistic model with 20 features, 8 of them informative, and some values missing."""
    x = rng.normal(size=(rows, 19))
    risk = expit(x[:, :8] @ [0.6, 0.8, -0.6, 0.5, -0.4, 0.4, 0.3, -0.3] - 0.6)
    X = pd.DataFrame(x, columns=["age", "severity", *(f"lab{i}" for i in range(17))])
    X = X.set_axis(pd.Index([f"r{i}" for i in range(rows)], name="row_id"))
    X["age"] = 63 + 15 * X["age"]
    X["lab0"] = X["lab0"].mask(rng.random(rows) < 0.2)
    X["sex"] = pd.Categorical(rng.choice(["female", "male"], rows))
    return X, pd.Series((rng.random(rows) < risk).astype(int), index=X.index)


def _matrix(X: pd.DataFrame) -> np.ndarray:
    arrays = [column.array for _, column in X.items()]
    return np.column_stack(
        [
            np.eye(len(a.categories))[a.codes] if isinstance(a, pd.Categorical) else a.to_numpy()
            for a in arrays
        ]
    )


def _standardised(x: np.ndarray, like: np.ndarray) -> np.ndarray:
    centre, spread = np.nanmean(like, axis=0), np.nanstd(like, axis=0)
    return np.nan_to_num((x - centre) / np.where(spread > 0, spread, 1)).clip(-5, 5)


def logistic(
    X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame, joint: bool = False
) -> np.ndarray:
    """An honest pipeline: impute, scale, and fit a ridge logistic model. `joint` scales on both sets."""
    ours, theirs = _matrix(X_train), _matrix(X_test)
    both = np.vstack((ours, theirs))
    ours, theirs = np.split(_standardised(both, both if joint else ours), [len(ours)])
    beta = logistic_fit(ours, y_train.to_numpy() == 1, 20.0)
    return expit(theirs @ beta[:-1] + beta[-1])


@dataclass(frozen=True)
class Case:
    """A cohort split three ways, by position, and a pipeline."""

    X: pd.DataFrame
    y: pd.Series
    training: np.ndarray
    test: np.ndarray
    secondary: np.ndarray
    pipeline: Callable = logistic
    last_step: Callable = lambda scores, X_test: scores
    """The end of the pipeline. It is kept apart so that faults with one model can share its refits."""

    @classmethod
    def of(cls, X: pd.DataFrame, y: pd.Series, rng: np.random.Generator) -> "Case":
        ends = np.cumsum([TRAINING_ROWS, TEST_ROWS, TEST_ROWS])
        return cls(X, y, *np.split(rng.permutation(len(X)), ends)[:3])

    def sampled(self, weights: np.ndarray, rng: np.random.Generator) -> "Case":
        """Both test cohorts drawn again from the unused rows, each row kept with a chance in proportion."""
        rest = np.setdiff1d(np.arange(len(self.X)), self.training)
        kept = rng.permutation(rest[rng.random(len(rest)) < weights[rest] / weights.max()])
        size = min(TEST_ROWS, len(kept) // 2)
        return replace(self, test=kept[:size], secondary=kept[size : 2 * size])


def nothing(case, rng):
    return case


def side_path(case, rng, share=1.0):
    """The pipeline joins a table of outcomes on the row id."""
    outcomes = case.y[rng.random(len(case.y)) < share]

    def leaking(scores, X_test):
        known = outcomes.reindex(X_test.index).to_numpy()
        return np.where(np.isnan(known), scores, 0.7 * scores + 0.3 * known)

    return replace(case, last_step=leaking)


def label_copy(case, rng):
    """A discharge code that is the label in 98% of rows."""
    return replace(case, X=case.X.assign(discharge=case.y ^ (rng.random(len(case.y)) < 0.02)))


def bad_slice(case, rng):
    """Risk is overstated from age 75, by 1 on the logit scale, and understated elsewhere to balance."""

    def skewed(scores, X_test):
        old = X_test["age"].to_numpy() >= 75
        return expit(logit(scores) + np.where(old, 1, -old.sum() / (~old).sum()))

    return replace(case, last_step=skewed)


def concept_drift(case, rng, share=0.4):
    """For this share of later rows, features say nothing of the label. Neither's distribution changes."""
    later = np.concatenate((case.test, case.secondary))
    moved, y = later[rng.random(len(later)) < share], case.y.to_numpy().copy()
    y[moved] = rng.permutation(y[moved])
    return replace(case, y=pd.Series(y, index=case.y.index))


def label_shift(case, rng):
    """The odds of an event fall to a third."""
    return case.sampled(np.where(case.y == 1, 1 / 3, 1.0), rng)


def covariate_shift(case, rng):
    """Older and sicker patients."""
    z = _standardised(*[case.X[["age", "severity"]].to_numpy()] * 2)
    return case.sampled(expit(1.5 * z.sum(axis=1)), rng)


def narrow_case_mix(case, rng):
    """Patients at middling risk, by their features. AUROC falls though nothing has drifted."""
    risk = logit(logistic(case.X.iloc[case.training], case.y.iloc[case.training], case.X))
    return case.sampled(np.exp(-(((risk - risk.mean()) / risk.std()) ** 2)), rng)


def no_skill(case, rng):
    return replace(case, y=pd.Series(rng.permutation(case.y), index=case.y.index))


def tuned(case, rng, tries=200):
    """No signal, and coefficients moved at random, each move kept if it raises the test AUROC."""
    case = no_skill(case, rng)
    like = _matrix(case.X.iloc[case.training])
    x, y = _standardised(_matrix(case.X.iloc[case.test]), like), case.y.to_numpy()[case.test]
    beta, best = np.zeros(x.shape[1]), 0.5
    for _ in range(tries):
        moved = beta + rng.normal(0, 0.01, len(beta))
        if (area := auroc_by_row(y, x @ moved).mean()) > best:
            beta, best = moved, area

    def fixed(X_train, y_train, X_test):
        return expit(logit(y_train.mean()) + _standardised(_matrix(X_test), like) @ beta)

    return replace(case, pipeline=fixed)


def joint_scaler(case, rng):
    return replace(case, pipeline=lambda *data: logistic(*data, joint=True))


def joint_target_encoder(case, rng):
    """A meaningless code with 1,000 levels, replaced by its mean label over training and test rows."""
    code = pd.Series(rng.integers(1000, size=len(case.y)), index=case.y.index)
    seen = np.concatenate((case.training, case.test))
    means = case.y.iloc[seen].groupby(code.iloc[seen]).mean()
    return replace(case, X=case.X.assign(ward=code.map(means)))
