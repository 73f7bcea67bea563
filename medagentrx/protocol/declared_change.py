"""Whether a candidate is the kind of change that it is declared as, where the guard holds both models.

Only what a model shows as it loads is compared, so nothing here depends on a patient.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.references import Conditions, ScoresRef
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.records import DeclaredChange, Request
from medagentrx.protocol.state import LedgerState

NEW_ARCHITECTURE = "new_architecture"
ASK_THE_CUSTODIAN = (
    "Ask the custodian, who can allow it in a revised plan. Do not declare it as a kind that it is not: "
    "reports and certificates repeat the declaration."
)
_TREES, _SEVERAL, _UNKNOWN, _ENSEMBLE = "trees", "several learners", "unrecognised code", "ensemble"
_OF_TREES = {"decision tree", "forest", "boosted trees"}


@dataclass(frozen=True)
class _Shown:
    """What a model has shown of itself. `reads` is None if it may read any of its inputs."""

    family: frozenset[str]
    reads: tuple[str, ...] | None

    def __str__(self) -> str:
        parts = " and ".join(sorted(self.family - {_ENSEMBLE, _SEVERAL})) or _UNKNOWN
        return f"ensemble of {parts}" if _ENSEMBLE in self.family else parts


def _shown(conditions: Conditions | None, inputs: tuple[str, ...]) -> _Shown | None:
    if conditions is None or not conditions.family:
        return None
    unread = None if conditions.unread is None else set(conditions.unread)
    reads = None if unread is None else tuple(name for name in inputs if name not in unread)
    return _Shown(frozenset(conditions.family), reads)


def _serving(state: LedgerState, previous: ScoresRef | None = None) -> _Shown | None:
    """`previous` serves until the ledger's first pin has recorded the first model."""
    if held := state.serving or state.first_model:
        return _shown(state.conditions_of(state.in_service), held.inputs)
    return _shown(previous.conditions, previous.inputs) if previous and previous.model else None


def in_service(state: LedgerState) -> str | None:
    """The family and the inputs of the model in service, in words, as far as the guard can tell them."""
    if (shown := _serving(state)) is None:
        return None
    return f"{shown}, reading {', '.join(shown.reads)}" if shown.reads else str(shown)


def is_another_family(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """Whether they surely differ. What either model leaves untold is taken to be the same."""
    both = ours | theirs
    ignored = {_SEVERAL, _UNKNOWN, *[_ENSEMBLE] * bool(both & {_SEVERAL, _UNKNOWN})}
    a, b = (
        {_TREES if _TREES in both and part in _OF_TREES else part for part in each - ignored}
        for each in (ours, theirs)
    )
    return bool((a - b and _UNKNOWN not in theirs) or (b - a and _UNKNOWN not in ours))


def _without(names: tuple[str, ...], others: tuple[str, ...]) -> list[str]:
    folded = set(map(str.casefold, others))
    return [name for name in names if name.casefold() not in folded]


def _differences(ours: _Shown, theirs: _Shown, approved: tuple[str, ...]) -> Iterator[str]:
    if is_another_family(ours.family, theirs.family):
        yield f"its family is {ours}, where that of the model in service is {theirs}"
    if ours.reads is None or theirs.reads is None:
        return
    if added := _without(ours.reads, theirs.reads):
        yield f"it reads {', '.join(added):.400}, which the model in service does not"
    # No candidate can keep an input that the plan has withdrawn.
    if dropped := _without(theirs.reads, (*ours.reads, *_without(theirs.reads, approved))):
        yield f"it does not read {', '.join(dropped):.400}, which the model in service does"


def way_on(plan: Plan, request: Request, kind: str) -> str:
    """What to do with a change that is truly of that kind."""
    listed = sorted((each for each in plan.modifications if each.type == kind), key=lambda e: not e.automatic)
    if not listed:
        return f"The plan allows no `{kind}`. {ASK_THE_CUSTODIAN}"
    said = f"That is a `{kind}`, which the plan lists as {listed[0].id!r}."
    if listed[0].automatic or job_of(request).releases:
        return said
    return f"{said} Only a formal check may take it, so ask a supervisor."


def refusals(
    state: LedgerState, plan: Plan, request: Request, candidate: ScoresRef, previous: ScoresRef | None = None
) -> Iterator[Reason]:
    """Every kind of change but a new architecture must keep the family and the inputs."""
    declared = plan.modification(request.model.modification_id)
    if not (declared and request.model_sha256 and Rule.DECLARED_CHANGE_IS_CHECKED.applies(state.method)):
        return
    ours, theirs = _shown(candidate.conditions, candidate.inputs), _serving(state, previous)
    if declared.type == NEW_ARCHITECTURE or not (ours and theirs):
        return
    if found := "; and ".join(_differences(ours, theirs, candidate.inputs)):
        yield Reason(
            "PLAN-002",
            f"Modification {declared.id!r} is a `{declared.type}`, and this model is not one: {found}. "
            f"{way_on(plan, request, NEW_ARCHITECTURE)}",
        )


def of_check(
    state: LedgerState, plan: Plan, request: Request, candidate: ScoresRef | None
) -> DeclaredChange | None:
    """What a formal check can say of the declaration. None if the candidate showed nothing of itself."""
    declared = plan.modification(request.model.modification_id)
    if not (declared and candidate and (ours := _shown(candidate.conditions, candidate.inputs))):
        return None
    # No file shows that one model was tuned or recalibrated from another, unless the guard made the map.
    theirs, checked = _serving(state), request.model.recalibration is not None
    if theirs and declared.type == NEW_ARCHITECTURE:
        checked = any(_differences(ours, theirs, candidate.inputs))
    elif theirs and declared.type == "retrain_same_architecture" and ours.reads and theirs.reads:
        told = ours.family == theirs.family and not ours.family & {_TREES, _SEVERAL, _UNKNOWN}
        checked = told and not (_without(ours.reads, theirs.reads) or _without(theirs.reads, ours.reads))
    return DeclaredChange(declared.id, declared.type, checked, tuple(sorted(ours.family)))
