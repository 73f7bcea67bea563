"""What a forecast starts from. Nothing here writes, and the release set gives only its size."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ledger_store.reader import reading
from medagentrx.accounting.admission import set_refusals
from medagentrx.accounting.state import LedgerState
from medagentrx.criteria.protocol import Criterion, Needs
from medagentrx.criteria.suite import Rules, Suite
from medagentrx.custody import names
from medagentrx.custody.sets import LockedSets, Sources
from medagentrx.data.candidates import Candidates, Wishes, bands_of
from medagentrx.data.task import Task
from medagentrx.data.trial import Trial
from medagentrx.errors import InputError
from medagentrx.inputs.loader import Loader
from medagentrx.inputs.roles import fingerprint
from medagentrx.plan.model import MetricSpec, Plan, SetName
from medagentrx.power.luck import without_luck
from medagentrx.tables.columns import levels_of

USUAL_CORRELATION = 0.9


def forecastable(rules: Rules) -> Suite:
    """The criteria of a formal check that need no more than scores for the set that it reads."""

    def scores_suffice(criterion: Criterion) -> bool:
        needs = criterion.needs
        return not (needs.manifest or needs.controls or needs.secondary_holdout or needs.all_features)

    plan = replace(rules.plan, forbid_overlap_on=(), training_inclusion=None)
    return Suite(plan, tuple(filter(scores_suffice, rules.check.criteria)), ())


def locked_trial(
    rules: Rules,
    suite: Suite,
    sources: Sources,
    ledger: Path,
    state: LedgerState,
    name: SetName = "locked set",
) -> Trial:
    """The set and its comparators, with the previous model standing in for a candidate."""

    def stored(digest: str) -> bytes:
        with reading(ledger) as reader:
            return reader.evidence(digest)

    sets = LockedSets(rules, sources, stored)
    held = sets.loaded(state, name, sets.with_inputs(state, suite.needs, False))
    if why := tuple(set_refusals(state, held.ref, rules.plan.sets[name], name)):
        raise InputError(" ".join(map(str, why)))
    inputs = sets.baseline(state, held)
    trial = Loader(rules.plan).trial(sets.evidence, replace(inputs, candidate=inputs.previous))
    for endpoint in trial.cohort.endpoints:
        if min(sizes := endpoint.whole.class_sizes) < 2:
            what = " and two ".join(("events", "non-events") if len(sizes) == 2 else ("rows",))
            what += f" for {endpoint.name}" if endpoint.name else ""
            raise InputError(f"A forecast needs at least two {what} in the locked set. Lock a larger one.")
    return replace(trial, best=trial.best or trial.previous)


def candidates_for(
    suite: Suite, locked: Trial, correlation: float, gain: float | None, rng: np.random.Generator
) -> Candidates:
    """Imagined candidates, which keep the previous model's standing in each subgroup that `suite` tests."""
    columns = Needs.of_all(criterion.needs for criterion in suite.criteria).keys
    groupings = [levels_of(locked.cohort.rows.keys[name])[0] for name in columns]
    cohort = locked.cohort
    if cohort.weights is not None:  # strata that were sampled at different rates may score differently
        groupings.append(bands_of(cohort.weights))
    return cohort.task.candidates(cohort, locked.candidate.values, Wishes(groupings, correlation, gain, rng))


def population_for(suite: Suite, locked: Trial) -> Trial:
    """What new sets are drawn from."""
    bounded = any(isinstance(spec, MetricSpec) and spec.metric == "ece" for spec in suite.plan.criteria)
    return without_luck(locked) if bounded else locked


def release_rows(plan: Plan, task: Task, sources: Sources, ledger: Path, state: LedgerState) -> int:
    """The size of the release set that the plan pins, which a file beside it may no longer be."""
    pinned, source = plan.checked_set.sha256, sources.release_set
    if source is None and pinned in state.pins:
        with reading(ledger) as reader:
            return reader.evidence(pinned).count(b"\n")
    if source is None and not (source := sources.folder / names.RELEASE).exists():
        raise InputError(
            "The forecast needs the release set's size. Give it as `rows`, or its table as `release_set`."
        )
    table = plan.schema.open(source, "release set")
    if task.outcome_columns[0] in table and fingerprint(table, task, [pinned]) != pinned:
        raise table.complain(
            "is not the one that the plan pins (DATA-001). Give that as `release_set`, or its size as `rows`."
        )
    return table.rows
