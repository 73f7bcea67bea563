"""Looking a batch over before it is sealed: its columns and outcomes, beside the study's.

A doubt needs a difference that is larger than ordinary drift, and that chance cannot explain even after
such drift. `benchmarks.batch_review` measures how often clean and faulty batches are stopped.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import betainc, ndtr

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import PAST_BELIEF, columns_of
from medagentrx.stats.arrays import Bools, Floats, Ints, dot
from medagentrx.stats.auroc import Ranking
from medagentrx.stats.estimate import cluster_sums
from medagentrx.tables.columns import Column, Columns, numbers_of
from medagentrx.tables.spelling import folded

MOST_ROWS = 50_000
FEWEST_QUOTED = 10
_FEW_LEVELS = 10
_DRIFT = 3
"""The factor by which a rate, or the odds of a kind of value, may truly change."""
_MATERIAL = 0.05
_BACKWARDS = float(ndtr(-3))
_CALENDAR_NAME = re.compile(r"(?<![a-z])(year|yr|quarter|qtr|season|month|week|date|period)(?![a-z])", re.I)
_CALENDAR_VALUE = re.compile(r"(?<!\d)(19|20)\d\d((0[1-9]|1[0-2])(\d\d)?)?(?!\d)")


@dataclass(frozen=True)
class Summary:
    """One column of the batch and of the study, in words. A `doubt` stops the batch."""

    column: str
    batch: str
    study: str
    doubt: str | None = None


def of_columns(
    batch: Columns,
    study: Columns,
    *,
    sites: str | None = None,
    codes: Collection[str] = (),
    personal: Collection[str] = (),
    clusters: tuple[Ints | None, Ints | None] = (None, None),
    weights: tuple[Floats | None, Floats | None] = (None, None),
) -> list[Summary]:
    """A line for each column that both have. `clusters` and `weights` are the batch's, then the study's."""
    if not (names := [name for name in batch if name in study]):
        return []
    sides, level, found = (batch, study), PAST_BELIEF / len(names), []
    draws = [_draw(len(side[names[0]]), c, w) for side, c, w in zip(sides, clusters, weights, strict=True)]
    for name in names:
        columns = [side[name].take(rows) for side, (rows, _) in zip(sides, draws, strict=True)]
        if isinstance(columns[1], np.ndarray) and (numbers := numbers_of(columns[0])) is not None:
            columns[0] = numbers
        elif isinstance(columns[0], np.ndarray):
            columns[0] = pa.array(columns[0], from_pandas=True).cast(pa.large_string())
        ours, theirs = (_Sample(c, *draw, name in personal) for c, draw in zip(columns, draws, strict=True))
        doubts = _of_column(name, ours, theirs, level, sites=name == sites, code=name in codes)
        found.append(Summary(name, ours.words, theirs.words, next(doubts, None)))
    return found


def of_outcomes(
    batch: Cohort, study: Cohort, batch_scores: Floats | None, study_scores: Floats | None
) -> list[Summary]:
    """A line for each endpoint. Every row must have its outcome: those that come first are no fair sample."""
    if isinstance(task := batch.task, GradedTask):
        # Only the references: lower grades are for the monitor to find, and no reason to stop a batch.
        new, old = (_of_references(task, each.y) for each in (batch, study))
        return of_columns(new, old, clusters=(batch.clusters, study.clusters))
    found, count = [], len(batch.endpoints)
    scores = [[None] * count if each is None else columns_of(each) for each in (batch_scores, study_scores)]
    for ours, theirs, own, usual in zip(batch.endpoints, study.endpoints, *scores, strict=True):
        name = f"outcome {batch.task.title(ours.name)}" if ours.name else "outcome"
        # A flipped status turns events into censored rows, which the endpoint leaves out.
        views = (
            []
            if own is None
            else [_direction(ours, own, ever=ever) for ever in {False, ours.follow_up is not None}]
        )
        rho, z = min(views, key=lambda view: view[1], default=(0.0, 0.0))
        if ours.task.events(ours.y[:0]) is None:
            a, b = _outcomes(ours), _outcomes(theirs)
            words, doubts = (a.words, b.words), _of_numbers("The outcome", a, b, PAST_BELIEF, calendar=False)
        else:
            p, q = _Rate.of(ours), _Rate.of(theirs)
            words, doubts = (p.words, q.words), _of_rates(name, p, q, PAST_BELIEF / count, forwards=z > 2)
        doubt = next(doubts, None)
        if ndtr(z) < _BACKWARDS / count:
            there = "" if usual is None else f", and {_direction(theirs, usual)[0]:.2f} in the study"
            doubt = (
                f"{_backwards(batch, 'the model in service on these patients')} Their rank correlation with "
                f"the {name} is {rho:.2f} in the batch{there}."
            )
        found.append(Summary(name, *words, doubt))
    return found


def _of_references(task: GradedTask, y: Floats) -> Columns:
    named = list(enumerate([f" ({name})" for name in task.names] or [""]))
    return {f"{by}{where}": task.levels(by, y, place) for by in task.groupings for place, where in named}


def require_not_backwards(cohort: Cohort, scores: Floats, whose: str) -> None:
    """For any later set. One may be small, so only scores that plainly run the wrong way stop it."""
    if isinstance(cohort.task, GradedTask):  # a grade has no direction to mistake
        return
    for endpoint, own in zip(cohort.endpoints, columns_of(scores), strict=True):
        if ndtr(_direction(endpoint, own)[1]) < _BACKWARDS / len(cohort.endpoints):
            raise InputError(_backwards(cohort, whose))


def some_of(rows: Ints) -> Ints:
    """At most `MOST_ROWS` of the rows, and always the same ones. A stride could fall in step with a table."""
    if len(rows) <= MOST_ROWS:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), MOST_ROWS, replace=False))]


def ranks_of(values: Floats) -> Floats:
    """Midranks, between 0 and 1. Importing `scipy.stats` for them would take longer than a first look."""
    ranks = Ranking.of(np.asarray(values, dtype=np.float64)).ranks
    return np.asarray((ranks[0] + 0.5 if len(ranks) == 1 else np.mean(ranks, axis=0)) / len(values))


def correlation(
    a: Floats, b: Floats, clusters: Ints | None = None, weights: Floats | None = None
) -> tuple[float, float]:
    """Pearson's r, and r over its SE if the two are unrelated: sqrt(design effect / (n - 1))."""
    if not (len(a) > 1 and np.ptp(a) and np.ptp(b)):
        return 0.0, 0.0
    w = np.ones(len(a)) if weights is None else weights / weights.mean()
    a, b = a - np.average(a, weights=w), b - np.average(b, weights=w)
    products = a * b
    pulls = w * products if clusters is None else cluster_sums(w * products, clusters)
    effect = dot(pulls, pulls) / (dot(products, products) or 1)
    r = dot(w, products) / np.sqrt(dot(w * a, a) * dot(w * b, b))
    return float(r), float(r * np.sqrt((len(a) - 1) / max(effect, 1)))


