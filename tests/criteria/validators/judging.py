"""Putting one validator to one trial, and scores whose AUROC is exactly what a test asks for."""

import numpy as np

from medagentrx.criteria import Severity
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.trial import Trial
from tests.criteria.trials import LEVEL, text
from tests.plan.plans import NON_INFERIOR, rules_with

FAIL_AT = (Severity.LOW, Severity.MEDIUM, Severity.BLOCKER)


def column(values):
    values = list(values)
    return text(values) if any(isinstance(v, str) for v in values) else np.array(values, dtype=float)


def trial(y, scores, *, keys=None, features=None, binary=True, **parts):
    """A key named `patient` is the cluster."""
    keys = {name: text(values) for name, values in (keys or {}).items()}
    rows = Rows(text(range(len(y))), keys, {name: column(v) for name, v in (features or {}).items()})
    cohort = Cohort(
        rows,
        np.asarray(y, dtype=float),
        BINARY if binary else REGRESSION,
        "patient" if "patient" in keys else None,
    )
    scores = Scores(np.asarray(scores, dtype=float))
    return Trial(cohort, scores, scores, **parts)


def rules(name, task="binary", **settings):
    data = {"secondary_holdout": {"sha256": "b" * 64}} if name.endswith("secondary_holdout") else {}
    other = NON_INFERIOR | ({} if task == "binary" else {"metric": "mse"})
    return rules_with({"validator": name, **settings}, other, top={"task": task}, data=data)


def assess(name, given, **settings):
    suite = rules(name, given.cohort.task.name, **settings).check
    found = suite.measure(given, LEVEL).assessments[0]
    assert not found.finding.summary.startswith("not estimable"), found.finding.summary
    return found


def severity(name, given, **settings):
    """The severity, once it is shown that the slack agrees with it at every `fail_at`."""
    found = {fail_at: assess(name, given, fail_at=str(fail_at), **settings) for fail_at in FAIL_AT}
    (reached,) = {each.finding.severity for each in found.values()}
    for fail_at, each in found.items():
        assert (min(m.slack for m in each.measurements) > 0) != reached.reaches(fail_at)
    return reached


def labels(rows=2000):
    return np.repeat([1.0, 0.0], rows // 2)


def with_auroc(area, rows=2000):
    """For `labels(rows)`: the non-events tie, and that share of the events lie above them."""
    above = round(area * rows / 2)
    return np.repeat([0.9, 0.1, 0.5], [above, rows // 2 - above, rows // 2])
