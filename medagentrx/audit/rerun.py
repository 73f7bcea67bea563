"""Running the ledger's models again, for an auditor who will not take their stored scores on trust."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from medagentrx.errors import InputError, LedgerError
from medagentrx.models import Model
from medagentrx.models.outputs import gives_text
from medagentrx.models.sandbox import Hidden
from medagentrx.plan.model import ModelSpec, Plan
from medagentrx.protocol.evidence.loader import Fetch, Loader, pooling_of, scores_on
from medagentrx.protocol.evidence.pieces import placeholders, unpack
from medagentrx.protocol.evidence.references import Inputs, ScoresRef
from medagentrx.protocol.pinning import everyone
from medagentrx.store.running import Patients, runner_for, same_scores, trusted_scores
from medagentrx.tables.columns import only


class Rerun:
    """Each model is run once on each set."""

    def __init__(self, fetch: Fetch, hidden: Hidden) -> None:
        self._fetch, self._hidden, self.done = fetch, hidden, set[tuple[str, str]]()

    def faults(self, plan: Plan, inputs: Inputs, others: Iterable[ScoresRef] = ()) -> Iterator[str]:
        """What is wrong with each of the scores that an entry says a model gave."""
        named = [(role, getattr(inputs, role)) for role in ("previous", "anchor", "best", "candidate")]
        for role, ref in (*named, *(("earlier", each) for each in others)):
            if ref is None or ref.model is None or ref.unscored or (ref.model, ref.scores) in self.done:
                continue
            cohort = Loader(plan).cohort(
                self._fetch, replace(everyone(inputs.test_set), features=inputs.test_set.features)
            )
            if gives_text(cohort.task):  # its outputs may vary, and a replay calls no endpoint
                continue
            if not (there := ~placeholders(cohort.rows.ids)).any():  # the inputs of an erased row are gone
                continue
            patients = Patients(
                {name: only(cohort.rows.features[name], there) for name in ref.inputs},
                secrets.token_bytes(32),
                files=plan.files,
            )
            model = Model.from_bytes(self._fetch(ref.model))
            try:
                outputs = ref.conditions.outputs if ref.conditions else ()
                runner = runner_for(
                    model, cohort.task, plan.model or ModelSpec(()), self._hidden, outputs, plan.files
                )
                patients.require_unchanged(None)
            except InputError as error:  # this machine's fault, not the ledger's
                raise LedgerError(str(error)) from None
            try:
                scores = trusted_scores(runner, patients, f"Its {role} model")
            except InputError as error:
                yield str(error)
                continue
            if ref.outputs:  # grades rest on references, which are no evidence
                stored = np.asarray(
                    pooling_of(cohort).pooled([unpack(self._fetch(ref.outputs))]), dtype=object
                )
            else:
                stored = scores_on(self._fetch, cohort, ref.scores)
            if not same_scores(scores, stored[there]):
                yield f"Its {role} model does not give the scores that are stored."
            self.done.add((ref.model, ref.scores))
        for part in filter(None, (*inputs.added, inputs.secondary, inputs.uncorrected)):
            yield from self.faults(plan, part)