def worth(weights: Floats, clusters: Ints | None) -> float:
    """How many independent rows these are worth if a patient's rows are all alike (Kish's effective size)."""
    totals = weights if clusters is None else cluster_sums(weights, clusters)
    return float(totals.sum() ** 2 / dot(totals, totals)) if totals.any() else 0.0


def _chance(share: float, units: float, expected: float) -> float:
    """Of so large a share among that many independent rows: the upper tail of the binomial."""
    return float(betainc(share * units, (1 - share) * units + 1, expected)) if share > expected else 1.0


def _draw(rows: int, clusters: Ints | None, weights: Floats | None) -> tuple[Ints, float]:
    """Rows that stand for the population, each repeated as its weight asks, and what they are worth."""
    drawn = some_of(np.arange(rows))
    w = np.ones(len(drawn)) if weights is None else weights[drawn]
    units = worth(w, None if clusters is None else clusters[drawn])
    if weights is not None and rows:
        drawn = drawn[np.searchsorted(np.cumsum(w), (np.arange(len(w)) + 0.5) * w.mean())]
    return drawn, units


def _outcomes(cohort: Cohort) -> "_Sample":
    rows, units = _draw(len(cohort), cohort.clusters, cohort.weights)
    return _Sample(cohort.y[rows], rows, units)


