"""Too few events cannot show that a good model is good."""

from dataclasses import replace

import numpy as np

from medagentrx.cli.demo.clinic import MARGIN, Clinic, MadeUpCohort, change, measured
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.release import CheckResult

ORDER = 2


def play(stage: DemoStage) -> None:
    """Check a model as good as the deployed one on sets of different sizes."""
    rng = np.random.default_rng(stage.seed)

    def check_on(name: str, size: int) -> CheckResult:
        locked = MadeUpCohort.draw(rng, size)
        stage.say(f"The {name} set has {locked}.")
        performance = {"power": {"min_power": 0.8}}
        clinic = Clinic(stage.folder / name, locked, performance=performance)
        retrained = replace(locked, noise=0.96 * locked.noise + 0.28 * rng.normal(size=size))
        return clinic.check(locked.scored(retrained.model()))

    stage.say("A retrained model is exactly as good as the deployed one. It is checked on two test sets.")
    result = check_on("small", 200)
    stage.expect(
        result.failed_checks == ("PERF-001",),
        f"FAILED (PERF-001): AUROC changes by {change(measured(result, 'auroc'))}, so a loss of {MARGIN} "
        "is not ruled out. No evidence of harm is not evidence of no harm.",
    )
    stage.expect(
        "PERF-006" in result.warnings,
        "A warning (PERF-006) says that the set is too small. `medagentrx plan power` tells that beforehand.",
    )
    result = check_on("large", 12_000)
    stage.expect(result, f"ACCEPTED: AUROC changes by {change(measured(result, 'auroc'))}.")
