"""The output must name one of the references' labels."""

import re
from collections.abc import Sequence
from typing import Any

from medagentrx.graders.base import Case, Grader, Mark
from medagentrx.outcomes.task import MAX_ENDPOINTS
from medagentrx.outcomes.texts import normal
from medagentrx.tables.table import Table

_MARKUP = r"[\s*_`\"'(\[]*"
_END = r"[*_`\"')\]]*(?:$|[.,;:!](?:\s|$|[*_`\"']))"


class Choice(Grader):
    """The label must open the first line, as in `Yes`, `Answer: yes` or `**Yes**, since ...`.

    A label further on is not looked for: `not yes` holds one too, and a list of them all would hold each.
    """

    name = "choice"

    def settings(self, table: Table) -> dict[str, Any]:
        """The labels, each as it is first written."""
        texts = self.task.read_references(table).to_pylist()
        labels = {normal(text): " ".join(text.split()) for text in reversed(texts)}
        if not 2 <= len(labels) <= min(MAX_ENDPOINTS, len(texts) / 2):
            raise table.complain(
                f"has {len(labels):,} different references in {len(texts):,} rows. `choice` takes 2 to "
                f"{MAX_ENDPOINTS} labels that recur. Use `--grader exact`, or a rubric."
            )
        return {"labels": [*labels.values()]}

    def marks(self, cases: Sequence[Case]) -> list[Mark]:
        """An output that opens with no label is unusable."""
        labels = "|".join(map(re.escape, sorted(map(normal, self.task.labels), key=len, reverse=True)))
        opening = re.compile(rf"(?:{_MARKUP}(?:final |the )?answer(?: is:?|:))?{_MARKUP}({labels}){_END}")

        def grade(case: Case) -> float | None:
            found = opening.match(normal(case.output.strip().partition("\n")[0][:1000]))
            return float(found[1] == normal(case.reference)) if found else None

        return [Mark([grade(case)]) for case in cases]
