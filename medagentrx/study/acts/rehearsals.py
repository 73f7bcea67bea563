"""What an agent can learn for free, on its own rows: the model in service's scores, and the plan's tests."""

import csv
import io
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from medagentrx.criteria import rehearsal
from medagentrx.criteria.gain import gain_of
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.criteria.shift import shifts
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.display import Displayed, html_table
from medagentrx.errors import InputError
from medagentrx.explanation.comparisons import MODELS, Comparison
from medagentrx.explanation.figures import listed
from medagentrx.graders import grader_kinds
from medagentrx.models import Model
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.outcomes.task import rows_of
from medagentrx.outcomes.texts import TextTask
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import Plan
from medagentrx.plan.model_meta import MetaSource, read_model_meta
from medagentrx.protocol import baselines, budget, rows, stages
from medagentrx.protocol.evidence import roles
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.protocol.evidence.pieces import Evidence, pack_labels
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Floats
from medagentrx.store.grading import as_outputs, grades_of_texts
from medagentrx.study.acts.base import ASKERS, Act, Route, part
from medagentrx.study.agent_folder import parquet
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.own_rows import OwnRows
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.reader import Source, read_table
from medagentrx.tables.values import weights_of

if TYPE_CHECKING:
    import pandas as pd

_FEWEST, _THIN = 10, 100
"""Rows of the smallest class: too few to say anything, and too few to say it well."""
REHEARSAL_COLUMNS = (
    "here",
    "check",
    "test",
    "values",
    "estimate",
    "worst case",
    "limit",
    "must be",
    "chance",
)


@dataclass(frozen=True)
class BaselineScores(Displayed):
    """What the model in service gives for the caller's own rows, in their order."""

    columns: Mapping[str, tuple[Any, ...]] = field(repr=False)
    """`row_id`, and `y_score` or one such column for each endpoint. Text comes as `y_pred`."""
    release: int
    """The number of the release in service. The first model is 0."""
    rows_left: int
    """How many more rows the plan lets the guard score, for all agents together."""
    notes: tuple[str, ...] = ()

    def to_arrow(self) -> pa.Table:
        """The columns as an Arrow table."""
        return pa.table({name: list(values) for name, values in self.columns.items()})

    def to_pandas(self) -> "pd.DataFrame":
        """The columns as a data frame."""
        frame: pd.DataFrame = self.to_arrow().to_pandas()
        return frame

    def to_csv(self) -> str:
        """The columns as CSV text, with every digit."""
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
            [self.columns, *zip(*self.columns.values(), strict=True)]
        )
        return text.getvalue()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save them as Parquet, if the file's name ends so, and otherwise as CSV."""
        as_parquet = Path(path).suffix == ".parquet"
        try:
            Path(path).write_bytes(parquet(self.to_arrow()) if as_parquet else self.to_csv().encode())
        except OSError as error:
            raise InputError(f"Cannot write {path} ({error.strerror}). Choose another file.") from None


def require_writable(out: Path, rows: Path) -> None:
    """Before any row is paid for. An earlier baseline may be written over, and no other file."""
    if out.suffix not in (".csv", ".parquet") or not os.access(out.parent, os.W_OK):
        raise InputError(f"Cannot write {out}. Name a .csv or .parquet file, in a folder that exists.")
    if out.exists() and (out.resolve() == rows.resolve() or not _holds_only_results(out)):
        raise InputError(f"{out} exists, and holds more than a model's scores. Choose another file.")


def _holds_only_results(path: Path) -> bool:
    try:
        return all(
            name.startswith(("row_id", "y_score", "y_pred")) for name in read_table(path, "file").columns
        )
    except InputError:
        return False


@dataclass(frozen=True, kw_only=True)
class BaselineRequest(Act[BaselineScores]):
    """Score your own rows with the model in service. It costs no look, and the plan limits the rows."""

    route = Route("baseline", "POST", "baselines", BaselineScores, ASKERS)

    rows: Source = field(
        metadata=part("table", "Your own rows: row_id and the model's inputs.", required=True)
    )

    def run(self, study: Handler, caller: Caller) -> BaselineScores:
        """The ledger records how many rows were scored, and keeps none of them."""
        own = OwnRows(study, caller, self.rows)
        found = {"row_id": own.ids, **own.columns_of(own.comparators("previous")["previous"])}
        with study.ledger.peek() as state:
            left = baselines.rows_left(state, own.plan)
        columns = {name: tuple(values.to_pylist()) for name, values in found.items()}
        return BaselineScores(columns, own.releases["previous"], left, tuple(own.notes))


