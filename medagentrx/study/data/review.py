"""Looking a table over before it is sealed. It must be coded as the rows that it will be pooled with."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria import completeness
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.review import Summary, of_columns, of_outcomes
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import columns_of
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.plan.loader import event_column
from medagentrx.protocol.changes import Outcomes
from medagentrx.protocol.evidence.loader import Loader, scores_in, scores_on
from medagentrx.protocol.evidence.pieces import unpack
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.protocol.evidence.roles import feature_names
from medagentrx.protocol.records import Doubt
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.store.scores import Store
from medagentrx.tables import doubts
from medagentrx.tables.columns import Column, Text, levels_of, only
from medagentrx.tables.files import File
from medagentrx.tables.headers import is_named_as_an_id
from medagentrx.tables.spelling import folded, one_spelling, unpunctuated
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import read_as_text
from medagentrx.tables.values import ids_of, refuse_durations, weights_of, written

_UNKNOWN = re.compile(r"^(unk|pending|await|missing|tb[cd]$|no data|not (yet|known|done|avail|recorded))")
_NO_EVENT = re.compile(r"cens|alive|living|surviv|free|^(n|no|none|not|non|f|false|neg|negative)\b")


class Review:
    """Collects what one table looks like beside the study's own rows, and what is in doubt."""

    def __init__(self, sets: Store, state: LedgerState) -> None:
        self._sets, self._state, self._plan = sets, state, sets.plan
        self.summaries: list[Summary] = []
        self.doubts: list[Doubt] = []

    @cached_property
    def _study(self) -> Table | None:
        like = self._sets.like(self._state, Needs())
        with suppress(InputError):
            return self._sets.table_of(self._state, like.labels, like.version)
        return None

    @cached_property
    def _locked(self) -> tuple[Cohort, Floats | None]:
        """Outcomes are compared with the locked set's, so that no figure of the sealed set is shown."""
        sets, pins = self._sets, self._state.pins.get(self._plan.locked_test_set.sha256)
        cohort = Loader(self._plan).cohort(sets.evidence, sets.loaded(self._state, "locked set", Needs()).ref)
        scores = pins and pins.first_previous and pins.first_previous.scores
        return cohort, scores_on(sets.evidence, cohort, scores) if scores else None

    @property
    def study_outcomes(self) -> Floats:
        """Those of the locked set."""
        return self._locked[0].y

    def respell(self, table: Table, names: Iterable[str]) -> None:
        """From now on, read those columns' levels as the study spells them. A model takes text as it is."""
        schema, study = self._plan.schema, self._study
        for name in (name for name in names if schema.declared(name) == "level" and name in table):
            if study is not None and name in study:
                ours, theirs = schema.levels(table, name), schema.levels(study, name)
                spelt = pc.if_else(
                    pc.is_in(ours, value_set=theirs), ours, one_spelling(ours, theirs, unpunctuated)
                )
                if not spelt.equals(ours):
                    table.replace(name, spelt)
                    table.respelt[name] = spelt

    def of_words(self, table: Table, event_label: str | None) -> None:
        """The plan names only the event's label, so any other word would be read as no event."""
        column, event = event_column(self._sets.task()), event_label or self._plan.schema.event_label
        if not (event and column and column in table):
            return
        found = pc.unique(folded(read_as_text(table, column, "level", strict=False).drop_null())).to_pylist()
        own = folded(pa.array([str(event)], pa.large_string()))[0].as_py()
        others = [word for word in found if word != own and re.search(r"[^\W0-9]", word)]
        # Alone, it may as well be another word for the event. A sender who names the label has looked.
        alone = len(found) == 1 and event_label is None
        if len(others) == 1 and (_UNKNOWN.search(others[0]) or (alone and not _NO_EVENT.search(others[0]))):
            why = (
                f"`{table.header(column)}` holds {others[0]!r:.40}, which would be read as no event. Write "
                f"{event!r:.40} for the event, and leave an outcome blank until it is known."
            )
            self.doubts.append(Doubt(column, why))

    def of_columns(
        self, table: Table, read: Collection[str], only_these: Collection[str] | None = None
    ) -> None:
        """The plan reads the columns in `read`. Without a model, any other may have given the scores."""
        plan, study, unclear = self._plan, self._study, list[str]()
        if study is None:
            return
        others = () if plan.model and plan.model.required else feature_names(table, plan)
        needed = {loose(name): name for name in read if name not in plan.identifiers}
        ours, theirs = dict[str, Column](), dict[str, Column]()
        for name in ({loose(name): name for name in others if not is_named_as_an_id(name)} | needed).values():
            if name not in table or (only_these is not None and loose(name) not in map(loose, only_these)):
                continue
            if plan.holds_labels(name):
                continue
            if name in plan.file_columns:
                ours |= _about_files(table, name)
                theirs |= _about_files(study, name)
                continue
            if name in needed.values():
                refuse_durations(table, name)
                unclear += doubts.of_zones(table, name, study)
            with suppress(InputError):  # a column that the plan reads has been read already
                values = plan.schema.levels if name in plan.strata else plan.schema.feature
                theirs[name], ours[name] = values(study, name), values(table, name)
                unclear += (
                    _of_numbers(table, name, ours[name], theirs[name]) if name in needed.values() else ()
                )
        doubts.refuse_any(table, unclear)
        codes = [name for name in ours if plan.schema.declared(name) not in ("level", "number", None)]
        (patients, weights), (usual, weighed) = self._design(table), self._design(study)
        self._add(
            of_columns(
                ours,
                theirs,
                sites=plan.sites,
                codes=codes,
                personal=[*filter(is_named_as_an_id, ours)],
                clusters=(patients, usual),
                weights=(weights, weighed),
            )
        )

    def _design(self, table: Table) -> tuple[Ints | None, Floats | None]:
        """Each row's patient and its sampling weight, where the table has those."""
        plan, patients, weights = self._plan, None, None
        with suppress(InputError):  # a table of updates need have neither
            if plan.cluster_by and plan.clusters_are == "patients":
                patients = levels_of(ids_of(table, plan.cluster_by))[0]
        with suppress(InputError):
            weights = weights_of(table, plan.weight_by) if plan.weight_by else None
        return patients, weights

    def of_outcomes(self, ref: SetRef, outcomes: Outcomes, scores: str | None) -> None:
        """Those that are about to come into use, beside the `scores` of the model in service."""
        rows, task = outcomes.used, self._sets.task()
        if not rows.any():
            return
        y, by = only(outcomes.tested, rows), self._plan.cluster_by
        keys = {name: only(column, rows) for name, column in self._keys(ref, [by]).items()}
        weights = only(unpack(self._sets.evidence(ref.weights)), rows) if ref.weights else None
        batch = Cohort(Rows(np.empty(len(y)), keys), y, task, by, weights)
        own = self._scores(scores)
        study, theirs = self._locked
        self._add(
            of_outcomes(batch, study, None if own is None else only(own, rows), theirs), of_outcomes=True
        )

    def _add(self, summaries: Sequence[Summary], *, of_outcomes: bool = False) -> None:
        self.summaries += summaries
        self.doubts += [Doubt(each.column, each.doubt, of_outcomes) for each in summaries if each.doubt]

    def _scores(self, digest: str | None) -> Floats | None:
        return scores_in(self._sets.evidence, digest, None, self._sets.task()) if digest else None

    def _keys(self, ref: SetRef, names: Iterable[str | None]) -> dict[str, Text]:
        return {
            name: unpack(self._sets.evidence(ref.keys[name])) for name in names if name and name in ref.keys
        }

    def gap(
        self, ref: SetRef, y: Floats, before: Outcomes | None, scores: str | None, *, complete: bool
    ) -> str | None:
        """Why a part's newly reported outcomes `y` must wait, or None if tests may read them.

        `complete` is a person's word that no more will come. Raises `InputError` if that would bias tests.
        """
        task, present = self._sets.task(), ~before.erased if before else None
        y, own = only(y, present), self._scores(scores)
        own, known = None if own is None else only(own, present), task.known(y)
        used = before.used[~before.erased] if before else np.zeros(len(y), dtype=np.bool_)
        keys = {name: only(column, present) for name, column in self._keys(ref, ref.keys).items()}
        clusters = Cohort(Rows(np.empty(len(y)), keys), y, task, self._plan.cluster_by).clusters
        strata = {name: keys[name] for name in self._plan.strata if name in keys}

        if not known.all() and (not used.any() or (known & ~used).any()):
            blank = f"{np.count_nonzero(~known):,} of its {len(y):,} rows have no outcome yet"
            if isinstance(task, GradedTask):  # without its reference a case has no grade to compare
                if complete:
                    raise InputError(
                        f"The period cannot be called complete: {blank}, and nothing shows that the others "
                        "stand for those. Fill them in."
                    )
                return blank
            if not complete:
                if own is not None and (
                    why := completeness.verified_by_score(task, y, known, own, clusters=clusters)
                ):
                    self.doubts += [] if before else [Doubt(task.outcome_columns[0], why)]
                return blank
            if own is None or not known.any():
                raise InputError(
                    f"The period cannot be called complete: {blank}, and "
                    + (
                        "none has one."
                        if own is not None
                        else "without the scores of the model in service nothing "
                        "shows that those who have one stand for the rest. Give those scores to `data add`."
                    )
                )
            if why := completeness.missing_by_score(task, y, known, own, strata=strata, clusters=clusters):
                raise InputError(f"The period cannot be called complete. {why}")
        if own is not None and known.all() and (why := of_blank_labels(y, own)):
            self.doubts.append(Doubt(task.outcome_columns[0], why, of_outcomes=True))
        if complete:
            return None
        if not used.any():
            if not task.is_mature(y):
                return "nobody in it has been followed to the last horizon yet"
            # Otherwise it would be charted on its few oldest rows now, and all over again next time.
            return completeness.still_followed(task, only(before.reported, present), y) if before else None
        assert before is not None
        weights = only(unpack(self._sets.evidence(ref.weights)), before.used) if ref.weights else None
        return completeness.follow_up_gap(
            task,
            only(before.tested, before.used),
            y[used],
            self.study_outcomes,
            clusters=None if clusters is None else clusters[used],
            weights=(weights, self._locked[0].weights),
        )

    def accepted(self, subject: str, accept: bool, reason: str | None) -> tuple[Doubt, ...]:
        """The doubts to record. Raises `InputError` if there are any, unless a person accepts them."""
        if self.doubts and not (accept and reason):
            listed = "".join(f"\n  - {each.message}" for each in self.doubts)
            raise InputError(
                f"{subject} is unlike the study's rows, so nothing was recorded:{listed}\nIf it is really "
                "so, say `--accept`, with a `--reason`."
            )
        return tuple(self.doubts)


def of_blank_labels(y: Floats, scores: Floats) -> str | None:
    """Where a row has several labels, any one of them may be blank."""
    if not np.isnan(y).any():
        return None
    for own, scored in zip(columns_of(y), columns_of(scores), strict=True):
        known: Bools = ~np.isnan(own)
        if 0 < known.sum() < len(own) and (why := completeness.verified_by_score(BINARY, own, known, scored)):
            return why
    return None


def _about_files(table: Table, name: str) -> dict[str, Column]:
    """What would show another scanner's export: 16 bits for 8, or grey for colour."""
    files = [File.of(cell) for cell in written(table, name).drop_null().to_pylist()]
    return {
        f"the axes of {name}": pa.array([each.axes for each in files], pa.large_string()),
        f"the range of {name}": np.array([each.high - each.low for each in files], dtype=np.float64),
    }


def _of_numbers(table: Table, name: str, ours: Column, theirs: Column) -> Iterator[str]:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        yield from doubts.of_points(table, name)
        for code in doubts.missing_codes(ours, theirs):
            yield (
                f"`{name}` holds {code:g}, far from its other values, and the study's rows never do. If it "
                "means missing, leave those cells blank, or list it under `missing_codes` in a revised plan."
            )
