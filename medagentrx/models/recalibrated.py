"""A model and a map of its risks as one model, so that one digest and one certificate cover both."""

import json

import numpy as np

from medagentrx.errors import InputError
from medagentrx.models import archive
from medagentrx.models.model import MAP_FILE, RECALIBRATED, Model
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.outcomes.task import Task


def recalibrated(model: Model, risk_map: RiskMap) -> Model:
    """A second recalibration joins the first, so there is never more than one map."""
    inner, earlier = parts_of(model, risk_map.task)
    written = json.dumps((risk_map.after(earlier) if earlier else risk_map).written, indent=2).encode()
    return Model.from_bytes(
        archive.of_members([(inner.file_name, inner.content, False), (MAP_FILE, written + b"\n", False)])
    )


def parts_of(model: Model, task: Task) -> tuple[Model, RiskMap | None]:
    """The model that is run, and any map that its risks then go through."""
    if model.format != RECALIBRATED:
        return model, None
    files = archive.contents_of(model.content)
    try:
        written = json.loads(files.pop(MAP_FILE))
        risk_map = RiskMap.of(written, task)
        sound = (
            written.keys() <= {"intercept", "slope"}
            and np.isfinite(risk_map.intercepts + risk_map.slopes).all()
        )
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        sound = False
    if not sound:
        raise InputError(f'The model\'s {MAP_FILE} is no map. Write it as {{"intercept": -1.1, "slope": 1}}.')
    if (inner := Model.from_bytes(*files.values())).format == RECALIBRATED:
        raise InputError(f"The model holds a second {MAP_FILE}. Join the two maps into one.")
    return inner, risk_map
