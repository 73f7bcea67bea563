"""Where a check in stages stands, and what it may expect."""

from collections.abc import Iterator

from medagentrx.explanation.figures import percent
from medagentrx.plan.model import Plan
from medagentrx.protocol.later_stages import chances_after
from medagentrx.protocol.records import Result, Stage


def _unit(plan: Plan) -> str:
    return "events" if "auroc" in plan.outcome.metrics else "rows"


def progress(stage: Stage, plan: Plan) -> str:
    """As in "stage 2, at 240 of 600 events"."""
    number, reached, most = len(stage.events), stage.events[-1], stage.max_events
    if reached > most:
        return f"stage {number}, at {reached:,} {_unit(plan)}, past the {most:,} that were planned"
    return f"stage {number}, at {reached:,} of {most:,} {_unit(plan)}"


def stage_said(stage: Stage, plan: Plan, undecided: bool, failed: bool) -> Iterator[str]:
    """How far the check has come and, if it has ended, why there."""
    yield f"This is {progress(stage, plan)}."
    if undecided:
        yield (
            "An early stage asks for stronger proof than a late one."
            if stage.level
            else "It is too early to pass."
        )
    elif failed:
        yield (
            "It was the last."
            if stage.is_last
            else "The check ends early, as a test is on the wrong side of its limit."
        )


def chances_said(result: Result, plan: Plan) -> Iterator[str]:
    """The forecast for an undecided check: each later size, with the chance of having passed by then."""
    if (ahead := chances_after(result, plan)) and ahead.sizes:
        sizes = [(percent(each.chance), each.events) for each in ahead.sizes]
        sure = next((n for n, (chance, _) in enumerate(sizes, 1) if chance == percent(1)), None)
        said = ", ".join(f"{chance} by {events:,} {_unit(plan)}" for chance, events in sizes[:sure])
        model = f"a model that is better by {ahead.gain:.2g}" if ahead.gain else "an equally good model"
        yield f"The chance that {model} passes from here is {said}. These chances are rough."
