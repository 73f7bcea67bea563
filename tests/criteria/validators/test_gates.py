import numpy as np
import pytest

from medagentrx.criteria.gate import gate_reached
from tests.criteria.trials import LEVEL
from tests.criteria.validators.judging import labels, trial
from tests.plan.plans import rules_with


def with_auroc_and_ece(auroc, ece):
    """Two scores, each off by `ece`. The share of rows on the right side is the AUROC."""
    right = np.arange(1000) < round(1000 * auroc)
    high = np.concatenate((right, ~right))
    return trial(labels(), np.where(high, auroc + ece, 1 - auroc - ece))


@pytest.mark.parametrize(
    ("auroc", "ece", "outcome"),
    [
        (0.85, 0.01, "passed_strict"),
        (0.849, 0.01, "passed_relaxed"),
        (0.9, 0.0499, "passed_strict"),
        (0.9, 0.0501, "passed_relaxed"),
        (0.7, 0.01, "passed_relaxed"),
        (0.699, 0.01, "below_gate"),
        (0.88, 0.0999, "passed_relaxed"),
        (0.88, 0.1001, "below_gate"),
    ],
)
def test_both_parts_of_a_gate_must_hold_on_each_side_of_each_cut(auroc, ece, outcome):
    given = with_auroc_and_ece(auroc, ece)
    assert gate_reached(given) == outcome
    for gate, passing in (("strict", ["passed_strict"]), ("relaxed", ["passed_strict", "passed_relaxed"])):
        failed = rules_with(gate=gate).look.measure(given, LEVEL).failed_checks
        assert failed == (() if outcome in passing else ("PERF-007",))
