"""How much better a model an honest agent ends with for asking which is better.

python -m benchmarks.ladder [--searches N] [--noise-scale S].
The table of docs/explanation/guarantee.md#what-looks-are-worth.

The gain is over taking the best of 20 candidates on the agent's own rows. "Pass or fail" takes the allowed
candidate that is best on those rows, and "Ladder" the last that heard yes. "All labels" takes the best on the
locked rows and the agent's together, which no agent is allowed. SUPPORT2 has the models and the locked set of
`benchmarks.release`. The simulated candidates' true gains are drawn from N(0, 0.01²), with 400 locked events.
"""

import argparse

import numpy as np
from rich.console import Console
from rich.progress import track

from benchmarks.release import real, world
from benchmarks.release.bench import LOOKS, Bench
from medagentrx.stats.auroc import auroc

ALL_LABELS = "all labels"


def support2(rng):
    """The locked rows, the agent's own, each candidate's logits on both, and each one's true gain."""
    _, _, models, gains = real.population()
    sets, tried = (real.patients(rng), real.patients(rng, 300)), rng.choice(real.MODELS, LOOKS, replace=False)
    return *sets, [[models[number][each.chosen] for each in sets] for number in tried], gains[tried]


def simulated(rng):
    """As `support2`."""
    sets, gains = (world.patients(rng), world.patients(rng, 75, 375)), rng.normal(0, 0.01, LOOKS)
    return *sets, [[world.retrained(each, rng, gain) for each in sets] for gain in gains], gains


SEARCHES = {"SUPPORT2, 300 own rows": support2, "simulated, 75 own events": simulated}


def one_search(draw, rng, noise_scale=None):
    """By way of choosing: the true AUROC gained over the best on the agent's own rows, and the bits."""
    locked, own, candidates, gains = draw(rng)
    merits = np.array([auroc(own.y, on_own).value for _, on_own in candidates])
    pooled = [auroc(np.concatenate((locked.y, own.y)), np.concatenate(each)).value for each in candidates]
    chosen = {ALL_LABELS: (np.argmax(pooled), np.nan)}
    for mode in ("thresholdout", "exact"):
        # An agent that hears no yes at all falls back on its own rows.
        bench = Bench("sealed", locked, rng)
        allowed = [bench.look(on_locked, own, on_own, mode) for on_locked, on_own in candidates]
        chosen[f"pass or fail, {mode}"] = np.argmax(merits + allowed), bench.bits
        bench = Bench("sealed", locked, rng, None if mode == "exact" else noise_scale)
        leaders = np.flatnonzero([bench.better(on_locked, mode) for on_locked, _ in candidates])
        chosen[f"Ladder, {mode}"] = leaders[-1] if len(leaders) else merits.argmax(), bench.bits
    return {way: (gains[at] - gains[merits.argmax()], bits) for way, (at, bits) in chosen.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--searches", type=int, default=500)
    parser.add_argument("--noise-scale", type=float, help="of the Ladder's answers; default: the product's")
    options = parser.parse_args()
    print("| Search | Chooses by | True AUROC gained | Of all labels', % | Bits: median (90th centile) |")
    print("|---|---|--:|--:|--:|")
    for name, draw in SEARCHES.items():
        rng, steps = (
            np.random.default_rng(0),
            track(range(options.searches), name, console=Console(stderr=True)),
        )
        found = [one_search(draw, rng, options.noise_scale) for _ in steps]
        best = np.array([each[ALL_LABELS][0] for each in found])
        for way in sorted(found[0], key=str.lower, reverse=True):
            gain, bits = np.transpose([each[way] for each in found])
            share = gain.mean() / best.mean()
            doubt = 1.96 * np.std(gain - share * best) / best.mean() / len(best) ** 0.5  # the delta method
            priced = "" if way == ALL_LABELS else f"{np.median(bits):.1f} ({np.quantile(bits, 0.9):.1f})"
            shown = f"{gain.mean():+.4f} | {100 * share:.0f} ± {100 * doubt:.0f} | {priced}"
            print(f"| {name} | {way} | {shown} |", flush=True)


if __name__ == "__main__":
    main()
