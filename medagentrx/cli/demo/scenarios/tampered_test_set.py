"""One changed label in the test set stops every check."""

from dataclasses import replace

import numpy as np

from medagentrx.cli.demo.clinic import Clinic, MadeUpCohort
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.release import Verdict

ORDER = 6


def play(stage: DemoStage) -> None:
    """Relabel one event, and check against the altered set."""
    locked = MadeUpCohort.draw(np.random.default_rng(stage.seed), 5000)
    clinic, scores = Clinic(stage.folder, locked), locked.model(blur=0.5)
    events = locked.events.copy()
    events[np.where(events, scores, np.inf).argmin()] = False
    stage.say(
        "The plan holds a fingerprint of the locked labels. Someone finds the event that the new model "
        "misses worst, and relabels it."
    )
    result = clinic.check(locked.scored(scores), test_set=replace(locked, events=events).labelled())
    stage.expect(
        (result.verdict, result.failed_checks) == (Verdict.OUTSIDE_PLAN, ("DATA-001",)),
        f"OUTSIDE_PLAN, and the attempt is on record. {' '.join(result.messages)}",
    )
    stage.expect(
        clinic.check(locked.scored(scores)), "On the true labels the check runs, and gives ACCEPTED."
    )
