"""How the test rows differ from the training rows, and how much of the loss of skill that explains."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from medagentrx.criteria.measurement import Assessment, Finding, Measurement, Severity
from medagentrx.criteria.protocol import Needs, Validator
from medagentrx.criteria.validators.grading import all_of, any_of, below, graded, shown, up_to
from medagentrx.criteria.validators.lift import skill_of
from medagentrx.criteria.validators.shifted_features import Feature, FeatureShift, curves
from medagentrx.outcomes.task import simple
from medagentrx.outcomes.trial import Screening, Trial
from medagentrx.stats import two_sample
from medagentrx.stats.arrays import Bools, Floats, Ints, dot
from medagentrx.stats.estimate import Estimate, NotEstimable, critical_value, mean
from medagentrx.stats.influence import Skill

MAX_ROWS = 20_000
MAX_FEATURES = 100
CONCEPT_CUT = 0.5
AUC_CUT = 0.6
LABEL_CUT = 0.2
_LEVEL = 0.01
_BEYOND_CHANCE = critical_value(_LEVEL)
_FOLDS = 5
_LISTED = 20
_LEAST_OVERLAP = 0.1
_FEATURE_PENALTY, _OWN_PENALTY = 10.0, 0.1

_ADVICE = {
    Severity.INFO: "Nothing to do: the training rows stand for the test rows.",
    Severity.LOW: "Confirm that training and test rows come from the intended population.",
    Severity.MEDIUM: "The model does worse on the test population. Train on rows that are more like it.",
    Severity.BLOCKER: "The features no longer relate to the label as they did in training. Retrain on recent "
    "rows, after checking that the manifest's `y_score` is out of fold: overfitting reads as drift.",
}


@dataclass(frozen=True)
class _Compared:
    """All that needs no test label: each feature's shift, and the sampled rows with their features."""

    shifts: list[FeatureShift]
    training_rows: Ints
    test_rows: Ints
    features: Floats


@dataclass(frozen=True)
class _Sample:
    """Up to `MAX_ROWS` training rows and as many test rows, in that order."""

    features: Floats
    is_test: Bools
    y: Floats
    scores: Floats
    test_clusters: Ints | None


@dataclass(frozen=True)
class _Gap:
    """Skill on the training rows, on those rows reweighted to be like the test rows, and on the test rows."""

    training: Estimate
    reweighted: Estimate
    test: Estimate
    weighted_by_features: bool

    @classmethod
    def of(cls, sample: _Sample, skill: Skill) -> "_Gap":
        """Weights f(features) g(label) can mimic either shift, but not a change in how the two relate."""
        first, test = ~sample.is_test, sample.is_test
        own = np.column_stack([*curves(sample.scores), *curves(sample.y)])
        penalty = np.repeat([_OWN_PENALTY, _FEATURE_PENALTY], [own.shape[1], sample.features.shape[1]])
        weights = two_sample.importance_weights(np.hstack((own, sample.features)), test, penalty)
        # A date can part the two sets wholly. A few rows would then carry all the weight, and hide any drift.
        overlap = len(weights) / dot(weights, weights) >= _LEAST_OVERLAP
        if not overlap:
            weights = two_sample.importance_weights(own, test, penalty[: own.shape[1]])
        y, scores = sample.y[first], sample.scores[first]
        return cls(
            mean(skill.by_row(y, scores)),
            mean(skill.by_row(y, scores, weights)),
            mean(skill.by_row(sample.y[test], sample.scores[test]), sample.test_clusters),
            overlap,
        )

    @property
    def whole(self) -> float:
        return self.training.value - self.test.value

    @property
    def concept(self) -> float:
        return self.reweighted.value - self.test.value

    def shares(self, label_size: float, covariate_size: float) -> dict[str, float]:
        concept = min(max(self.concept / self.whole, 0.0), 1.0)
        label = (1 - concept) * label_size / (label_size + covariate_size) if label_size else 0.0
        return {"label": shown(label), "covariate": shown(1 - concept - label), "concept": shown(concept)}


