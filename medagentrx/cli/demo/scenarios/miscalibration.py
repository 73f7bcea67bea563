"""A model that ranks patients well is stopped for overstating their risk."""

import numpy as np
from scipy.special import expit

from medagentrx.cli.demo.clinic import AUROC, Clinic, MadeUpCohort, change, measured
from medagentrx.cli.demo.stage import DemoStage

ORDER = 4


def play(stage: DemoStage) -> None:
    """Check a model whose odds are four times too high, against bounds on the calibration intercept."""
    locked = MadeUpCohort.draw(np.random.default_rng(stage.seed), 5000)
    calibrated = {"metric": "calibration_intercept", "test": "within", "bounds": [-0.25, 0.25]}
    clinic = Clinic(stage.folder, locked, criteria=(AUROC, calibrated))
    inflated = locked.model(blur=0.5) + np.log(4)
    stage.say(
        "The new model was trained with as many events as non-events, and never corrected for that. It "
        f"gives an average risk of {expit(inflated).mean():.0%} to patients of whom "
        f"{locked.events.mean():.0%} have the event."
    )
    result = clinic.check(locked.scored(inflated))
    auroc, intercept = measured(result, "auroc"), measured(result, "calibration_intercept")
    stage.expect(auroc.passed, f"AUROC sees only the ranking, and passes: it changes by {change(auroc)}.")
    stage.expect(
        result.failed_checks == ("PERF-003",),
        f"FAILED (PERF-003): the calibration intercept is {intercept.estimate:.2f}, and the plan allows "
        "-0.25 to 0.25.",
    )
