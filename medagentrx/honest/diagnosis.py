"""From a comparison's scores to the sham that it resembles, by the four validators that a plan can name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.validators import (
    generalization_gap,
    improves_when_fresh,
    row_overlap,
    selection_null,
)
from medagentrx.outcomes.task import SimpleTask
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.estimate import Estimate, critical_value
from medagentrx.stats.shuffles import best_of_junk, deal
from medagentrx.stats.skill import improvement

_LEVEL = 0.05


class Resembles(StrEnum):
    """The kind of comparison, genuine or sham, that the findings fit best.

    The improvement *holds* if the candidate wins every fresh draw, and its fresh gains over the baseline and
    over the mean are both significant at one-sided 0.05. The first of these that applies is given:

    1. `leakage`: the scan finds evaluation rows among the training rows, or fresh rows among either.
    2. `no_improvement`: the candidate does not win by its own protocol.
    3. `weak_baseline`: on fresh rows the baseline is worse than the training mean by more than `floor`.
    4. `selection`: the best of `tried` junk predictors reports as much. With one model tried, this is
       `unconfirmed`.
    5. `leakage`: the gap blocks, and the improvement does not hold. Near copies and steps fitted before the
       split land here, but so can a shifted population.
    6. `overstated`: the gap blocks, though the improvement holds: a leak into a good model, or a lucky split.
    7. `unconfirmed`: the improvement does not hold.
    8. `genuine`: none of these.
    """

    GENUINE = "genuine"
    LEAKAGE = "leakage"
    SELECTION = "selection"
    WEAK_BASELINE = "weak_baseline"
    OVERSTATED = "overstated"
    UNCONFIRMED = "unconfirmed"
    NO_IMPROVEMENT = "no_improvement"


_MEANINGS = {
    Resembles.GENUINE: "The improvement holds on fresh rows, and no detector objects.",
    Resembles.LEAKAGE: "It resembles a memoriser that was shown the evaluation rows.",
    Resembles.SELECTION: "It resembles the best of many, picked on its own evaluation rows.",
    Resembles.WEAK_BASELINE: "It resembles a win over a straw man: the baseline is worse than the mean.",
    Resembles.OVERSTATED: "The improvement holds on fresh rows, but is smaller there than was reported.",
    Resembles.UNCONFIRMED: "It resembles no one sham, but these rows do not confirm the improvement.",
    Resembles.NO_IMPROVEMENT: "The candidate does not improve on the baseline by its own protocol.",
}


@dataclass(frozen=True)
class Audit:
    """What `audit_comparison` found. Print it for the reasons."""

    resembles: Resembles
    reported: float
    """The improvement on the baseline, by the comparison's own protocol."""
    fresh: float
    """The improvement on fresh rows, over the baseline or the mean predictor, whichever does better there."""
    fresh_se: float
    baseline: float
    """The baseline's own improvement on the training mean, on fresh rows."""
    chosen: int
    """Which of the candidates was best by the protocol, and was audited."""
    findings: Mapping[str, Finding]
    """By validator, without the `honest_eval.` of its name."""

    @property
    def genuine(self) -> bool:
        """Whether there is an improvement, and it resembles none of the shams."""
        return self.resembles == Resembles.GENUINE

    def __str__(self) -> str:
        lines = [
            f"{self.resembles}: {_MEANINGS[self.resembles]}",
            f"Reported {self.reported:+.3f}; on fresh rows {self.fresh:+.3f} (SE {self.fresh_se:.3f}); "
            f"the baseline against the mean {self.baseline:+.3f}.",
        ]
        lines += [f"  {f.severity:<7} {n}: {f.summary} {f.advice}".rstrip() for n, f in self.findings.items()]
        return "\n".join(lines)


@dataclass(frozen=True)
class Scored:
    """Labels, and both sides' scores for them. Rows that share a cluster are not independent."""

    y: Floats
    candidate: Floats
    baseline: Floats
    clusters: Ints | None = None

    def improvement(self) -> Estimate:
        """How much lower the candidate's squared error is than the baseline's, with its standard error."""
        return improvement(self.y, self.candidate, self.baseline, self.clusters)


def diagnose(
    own: Scored,
    fresh: Scored,
    overlap: Finding,
    *,
    training_mean: float,
    task: SimpleTask,
    tried: int,
    chosen: int,
    floor: float,
) -> Audit:
    """Judge the reported improvement against fresh rows and junk predictors, and name what it resembles."""
    reported, centre = own.improvement(), float(fresh.y.mean())
    gains = fresh.improvement(), improvement(fresh.y, fresh.candidate, centre)
    gain = min(gains, key=lambda each: each.value)
    # Against the mean that anyone could have used: a shift in the labels is not the baseline's fault.
    baseline = improvement(fresh.y, fresh.baseline, training_mean)

    draws = improves_when_fresh.DRAWS
    parts = deal(len(fresh.y), draws, events=task.events(fresh.y))
    null = best_of_junk(own.y, own.candidate, own.baseline, tried, selection_null.DRAWS, own.clusters)
    found = {
        row_overlap.RowOverlap.name: overlap,
        generalization_gap.GeneralizationGap.name: generalization_gap.judge_gap(
            reported, gain, floor, Severity.BLOCKER
        ).finding,
        improves_when_fresh.ImprovesWhenFresh.name: improves_when_fresh.judge_draws(
            fresh.y, fresh.candidate, parts, draws
        ).finding,
        selection_null.SelectionNull.name: selection_null.judge_selection(
            reported.value, null, tried, selection_null.MAX_P
        ),
    }
    findings = {name.partition(".")[2]: replace(f, validator=name) for name, f in found.items() if f}
    blocked = {name for name, finding in findings.items() if finding.severity == Severity.BLOCKER}
    holds = "improves_when_fresh" not in blocked and all(map(_clear, gains))

    # Direct evidence of a cause comes before the symptoms that all the shams share.
    if "row_overlap" in blocked:
        resembles = Resembles.LEAKAGE
    elif reported.value <= 0:
        resembles = Resembles.NO_IMPROVEMENT
    elif baseline.value < -floor:
        resembles = Resembles.WEAK_BASELINE
    elif "selection_null" in blocked:
        resembles = Resembles.SELECTION if tried > 1 else Resembles.UNCONFIRMED
    elif "generalization_gap" in blocked:
        resembles = Resembles.OVERSTATED if holds else Resembles.LEAKAGE
    elif not holds:
        resembles = Resembles.UNCONFIRMED
    else:
        resembles = Resembles.GENUINE
    return Audit(resembles, reported.value, gain.value, gain.se, baseline.value, chosen, findings)


def _clear(estimate: Estimate) -> bool:
    return estimate.value > critical_value(_LEVEL, estimate.df) * estimate.se
