"""The ledger's state as bytes, for the store's checkpoint."""

import hashlib
import io
import pickle
import sys
from collections import Counter, defaultdict
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from ledger_store.handover import Handover, Keys
from medagentrx.plan.model import HeldModel
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import KEYS


@cache
def _classes() -> dict[tuple[str, str], type]:
    """Only plain data. A study's folder may come from someone else, and must not be able to run code."""
    modules = {kind.__module__ for kind in KEYS} | {
        name for name in sys.modules if name.startswith("medagentrx.protocol.")
    }
    defined = (
        each for name in modules for each in vars(sys.modules[name]).values() if isinstance(each, type)
    )
    own = (
        each
        for each in defined
        if issubclass(each, Enum)
        or (is_dataclass(each) and each.__module__.startswith("medagentrx.protocol."))
    )
    kinds = (*KEYS, *own, HeldModel, Keys, Handover, Counter, defaultdict, dict, float)
    return {(kind.__module__, kind.__qualname__): kind for kind in kinds}


@cache
def _version() -> bytes:
    """That of the code which folds the entries. Any other could have made another state of them."""
    root = Path(__file__).parents[1]
    kept = {Path(sys.modules[kind.__module__].__file__ or "") for kind in (*KEYS, HeldModel, Keys)}
    files = sorted(kept | {*(root / "protocol").rglob("*.py")})
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).digest()


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _classes():
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a ledger's state")
        return _classes()[module, name]


class StateCodec:
    """For `ledger_store.writer.Writer`."""

    def dumps(self, state: LedgerState) -> bytes:
        """All of it, after the version of the code."""
        return _version() + pickle.dumps(state, pickle.HIGHEST_PROTOCOL)

    def loads(self, data: bytes) -> LedgerState | None:
        """None unless this very code wrote it."""
        stream = io.BytesIO(data)
        if stream.read(len(_version())) != _version():
            return None
        try:
            state = _PlainData(stream).load()
        except pickle.UnpicklingError:
            return None
        return state if isinstance(state, LedgerState) else None
