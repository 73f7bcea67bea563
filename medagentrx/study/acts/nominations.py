"""An agent hands a model over, and a supervisor's formal check takes it from the ledger."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from medagentrx.criteria.suite import Rules
from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.models import Model
from medagentrx.models.own_files import with_files
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.plan.model import Plan
from medagentrx.plan.model_meta import MetaSource, read_model_meta
from medagentrx.protocol import nominations
from medagentrx.protocol.agents import Nominee
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.evidence import roles
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import ManifestRef, ScoresRef, SetRef
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Nomination
from medagentrx.protocol.state import LedgerState
from medagentrx.store.clock import today
from medagentrx.store.ledger import Recorded
from medagentrx.store.scores import Store
from medagentrx.study.acts.base import ASKERS, Act, Route, part
from medagentrx.study.acts.looks import METADATA
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.scores import ModelScores
from medagentrx.study.submission import NO_METADATA
from medagentrx.tables.reader import Source, Upload


@dataclass(frozen=True)
class Nominated(Displayed):
    """A model is handed over. Nothing is released by that."""

    number: int
    model_sha256: str | None
    next_step: str
    receipt: str = field(compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class NominationRequest(Act[Nominated]):
    """Hand a model over for a supervisor's formal check. It costs no look, and a repeat changes nothing."""

    route = Route("nominate", "POST", "nominations", Nominated, ASKERS)

    note: str = field(
        metadata=part(
            "text", "For the supervisor: what you changed, and why. Name no patient.", required=True
        )
    )
    model_meta: MetaSource | None = field(default=None, metadata=METADATA)
    model: Any = field(
        default=None, metadata=part("model", "The model itself, unless the metadata hold a `recalibration`.")
    )
    known_answers: Source | None = field(default=None, metadata=part("table", "As for a look."))
    manifest: Source | None = field(
        default=None, metadata=part("table", "The training records, where the plan's checks need them.")
    )

    def __post_init__(self) -> None:
        nominations.checked_note(self.note)
        if self.model_meta is None:
            raise InputError(NO_METADATA)

    def run(self, study: Handler, caller: Caller) -> Nominated:
        """The model meets only made-up rows here, so every fault can be told, and none is recorded."""
        assert self.model_meta is not None
        meta, note = read_model_meta(self.model_meta), nominations.checked_note(self.note)
        model = None if self.model is None else Model.of(self.model, self.known_answers)
        if study.plan.model is None and not meta.recalibration:
            raise InputError(
                "This study judges tables of scores, and runs no model. Give the supervisor your frozen "
                "model, or ask the custodian to add `model.inputs` to the plan."
            )
        with study.under_its_plan(writes=True) as (sets, state):
            plan, evidence = sets.plan, Evidence(sets.evidence)
            named = ScoresRef(model.digest, model=model.digest, unscored="not run") if model else None
            who = caller.named(None), caller.name
            asked = Nomination(meta, note, plan.digest, state.in_service, today(state.time), *who, named)
            if not any(e.model_sha256 == asked.model_sha256 for e in state.agents.waiting):
                nominations.accepted(state, plan, asked)  # before a run that it would make pointless
            if meta.recalibration:
                RiskMap.of(meta.recalibration, sets.task())
            needs = sets.with_inputs(state, study.rules.check.needs, model is not None)
            locked = sets.loaded(state, "locked set", needs.without(sets.lacking(state, "locked set", needs)))
            asked = replace(asked, manifest=self._manifest(study, sets, state, locked.ref, evidence))
            if model:
                with closing(ModelScores(model, plan, sets, evidence)) as scores:
                    scores.controls_on(locked, needs)
                    asked = replace(asked, candidate=scores.rehearsed(state, locked))
            if earlier := nominations.repeated(state, asked):
                return _nominated(earlier, study.ledger.reread(state.at[0]))
            recorded = study.ledger.record(nominations.accepted(state, plan, asked), evidence)
            return _nominated(state.agents.nominees[-1], recorded)

    def _manifest(
        self, study: Handler, sets: Store, state: LedgerState, like: SetRef, evidence: Evidence
    ) -> ManifestRef | None:
        """It is only read. To compare it with the sealed rows would tell who is among them."""
        plan, needs, source = sets.plan, study.rules.check.needs, self.manifest
        if source is None:
            if needs.manifest or plan.files_in_manifest:
                columns = ", ".join((*needs.training_keys, *plan.file_columns)) or "its features"
                raise InputError(
                    f"The check needs `manifest`: a row for each training record, with {columns}."
                )
            return None
        source = with_files(source, "manifest", "signature") if plan.file_columns else source
        expected = "row_id", "y_true", *needs.training_keys
        table = plan.schema.open(source, "manifest", expected, labels=needs.training_labels)
        return roles.read_manifest(table, plan, needs, like, evidence, sets.erased(state))


def _nominated(nominee: Nominee, recorded: Recorded) -> Nominated:
    step = (
        f"Tell the supervisor that this is nominee {nominee.number}. They run `medagentrx check --nominee "
        f"{nominee.number}`, and only that can release it. You are not told the result's figures."
    )
    return Nominated(nominee.number, nominee.model_sha256, step, recorded.receipt)


def _how_it_reads_a_manifest(plan: Plan) -> tuple[object, ...]:
    return Rules.of(plan).check.needs, plan.schema, plan.identifiers, plan.file_columns


def fields_of_nominee(study: Handler, number: int, manifest: Source | None) -> dict[str, Any]:
    """What a request for a formal check would hold, had the supervisor sent the nominee themselves."""
    ledger = study.ledger
    with ledger.peek() as state:
        found = nominations.nominated(state, number)
        conditions = found.candidate and found.candidate.conditions
        stored = {
            "model": found.model_sha256,
            "known_answers": conditions.known_answers if conditions else None,
        }
        fields: dict[str, Any] = {name: Upload(ledger.stored(each)) for name, each in stored.items() if each}
        then = next(plan_of(each) for each in state.adoptions if each.plan_digest == found.plan)
    fields["model_meta"] = to_json(found.model)
    if manifest is not None or found.manifest is None:
        return fields
    # The ledger has kept only the columns that the plan of that day read.
    if _how_it_reads_a_manifest(then) != _how_it_reads_a_manifest(study.plan):
        raise InputError(
            f"The plan has been revised since nominee {number} was handed over, and reads other columns of "
            "its manifest. Ask the agent to nominate it again, or pass the training records as `manifest`."
        )
    return fields | {"manifest": found.manifest}
