"""The custodian's forecast of a formal check."""

import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import plan_app
from medagentrx.cli.output import progress, say, say_json, say_table

if TYPE_CHECKING:
    from medagentrx.power import Chance, Forecast, ForecastLine, Outlook


@plan_app.command()
def power(
    plan: options.Plan = options.PLAN,
    correlation: Annotated[
        float, Option(help="How alike a candidate and the previous model score patients with one outcome.")
    ] = 0.9,
    gain: Annotated[
        float | None,
        Option(
            help="The better model's gain in AUROC or Dice, or the share of MSE gone. [default: 0.02; 0.05]"
        ),
    ] = None,
    bits: Annotated[
        list[float] | None,
        Option(
            help="Further bits that an adjusted check pays for. May be repeated. [default: 5, unless sealed]"
        ),
    ] = None,
    target: Annotated[
        float | None, Option(help="The chance that is enough. [default: the plan's min_power, or 0.8]")
    ] = None,
    rows: Annotated[int | None, Option(help="Forecast for a fresh set of this many rows.")] = None,
    draws: Annotated[
        int | None, Option(help="Checks to simulate. [default: 1000; fewer on large sets]")
    ] = None,
    seed: Annotated[int, Option(help="For the simulation.")] = 0,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    previous: options.Previous = None,
    test_set: options.TestSet = None,
    release_set: Annotated[Path | None, Option(help="The sealed set, if it is not beside the plan.")] = None,
    anchor: options.Anchor = None,
) -> None:
    """Say how likely a good model is to pass, and how many events would be enough. Spends nothing."""
    from medagentrx.power import forecast
    from medagentrx.protocol.codec import to_json

    with progress("Simulating checks") as advance:
        found = forecast(
            plan,
            ledger,
            previous,
            test_set=test_set,
            anchor=anchor,
            release_set=release_set,
            rows=rows,
            correlation=correlation,
            gain=gain,
            bits=bits or None,
            target=target,
            draws=draws,
            seed=seed,
            progress=advance,
        )
    if as_json:
        say_json(to_json(found))
        return
    events = "" if found.events is None else f" and {'about ' * found.resampled}{found.events:,} events"
    which = "a fresh set" if rows else "the sealed rows" if found.sealed else "the locked set"
    scaled = (
        f" The figures are scaled from the {'sealed' if found.read_sealed else 'locked'} set."
        * found.resampled
    )
    what = "the next stage of the undecided check" if found.continues else "a formal check"
    _say_prose(f"The chance of passing {what} on {which}, with {found.rows:,} rows{events}.{scaled}")
    for outlook in found.outlooks:
        _say_outlook(found, outlook)
        _say_stages(found, outlook)
    say("")
    _say_assumptions(found)


def _say_prose(text: str) -> None:
    say(textwrap.fill(text, 100, subsequent_indent="  " * text.startswith("-"), break_on_hyphens=False))


def _percent(chance: float) -> str:
    return ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{chance:.0%}"


def _name(line: "ForecastLine") -> str:
    threshold = None if line.threshold is None else f"{line.threshold:g}"
    test = None if line.test == "non_inferiority" else line.test
    return " ".join(
        filter(
            None,
            (
                line.metric,
                line.endpoint and f"[{line.endpoint}]",
                threshold,
                test,
                line.vs and f"vs {line.vs}",
            ),
        )
    )


def _say_outlook(found: "Forecast", outlook: "Outlook") -> None:
    when = f"After {outlook.further_bits:g} more bits" if outlook.further_bits else "As things stand"
    if outlook.together is None:
        say(f"\n{when}, the check would be refused. {outlook.refused}")
        return

    def enough(chance: "Chance") -> str:
        if chance.enough is None:
            return f">{found.most_tried:,}"
        return f"{'<=' * (chance.enough <= found.least_tried)}{chance.enough:,}"

    def row(line: "ForecastLine") -> tuple[str, ...]:
        chances, untested = (line.equal, line.better), line.untested >= 0.01
        named = line.check or "ALL", _name(line) if line.check else "together", line.subgroup or ""
        note = f"too small in {line.untested:.0%} of checks, which only warns" * untested
        # A group that has grown is tested in full, so no size is enough for its screen.
        sizes = ("-", "-") if line.test == "screen" else map(enough, chances)
        return *named, *(_percent(each.power) for each in chances), *sizes, note

    unit = "rows" if found.events is None else "events"
    say(f"\n{when}, at one-sided level {outlook.level:.3g}:")
    headers = ("check", "criterion", "subgroup", "equal", "better", f"{unit}: equal", f"{unit}: better", "")
    say_table(headers, map(row, (*outlook.criteria, outlook.together)))


def _say_stages(found: "Forecast", outlook: "Outlook") -> None:
    if not outlook.equal_by_size:
        return
    given = ", given that it is undecided so far" * found.continues
    say(f"\nThe chance of having passed, if the check is run at each of these sizes{given}:")
    better = {each.events: _percent(each.chance) for each in outlook.better_by_size}
    say_table(
        ("rows" if found.events is None else "events", "equal", "better"),
        ((f"{at.events:,}", _percent(at.chance), better.get(at.events, "-")) for at in outlook.equal_by_size),
    )


def _say_assumptions(found: "Forecast") -> None:
    from medagentrx.power.inputs import THIN

    counts_events = found.events is not None
    gain = (
        f"adds {found.gain:.3g} to AUROC" if counts_events else f"removes {100 * found.gain:.3g}% of the MSE"
    )
    gain = f"adds {found.gain:.3g} to the mean `{found.grade}`" if found.grade else gain
    for text in (
        f"equal: a model as good as the previous one. Among patients with the same outcome, the scores "
        f"of the two correlate {found.correlation:g} (--correlation).",
        f"better: one with a new predictor that {gain} (--gain), and as alike as that allows.",
        f"{'events' if counts_events else 'rows'}: about how many the whole set needs for a chance of "
        f"{found.target:.0%} (--target), if new patients are like those so far.",
        f"{found.draws:,} simulated checks put each chance within {math.ceil(98 / math.sqrt(found.draws))} "
        "points, given these assumptions. The figures depend on test labels: keep them from agents.",
    ):
        _say_prose(f"- {text}")
    if any(outlook.equal_by_size and outlook.together for outlook in found.outlooks):
        _say_prose(
            "- What is enough is for one test: with stages, `max_events` needs about a tenth more. The "
            "chances by size come from a simulation of their own, with 400 checks at most."
        )
    if found.basis is not None and found.basis < THIN:
        _say_prose(
            f"- The forecast rests on only {found.basis} rows{' of one class' * counts_events}, so it can "
            "be off by 20 points or more."
        )
    lines = [line for outlook in found.outlooks for line in outlook.criteria]
    if any(line.check == "multi_calibration" for line in lines):
        _say_prose(
            "- Resampling counts the locked set's noise as miscalibration. For multi_calibration the "
            "events, and a scaled chance, can be far too gloomy."
        )
    if any(line.subgroup for line in lines):
        _say_prose(
            "- The two models differ by as much in every subgroup, so they correlate less in one where the "
            "scores spread less."
        )
    if found.not_forecast:
        _say_prose(
            f"- NOT FORECAST, because they need refits, training data or another cohort: "
            f"{', '.join(found.not_forecast)}. They can only lower the chance for all together."
        )
