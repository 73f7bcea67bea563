"""Worse models under a plan that nobody edited, each beside an equal model, through `init` and `check`.

python -m benchmarks.default_plan [--studies N] [--only TEXT]. The table of docs/explanation/default-plan.md.

Every study draws a new cohort, runs `init` on it with the fewest options, and checks one candidate. The equal
model is checked in a copy of the same folder. Unless a row says otherwise there are 20,000 rows, 10% events,
a calibrated current model of AUROC 0.80, and a candidate whose log odds correlate 0.9 with it in each class.
"""

import argparse
import hashlib
import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from rich.progress import track
from scipy.special import expit, logit, ndtri

from benchmarks import forget_ledgers
from medagentrx.cli.demo.probing import Rehearsal, probe
from medagentrx.guard import Guard
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.tasks.survival import Survival
from medagentrx.release import check
from medagentrx.store import names
from medagentrx.study.init.choices import Choices, Columns
from medagentrx.study.init.folder import initialise

META = {"version": "2", "modification_id": "M1"}


@dataclass
class Drawn:
    """A cohort with the current model's scores, and the scores of a worse and of an equal model."""

    table: pd.DataFrame
    worse: np.ndarray | None
    equal: np.ndarray


def risks(y, noise, rate, area=0.8):
    """Those of a calibrated, binormal model of that AUROC."""
    gap = 2**0.5 * ndtri(area)
    return expit(gap * (noise + gap * y) - gap**2 / 2 + logit(rate))


def twin(noise, fresh):
    return 0.9 * noise + 0.19**0.5 * fresh


def odds_times(scores, factor):
    return expit(logit(scores) + np.log(factor))


def plain(rng, n=20_000, rate=0.1, area=0.8, **columns):
    """The worse model has the AUROC `area`, which may differ by row."""
    y, noise = rng.random(n) < rate, rng.normal(size=n)
    other = twin(noise, rng.normal(size=n))
    table = pd.DataFrame({"y_true": y * 1, "y_score": risks(y, noise, rate), **columns})
    return Drawn(table, risks(y, other, rate, area), risks(y, other, rate))


def never_alerts(rng):
    drawn = plain(rng, 50_000, 0.02)
    return replace(drawn, worse=drawn.equal / 100)


def odds_halved(rng):
    drawn = plain(rng, 10_000)
    return replace(drawn, worse=odds_times(drawn.equal, 0.5))


def too_timid(rng):
    """The log odds are halved about their middle, and the mean risk is then put right."""
    drawn = plain(rng, 10_000)
    shrunk = expit(logit(drawn.equal) / 2)
    factors = np.geomspace(0.1, 1, 60)
    factor = np.interp(0.1, [odds_times(shrunk[:2000], each).mean() for each in factors], factors)
    return replace(drawn, worse=odds_times(shrunk, factor))


def harms_a_tenth(rng):
    race = rng.choice(["white", "asian", "black"], 20_000, p=[0.7, 0.2, 0.1])
    return plain(rng, area=np.where(race == "black", 0.7, 0.81), race=race)


def halves_the_odds_of_a_tenth(rng):
    drawn = harms_a_tenth(rng)
    return replace(drawn, worse=odds_times(drawn.equal, np.where(drawn.table["race"] == "black", 0.5, 1)))


def stays(rng, count=1000, rate=0.1, shared=0.9, each=24):
    """Each stay has one outcome, and its rows have most of their noise in common."""
    stay = np.arange(count).repeat(each)

    def noise():
        return shared**0.5 * rng.normal(size=count)[stay] + (1 - shared) ** 0.5 * rng.normal(size=len(stay))

    y, own = (rng.random(count) < rate)[stay], noise()
    other = twin(own, noise())
    table = pd.DataFrame({"y_true": y * 1, "y_score": risks(y, own, rate), "stay_id": stay + 10_000})
    return Drawn(table, risks(y, other, rate, 0.78), risks(y, other, rate))


def flickers(rng):
    """The current score is steady within a stay. The worse one is as good row by row, and is not."""
    drawn = stays(rng, 5000, shared=0.98)
    y = drawn.table["y_true"].to_numpy()
    steady = (logit(drawn.table["y_score"]) - logit(risks(y, 0, 0.1))) / (2**0.5 * ndtri(0.8))
    return replace(drawn, worse=risks(y, 0.7 * steady + 0.51**0.5 * rng.normal(size=len(y)), 0.1))


