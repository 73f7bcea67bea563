"""Whether an agent may change the family of the model, or its inputs."""

from dataclasses import replace

from medagentrx.protocol.declared_change import NEW_ARCHITECTURE, in_service
from medagentrx.protocol.state import LedgerState
from medagentrx.study.init.choices import Ask, Choices

_QUESTION = (
    "May a new model be of another family than the current one, such as trees in place of a regression, or "
    "read other inputs? It must pass the same tests. Answer yes or no."
)


def with_changes_asked(choices: Choices, ask: Ask) -> Choices:
    """Only a person's yes allows it."""
    if choices.at_terminal and not choices.allow and ask(_QUESTION).casefold() in ("y", "yes"):
        return replace(choices, allow=(NEW_ARCHITECTURE,))
    return choices


def note_on_changes(choices: Choices, state: LedgerState) -> str:
    """What was decided, and what the guard has seen of the current model."""
    if NEW_ARCHITECTURE in choices.allow:
        return "A new model may be of any family, on any approved inputs, if it is declared as M4."
    if choices.endpoint and choices.endpoint.models:
        return f"A new prompt or program may call {', '.join(choices.endpoint.models)}. [`--endpoint-models`]"
    seen = f"{shown:.300}" if (shown := in_service(state)) else "which the guard cannot check"
    return (
        f"A new model must keep the current one's family and inputs ({seen}). [`--allow {NEW_ARCHITECTURE}`]"
    )
