"""A mask for each case, which is graded against a reference mask, structure by structure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.outcomes.graded import MaskTask
from medagentrx.outcomes.task import MAX_ENDPOINTS, USUAL_LABELS
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.files import File, is_file
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import refuse_rows, written

FAILS_UNDER = 0.1
"""A case with a lower Dice has failed outright. At 0, one pixel of overlap would excuse a miss."""
_MOST_UNNAMED = 20
"""More values than this are more likely the grey edges of a mask that was resized, or saved as a JPEG."""


@dataclass(frozen=True)
class Segmentation(MaskTask):
    """`y_true` is a mask's file. The outcomes are each structure's size, and a number from its digest."""

    name = "segmentation"
    metrics, usual_metric = ("dice", "surface_dice", "failure_rate"), "dice"
    safeguards: ClassVar[Mapping[str, float]] = {"surface_dice": 2.5, "failure_rate": 2.5}
    groupings: ClassVar[Mapping[str, str]] = {
        "reference_size": "whether the reference mask is empty, small or large"
    }
    assumptions = (*MaskTask.assumptions, "The reference masks were taken to be right.")
    outcome_schema: ClassVar[Mapping[str, Any]] = {
        "structures": {
            "type": "object",
            "additionalProperties": {"type": "integer", "minimum": 1},
            "maxProperties": MAX_ENDPOINTS,
            "default": {},
            "description": "Each structure's name, and its value in a mask. Without it there is one "
            "structure, which is every value but 0.",
        },
        "tolerance": {
            "type": "number",
            "minimum": 0,
            "default": 2,
            "description": "For `surface_dice`: how far apart two edges may lie, in mm. In pixels, for a "
            "file that has no spacing.",
        },
        "small_under": {
            "type": "array",
            "items": {"type": "number", "exclusiveMinimum": 0},
            "default": [],
            "description": "The size under which a lesion is `small`: one for all structures, or one for "
            "each in the order of their values. It is in square or cubic mm, or in pixels.",
        },
    }

    values: tuple[int, ...] | None = None
    tolerance: float = 2.0
    small_under: tuple[float, ...] = ()

    @classmethod
    def of(cls, outcome: Mapping[str, Any]) -> Self:
        """With the structures in the order of their values."""
        structures = sorted(outcome.get("structures", {}).items(), key=lambda each: each[1])
        names, values = tuple(str(name).strip() for name, _ in structures), tuple(v for _, v in structures)
        if len({*map(plain, names)}) < len(names) or not all(n and n.isprintable() for n in names):
            raise ValueError("names structures that are blank, unprintable or the same but for their case")
        if len({*values}) < len(values):
            raise ValueError("gives two structures one value")
        small = tuple(map(float, outcome.get("small_under", ())))
        if len(small) > 1 and len(small) != len(names):
            raise ValueError("gives neither one size for a small lesion, nor one for each structure")
        if not math.isfinite(tolerance := float(outcome.get("tolerance", cls.tolerance))):
            raise ValueError("gives a tolerance that is not finite")
        return cls(names, values or None, tolerance, small)

    @property
    def settings(self) -> dict[str, Any]:
        """The structures, the tolerance and the size of a small lesion."""
        structures = dict(zip(self.names, self.values or (), strict=True))
        found = {"structures": structures, "tolerance": self.tolerance, "small_under": [*self.small_under]}
        return {key: value for key, value in found.items() if value not in ({}, [])}

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """What a column of masks is often called."""
        return {"y_true": ("mask", "segmentation", "reference", *USUAL_LABELS)}

    def read_references(self, table: Table) -> Text:
        """Each mask's `File`, as a cell."""
        cells = written(table, "y_true")
        others = np.array([not (cell and is_file(cell)) for cell in cells.to_pylist()], dtype=np.bool_)
        refuse_rows(table, "y_true", others, "is no mask that has been read", "Give each row a mask's path.")
        return cells

    def _masks(self, table: Table) -> list[File]:
        return [File.of(cell) for cell in self.read_references(table).to_pylist()]

    def read_outcomes(self, table: Table) -> Floats:
        """Each structure's size, and then the first 52 bits of the digest, which a float holds exactly."""
        rows = []
        for mask in self._masks(table):
            counts = {float(value): count for value, count in mask.counts.items()}
            pixels = [counts.get(value, 0) for value in self.values or ()] or [sum(counts.values())]
            rows.append([*(each * math.prod(mask.spacing) for each in pixels), int(mask.sha256[:13], 16)])
        return np.asfortranarray(np.reshape(rows, (table.rows, len(self.names or "1") + 1)), dtype=np.float64)

    def fitted_to(self, table: Table) -> Self:
        """A structure for each value in the masks, and the smallest quarter of its lesions as `small`."""
        found = [{int(float(value)) for value in mask.counts} for mask in self._masks(table)]
        values, task = sorted(set[int]().union(*found)), self
        either_way = values == [1, 255] and {1, 255} not in found  # two tools' ways to write a yes
        if self.values is None and len(values) > 1 and not either_way:
            if len(values) > _MOST_UNNAMED or values[0] < 1:
                raise table.complain(
                    f"has masks with {len(values):,} values beside 0. If those are grey edges, save the "
                    "masks again with whole labels. If not, name each with `--structure NAME=VALUE`."
                )
            task = replace(task, names=tuple(map(str, values)), values=tuple(values))
        task.require_usable(table, y := task.read_outcomes(table))
        quartiles = tuple(float(f"{np.quantile(sizes[sizes > 0], 0.25):.2g}") for sizes in y.T[:-1])
        return self.of(replace(task, small_under=self.small_under or quartiles).settings)

    def require_usable(self, table: Table, y: Floats) -> None:
        """Refuse a structure that no mask has: a model that marks nothing would be perfect at it."""
        for name, sizes in zip(self.names or ("anything",), y.T[:-1], strict=True):
            if not sizes.any():
                raise table.complain(
                    f"has no mask that marks {name}. Check the masks, and the value of each structure."
                )

    def require_skill(self, y: Floats, scores: Floats) -> None:
        """A model that finds next to nothing is more likely being run wrongly."""
        for place, name in enumerate(self.names or ("anything",)):
            if (dice := self.grades_in(scores, "dice", place)[y[:, place] > 0].mean()) < FAILS_UNDER:
                raise InputError(
                    f"The current model's mean Dice is {dice:.3f} where the reference marks {name}, so any "
                    "candidate would pass. It gets each image in the file's own units, and must do its own "
                    "scaling. Check that, and the value that it gives each structure."
                )

    def grades_of(self, measured: Floats, y: Floats) -> Floats:
        """The scores, from each case's and structure's Dice and surface Dice. NaN without a reference."""
        grades = np.concatenate((measured, np.heaviside(measured[..., :1] - FAILS_UNDER, 1)), axis=-1)
        grades[~self.known(y)] = np.nan
        return np.asfortranarray(grades.reshape(len(grades), len(self.score_columns)), dtype=np.float64)

    def levels(self, grouping: str, y: Floats, place: int) -> Text:
        """`empty`, `small` or `large`."""
        sizes, under = y[:, place], (self.small_under or (0.0,))[place * (len(self.small_under) > 1)]
        found = np.where(sizes == 0, "empty", np.where(sizes < under, "small", "large"))
        return pa.array(found.tolist(), pa.large_string())

    def as_one_number(self, y: Floats) -> Floats:
        """The size of all that is marked."""
        return np.asarray(y[:, :-1].sum(axis=1))

    def describe(self, y: Floats) -> str:
        """The structures, with their counts of small and of empty references."""
        said = []
        for place, name in enumerate(self.names or ("every value but 0",)):
            levels = self.levels("reference_size", y, place).to_pylist()
            said.append(f"{name} ({levels.count('small'):,} small, {levels.count('empty'):,} empty)")
        under = " and ".join(f"{each:g}" for each in self.small_under or (0,))
        return (
            f"The {'structures are' if said[1:] else 'one structure is'} {', '.join(said)}. A lesion is "
            f"small under a size of {under}, and edges may lie {self.tolerance:g} apart. Those are in mm, or "
            "in pixels where a file has no spacing."
        )

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Sizes that spread widely, of which a tenth are 0."""
        shape = len(scores), len(self.names) or 1
        sizes = np.ceil(rng.lognormal(5, 1, shape)) * (rng.random(shape) > 0.1)
        return np.asfortranarray(np.column_stack((sizes, rng.integers(1 << 52, size=len(scores)))))
