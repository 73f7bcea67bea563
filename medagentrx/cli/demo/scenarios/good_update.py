"""A better model gets a yes, and then a release."""

import numpy as np

from medagentrx.cli.demo.clinic import MARGIN, Clinic, MadeUpCohort, change, measured, meta
from medagentrx.cli.demo.stage import DemoStage

ORDER = 1


def play(stage: DemoStage) -> None:
    """Ask for a look at a better model, then release it on the sealed set."""
    rng = np.random.default_rng(stage.seed)
    locked, sealed = MadeUpCohort.draw(rng, 5000), MadeUpCohort.draw(rng, 5000, "R")
    clinic = Clinic(stage.folder, locked, release=sealed)
    stage.say(
        f"A hospital runs a risk model, and an agent may retrain it. A custodian locks {locked} for the "
        f"agent's questions, and seals {sealed} for the release. The approved plan says that a new model "
        f"must be shown to lose less than {MARGIN} of AUROC."
    )

    stage.say("The agent trains a better model and sends its scores to the guard. This is called a look.")
    decision = clinic.guard(stage.seed).submit(locked.scored(locked.model(blur=0.5)), meta("2"))
    stage.expect(
        decision.allowed and decision.verdict is None,
        f"The guard says yes, and gives no figure. {decision.looks_remaining} looks are left.",
    )

    stage.say("A yes releases nothing. A supervisor runs the formal check, on the sealed patients.")
    result = clinic.check(sealed.scored(sealed.model(blur=0.5)))
    stage.expect(result, f"ACCEPTED: AUROC changes by {change(measured(result, 'auroc'))}.")