@dataclass(frozen=True)
class RehearsedTest:
    """One test of the plan on the caller's own rows, in words."""

    state: str
    """`pass`, `fail` or `untested` on these rows, which may be far fewer than the formal check's."""
    check: str
    name: str
    values: str
    """The candidate's and its comparator's."""
    estimate: str
    worst_case: str
    limit: str
    must_be: str
    chance: float | None
    """That it does not fail in the formal check. None for a subgroup of which there are too few rows."""


@dataclass(frozen=True, kw_only=True)
class Rehearsal(Displayed):
    """The plan's tests on the caller's own rows. It is only advice, and rests on no test label."""

    chance: float
    """That every test here passes in the formal check, if its patients are like these rows."""
    summary: str
    tests: tuple[RehearsedTest, ...] = field(repr=False)
    notes: tuple[str, ...]
    """What the chance leaves out, and what would hold a passed check for a person."""
    rows: int
    check_rows: int
    """About how many the formal check reads."""
    level: float
    """The one-sided level of its tests, as far as the caller's own looks tell."""
    criteria: tuple[Measurement, ...] = field(repr=False)
    """The figures behind `tests`."""
    findings: tuple[Finding, ...] = field(repr=False)

    def lines(self) -> list[tuple[str, ...]]:
        """A row for each test, with the cells that `REHEARSAL_COLUMNS` names."""
        return [(*[*vars(each).values()][:-1], _percent(each.chance)) for each in self.tests]

    def _repr_html_(self) -> str:
        return super()._repr_html_() + html_table(self.lines(), REHEARSAL_COLUMNS)


@dataclass(frozen=True, kw_only=True)
class RehearsalRequest(Act[Rehearsal]):
    """Run the plan's tests on your own rows, and give the chance of passing the formal check. It is free."""

    route = Route("rehearse", "POST", "rehearsals", Rehearsal, ASKERS)

    rows: Source = field(
        metadata=part(
            "table",
            "Your own rows, on which the candidate was not trained: row_id, outcomes, inputs and subgroups.",
            required=True,
        )
    )
    model: Any = field(default=None, metadata=part("model", "The candidate, which the guard runs on them."))
    known_answers: Source | None = field(default=None, metadata=part("table", "As for a look."))
    candidate: Source | None = field(
        default=None, metadata=part("table", "Its scores on those rows, in place of `model`.")
    )
    model_meta: MetaSource | None = field(
        default=None, metadata=part("metadata", "Only for a candidate that is a `recalibration`.")
    )
    previous: Source | None = field(
        default=None,
        metadata=part("table", "The model in service on them, if the guard does not score them."),
    )
    anchor: Source | None = field(
        default=None, metadata=part("table", "With `previous`: the first model on them, once it differs.")
    )

    def run(self, study: Handler, caller: Caller) -> Rehearsal:
        """Nothing here is kept, but for the count of rows that a model in service has scored."""
        if why := baselines.why_no_rehearsal(study.plan):
            raise InputError(why)
        meta = None if self.model_meta is None else read_model_meta(self.model_meta)
        risk_map = meta.recalibration if meta else None
        if sum(each is not None for each in (self.model, self.candidate, risk_map)) != 1:
            raise InputError(
                "Give one candidate: `model`, a table of its scores on your rows as `candidate`, or metadata "
                "with a `recalibration`."
            )
        model = None if self.model is None else Model.of(self.model, self.known_answers)
        own, suite = OwnRows(study, caller, self.rows, with_model=bool(model)), study.rules.check
        evidence = Evidence(study.ledger.stored)
        labelled = _labelled(own, suite, evidence)  # first, so that a fault in the table costs no run

        if model and own.why_not and own.plan.endpoint:
            raise InputError(
                "The plan does not let the guard call the endpoint for your rows. Run your model yourself, "
                "and pass its outputs as `candidate`, with those of the model in service as `previous`."
            )
        given = {role: table for role in ("previous", "anchor") if (table := getattr(self, role)) is not None}
        if own.why_not and "previous" not in given:
            raise InputError(f"{own.why_not} Then pass those scores as `previous`.")
        scores = {} if "previous" in given else own.comparators(*own.releases)
        scores |= {role: _results_in(table, role, own) for role, table in given.items()}
        if risk_map is not None:
            scores["candidate"] = RiskMap.of(risk_map, own.task)(scores["previous"])
        elif model:
            scores["candidate"] = own.candidate(model)
        else:
            scores["candidate"] = _results_in(self.candidate, "candidate", own)

        notes, known = (
            list(own.notes),
            {own.releases[r]: each for r, each in scores.items() if r in own.releases},
        )
        for role, release in own.releases.items():
            scores[role] = known.get(release, scores["previous"])
            if release not in known:
                notes.append(
                    f"The check also compares with {MODELS[role]}, of which there are no scores here."
                )
        refs = {
            r: ScoresRef(evidence.add_column(rows_of(_graded(own, s), own.order))) for r, s in scores.items()
        }
        inputs = Inputs(
            labelled, refs["previous"], refs.get("anchor"), refs["candidate"], best=refs.get("best")
        )
        trial = replace(Loader(own.plan).trial(evidence, inputs), ranks_as=own.ranks_as if risk_map else ())
        with study.ledger.peek() as state:
            size, level = _next_check(state, own.plan, caller.name)
        return _rehearsed(suite, trial, size, level, notes)


