"""A cap on the share of each ward's patients who set off an alert and have no event.

In a plan: `{validator: false_alerts, by: ward, at_most: 0.25}`.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, ClassVar

from medagentrx.criteria import Assessment, Finding, Measurement, Needs, Severity, Trial, Validator


class FalseAlerts(Validator):
    name = "false_alerts"
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "by": {"type": "string"},
        "at_most": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1, "default": 0.25},
    }

    def configure(self) -> None:
        if self.plan.operating_threshold is None:
            raise ValueError("it needs a threshold for alerts. Set `performance.operating_threshold`.")
        if self.plan.cluster_by:
            raise ValueError("it takes rows to be independent. Use a test set with one row a patient.")
        self.needs = Needs(keys=(self.settings["by"],))

    def measure(self, trial: Trial, level: float) -> Assessment:
        cap, measurements = self.settings["at_most"], []
        false = (trial.candidate.values >= self.plan.operating_threshold) & (trial.cohort.y == 0)
        for ward in trial.cohort.strata(self.settings["by"]):
            share, rows = float(ward.take(false).mean()), len(ward.y)
            measurements.append(
                Measurement(
                    "false_alert_share",
                    estimate=share,
                    se=math.sqrt(share * (1 - share) / rows),
                    test_se=math.sqrt(cap * (1 - cap) / rows),  # at the boundary, so never 0
                    boundary=cap,
                    distance=cap - share,
                    critical=-NormalDist().inv_cdf(level),
                    subgroup=ward.name,
                )
            )
        worst = min(measurements, key=lambda each: each.slack)
        finding = Finding(
            Severity.INFO if worst.passed else Severity.BLOCKER,
            f"In {worst.subgroup}, {worst.estimate:.1%} of patients get a false alert. The cap is {cap:.0%}.",
            "Nothing to do." if worst.passed else "Recalibrate for that ward, or test on more of its rows.",
            {"shares": {each.subgroup: each.estimate for each in measurements}},
        )
        return Assessment(tuple(measurements), finding)
