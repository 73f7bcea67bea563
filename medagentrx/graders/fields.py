"""The output is a JSON object, and each of its fields is graded alone."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from medagentrx.graders.base import Case, Grader, Mark
from medagentrx.outcomes.task import MAX_ENDPOINTS
from medagentrx.outcomes.texts import json_object, normal
from medagentrx.tables.table import Table, plain

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,12})?")
_DEEPEST = 20


def _comparable(value: Any, depth: int = 0) -> str:
    """Without case, spacing or the order of a list. 5, 5.0 and "5" are one number, but "05" is a code."""
    if depth > _DEEPEST:
        return "too deep"
    if isinstance(value, dict):
        return repr(sorted((plain(key), _comparable(each, depth + 1)) for key, each in value.items()))
    if isinstance(value, list):
        return repr(sorted(_comparable(each, depth + 1) for each in value))
    if value is None:
        return "null"
    text = normal(value if isinstance(value, str) else json.dumps(value))
    return repr(f"{Decimal(text).normalize():f}" if _NUMBER.fullmatch(text) else text)


class Fields(Grader):
    """A field that a reference lacks is null. One that an output lacks is unusable."""

    name = "fields"

    def settings(self, table: Table) -> dict[str, Any]:
        """Every key that some reference has."""
        objects = map(json_object, self.task.read_references(table).to_pylist())
        if not 1 <= len(keys := {key for each in objects for key in each or ()}) <= MAX_ENDPOINTS:
            raise table.complain(
                f"has {len(keys):,} fields in its references, where `fields` takes 1 to {MAX_ENDPOINTS}. "
                'Write each reference as a JSON object, such as {"drug": "warfarin", "dose_mg": 5}.'
            )
        return {"fields": sorted(keys)}

    def marks(self, cases: Sequence[Case]) -> list[Mark]:
        """1 or 0 for each field."""
        keys = [*map(plain, self.task.fields)]

        def mark(case: Case) -> Mark:
            ours, right = json_object(case.output) or {}, json_object(case.reference) or {}
            return Mark(
                [
                    float(_comparable(ours[k]) == _comparable(right.get(k))) if k in ours else None
                    for k in keys
                ]
            )

        return [*map(mark, cases)]
