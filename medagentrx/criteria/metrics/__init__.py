"""The metrics that a plan can name. Each is written once, against an endpoint or against whole rows."""

from medagentrx.criteria.metrics import calibration, grades, losses, ranks, thresholds
from medagentrx.criteria.metrics.base import Metric

METRICS: dict[str, type[Metric]] = {
    found.name: found
    for module in (ranks, thresholds, losses, calibration, grades)
    for found in vars(module).values()
    if isinstance(found, type) and issubclass(found, Metric) and "name" in vars(found)
}
