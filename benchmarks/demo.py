"""How often each scenario of the demo comes out as told, over many seeds."""

import argparse
import tempfile
import time
from pathlib import Path

from medagentrx.cli.demo import tour
from medagentrx.cli.demo.stage import DemoStage, Unexpected
from medagentrx.cli.output import complain


def holds(scenario: tour.Scenario, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            scenario.play(DemoStage(Path(folder), lambda paragraph: None, seed))
        except Unexpected as claim:
            complain(f"{scenario.name}, seed {seed}: {claim}")
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("names", nargs="*", help="default: every scenario")
    asked = parser.parse_args()
    print("| Scenario | Held | CPU seconds a run |\n|---|---|---|")
    for scenario in [each for name in asked.names or [None] for each in tour.find(name)]:
        start = time.process_time()
        held = sum(holds(scenario, seed) for seed in range(1000, 1000 + asked.seeds))
        seconds = (time.process_time() - start) / asked.seeds
        print(f"| `{scenario.name}` | {held} of {asked.seeds} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
