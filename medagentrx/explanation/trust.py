"""What the level of a formal check means, and what the check takes on trust."""

from collections.abc import Iterator

from medagentrx.explanation import terms
from medagentrx.explanation.figures import listed, written
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.references import Conditions
from medagentrx.protocol.records import Result, Stage


def level_said(level: float, stage: Stage | None = None) -> str:
    """A one-sided level, as the odds of a wrong pass."""
    if stage:
        return (
            f"{level_said(stage.overall)} That is over all the stages. This one's own is {stage.level:.3g}."
        )
    odds = f"1 time in {written(1 / level, 2)}" if level > 0 else "never"
    return f"A model just at a test's limit would pass that test {odds} (a one-sided level of {level:.3g})."


def assurance(result: Result, plan: Plan) -> Iterator[str]:
    """How far a formal check that measured can be trusted."""
    assert result.level is not None
    where = "a sealed release set, which no look had read" if plan.release_test_set else "the locked test set"
    yield f"The check read {where}. {level_said(result.level, result.stage)}"
    if any(each.check == "LIFE-003" for each in result.warnings):
        yield (
            f"Earlier answers from this set gave away {result.surprise_bits:.1f} bits, and no test was "
            f"made stricter for them. The chance of a false release may be far above that. {terms.BITS}"
        )
    elif plan.adjusted and result.surprise_bits and not result.request.continues:
        yield (
            f"That is its share of alpha, {result.alpha:.3g}, made stricter for the "
            f"{result.surprise_bits:.1f} bits that earlier answers gave away. {terms.ALPHA} {terms.BITS}"
        )
    if plan.checks_a_year:
        yield (
            f"The plan allows {plan.checks_a_year} checks a year. They share a chance of "
            f"{written(100 * plan.alpha_total)}% of a wrong pass, which comes anew each year."
        )
    if plan.alpha_spending != "bonferroni":
        yield "Alpha-investing limits the share of releases that are false, not the chance of any."
    unbounded = {each.test for each in result.observed.measurements if each.estimable and not each.critical}
    if unbounded - {"same_ranking"}:
        yield "A test with no worst case is a screen of the estimate alone, and carries no error guarantee."
    if "same_ranking" in unbounded:
        yield "A recalibration keeps the order of all patients, so its ranking needed no test."
    if plan.weight_by:
        yield f"Each row counted for as many patients as `{plan.weight_by}` says."
    yield from plan.outcome.assumptions
    if result.inputs.people:
        yield (
            "The supervisor brought people's grades of both models' outputs. They corrected the mean grade "
            "in a further test, which holds only if their cases were drawn at random. The guard cannot check "
            "that, or who graded."
        )
    if depends := result.observed.censoring_by:
        yield f"Censoring depends on {listed(depends)}, so it was estimated within each group."
    elif plan.outcome.times and result.observed.mean_risks:
        tried = listed([*(f"`{name}`" for name in plan.strata), "the scores"])
        yield f"Censoring was tested against {tried}, and no dependence was found."
    if plan.sites and plan.sites != plan.cluster_by:
        yield f"The result is about the sites in `{plan.sites}` that the set holds, and about no other."
    if plan.cluster_by:
        yield f"Rows that share `{plan.cluster_by}` were not counted as independent."
    if plan.forbid_overlap_on:
        columns = " or ".join(f"`{name}`" for name in plan.forbid_overlap_on)
        yield f"No training row that was declared shares {columns} with the test set."
    if plan.training_inclusion:
        yield "Every training row that was declared meets the plan's inclusion rule."
    if result.request.model.recalibration:
        yield "The guard applied the submitted map to the scores of the model in service."
    elif result.request.model_sha256:
        yield (
            "The guard ran the model itself, on the plan's inputs alone. No test can tell whether one of "
            "those was recorded after the moment of prediction."
        )
    elif result.inputs.candidate and result.inputs.candidate.outputs:
        yield "The guard graded submitted outputs. It speaks for a model only if that model wrote them."
    elif result.refits == "supervised":
        yield "The supervisor ran the pipeline again, and it gave the submitted scores."
    else:
        yield "The check judged submitted scores. It speaks for a model only if that model made them."
    if not result.request.model.recalibration:
        yield _of_change(result, plan)
    if conditions := result.inputs.candidate and result.inputs.candidate.conditions:
        yield from _of_conditions(conditions)


def _of_change(result: Result, plan: Plan) -> str:
    declared = plan.modification(result.request.model.modification_id)
    said = f"It was declared as a `{declared.type if declared else result.request.model.modification_id}`"
    if result.change and result.change.checked:
        return f"{said}. The guard confirmed that from the family and the inputs that both models show."
    return f"{said}. That is its makers' word, which the guard could not confirm."


def _of_conditions(conditions: Conditions) -> Iterator[str]:
    if conditions.reported:
        yield (
            f"The endpoint reported {listed(conditions.reported, 20)}. Nothing binds the weights behind a "
            "name: a few made-up cases can show that they have changed, but not that they have not."
        )
        return
    rows, baseline = conditions.known_rows, conditions.baseline_known_rows
    yield {
        "author": f"Known answers were checked: the guard got its author's own scores for {rows:,} rows.",
        "estimator": f"Known answers were checked: the guard got the estimator's own for {rows:,} rows.",
        "example": f"Known answers were checked: the guard reproduced its MLflow example of {rows:,} rows.",
        None: "No known answers were checked, so nothing confirms that its author feeds it as the guard did.",
    }[conditions.known_from]
    if baseline is not None:
        checked = (
            f"gave its known answers for {baseline:,} rows" if baseline else "came with no known answers"
        )
        yield f"The model in service {checked}."
    where = "in a sandbox" if conditions.sandboxed else "without a sandbox, which the machine could not make"
    yield f"The model ran with {listed(conditions.libraries, 20)}, {where}."
