"""Whether the outcomes that have arrived so far are a fair sample of all.

`known` marks the rows that have an outcome, and `scores` are those of the model in service for every row.
Sampling weights do not enter the tests on scores: they say who was drawn, and not who of those was verified.
A row with no reference has no grade, so a graded task's blanks are tested only against the strata.
"""

from types import MappingProxyType

import numpy as np
from scipy.special import betainc, ndtr

from medagentrx.criteria.review import FEWEST_QUOTED, correlation, ranks_of, some_of, worth
from medagentrx.outcomes.cohort import MAX_LEVELS
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import FollowUp, Task, columns_of, rows_of
from medagentrx.stats.arrays import Bools, Floats, Ints, dot
from medagentrx.stats.estimate import cluster_sums
from medagentrx.tables.columns import Columns, levels_of

_LEVEL = 0.001
_LEVEL_OF_A_SHAPE = 0.004
"""The three shapes together stop about 1% of batches whose blanks are random."""
_SHARP = 0.2
_NEARLY_ALL = 0.9
_HOW_TO_SAMPLE = (
    "If not every outcome can be had, draw a weighted random sample: draw patients at random within bands "
    "of score, verify all who are drawn, give each one over its chance of being drawn as a weight "
    "(`--weight-by`), and hand in only those."
)


def verified_by_score(
    task: Task, y: Floats, known: Bools, scores: Floats, *, clusters: Ints | None = None
) -> str | None:
    """A message if outcomes were verified mostly in flagged patients.

    Blanks that are random, or that wait behind the events, score no lower than the known non-events do.
    """
    if known.all() or not known.any() or isinstance(task, GradedTask):
        return None
    blank, columns = some_of(np.flatnonzero(~known)), columns_of(scores)
    groups = [some_of(each) for each in _non_events(task, y, known, scores)]

    def outscores_the_blanks(own: Floats, group: Ints) -> bool:
        rows, inside = np.concatenate([group, blank]), np.repeat([1.0, 0.0], [len(group), len(blank)])
        ranks = ranks_of(own[rows])
        z = correlation(inside, ranks, None if clusters is None else clusters[rows])[1]
        # The difference of mean ranks is the AUROC between the two, less a half.
        return bool(
            ndtr(-z) < _LEVEL / len(columns) and ranks[inside == 1].mean() - ranks[inside == 0].mean() > 0.05
        )

    for place, own in enumerate(columns):
        if all(outscores_the_blanks(own, group) for group in groups):
            return (
                "Outcomes seem to have been verified mostly in flagged patients: even those that turned out "
                "well score higher than the blank rows. A check on them would be biased. "
                f"{_by_band(task, place, own, known)} {_HOW_TO_SAMPLE}"
            )
    return None


