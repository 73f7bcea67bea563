"""The geometry of a plot. `templates/chart.html` draws it, and nothing here is markup.

The colours are Okabe and Ito's, and no two styles differ by colour alone.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import TypeAlias

Point: TypeAlias = tuple[float, float]

BLUE, VERMILION, PURPLE, GREY, INK = "#0072b2", "#d55e00", "#b0568a", "#767f88", "#1c2630"
_DOT = "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0"
_SQUARE, _CROSS, _DIAMOND = (
    "m-3-3h6v6h-6z",
    "m-3.2-3.2l6.4 6.4m0-6.4l-6.4 6.4",
    "m0-6.5l6.5 6.5-6.5 6.5-6.5-6.5z",
)
_LETTER, _LEGEND_ROW, _TITLE_LETTER, _TITLE_ROW = 6.9, 17, 8.4, 17
NARROW, WIDE = 320, 654
"""Widths that fit a phone, and a printed page, at full size. Two narrow plots fit a page side by side."""


@dataclass(frozen=True)
class Style:
    """How a series is drawn, in SVG's terms."""

    colour: str
    width: float = 2
    dash: str = "none"
    marker: str = ""
    fill: str = "none"
    """Of the markers or, where there are none, of the lines."""


MAIN = Style(BLUE, 2.2, marker=_DOT, fill=BLUE)
SECOND = Style(VERMILION, 1.6, "6 3", _SQUARE, "#fff")
THIRD = Style(PURPLE, 1.6, "9 3 2 3", _CROSS)
FOURTH = Style("#007a5a", 1.6, "2 2", _DIAMOND, "#fff")
REFERENCE = Style(GREY, 1.3, "2 3")
RULE = Style(INK, 1)
WHISKER = Style(BLUE, 0.8)
BARS = Style(GREY, 1, fill="#d5dae0")
YES, NO = Style(BLUE, 1, marker=_DOT, fill=BLUE), Style(VERMILION, 1.8, marker=_CROSS)
RELEASED, NOT_RELEASED = (
    Style(INK, 1.5, marker=_DIAMOND, fill=INK),
    Style(INK, 1.5, marker=_DIAMOND, fill="#fff"),
)
HELD = Style(INK, 1.5, marker="m0-6.5l6.5 11.5h-13z", fill="#f0e442")
UNDECIDED = Style(INK, 1.5, marker="m-5-5h10v10h-10z", fill="#d5dae0")


@dataclass(frozen=True)
class Series:
    """Lines and markers that share a style, in the units of the axes."""

    label: str
    """For the legend. A series without one is left out of it."""
    style: Style
    lines: Sequence[Sequence[Point]] = ()
    marks: Sequence[Point] = ()


@dataclass(frozen=True)
class Axis:
    """A linear scale from `low` to `high`."""

    label: str
    low: float
    high: float
    whole: bool = False
    """Whether it counts things, so that its ticks are whole numbers."""

    @classmethod
    def around(cls, label: str, values: Iterable[float], pad: float = 0.06, whole: bool = False) -> "Axis":
        """An axis that holds all the values, with `pad` of their range to spare at each end."""
        held = list(values) or [0.0]
        low, high = min(held), max(held)
        room = (high - low) * pad if high - low > 1e-9 * max(abs(high), 1e-90) else max(abs(high) * 0.1, 1.0)
        return cls(label, low - room, high + room, whole)

    @classmethod
    def from_zero(cls, label: str, values: Iterable[float], whole: bool = False) -> "Axis":
        """An axis from 0 to a little above the largest value."""
        most = max(values, default=0)
        return cls(label, 0, 1.06 * most if most > 1e-90 else 1, whole)

    def share(self, value: float) -> float:
        """Where a value lies: 0 at `low` and 1 at `high`. Far outliers are pulled in."""
        return min(max((value - self.low) / (self.high - self.low), -20.0), 20.0)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """About five round values, each as its share of the axis and its label."""
        rough = max((self.high - self.low) / 5.5, float(self.whole))
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough * (1 - 1e-9))
        places = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self.share(n * step), _tick(n * step, step)) for n in places]


def _tick(value: float, step: float) -> str:
    """Short enough that neighbours do not touch."""
    unit, mark = next(((u, m) for u, m in ((1e9, "bn"), (1e6, "m"), (1e3, "k")) if step >= 2 * u), (1, ""))
    if step >= 1e5 and unit == 1e3:
        unit, mark = 1e6, "m"
    return f"{value / unit:,.7g}{mark * bool(value)}".replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class Plot:
    """One plot, laid out in pixels."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""
    width: int = NARROW
    plot_height: int = 220

    @property
    def top(self) -> int:
        """The top margin, which holds the title."""
        return 9 + _TITLE_ROW * max(len(self.heading), 1)

    @cached_property
    def narrowed(self) -> "Plot | None":
        """The same plot for a phone, if this one is too wide. Shrinking it would shrink its text."""
        return replace(self, width=NARROW) if self.width > NARROW else None

    @property
    def left(self) -> int:
        """The left margin, wide enough for the longest tick label."""
        return max(48, 26 + round(7.6 * max((len(label) for _, label in self.y.ticks), default=0)))

    @property
    def plot_width(self) -> int:
        """The pixels between the margins."""
        return self.width - self.left - 12

    @property
    def heading(self) -> list[str]:
        """The whole title, in lines that fit. Titles often differ only at their ends."""
        return textwrap.wrap(self.title, int((self.width - 8) / _TITLE_LETTER))

    @property
    def legend(self) -> list[tuple[float, float, Series]]:
        """The x and y of each labelled series in the legend, which wraps into rows."""
        placed: list[tuple[float, float, Series]] = []
        x, y = 8.0, self.top + self.plot_height + 52.0
        for each in self.series:
            if each.label and (each.lines or each.marks):
                room = 42 + _LETTER * len(each.label)
                if placed and x + room > self.width + 10:
                    x, y = 8.0, y + _LEGEND_ROW
                placed.append((x, y, each))
                x += room
        return placed

    @property
    def height(self) -> int:
        """The whole height in pixels, with the legend."""
        return int(max((y + 10 for _, y, _ in self.legend), default=self.top + self.plot_height + 40))

    def _pixels(self, points: Iterable[Point], digits: int) -> list[str]:
        across, up = self.plot_width, self.plot_height
        return [
            f"{round(self.x.share(x) * across, digits):g} {round((1 - self.y.share(y)) * up, digits):g}"
            for x, y in points
        ]

    @cached_property
    def paths(self) -> list[tuple[Style, str, str]]:
        """Each series' style, lines and markers, from the back to the front. A kept plot is laid out once."""
        return [(each.style, self.strokes(each), self.markers(each)) for each in reversed(self.series)]

    def strokes(self, series: Series) -> str:
        """A path. Points that fall together are drawn once, so its length is bounded by the plot's size."""
        lines = (self._pixels(line, 1 if len(line) < 300 else 0) for line in series.lines if line)
        return "".join("M" + "L".join(point for point, _ in groupby(line)) for line in lines)

    def markers(self, series: Series) -> str:
        """One SVG path of a series' markers. Those that fall on the same spot are drawn once."""
        points = self._pixels(series.marks, 1 if len(series.marks) < 300 else 0)
        return "".join(f"M{point}{series.style.marker}" for point in dict.fromkeys(points))
