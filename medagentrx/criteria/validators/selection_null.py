"""Whether picking the best of many junk predictors would have reported as much."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator
from medagentrx.criteria.validators.generalization_gap import report_clusters, report_needs
from medagentrx.errors import InputError
from medagentrx.outcomes.trial import Screening
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.shuffles import best_of_junk
from medagentrx.stats.skill import improvement

BEST_OF, DRAWS, MAX_P = 40, 100, 0.05
_ROUNDING = 1e-9


class SelectionNull(LabelFreeValidator):
    """Flags a reported improvement that the best of many junk predictors would reach as well.

    It reads the manifest alone, so its finding costs the test set nothing and can be told in full. A junk
    predictor is the manifest's own `y_score`, shuffled against its `y_true`: the same level and spread, and
    no skill. `p = (b + 1) / (draws + 1)`, with ties counted in `b`. With `cluster_by`, the manifest needs
    that column too, and the null allows for it. Shuffles come from SHAKE-256, so a replay needs no random
    number generator.

    Settings:

    - `best_of` (40): how many models may have been tried before this one was chosen.
    - `draws` (100): how many junk selections make up the null.
    - `max_p` (0.05): a p over this is a BLOCKER.
    """

    name = "honest_eval.selection_null"
    tasks = ("binary", "regression")
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "best_of": {
            "type": "integer",
            "minimum": 1,
            "maximum": 10_000,
            "default": BEST_OF,
            "description": "How many models may have been tried before this one was chosen.",
        },
        "draws": {
            "type": "integer",
            "minimum": 1,
            "maximum": 1000,
            "default": DRAWS,
            "description": "How many junk selections make up the null.",
        },
        "max_p": {
            "type": "number",
            "exclusiveMinimum": 0,
            "maximum": 0.5,
            "default": MAX_P,
            "description": "The largest p that passes.",
        },
    }

    def configure(self) -> None:
        """Ask for the manifest's labels and scores, and refuse too few draws for p to reach `max_p`."""
        self.needs = report_needs(self.plan)
        draws, max_p = self.settings["draws"], self.settings["max_p"]
        if 1 / (draws + 1) > max_p:
            raise ValueError(f"with {draws} draws, p is never as low as {max_p:g}. Raise `draws` or `max_p`.")

    def inspect(self, screening: Screening) -> Finding:
        """Compare the manifest's reported improvement with the best junk predictor's, draw after draw."""
        training = screening.training
        assert training is not None and training.y is not None and training.scores is not None
        y, scores, centre = training.y, training.scores, float(training.y.mean())
        clusters = report_clusters(training, self.plan)
        try:
            reported = improvement(y, scores, centre, clusters).value
        except NotEstimable as reason:
            raise InputError(
                f"The manifest's `y_true` and `y_score` show no improvement that `{self.name}` can judge: "
                f"{reason}. Give the label and the out-of-fold score of every training row."
            ) from None
        best_of = int(self.settings["best_of"])
        null = best_of_junk(y, scores, centre, best_of, int(self.settings["draws"]), clusters)
        return judge_selection(reported, null, best_of, self.settings["max_p"])


def judge_selection(reported: float, null: Floats, best_of: int, max_p: float) -> Finding:
    """p = (b + 1) / (B + 1). A draw within rounding of the report reaches it."""
    reached = int(np.count_nonzero(null >= reported - _ROUNDING * max(1.0, abs(reported))))
    p = (reached + 1) / (len(null) + 1)
    junk = f"The best of {best_of:,} junk predictors" if best_of > 1 else "A junk predictor"
    summary = (
        f"{junk} reaches the reported improvement of {reported:+.3f} "
        f"in {reached:,} of {len(null):,} draws (p = {p:.3f})."
    )
    figures = {
        "metric": "improvement",
        "observed": reported,
        "null": null.tolist(),
        "reached": reached,
        "best_of": best_of,
        "p": p,
    }
    if p <= max_p:
        return Finding(Severity.INFO, summary, "", figures)
    advice = (
        "Luck can explain the report. Evaluate on more rows, or on rows that played no part in the choice."
    )
    return Finding(Severity.BLOCKER, summary, advice, figures)