@dataclass(frozen=True, eq=False)
class _Sample:
    """A column at the `rows` that `_draw` gave."""

    column: Column
    rows: Ints
    units: float
    personal: bool = False

    @cached_property
    def numbers(self) -> Floats:
        """In rising order, without blanks."""
        return np.sort(np.extract(np.isfinite(self.column), self.column))

    @cached_property
    def levels(self) -> Counter[str]:
        counted = pc.value_counts(pc.drop_null(self.column))
        return Counter(dict(zip(*(counted.field(i).to_pylist() for i in (0, 1)), strict=True)))

    @cached_property
    def filled(self) -> int:
        return len(self.numbers) if isinstance(self.column, np.ndarray) else self.levels.total()

    @cached_property
    def quotable(self) -> list[str]:
        """The commonest levels, of those that enough rows share. A row that was drawn twice counts once."""
        once = _Sample(
            pc.filter(self.column, np.diff(self.rows, prepend=-1) > 0), self.rows, self.units
        ).levels
        shared = (level for level, _ in self.levels.most_common(200) if once[level] >= FEWEST_QUOTED)
        return [] if self.personal else list(shared)

    def quoted(self, among: Collection[str]) -> str:
        shown = sorted([level for level in self.quotable if level in among][:4])
        return ", ".join(f"{level!r:.30}" for level in shown) or "values that are not shown"

    @cached_property
    def words(self) -> str:
        if not self.filled:
            return "all blank"
        if self.personal or self.filled < FEWEST_QUOTED:
            said = "values not shown"
        elif isinstance(self.column, np.ndarray):
            low, median, high = map(_figure, np.quantile(self.numbers, (0.25, 0.5, 0.75)))
            said = f"median {median} (quartiles {low} to {high})"
        else:
            shown = [
                f"{each:.30} {self.levels[each] / self.filled:.0%}" for each in sorted(self.quotable[:4])
            ]
            rest = len(self.levels) - len(shown)
            said = ", ".join(shown + [f"{rest:,} not shown"] * (rest > 0))
        blank = 1 - self.filled / len(self.rows)
        return said + (f", {blank:.{0 if 0.01 <= blank <= 0.99 else 2}%} blank" if blank else "")

    def exceeds(self, count: float, study: "_Sample", usual: float, least: float, level: float) -> bool:
        """Whether `count` of the values are a share of at least `least`, and past belief beside `usual`."""
        share, units = count / self.filled, self.units * self.filled / len(self.rows)
        expected = _drifted(usual / study.filled, study.units * study.filled / len(study.rows))
        return share >= least and _chance(share, units, max(expected, least / 5)) < level


