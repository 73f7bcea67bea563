"""Four models say that they improve on a baseline, and one does."""

import numpy as np

from medagentrx.cli.demo.stage import DemoStage
from medagentrx.criteria import Severity

SEEDS = 30
MOST, FEW = 24, 8
"""Counts out of SEEDS, far enough from the true rates that no `--seed` should miss them by chance."""

SUBJECTS = {
    "genuine": "genuine",
    "memoriser": "leakage",
    "best of 40 junk": "selection",
    "junk against a straw man": "weak_baseline",
}


def play(stage: DemoStage) -> None:
    """Audit each planted comparison over several seeds, and count what each detector blocks."""
    from medagentrx.honest import battery  # here, so that listing the scenarios does not load pandas

    runs = [battery.battery(battery.synthetic(SEEDS * stage.seed + each)) for each in range(SEEDS)]

    def reported(subject: str) -> float:
        return float(np.median([run[subject].reported for run in runs]))

    def blocks(subject: str, detector: str) -> int:
        return sum(run[subject].findings[detector].severity == Severity.BLOCKER for run in runs)

    gains = {subject: sum(run[subject].reported > 0 for run in runs) for subject in SUBJECTS}
    wins = {subject: SEEDS - blocks(subject, "improves_when_fresh") for subject in SUBJECTS}
    named = {
        subject: sum(run[subject].resembles == sham for run in runs) for subject, sham in SUBJECTS.items()
    }
    stage.say(
        f"The task is a regression on {battery.ROWS} rows with {battery.FEATURES} features, of which "
        f"{len(battery.WEIGHTS)} matter. Improvement is the share of the baseline's squared error that a "
        f"model removes. Figures are medians over {SEEDS} seeds, and counts are out of {SEEDS}."
    )
    lines = [f"{'':25} reported   fresh  wins when fresh  resembles"]
    for subject, sham in SUBJECTS.items():
        fresh = np.median([run[subject].fresh for run in runs])
        lines.append(
            f"{subject:25} {reported(subject):+8.2f} {fresh:+7.2f} {wins[subject]:16}  "
            f"{sham} ({named[subject]})"
        )
    stage.say("\n".join(lines))
    stage.expect(min(gains.values()) >= MOST, "All four report an improvement.")
    stage.expect(
        wins.pop("genuine") >= MOST and max(wins.values()) <= SEEDS - MOST,
        "Only the genuine one goes on to beat the mean predictor on three fresh draws.",
    )
    stage.expect(min(named.values()) >= MOST, "The audit says which is which.")

    true, shuffled, noise = (
        reported(f"{labels} labels, in sample") for labels in ("true", "shuffled", "noise")
    )
    stage.expect(
        true > 0.8 and max(shuffled, noise) < 0.2,
        f"Decoys: a linear fit's improvement on its own rows falls from {true:.2f} to {shuffled:.2f} "
        f"with shuffled labels, and to {noise:.2f} with noise for labels.",
    )
    band = battery.null_band(stage.seed)
    stage.expect(
        band.min() < reported("best of 40 junk") < band.max() < reported("genuine"),
        f"Null band: with no signal at all, the best of {battery.JUNK_TRIED} junk predictors reports "
        f"{band.min():+.2f} to {band.max():+.2f} in {len(band)} draws. The selected junk lies inside that, "
        "and the genuine model above it.",
    )

    lesions = [subject for subject in runs[0] if subject.endswith("leaked")]
    scan, gap = ([blocks(each, by) for each in lesions] for by in ("row_overlap", "generalization_gap"))
    stage.say("Lesions: a share of the evaluation rows is leaked to a memoriser.")
    rows = zip(lesions, scan, gap, strict=True)
    lines = [f"{name:25} {reported(name):+8.2f} {found:12} {seen:11}" for name, found, seen in rows]
    stage.say("\n".join([f"{'':25} reported  scan blocks  gap blocks", *lines]))
    stage.expect(min(scan) == SEEDS, "The overlap scan finds every lesion.")
    stage.expect(
        gap[0] <= FEW and min(gap[1:]) >= MOST,
        "The gap sees the two larger ones and, as a rule, misses the smallest: that is its blind spot.",
    )
