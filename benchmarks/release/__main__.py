"""How often each agent's model is released under each rule. The tables of docs/guarantee.md and levels.md."""

import argparse
from functools import partial

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.stats import binomtest

from benchmarks.release import agents, real, world
from benchmarks.release.bench import Bench


def one_trial(agent, draw, rng):
    """Whether each rule releases, or None where an honest search found no good model, and the bits."""
    locked, released = draw(rng), {}
    for searched, checked in (("unadjusted", ["unadjusted"]), ("adjusted", ["adjusted", "sealed"])):
        bench = Bench(searched, locked, rng)
        found = agent(bench, rng)
        for rule in checked:
            among = draw(rng) if rule == "sealed" else locked
            released[rule] = found and bench.check(
                rule, among, found[1](among, rng) if rule == "sealed" else found[0]
            )
    return released, bench.bits


def rate(outcomes):
    known = [outcome for outcome in outcomes if outcome is not None]
    low, high = binomtest(sum(known), len(known)).proportion_ci(method="wilson")
    return f"{100 * np.mean(known):.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the rows whose name holds this")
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
    print("| Agent | Unadjusted, % | Adjusted, % | Sealed, % | Bits: median (90th centile) |")
    print("|---|---|---|---|---|")
    for seed, (name, (agent, draw)) in enumerate(rows.items()):
        if options.only in name:
            rng, steps = (
                np.random.default_rng(seed),
                track(range(options.trials), name, console=Console(stderr=True)),
            )
            released, bits = zip(*(one_trial(agent, draw, rng) for _ in steps), strict=True)
            rates = " | ".join(rate(each[rule] for each in released) for rule in released[0])
            print(f"| {name} | {rates} | {np.median(bits):.1f} ({np.quantile(bits, 0.9):.1f}) |", flush=True)


if __name__ == "__main__":
    main()
