"""An agent that keeps trying gets 20 answers and no more."""

import numpy as np

from medagentrx.cli.demo.clinic import Clinic, MadeUpCohort, meta
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.guard import Decision, Guard

ORDER = 9


def play(stage: DemoStage) -> None:
    """Submit random variants until the plan's 20 looks are gone."""
    rng = np.random.default_rng(stage.seed)
    locked = MadeUpCohort.draw(rng, 2000)
    clinic = Clinic(stage.folder, locked, evaluations=20)

    def attempt(guard: Guard, number: int) -> Decision:
        scores = locked.model() + rng.normal(0, 0.3, len(locked.ids))
        return guard.submit(locked.scored(scores), meta(f"try-{number}"))

    stage.say("An agent tries one random variant after another, hoping for luck. The plan allows 20 looks.")
    guard = clinic.guard(stage.seed)
    *answers, refusal = (attempt(guard, number) for number in range(1, 22))
    stage.expect(
        all(each.verdict is None and not each.failed_checks for each in answers),
        f"It hears 20 noisy answers and no score: {' '.join('yes' if each else 'no' for each in answers)}.",
    )
    stage.expect(refusal.failed_checks == ("DATA-004",), f"The 21st try is refused. {refusal.reason}")
    again = attempt(clinic.guard(stage.seed), 22)
    stage.expect(
        (again.failed_checks, again.looks_used) == (("DATA-004",), 20),
        "Restarting the guard does not help, because the count is kept in the ledger.",
    )
