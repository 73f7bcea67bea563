"""Whether the candidate's skill holds on a cohort that gave the agent no feedback."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from medagentrx.criteria.measurement import Assessment, Finding, Severity
from medagentrx.criteria.protocol import Needs, Validator
from medagentrx.criteria.validators.grading import DIGITS, below, graded, shown, up_to
from medagentrx.criteria.validators.lift import SHARE_CUTS, TOLERANCE_SCHEMA, skill_by_row, skill_of, widened
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.estimate import mean


class SecondaryHoldout(Validator):
    """Flags tuning to the test set, by the lift that is lost on `data_management.secondary_holdout`.

    Lift is AUROC above 0.5, or for regression Pearson's correlation. Losing 30% of it is MEDIUM, and 50% a
    BLOCKER. The candidate's table must hold scores for both cohorts.

    Settings:

    - `chance_tolerance` (0.05, widened below 200 rows as for `honest_eval.shuffled_label`): a smaller loss is
      LOW above this, and otherwise INFO. If it excused more, a model with no skill would pass whenever tuning
      had bought it less than the tolerance.
    - `in_looks` (false): a cohort that answers every look is no longer unseen, so only formal checks read it.
      If true, looks do too, and its answers are priced like the test set's.
    """

    name = "honest_eval.secondary_holdout"
    tasks = ("binary", "regression")
    needs = Needs(secondary_holdout=True)
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "chance_tolerance": TOLERANCE_SCHEMA,
        "in_looks": {"type": "boolean", "default": False},
    }

    def configure(self) -> None:
        """Take from the settings whether looks, too, may read the secondary set."""
        self.in_looks = self.settings["in_looks"]

    def measure(self, trial: Trial, level: float) -> Assessment:
        """The lift over chance on the test set, less that on the secondary set."""
        assert trial.secondary is not None
        skill = skill_of(trial.cohort)
        first, second = (
            mean(skill_by_row(each.cohort, each.candidate), each.cohort.clusters)
            for each in (trial, trial.secondary)
        )
        lift = max(first.value - skill.chance, 0.0)
        lost = lift - (second.value - skill.chance)
        rows = len(trial.secondary.cohort)
        tolerance, widening = widened(self.settings["chance_tolerance"], min(len(trial.cohort), rows))
        se = math.hypot(first.se, second.se)
        cuts = {Severity.LOW: up_to("lost_lift", lost, se, tolerance)} | {
            severity: below("lost_lift", lost, math.hypot((1 - cut) * first.se, second.se), cut * lift)
            for severity, cut in SHARE_CUTS.items()
        }
        severity, deciding = graded(cuts, self.fail_at)
        share = min(max(lost / lift, 0.0), 1.0) if round(lift, DIGITS) else None
        outcome = "there is no lift to keep" if share is None else f"{share:.0%} of the lift is lost"
        summary = (
            f"The {skill.title} is {first.value:.3f} on the test set and {second.value:.3f} on the "
            f"secondary holdout: {outcome}.{widening}"
        )
        advice = (
            "Nothing to do: the secondary holdout agrees."
            if severity is Severity.INFO
            else "The model may be tuned to the test set. Choose it on validation data alone, and check that "
            "the two cohorts come from one population."
        )
        figures = {
            "metric": skill.metric,
            "primary": shown(first.value),
            "secondary": shown(second.value),
            "secondary_rows": rows,
            "lost_share": None if share is None else shown(share),
            "chance_tolerance": shown(tolerance),
        }
        return Assessment((deciding,), Finding(severity, summary, advice, figures))
