"""The best of 200 equally bad prompts fools a plain test. It does not fool a formal check."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from medagentrx.api import Study
from medagentrx.cli.demo.clinic import ALPHA, MARGIN, change, measured, meta
from medagentrx.cli.demo.optimising import CASES, PROMPTS, answers, rates
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.store import names

ORDER = 11
_DRAWS = 1000


def play(stage: DemoStage) -> None:
    """Take one optimiser's choice through a real study, and then count over many optimisers."""
    rng = np.random.default_rng(stage.seed)
    current, prompts = answers(rng, PROMPTS, 2 * CASES)
    ids, right = np.arange(2 * CASES), rng.integers(10_000, size=2 * CASES).astype(str)
    outputs = np.where(current, right, "wrong")
    cases = pa.table({"row_id": ids, "y_true": right, "y_pred": outputs})
    options = {"task": "graded", "grader": "exact", "seal": 0.5, "seed": stage.seed}
    study = Study.create(cases, quiet=True, out=stage.folder, **options)
    seen = np.asarray(pq.read_table(stage.folder / names.AGENT_FEATURES)["row_id"]).astype(int)
    gains = prompts[:, seen].mean(axis=1) - current[seen].mean()
    stage.say(
        f"An optimiser tries {PROMPTS} prompts on {len(seen):,} cases. Each is in truth {MARGIN} worse than "
        f"the current one, which the plan rules out. By luck, the best seems to change by {gains.max():+.3f}."
    )
    best = pa.table({"row_id": ids, "y_pred": np.where(prompts[gains.argmax()], right, "wrong")})
    result = study.check(best, meta("best", "M1"))
    stage.say(
        f"A formal check grades its outputs on sealed cases. There the mean grade changes by "
        f"{change(measured(result, 'mean_grade'))}, and the verdict is {result.verdict.value}."
    )
    plain, sealed = rates(rng, _DRAWS)
    stage.expect(
        plain > 0.5,
        f"Of {_DRAWS:,} such optimisers, {plain:.0%} pass a plain test on the cases that they tried.",
    )
    stage.expect(
        sealed < 1.6 * ALPHA,  # so few draws can stray above the level
        f"The check's test passes {sealed:.1%}. In the long run that is at most {ALPHA:.1%}.",
    )
