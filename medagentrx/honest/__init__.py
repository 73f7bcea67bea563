"""The agent's side. Nothing here sees a test label.

Each name is imported when it is first used, so that one extra does not need the others.
"""

import importlib
from typing import Any

from medagentrx.errors import missing_extra

__all__ = ["Critic", "audit_comparison", "critique", "multicalibrate", "run_controls"]

_MODULE_AND_EXTRA = {
    "Critic": ("critic", "critic"),
    "audit_comparison": ("comparison", "honest"),
    "critique": ("critic", "critic"),
    "multicalibrate": ("multicalibration", "mcgrad"),
    "run_controls": ("controls", "honest"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_AND_EXTRA:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extra = _MODULE_AND_EXTRA[name]
    try:
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("medagentrx"):
            raise
        raise missing_extra(f"`{name}`", extra) from error
