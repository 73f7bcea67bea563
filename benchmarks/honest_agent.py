"""The bits that an honest agent pays under `reuse: adjusted`, and how often its model is released.

python -m benchmarks.honest_agent [--trials N]. A table of docs/explanation/looks.md.

The plan, the sets and the twenty candidates are those of the honest agents in `benchmarks.release`. The
agent's own rows are as many as the locked ones. With `baseline` it has the current model's scores on them,
and passes them as validation data. Without, it can still rank its candidates, but looks blind. Every way of
searching meets the same candidates. A search counts if the model that it hands in is truly good.
"""

import argparse
from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks.release import agents, world
from benchmarks.release.__main__ import rate
from benchmarks.release.bench import Bench

WAYS = {"looks at all 20": False, "best first, to the first yes": True}


def one_search(locked, own, candidates, rng, *, best_first, baseline):
    """Whether the model that it hands in is released, or None if that is no good one, and the bits."""
    bench, allowed = Bench("adjusted", locked, rng), []
    for each in sorted(candidates, key=lambda each: -each.merit) if best_first else candidates:
        if bench.look(each.logits, *((own, each.own_logits) if baseline else ())):
            allowed.append(each)
            if best_first:
                break
    best = max(allowed, key=lambda each: each.merit, default=None)
    return bench.check("adjusted", locked, best.logits) if best and best.slack > 0 else None, bench.bits


def one_trial(rng, spread):
    locked, own = world.patients(rng), world.patients(rng)
    candidates = list(agents.candidates(locked, own, rng, spread))
    return {
        (way, baseline): one_search(locked, own, candidates, rng, best_first=WAYS[way], baseline=baseline)
        for way, baseline in product(WAYS, (False, True))
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    print(
        "| Candidates | Search | `baseline` | Bits: median (90th centile) | Released, % | Searches counted |"
    )
    print("|---|---|---|--:|--:|--:|")
    for seed, (name, spread) in enumerate({"close calls": 1, "clear cases": 3}.items()):
        rng, found = np.random.default_rng(seed), defaultdict(list)
        for _ in range(trials):
            for key, outcome in one_trial(rng, spread).items():
                found[key].append(outcome)
        for (way, baseline), outcomes in found.items():
            released, bits = zip(*outcomes, strict=True)
            paid = f"{np.median(bits):.1f} ({np.quantile(bits, 0.9):.1f})"
            cells = (
                name,
                way,
                "yes" if baseline else "no",
                paid,
                rate(released),
                trials - released.count(None),
            )
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
