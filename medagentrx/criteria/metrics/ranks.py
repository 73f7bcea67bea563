"""Metrics that read only the order of the scores."""

from scipy.special import logit

from medagentrx.criteria.metrics.base import Classical, Metric, Share
from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.task import Task
from medagentrx.stats import auroc
from medagentrx.stats.arrays import Ints
from medagentrx.stats.concordance import harrell_c
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import Estimate, NotEstimable
from medagentrx.stats.ranked import RankedRows


def _ranked(rows: Stratum, scores: Scores) -> RankedRows:
    return scores.remember(("ranked", rows), lambda: RankedRows(rows.classes, rows.ranking(scores)))


class _Concordance(Metric):
    """A share of pairs. Against a fixed value it is tested on the logit scale."""

    of_ranks = True

    def worst_loss(self, task: Task) -> float:
        return 1.0

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        area = estimate.value
        if not (0 < area < 1 and 0 < value < 1):
            return super().above(rows, scores, estimate, value)
        return float(logit(area) - logit(value)), estimate.se / (area * (1 - area))


class Auroc(_Concordance, Classical):
    """P(an event scores above a non-event), ties counting half. Without weights, DeLong's (1988) SE."""

    name, check = "auroc", "PERF-001"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """sum w_i w_j [s_i > s_j] / sum w_i w_j, over events i and non-events j (Blanche et al. 2013)."""
        return _ranked(rows, scores).auroc()

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """The mean placement. Its variance is var(events') / m + var(non-events') / n (DeLong 1988)."""
        partition = rows.partition

        def placements(of: Scores) -> Ints:
            return of.remember(("placed", partition), lambda: auroc.placements(of.ranking, partition.layout))

        ours, theirs = placements(scores), None if minus is None else placements(minus)
        return auroc.from_placements(ours, partition.layout, rows.level, partition.clusters_by_slot, theirs)


class CIndex(_Concordance):
    """P(the patient whose event comes first scores higher), for events by the horizon (Harrell 1982)."""

    name, always_floored = "c_index", True

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """Concordant over comparable pairs. Not estimable where there are competing events."""
        followed = rows.partition.cohort.follow_up
        if followed is None or not (followed.events | followed.censored).all():
            raise NotEstimable("Harrell's C needs follow-up without competing events")
        return harrell_c(rows.take(followed.time), rows.events, rows.take(scores.values), rows.design)


class AveragePrecision(Share):
    """The mean, over events, of the PPV at that event's score (Su et al. 2015)."""

    name, of_ranks = "average_precision", True

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """sum (recall_k - recall_k-1) precision_k, over the distinct scores from the highest down."""
        return _ranked(rows, scores).average_precision()


class _AtRate(Share):
    of_ranks = True

    def _both(self, rows: Stratum, scores: Scores) -> tuple[Influence, Influence]:
        rate = self.rate
        assert rate is not None
        return scores.remember(("at rate", rows, rate), lambda: _ranked(rows, scores).at_rate(rate))


class SensitivityAtRate(_AtRate):
    """P(alert | event), when the highest-scoring share `rate` of patients get an alert."""

    name, check = "sensitivity_at_rate", "PERF-002"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """Alerted events over all events, allowing for the estimated cut-off (Bahadur 1966)."""
        return self._both(rows, scores)[0]


class PpvAtRate(_AtRate):
    """P(event | alert), when the highest-scoring share `rate` of patients get an alert."""

    name = "ppv_at_rate"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """Alerted events over all alerts, allowing for the estimated cut-off (Bahadur 1966)."""
        return self._both(rows, scores)[1]


class SensitivityAtSpecificity(Share):
    """P(alert | event), at the cut-off that clears the share `specificity` of non-events."""

    name, check, of_ranks = "sensitivity_at_specificity", "PERF-002", True

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """ROC(1 - specificity), allowing for the estimated cut-off (Greenhouse and Mantel 1950)."""
        assert self.specificity is not None
        return _ranked(rows, scores).sensitivity_at_specificity(self.specificity)
