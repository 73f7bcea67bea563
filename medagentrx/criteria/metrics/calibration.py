"""Metrics of whether risks come true."""

import math

from medagentrx.criteria.metrics.base import FIXED_TESTS, Classical, Metric
from medagentrx.data.cohort import Scores, Stratum
from medagentrx.stats import calibration
from medagentrx.stats.arrays import dot
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import Estimate, NotEstimable


class _Recalibration(Classical):
    check, span, tests = "PERF-003", (-math.inf, math.inf), FIXED_TESTS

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
            rows.y, rows.take(scores.values), self.bins, weights, calibration.nudge_under(self.method)
        )

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The weighted mean of y - score, each signed as its bin's gap is."""
        return rows.design.mean(self.binned(rows, scores).signed(rows.y - rows.take(scores.values)))

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """The mean of y - score, each signed as its bin's gap is, with a mean's SE."""
        return calibration.ece(
            rows.y, rows.take(scores.values), self.bins, rows.clusters, calibration.nudge_under(self.method)
        )
