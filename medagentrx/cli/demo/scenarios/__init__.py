"""One module for each scenario, found by its place here. `good_update.py` is `--scenario good-update`.

A module gives a docstring, whose first line is its title, and `play(stage: DemoStage) -> None`. `ORDER` (100
if left out) places it in the tour. The core install must be enough to import it.
"""
