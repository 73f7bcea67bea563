"""Where a candidate's scores come from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError
from medagentrx.models import Limits, Misfed, Model, ModelFailure, Runner, UnapprovedInputs, known
from medagentrx.models.failures import Interrupted
from medagentrx.models.file_runner import FileRunner
from medagentrx.models.files import FileChanged
from medagentrx.models.recalibrated import recalibrated
from medagentrx.models.text_runner import TextRunner
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence import roles
from medagentrx.protocol.evidence.loader import scores_in
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Conditions, Inputs, ScoresRef
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Floats
from medagentrx.store.model_as_table import if_a_model
from medagentrx.store.running import Unsteady, conditions_of, runner_for
from medagentrx.store.scores import Store
from medagentrx.store.sets import LoadedSet
from medagentrx.tables.columns import Text
from medagentrx.tables.reader import Source
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import Table, plain

_A_GRADE = re.compile(r"y_score.*|(mean_|previous_)?grades?")


class ScoreSource(Protocol):
    """Whatever can give a candidate's scores for the rows of a set, as evidence."""

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """The candidate's scores, in the order of the set's rows."""

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """The scores of the refits that the plan's validators read, by name."""


class ScoreTable:
    """Scores that the caller worked out and handed in. The table is opened when it is first needed."""

    def __init__(self, source: Source | None, schema: Schema, evidence: Evidence) -> None:
        self._source, self._schema, self._evidence = source, schema, evidence

    @cached_property
    def table(self) -> Table:
        """The caller's table."""
        assert self._source is not None
        with if_a_model(self._source, "`candidate` takes a table of scores. Pass a model as `model`."):
            return self._schema.open(self._source, "candidate", labels=False)

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """The table's scores for the set's rows."""
        return roles.read_scores(self.table, loaded.aligner, loaded.task, self._evidence)

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """The table's further score columns for the set's rows."""
        if not needs.controls:
            return {}
        return roles.read_controls(self.table, loaded.aligner, loaded.task, needs, self._evidence)

    def release(self) -> None:
        """Free what was decoded, once it has all become evidence."""
        if self._source is not None:
            self.table.release()


class OutputTable:
    """A model's outputs, as the caller handed them in. Grades rest on the references, so they come last."""

    def __init__(self, table: ScoreTable, task: TextTask, sets: Store, evidence: Evidence) -> None:
        self._table, self._task, self._sets, self._evidence = table, task, sets, evidence

    def outputs_on(self, loaded: LoadedSet) -> Text:
        """Those of the set's rows that are not erased."""
        table = self._table.table
        for name in (name for name in table.columns if _A_GRADE.fullmatch(plain(name))):
            raise table.complain(
                f"has a column `{name}`, but only the guard grades. Give `row_id` and the output, `y_pred`."
            )
        return self._task.read_outputs(table).take(loaded.aligner.rows_in(table))

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """The outputs, and a name for them in place of their grades."""
        outputs = self._evidence.add(self._sets.packed_outputs(loaded, self.outputs_on(loaded)))
        name = self._evidence.add(f"outputs {outputs}".encode())
        return ScoresRef(name, self._table.table.sha256, unscored="not run", outputs=outputs)

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """None, since a plan of grades has no refits."""
        return {}

    def run(self, state: LedgerState, parts: Sequence[LoadedSet]) -> list[ScoresRef]:
        """Each part's grades. Only once the evaluation is paid for."""
        file = self._table.table.sha256
        return [replace(self._sets.graded(state, each, self.outputs_on(each)), file=file) for each in parts]


class MappedScores:
    """The previous model's scores, put through the `recalibration` that the caller handed in."""

    def __init__(self, written: Mapping[str, Any], sets: Store, evidence: Evidence) -> None:
        self._written, self._sets, self._evidence = written, sets, evidence

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """No scores yet: they follow from the comparator's, which the caller does not hand in."""
        return ScoresRef("")

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """None, since nothing was fitted again."""
        if needs.controls or needs.secondary_holdout:
            raise InputError(
                "The plan's validators read refits or a second cohort, of which a `recalibration` has no "
                "scores. Submit the recalibrated scores as a table."
            )
        return {}

    def mapped(self, scores: str) -> str:
        """The digest of what the map makes of the scores with that digest."""
        task = self._sets.task()
        values = scores_in(self._evidence, scores, None, task)
        return self._evidence.add_column(RiskMap.of(self._written, task)(values))

    def completed(self, state: LedgerState, inputs: Inputs, releases: bool) -> Inputs:
        """With the candidate's scores. What a formal check would release is the held model with its map."""
        held, model = self._sets.model_of(state, state.in_service) if releases else None, None
        conditions = state.conditions_of(state.in_service) if held else None
        if held:
            risk_map = RiskMap.of(self._written, self._sets.task())
            model = self._evidence.add(recalibrated(self._sets.bytes_of(held), risk_map).content)
            if conditions and conditions.known_answers:
                answers = self._evidence.add(known.mapped(self._evidence(conditions.known_answers), risk_map))
                conditions = replace(conditions, known_answers=answers)
        inputs_of_model, conditions = held.inputs if held else (), _beside_baseline(conditions, state)

        def with_scores(part: Inputs) -> Inputs:
            assert part.previous is not None
            scores = self.mapped(part.previous.scores)
            candidate = ScoresRef(scores, model=model, inputs=inputs_of_model, conditions=conditions)
            return replace(part, candidate=candidate)

        # Where the guard holds no model, later looks need the new scores on the rows that they read.
        others = (
            (part for part in state.pins if part not in inputs.fingerprints) if releases and not held else ()
        )
        elsewhere = {part: self.mapped(scores) for part in others if (scores := state.current(part))}
        return replace(inputs.each_part(with_scores), elsewhere=elsewhere)


