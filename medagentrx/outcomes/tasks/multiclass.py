"""One of several classes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import softmax

from medagentrx.outcomes.named import NAMES_SCHEMA, NamedTask
from medagentrx.outcomes.predictions import Predictions
from medagentrx.outcomes.task import ENDPOINT_METRICS, USUAL_LABELS, Endpoint
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import refuse_rows, text_of

_ROUNDING = 0.0005
"""For each class: probabilities that were saved with three decimals still sum to 1."""


class Multiclass(NamedTask):
    """`y_true` names the class, and `y_score_<class>` gives its chance. Each class is an endpoint."""

    name, key, each, fewest = "multiclass", "classes", "class", 2
    imagined_as = "shares"
    outcome_schema: ClassVar[Mapping[str, Any]] = {"classes": NAMES_SCHEMA}
    metrics, row_metrics = (*ENDPOINT_METRICS, "accuracy"), ("accuracy", "log_loss")
    separate_risks = False  # they must sum to 1

    def named_by_outcomes(self, table: Table) -> Self:
        """Named by the values of `y_true`."""
        found = {plain(name): name for name in pc.unique(text_of(table, "y_true").drop_null()).to_pylist()}
        return self._named_by(table, list(found.values()), "`y_true` must hold each row's class.")

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """Only the label's column may have another name."""
        return {"y_true": (*USUAL_LABELS, "class", "diagnosis")}

    def read_outcomes(self, table: Table) -> Floats:
        """Each row's place in `names`."""
        codes = self.from_fields([text_of(table, "y_true")])
        fix = f"Mend it, or give that class a score column. The classes are: {', '.join(self.names):.300}."
        refuse_rows(table, "y_true", codes < 0, "is not a known class", fix)
        return codes

    def require_usable(self, table: Table, y: Floats) -> None:
        """Refuse a set with one class throughout."""
        if not np.ptp(y):
            raise table.complain("has one class throughout. Name the outcome's column.")

    def read_scores(self, table: Table) -> Floats:
        """A probability for each class. Each row must sum to 1."""
        scores = super().read_scores(table)
        totals = scores.sum(axis=1)
        if (wrong := np.abs(totals - 1) > _ROUNDING * len(self.names) + 1e-9).any():
            first = int(wrong.argmax())
            raise table.complain(
                f"has probabilities that do not sum to 1 in {wrong.sum():,} of its rows, first data row "
                f"{first + 1:,} ({totals[first]:.4g}). Score {', '.join(self.names):.300}, each "
                "with three decimals or more, and divide each row by its sum."
            )
        return scores

    def scores_among(self, output: Predictions) -> list[Floats]:
        """A column for each class. Of two classes, a model may give the second alone."""
        if output.width == 1 and len(self.names) == 2 and not output.classes:
            output = Predictions(np.hstack([1 - output.values, output.values]))
        return output.named(self.score_columns) or self._by_endpoint(output)

    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """Each row's class, by name."""
        return [pa.array(self.names).take(y.astype(np.intp))]

    def fingerprint_fields(self, y: Floats) -> list[pa.Array]:
        """Each row's class, without its case."""
        return [pa.array(map(plain, self.names), pa.string()).take(y.astype(np.intp))]

    def from_fields(self, fields: Sequence[Text]) -> Floats:
        """Each row's place in `names`, or -1."""
        encoded, places = pc.dictionary_encode(fields[0]), {plain(n): i for i, n in enumerate(self.names)}
        known = pa.array(
            [places.get(plain(each), -1) for each in encoded.dictionary.to_pylist()], pa.float64()
        )
        return np.asarray(known.take(encoded.indices).fill_null(-1))

    def endpoints(self, y: Floats) -> Sequence[Endpoint]:
        """Each class against the rest."""
        return [Endpoint(name, (y == code).astype(np.float64)) for code, name in enumerate(self.names)]

    def describe(self, y: Floats) -> str:
        """The classes and their counts."""
        counts = np.bincount(y.astype(np.intp), minlength=len(self.names))
        return (
            f"The classes are {', '.join(f'{n} ({c:,})' for n, c in zip(self.names, counts, strict=True))}."
        )

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """A class drawn with each row's chances."""
        beyond = rng.random(len(scores))[:, None] >= np.cumsum(scores[:, :-1], axis=1)
        return np.asarray(beyond.sum(axis=1), dtype=np.float64)

    def distort(self, scores: Floats, slope: float, shift: float, noise: Floats) -> Floats:
        """On the scale of log chances. The shift goes to the first class."""
        logits = slope * np.log(np.clip(scores, 1e-6, 1)) + noise
        logits[:, 0] += shift
        return np.asarray(softmax(logits, axis=1))
