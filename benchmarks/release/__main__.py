"""How often each agent's model is released under each rule.

The tables of docs/explanation/guarantee.md#measured-rates.

Every look and check runs the product's own code. The plan asks for AUROC non-inferiority with a margin of
0.02 at one-sided 0.025, and allows 20 looks. The unadjusted rule is a plain test, with no SE floor.
A set has 2,000 rows and 400 events, and the previous AUROC is 0.80. The sealed set is a second
of that size. Under survival, a set has 5,000 rows and 1,000 events by the horizon, and 60% are censored
before it. Brackets give 95% Wilson intervals, and bits are those of the adjusted run.

The simulated honest agent submits 20 models, with validation data as large as the locked set, and prefers the
allowed model that did best on them. Truly good means a positive true slack. The SUPPORT2 agent submits 20 of
40 fitted models from the example's search, on sets of 2,300 patients and validation data of 1,500, drawn from
the 6,105 that no model saw. Truly good there means within the margin on all 6,105.
"""

import argparse
from functools import partial

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.stats import binomtest

from benchmarks.release import agents, real, world
from benchmarks.release.bench import Bench

SEARCHES = {"unadjusted": ["unadjusted"], "adjusted": ["adjusted", "sealed"]}
"""The rule under which an agent looks, and those under which what it found is checked."""


def one_trial(agent, draw, rng, searches=tuple(SEARCHES)):
    """Whether each rule releases, or None where an honest search found no good model, and the bits."""
    locked, released = draw(rng), {}
    streams = dict(zip(SEARCHES, rng.spawn(2), strict=True))  # so that leaving one out changes no other
    for searched in searches:
        bench = Bench(searched, locked, own := streams[searched])
        found = agent(bench, own)
        for rule in SEARCHES[searched]:
            among = draw(own) if rule == "sealed" else locked
            released[rule] = found and bench.check(
                rule, among, found[1](among, own) if rule == "sealed" else found[0]
            )
    return released, bench.bits


def rate(outcomes):
    known = [outcome for outcome in outcomes if outcome is not None]
    low, high = binomtest(sum(known), len(known)).proportion_ci(method="wilson")
    return f"{100 * np.mean(known):.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, help="default: 1,000; survival 2,000; honest agents 400")
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose name holds one of these")
    parser.add_argument("--remedies", action="store_true", help="leave out the unadjusted rule")
    options = parser.parse_args()
    rows = {
        name: (agent, partial(world.patients, events=n)) for name, (agent, n) in agents.ADVERSARIES.items()
    }
    for spread in (3, 1):
        rows[f"honest, true slacks from N(0, {spread}²)"] = (
            partial(agents.honest, spread=spread),
            world.patients,
        )
    rows["honest, SUPPORT2 search"] = real.search, real.patients
    rows |= {name: (agent, world.censored_patients) for name, agent in agents.UNDER_CENSORING.items()}
    rows |= {name: (agent, world.patients_of_sites) for name, agent in agents.AMONG_SITES.items()}
    searches = ["adjusted"] if options.remedies else list(SEARCHES)
    titles = [
        f"{rule.replace('unadjusted', 'plain').capitalize()}, %"
        for each in searches
        for rule in SEARCHES[each]
    ]
    print(f"| Agent | {' | '.join(titles)} | Bits: median (90th centile) |\n|---|---|{'---|' * len(titles)}")
    for seed, (name, (agent, draw)) in enumerate(rows.items()):
        if any(part in name for part in options.only):
            usual = 2000 if name in agents.UNDER_CENSORING else 400 if name.startswith("honest") else 1000
            trials = options.trials or usual
            rng, steps = np.random.default_rng(seed), track(range(trials), name, console=Console(stderr=True))
            released, bits = zip(*(one_trial(agent, draw, rng, searches) for _ in steps), strict=True)
            rates = " | ".join(rate(each[rule] for each in released) for rule in released[0])
            print(f"| {name} | {rates} | {np.median(bits):.1f} ({np.quantile(bits, 0.9):.1f}) |", flush=True)


if __name__ == "__main__":
    main()
