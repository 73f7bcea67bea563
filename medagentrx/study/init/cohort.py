"""The custodian's table, read and split, with the current model's scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.metrics import METRICS
from medagentrx.errors import InputError
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task, columns_of, rows_of
from medagentrx.outcomes.texts import TextTask
from medagentrx.protocol.evidence.roles import outcomes_of
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.estimate import NotEstimable
from medagentrx.store.files import refuse_copies
from medagentrx.store.grading import grades_of_texts
from medagentrx.study.data import copies
from medagentrx.study.data.review import of_blank_labels
from medagentrx.study.init import notes, safeguards
from medagentrx.study.init.blanks import set_aside
from medagentrx.study.init.choices import USUAL_MAX_GAIN, Ask, Choices, Columns
from medagentrx.study.init.column_types import blank_missing_codes, require_plain_outcomes
from medagentrx.study.init.current import run_current
from medagentrx.study.init.files import pinned_files
from medagentrx.study.init.grader import fitted_grader, refuse_repeated_cases
from medagentrx.study.init.grouping import Grouping, grouping_of, unnamed_patients
from medagentrx.study.init.identifiers import require_harmless_ids
from medagentrx.study.init.naming import NUMBERED, name_columns, name_event
from medagentrx.study.init.sharing import Others
from medagentrx.study.init.split import Split, choose_split
from medagentrx.tables import meds
from medagentrx.tables.eval_logs import NO_OUTPUT
from medagentrx.tables.files import FileSpec
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import ROW_NAMES, Table, plain
from medagentrx.tables.values import ids_of, weights_of


@dataclass(frozen=True)
class Prepared:
    """`table` is in id order: a file's own order can give labels away."""

    table: pa.Table
    task: Task
    schema: Schema
    features: tuple[str, ...]
    """What the agent may have."""
    inputs: tuple[str, ...]
    """What a model is given."""
    personal: frozenset[str]
    """Those of the inputs that name a person."""
    split: Split
    margin: float
    max_gain: float | None
    max_shift: float | None
    grouping: Grouping
    criteria: Mapping[str, list[safeguards.Written]]
    """Those beside the first, under what they are for."""
    caps: Mapping[str, float]
    notes: tuple[str, ...]
    known_answers: bytes | None
    """Some of those that the current model gave."""
    files: FileSpec
    columns: Columns
    waiting: Table | None
    """The rows of patients who lack an outcome."""


