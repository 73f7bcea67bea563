"""Validators that score refits of the candidate's pipeline on training data with the signal taken out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from medagentrx.criteria.measurement import Assessment, Finding, Measurement, Severity
from medagentrx.criteria.protocol import Needs, Validator
from medagentrx.criteria.validators.grading import DIGITS, any_of, below, graded, shown, up_to
from medagentrx.criteria.validators.lift import SHARE_CUTS, TOLERANCE_SCHEMA, skill_by_row, skill_of, widened
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import mean
from medagentrx.stats.influence import Skill

SHUFFLED_LABEL, RANDOMIZED_FEATURE = "shuffled_label", "randomized_feature"
MAX_REFITS = 999
_REFITS_SCHEMA = {"type": "integer", "minimum": 2, "maximum": MAX_REFITS, "default": 20}


def control_names(kind: str, refits: int) -> tuple[str, ...]:
    """Validators that ask for the same kind share their columns, so each refit is run once."""
    return tuple(f"{kind}_{number:03}" for number in range(1, refits + 1))


@dataclass(frozen=True)
class _Null:
    """Each control's skill, and the mean of them all by row."""

    skills: Floats
    by_row: Floats

    @classmethod
    def of(cls, trial: Trial, names: tuple[str, ...]) -> "_Null":
        cohort, skill = trial.cohort, skill_of(trial.cohort)
        skills, total = np.empty(len(names)), np.zeros(len(cohort))
        for place, name in enumerate(names):
            by_row = skill.by_row(cohort.y, trial.controls[name])
            skills[place] = by_row.mean()
            total += by_row
        return cls(skills, total / len(names))

    def figures(self, skill: Skill, observed: float) -> dict[str, Any]:
        return {"metric": skill.metric, "observed": shown(observed), "null": [shown(s) for s in self.skills]}


class _RetainedLift(Validator):
    """A pipeline that learns only from its training data has nothing left once they are scrambled."""

    tasks = ("binary", "regression")
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "refits": _REFITS_SCHEMA,
        "chance_tolerance": TOLERANCE_SCHEMA,
    }
    kind: ClassVar[str]
    scrambling: ClassVar[str]

    def configure(self) -> None:
        self.needs = Needs(controls=control_names(self.kind, self.settings["refits"]))

    def measure(self, trial: Trial, level: float) -> Assessment:
        cohort, skill = trial.cohort, skill_of(trial.cohort)
        own, null = skill_by_row(cohort, trial.candidate), _Null.of(trial, self.needs.controls)
        lift, control = max(float(own.mean()) - skill.chance, 0.0), float(null.skills.mean()) - skill.chance
        tolerance, widening = widened(self.settings["chance_tolerance"], len(cohort))

        def se(share: float) -> float:
            """Of `control - share * lift`: from the test rows, and from the scatter between refits."""
            return math.hypot(mean(null.by_row - share * own, cohort.clusters).se, mean(null.skills).se)

        at_chance = up_to("control_lift", control, se(0), tolerance)
        cuts = {Severity.LOW: at_chance} | {
            severity: any_of(at_chance, below("control_lift", control, se(share), share * lift))
            for severity, share in SHARE_CUTS.items()
        }
        severity, deciding = graded(cuts, self.fail_at)
        retained = max(control, 0.0) / lift if round(lift, DIGITS) else None
        kept = "" if retained is None else f", so they retain {retained:.0%} of its lift"
        summary = (
            f"{len(null.skills)} refits on {self.scrambling} have a mean {skill.title} of "
            f"{null.skills.mean():.3f}, against the candidate's {own.mean():.3f}{kept}.{widening}"
        )
        advice = (
            "Nothing to do: the refits are at chance."
            if severity is Severity.INFO
            else "Find what reaches the scores without being learnt from the training rows: a join on the "
            "row id, a cache, a step fitted on test rows, or a part that is never refitted."
        )
        figures = null.figures(skill, own.mean()) | {
            "retained_lift": None if retained is None else shown(retained),
            "chance_tolerance": shown(tolerance),
        }
        return Assessment((deciding,), Finding(severity, summary, advice, figures))


