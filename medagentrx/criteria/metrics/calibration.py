"""Metrics of whether risks come true."""

import math
from abc import abstractmethod
from contextlib import suppress

from medagentrx.criteria.metrics.base import FIXED_TESTS, Classical, Metric
from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.plan.methods import Rule
from medagentrx.stats import calibration
from medagentrx.stats.arrays import dot
from medagentrx.stats.design import Design, Influence
from medagentrx.stats.estimate import Estimate, NotEstimable

_VAGUE = 0.4
"""An SE of the logarithm at which a slope is within 2.5 SEs of 0."""


class _Recalibration(Classical):
    check, span, tests = "PERF-003", (-math.inf, math.inf), FIXED_TESTS
    capped_by = "clip_scores"

    def _fit(self, rows: Stratum, scores: Scores) -> calibration.Recalibration:
        def fit() -> calibration.Recalibration:
            values, weights = rows.take(scores.values), rows.design.weights if rows.weighted else None
            values = values if self.clip is None else values.clip(self.clip, 1 - self.clip)
            return calibration.Recalibration(rows.y, values, rows.clusters, weights)

        return scores.remember(("recalibration", rows, self.clip), fit)

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        """Under a `clip`, with the sandwich SE (White 1982) if larger: the fit's own needs a right curve."""
        if self.clip is None or self.is_sandwich(rows):
            return super().above(rows, scores, estimate, value)
        robust = self._kept_influence(rows, scores).estimate(rows.clusters)
        return estimate.value - value, max(estimate.se, robust.cautious_se(value - estimate.value))

    def _influence(self, rows: Stratum, scores: Scores, *, on_slope: bool) -> Influence:
        value, pulls = self._fit(rows, scores).pulls(on_slope=on_slope)
        return rows.design.influence(value, pulls, min(rows.classes.sizes))


class CalibrationSlope(_Recalibration):
    """b in logit P(y = 1) = a + b logit(score) (Cox 1958)."""

    name = "calibration_slope"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """From the weighted fit: w (y - p) times the slope's row of I^-1 x (Binder 1983)."""
        return self._influence(rows, scores, on_slope=True)

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """By maximum likelihood, with the SE from the inverse information."""
        return self._fit(rows, scores).slope()


class CalibrationIntercept(_Recalibration):
    """a in logit P(y = 1) = a + logit(score) (Cox 1958)."""

    name = "calibration_intercept"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """From the weighted fit: w (y - p) / sum w p (1 - p) (Binder 1983)."""
        return self._influence(rows, scores, on_slope=False)

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """By maximum likelihood, with the variance 1 / sum p (1 - p)."""
        return self._fit(rows, scores).intercept()


class ObservedOverExpected(Metric):
    """The observed risk over the mean score. Under censoring that risk is Aalen and Johansen's (1978)."""

    name, check, span, tests = "observed_over_expected", "PERF-003", (0.0, math.inf), FIXED_TESTS

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """For O / E, by the delta method: (that on O - O / E times that on E) / E."""
        design, values = rows.design, rows.take(scores.values)
        observed, total = design.mean(rows.y), float(design.sampling.sum())
        if not (expected := dot(design.sampling, values) / total):  # of all rows, censored or not
            raise NotEstimable("every score is 0")
        ratio = observed.value / expected
        pulls = (observed.by_row - ratio * design.sampling * (values - expected) / total) / expected
        return Influence(ratio, pulls, min(rows.classes.sizes))


class Miscalibration(Metric):
    """How far a measure of calibration lies from its ideal, either way. It is compared between two models."""

    check, higher_is_better, span = "PERF-003", False, (0.0, math.inf)
    tests = ("non_inferiority", "superiority")

    @abstractmethod
    def _signed(self, rows: Stratum, scores: Scores) -> Influence: ...

    def signed(self, rows: Stratum, scores: Scores) -> Influence:
        """The error with its sign. Unlike its size, that is about normal."""
        return scores.remember(("signed", self, rows), lambda: self._signed(rows, scores))

    def has_no_standard(self, rows: Stratum, comparator: Scores) -> str | None:
        """Why nothing can be worse than that comparator, if that is so."""
        return None

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The size of `signed`."""
        found = self.signed(rows, scores)
        return found if found.value >= 0 else Influence(-found.value, -found.by_row, found.units)


class MeanRiskError(Miscalibration):
    """|logit(mean risk) - logit(event rate)|: calibration in the large (Van Calster et al. 2019)."""

    name = "mean_risk_error"

    def _signed(self, rows: Stratum, scores: Scores) -> Influence:
        units = min(rows.classes.sizes)
        # The mean risk is that of all rows, censored or not.
        means = Design(rows.design.sampling).mean(rows.take(scores.values)), rows.design.mean(rows.y)
        expected, observed = (_as_log_odds(each, units) for each in means)
        return expected.minus(observed)


def _as_log_odds(share: Influence, units: float) -> Influence:
    p = min(max(share.value, calibration.CLIP), 1 - calibration.CLIP)
    return Influence(math.log(p / (1 - p)), share.by_row / (p * (1 - p)), units)


class SlopeError(Miscalibration):
    """|log b|, for the calibration slope b. Risks twice too extreme and twice too timid are equally wrong."""

    name, capped_by = "slope_error", "clip_scores"

    def _signed(self, rows: Stratum, scores: Scores) -> Influence:
        slope = CalibrationSlope(clip=self.clip).influence(rows, scores)
        if slope.value <= 0:
            raise NotEstimable("the risk of the event does not rise with the scores")
        return Influence(math.log(slope.value), slope.by_row / slope.value, slope.units)

    def has_no_standard(self, rows: Stratum, comparator: Scores) -> str | None:
        """A model that hardly tells patients apart has no slope to keep, and must still be replaceable."""
        rows.classes.sizes  # noqa: B018  (too few events fail the test, as they do any other)
        with suppress(NotEstimable):
            if self.signed(rows, comparator).estimate().se < _VAGUE:
                return None
        return "the earlier model has no clear calibration slope to compare with"


class Ece(Classical):
    """The sum over bins of share times |mean label - mean score| (Naeini et al. 2015).

    Biased upwards, so only an upper limit is sound: in a difference the bias could go either way.
    """

    name, check, higher_is_better, tests = "ece", "PERF-007", False, ("within", "at_most")
    adapts_unbounded = True  # where risks are too low, a sample with few events looks both better and surer

    def binned(self, rows: Stratum, scores: Scores) -> calibration.Bins:
        """The rows in this metric's bins."""
        weights = rows.design.weights if rows.weighted else None
        return calibration.Bins.of(
            rows.y, rows.take(scores.values), self.bins, weights, nudge_under(self.method)
        )

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The weighted mean of y - score, each signed as its bin's gap is."""
        return rows.design.mean(self.binned(rows, scores).signed(rows.y - rows.take(scores.values)))

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """The mean of y - score, each signed as its bin's gap is, with a mean's SE."""
        return calibration.ece(
            rows.y, rows.take(scores.values), self.bins, rows.clusters, nudge_under(self.method)
        )


def nudge_under(method: int) -> float:
    """How far a score is raised before it is binned, so that rounding cannot drop it below an edge."""
    return calibration.NUDGE if Rule.BIN_HOLDS_ITS_LOWER_EDGE.applies(method) else 0.0
