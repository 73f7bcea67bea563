"""A metric put to one of the plan's tests."""

import math
from dataclasses import dataclass, replace
from typing import Any

from medagentrx.criteria import caps, graded
from medagentrx.criteria.measurement import Assessment, Measurement, on_or_inside
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.metrics.base import Metric
from medagentrx.criteria.metrics.calibration import Miscalibration
from medagentrx.criteria.metrics.grades import BY_PEOPLE, MeanGrade, MeanOfGrades
from medagentrx.criteria.metrics.thresholds import OfPatients
from medagentrx.criteria.protocol import Criterion
from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.stats.estimate import Estimate, NotEstimable, critical_value
from medagentrx.stats.nearness import difference_in_size
from medagentrx.stats.powered import corrected_mean

_NO_SPREAD = 1e-12


@dataclass(frozen=True)
class Hypothesis:
    """One metric, one test and at most one comparator, which can be measured on any stratum."""

    metric: Metric
    spec: MetricSpec
    vs: str | None = None
    se_floor: bool = False
    adaptive: bool = False
    """Whether the floor is that of `se_floor: adaptive`."""
    sites: bool = False
    """Whether a cluster is a site of many patients, and not one patient."""
    screens: bool = False
    """Whether only the estimate and its SE will be read, which saves working out Gaffke's bound."""

    def unmeasured(self, rows: Stratum) -> Measurement:
        """What is tested on those rows, with no figure yet."""
        return Measurement(
            self.metric.name,
            boundary=None if self.spec.bounds else self._boundary,
            test=self.spec.test,
            vs=self.vs,
            subgroup=rows.name,
            threshold=self.metric.threshold if self.metric.needs_threshold else None,
            bounds=self.spec.bounds or None,
            endpoint=rows.partition.cohort.name,
            average=self.spec.average,
            rate=self.metric.rate,
            specificity=self.metric.specificity,
        )

    def trials_in(self, trial: Trial) -> list[Trial]:
        """What it is measured on: each endpoint that the plan names, or the trial as a whole."""
        task = trial.cohort.task
        if isinstance(self.metric, MeanOfGrades):
            parts = graded.trials_of(trial, self.metric.name, macro=self.spec.average is not None)
        elif self.metric.macro or self.metric.name in task.row_metrics:
            return [trial]
        else:
            parts = trial.endpoints
        chosen = {task.place_of(name) for name in self.spec.endpoints}
        return [each for place, each in enumerate(parts) if place in chosen or not chosen]

    @property
    def _boundary(self) -> float:
        if self.vs is None:
            return self.spec.value
        gain = self.spec.margin if self.spec.test == "superiority" else -self.spec.margin
        return gain if self.metric.higher_is_better else -gain

    @property
    def _passes_above(self) -> bool:
        return self.spec.test == "at_least" if self.vs is None else self.metric.higher_is_better

    def _shift(self, estimate: Estimate) -> float:
        """From an estimate on the passing side to the boundary, and else 0."""
        shift = self._boundary - estimate.value
        return shift if (shift < 0) == self._passes_above else 0.0

    def measure(self, trial: Trial, rows: Stratum, level: float) -> Measurement:
        """The estimate on those rows, and how far it is from passing at that one-sided level."""
        if self.metric.capped_by is None or not Rule.LOSSES_ARE_CAPPED.applies(self.metric.method):
            return self._tested(trial, rows, level)
        try:
            metric = self.metric if self.spec.test == "within" else caps.with_usual_cap(self.metric, trial)
        except NotEstimable:  # nor is the metric, which says why
            metric = self.metric
        plain = replace(self, metric=caps.uncapped(metric))
        if caps.cap_of(metric) is None:
            return plain._tested(trial, rows, level)
        tested = replace(self, metric=metric)._tested(trial, rows, level)
        if not (tested.estimable and (count := caps.rows_capped(metric, trial, rows, self.vs))):
            return tested
        return caps.with_plain_figures(tested, plain._tested(trial, rows, level), metric, count)

    def by_people(self, trial: Trial, level: float) -> list[Measurement]:
        """The same test of the mean grade once more, corrected by people's grades, if there are any."""
        if trial.people is None or not isinstance(self.metric, MeanGrade) or self.vs != "previous":
            return []
        rows, previous = trial.cohort.whole, trial.comparator("previous")
        found = replace(self.unmeasured(rows), endpoint=BY_PEOPLE)
        guessed = self.metric.units(rows, trial.candidate) - self.metric.units(rows, previous)
        try:
            value, se, gap = corrected_mean(self.metric.units(rows, Scores(trial.people)), guessed, level)
        except NotEstimable as reason:
            return [replace(found, note=f"not estimable: {reason}")]
        critical = critical_value(level)
        return [
            replace(
                found,
                estimate=value,
                se=se,
                distance=value - self._boundary,
                critical=critical,
                test_se=gap / critical,
            )
        ]

    def repeats(self, trial: Trial) -> bool:
        """Whether its comparator is the very model that the criterion has named already."""
        if self.vs is None or not Rule.SAME_COMPARATOR_TESTED_ONCE.applies(self.metric.method):
            return False
        earlier = self.spec.vs[: self.spec.vs.index(self.vs)]
        return any(getattr(trial, name) is getattr(trial, self.vs) for name in earlier)

    def _tested(self, trial: Trial, rows: Stratum, level: float) -> Measurement:
        if self.spec.test == "equivalence":
            return self._equivalence(trial, rows, level)
        among_sites = self.sites and rows.clusters is not None
        if among_sites and rows.name and rows.in_one_cluster:  # a subgroup that is about that site alone
            return self._tested(trial, rows.unclustered, level)
        minus = trial.comparator(self.vs) if self.vs else None
        try:
            if isinstance(self.metric, Miscalibration):
                return self._no_further_off(self.metric, trial, rows, level)
            estimate = self.metric.kept_estimate(rows, trial.candidate, minus)
        except NotEstimable as reason:
            return replace(self.unmeasured(rows), note=f"not estimable: {reason}")
        found = replace(self.unmeasured(rows), estimate=estimate.value, se=estimate.se)
        if self.spec.test == "within":
            return self._within(found, estimate.value)
        if minus and self.metric.of_ranks and self.vs in trial.ranks_as and self.spec.test != "superiority":
            return self._proven(found, self.metric.kept_value(rows, minus))
        if among_sites:
            return self._across_sites(self._tested(trial, rows.unclustered, level), estimate, level)
        beyond = estimate.value - self._boundary
        if isinstance(self.metric, MeanOfGrades) and not self.screens:
            # As `test_se`, the gap makes the slack positive just when Gaffke's bound clears the boundary.
            gap = graded.gap_to_bound(self.metric, trial, rows, self.vs, level, below=self._passes_above)
            return replace(
                found,
                distance=beyond if self._passes_above else -beyond,
                critical=critical_value(level, estimate.df),
                test_se=gap / critical_value(level, estimate.df),
                df=estimate.df,
                comparator=None if minus is None else self.metric.kept_value(rows, minus),
            )
        if trial.stands_for and Rule.VALIDATION_USES_LOCKED_FLOOR.applies(self.metric.method):
            # Validation data foretell the locked set's test, whose floor shrinks faster with rows than an SE.
            growth = trial.stands_for / len(trial.cohort)
            floor = self._floor(rows, estimate.grown(growth), level) * math.sqrt(growth)
        else:
            floor = self._floor(rows, estimate, level)
        if minus is None:
            above, se = self.metric.above(rows, trial.candidate, estimate, self.spec.value)
            distance = above if self.spec.test == "at_least" else -above
            se = max(se, floor * (above / beyond if above and beyond else 1.0))  # on the test's scale
        else:
            distance = beyond if self.metric.higher_is_better else -beyond
            score_se = self.metric.paired_se(rows, trial.candidate, minus, self._boundary)
            se = max(estimate.se, floor) if score_se is None else max(score_se, floor)
        return replace(
            found,
            distance=distance,
            critical=critical_value(level, estimate.df),
            test_se=None if se == estimate.se else se,
            df=estimate.df if math.isfinite(estimate.df) else None,
            comparator=None if minus is None else self.metric.kept_value(rows, minus),
        )

    def _proven(self, found: Measurement, comparator: float) -> Measurement:
        """The candidate is an increasing map of its comparator, so the true difference is 0.

        The estimate is still held to the margin, for a map so steep that it rounds risks to 0 or 1.
        """
        assert found.estimate is not None
        distance = on_or_inside(found.estimate - self._boundary)
        return replace(found, test="same_ranking", distance=distance, test_se=0.0, comparator=comparator)

    def _no_further_off(
        self, metric: Miscalibration, trial: Trial, rows: Stratum, level: float
    ) -> Measurement:
        """The bounds are not symmetric, so `test_se` gives the upper one and `se` the lower."""
        models = trial.candidate, trial.comparator(self.vs or "")
        if why := metric.has_no_standard(rows, models[1]):
            return replace(self.unmeasured(rows), binding=False, note=why)
        designs = (rows, rows.unclustered) if self.sites and rows.clusters is not None else (rows,)
        intervals = (
            difference_in_size(
                metric.signed(own, models[0]),
                metric.signed(own, models[1]),
                own.clusters,
                self._boundary,
                level,
            )
            for own in designs
        )
        found = max(intervals, key=lambda each: each.high)
        critical = critical_value(level, found.df)
        return replace(
            self.unmeasured(rows),
            estimate=found.value,
            se=(found.value - found.low) / critical,
            distance=self._boundary - found.value,
            critical=critical,
            test_se=(found.high - found.value) / critical,
            df=found.df,
            comparator=metric.kept_value(rows, models[1]),
        )

    def _across_sites(self, by_rows: Measurement, by_sites: Estimate, level: float) -> Measurement:
        """The test of independent rows, with its SE raised to what the differences between sites call for.

        So the floor counts patients. Harm that is confined to sites which the sample lacks goes unseen.
        """
        if by_rows.distance is None or by_rows.scale is None:
            return by_rows
        beyond = by_sites.value - self._boundary
        stretch = abs(by_rows.distance / beyond) if by_rows.distance and beyond else 1.0  # a logit's scale
        between = by_sites.adaptive_se(self._shift(by_sites), harm_lowers=self._passes_above)
        df = min(by_sites.df, by_sites.units - 1)  # a few large sites are worth fewer than their number
        return replace(
            by_rows,
            se=by_sites.se,
            test_se=max(by_rows.scale, stretch * between),
            critical=critical_value(level, df),
            df=df,
        )

    def _equivalence(self, trial: Trial, rows: Stratum, level: float) -> Measurement:
        """Two one-sided tests, each at the full level (Schuirmann 1987). The weaker stands for both."""
        (low, high), (least, most) = self.spec.bounds, self.metric.span
        sides = [("at_least", low)] * (low > least) + [("at_most", high)] * (high < most)
        specs = (replace(self.spec, test=test, value=value, bounds=()) for test, value in sides)
        weaker = min(
            (replace(self, spec=each)._tested(trial, rows, level) for each in specs), key=lambda m: m.slack
        )
        return replace(weaker, test=self.spec.test, bounds=self.spec.bounds)

    def _within(self, found: Measurement, value: float) -> Measurement:
        """A bound that the metric cannot cross, such as ECE 0, is no boundary to be near."""
        (low, high), (least, most) = self.spec.bounds, self.metric.span
        distance, boundary = min(
            (value - low if low > least else math.inf, low), (high - value if high < most else math.inf, high)
        )
        return replace(found, boundary=boundary, distance=on_or_inside(distance))

    def _floor(self, rows: Stratum, estimate: Estimate, level: float) -> float:
        """The least SE that a test may use, since a loss can fall whole on rows that this sample lacks.

        The largest of three. One is the SE of a loss of the margin that falls so. The second demands a
        distance above `worst * (1 - level^(1/n))`: a loss of that size leaves no trace in `n` rows with
        probability `level`, so no valid test can pass less. It also holds for a fixed value with SE 0,
        where a handful of separated rows would otherwise prove any AUROC. The third is the SE at the
        boundary, for a sample that holds some such rows but too few: a gain elsewhere hides them from the
        first two, and the fewer there are, the better and the surer the candidate looks.

        A sandwich SE always takes the third, and allows for one more influential row, since weights and small
        classes make its estimates skewed. A class or a label takes the third too, since it may be rare.
        Some metrics take all three whatever the plan says.

        The first charges every candidate for harm, whether or not the sample shows any. The adaptive floor
        drops it, and raises the third by the most harmed row that the sample does hold.
        """
        worst, sandwich = self.metric.worst_loss(rows.partition.cohort.task), self.metric.is_sandwich(rows)
        shift = self._shift(estimate)
        at_boundary = estimate.cautious_se(shift) if sandwich else estimate.se_if_off_by(shift)
        floored = (
            self.se_floor or self.metric.always_floored or (self.vs is None and estimate.se < _NO_SPREAD)
        )
        if self.adaptive and self.metric.adapts_unbounded:
            return estimate.adaptive_se(shift, harm_lowers=self._passes_above)
        if worst is None or not floored:
            return at_boundary if sandwich or rows.partition.cohort.endpoint else 0.0
        unseen = traceless_loss(worst, estimate.units, level) / critical_value(level, estimate.df)
        if self.adaptive and not self.metric.always_floored:
            return max(unseen, estimate.adaptive_se(shift, harm_lowers=self._passes_above))
        margin = min(self.spec.margin, worst) if self.spec.test == "non_inferiority" else 0.0
        return max(math.sqrt(margin * (worst - margin) / estimate.units), unseen, at_boundary)