def _labelled(own: OwnRows, suite: Suite, evidence: Evidence) -> SetRef:
    """The rows with their outcomes, and with those of the criteria's columns that they have."""
    plan, task, needs = own.plan, own.task, suite.needs
    table, order = plan.schema.with_events(own.table), own.order
    y = rows_of(roles.read_outcomes(table, task), order)
    keys = {name: roles.grouping(table, name, plan) for name in needs.keys if name in table}
    features = {name: plan.schema.feature(table, name) for name in needs.features if name in table}
    by = plan.weight_by
    return SetRef(
        evidence.add(pack_labels(own.ids.take(order), y, task)),
        {name: evidence.add_column(column.take(order)) for name, column in keys.items()},
        {name: evidence.add_column(column.take(order)) for name, column in features.items()},
        weights=evidence.add_column(weights_of(table, by)[order]) if by and by in table else None,
        endpoints=task.names,
    )


def _results_in(source: Source | None, role: str, own: OwnRows) -> Floats:
    assert source is not None
    table = own.plan.schema.open(source, f"table of the {role} model's results", labels=False)
    places = np.empty_like(own.order)
    places[own.order] = Aligner(own.ids.take(own.order), "table of your own rows").rows_in(table)
    if isinstance(own.task, TextTask):
        return np.array(own.task.read_outputs(table).take(places).to_pylist(), object)
    return rows_of(own.task.read_scores(table), places)


def _graded(own: OwnRows, results: Floats) -> Floats:
    if not isinstance(task := own.task, TextTask):
        return results
    return grades_of_texts(own.table, as_outputs(results), grader_kinds()[task.grader](task))


def _next_check(state: LedgerState, plan: Plan, caller: str | None) -> tuple[int | None, float]:
    """Its rows, roughly, and its level. The true level follows what others were told, and so the labels."""
    parts = rows.for_new_check(state, plan) or (plan.checked_set.sha256,)
    size = sum(pins.version.used for each in parts if (pins := state.pins.get(each)) and pins.version)
    family = set().union(*(state.account(each).sets for each in parts))
    bits = sum(each.bits for each in state.agents.heard.get(caller, ()) if family.intersection(each.parts))
    level = max(budget.adjusted(plan.look_level, bits), budget.LEAST_LEVEL)
    return _roughly(size) if size else None, level


def _roughly(size: float) -> int:
    return int(float(f"{size:.2g}"))


