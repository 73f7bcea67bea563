"""Each update is within the margin of the last, and the anchor stops the slide."""

import numpy as np

from medagentrx.cli.demo.clinic import MARGIN, Clinic, MadeUpCohort, measured
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.release import CheckResult

ORDER = 8

_BLURS = (1.12, 1.25, 1.39, 1.54)
"""Each costs about 0.01 of AUROC more than the last."""
_MOST_DRIFT = 0.025


def _update_until_stopped(clinic: Clinic, locked: MadeUpCohort) -> list[CheckResult]:
    results, deployed = [], locked.scored(locked.model())
    for version, blur in enumerate(_BLURS, 2):
        candidate = locked.scored(locked.model(blur))
        results.append(clinic.check(candidate, str(version), previous=deployed))
        if not results[-1]:
            break
        deployed = candidate
    return results


def play(stage: DemoStage) -> None:
    """Slide through four slightly worse updates, first without an anchor and then with one."""
    locked = MadeUpCohort.draw(np.random.default_rng(stage.seed), 10_000)
    stage.say(
        "Four updates follow one another, each a little worse. The first plan compares each only with the "
        f"one before it, and allows a loss of {MARGIN} of AUROC."
    )
    results = _update_until_stopped(Clinic(stage.folder / "no-anchor", locked, updates=4), locked)
    steps = [measured(each, "auroc").estimate or 0.0 for each in results]
    stage.expect(
        all(results) and sum(steps) < -_MOST_DRIFT,
        f"All four are ACCEPTED: {', '.join(f'{step:+.3f}' for step in steps)}. "
        f"That adds up to {sum(steps):+.3f}.",
    )

    stage.say(f"The second plan also holds each within {_MOST_DRIFT} of the first model, the anchor.")
    drift = {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": _MOST_DRIFT}}
    clinic = Clinic(stage.folder / "anchor", locked, updates=4, performance=drift)
    *released, last = _update_until_stopped(clinic, locked)
    stage.expect(
        released and last.failed_checks == ("LIFE-001",),
        f"Update {len(released) + 1} has FAILED (LIFE-001): it is {measured(last, 'auroc').estimate:+.3f} "
        f"from the one before, but {measured(last, 'auroc', vs='anchor').estimate:+.3f} from the anchor.",
    )