def traceless_loss(worst: float, units: float, level: float) -> float:
    """The loss that leaves no trace in so many rows with chance `level`, if a harmed row loses `worst`."""
    return -worst * math.expm1(math.log(level) / units)


def hypotheses_of(spec: MetricSpec, plan: Plan) -> tuple[Hypothesis, ...]:
    """One for each threshold and comparator. Refuses a test that cannot mean anything."""
    kind = METRICS[spec.metric]
    least, most = kind.span

    def refuse(key: str, message: str) -> Exception:
        return plan.document.complain((*spec.place, key), message)

    task = plan.outcome
    if spec.metric not in task.metrics:
        usable = " or ".join(f"`{name}`" for name in task.metrics[:2]) + ", for example" * (
            len(task.metrics) > 2
        )
        raise refuse("metric", f"cannot be `{spec.metric}` when the task is {task.name}. Use {usable}.")
    for key in (key for key in ("endpoints", "average") if getattr(spec, key)):
        if spec.metric in task.row_metrics or (task.settled and not task.names):
            raise refuse(key, f"has no meaning: under this task `{spec.metric}` has no endpoints. Remove it.")
    if spec.endpoints and spec.average:
        raise refuse("average", "is taken over all endpoints. Remove it, or remove `endpoints`.")
    if spec.average and issubclass(kind, Miscalibration):
        raise refuse("average", f"cannot be taken for `{spec.metric}`. Remove it, to test each endpoint.")
    if issubclass(kind, OfPatients) and not (plan.cluster_by and plan.clusters_are == "patients"):
        raise refuse("metric", "counts patients. Name their column as `data_management.cluster_by`.")
    if spec.test not in kind.tests:
        raise refuse("test", f"cannot be `{spec.test}` for `{spec.metric}`. Use: {', '.join(kind.tests)}.")
    if spec.margin >= most - least:
        raise plan.document.complain(spec.place, "has a margin that any model meets. Write 2% as 0.02.")
    if spec.test in ("at_least", "at_most") and not least < spec.value < most:
        raise refuse("value", f"must lie between {least:g} and {most:g} for `{spec.metric}`.")
    if spec.bounds and (spec.bounds[0] > most or spec.bounds[1] < least):
        raise refuse("bounds", f"cannot be met: `{spec.metric}` lies between {least:g} and {most:g}.")
    if spec.bounds and spec.bounds[0] <= least and spec.bounds[1] >= most:
        raise refuse("bounds", f"cannot fail: `{spec.metric}` lies between {least:g} and {most:g}.")
    thresholds = spec.at_thresholds or (plan.operating_threshold or math.nan,)
    if kind.needs_threshold and math.isnan(thresholds[0]):
        raise refuse("metric", "needs a threshold. Set `performance.operating_threshold`.")
    settings = spec.bins, spec.rate, spec.specificity, spec.average is not None
    under: dict[str, Any] = {"method": plan.method, "clip": plan.clip_scores, "max_error": plan.max_error}
    floor = plan.se_floor, plan.adaptive_floor, plan.clusters_are == "sites"
    if issubclass(kind, MeanOfGrades):  # a mean over endpoints is taken case by case, before the metric
        metric = kind(method=plan.method, by_patient=plan.clusters_are != "sites")
        return tuple(Hypothesis(metric, spec, vs, *floor) for vs in spec.vs or (None,))
    return tuple(
        Hypothesis(
            kind(threshold if kind.needs_threshold else math.nan, *settings, **under), spec, vs, *floor
        )
        for threshold in thresholds
        for vs in spec.vs or (None,)
    )


class MetricCriterion(Criterion):
    """One of the plan's criteria: a metric, for each threshold, comparator and endpoint."""

    def __init__(self, spec: MetricSpec, plan: Plan, check: str | None = None) -> None:
        self._hypotheses = hypotheses_of(spec, plan)
        self.check = check or METRICS[spec.metric].check

    def measure(self, trial: Trial, level: float) -> Assessment:
        """Each hypothesis on the whole of each endpoint."""
        parts = self._hypotheses[0].trials_in(trial)
        distinct = [each for each in self._hypotheses if not each.repeats(trial)]
        found = [each.measure(part, part.cohort.whole, level) for part in parts for each in distinct]
        return Assessment(
            (*found, *(m for each in self._hypotheses for m in each.by_people(parts[0], level)))
        )
