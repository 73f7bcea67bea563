"""What the tasks share whose endpoints are named by the plan or, failing that, by a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from medagentrx.outcomes.task import MAX_ENDPOINTS, Task
from medagentrx.tables.table import Table, plain

NAMES_SCHEMA = {
    "type": "array",
    "items": {"type": "string", "maxLength": 100},
    "default": [],
    "description": "Without it, those that the previous model's table has scores for.",
}


class NamedTask(Task):
    """Names ignore case and are kept in order, so neither a plan's order nor a table's changes a digest."""

    key: ClassVar[str]
    """Of `outcome`: the list of names."""
    each: ClassVar[str]
    fewest: ClassVar[int]

    @classmethod
    def of(cls, outcome: Mapping[str, Any]) -> Self:
        """With the plan's names, if it lists any."""
        return cls().named(outcome[cls.key]) if outcome.get(cls.key) else cls()

    @property
    def settings(self) -> dict[str, Any]:
        """The names, under the task's key."""
        return {self.key: list(self.names)}

    @property
    def settled(self) -> bool:
        """Whether the endpoints have their names."""
        return bool(self.names)

    def named(self, names: Sequence[str]) -> Self:
        """The task with those names, in order. Raises `ValueError` if they cannot serve."""
        if self.settled:
            return self
        names = sorted((name.strip() for name in names), key=plain)
        if not self.fewest <= len(names) <= MAX_ENDPOINTS:
            raise ValueError(f"names {len(names)} {self.key}, where {self.fewest} to {MAX_ENDPOINTS} belong")
        if len(set(map(plain, names))) < len(names) or not all(n and n.isprintable() for n in names):
            raise ValueError(f"names {self.key} that are blank, unprintable or the same but for their case")
        return replace(self, names=tuple(names))

    def named_by_scores(self, table: Table) -> Self:
        """Named by what follows `y_score_` in the table's columns."""
        fix = f"Give each {self.each} a column `y_score_<{self.each}>`."
        return self._named_by(table, suffixes(table, "y_score_"), fix)

    def _named_by(self, table: Table, names: Sequence[str], fix: str) -> Self:
        try:
            return self.named(names)
        except ValueError as error:
            raise table.complain(f"{error}. {fix}") from None


def suffixes(table: Table, prefix: str) -> list[str]:
    """What follows `prefix` in the names of the table's columns."""
    return [name[len(prefix) :] for name in table.columns if plain(name).startswith(prefix)]
