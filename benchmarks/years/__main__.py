"""False releases, power and events over a model's life. The tables of docs/tutorial/years.md."""

import argparse
from functools import partial

import numpy as np
from rich.console import Console
from rich.progress import track

from benchmarks.release import world
from benchmarks.release.__main__ import rate
from benchmarks.years import stories
from benchmarks.years.bench import rules


def accruing(spending="quadratic", **more):
    return rules(accrual={"max_events": 600, "spending": spending}, **more)


def tables():
    quadratic, fresh, yearly = (
        accruing(),
        {"release_rows": "fresh"},
        {"release_rows": "fresh", "checks_a_year": 4},
    )
    designs = {
        "one test, at 600 events": (rules(), 600),
        "`quadratic`": (quadratic, 120),
        "`pocock`": (accruing("pocock"), 120),
        "`obrien_fleming`": (accruing("obrien_fleming"), 120),
        "`quadratic`, `checks_a_year: 4`": (accruing(checks_a_year=4), 120),
    }
    checks = {
        f"{name}, {kind}": partial(stories.one_check, plan, gain=gain, events=events)
        for name, (plan, events) in designs.items()
        for kind, gain in (("loses the margin", -0.02), ("equal", 0.0), ("gains 0.02", 0.02))
    }
    checks |= {
        "rare harm": partial(stories.one_check, quadratic, harm=world.rare_harm),
        "hidden harm": partial(stories.one_check, quadratic, harm=world.hidden_harm),
        "a supervisor times the stages": partial(stories.timing, quadratic),
        "a supervisor abandons, fresh rows": partial(stories.abandoning, accruing(checks_a_year=4, **fresh)),
        "a supervisor abandons, all rows": partial(stories.abandoning, accruing(checks_a_year=4)),
        "an agent looks between stages": partial(stories.looking, accruing(checks_a_year=2, sealed=False)),
    }
    decades = {
        "decade, one test a quarter": partial(stories.bad_decade, rules(**yearly)),
        "decade, with accrual": partial(stories.bad_decade, accruing(**yearly)),
    }
    slides = {
        f"slide, {' and '.join(vs)}, {name}": partial(stories.slide, design(vs=vs, **yearly))
        for name, design in (("one test a quarter", rules), ("with accrual", accruing))
        for vs in (("previous",), ("previous", "best"))
    }
    return [(checks, of_checks), (decades, of_decades), (slides, rate)]


def of_checks(trials):
    released, events = zip(*trials, strict=True)
    return f"{rate(released)} | {np.mean(events):.0f} events"


def of_decades(trials):
    by_year = np.array(trials).T
    worst = max(by_year > 0, key=np.mean)
    mean, total = 100 * np.mean(by_year > 0), by_year.sum(axis=0).mean()
    return f"mean year {mean:.2f} | worst year {rate(worst.tolist())} | {total:.2f} in all"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="a fifth as many for the slides")
    parser.add_argument("--only", default="", help="run the rows whose name holds this")
    options = parser.parse_args()
    rows = [(name, story, summary) for table, summary in tables() for name, story in table.items()]
    for seed, (name, story, summary) in enumerate(rows):
        if options.only in name:
            rng = np.random.default_rng(seed)
            steps = track(
                range(options.trials // (5 if summary is rate else 1)), name, console=Console(stderr=True)
            )
            print(f"| {name} | {summary([story(rng) for _ in steps])} |", flush=True)


if __name__ == "__main__":
    main()
