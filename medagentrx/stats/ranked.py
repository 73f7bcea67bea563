"""Statistics of the order of scores under a design: AUROC, average precision, and cut-offs set by a share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from medagentrx.stats.arrays import Bools, Floats, dot
from medagentrx.stats.auroc import Ranking
from medagentrx.stats.design import Design, Influence
from medagentrx.stats.estimate import NotEstimable

_WINDOW = 2.0
"""A slope at a cut-off is taken across this many SEs of the share on each side, as in Woodruff (1952)."""


@dataclass(frozen=True, eq=False)
class Classes:
    """The events and non-events of some rows, weighed. It depends on no scores."""

    events: Bools
    design: Design

    @cached_property
    def signed(self) -> Floats:
        """Each row's weight: positive for an event, and negative for a non-event."""
        return np.where(self.events, self.design.weights, -self.design.weights)

    @cached_property
    def sizes(self) -> tuple[float, float]:
        """The effective numbers of events and of non-events."""
        weights = self.design.weights
        m, n = (self.design.effective_size(weights * own) for own in (self.events, ~self.events))
        if min(m, n) < 2 - 1e-9:
            raise NotEstimable(
                f"the rows are worth {m:.3g} events and {n:.3g} non-events: two of each are needed"
            )
        return m, n

    @cached_property
    def usual_weights(self) -> tuple[float, float]:
        """What one more event would weigh, and one more non-event."""
        return self.design.usual_weight(self.events), self.design.usual_weight(~self.events)

    def share(self, among: Bools, what: str, *, of_events: bool) -> Influence:
        """The share of events, or of non-events, in the rows `among`. An error calls those rows `what`.

        Where few controls were sampled, those rows can lack them all, and then show no error. One more of
        weight w would lower a share p of the weight W by p w / (W + w).
        """
        found = self.design.mean((self.events == of_events).astype(np.float64), among, what)
        against, total = self.usual_weights[of_events], dot(self.design.weights, among.astype(np.float64))
        return replace(found, unseen=found.value * against / (total + against))