class DistShift(Validator):
    """Compares features and labels between the training and test rows, and apportions the loss of skill.

    It reports each feature's KS statistic (for text, the largest change in a level's share) and missing
    share, the RBF MMD, the AUC of a logistic two-sample test under stratified 5-fold, and the symmetrised KL
    divergence of the labels.

    The gap is the out-of-fold training skill less the test skill. The training rows are reweighted to match
    the test rows in features, scores and label rate. What that explains is divided between label and
    covariate shift in proportion to their divergences. The rest is concept drift. If the weights leave under
    a tenth of the rows in effect, the features are left out of them, and the finding says so.

    Each of these must also exceed 2.33 of its SEs:

    - BLOCKER: the gap exceeds `min_gap`, and half of it or more is concept drift.
    - MEDIUM: the gap exceeds `min_gap`.
    - LOW: the two-sample AUC is 0.6 or more, or the labels' standardised mean difference 0.2 or more.

    KS reads every row. The rest reads up to 20,000 rows a side and the 100 most shifted features, and MMD 500
    rows a side. Hashes choose the rows, so a replay takes the same.

    Settings:

    - `min_gap` (0.03): in AUROC, or for regression in Pearson's correlation.
    - `ignore` (none): features to leave out, such as dates.
    """

    name = "dist_shift"
    tasks = ("binary", "regression")
    needs = Needs(all_features=True, training_features=True, training_labels=True, training_scores=True)
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "min_gap": {"type": "number", "minimum": 0, "exclusiveMaximum": 0.5, "default": 0.03},
        "ignore": {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "default": []},
    }

    def prepare(self, screening: Screening) -> None:
        """Compare the features, and draw the sample."""
        self._compared(screening)

    def measure(self, trial: Trial, level: float) -> Assessment:
        """Grade the shift by each feature's KS distance, a two-sample AUC and the gap in skill."""
        skill, compared = skill_of(trial.cohort), self._compared(Screening.of(trial))
        shifts, sample = compared.shifts, _sample(trial, compared)
        first, test = ~sample.is_test, sample.is_test
        auc = two_sample.two_sample_auc(sample.features, test, _FOLDS)
        if not (np.ptp(sample.y[first]) and np.ptp(sample.y[test])):
            raise NotEstimable("all the labels on one side are equal")
        label_kl = simple(trial.cohort.task).divergence(sample.y[first], sample.y[test])
        gap = _Gap.of(sample, skill)

        gap_se, concept_se = (math.hypot(each.se, gap.test.se) for each in (gap.training, gap.reweighted))
        trivial = up_to("gap", gap.whole, gap_se, max(self.settings["min_gap"], _BEYOND_CHANCE * gap_se))
        drift_limit = max(CONCEPT_CUT * gap.whole, _BEYOND_CHANCE * concept_se)
        alike = below("two_sample_auc", auc.value, auc.se, max(AUC_CUT, 0.5 + _BEYOND_CHANCE * auc.se))
        cuts = {
            Severity.LOW: all_of(alike, _labels_alike(sample)),
            Severity.MEDIUM: trivial,
            Severity.BLOCKER: any_of(trivial, below("concept_gap", gap.concept, concept_se, drift_limit)),
        }
        severity, deciding = graded(cuts, self.fail_at)

        shares = None if trivial.passed else gap.shares(label_kl, two_sample.feature_divergence(auc.value))
        figures = {
            "metric": skill.metric,
            "training": shown(gap.training.value),
            "reweighted": shown(gap.reweighted.value),
            "test": shown(gap.test.value),
            "shares": shares,
            "weighted_by_features": gap.weighted_by_features,
            "two_sample_auc": shown(auc.value),
            "mmd": shown(two_sample.mmd(sample.features[first], sample.features[test])),
            "label_kl": shown(label_kl),
            "label_means": [shown(sample.y[part].mean()) for part in (first, test)],
            "features": [each.figures() for each in shifts[:_LISTED]],
        }
        summary = _summary(figures, skill, [each.feature.name for each in shifts if each.shifted])
        return Assessment((deciding,), Finding(severity, summary, _ADVICE[severity], figures))

    def _compared(self, screening: Screening) -> _Compared:
        training = screening.training
        assert training is not None

        def compare() -> _Compared:
            shifts, sizes = self._shifts(screening), (training.size, len(screening.candidate))
            ours, theirs = (two_sample.subsample(size, MAX_ROWS) for size in sizes)
            rows = np.concatenate((ours, training.size + theirs))
            columns = [column for each in shifts[:MAX_FEATURES] for column in each.feature.encoded(rows)]
            return _Compared(shifts, ours, theirs, np.column_stack(columns or [np.zeros(len(rows))]))

        return training.remember((self, screening.rows), compare)

    def _shifts(self, screening: Screening) -> list[FeatureShift]:
        """Of each shared feature, the largest first."""
        assert screening.training is not None
        ours, theirs = screening.training.features, screening.rows.features
        ignored = {name.strip().casefold() for name in self.settings["ignore"]}
        names = [name for name in ours if name in theirs and name.strip().casefold() not in ignored]
        if not names:
            raise NotEstimable("the manifest and the test set share no feature")
        shifts = (Feature.of(name, ours[name], theirs[name]).shift(_LEVEL / len(names)) for name in names)
        return sorted(shifts, key=lambda each: (-each.size, each.feature.name))


def _sample(trial: Trial, compared: _Compared) -> _Sample:
    training, cohort = trial.training, trial.cohort
    assert training is not None and training.y is not None and training.scores is not None
    ours, theirs = compared.training_rows, compared.test_rows
    return _Sample(
        compared.features,
        np.arange(len(compared.features)) >= len(ours),
        np.concatenate((training.y[ours], cohort.y[theirs])),
        np.concatenate((training.scores[ours], trial.candidate.values[theirs])),
        None if cohort.clusters is None else cohort.clusters[theirs],
    )


def _labels_alike(sample: _Sample) -> Measurement:
    """The labels' standardised mean difference."""
    y = sample.y / sample.y.std()
    ours, theirs = mean(y[~sample.is_test]), mean(y[sample.is_test], sample.test_clusters)
    se = math.hypot(ours.se, theirs.se)
    return below("label_shift", abs(ours.value - theirs.value), se, max(LABEL_CUT, _BEYOND_CHANCE * se))


def _summary(figures: Mapping[str, Any], skill: Skill, shifted: list[str]) -> str:
    split = "the gap is trivial"
    if figures["shares"]:
        split = (
            "the gap is {label:.0%} label shift, {covariate:.0%} covariate shift "
            "and {concept:.0%} concept drift"
        ).format(**figures["shares"])
    sentences = [
        f"{skill.title} goes from {figures['training']:.3f} in training to {figures['test']:.3f}: {split}.",
        "The mean label goes from {:.3g} to {:.3g}.".format(*figures["label_means"]),
        f"The features tell the two sets apart with AUC {figures['two_sample_auc']:.3f}.",
    ]
    if shifted:
        more = f" and {len(shifted) - 5} more" if len(shifted) > 5 else ""
        sentences.append(f"Shifted: {', '.join(shifted[:5])}{more}.")
    if not figures["weighted_by_features"]:
        sentences.append("The sets barely overlap, so rows were reweighted by score and label alone.")
    return "The " + " ".join(sentences)
