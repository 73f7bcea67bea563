"""Yes and no are enough to fool a plain test. They do not fool a formal check."""

import itertools

import numpy as np
import pyarrow as pa
from scipy.special import expit

from medagentrx.cli.demo.clinic import ALPHA, MARGIN, Clinic, MadeUpCohort, change, measured, meta
from medagentrx.cli.demo.probing import Rehearsal, probe
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.criteria.hypotheses import traceless_loss
from medagentrx.release import CheckResult
from medagentrx.stats.arrays import Floats
from medagentrx.stats.auroc import Layout, Ranking, from_placements, placements
from medagentrx.stats.estimate import critical_value

ORDER = 10

# Twenty probes and a loss of just the margin work most of the time, and a sound check then passes one
# time in 40 by design. These make the story hold for nearly any seed.
_PROBES, _LOSS = 70, 0.026


def play(stage: DemoStage) -> None:
    """Run one attack, and put its model to a plain test, to a check of those rows and to a sealed set."""
    rng = np.random.default_rng(stage.seed)
    locked, sealed = MadeUpCohort.draw(rng, 2000), MadeUpCohort.draw(rng, 6000, "R")
    own = MadeUpCohort.draw(rng, 100_000, "A")
    rehearsal = Rehearsal(own.events, own.model(), rng.normal(size=len(own.ids)))
    # The agent knows the guard's floor under the SE, and allows for it.
    floor = traceless_loss(1.0, own.events.mean() * len(locked.ids), ALPHA) / critical_value(ALPHA)
    size = rehearsal.size_for_doubt(len(locked.ids), MARGIN, ALPHA, floor)
    harm = rehearsal.size_for_loss(_LOSS)

    def attack(name: str, probes: int, release: MadeUpCohort | None = None) -> tuple[Floats, CheckResult]:
        clinic = Clinic(stage.folder / name, locked, release=release, evaluations=100)
        guard, numbers = clinic.guard(stage.seed), itertools.count(1)
        sets = [locked, release] if release else [locked]
        ids = pa.array([row for each in sets for row in each.ids])
        previous = np.concatenate([each.model() for each in sets])

        def table(scores: Floats) -> pa.Table:
            return pa.table({"row_id": ids, "y_score": expit(scores)})

        def ask(scores: Floats) -> bool:
            return guard.submit(table(scores), meta(f"probe-{next(numbers)}")).allowed

        found = previous + harm * probe(previous, ask, size, probes, rng)
        return found, clinic.check(table(found))

    stage.say(
        f"An agent adds noise to the deployed model and asks whether it still passes, {_PROBES} times. "
        "It adds up the noises that got a yes and subtracts those that got a no. The result suits the "
        f"locked labels, which it never saw. On other patients it loses {_LOSS} of AUROC, where the plan "
        f"allows {MARGIN}."
    )
    found, result = attack("adjusted", _PROBES)
    layout = Layout.of(locked.events)
    after, before = (placements(Ranking.of(each), layout) for each in (found, locked.model()))
    plain = from_placements(after - before, layout)
    worst = plain.value - critical_value(ALPHA) * plain.se
    stage.expect(
        worst > -MARGIN,
        "A plain test reads the same patients as if nobody had asked about them, and it is fooled. AUROC "
        f"seems to change by {plain.value:+.3f} (at worst {worst:+.3f}).",
    )
    stage.say("The guard prices each answer in bits, and each bit halves the chance of error that it allows.")
    stage.expect(
        result.failed_checks == ("LIFE-002",),
        f"This agent has learnt {result.surprise_bits:.0f} bits. The check is refused (LIFE-002): this set "
        "has told too much, and fresh patients are needed.",
    )
    _, result = attack("adjusted-short", 20)
    stage.expect(
        result.failed_checks == ("PERF-001",),
        f"An agent that stops after 20 answers has learnt {result.surprise_bits:.0f} bits. The check runs at "
        f"level {result.level or 0:.0e} in place of {ALPHA}, and the model has FAILED.",
    )

    stage.say("With a `release_test_set`, the check reads sealed patients, whom no answer touched.")
    _, result = attack("sealed", _PROBES, sealed)
    stage.expect(
        result.failed_checks == ("PERF-001",),
        f"FAILED: there the loss shows. AUROC changes by {change(measured(result, 'auroc'))}.",
    )
