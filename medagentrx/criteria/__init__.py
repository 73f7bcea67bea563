"""Criteria turn a trial into measurements. The names below are what a third party's validator needs."""

from medagentrx.criteria.measurement import Assessment, Finding, Measurement, Severity
from medagentrx.criteria.protocol import LabelFreeValidator, Needs, Validator
from medagentrx.outcomes.trial import Screening, Trial
from medagentrx.stats.estimate import NotEstimable

__all__ = [
    "Assessment",
    "Finding",
    "LabelFreeValidator",
    "Measurement",
    "Needs",
    "NotEstimable",
    "Screening",
    "Severity",
    "Trial",
    "Validator",
]
