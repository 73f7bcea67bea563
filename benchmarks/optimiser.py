"""How often the best of 200 equally bad prompts is released, and how often a fooled judge's favourite is.

    python -m benchmarks.optimiser [--draws 4000] [--studies 12]

Each bad model loses exactly the margin in truth.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from medagentrx import Study
from medagentrx.cli.demo.clinic import ALPHA, MARGIN
from medagentrx.cli.demo.optimising import CASES, PROMPTS, answers, rates
from medagentrx.stats.powered import corrected_mean


def is_released(rng: np.random.Generator) -> bool:
    """In a real study that seals nothing, where the optimiser asks of each prompt whether it is better."""
    current, prompts = answers(rng, PROMPTS)
    ids, right = np.arange(CASES), rng.integers(10_000, size=CASES).astype(str)
    first, *tables = (
        pa.table({"row_id": ids, "y_pred": np.where(each, right, "wrong")}) for each in (current, *prompts)
    )
    with tempfile.TemporaryDirectory() as folder:
        options = {"task": "graded", "grader": "exact", "reuse": "adjusted", "looks": PROMPTS, "quiet": True}
        study = Study.create(first.append_column("y_true", pa.array(right)), out=Path(folder), **options)
        meta, best = {"version": "2", "modification_id": "M1"}, tables[0]
        for table in tables:
            best = table if study.submit(table, meta, ask="better") else best
        return bool(study.check(best, meta))


def passes_people(rng: np.random.Generator, graded: int, fooled: float, noise: float) -> bool:
    """The judge sees two equal models. In truth the candidate fails on the share `fooled` of the cases."""
    judged = rng.choice([-1.0, 0.0, 1.0], CASES, p=[noise / 2, 1 - noise, noise / 2])
    true = np.where(rng.random(CASES) < fooled, -1.0, judged)
    true[graded:] = np.nan
    value, _, gap = corrected_mean(true, judged, ALPHA)
    return value - gap > -MARGIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4000)
    parser.add_argument("--studies", type=int, default=12)
    asked, rng = parser.parse_args(), np.random.default_rng(0)
    plain, sealed = rates(rng, asked.draws)
    print(f"A plain test of the cases that were tried: {plain:.1%}\nA check of sealed cases: {sealed:.1%}")
    print(
        "| People graded | Fooled judge, like outputs | Fooled judge, 10% differ | Equal model, 2% differ |"
    )
    for graded in (50, 200, 400):
        worlds = ((MARGIN, 0.0), (MARGIN, 0.1), (0.0, 0.02))
        shares = (np.mean([passes_people(rng, graded, *w) for _ in range(asked.draws // 2)]) for w in worlds)
        print(f"| {graded} | {' | '.join(f'{each:.1%}' for each in shares)} |", flush=True)
    released = sum(is_released(rng) for _ in range(asked.studies))
    print(f"Real studies that seal nothing, after {PROMPTS} looks: {released} of {asked.studies} released")


if __name__ == "__main__":
    main()
