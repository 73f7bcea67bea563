"""The replies of a served guard that are not a result of `Guard`. Server and clients share them."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Problem:
    """Any reply but 200. `error` names the exception that the Python client raises."""

    error: Literal["InputError", "LedgerError"]
    message: str


@dataclass(frozen=True)
class Health:
    """The reply that shows a server to be up. It says nothing of the study."""

    status: Literal["ok"]


@dataclass(frozen=True)
class Remaining:
    """How many more looks the caller may take."""

    looks_remaining: int


@dataclass(frozen=True)
class Receipt:
    """The ledger's signed head in one line, with which an auditor can later detect a rewrite."""

    receipt: str


@dataclass(frozen=True)
class Waiting:
    """A passed check that waits for approval. An approver signs `subject`, their name and their reason."""

    entry: int
    candidate: str
    subject: tuple[Any, ...]
