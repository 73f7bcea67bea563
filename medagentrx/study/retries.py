"""Recognising a request that was made before, so that it is not paid for twice."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.errors import InputError
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.protocol.records import Request, Reservation, Result
from medagentrx.protocol.state import LedgerState
from medagentrx.store.ledger import Ledger, Recorded
from medagentrx.study.submission import SubmissionReader

Sent = TypeVar("Sent", SetRef, ManifestRef)


def checked_id(request_id: object) -> str | None:
    """`request_id`, if the ledger can hold it."""
    if request_id is None or (
        isinstance(request_id, str) and 0 < len(request_id) <= 200 and request_id.isprintable()
    ):
        return request_id
    raise InputError("`request_id` must be printable text of 1 to 200 characters, such as str(uuid.uuid4()).")


def earlier_attempt(
    state: LedgerState, ledger: Ledger, request: Request, submitted: SubmissionReader
) -> Recorded | Reservation | None:
    """The answer that this request already has, or the reservation that it left unanswered.

    A look is known by its request id. So is a formal check, but one that was cut off is also known by
    its candidate: it may be a study's only one, and nothing was told. So is one that is held, if the
    same person asks with no request id: a second check of it could only spend alpha.
    """
    if request.key in state.answered:
        recorded = ledger.recall(*state.answered[request.key])
        assert isinstance(recorded.record, Result)
        _require_same(recorded.record, request, submitted)
        if request.job == "check" and (why := _outdated(state, recorded.record, request)):
            raise InputError(f"This `request_id` {why}. Use a new one.")
        return recorded
    if resumed := state.pending.get(request.key):
        _require_same(resumed, request, submitted)
        if resumed.request.plan != request.plan:
            raise InputError("This `request_id` was begun under an earlier plan. Use a new one.")
        return resumed
    if request.job != "check":
        return None
    for place in state.undelivered:
        recorded = ledger.recall(*place)
        assert isinstance(recorded.record, Result)
        recent = place[0] > max(
            state.last_addition, state.last_change
        )  # after new data, the same command asks anew
        if (
            recent
            and not _outdated(state, recorded.record, request)
            and _same(recorded.record, request, submitted)
        ):
            return recorded
    for held in state.held.values():
        asked = held.result.request
        same_asker = (asked.plan, asked.by, asked.caller) == (request.plan, request.by, request.caller)
        if same_asker and request.request_id is None and _same(held.result, request, submitted):
            return ledger.recall(held.entry, held.line)
    cut_off = state.unfinished_checks(request.plan)
    if resumed := next((each for each in cut_off if _same(each, request, submitted)), None):
        return resumed
    if state.undecided and not request.continues:
        last = state.undecided.result
        if _same(last, replace(request, continues=last.request.continues), submitted):
            raise InputError(
                "The check of this candidate is undecided. To go on with it, add patients and run "
                "this again with `--continue`. That spends no more alpha."
            )
    return None


def _outdated(state: LedgerState, result: Result, request: Request) -> str | None:
    """Why a recorded verdict must not be told again. A pipeline would deploy on it."""
    if result.request.plan != request.plan:
        return "was answered under another plan"
    if result.look in (each.look for each in state.updates if each is not state.serving):
        return f"released a model that {state.name_of(state.in_service)} has since replaced"
    if (hold := state.holds.get(result.look)) and hold.decline:
        return f"was for a check that was {hold}"
    if result.verdict == Verdict.PENDING and result.look not in (
        *state.held,
        *(u.look for u in state.updates),
    ):
        return "was for a check that has lapsed without its approval"
    return None


def _content(inputs: Inputs, request: Request, unsalted: Callable[[str], str]) -> Any:
    """What the caller submitted, whatever files it came in. A recalibration is all in the metadata."""

    def without_files(value: Any) -> Any:
        if not isinstance(value, dict):
            return [*map(without_files, value)] if isinstance(value, list) else value
        return {
            key: without_files(item) for key, item in value.items() if key not in ("file", "anchor", "best")
        }

    def by_values(table: Sent) -> Sent:
        keys, features = ({n: unsalted(d) for n, d in each.items()} for each in (table.keys, table.features))
        return replace(table, keys=keys, features=features)

    def own(part: Inputs) -> Inputs:
        assert part.candidate is not None
        # A model is not run again, so its digest stands for its scores. So do outputs for their grades.
        name = part.candidate.model or part.candidate.outputs
        candidate = ScoresRef(name) if name else part.candidate
        return replace(
            part,
            test_set=SetRef(part.test_set.labels),  # its records and columns are not the caller's
            manifest=part.manifest and by_values(part.manifest),
            validation=part.validation
            and replace(part.validation, test_set=by_values(part.validation.test_set)),
            retracted=(),
            uncorrected=None,
            previous=None,
            leader=None,
            refit=None,
            elsewhere={},
            controls={} if inputs.refit else part.controls,  # a supervisor's own were not submitted
            candidate=None if request.model.recalibration else candidate,
            secondary=None if part.candidate.model else part.secondary and own(part.secondary),
        )

    return without_files(to_json(inputs.each_part(own)))


def _same(earlier: Reservation | Result, request: Request, submitted: SubmissionReader) -> bool:
    def asked(each: Request) -> tuple[object, ...]:
        return each.model, each.ask, each.continues

    if asked(earlier.request) != asked(request):
        return False
    try:
        ours = submitted.own_part(earlier.inputs.fingerprints)
        return bool(
            _content(earlier.inputs, request, submitted.unsalted)
            == _content(ours, request, submitted.unsalted)
        )
    except InputError:
        if submitted.reads(earlier.inputs):
            raise
        return False  # it has no scores for those rows


def _require_same(earlier: Reservation | Result, request: Request, submitted: SubmissionReader) -> None:
    if not _same(earlier, request, submitted):
        raise InputError(
            f"`request_id` {request.request_id!r} was used for another submission. Give each its own."
        )