class ShuffledLabel(_RetainedLift):
    """Flags a pipeline that keeps its skill when it is refitted on shuffled training labels.

    Lift is AUROC above 0.5, or for regression Pearson's correlation. The refits' mean lift is INFO up to
    `chance_tolerance`. Above that it is LOW, MEDIUM from 30% of the candidate's own lift, and a BLOCKER from
    50%.

    Settings:

    - `refits` (20): single refits on informative features scatter widely. The SE counts that scatter.
    - `chance_tolerance` (0.05): below 200 test rows it is multiplied by `sqrt(200 / rows)`, up to 0.25, and
      the finding says so.
    """

    name = "honest_eval.shuffled_label"
    kind, scrambling = SHUFFLED_LABEL, "shuffled training labels"


class RandomizedFeature(_RetainedLift):
    """Flags a pipeline that keeps its skill when it is refitted on shuffled training columns.

    Each column is permuted on its own. The settings and the grading are those of
    `honest_eval.shuffled_label`.
    """

    name = "honest_eval.randomized_feature"
    kind, scrambling = RANDOMIZED_FEATURE, "shuffled training columns"


class PermutationFwer(Validator):
    """Flags a score that could be luck, by the candidate's rank among the shuffled-label refits.

    `p = (b + 1) / (refits + 1)`, where `b` refits equal or beat the candidate. It is a BLOCKER when `p >
    alpha / family_size`. It shares its refits with `honest_eval.shuffled_label`. The slack is the lead over
    the refit that must be beaten, in paired SEs.

    Settings:

    - `refits` (20): at least `family_size / alpha - 1`, or the plan is invalid.
    - `alpha` (0.10): by Bonferroni, the most that the chance of any member of the family passing can be, if
      none has skill.
    - `family_size` (1): how many pipelines the candidate may have been picked from, using this test set. To
      cover a search, set it to the number of looks.
    """

    name = "honest_eval.permutation_fwer"
    tasks = ("binary", "regression")
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "refits": _REFITS_SCHEMA,
        "alpha": {"type": "number", "minimum": 0.001, "maximum": 0.5, "default": 0.1},
        "family_size": {"type": "integer", "minimum": 1, "maximum": 500, "default": 1},
    }

    def configure(self) -> None:
        """Ask for `refits` control columns, and refuse too few for p ever to reach the level."""
        refits, each = self.settings["refits"], self.settings["alpha"] / self.settings["family_size"]
        self._too_many = math.floor(round(each * (refits + 1), 9))
        if not self._too_many:
            least = math.ceil(round(1 / each, 9)) - 1
            fix = f"`refits` to {least} or more" if least <= MAX_REFITS else "`alpha`, or lower `family_size`"
            raise ValueError(f"with {refits} refits, p is never as low as {each:.3g}. Raise {fix}.")
        self.needs = Needs(controls=control_names(SHUFFLED_LABEL, refits))

    def measure(self, trial: Trial, level: float) -> Assessment:
        """p = (1 + refits at least as skilled as the candidate) / (1 + refits) (Phipson and Smyth 2010)."""
        cohort, skill, names = trial.cohort, skill_of(trial.cohort), self.needs.controls
        own, null = skill_by_row(cohort, trial.candidate), _Null.of(trial, names)
        observed = float(own.mean())
        leads = (observed - null.skills).round(DIGITS)
        matched = int(np.count_nonzero(leads <= 0))
        p = (matched + 1) / (len(names) + 1)
        # The refit that the candidate has to beat. The scatter of the null is no error in that distance.
        rival = int(np.argsort(leads, kind="stable")[self._too_many - 1])
        se = mean(own - skill.by_row(cohort.y, trial.controls[names[rival]]), cohort.clusters).se
        cut = Measurement(skill.metric, observed, se, float(null.skills[rival]), float(leads[rival]))
        family, alpha = self.settings["family_size"], self.settings["alpha"]
        summary = (
            f"{matched} of {len(names)} refits on shuffled labels reach the candidate's {skill.title} of "
            f"{observed:.3f}: p = {p:.3f}, where a family of {family} allows {alpha / family:.3g}."
        )
        advice = (
            "Nothing to do: the candidate stands out from its refits."
            if cut.passed
            else "The score could be luck. Train on more rows or better features, or look for a leak if the "
            "refits score well too."
        )
        figures = null.figures(skill, observed) | {"p": shown(p), "alpha": alpha, "family_size": family}
        finding = Finding(Severity.INFO if cut.passed else Severity.BLOCKER, summary, advice, figures)
        return Assessment((replace(cut, note=f"p = {p:.3f}"),), finding)
