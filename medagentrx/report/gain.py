"""A check's gain over the previous model against `max_gain`, and the columns that carry it."""

from dataclasses import dataclass

from medagentrx.explanation.figures import metric_name, number
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Result
from medagentrx.report.wording import is_number

_LONGEST = 97


@dataclass(frozen=True)
class Bar:
    """One line of the chart. Its length is a percentage of the chart's width."""

    name: str
    figure: str
    length: float
    note: str = ""


@dataclass(frozen=True)
class Gain:
    """The sentences, and bars on one scale: the candidate's first, then each column's."""

    said: list[str]
    bars: list[Bar]
    limit: float
    """Where `max_gain` lies, on the same scale."""


def gain_shown(result: Result, plan: Plan) -> Gain | None:
    """None unless this is a formal check that found a gain, under a plan with `max_gain`."""
    most, gain, candidate = plan.max_gain, result.observed.gain, result.inputs.candidate
    if not most or result.level is None or result.request.job != "check":
        return None
    if gain is None or not is_number(gain):
        return Gain(
            [f"The gain could not be estimated, so it counts as beyond `max_gain` ({most:g})."], [], 0
        )
    if gain <= 0:
        return None
    carriers = {name: size for name, size in result.observed.carriers.items() if is_number(size)}
    scale = _LONGEST / max(gain, most, *carriers.values())

    def bar(name: str, size: float, note: str = "") -> Bar:
        return Bar(name, number(size, signed=True), round(max(size, 0) * scale, 2), note)

    given = {name.casefold() for name in candidate.inputs} if candidate and candidate.model else None
    bars = [
        bar(name, carriers[name], "" if given is None or name.casefold() in given else "not among its inputs")
        for name in sorted(carriers, key=lambda name: (-carriers[name], name))
    ]
    unit = "AUROC" if "auroc" in plan.outcome.metrics else "R squared"
    if graded := isinstance(plan.outcome, GradedTask):
        unit = metric_name(plan.outcome.usual_metric)
    where = ", on its best endpoint," * (len(result.inputs.test_set.endpoints) > 1)
    said = [
        f"The gain in {unit} over the previous model{where} is {number(gain, signed=True)}, which is "
        f"{'beyond' if gain > most else 'within'} `max_gain` ({most:g}). "
        "A gain beyond that limit waits for a person, since it often comes from a leak."
    ]
    if bars:
        said.append(
            "The columns below go with the candidate's change of the scores. Each figure is what that column "
            "alone adds to the previous model. Was each known at the moment of prediction?"
        )
    elif gain > most:
        said.append(
            "Were any of these cases among those that it was trained on? Does an input show the answer?"
            if graded
            else "No single column of the set accounts for it."
        )
    return Gain(said, [bar("The candidate", gain), *bars], round(most * scale, 2))