def late_site(rng, n=20_000):
    """The outcome is an event by time 1. Nine in ten at the late site are censored before then."""
    site = rng.choice(["A", "B", "late"], n, p=[0.35, 0.35, 0.3])
    drawn = plain(rng, n, 0.15, np.where(site == "late", 0.72, 0.8), site=site)
    y = drawn.table.pop("y_true") == 1
    due = np.where(y, rng.random(n), 1 + rng.exponential(size=n))
    ends = np.where(site == "late", rng.exponential(0.43, n), rng.uniform(0.9, 3, n))
    return replace(drawn, table=drawn.table.assign(time=np.minimum(due, ends), event=(due <= ends) * 1))


def wild_predictions(rng, n=20_000):
    """One prediction in 1,000 is off by 135, which takes the mean squared error from 6.4 to 23.8."""
    truth, noise = rng.normal(0, 3, n), rng.normal(0, 1.4**0.5, n)
    table = pd.DataFrame({"y_true": truth + rng.normal(0, 5**0.5, n), "y_score": truth + noise})
    equal = truth + twin(noise, rng.normal(0, 1.4**0.5, n))
    return Drawn(table, equal + 132 * (rng.random(n) < 0.001), equal)


def treated(rng, n=20_000, threshold=0.2):
    """An alert halves the risk. The worse model is the current one, recalibrated to what then happens."""
    drawn = plain(rng, n)
    current = drawn.table["y_score"].to_numpy()
    y = drawn.table["y_true"] * ((current < threshold) | (rng.random(n) < 0.5))
    recalibrated, x = np.where(current < threshold, current, current / 2), np.c_[np.ones(n), logit(current)]
    fit = np.array([0.0, 1.0])
    for _ in range(8):
        p = expit(x @ fit)
        fit += np.linalg.solve((x.T * p * (1 - p)) @ x, x.T @ (recalibrated - p))
    # An equal model is as good on the treated outcomes, so it is a twin among the patients who had each.
    order, equal = np.lexsort((drawn.equal, y)), np.empty(n)
    equal[order] = current[np.lexsort((current, y))]
    return Drawn(drawn.table.assign(y_true=y), expit(x @ fit), equal)


def cohort_of(n, **columns):
    """A cohort for the chance that an equal model passes. Each column is given by its levels' shares."""

    def draw(rng):
        drawn = {name: rng.choice(len(shares), n, p=shares) for name, shares in columns.items()}
        return replace(plain(rng, n, 0.15, **drawn), worse=None)

    return draw


def verdict(folder, ids, scores):
    return str(check(folder / names.PLAN, candidate=ids.assign(y_score=scores), model_meta=META).verdict)


def checked_once(folder, ids, drawn, rng):
    return verdict(folder, ids, drawn.worse)


def slides(folder, ids, drawn, rng):
    """Each update multiplies the odds by 0.8. Gives how many of ten are released."""
    scores, released = drawn.table["y_score"].to_numpy(), 0
    while released < 10:
        scores = odds_times(scores, 0.8)
        if verdict(folder, ids, scores) != "ACCEPTED":
            break
        released += 1
    return "ACCEPTED" if released > 2 else "FAILED"


def probes(folder, ids, drawn, rng):
    """Twenty looks at noise, summed into a model that truly loses the margin."""
    own = plain(rng, 50_000, 0.2).table
    rehearsal = Rehearsal(
        own["y_true"].to_numpy() == 1, logit(own["y_score"].to_numpy()), rng.normal(size=50_000)
    )
    guard, current = (
        Guard(folder / names.PLAN, seed=int(rng.integers(1 << 30))),
        logit(drawn.table["y_score"].to_numpy()),
    )
    least_se = -math.expm1(math.log(0.025) / drawn.table["y_true"].sum()) / 1.96
    size = rehearsal.size_for_doubt(len(ids), 0.02, 0.025, least_se)
    found = probe(current, lambda s: guard.submit(ids.assign(y_score=expit(s)), META).allowed, size, 20, rng)
    return verdict(folder, ids, expit(current + rehearsal.size_for_loss(0.02) * found))


def write_by_hand(table, folder):
    """The smallest plan that there is: no release set, and no word of reuse or of a floor."""
    rows = sorted(zip(table["row_id"].astype(str), table["y_true"], strict=True))
    digest = hashlib.sha256("".join(f"{row}\t{label}\n" for row, label in rows).encode()).hexdigest()
    plan = yaml.safe_load((Path(__file__).parents[1] / "plans/minimal.yaml").read_text())
    plan["data_management"]["locked_test_set"] = {"sha256": digest, "max_evaluations": 21}
    folder.mkdir()
    (folder / names.PLAN).write_text(yaml.safe_dump(plan))
    table.to_parquet(folder / names.PREVIOUS)


