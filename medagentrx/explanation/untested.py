"""What a check says nothing about. A pass is only as wide as the plan's tests."""

from collections.abc import Iterator, Sequence

from medagentrx.explanation.comparisons import Comparison
from medagentrx.explanation.figures import listed, metric_name
from medagentrx.explanation.kinds import OF_MISCALIBRATION, OF_RANKS
from medagentrx.explanation.sizes import CALIBRATED
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.model import Plan, ValidatorSpec


def untested(rows: Sequence[Comparison], plan: Plan, endpoints: Sequence[str]) -> Iterator[str]:
    """Each gap as a short sentence. `endpoints` are the names of all that the set has."""
    tested = [row.measurement for row in rows if row.state != "untested"]
    metrics, task = {each.metric for each in tested}, plan.outcome
    validators = {spec.name for spec in plan.criteria if isinstance(spec, ValidatorSpec)}

    if isinstance(task, GradedTask):
        yield "Any one case: the tests are of means, and a model that passes can still fail on some."
        yield from (f"{metric_name(name)}." for name in task.metrics if name not in metrics)
    elif "auroc" not in task.metrics:
        yield "Bias: whether the predictions run too high or too low."
    else:
        if not metrics & {*CALIBRATED, *OF_MISCALIBRATION, "ece"} and "multi_calibration" not in validators:
            partly = " The overall error that was tested shows only large faults."
            yield "Calibration: whether a predicted risk of 20% comes true 20% of the time." + partly * bool(
                metrics & {"brier", "log_loss"}
            )
        elif (
            metrics & {*CALIBRATED, *OF_MISCALIBRATION, "ece"} <= OF_MISCALIBRATION
            and metrics & OF_MISCALIBRATION
        ):
            yield "Whether the risks come true, beyond being about as well calibrated as the earlier model's."
        if not metrics & OF_RANKS:
            yield "Ranking: whether patients who have the event get the higher scores."
        if not any(each.threshold is not None or each.rate or each.specificity for each in tested):
            yield "Alerts: how many events are missed, and how many alerts are false, at any threshold."

    if plan.subgroups is None:
        yield "Any group of patients on its own, such as one site or one sex."
    else:
        columns = [f"`{name}`" for name in (*plan.subgroups.derived, *plan.subgroups.by)]
        yield f"Groups of patients other than by {listed(columns)}."
    not_run = [row for row in rows if row.state == "untested"]
    if small := [row.name for row in not_run if row.measurement.metric not in OF_MISCALIBRATION]:
        yield f"For want of patients: {listed([*dict.fromkeys(small)])}."
    yield from (f"{row.name}: {row.measurement.note}." for row in not_run if row.name not in small)
    if screened := [row.name for row in rows if row.screened and row.measurement.test == "screen"]:
        yield f"Anything short of gross harm, for want of patients: {listed([*dict.fromkeys(screened)])}."

    covered = {each.endpoint for each in tested}
    if left := [task.title(name) for name in endpoints if name not in covered]:
        yield f"These outcomes, each on its own: {listed(left)}."
    if not plan.forbid_overlap_on and "honest_eval.row_overlap" not in validators:
        yield "Whether the test patients were among those that the model was trained on."
