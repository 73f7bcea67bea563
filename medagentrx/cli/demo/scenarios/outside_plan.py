"""A change that the plan does not cover is refused, however good the model."""

import numpy as np

from medagentrx.cli.demo.clinic import Clinic, MadeUpCohort, meta
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.guard import Verdict

ORDER = 7


def play(stage: DemoStage) -> None:
    """Submit a perfect model under an unlisted change, and under one that needs a supervisor."""
    locked = MadeUpCohort.draw(np.random.default_rng(stage.seed), 5000)
    guard, candidate = Clinic(stage.folder, locked).guard(stage.seed), locked.scored(locked.model(blur=0.0))
    stage.say("The plan lets an agent retrain the model. Fine-tuning is listed too, but needs a supervisor.")
    for version, modification in (("2", "new-architecture"), ("3", "fine-tune")):
        decision = guard.submit(candidate, meta(version, modification))
        stage.expect(
            (decision.verdict, decision.failed_checks) == (Verdict.OUTSIDE_PLAN, ("PLAN-002",)),
            f"OUTSIDE_PLAN. {decision.reason}",
        )
    stage.expect(decision.looks_used == 0, "Both refusals are on record, and neither cost a look.")
