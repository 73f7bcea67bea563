"""A model that is better on average is stopped for being worse in the very old."""

import numpy as np

from medagentrx.cli.demo.clinic import Clinic, MadeUpCohort, change, measured
from medagentrx.cli.demo.stage import DemoStage

ORDER = 3


def play(stage: DemoStage) -> None:
    """Check a model that gains on nine patients in ten and loses on the oldest."""
    locked = MadeUpCohort.draw(np.random.default_rng(stage.seed), 12_000)
    clinic = Clinic(stage.folder, locked, performance={"subgroups": {"by": ["age"], "max_drop": 0.05}})
    stage.say(
        "One patient in ten is 80 or over. The new model is better for everyone else, and much worse for "
        "them. The plan lets no age group lose 0.05 of AUROC."
    )
    result = clinic.check(locked.scored(np.where(locked.elderly, locked.model(3.0), locked.model(0.4))))
    overall = measured(result, "auroc", subgroup=None)
    elderly = measured(result, "auroc", subgroup="age=80 or over")
    stage.expect(overall.passed, f"Over all patients it passes: AUROC changes by {change(overall)}.")
    stage.expect(
        result.failed_checks == ("PERF-005",) and not elderly.passed,
        f"FAILED (PERF-005): at 80 or over AUROC changes by {change(elderly)}.",
    )
