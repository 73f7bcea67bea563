"""How running a model can go wrong."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Literal, TypeAlias

from medagentrx.errors import CustodyError, InputError, missing_extra

Kind: TypeAlias = Literal["timeout", "memory", "crash", "output"]

_WORDS: dict[Kind, str] = {
    "timeout": "The model ran out of time.",
    "memory": "The model ran out of memory.",
    "crash": "The model stopped with an error.",
    "output": "The model's output is not usable as scores.",
}


class ModelFailure(Exception):
    """The model gave no scores.

    `detail` may quote the rows that the model was given, so the exception's own text leaves it out.
    """

    batch = 0
    """Which of the batches that were scored together it failed on."""

    def __init__(self, kind: Kind, detail: str) -> None:
        super().__init__(kind)
        self.kind, self.detail = kind, detail

    def __str__(self) -> str:
        return _WORDS[self.kind]

    def __reduce__(self) -> tuple[type, tuple[Kind, str], dict[str, int]]:
        return type(self), (self.kind, self.detail), {"batch": self.batch}


class Interrupted(CustodyError):
    """The machines that run the model failed, and not the model. The same request takes the run up again."""


class Misfed(InputError):
    """The guard would feed the model otherwise than its author does, or cannot tell that it would not."""


class UnapprovedInputs(Exception):
    """The model reads columns that it may not have. No real row can have shaped `names`."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        super().__init__(self.names)

    def __str__(self) -> str:
        listed = ", ".join(f"`{name}`" for name in self.names)
        return f"The model reads inputs that are not approved: {listed:.400}. Fit it again without them."


def require(modules: Iterable[str], feature: str, extra: str) -> None:
    """Raise `InputError` unless the modules are installed. None of them is imported."""
    if not all(map(find_spec, modules)):
        raise missing_extra(feature, extra)
