"""What is shared by all that handles text outputs. `medagentrx/graders/` compares them with references."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import MAX_ENDPOINTS, USUAL_LABELS
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.eval_logs import NO_OUTPUT
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import refuse_rows, written

OUTPUT = "y_pred"
MODEL_GRADED = "model-graded"
_LEAST_SKILL, _MOST_UNUSABLE, _MOST_BLANK = 0.05, 0.5, 0.1
_NAMES = {
    "type": "array",
    "items": {"type": "string", "maxLength": 100},
    "maxItems": MAX_ENDPOINTS,
    "default": [],
}


def normal(text: str) -> str:
    """Text without its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def json_object(text: str) -> dict[str, Any] | None:
    """The object that the text is, if it is one. A Markdown fence around it is allowed."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        text = text[3:-3].removeprefix("json")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return {plain(key): value for key, value in found.items()} if isinstance(found, dict) else None


@dataclass(frozen=True)
class TextTask(GradedTask):
    """`y_true` is the reference. The outcomes are its place among `labels`, and a number from its digest."""

    usual_metric, usual_spread = "mean_grade", 0.3
    outcome_schema: ClassVar[Mapping[str, Any]] = {
        "grader": {
            "enum": ["exact", "choice", "fields", "judge", "program"],
            "description": "What compares an output with its reference. `init --grader` takes `exact`, "
            "`choice` or `fields`, or the path of a rubric or of a Python program.",
        },
        "labels": {**_NAMES, "description": "For `choice`: the labels that a reference may have."},
        "fields": {**_NAMES, "description": "For `fields`: the keys of the JSON object, each graded alone."},
        "sha256": {
            "type": "string",
            "pattern": "^([0-9a-f]{64})?$",
            "default": "",
            "description": "That of the rubric or the program, which lies beside the plan as `grader`.",
        },
        "judge": {"type": "string", "default": "", "description": "The model that judges by the rubric."},
        "canary": {
            "type": "array",
            "items": {"type": "string"},
            "default": [],
            "description": "Digests of the judge's answers to made-up cases, which must not move.",
        },
        "marks_harm": {
            "type": "boolean",
            "default": False,
            "description": "Whether the rubric or the program also marks harmful outputs.",
        },
        "controls": {
            "type": "object",
            "additionalProperties": {"type": "number", "minimum": 0, "maximum": 1},
            "default": {},
            "description": "The mean grade that the rubric or the program gave each control, at `init`.",
        },
    }

    grader: str = "exact"
    labels: tuple[str, ...] = ()
    sha256: str = ""
    judge: str = ""
    canary: tuple[str, ...] = ()
    marks_harm: bool = False
    controls: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, outcome: Mapping[str, Any]) -> Self:
        """A judge's grades are one endpoint, so that its name stands beside them wherever they are shown."""
        grader = outcome["grader"]
        labels, fields = (tuple(sorted(outcome.get(key, ()), key=normal)) for key in ("labels", "fields"))
        for names in (labels, fields):
            if len({*map(normal, names)}) < len(names) or not all(n and n.isprintable() for n in names):
                raise ValueError("has labels or fields that are blank, unprintable or alike but for case")
        return cls(
            (MODEL_GRADED,) if grader == "judge" else fields,
            grader,
            labels,
            outcome.get("sha256", ""),
            outcome.get("judge", ""),
            tuple(outcome.get("canary", ())),
            outcome.get("marks_harm", False),
            tuple(sorted(outcome.get("controls", {}).items())),
        )

    @property
    def fields(self) -> tuple[str, ...]:
        """The keys that are each graded alone."""
        return () if self.grader == "judge" else self.names

    @property
    def settings(self) -> dict[str, Any]:
        """The grader, and all that it was fitted to or pinned by."""
        found = {key: getattr(self, key) for key in self.outcome_schema} | {"controls": dict(self.controls)}
        return {key: [*each] if isinstance(each, tuple) else each for key, each in found.items() if each}

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        """Harm only where the grader marks it, or its test could not fail."""
        return ("mean_grade", "unusable_rate", *["harmful_rate"] * self.marks_harm)

    @property
    def safeguards(self) -> Mapping[str, float]:  # type: ignore[override]
        """An unusable output has lowered the mean grade already, so its own margin is wider."""
        return {"unusable_rate": 2.5} | ({"harmful_rate": 1.0} if self.marks_harm else {})

    @property
    def groupings(self) -> Mapping[str, str]:  # type: ignore[override]
        """A gain on a common label could hide a loss on a rare one."""
        return {"reference_label": "the label that is right for the case"} if self.labels else {}

    @property
    def assumptions(self) -> tuple[str, ...]:  # type: ignore[override]
        """Also who graded, and how that grader did on its controls."""
        said = [
            "The references were taken to be right. An output that was empty, cut off, refused or "
            "unreadable got the worst grade."
        ]
        if self.judge:
            said.append(
                f"The grades are {MODEL_GRADED}: the language model `{self.judge}` gave them, by a pinned "
                "rubric. A judge can be fooled in ways that its controls do not show."
            )
        if self.controls:
            said.append(f"On its controls, the grader's mean grade was {self._controls_said}.")
        return (*GradedTask.assumptions, *said)

    @property
    def _controls_said(self) -> str:
        return ", ".join(f"{grade:.2f} for {name.replace('_', ' ')}" for name, grade in self.controls)

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """What references and outputs are often called."""
        references = ("answer", "reference", "expected", *USUAL_LABELS)
        return {"y_true": references, OUTPUT: ("output", "prediction", "response", "completion")}

    @property
    def given_columns(self) -> tuple[str, ...]:
        """The output, and never a grade."""
        return (OUTPUT,)

    def owns(self, column: str) -> bool:
        """Also the outputs."""
        return super().owns(column) or plain(column) == OUTPUT

    def read_scores(self, table: Table) -> Floats:
        """Always raises, since only the guard grades."""
        raise table.complain(f"cannot be used: the guard grades only a candidate's `{OUTPUT}`. Leave it out.")

    def read_outputs(self, table: Table) -> Text:
        """Each row's output, with the empty string for none."""
        if OUTPUT not in table:
            raise table.complain(
                f"has no column `{OUTPUT}`. Give the model's output for each case, as text. The guard works "
                "out the grades, and takes none."
            )
        raw = table.column(OUTPUT)
        text = pc.utf8_trim_whitespace(raw) if raw.type == pa.large_string() else written(table, OUTPUT)
        return pc.replace_substring(pc.if_else(pc.equal(text, NO_OUTPUT), None, text).fill_null(""), "\0", "")

    def read_comparator(self, table: Table) -> Text:
        """The outputs of a model in service. Gaps in its log would lower the bar for every candidate."""
        outputs = self.read_outputs(table)
        blank = np.asarray(written(table, OUTPUT).is_null()) & np.asarray(pc.equal(outputs, ""))
        if blank.mean() > _MOST_BLANK:
            fix = f"Give its outputs or, where it truly gave none, write `{NO_OUTPUT}`."
            refuse_rows(table, OUTPUT, blank, "is blank, and would lower the bar for a new model", fix)
        return outputs

    def read_references(self, table: Table) -> Text:
        """As they are written."""
        cells = written(table, "y_true")
        refuse_rows(table, "y_true", cells.is_null(), "is blank", "Give each case its reference.")
        return cells

    def read_outcomes(self, table: Table) -> Floats:
        """The label's place, and then 52 bits of the reference's digest, which a float holds exactly."""
        texts: list[str] = self.read_references(table).to_pylist()
        places = np.zeros(len(texts))
        if self.labels:
            known = {normal(label): place for place, label in enumerate(self.labels)}
            places = np.array([known.get(normal(text), -1) for text in texts], dtype=np.float64)
            fix = f"The study's labels are {', '.join(self.labels):.300}."
            refuse_rows(table, "y_true", places < 0, "is no label of the study", fix)
        if self.fields:
            keys = {*map(plain, self.fields)}
            bad = np.array(
                [(found := json_object(text)) is None or not found.keys() <= keys for text in texts]
            )
            fix = f"Give a JSON object with keys among {', '.join(self.fields):.300}."
            refuse_rows(table, "y_true", bad, "is not an object of the study's fields", fix)
        read = texts if self.sha256 else map(normal, texts)  # a grader of one's own may mind the case
        digests = [int(hashlib.sha256(text.encode()).hexdigest()[:13], 16) for text in read]
        return np.asfortranarray(np.column_stack((places, digests)), dtype=np.float64)

    def require_skill(self, y: Floats, scores: Floats) -> None:
        """A model that is next to never right, or mostly unreadable, is more likely being misread."""
        for place, where in enumerate([f" ({name})" for name in self.names] or [""]):
            grade, usable = (self.grades_in(scores, each, place).mean() for each in self.metrics[:2])
            if grade < _LEAST_SKILL or 1 - usable > _MOST_UNUSABLE:
                raise InputError(
                    f"The current model's mean grade{where} is {grade:.3f}, and {1 - usable:.0%} of its "
                    f"outputs are unusable, so any candidate would pass. Check that the grader "
                    f"`{self.grader}` suits them, and that they stand beside the right references."
                )

    def grades_of(self, grades: Floats, harmful: Sequence[bool]) -> Floats:
        """The scores, from each case's and endpoint's grade, which is NaN where the output is unusable."""
        harmless = np.broadcast_to(1.0 - np.array(harmful)[:, None], grades.shape)
        columns = (np.nan_to_num(grades), ~np.isnan(grades), harmless)[: len(self.metrics)]
        return np.asfortranarray(np.stack(columns, axis=-1).reshape(len(grades), -1), dtype=np.float64)

    def levels(self, grouping: str, y: Floats, place: int) -> Text:
        """The reference's label."""
        return pa.array(self.labels, pa.large_string()).take(np.nan_to_num(y[:, 0]).astype(np.intp))

    def as_one_number(self, y: Floats) -> Floats:
        """The label's place or, without labels, the digest."""
        return np.asarray(y[:, 0] if self.labels else y[:, 1] / 2**52)

    def describe(self, y: Floats) -> str:
        """The grader, with its labels, its fields or its controls."""
        counts = (f"{label} ({np.count_nonzero(y[:, 0] == i):,})" for i, label in enumerate(self.labels))
        return " ".join(
            (
                f"The grader is `{self.grader}`.",
                *[f"The labels are {', '.join(counts)}."] * bool(self.labels),
                *[f"The fields are {', '.join(self.fields)}."] * bool(self.fields),
                *[f"On its controls, its mean grade was {self._controls_said}."] * bool(self.controls),
            )
        )

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Labels that are equally common."""
        drawn = (rng.integers(most, size=len(scores)) for most in (len(self.labels) or 1, 1 << 52))
        return np.asfortranarray(np.column_stack([*drawn]), dtype=np.float64)
