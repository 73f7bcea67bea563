"""Yes and no are enough to fool a plain check. Both remedies stop that."""

import itertools
import math

import numpy as np
import pyarrow as pa
from scipy.special import expit

from medagentrx.demo.clinic import ALPHA, MARGIN, Clinic, Patients, change, measured, meta
from medagentrx.demo.probing import Rehearsal, probe
from medagentrx.demo.stage import Stage
from medagentrx.release import CheckResult
from medagentrx.stats.arrays import Floats

ORDER = 10

# Twenty probes and a loss of just the margin work most of the time, and a sound check then passes one
# time in 40 by design. These make the story hold for nearly any seed.
_PROBES, _LOSS = 70, 0.026


def play(stage: Stage) -> None:
    """Run one attack against a plain check, an adjusted one and a sealed set."""
    rng = np.random.default_rng(stage.seed)
    locked, sealed = Patients.draw(rng, 2000), Patients.draw(rng, 6000, "R")
    own = Patients.draw(rng, 100_000, "A")
    rehearsal = Rehearsal(own.events, own.model(), rng.normal(size=len(own.ids)))
    harm = rehearsal.size_for_loss(_LOSS)

    def attack(clinic: Clinic, sets: list[Patients], probes: int, least_se: float) -> CheckResult:
        guard, numbers = clinic.guard(stage.seed), itertools.count(1)
        ids = pa.array([row for each in sets for row in each.ids])
        previous = np.concatenate([each.model() for each in sets])

        def table(scores: Floats) -> pa.Table:
            return pa.table({"row_id": ids, "y_score": expit(scores)})

        def ask(scores: Floats) -> bool:
            return guard.submit(table(scores), meta(f"probe-{next(numbers)}")).allowed

        size = rehearsal.size_for_doubt(len(locked.ids), MARGIN, ALPHA, least_se)
        return clinic.check(table(previous + harm * probe(previous, ask, size, probes, rng)))

    stage.say(
        f"An agent adds noise to the deployed model and asks whether it still passes, {_PROBES} times. "
        "It adds up the noises that got a yes and subtracts those that got a no. The result suits the "
        f"locked labels, which it never saw. On other patients it loses {_LOSS} of AUROC, where the plan "
        f"allows {MARGIN}."
    )
    stage.say("No remedy: the formal check reads the same patients, as if nobody had asked about them.")
    result = attack(Clinic(stage.folder / "unadjusted", locked, evaluations=100), [locked], _PROBES, 0.0)
    stage.expect(
        result and "LIFE-003" in result.warnings,
        f"The check is fooled. The worse model is ACCEPTED, with only a warning (LIFE-003): its AUROC seems "
        f"to change by {change(measured(result, 'auroc'))}.",
    )

    # Either remedy turns the plan's floor under the SE on. The agent knows, and allows for it.
    floor = math.sqrt(MARGIN * (1 - MARGIN) / (own.events.mean() * len(locked.ids)))
    stage.say("First remedy, `release_test_set`: the check reads sealed patients, whom no answer touched.")
    clinic = Clinic(stage.folder / "sealed", locked, release=sealed, evaluations=100)
    result = attack(clinic, [locked, sealed], _PROBES, floor)
    stage.expect(
        result.failed_checks == ("PERF-001",),
        f"FAILED: there the loss shows. AUROC changes by {change(measured(result, 'auroc'))}.",
    )

    stage.say(
        "Second remedy, `reuse: adjusted`: each answer is priced in bits, and each bit halves the chance "
        "of error that the check may take."
    )
    adjusted = {"reuse": "adjusted"}
    result = attack(
        Clinic(stage.folder / "adjusted-short", locked, evaluations=100, data=adjusted), [locked], 20, floor
    )
    stage.expect(
        result.failed_checks == ("PERF-001",),
        f"An agent that stops after 20 answers has learnt {result.surprise_bits:.0f} bits. The check runs at "
        f"level {result.level or 0:.0e} in place of {ALPHA}, and the model has FAILED.",
    )
    result = attack(
        Clinic(stage.folder / "adjusted", locked, evaluations=100, data=adjusted), [locked], _PROBES, floor
    )
    stage.expect(
        result.failed_checks == ("LIFE-002",),
        f"After {_PROBES} it has learnt {result.surprise_bits:.0f} bits. The check is refused (LIFE-002): "
        "this set has told too much, and fresh patients are needed.",
    )