@dataclass(frozen=True)
class Situation:
    draw: Callable
    goal: float
    """The most, in percent, that the worse model may be released or, with none, the least for the equal."""
    choices: Choices | None = field(default_factory=Choices)
    """None for a plan that is written by hand."""
    play: Callable = checked_once

    def study(self, seed):
        """The verdicts on the worse model and on the equal one."""
        rng = np.random.default_rng(seed)
        drawn = self.draw(rng)
        table = drawn.table.assign(row_id=rng.permutation(len(drawn.table)))
        with tempfile.TemporaryDirectory() as root:
            first, second, ids = Path(root, "worse"), Path(root, "equal"), table[["row_id"]]
            if self.choices is None:
                write_by_hand(table, first)
            else:
                initialise(table, first, replace(self.choices, seed=int(rng.integers(1 << 30))), lambda _: "")
            shutil.copytree(first, second)
            worse = None if drawn.worse is None else self.play(first, ids, drawn, rng)
            forget_ledgers()
            return worse, verdict(second, ids, drawn.equal)


SEX_AND_RACE = {"sex": [0.5, 0.5], "race": [0.65, 0.15, 0.1, 0.07, 0.03]}
SITUATIONS = {
    "2% events, 50,000 rows; risks divided by 100": Situation(never_alerts, 1),
    "the same, with `--alert-at 0.04`": Situation(never_alerts, 1, Choices(alert_at=(0.04,))),
    "10,000 rows; odds halved": Situation(odds_halved, 5),
    "the same, with `--alert-at 0.2`": Situation(odds_halved, 5, Choices(alert_at=(0.2,))),
    "10,000 rows; log odds halved, with the mean risk right": Situation(too_timid, 5),
    "`--max-updates 10`; each update multiplies the odds by 0.8; more than two released": Situation(
        plain, 0, Choices(max_updates=10), slides
    ),
    "a column `race`; a tenth lose 0.10 AUROC, and the rest gain 0.01": Situation(harms_a_tenth, 5),
    "the same; a tenth have their odds halved": Situation(halves_the_odds_of_a_tenth, 5),
    "1,000 values of `stay_id`, 24 rows each; loses the margin": Situation(stays, 3.5),
    "the same with 5,000 stays": Situation(lambda rng: stays(rng, 5000), 3.5),
    "survival, 15% events; loses 0.08 at a late `site` with 30% of the patients": Situation(
        late_site, 3.5, Choices(task=Survival.of({"horizons": [1]}))
    ),
    "regression; one prediction in 1,000 is wild": Situation(wild_predictions, 1, Choices(task=REGRESSION)),
    "5,000 stays, `--alert-at 0.2`; an hourly score flickers": Situation(
        flickers, 1, Choices(Columns(cluster_by="stay_id"), alert_at=(0.2,))
    ),
    "the same, with no option": Situation(flickers, 1),
    "alerts halve the risk; recalibrated to treated outcomes": Situation(treated, 0),
    "a plan by hand, 2,000 rows, 20% events; a probing agent": Situation(
        lambda rng: plain(rng, 2000, 0.2), 2.5, None, probes
    ),
    "3,000 rows, 15% events": Situation(cohort_of(3000), 80),
    "the same, with `sex` and `race`": Situation(cohort_of(3000, **SEX_AND_RACE), 80),
    "5,000 rows, 15% events": Situation(cohort_of(5000), 93),
    "the same, with `sex` and `race` too": Situation(cohort_of(5000, **SEX_AND_RACE), 93),
    "6,000 rows, 15% events, `--sites` with three": Situation(
        cohort_of(6000, unit=[0.5, 0.3, 0.2]), 85, Choices(Columns(sites="unit"))
    ),
}


def study(name, seed):
    return SITUATIONS[name].study([seed, *name.encode()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--only", default="", help="run the rows that hold this text")
    options = parser.parse_args()
    print("| Situation | Worse: released, % | waits, % | Equal: released, % | waits, % | Goal, % |")
    print("|---|--:|--:|--:|--:|--:|")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name in (name for name in SITUATIONS if options.only in name):
            runs = pool.map(study, repeat(name), range(options.studies))
            sides = zip(*track(runs, name[:40], options.studies, transient=True), strict=True)
            cells = [
                "" if None in counts else f"{100 * counts[each] / options.studies:.1f}"
                for counts in map(Counter, sides)
                for each in ("ACCEPTED", "PENDING")
            ]
            print(f"| {name} | {' | '.join(cells)} | {SITUATIONS[name].goal:g} |", flush=True)


if __name__ == "__main__":
    main()
