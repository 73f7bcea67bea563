"""Known answers for a graded task: a few rows, with the author's own output for each in `y_pred`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from medagentrx.models.failures import Misfed
from medagentrx.models.files import BadFile, Reading
from medagentrx.models.known import KnownAnswers, as_parquet, inline, inputs_in
from medagentrx.models.outputs import alike, masks_of
from medagentrx.models.sandbox import Hidden
from medagentrx.models.worker.contract import BadOutput
from medagentrx.models.worker.marks import mask_from_file
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Columns
from medagentrx.tables.files import File, FileSpec, is_file
from medagentrx.tables.reader import Source
from medagentrx.tables.schema import Schema
from medagentrx.tables.values import written

_ROWS_KEPT = 20


@dataclass(frozen=True, eq=False)
class KnownOutputs(KnownAnswers):
    """Their `scores` are outputs, as a runner gives them."""

    @classmethod
    def of(
        cls, source: Source, task: Task, like: Columns, schema: Schema, files: FileSpec, hidden: Hidden
    ) -> Self:
        """A mask must travel inside the table. Raises `InputError`."""
        table = schema.open(source, "table of known answers", (*like, "y_pred"), labels=False)
        rows, lacking = inputs_in(table, like, schema, files)
        if "y_pred" not in table or (given := written(table, "y_pred")).null_count:
            raise table.complain("needs a column `y_pred`, with the model's own output for every row.")
        outputs, masks = given.to_pylist(), masks_of(task)
        images = rows[next(name for name in files.columns if name in like)].to_pylist() if masks else []
        with Reading(FileSpec(), hidden) as reading:
            for row, image in enumerate(images):
                if not (masks and image and is_file(outputs[row])):  # the study keeps them packed
                    continue
                try:
                    (mask,) = reading.decode([inline(outputs[row])], masks=True)
                    outputs[row] = mask_from_file(mask, File.of(image), masks)
                except (BadFile, BadOutput) as error:
                    raise table.complain(f"has a bad `y_pred` in data row {row + 1:,}. {error}") from None
        if len({*outputs}) == 1:
            raise table.complain("has one output in every row, so it shows nothing. Add rows that differ.")
        return cls(rows, np.array(outputs, object), task, "author", lacking, files=files.columns)

    def require(self, found: Floats) -> Self:
        """Raises `Misfed` if `found` are other outputs."""
        if (wrong := ~alike(found, self.scores)).any():
            raise Misfed(
                f"The model does not give its known answers in {wrong.sum():,} of {len(self):,} rows, the "
                f"first being data row {wrong.argmax() + 1:,}. Each file is given in its own units, "
                "and is never resized or scaled. Put every such step inside the model, and check the "
                "order of its channels."
            )
        return replace(self, scores=found)

    @property
    def show_the_order(self) -> bool:
        """Whether they would have failed with two inputs the other way round."""
        return len({tuple(each.to_pylist()) for each in self.rows.columns}) == len(self.rows.columns)

    def packed(self) -> bytes:
        """The first few, as a Parquet file."""
        table = self.rows.drop_columns(list(self.lacking)).append_column("y_pred", pa.array(self.scores))
        return as_parquet(table.slice(0, _ROWS_KEPT))