def _percent(chance: float | None) -> str:
    if chance is None:
        return "unknown"
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _rehearsed(suite: Suite, trial: Trial, size: int | None, level: float, notes: list[str]) -> Rehearsal:
    plan, cohort = suite.plan, trial.cohort
    smallest = min(min(each.whole.class_sizes) for each in cohort.endpoints)
    what = "rows" if cohort.event_count is None else "rows of the rarest outcome"
    if smallest < _FEWEST:
        raise InputError(
            f"Your table has {smallest} {what}. A rehearsal needs {_FEWEST}, and is good from {_THIN}."
        )
    if smallest < _THIN:
        notes.append(f"With only {smallest} {what}, this says little. Bring {_THIN} or more.")
    if plan.accrual:
        final = plan.accrual.max_events * len(cohort) / stages.information(cohort)
        size = max(size or 0, _roughly(final))
        notes.append(
            "The check may go on in stages, as patients arrive. The chance is that at its full size."
        )
    elif size is None:
        notes.append("The guard has not yet read the check's rows, so they are taken to be as many as yours.")
    size = size or len(cohort)
    measured = rehearsal.as_a_check(suite, trial, level)
    if not measured.measurements:
        raise InputError("Every criterion needs refits, training data or columns that your rows lack.")
    chances = rehearsal.chances(suite, trial, level, size, np.random.default_rng(0))

    def worded(each: Measurement) -> RehearsedTest:
        row, chance = Comparison.of(each, cohort.task), chances.of(each)
        estimate, bound, limit = row.figures
        about = row.state, each.check, row.name, row.own_values
        return RehearsedTest(*about, estimate, bound, limit, row.rule, chance and round(chance, 2))

    tests = tuple(map(worded, measured.measurements))
    together = round(chances.together, 2)
    least, weakest = min(((e.chance, e.name) for e in tests if e.chance is not None), default=(1.0, ""))
    if thin := [*dict.fromkeys(e.subgroup or "" for e in measured.measurements if chances.of(e) is None)]:
        notes.append(
            f"The chance leaves out {listed(thin)}, which have under {rehearsal.THIN_LEVEL} {what} here. "
            "They show no plain harm, but the formal check will look again."
        )
    summary = (
        f"The chance of passing the formal check, on about {size:,} rows, is {_percent(together)}. "
        + f"The weakest test is that of {weakest}, at {_percent(least)}. " * (least < 0.95)
        + "That holds only if the check's patients are like yours, and the candidate was neither trained nor "
        "tuned on these rows."
    )
    return Rehearsal(
        chance=together,
        summary=summary,
        tests=tests,
        notes=(*notes, *_left_out(suite, trial, measured), *_holds(plan, trial)),
        rows=len(cohort),
        check_rows=size,
        level=level,
        criteria=measured.measurements,
        findings=measured.findings,
    )


def _left_out(suite: Suite, trial: Trial, measured: Measured) -> Iterator[str]:
    plan, held = suite.plan, trial.cohort.rows
    pairs = zip(suite.criteria, measured.assessments, strict=True)
    for criterion in (each for each, found in pairs if found is None):
        needs = criterion.needs
        lacking = [
            name for name in (*needs.keys, *needs.features) if name not in {*held.keys, *held.features}
        ]
        why = (
            f"your rows lack {', '.join(lacking)}"
            if lacking
            else "it needs refits, training data or a cohort"
        )
        yield f"{criterion.check} was not rehearsed, since {why}. It can only lower the chance."
    if plan.cluster_by and plan.cluster_by not in held.keys:
        yield f"Your rows lack `{plan.cluster_by}`, so they count as independent. That flatters the chance."


def _holds(plan: Plan, trial: Trial) -> Iterator[str]:
    with np.errstate(all="ignore"):
        gain, moved = gain_of(trial) if plan.max_gain else None, any(True for _ in shifts(plan, trial))
    if (gain or 0) > (plan.max_gain or math.inf):
        yield (
            f"It gains {gain:.3f} over the model in service, and a check that gains over {plan.max_gain:g} "
            "waits for a person. Was it trained on these rows, or does it read something recorded too late?"
        )
    if moved:
        yield "It moves the mean risk or the alerts so far that a passed check would wait for a person."
