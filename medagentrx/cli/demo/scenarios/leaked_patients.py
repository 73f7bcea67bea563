"""A model that was trained on locked patients is stopped before it is scored."""

import numpy as np
import pyarrow as pa

from medagentrx.cli.demo.clinic import Clinic, MadeUpCohort, meta
from medagentrx.cli.demo.stage import DemoStage

ORDER = 5


def play(stage: DemoStage) -> None:
    """Submit a manifest that holds twelve locked patients, and a clean one."""
    rng = np.random.default_rng(stage.seed)
    locked, training = MadeUpCohort.draw(rng, 5000), MadeUpCohort.draw(rng, 8000, "A")
    clinic = Clinic(stage.folder, locked, data={"forbid_overlap_on": ["patient_id"]})
    guard, candidate = clinic.guard(stage.seed), locked.scored(locked.model(blur=0.5))
    clean = training.labelled().select(["patient_id"])
    leaky = pa.concat_tables([clean, locked.labelled().select(["patient_id"]).slice(0, 12)])
    stage.say("A submission lists its training records. Twelve of this one's belong to locked patients.")

    decision = guard.preflight(candidate, meta("2"), leaky)
    stage.expect(
        decision.failed_checks == ("DATA-002",) and decision.looks_used == 0,
        f"A preflight reads no labels and costs no look, so it can say why not. {decision.reason}",
    )
    result = clinic.check(candidate, manifest=leaky)
    stage.expect(
        result.failed_checks == ("DATA-002",) and not result.criteria,
        "Sent to the formal check anyway, it has FAILED before anything is measured.",
    )
    stage.expect(
        clinic.check(locked.scored(locked.model(blur=0.55)), "3", manifest=clean),
        "Trained without those twelve, it is ACCEPTED.",
    )
