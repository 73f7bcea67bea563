"""The next stage of an undecided check, with all that the ledger already knows of its candidate."""

from dataclasses import replace

from medagentrx.errors import InputError
from medagentrx.evidence.model_meta import read_model_meta
from medagentrx.models import Model
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.records import Result
from medagentrx.store.ledger import Ledger
from medagentrx.study.submission import Submission
from medagentrx.tables.reader import Upload


def continued(ledger: Ledger, given: Submission, caller: str | None) -> Submission:
    """`given`, completed from the last stage. A retry of a stage that has been answered gets that one's."""
    with ledger.peek() as state:
        place = state.answered.get((caller, "check", "exact", given.request_id))
        if place is None and state.undecided:
            last: object = state.undecided.result
        else:
            place = place or state.last_check
            last = ledger.recall(*place).record if place else None
    if not isinstance(last, Result) or last.stage is None:
        raise InputError(
            "No check is undecided, so there is none to continue. Start one without `--continue`."
        )
    meta, digest = last.request.model, last.request.model_sha256
    other = f"The check to continue is of {meta.version}. Another candidate is a new check."
    if given.model_meta is not None and read_model_meta(given.model_meta) != meta:
        raise InputError(f"{other} Or leave `model_meta` out.")
    if digest is None:
        if given.candidate is None and not meta.recalibration:
            raise InputError(
                f"The guard does not hold {meta.version}. Pass its scores, on the old rows and the new, as "
                "`candidate`."
            )
        return replace(given, model_meta=to_json(meta), continued=last.inputs)
    if given.candidate is not None or (given.model is not None and Model.of(given.model).digest != digest):
        raise InputError(f"{other} The guard holds that model, so pass none.")
    conditions = last.inputs.candidate and last.inputs.candidate.conditions
    if given.known_answers is None and conditions and conditions.known_answers:
        given = replace(given, known_answers=Upload(ledger.stored(conditions.known_answers)))
    return replace(
        given, model=Upload(ledger.stored(digest)), model_meta=to_json(meta), continued=last.inputs
    )