def _figure(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 999 else f"{value:.0f}"


def _drifted(share: float, units: float) -> float:
    """The most that the study's share may become. One more row of the kind allows for a small study."""
    odds = _DRIFT * (share * units + 1) / ((1 - share) * units + 1e-9)
    return odds / (1 + odds)


def _of_column(
    name: str, ours: _Sample, theirs: _Sample, level: float, *, sites: bool, code: bool
) -> Iterator[str]:
    if not (theirs.filled and len(ours.rows)):
        return
    blank, usual = (1 - each.filled / len(each.rows) for each in (ours, theirs))
    if blank >= 0.9 and _chance(blank, ours.units, max(_drifted(usual, theirs.units), 0.05)) < level:
        yield (
            f"`{name}` is blank in {blank:.0%} of the batch's rows, and in {usual:.0%} of the study's. "
            "Export it again, and check that its values have not moved to a column of another name."
        )
    if not ours.filled:
        return
    if not isinstance(theirs.column, np.ndarray):
        if not code:
            yield from _of_levels(name, ours, theirs, level, sites=sites)
    elif not isinstance(ours.column, np.ndarray):
        yield (
            f"`{name}` holds text ({ours.words}), and the study's rows numbers ({theirs.words}). Write each "
            "value as a plain number, or leave it blank."
        )
    elif not (sites or code):
        yield from _of_numbers(f"`{name}`", ours, theirs, level, calendar=True)


def _of_levels(name: str, ours: _Sample, theirs: _Sample, level: float, *, sites: bool) -> Iterator[str]:
    a, b = (pa.array(list(each.levels), pa.large_string()) for each in (ours, theirs))
    new = set(a.filter(pc.invert(pc.is_in(folded(a), value_set=folded(b)))).to_pylist())
    rows = sum(ours.levels[each] for each in new)
    retyped = rows == ours.filled and (numbers_of(a) is None) != (numbers_of(b) is None)
    dated = all(_CALENDAR_VALUE.search(each) for side in (ours, theirs) for each in list(side.levels)[:100])
    # New patients may well come from other hospitals, or from a later quarter.
    if not retyped and (sites or dated or _CALENDAR_NAME.search(name)):
        return
    recoded = rows == ours.filled > 2 and len(a) > 1 and len(b) <= _FEW_LEVELS
    # The share of the study's rows with a level of their own is the chance of a new one (Good and Turing).
    lone = sum(count for count in theirs.levels.values() if count <= len(theirs.rows) / theirs.units + 0.5)
    if retyped or recoded or (rows > 2 and ours.exceeds(rows, theirs, lone, _MATERIAL, level)):
        yield (
            f"`{name}` holds {ours.quoted(new)}, and the study's rows {theirs.quoted(theirs.levels)}. In "
            f"{rows / ours.filled:.0%} of the batch's rows the level is new. Write its levels as the study "
            "does or, if new ones are normal, give it the type `code` in a revised plan."
        )
    elif len(a) == 1 and not new:
        usual = theirs.levels[b[pc.index(folded(b), folded(a)[0]).as_py()].as_py()]
        if ours.exceeds(ours.filled, theirs, usual, 1, level):
            yield _constant(f"`{name}`", ours, theirs)


def _of_numbers(what: str, ours: _Sample, theirs: _Sample, level: float, *, calendar: bool) -> Iterator[str]:
    a, b = ours.numbers, theirs.numbers
    if not (len(a) and len(b) and b[0] < b[-1]) or (calendar and _counts_on(a, b)):
        return
    for odd, usual, least in _strays(a, b):
        if ours.exceeds(odd.sum(), theirs, usual.sum(), least, level):
            yield (
                f"{what} seems to be in another unit, or coded otherwise: {odd.sum() / len(a):.0%} of the "
                f"batch's values lie where {usual.sum() / len(b):.0%} of the study's do. The batch has "
                f"{ours.words}; the study has {theirs.words}. Convert those rows to the study's unit."
            )
    dated = _CALENDAR_NAME.search(what) or all(_CALENDAR_VALUE.fullmatch(f"{v:.10g}") for v in (b[0], b[-1]))
    constant = a[0] == a[-1] and not (calendar and dated)
    if constant and ours.exceeds(len(a), theirs, np.sum(b == a[0]), 1, level):
        yield _constant(what, ours, theirs)


def _constant(what: str, ours: _Sample, theirs: _Sample) -> str:
    return (
        f"{what} has one value throughout the batch ({ours.words}), and varies in the study "
        f"({theirs.words}). Check that the export has not filled in a default."
    )


def _counts_on(a: Floats, b: Floats) -> bool:
    """Whether sorted values `a` carry on from `b`, as days or serial numbers do."""
    (a_low, a_high), (low, median, high) = np.quantile(a, (0.1, 0.9)), np.quantile(b, (0.1, 0.5, 0.9))
    span, two = b[-1] - b[0], np.count_nonzero(np.diff(b)) == 1
    even, later = span <= 1.8 * (high - low), a[-1] > b[-1] and (a[0] > b[-1] if two else a_low >= median)
    # A change of unit would multiply the low values and the high ones alike.
    return bool(even and later and a_low <= b[-1] + 2 * span and a_low * high > 1.2 * a_high * low)


def _strays(a: Floats, b: Floats) -> Iterator[tuple[Bools, Bools, float]]:
    """Values of the batch and of the study that hint at another unit, and the least share that matters."""
    few = np.count_nonzero(np.diff(b)) < _FEW_LEVELS
    low, median, high = np.quantile(b, (0, 0.5, 1) if few else (0.005, 0.5, 0.995))
    sd, logs = np.clip(b, low, high).std(), np.log(b[b > 0])
    for sds, least in ((0.75, _MATERIAL), (4, 0.01)):
        # No unit differs by under a quarter, whereas a later year or date does.
        under, over = min(low - sds * sd, median - abs(median) / 5), max(high + sds * sd, median * 1.25)
        yield (a < under) | (a > over), (b < under) | (b > over), least
        # A skewed column in a larger unit huddles above zero, within one SD of its usual values.
        if len(logs) and not few and low >= 0 and np.mean(a <= 0) <= np.mean(b <= 0) + _MATERIAL:
            under = min(np.exp(np.quantile(logs, 0.005) - sds * logs.std()), np.exp(np.median(logs)) / 1.25)
            # A shift towards zero leaves no gap above the huddle.
            if np.sum(huddle := (a > 0) & (a < under)) > 2 * np.sum((a >= under) & (a < 2 * under)):
                yield huddle, (b > 0) & (b < under), least
    # Two units may overlap. Then the size and the spread change by one factor, which no shift does.
    sizes, usual = np.abs(a[a != 0]), np.abs(b[b != 0])
    spreads = [np.ptp(np.quantile(each, (0.1, 0.9))) for each in (a, b)]
    if not few and len(sizes) and all(spreads):
        factor, wider = np.log(np.median(sizes) / np.median(usual)), np.log(spreads[0] / spreads[1])
        if abs(factor) > np.log(1.5) and wider / factor > 0.6:
            edge = np.quantile(np.sign(factor) * usual, 0.9)
            yield np.sign(factor) * sizes > edge, np.sign(factor) * usual > edge, 0.5 * len(sizes) / len(a)


@dataclass(frozen=True)
class _Rate:
    """An endpoint's event rate. Under censoring it lies between `least` and `most`."""

    least: float
    most: float
    units: float
    words: str

    @classmethod
    def of(cls, endpoint: Cohort) -> "_Rate":
        w = np.ones(len(endpoint)) if endpoint.weights is None else endpoint.weights
        known = np.ones(len(endpoint), dtype=np.bool_) if endpoint.known is None else endpoint.known
        if not known.any():
            return cls(0, 1, 0, "no row has a known outcome")
        most = dot(w, endpoint.y) / float(w[known].sum())
        least, rows = (dot(w, endpoint.y) / w.sum(), len(w)) if endpoint.follow_up else (most, known.sum())
        words = f"{endpoint.y.sum():,.0f} events in {rows:,} rows ({least:.{0 if least >= 0.02 else 1}%}"
        words += ")" if endpoint.weights is None else " when weighted)"
        if not known.all():
            words += f", {np.sum(~known):,} {'censored earlier' if endpoint.follow_up else 'blank'}"
        return cls(least, most, worth(w * known, endpoint.clusters), words)


def _of_rates(name: str, ours: _Rate, theirs: _Rate, level: float, *, forwards: bool) -> Iterator[str]:
    if not (ours.units and theirs.units):
        return
    figures = f"the batch has {ours.words}; the study has {theirs.words}. Code the event as the study does."
    # The study's own rate is known only within some three SEs.
    slack = (3 * np.sqrt(theirs.most * (1 - theirs.most) * theirs.units) + 1) / theirs.units
    highest = min(_DRIFT * (theirs.most + slack), max(0.9, 1 - (1 - theirs.most) / _DRIFT))
    rose = _chance(ours.least, ours.units, highest) < level
    fell = _chance(1 - ours.most, ours.units, 1 - theirs.least / _DRIFT) < level
    # A drift can explain few events in a small batch, but a default in an export explains none far better.
    none = not ours.most and (fell or _chance(1, ours.units, 1 - theirs.least) < level**2)
    if none or (ours.least > 1 - 1e-9 and (rose or _chance(1, ours.units, theirs.most) < level**2)):
        yield f"The {name} has one value in every row, which chance cannot explain: {figures}"
    # The rate has crossed a half, and has come within a fifth of the complement.
    up = rose and theirs.most < 0.5 < ours.least and ours.most > 0.8 - theirs.most
    down = fell and ours.most < 0.5 < theirs.least and ours.least < 1.2 - theirs.least
    if (up or down) and not forwards:
        yield f"The labels of the {name} look flipped, with events and non-events exchanged: {figures}"


def _direction(endpoint: Cohort, scores: Floats, *, ever: bool = False) -> tuple[float, float]:
    """Spearman's correlation of the scores with the outcome, and its z. `ever` takes events at any time."""
    y, known = endpoint.y, endpoint.known
    if ever and endpoint.follow_up:
        y, known = endpoint.follow_up.events.astype(np.float64), None
    if len(rows := some_of(np.arange(len(y)) if known is None else np.flatnonzero(known))) < 2:
        return 0.0, 0.0
    clusters = None if endpoint.clusters is None else endpoint.clusters[rows]
    weights = None if endpoint.weights is None else endpoint.weights[rows]
    return correlation(ranks_of(y[rows]), ranks_of(scores[rows]), clusters, weights)


def _backwards(cohort: Cohort, whose: str) -> str:
    return (
        f"The scores of {whose} are worse than chance: they are lowest where the outcome is highest, so any "
        "candidate would pass. Check that they are not chances of "
        f"{'surviving' if cohort.task.times else 'the other class'}, and that the labels are not flipped."
    )