def prepare(table: Table, choices: Choices, ask: Ask, hidden: Hidden) -> Prepared:
    """Read the outcomes and the scores, split the rows, and decide which other columns the agent may have."""
    columns, model = choices.columns, choices.current_model

    # 1. The outcomes, and the columns that say how rows are sampled and grouped.
    task = choices.task if choices.task.settled or model else choices.task.named_by_scores(table)
    names = name_columns(
        table, task, columns, ask, scored=model is None or bool(columns.named.get("y_score"))
    )
    is_meds = names["row_id"] == meds.ROW_ID
    if is_meds and not columns.independent_rows:  # even with one row each: a later batch may bring them back
        columns = replace(columns, cluster_by=columns.cluster_by or meds.SUBJECT)
    files, columns = pinned_files(table, task, columns, hidden)
    choices, hidden = replace(choices, columns=columns), (*hidden, *files.roots)
    table, waiting = set_aside(table, task, columns)
    event_label = name_event(table, task, columns.event_label)
    task = task if task.settled else task.named_by_outcomes(table)
    task = task.fitted_to(table) if isinstance(task, GradedTask) else task
    grader = fitted_grader(table, task, choices) if isinstance(task, TextTask) else None
    task = grader.task if grader else task
    ids, order, y, _ = outcomes_of(table, task)
    task.require_usable(table, y)
    task.require_measurable(table, y, ())
    require_plain_outcomes(table, task, columns)
    missing_codes = blank_missing_codes(table, task, columns)

    def grouped(grouping: Grouping) -> tuple[dict[str, pa.Array], Cohort, Others]:
        keys = _keys(table, task, columns, grouping, order)
        weights = np.asarray(keys[columns.weight_by]) if columns.weight_by else None
        by = grouping.cluster_by
        patients = {by: ids_of(table, by).take(order)} if by else {}
        roles = ("row_id", *task.outcome_columns, *task.given_columns, *keys, *filter(None, [columns.sites]))
        others = Others(table, task, choices, grouping, set(map(table.header, roles)), order)
        return keys, Cohort(Rows(ids, patients), rows_of(y, order), task, by, weights), others

    keys, cohort, others = grouped(grouping := grouping_of(table, task, columns))
    refuse_copies(table, files, ids_of(table, grouping.patients) if grouping.patients else None)

    # 2. The current model's scores. They also show rows that are alike, where no name gave that away.
    own = {role: table.header(role) for role, name in names.items() if name not in (NUMBERED, ROW_NAMES)}
    own |= {"row_id": meds.ROW_ID} if is_meds else {}
    also_named = {role: name for role, name in own.items() if plain(name) != role}
    so_far = Schema(columns.types, also_named, missing_codes=missing_codes)
    ran = (
        run_current(
            table, order, choices, task, others, schema=so_far, hidden=hidden, files=files, grader=grader
        )
        if model
        else None
    )
    outputs = grader.task.read_comparator(table).take(order) if grader and not ran else None
    if grader and outputs is not None:
        scores = grades_of_texts(table.take(order), outputs, grader)
    else:
        scores = ran.scores if ran else rows_of(task.read_scores(table), order)
    labels, scored = (
        ", ".join(f"`{table.header(name)}`" for name in part)
        for part in (task.outcome_columns, task.given_columns)
    )
    event = f", where {event_label!r} is the event," if event_label else ""
    scored = "are the current model's own" if model else scored
    scored = f"outputs {scored}" if grader else f"scores {scored}"
    read = f"Ids are `{names['row_id']}`, labels {labels}{event} and {scored}."
    told = [" ".join((read, *notes.on_outcomes(table, cohort.unclustered, scores)))]
    told += [ran.note] if ran else []
    if model and ran and task.times and model.format != "onnx":  # a graph has its horizons built in
        ran.require_same_unit_of_time(cohort)
    if patients := unnamed_patients(table, columns, grouping, cohort, scores, order=order, ask=ask):
        keys, cohort, others = grouped(grouping := replace(grouping, patients=patients))
        if waiting:
            raise table.complain(f"has blank outcomes, and patients in `{patients}`. Say `--cluster-by`.")
    if by := grouping.cluster_by:
        notes.refuse_twin_patients(table, by, cohort.rows.keys[by])
    if not columns.independent_rows:
        fix = "If they are rows of one patient, say `--cluster-by`, and if not, `--independent-rows`."
        patients_of = cohort.rows.keys.get(grouping.patients or "")
        copies.refuse_doubled(table, copies.Values(cohort.y, [scores], {}), patients_of, fix)
    if model is None:  # the agent gets the ids
        require_harmless_ids(table, cohort, columns)
    _require_follow_up(table, cohort, grouping, order)
    if why := of_blank_labels(cohort.y, scores):
        raise table.complain(f"cannot be locked. {why}")

    # 3. The split. It comes before any choice that reads labels, so that no sealed label shapes one.
    margin, caps = _margin(choices.margin, cohort, scores), safeguards.caps_for(cohort, scores)
    split = choose_split(cohort, scores, choices, margin, caps.get("max_error"))

    # 4. The other columns.
    locked = np.arange(len(y)) if split.sealed is None else np.flatnonzero(~split.sealed)
    told += others.sort(cohort, scores, locked, ask, grader.inputs if grader else ())
    if model and not others.inputs():
        raise table.complain("has no column that a model could be given. Name them with `--inputs`.")
    if grader and not columns.independent_rows:
        refuse_repeated_cases(table, others.inputs(), grouping.patients)
    if ran and not columns.current_inputs:
        ran.require_among(others.inputs())
    outcomes = (
        [task.read_references(table).take(order)]
        if isinstance(task, GradedTask)
        else task.outcome_arrays(cohort.y)
    )
    results = [*map(pa.array, columns_of(scores))]
    if grader:  # a blank could be taken for a gap in a log
        results = [
            pa.nulls(len(ids)) if outputs is None else pc.if_else(pc.equal(outputs, ""), NO_OUTPUT, outputs)
        ]
    out = {
        "row_id": ids,
        **dict(zip(task.outcome_columns, outcomes, strict=True)),
        **dict(zip(task.given_columns, results, strict=True)),
        **keys,
    }
    taken, inputs = set(map(plain, out)), others.inputs()
    out |= {name: values for name, values in others.stored.items() if plain(name) not in taken}
    guarded = model or columns.inputs or others.suspect
    max_gain = choices.max_gain or (USUAL_MAX_GAIN if guarded else None)
    max_shift = choices.max_shift or (safeguards.USUAL_MAX_SHIFT if choices.of_risks else None)
    told += [
        notes.on_rows(cohort, grouping, columns),
        notes.on_criteria(choices, grouping, margin),
        notes.on_subgroups(grouping, columns, safeguards.of_subgroups(margin, task)["max_drop"], task),
        *notes.on_groupings(task, safeguards.of_subgroups(margin, task)),
        *notes.on_holds(max_gain, max_shift),
    ]
    return Prepared(
        table=pa.table(out),
        task=task,
        schema=Schema(others.types, also_named, event_label, missing_codes=missing_codes),
        features=tuple(others.shared),
        inputs=inputs,
        personal=frozenset(filter(others.names_a_person, inputs)),
        split=split,
        margin=margin,
        max_gain=max_gain,
        max_shift=max_shift,
        grouping=grouping,
        criteria=_criteria(choices, grouping, cohort, scores, margin),
        caps=caps,
        notes=tuple(told),
        known_answers=ran.known.packed() if ran and ran.known else None,
        files=files,
        columns=columns,
        waiting=waiting,
    )


