"""A model as bytes, and running it where it can do no harm. See `docs/reference/model-formats.md`."""

from medagentrx.models.failures import Misfed, ModelFailure, UnapprovedInputs
from medagentrx.models.limits import Limits
from medagentrx.models.made_up import Input, made_up_rows
from medagentrx.models.model import Model
from medagentrx.models.runner import Runner, run
from medagentrx.models.standby import keep_ready

__all__ = [
    "Input",
    "Limits",
    "Misfed",
    "Model",
    "ModelFailure",
    "Runner",
    "UnapprovedInputs",
    "keep_ready",
    "made_up_rows",
    "run",
]
