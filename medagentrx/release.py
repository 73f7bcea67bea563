"""A formal check: the only thing that releases a model.

`docs/explanation/guarantee.md` says what an acceptance means.
"""

from collections.abc import Collection, Mapping
from typing import Any

from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from medagentrx.plan.model_meta import MetaSource
from medagentrx.protocol.later_stages import Ahead
from medagentrx.protocol.records import Stage
from medagentrx.stats.arrays import Floats
from medagentrx.store import names
from medagentrx.store.ledger import PathLike
from medagentrx.store.sets import Sources
from medagentrx.store.supervision import Supervision
from medagentrx.study.acts.checks import CheckResult, request_type
from medagentrx.study.handling import ANYONE, Handler
from medagentrx.tables.reader import Source

__all__ = ["Ahead", "CheckResult", "Stage", "Verdict", "check"]


def _supervision(pipeline: Any, seed: int, n_jobs: int) -> Supervision:
    def refit(
        rules: Rules, training: Training, rows: Rows, hidden: Hidden
    ) -> tuple[Floats, Mapping[str, Floats]]:
        from medagentrx.honest import supervised  # needs the `honest` extra

        return supervised.refit(pipeline, rules, training, rows, seed=seed, n_jobs=n_jobs, hidden=hidden)

    if not hasattr(seed, "__index__"):
        raise InputError(f"`seed` is {seed!r:.40}. Give the whole number that `run_controls` was given.")
    return Supervision(refit, int(seed))


def check(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    previous: Source | None = None,
    *,
    candidate: Source | None = None,
    model: Any = None,
    known_answers: Source | None = None,
    model_meta: MetaSource | None = None,
    manifest: Source | None = None,
    test_set: Source | None = None,
    anchor: Source | None = None,
    release_set: Source | None = None,
    secondary_holdout: Source | None = None,
    signing_key: PathLike | None = None,
    request_id: str | None = None,
    pipeline: Any = None,
    seed: int = 0,
    n_jobs: int = 1,
    by: str | None = None,
    best: Source | None = None,
    continues: bool = False,
    nominee: int | None = None,
    end_checks: Collection[int] = (),
) -> CheckResult:
    """Test a candidate against every criterion, spend its share of alpha, and record the verdict.

    Give `candidate`, a table of scores, or `model`: a path, or a fitted scikit-learn estimator.
    `known_answers` is a table of a few of its author's rows, with the scores that the author gets for them.
    `nominee` is the number of a model that an agent has handed over, and stands for all of those.
    `by` is your name. Under a plan with a release set only that set is read, and a table must score its rows.
    With `pipeline`, the model and its controls are fitted again here from the manifest, with `seed`,
    and must give the candidate's scores. `continues` runs the next stage of the check that is UNDECIDED, on
    the patients added since. It needs only a `candidate`, and not even that if the guard holds the model.
    If a new check would end an open one, it stops first, unless `end_checks` holds that one's entry.
    """
    request = request_type(continues, nominee)(
        candidate=candidate,
        model=model,
        known_answers=known_answers,
        model_meta=model_meta,
        manifest=manifest,
        request_id=request_id,
        by=by,
        supervision=None if pipeline is None else _supervision(pipeline, seed, n_jobs),
        end_checks=end_checks,
    )
    sources = Sources(previous, test_set, anchor, release_set, secondary_holdout, best=best)
    return request.run(Handler.at(plan, ledger, sources, signing_key), ANYONE)