def _beside_baseline(conditions: Conditions | None, state: LedgerState) -> Conditions | None:
    """A report is made from its own entry, and must say whether the model in service was checked too."""
    baseline = state.conditions_of(state.in_service)
    return conditions and replace(conditions, baseline_known_rows=baseline.known_rows if baseline else None)


class ModelScores:
    """Scores that the guard works out itself. Until `run`, a model has met only made-up rows."""

    def __init__(self, model: Model, plan: Plan, sets: Store, evidence: Evidence) -> None:
        if plan.model is None:
            raise InputError(
                "The plan does not say which columns a model may have. Submit scores, or ask the custodian "
                "to add `model.inputs` to it."
            )
        self._model, self._spec, self._sets, self._evidence = model, plan.model, sets, evidence
        self._schema = plan.schema
        digest = evidence.add(model.content)
        self._waiting = ScoresRef(digest, model=digest, inputs=self._spec.inputs, unscored="not run")
        self._rehearsed: ScoresRef | None = None
        self._runner: Runner | None = None

    def scores_on(self, loaded: LoadedSet) -> ScoresRef:
        """The model's name, in place of scores that it has yet to give."""
        return self._waiting

    def controls_on(self, loaded: LoadedSet, needs: Needs) -> Mapping[str, str]:
        """None, since one fitted model has no refits."""
        if needs.controls:
            raise InputError(
                "The plan's validators read refits, which a fitted model does not have. Submit the table "
                "that `medagentrx.honest.run_controls` makes."
            )
        return {}

    def rehearsed(self, state: LedgerState, loaded: LoadedSet) -> ScoresRef:
        """What the model shows on made-up rows. Its errors there are raised in full, and cost nothing."""
        if self._rehearsed is None:
            spec, patients = self._spec, self._sets.patients(state, [loaded.ref], self._spec.inputs)
            runner = self._runner = runner_for(
                self._model,
                loaded.task,
                spec,
                self._sets.hidden,
                spec.outputs,
                patients.files,
                self._sets.work(state),
            )
            answers = patients.known_answers(self._model.known_answers, runner, self._schema)
            try:
                given = patients.rehearse(runner, answers)
                conditions = conditions_of(runner, spec.inputs, given, self._evidence)
                self._rehearsed = replace(self._waiting, conditions=conditions)
            except Misfed as error:
                raise Misfed(f"{error}\nNothing was spent.") from None
            except UnapprovedInputs as error:
                self._rehearsed = replace(self._waiting, unapproved=error.names[:100])
            except Unsteady:
                self._rehearsed = replace(self._waiting, unscored="unsteady on made-up rows")
            except ModelFailure as failure:
                raise InputError(
                    f"{failure} That was on made-up rows of the plan's inputs, so nothing was spent.\n"
                    f"{failure.detail}"
                ) from None
        return self._rehearsed

    def run(self, state: LedgerState, parts: Sequence[LoadedSet]) -> list[ScoresRef]:
        """Each part's scores. A fault of the model's is never raised: the caller could time it, or read it.

        The parts are measured as one set, so they are scored as one, and start the model only once.
        """
        assert self._rehearsed is not None
        waiting = replace(self._waiting, conditions=_beside_baseline(self._rehearsed.conditions, state))
        drawn = [self._sets.drawn(state, each, waiting) for each in parts]
        new = [each for each, earlier in zip(parts, drawn, strict=True) if earlier is None]
        fresh = self._run(state, new, waiting) if new else []
        if fresh and fresh[0].unscored:
            return fresh[:1] * len(parts)
        found = [each or fresh.pop(0) for each in drawn]
        return [replace(waiting, scores=each.scores, outputs=each.outputs, unscored=None) for each in found]

    def _run(self, state: LedgerState, parts: Sequence[LoadedSet], waiting: ScoresRef) -> list[ScoresRef]:
        assert self._runner is not None
        patients = self._sets.patients(state, [each.ref for each in parts], self._spec.inputs)
        if isinstance(runner := self._runner, FileRunner | TextRunner):
            runner.work = self._sets.work(state)  # there may have been no ledger at the rehearsal
        else:
            # The plan's time is for one part, so that a model which fits it still does as batches are added.
            runner.limits = Limits(self._spec.seconds * len(parts), self._spec.memory)
        ends = np.cumsum([len(each.aligner.ids) for each in parts[:-1]], dtype=np.intp)
        try:
            scores = patients.run(runner, partial(patients.scores, runner, state.last_look + 1))
            found = [self._stored(state, *each) for each in zip(parts, np.split(scores, ends), strict=True)]
        except (FileChanged, Interrupted):  # as if the guard had been killed, so the look can be taken up
            raise
        except Unsteady:
            return [replace(waiting, unscored="unsteady")] * len(parts)
        except Exception:
            return [replace(waiting, unscored="failed")] * len(parts)
        return found

    def _stored(self, state: LedgerState, loaded: LoadedSet, scores: Floats) -> ScoresRef:
        if isinstance(loaded.task, GradedTask):
            return self._sets.graded(state, loaded, scores)
        return ScoresRef(self._evidence.add_column(loaded.aligner.whole(scores)))

    def close(self) -> None:
        """End the model's process."""
        if self._runner is not None:
            self._runner.__exit__()
