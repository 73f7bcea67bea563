"""The replies of a served guard that are not a result of `Guard`. Server and clients share them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Problem:
    """Any reply but 200. `error` names the exception that the Python client raises."""

    error: Literal["InputError", "LedgerError"]
    message: str


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]


@dataclass(frozen=True)
class Remaining:
    looks_remaining: int


@dataclass(frozen=True)
class Receipt:
    receipt: str
