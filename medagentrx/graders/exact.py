"""The output must be the reference, case and spacing aside."""

from collections.abc import Sequence

from medagentrx.graders.base import Case, Grader, Mark
from medagentrx.outcomes.texts import normal


class Exact(Grader):
    """1 or 0."""

    name = "exact"

    def marks(self, cases: Sequence[Case]) -> list[Mark]:
        """Any text can be read, so only an empty output is unusable."""
        return [Mark([float(normal(case.output) == normal(case.reference))]) for case in cases]