class RankedRows:
    """One model's rows from the highest score down, in runs of equal scores."""

    def __init__(self, classes: Classes, ranking: Ranking) -> None:
        self._design, self._sizes, self._order = classes.design, classes.sizes, ranking.order[::-1]
        self._classes, self._starts = classes, None
        if ranking.runs is not None:
            falling = ranking.runs[::-1]
            self._starts = np.flatnonzero(np.concatenate(([True], falling[1:] != falling[:-1])))
        signed = classes.signed.take(self._order)
        self._event_rows = np.maximum(signed, 0.0)
        self._other_rows = np.subtract(self._event_rows, signed, out=signed)
        self._events, self._others = self._by_run(self._event_rows), self._by_run(self._other_rows)
        self._found, self._false = np.cumsum(self._events), np.cumsum(self._others)
        self._all_events, self._all_others = float(self._found[-1]), float(self._false[-1])

    def _by_run(self, values: Floats) -> Floats:
        return values if self._starts is None else np.add.reduceat(values, self._starts)

    def _for_rows(self, by_run: Floats) -> Floats:
        if self._starts is None:
            return by_run
        return np.repeat(by_run, np.diff(self._starts, append=len(self._order)))

    def _unsorted(self, values: Floats) -> Floats:
        by_row = np.empty(len(values))
        by_row[self._order] = values
        return by_row

    def _influence(self, value: float, of_event: Floats, of_other: Floats, units: float) -> Influence:
        """From the derivative by the weight of an event, and of a non-event, in each run."""
        pulls = self._event_rows * self._for_rows(of_event)
        pulls += self._other_rows * self._for_rows(of_other)
        return self._design.influence(value, self._unsorted(pulls), units)

    def auroc(self) -> Influence:
        """The weighted share of pairs of an event and a non-event in which the event scores higher.

        Ties count half. Under censoring it is the cumulative/dynamic AUC (Blanche et al. 2013).
        """
        m, n = self._all_events, self._all_others
        false, found = self._false, self._found
        if self._starts is not None:
            false, found = false - self._others / 2, found - self._events / 2
        area = 1 - dot(self._events, false) / (m * n)
        beats, beaten = (1 - area) * n - false, found - area * m
        beats /= m * n
        beaten /= m * n
        return self._influence(area, beats, beaten, min(self._sizes))

    def average_precision(self) -> Influence:
        """The sum over distinct scores of the rise in recall times the precision there (Su et al. 2015)."""
        alerts = self._found + self._false
        inverse = np.divide(1.0, alerts, out=np.zeros_like(alerts), where=alerts > 0)
        precision = self._found * inverse
        value = dot(self._events, precision) / self._all_events

        def from_here_down(values: Floats) -> Floats:
            return np.cumsum((self._events * inverse * values)[::-1])[::-1] / self._all_events

        of_event = (precision - value) / self._all_events + from_here_down(1 - precision)
        found = self._influence(value, of_event, -from_here_down(precision), self._sizes[0])
        # One more non-event, above all other rows, would dilute every precision.
        weight = self._classes.usual_weights[1]
        return replace(
            found, unseen=weight * dot(self._events, precision / (alerts + weight)) / self._all_events
        )

    def _cut(self, base: Floats, share: float, units: float) -> tuple[Floats, float, float]:
        """Alert on the top `share` of `base`, with a tie at the cut-off shared out.

        Gives each run's part that is alerted, and the events and non-events for each further unit of `base`.
        """
        reached = np.concatenate(([0.0], np.cumsum(base)))
        total = float(reached[-1])
        room = share * total - reached[:-1]
        # A run without weight in `base` is free to alert, up to the next that has some.
        alerted = np.divide(room, base, out=(room > -1e-12 * total).astype(np.float64), where=base > 0)
        reach = _WINDOW * math.sqrt(share * (1 - share) / units)
        ends = total * np.clip([share - reach, share + reach], 0.0, 1.0)
        found, false = (
            float(np.diff(np.interp(ends, reached, np.concatenate(([0.0], so_far))))[0] / (ends[1] - ends[0]))
            for so_far in (self._found, self._false)
        )
        return alerted.clip(0.0, 1.0), found, false

    def sensitivity_at_specificity(self, specificity: float) -> Influence:
        """The ROC curve's height at 1 - specificity. Its slope there carries the error of the cut-off.

        The variance is that of Greenhouse and Mantel (1950): s (1 - s) / m + slope^2 f (1 - f) / n.
        """
        share, m = 1 - specificity, self._all_events
        alerted, slope, _ = self._cut(self._others, share, self._sizes[1])
        value = dot(self._events, alerted) / m
        return self._influence(value, (alerted - value) / m, slope * (share - alerted) / m, self._sizes[0])

    def at_rate(self, rate: float) -> tuple[Influence, Influence]:
        """The sensitivity and the PPV when the top `rate` of all patients, censored or not, get an alert.

        The cut-off is a sample quantile. A row above it displaces one at it, which the influence takes off
        (Bahadur 1966).
        """
        design = self._design
        base = self._by_run(design.sampling.take(self._order))
        alerted, more_found, more_false = self._cut(base, rate, design.effective_size(design.sampling))
        found, false = dot(self._events, alerted), dot(self._others, alerted)
        if not (alerts := found + false):
            raise NotEstimable("no alerted row has a known outcome")
        by_row = self._unsorted(self._for_rows(alerted))
        displaced = design.sampling * (by_row - rate)

        weight = self._classes.usual_weights[1]

        def moved(direct: Influence, slope: float) -> Influence:
            unseen = direct.value * weight / (alerts + weight)  # of one more false alert
            return Influence(direct.value, direct.by_row - slope * displaced, direct.units, unseen)

        m, ppv = self._all_events, found / alerts
        sensitivity = self._influence(found / m, (alerted - found / m) / m, 0 * alerted, self._sizes[0])
        units = design.effective_size(design.weights * by_row)
        precision = self._influence(ppv, alerted * (1 - ppv) / alerts, -alerted * ppv / alerts, units)
        slope = ((1 - ppv) * more_found - ppv * more_false) / alerts
        return moved(sensitivity, more_found / m), moved(precision, slope)
