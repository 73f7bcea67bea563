"""Whether the candidate beats the mean predictor, again and again, on rows that it never saw."""

from collections.abc import Mapping
from typing import Any, ClassVar

from medagentrx.criteria.measurement import Assessment, Finding, Measurement, Severity
from medagentrx.criteria.protocol import Validator
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.shuffles import deal
from medagentrx.stats.skill import improvement

DRAWS = 3
_ROUNDING = 1e-12


class ImprovesWhenFresh(Validator):
    """Deals the test rows into `draws` disjoint parts, and wants a win over the mean predictor in each.

    The mean predictor is the mean of the test labels themselves, so nobody chooses it and no constant beats
    it. Events are shared evenly among the parts, and with `cluster_by` a patient stays in one.

    Settings:

    - `draws` (3): how many parts there are. Losing any is a BLOCKER.
    """

    name = "honest_eval.improves_when_fresh"
    tasks = ("binary", "regression")
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "draws": {
            "type": "integer",
            "minimum": 1,
            "maximum": 100,
            "default": DRAWS,
            "description": "How many disjoint parts of the test set the candidate must win in.",
        }
    }

    def measure(self, trial: Trial, level: float) -> Assessment:
        """Compare squared errors in each part. A set is dealt once, so all candidates meet the same."""
        cohort, draws = trial.cohort, int(self.settings["draws"])
        parts = cohort.remember(
            ("fresh draws", draws),
            lambda: deal(len(cohort), draws, cohort.clusters, cohort.task.events(cohort.y)),
        )
        return judge_draws(cohort.y, trial.candidate.values, parts, draws, cohort.clusters)


def judge_draws(
    y: Floats, scores: Floats, parts: Ints, draws: int, clusters: Ints | None = None
) -> Assessment:
    """The mean predictor is the mean of these very labels: nobody can choose it, and no constant beats it."""
    centre, found = float(y.mean()), []
    for rows in (parts == draw for draw in range(draws)):
        if rows.sum() < 2:
            raise NotEstimable(f"too few independent rows for {draws} draws")
        gain = improvement(y[rows], scores[rows], centre, None if clusters is None else clusters[rows])
        found.append(Measurement("fresh_improvement", gain.value, gain.se, 0.0, gain.value - _ROUNDING))
    wins, gains = sum(each.passed for each in found), [each.estimate for each in found]
    listed = ", ".join(f"{gain:+.3f}" for gain in gains)
    summary = f"The candidate beats the mean predictor on {wins} of {draws} fresh draws ({listed})."
    advice = "It shows no steady skill on rows that it never saw, whatever it gained on its own baseline."
    finding = Finding(
        Severity.INFO if wins == draws else Severity.BLOCKER,
        summary,
        "" if wins == draws else advice,
        {"improvements": gains, "wins": wins, "draws": draws},
    )
    return Assessment((min(found, key=lambda each: each.slack),), finding)
