"""Running models on rows that an agent brings. No patient of the study is scored or looked up here."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError, custodians_fault
from medagentrx.models import Model, ModelFailure, Runner, UnapprovedInputs
from medagentrx.models.known import inline, inputs_in
from medagentrx.models.made_up import as_made_up
from medagentrx.models.outputs import gives_text
from medagentrx.models.text_runner import TextRunner
from medagentrx.models.work import Work
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.outcomes.task import columns_of
from medagentrx.plan.model import HeldModel
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import baselines
from medagentrx.protocol.evidence.pieces import pack, unpack
from medagentrx.stats.arrays import Floats
from medagentrx.store.clock import today
from medagentrx.store.running import Patients, runner_for
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.submission import Validation
from medagentrx.tables import dates
from medagentrx.tables.alignment import sorted_ids
from medagentrx.tables.columns import Column
from medagentrx.tables.reader import Source, read_table
from medagentrx.tables.values import ids_of, written

# These runs cost no look, and a server does one thing at a time. So each must be short.
MOST_ROWS, MOST_SLOW_ROWS = 100_000, 2000
_SECONDS, _SECONDS_A_TEXT = 60, 10
_RUNS_KEPT = 8

_log = logging.getLogger("medagentrx")
_scored: WeakKeyDictionary[Handler, dict[str, Floats]] = WeakKeyDictionary()
"""A loop sends the same rows with each candidate, and the models in service need score them only once."""


@dataclass(frozen=True)
class _Comparator:
    model: Model
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class OwnRows:
    """One table of an agent's. The ledger is not held while a model runs on it."""

    def __init__(self, study: Handler, caller: Caller, source: Source, *, with_model: bool = False) -> None:
        self._study, self._caller, self._source = study, caller, source
        self.notes: list[str] = []
        self._like: dict[str, Column] = {}
        self._held: dict[int, _Comparator] = {}
        self._patients: Patients | None = None
        with study.under_its_plan(writes=False) as (sets, state), custodians_fault():
            plan = self.plan = sets.plan
            self.task, self._hidden = sets.task(), sets.hidden
            self.why_not = baselines.why_not_now(state, plan)
            roles = {"previous": state.in_service, "anchor": 0, "best": state.best}
            used = {"previous": True, "anchor": plan.uses_anchor, "best": bool(plan.against_best)}
            self.releases = {role: release for role, release in roles.items() if used[role]}
            """Those that the plan compares a candidate with."""
            self.ranks_as = tuple(
                role
                for role, release in self.releases.items()
                if state.ranking_of(release) == state.ranking_of(state.in_service)
            )
            # The locked set gives only each input's type, and the levels that are public.
            if plan.model and (with_model or not self.why_not):
                needs = sets.with_inputs(state, study.rules.look.needs, True)
                ref = sets.loaded(
                    state, "locked set", needs.without(sets.lacking(state, "locked set", needs))
                ).ref
                self._like = {name: unpack(sets.evidence(digest)) for name, digest in ref.features.items()}
                self._patients = sets.patients(state, [ref], plan.model.inputs)
            for release in () if self.why_not else {*self.releases.values()}:
                held: HeldModel | None = sets.model_of(state, release)
                if held and plan.model:
                    conditions = state.conditions_of(release)
                    outputs = conditions.outputs if conditions else plan.model.outputs
                    self._held[release] = _Comparator(sets.bytes_of(held), held.inputs, outputs)
        self.table = plan.schema.open(source, "table of your own rows", labels=False)
        most = MOST_SLOW_ROWS if plan.file_columns or gives_text(self.task) else MOST_ROWS
        if self.table.rows > most:
            raise self.table.complain(f"has {self.table.rows:,} rows. Send at most {most:,} at a time.")
        self.ids, self.order = ids_of(self.table), sorted_ids(self.table)[1]

    def comparators(self, *roles: str) -> dict[str, Floats]:
        """The scores of those of `previous`, `anchor` and `best` that the plan uses and the guard holds."""
        if self.why_not or self.releases["previous"] not in self._held:
            raise InputError(
                self.why_not or "The guard does not hold the model in service. Ask the custodian."
            )
        wanted = {role: n for role, n in self.releases.items() if role in roles and n in self._held}
        batches = {release: self._batch(self._held[release].inputs) for release in wanted.values()}
        keys = {release: _key_of(self._held[release], batch) for release, batch in batches.items()}
        kept = _scored.setdefault(self._study, {})
        found = {release: kept.get(key) for release, key in keys.items()}
        self._pay(sum(each is None for each in found.values()))
        scores = {n: self._trusted(self._held[n], batches[n]) if s is None else s for n, s in found.items()}
        kept |= {keys[release]: each for release, each in scores.items()}
        for key in [*kept][:-_RUNS_KEPT]:
            kept.pop(key, None)
        return {role: scores[release] for role, release in wanted.items()}

    def candidate(self, model: Model) -> Floats:
        """The scores of the agent's model. It meets no patient of the study, so its faults are told whole."""
        if not (self.plan.model and self._patients):
            raise InputError(
                "The plan does not say which columns a model may have, so the guard runs none. Score your "
                "rows yourself, and pass that table as `candidate`."
            )
        batch = self._batch(self.plan.model.inputs)
        try:
            with self._runner(model, self.plan.model.outputs) as runner:
                known = self._patients.known_answers(model.known_answers, runner, self.plan.schema)
                if known is None:
                    self._pay(int(self.plan.endpoint is not None))
                    return self._run(runner, batch)
                known.require_own_files()
                both = pa.concat_tables([batch, known.rows.cast(batch.schema)])
                scores = self._run(runner, both)
        except UnapprovedInputs as error:
            raise InputError(f"PLAN-005: {error} Nothing was spent.") from None
        except ModelFailure as failure:
            raise InputError(
                f"{failure} That was on your own rows, so no look was spent.\n{failure.detail}"
            ) from None
        known.require(scores[len(batch) :])
        return scores[: len(batch)]

    def as_validation(self, model: Model | None, meta: ModelMeta) -> Validation:
        """These rows as a look's validation data, for a model or for a recalibration."""
        if isinstance(self.task, GradedTask):
            raise InputError("A look at outputs takes no validation data. Leave them out.")
        scores = self.comparators("previous", "anchor")
        if model is None:
            ours = RiskMap.of(meta.recalibration or {}, self.task)(scores["previous"])
        else:
            ours = self.candidate(replace(model, known_answers=None))  # the look itself checks those
        labelled = read_table(self._source, "table of your own rows")
        labelled = labelled.take(np.arange(labelled.rows))  # the caller's own table must not change
        for name, column in self.columns_of(ours).items():
            labelled.replace(name, column)
        previous, anchor = (
            pa.table({"row_id": self.ids, **self.columns_of(scores[role])}) if role in scores else None
            for role in ("previous", "anchor")
        )
        return Validation(labelled, previous, anchor)

    def columns_of(self, scores: Floats) -> dict[str, pa.Array]:
        """A model's results, under the names that a table of them has."""
        if gives_text(self.task):
            return {"y_pred": pa.array(scores, pa.large_string())}
        return dict(zip(self.task.score_columns, map(pa.array, columns_of(scores)), strict=True))

    def _pay(self, runs: int) -> None:
        """Before the run, so that one which fails or is cut off has been counted too."""
        if runs:
            with self._study.under_its_plan(writes=True) as (_, state):
                rows, date = runs * self.table.rows, today(state.time)
                self._study.ledger.append(baselines.paid(state, self.plan, rows, date, self._caller.name))

    def _batch(self, inputs: tuple[str, ...]) -> pa.Table:
        """Each input as the study's own rows have it. To fill a missing one with gaps would be to guess."""
        if missing := [name for name in inputs if name not in self.table]:
            raise self.table.complain(
                f"lacks inputs that a model of this study reads: {', '.join(missing):.400}. Add them. If you "
                "do not have them, ask the custodian."
            )
        like = {name: self._like[name] for name in inputs}
        batch, _ = inputs_in(self.table, like, self.plan.schema, self.plan.files)
        for name in {*self.plan.file_columns} & {*inputs}:
            for cell in written(self.table, name).drop_null().to_pylist():
                inline(cell)  # a path could be that of a locked patient's file
        for name in (name for name in inputs if name in self._levels):
            self._require_known_levels(name, batch[name].drop_null())
        return batch

    @cached_property
    def _levels(self) -> Mapping[str, pa.Array]:
        """Those of made-up rows, which any model is shown. An input with none listed has `a` and `b`."""
        assert self._patients is not None
        made_up = self._patients.made_up
        texts = (n for n in made_up.column_names if pa.types.is_string(made_up[n].type))
        found = {n: pc.unique(made_up[n].drop_null()) for n in texts if n not in self.plan.file_columns}
        listed = {n: each for n, each in found.items() if {*each.to_pylist()} != {"a", "b"}}
        return {
            n: each for n, each in listed.items() if not dates.look_like_dates(each.cast(pa.large_string()))
        }

    def _require_known_levels(self, name: str, values: pa.ChunkedArray) -> None:
        """A model takes `male` for an unknown level where the study writes `M`, and says nothing."""
        others = values.filter(pc.invert(pc.is_in(values, value_set=self._levels[name].cast(values.type))))
        if gives_text(self.task) or len(others) <= 0.05 * len(values):
            return
        levels = ", ".join(sorted(self._levels[name].to_pylist()))
        said = (
            f"has values of `{name}` that are not among the study's levels, in {len(others):,} rows, such as "
            f"{others[0].as_py()!r:.40}. The study has: {levels:.300}."
        )
        if len(others) == len(values) >= 20:
            raise self.table.complain(f"{said} Write them so.")
        if (note := f"Your table {said} Check their spelling.") not in self.notes:
            self.notes.append(note)

    def _runner(self, model: Model, outputs: tuple[str, ...]) -> Runner:
        assert self.plan.model is not None
        seconds = min(self.plan.model.seconds, _SECONDS_A_TEXT if gives_text(self.task) else _SECONDS)
        # Without the study's caches, which hold what models said of the locked rows.
        work, spec = Work(endpoint=self.plan.endpoint), replace(self.plan.model, seconds=seconds)
        return runner_for(model, self.task, spec, self._hidden, outputs, self.plan.files, work)

    def _run(self, runner: Runner, batch: pa.Table) -> Floats:
        if isinstance(runner, TextRunner):
            return runner.outputs_for(as_made_up(batch), [str(row) for row in range(len(batch))])
        return runner.scores(as_made_up(batch))

    def _trusted(self, held: _Comparator, batch: pa.Table) -> Floats:
        """Its own words could quote its code or its training data, so only the custodian's log has them."""
        try:
            with self._runner(held.model, held.outputs) as runner:
                return self._run(runner, batch)
        except (ModelFailure, UnapprovedInputs) as failure:
            _log.info("A model in service failed on an agent's rows: %s", getattr(failure, "detail", failure))
            why = failure if isinstance(failure, ModelFailure) else "The model stopped with an error."
            raise InputError(
                f"The model in service cannot score your rows. {why} Check their types, levels and gaps "
                "against `inputs.yaml`, or send fewer."
            ) from None


def _key_of(held: _Comparator, batch: pa.Table) -> str:
    whole = hashlib.sha256(repr((held.model.digest, held.outputs, batch.column_names, len(batch))).encode())
    for column in (each.combine_chunks() for each in batch.columns):
        values = column.to_numpy(zero_copy_only=False) if column.type == pa.float64() else column
        whole.update(hashlib.sha256(pack(values)).digest())
    return whole.hexdigest()
