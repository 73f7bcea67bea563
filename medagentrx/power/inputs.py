"""What a forecast starts from. Nothing here writes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ledger_store.reader import reading
from medagentrx.criteria.protocol import Criterion, Needs
from medagentrx.criteria.suite import Rules, Suite
from medagentrx.errors import InputError
from medagentrx.outcomes.candidates import Assumptions, Candidates, bands_of, imagine
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import MetricSpec, SetName
from medagentrx.power.luck import without_luck
from medagentrx.power.upcoming import Upcoming
from medagentrx.protocol import rows
from medagentrx.protocol.admission import set_refusals
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.store.scores import Store
from medagentrx.tables.columns import levels_of

USUAL_CORRELATION = 0.9
THIN = 100
"""A forecast from fewer rows of a class can be off by 20 points or more."""


def forecastable(rules: Rules) -> Suite:
    """The criteria of a formal check that need no more than scores for the set that it reads."""

    def scores_suffice(criterion: Criterion) -> bool:
        needs = criterion.needs
        return not (needs.manifest or needs.controls or needs.secondary_holdout or needs.all_features)

    plan = replace(rules.plan, forbid_overlap_on=(), training_inclusion=None)
    return Suite(plan, tuple(filter(scores_suffice, rules.check.criteria)), ())


def smallest_class(cohort: Cohort) -> int:
    """Of any endpoint or, for regression, the rows."""
    return min(min(endpoint.whole.class_sizes) for endpoint in cohort.endpoints)


def basis_of(rules: Rules, suite: Suite, check: Upcoming) -> tuple[Trial, bool]:
    """The rows to simulate from, and whether they are those that the next check would read.

    Sealed rows are read only where the locked ones are too thin, and only with the previous model's scores.
    """
    plan, state, ledger = rules.plan, check.state, check.ledger

    def stored(digest: str) -> bytes:
        with reading(ledger) as reader:
            return reader.evidence(digest)

    sets = Store(rules, check.sources, stored)
    sets.ledger_path, needs = ledger, sets.with_inputs(state, suite.needs, False)

    def trial_on(parts: Sequence[str], usual: SetName, *, checking: bool) -> Trial:
        held = [sets.part(state, each, needs) for each in parts]
        for loaded, each in zip(held, parts, strict=True):
            if why := tuple(set_refusals(state, loaded.ref, each, usual)):
                raise InputError(" ".join(map(str, why)))
        inputs = sets.compared(state, held, checking)
        return Loader(plan).trial(sets.evidence, inputs.each_part(lambda p: replace(p, candidate=p.previous)))

    checked, sealed = check.parts, plan.release_test_set is not None
    trial, own = trial_on(rows.for_looks(state, plan), "locked set", checking=False), False
    if checked and (not sealed or (smallest_class(trial.cohort) < THIN and state.pins.keys() >= {*checked})):
        with suppress(InputError):  # they lack a comparator's scores, which the check itself will ask for
            other = trial_on(checked, "release set" if sealed else "locked set", checking=bool(state.batches))
            if smallest_class(other.cohort) >= (smallest_class(trial.cohort) if sealed else 2):
                trial, own = other, True
    for endpoint in trial.cohort.endpoints:
        if min(sizes := endpoint.whole.class_sizes) < 2:
            what = " and two ".join(("events", "non-events") if len(sizes) == 2 else ("rows",))
            what += f" for {endpoint.name}" if endpoint.name else ""
            raise InputError(f"A forecast needs at least two {what} in the locked set. Lock a larger one.")
    return trial, own


def candidates_for(
    suite: Suite, locked: Trial, correlation: float, gain: float | None, rng: np.random.Generator
) -> Candidates:
    """Imagined candidates, which keep the previous model's standing in each subgroup that `suite` tests."""
    columns = Needs.of_all(criterion.needs for criterion in suite.criteria).keys
    groupings = [levels_of(locked.cohort.rows.keys[name])[0] for name in columns]
    cohort = locked.cohort
    if cohort.weights is not None:  # strata that were sampled at different rates may score differently
        groupings.append(bands_of(cohort.weights))
    return imagine(cohort, locked.candidate.values, Assumptions(groupings, correlation, gain, rng))


def population_for(suite: Suite, locked: Trial) -> Trial:
    """What new sets are drawn from."""
    bounded = any(isinstance(spec, MetricSpec) and spec.metric == "ece" for spec in suite.plan.criteria)
    return without_luck(locked) if bounded else locked