def missing_by_score(
    task: Task,
    y: Floats,
    known: Bools,
    scores: Floats,
    *,
    strata: Columns = MappingProxyType({}),
    clusters: Ints | None = None,
) -> str | None:
    """A message if who has an outcome depends on the score in any way, or sharply on a stratum."""
    if known.all() or not known.any():
        return None
    # Each kind is sampled by itself, so that a few blanks among many rows are all kept.
    rows = np.concatenate([some_of(np.flatnonzero(each)) for each in (known, ~known)])
    has, columns, patients = (
        known[rows] * 1.0,
        [] if isinstance(task, GradedTask) else columns_of(scores),
        None if clusters is None else clusters[rows],
    )

    def chance(values: Floats) -> float:
        return float(2 * ndtr(-abs(correlation(has, values, patients)[1])))

    fix = f"A check on those alone would be biased, so fill in the blanks. {_HOW_TO_SAMPLE}"
    for place, own in enumerate(columns):
        # A trend, a U, and a difference among the highest scores, where rare events are.
        ranks = ranks_of(own[rows])
        if min(map(chance, (ranks, np.abs(ranks - 0.5), ranks**4))) < _LEVEL_OF_A_SHAPE / len(columns):
            return f"Who has an outcome depends on the score. {_by_band(task, place, own, known)} {fix}"
        # Scores tell events-first from chance only weakly, so a lean will do if the outcomes agree with it.
        lean = correlation(has, ranks, patients)[1]
        if abs(lean) > 1 and _blanks_explain(task, place, y, known, own, clusters, np.sign(lean)):
            return (
                "It seems that who has an outcome depends on the score, and on the outcome: the known rows "
                f"have {'more' if lean > 0 else 'fewer'} events than predicted, and the blanks could account "
                f"for all of that. {_by_band(task, place, own, known)} {fix}"
            )
    for name, column in strata.items():
        codes, levels = levels_of(column)
        if not 1 < len(levels) <= MAX_LEVELS:
            continue
        sizes, filled = np.bincount(codes), np.bincount(codes, known)
        inside, outside = filled / sizes, (known.sum() - filled) / (len(known) - sizes)
        for level in np.flatnonzero((np.abs(inside - outside) >= _SHARP) & (sizes >= FEWEST_QUOTED)):
            bar, own = _LEVEL / len(strata) / len(levels), codes == level
            # The normal tail is too thin for a small level with a few blanks, so the binomial must agree.
            units = worth(own * 1.0, clusters)
            share, usual = inside[level], known.mean()
            share, usual = (share, usual) if share > usual else (1 - share, 1 - usual)
            if max(chance(own[rows] * 1.0), betainc(share * units, (1 - share) * units + 1, usual)) < bar:
                return (
                    f"Who has an outcome depends on `{name}`: it is known for {inside[level]:.0%} of the "
                    f"rows with {levels[level]!r:.30}, and for {outside[level]:.0%} of the others. "
                ) + (f"{_by_band(task, 0, columns[0], known)} {fix}" if columns else "Fill in the blanks.")
    return None


def follow_up_gap(
    task: Task,
    before: Floats,
    after: Floats,
    reference: Floats,
    *,
    clusters: Ints | None = None,
    weights: tuple[Floats | None, Floats | None] = (None, None),
) -> str | None:
    """A message if longer follow-up has come for those with an event, and not for the others.

    A row is open if it was censored before the last horizon. `clusters` are those of `before` and `after`,
    and `weights` are theirs and then the reference's.
    """
    old, new, usual = (_follow_up(task, each) for each in (before, after, reference))
    if old is None or new is None or usual is None:
        return None
    was_open = old.censored & (old.time < old.horizon)
    longer = was_open & ((new.time > old.time) | ~new.censored) & ~np.isnan(new.time)
    if not 0 < longer.sum() < was_open.sum():
        return None
    survivors, ended = longer & new.censored, longer & ~new.censored & (new.time <= new.horizon)
    expected = ""
    if survivors.any():
        if longer.sum() >= _NEARLY_ALL * was_open.sum() or not ended.any():
            return None
        w, theirs = (
            np.ones(len(y)) if w is None else w for y, w in zip((before, reference), weights, strict=True)
        )
        stretches = old.time[longer], np.clip(new.time[longer], old.time[longer], new.horizon)
        ratio, chance = _excess(stretches, w[longer], usual, theirs, w * ended, clusters)
        # A few events can never be past doubt, yet many small updates would add up.
        if chance > (0.05 if ratio > 5 else 0.005):
            return None
        expected = f" The study's own hazard would give about {ended.sum() / ratio:,.1f} events among those."
    return (
        f"The longer follow-up seems to have arrived events-first, which would overstate risk. Of "
        f"{was_open.sum():,} rows that were censored before the last horizon, "
        f"{np.sum(longer & ~survivors):,} now have an event, and only {survivors.sum():,} others were "
        f"followed further.{expected} It waits until the last contact of the rest is reported too. If they "
        "are truly lost, say `--complete`."
    )


def still_followed(task: Task, before: Floats, after: Floats) -> str | None:
    """A message if many rows were followed further just now, and have yet to reach the last horizon."""
    old, new = _follow_up(task, before), _follow_up(task, after)
    if old is None or new is None:
        return None
    young = new.censored & (new.time < new.horizon) & (new.time > old.time)
    if young.mean() <= 1 - _NEARLY_ALL:
        return None
    return f"{young.sum():,} of its {len(young):,} rows are still being followed to the last horizon"


