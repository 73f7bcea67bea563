"""A finding's figures as plots and tables.

They may come from the agent's side or from a third party's validator, so no shape is assumed: what fits
a plot is drawn, and the rest is listed.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from medagentrx.criteria.measurement import Finding
from medagentrx.criteria.validators.multi_calibration import LEAST_ROWS
from medagentrx.explanation.figures import metric_name, number
from medagentrx.report import charts
from medagentrx.report.charts import Axis, Plot, Series
from medagentrx.report.curves import DIAGONAL, whiskers
from medagentrx.report.wording import flattened, is_flat, is_number, text_of

MAX_DIAGRAMS = 60
_MAX_BINS, _MAX_ROWS, _MAX_COLUMNS, _MAX_LETTERS = 100, 100, 8, 400
_BARS = 30
_CUT = "\N{HORIZONTAL ELLIPSIS}"


@dataclass(frozen=True)
class FigureTable:
    """Part of a finding's figures, as cells of text."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Shown:
    """A finding with its figures sorted into plots, single facts and tables."""

    finding: Finding
    charts: Sequence[Plot]
    facts: Sequence[tuple[str, str]]
    tables: Sequence[FigureTable]
    shortened: bool
    """Whether the ledger holds more than is shown."""


def shown(finding: Finding) -> Shown:
    """Lay a finding out. Figures of a known shape become plots, and long ones are cut short."""
    rest, shortened = dict(finding.figures), False
    plots: list[Plot] = []
    slices = rest.get("slices")
    if isinstance(slices, list) and slices and all(map(_is_slice, slices)):
        shortened = len(slices) > MAX_DIAGRAMS
        worst = sorted(slices, key=lambda each: -each["ece"])[:MAX_DIAGRAMS] if shortened else slices
        plots += map(_reliability, worst)
        del rest["slices"]
    null = rest.get("null")
    if isinstance(null, list) and null and all(map(is_number, [*null, rest.get("observed")])):
        plots.append(_null(finding.validator, text_of(rest.get("metric", "score")), rest["observed"], null))
        del rest["null"]
    listed = {name: rest.pop(name) for name in list(rest)[:_MAX_ROWS] if _is_table(rest[name])}
    tables = [_table(name, rows) for name, rows in listed.items()]
    facts = list(islice(flattened(rest), _MAX_ROWS + 1)) if rest else []
    shortened |= any(len(rows) > _MAX_ROWS for rows in (facts, *listed.values()))
    return Shown(finding, plots, [(_cut(a), _cut(b)) for a, b in facts[:_MAX_ROWS]], tables, shortened)


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_LETTERS else text[:_MAX_LETTERS] + _CUT


def _is_table(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(row, Mapping) and row.keys() == value[0].keys() for row in value)
        and 0 < len(value[0]) <= _MAX_COLUMNS
        and all(is_flat(cell) for row in value for cell in row.values())
    )


def _table(title: str, rows: Sequence[Mapping[str, Any]]) -> FigureTable:
    headers = list(rows[0])
    return FigureTable(
        title, headers, [[_cut(text_of(row[name])) for name in headers] for row in rows[:_MAX_ROWS]]
    )


def _has_numbers(value: Any, *names: str) -> bool:
    return isinstance(value, Mapping) and all(is_number(value.get(name)) for name in names)


def _is_slice(value: Any) -> bool:
    return (
        _has_numbers(value, "rows", "ece", "mce")
        and isinstance(value.get("name"), str)
        and isinstance(value.get("bins"), list)
        and len(value["bins"]) <= _MAX_BINS
        and all(
            _has_numbers(each, "score", "observed", "rows")
            and each["rows"] > 0
            and 0 <= each["score"] <= 1
            and 0 <= each["observed"] <= 1
            for each in value["bins"]
        )
    )


def _reliability(part: Mapping[str, Any]) -> Plot:
    bins = [each for each in part["bins"] if each["rows"] >= LEAST_ROWS]
    points = [(each["score"], each["observed"]) for each in bins]
    bars = whiskers(points, (each["rows"] for each in bins))
    return Plot(
        "All rows" if part["name"] == "all" else _cut(part["name"]),
        Axis("Predicted risk", 0, 1),
        Axis("Observed rate", 0, 1),
        [Series("", charts.MAIN, [points], points), bars, DIAGONAL],
        f"ECE {number(part['ece'])}, MCE {number(part['mce'])}, n = {part['rows']:,}",
        width=236,
        plot_height=170,
    )


def _null(validator: str, metric: str, observed: float, null: Sequence[float]) -> Plot:
    x = Axis.around(metric_name(metric[:40]), [observed, *null])
    step = (x.high - x.low) / _BARS
    # The observed score is an edge, so no bar straddles it, and a tie falls on the side that reaches it.
    heights = Counter((value - observed) // step for value in null)
    bars = [
        [(left, 0), (left, height), (left + step, height), (left + step, 0)]
        for left, height in ((observed + place * step, height) for place, height in sorted(heights.items()))
    ]
    y = Axis.from_zero("Draws", [1.1 * max(heights.values())], whole=True)
    top = (observed, y.high / 1.06)
    reached = sum(value >= observed for value in null)
    return Plot(
        validator.rpartition(".")[2] or "Null distribution",
        x,
        y,
        [
            Series("With no real signal", charts.BARS, bars),
            Series(f"Observed {number(observed)}", charts.MAIN, [[(observed, 0), top]], [top]),
        ],
        f"{reached:,} of {len(null):,} draws with no real signal reach the observed score.",
        width=460,
        plot_height=120,
    )
