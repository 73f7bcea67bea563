"""The mode and the noise of a look, from the caller's wishes and what the plan has fixed."""

from numbers import Real
from typing import Any

from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.protocol.answers.thresholdout import DEFAULT_NOISE_SCALE, Noise

_MOST = {"noise_scale": 1e6, "threshold": 4e6}


def noise_of(
    plan: Plan, mode: str, scale: float | None = None, threshold: float | None = None
) -> Noise | None:
    """None in exact mode."""
    if mode not in ("thresholdout", "exact"):
        raise InputError(f"`mode` is {mode!r:.40}. Choose `thresholdout` or `exact`.")
    if mode not in plan.guard.modes:
        raise InputError(f"The plan's `guard.modes` does not allow {mode} mode. Use {plan.guard.modes[0]}.")
    scale = _chosen("noise_scale", scale, plan.guard.noise_scale, DEFAULT_NOISE_SCALE)
    if scale == 0:
        raise InputError("`noise_scale` must be above 0. For answers without noise, use exact mode.")
    noise = Noise(scale, _chosen("threshold", threshold, plan.guard.threshold, 4 * scale))
    return None if mode == "exact" else noise


def _chosen(name: str, asked: Any, planned: float | None, default: float) -> float:
    if asked is None:
        return float(default if planned is None else planned)
    if not issubclass(type(asked), Real) or not 0 <= asked <= _MOST[name]:
        raise InputError(f"`{name}` is {asked!r:.40}. Give a number of SEs, such as 0.5, or leave it out.")
    if planned not in (None, float(asked)):
        raise InputError(f"The plan fixes `guard.{name}` at {planned}. Leave `{name}` out.")
    return float(asked)