def _criteria(
    choices: Choices, grouping: Grouping, cohort: Cohort, scores: Floats, margin: float
) -> dict[str, list[safeguards.Written]]:
    if isinstance(cohort.task, GradedTask):
        return {"grades": safeguards.of_grades(cohort.task, choices.comparators, margin)}
    if not choices.of_risks:
        return {}
    vs, at = choices.comparators, choices.alert_at
    return {
        "calibration": safeguards.of_calibration(vs, margin),
        "brier": safeguards.of_brier(cohort, scores, vs, margin),
        "alerts": safeguards.of_alerts(cohort, vs, margin, at) if at else [],
        "patients": safeguards.of_patients(vs, margin, at) if at and grouping.patients else [],
    }


def _require_follow_up(table: Table, cohort: Cohort, grouping: Grouping, order: Ints) -> None:
    """No check could pass, so it is better to hear of it now."""
    if not cohort.task.times:
        return
    names = grouping.strata
    levels = {name: Schema().levels(table, name).take(order) for name in names}
    try:
        replace(cohort, rows=Rows(cohort.rows.ids, levels), followed_in=names).endpoints[
            -1
        ].require_follow_up()
    except NotEstimable as reason:
        raise table.complain(
            f"cannot show how a model does for all its patients: {reason}. Choose an earlier `--horizon`, or "
            "lock the cohort once that group has been followed long enough."
        ) from None


def _keys(table: Table, task: Task, columns: Columns, grouping: Grouping, order: Ints) -> dict[str, pa.Array]:
    """The weights and the ids of patients, in id order. Raises if a label is named for any other use."""
    found = {}
    secret = {table.header(name) for name in (*task.outcome_columns, *task.given_columns)}
    if by := columns.weight_by:
        if task.owns(by) or table.header(by) in (*secret, table.header("row_id")):
            raise table.complain(f"cannot be weighted by `{by}`. Name the column of weights.")
        found[by] = pa.array(weights_of(table, by)[order])
        secret.add(table.header(by))
    identifiers = dict.fromkeys(filter(None, (grouping.cluster_by, *columns.forbid_overlap_on)))
    for name in (*identifiers, *grouping.subgroups):
        if task.owns(name) or table.header(name) in secret:
            raise table.complain(
                f"cannot be grouped by `{name}`, a label, a score or a weight. Name another column."
            )
    for name in (*columns.inputs, *columns.current_inputs):
        if task.owns(name) or table.header(name) in (*secret, table.header("row_id")):
            raise table.complain(
                f"cannot give a model `{name}`, an id, a label, a score or a weight. Leave it out."
            )
    return found | {name: ids_of(table, name).take(order) for name in identifiers if plain(name) != "row_id"}


def _margin(given: float | None, cohort: Cohort, scores: Floats) -> float:
    least, most = METRICS[cohort.task.usual_metric].span
    if given is None:
        return cohort.task.usual_margin(cohort.y, scores, cohort.weights)
    if not 0 < given < most - least:
        raise InputError(f"`--margin` is {given}. Give the largest acceptable loss, such as 0.02 of AUROC.")
    return given