def _non_events(task: Task, y: Floats, known: Bools, scores: Floats) -> list[Ints]:
    """Groups of known rows that would be the last to arrive if events came first."""
    rows = np.flatnonzero(known)
    y = rows_of(y, rows)
    if not (endpoints := task.endpoints(y)):
        events = task.events(y)
        # A number counts as a non-event if it is no higher than is predicted for the usual blank row.
        return [rows[y <= np.median(scores[~known]) if events is None else ~events]]
    if not task.separate_risks:  # any of the classes may be the one in which nothing happens
        return [rows[each.y == 1] for each in endpoints]
    quiet = ~np.any([each.y for each in endpoints], axis=0)
    followed = endpoints[-1].follow_up
    return [rows[quiet if followed is None else quiet & (followed.time >= followed.horizon)]]


def _blanks_explain(
    task: Task, place: int, y: Floats, known: Bools, risks: Floats, clusters: Ints | None, sign: float
) -> bool:
    """Whether the blanks could explain a plain excess of known events or, for a `sign` of -1, a lack."""
    y, seen = rows_of(y, known), known.copy()
    if endpoints := task.endpoints(y):
        y = endpoints[place].y
        if endpoints[place].follow_up:
            return False
        seen[known] = True if endpoints[place].known is None else endpoints[place].known
    elif task.events(y) is None:
        return False
    errors = float(sign < 0) - risks
    errors[known] = y - risks[known]
    own = errors * seen
    pulls = own if clusters is None else cluster_sums(own, clusters)
    se = np.sqrt(max(dot(pulls, pulls), dot(risks * seen, 1 - risks)))
    return bool(sign * own.sum() > 3 * se and sign * (own.sum() + errors[~known].sum()) < 2 * se)


def _by_band(task: Task, place: int, scores: Floats, known: Bools) -> str:
    bands = np.minimum(ranks_of(scores) * 5, 4).astype(np.intp)
    sizes = np.bincount(bands)
    shares = ", ".join(f"{each:.0%}" for each in np.bincount(bands, known)[sizes > 0] / sizes[sizes > 0])
    which = f" ({task.title(task.names[place])})" if len(task.names) > 1 else ""
    return (
        f"It is known in {known.sum():,} of {len(known):,} rows. From the lowest band of score{which} to the "
        f"highest, the share is {shares}."
    )


def _follow_up(task: Task, y: Floats) -> FollowUp | None:
    endpoints = task.endpoints(y)
    return endpoints[-1].follow_up if endpoints else None


def _excess(
    stretches: tuple[Floats, Floats],
    weights: Floats,
    usual: FollowUp,
    theirs: Floats,
    events: Floats,
    clusters: Ints | None,
) -> tuple[float, float]:
    """Observed over expected events in the stretches, and the chance of so many if the ratio is 1.1.

    The expected count is the reference's Nelson-Aalen hazard, summed over the stretches. It rests on a count
    too, so the two are compared as Poisson counts, by the binomial that their sum leaves.
    """

    def reaching(times: Floats, w: Floats, at: Floats) -> Floats:
        order = np.argsort(times)
        return np.asarray(np.append(np.cumsum(w[order][::-1])[::-1], 0)[np.searchsorted(times[order], at)])

    timed = ~np.isnan(usual.time)
    ended = ~usual.censored & (usual.time <= usual.horizon) & (theirs > 0)
    # One more event, amid the stretches, keeps a reference with none there from expecting none.
    at, counts = np.append(usual.time[ended], np.median(stretches)), np.append(theirs[ended], theirs.mean())
    order = np.argsort(at)
    at, counts = at[order], counts[order]
    exposed = reaching(stretches[1], weights, at) - reaching(stretches[0], weights, at)
    parts = counts * exposed / np.maximum(reaching(usual.time[timed], theirs[timed], at), counts)
    ratio = events.sum() / max(parts.sum(), 1e-9 * events.sum())
    ours = worth(events, clusters)
    others = max(worth(parts, None) * ours / worth(events, None), 1)
    odds = 1.1 * ours / ratio / others
    return float(ratio), float(betainc(ours, others, odds / (1 + odds)))
