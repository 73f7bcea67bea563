"""A supervisor's own run of a pipeline, which confirms the candidate's scores and replaces its controls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training, Trial
from medagentrx.protocol.evidence.loader import pooling_of
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import RefitRef
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Column


@dataclass(frozen=True)
class Supervision:
    """`refit` gives the scores and the controls. It runs the pipeline in the sandbox, with no test label."""

    refit: Callable[[Rules, Training, Rows, Hidden], tuple[Floats, Mapping[str, Floats]]]
    seed: int

    def run(
        self, rules: Rules, trial: Trial, evidence: Evidence, hidden: Hidden
    ) -> tuple[RefitRef, list[dict[str, str]]]:
        """As evidence: the refit's scores, their distance from those submitted, and each part's controls."""
        assert trial.training is not None
        scores, controls = self.refit(rules, trial.training, _all_rows(trial), hidden)
        gap = float(np.abs(scores - submitted_scores(trial)).max())
        pooling, rows = pooling_of(trial.cohort), len(trial.cohort)
        parted = {name: pooling.parted(controls[name][:rows]) for name in rules.check.needs.controls}
        return (
            RefitRef(evidence.add_column(scores), self.seed, gap),
            [
                {name: evidence.add_column(columns[place]) for name, columns in parted.items()}
                for place in range(len(pooling.sizes))
            ],
        )


def submitted_scores(trial: Trial) -> Floats:
    """On the set that is checked, and then on any secondary holdout."""
    return np.concatenate([each.candidate.values for each in (trial, trial.secondary) if each])


def _all_rows(trial: Trial) -> Rows:
    ours = trial.cohort.rows
    if trial.secondary is None:
        return ours
    theirs = trial.secondary.cohort.rows
    assert trial.training is not None

    def joined(name: str) -> Column:
        parts: list[Any] = [ours.features[name], theirs.features.get(name)]
        if type(parts[0]) is not type(parts[1]):
            raise InputError(
                f"The secondary holdout lacks the test set's feature `{name}`, which refits read."
            )
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)

    shared = (name for name in ours.features if name in trial.training.features)
    return Rows(pa.concat_arrays([ours.ids, theirs.ids]), features={name: joined(name) for name in shared})
