"""A pair of axes in a drawing, on which lines, markers, bars and text are placed by value."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from loadgen.report.charts import svg
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import INK, MUTED, RULE, Drawing, LegendKey
from loadgen.report.charts.svg import FONT_SIZE, Anchor, Fill, Marker, Pen, Position
from loadgen.report.text import printable

Values = Iterable[float | None]  # None is a gap
RIGHT_MARGIN = 26  # half of a label like "600 ms", for a tick at the very end of the axis
_AXIS_PEN, _GRID_PEN = Pen("#9aa4b0", 0.8), Pen(RULE, 0.8)
_TICK, _LABEL_GAP, _TITLE_ROOM, _SMALL_FONT = 3.5, 5, 18, 9.5


class Margins(NamedTuple):
    left: float  # at least: it grows to hold the y axis's labels
    top: float
    right: float


class Plot:
    """Draws its axes at once, and then each thing over the last. A `label` enters the legend."""

    def __init__(
        self,
        drawing: Drawing,
        x: Axis,
        y: Axis,
        margins: Margins,
        height: float,
        grid: Literal["x", "y"] | None = None,
    ) -> None:
        self.drawing, self.x, self.y = drawing, x, y
        self.left, self.right = max(margins.left, label_room(y)), drawing.width - margins.right
        self.top, self.bottom = margins.top, margins.top + height
        self._add = drawing.elements.append
        if grid == "x":
            self.vertical([value for value, _ in x.ticks], _GRID_PEN)
        if grid == "y":
            self.horizontal([value for value, _ in y.ticks], _GRID_PEN)
        self._draw_x_axis()
        self._draw_y_axis()

    def x_pixel(self, value: float) -> float:
        return self.left + self.x.share(value) * (self.right - self.left)

    def y_pixel(self, value: float) -> float:
        return self.bottom - self.y.share(value) * (self.bottom - self.top)

    def line(
        self,
        xs: Values,
        ys: Values,
        pen: Pen | None,
        marker: Marker | None = None,
        label: str | None = None,
    ) -> None:
        """A line through the points, a marker on each, or both."""
        runs = self._runs(xs, ys)
        if not runs:
            return
        name = self._named(label, pen, marker)
        if pen:
            self._add(svg.stroked("".join(map(svg.polyline, runs)), pen, name))
        if marker:
            self._add(svg.markers((point for run in runs for point in run), marker, name))

    def points(self, xs: Values, ys: Values, marker: Marker, label: str | None = None) -> None:
        self.line(xs, ys, None, marker, label)

    def intervals(
        self, xs: Sequence[float], lows: Values, highs: Values, pen: Pen, label: str | None = None
    ) -> None:
        """An upright line from each low to its high."""
        ends = zip(xs, lows, highs, strict=True)
        runs = [run for x, low, high in ends for run in self._runs((x, x), (low, high))]
        self._strokes(runs, pen, label)

    def horizontal(self, values: Iterable[float], pen: Pen, label: str | None = None) -> None:
        """A line across the plot at each value that its y axis covers."""
        heights = [self.y_pixel(value) for value in values if self.y.covers(value)]
        self._strokes([[(self.left, y), (self.right, y)] for y in heights], pen, label)

    def vertical(self, values: Iterable[float], pen: Pen, label: str | None = None) -> None:
        """A line up the plot at each value that its x axis covers."""
        places = [self.x_pixel(value) for value in values if self.x.covers(value)]
        self._strokes([[(x, self.bottom), (x, self.top)] for x in places], pen, label)

    def area(
        self, xs: Sequence[float], lows: Values, highs: Values, fill: Fill, label: str
    ) -> None:
        """Fills the space between two lines that have no gaps."""
        (upper,), (lower,) = self._runs(xs, highs), self._runs(xs, lows)
        path = svg.polyline([*upper, *reversed(lower)]) + "z"
        self._add(self.drawing.filled(path, fill, self._named(label, fill=fill)))

    def box(
        self, xs: tuple[float, float], ys: tuple[float, float], fill: Fill, label: str | None = None
    ) -> None:
        """A rectangle between two values on each axis: a bar, or a cell."""
        (left, right), (top, bottom) = map(self.x_pixel, xs), map(self.y_pixel, ys)
        path = svg.rectangle(left, top, right, bottom)
        self._add(self.drawing.filled(path, fill, self._named(label, fill=fill)))

    def bands(
        self,
        spans: Iterable[tuple[float, float]],
        fill: Fill,
        label: str | None = None,
        behind: bool = False,
    ) -> None:
        """Shades the plot's whole height over each span, as far as the x axis covers it."""
        path = ""
        for start, end in spans:
            left, right = max(self.x_pixel(start), self.left), min(self.x_pixel(end), self.right)
            if left <= right:
                path += svg.rectangle(left, self.top, right, self.bottom)
        if path:
            layer = self.drawing.background if behind else self.drawing.elements
            layer.append(self.drawing.filled(path, fill, self._named(label, fill=fill)))

    def text(
        self,
        at: Position,
        words: str,
        colour: str = INK,
        anchor: Anchor = "start",
        size: float = FONT_SIZE,
        bold: bool = False,
    ) -> None:
        """Text at a pair of values. It is set smaller if it would leave the drawing."""
        x = self.x_pixel(at[0])
        before, after = x, self.drawing.width - x
        room = {"start": after, "middle": 2 * min(before, after), "end": before}[anchor]
        if (width := svg.text_width(words, size, bold)) > room:
            size = math.floor(10 * size * room / width) / 10
        self._add(svg.text((x, self.y_pixel(at[1])), words, colour, anchor, size, bold))

    def _runs(self, xs: Values, ys: Values) -> list[list[Position]]:
        """The points in pixels, split at each gap."""
        points = (
            (self.x_pixel(x), self.y_pixel(y))
            if x is not None and y is not None and math.isfinite(x + y)
            else None
            for x, y in zip(xs, ys, strict=True)
        )
        return [list(filter(None, run)) for known, run in groupby(points, bool) if known]

    def _strokes(self, runs: list[list[Position]], pen: Pen, label: str | None) -> None:
        if runs:
            self._add(svg.stroked("".join(map(svg.polyline, runs)), pen, self._named(label, pen)))

    def _named(
        self,
        label: str | None,
        pen: Pen | None = None,
        marker: Marker | None = None,
        fill: Fill | None = None,
    ) -> str | None:
        if label is None:
            return None
        self.drawing.keys.append(LegendKey(label, pen, marker, fill))
        return printable(label)

    def _draw_x_axis(self) -> None:
        y = self.bottom
        marks = [self.x_pixel(value) for value, _ in self.x.ticks]
        runs = [[(self.left, y), (self.right, y)], *([(x, y), (x, y + _TICK)] for x in marks)]
        self._strokes(runs, _AXIS_PEN, None)
        size, labels = self._x_labels()
        for x, label in labels:
            self._add(svg.text((x, y + 13), label, MUTED, "middle", size))
        if self.x.title:
            middle = self._inside((self.left + self.right) / 2, self.x.title, FONT_SIZE)
            self._add(svg.text((middle, y + 32), self.x.title, MUTED, "middle"))

    def _x_labels(self) -> tuple[float, list[tuple[float, str]]]:
        """A font size and the labels to show: all if they do not touch, or else every nth."""
        for stride in range(1, len(self.x.ticks) + 1):
            for size in (FONT_SIZE, _SMALL_FONT):
                labels = [
                    (self._inside(self.x_pixel(value), label, size), label)
                    for value, label in self.x.ticks[::stride]
                ]
                if all(
                    abs(b - a) >= svg.text_width(one + other, size) / 2 + 2
                    for (a, one), (b, other) in pairwise(labels)
                ):
                    return size, labels
        return FONT_SIZE, []

    def _inside(self, middle: float, words: str, size: float) -> float:
        """The nearest place at which centred text stays in the drawing."""
        half = svg.text_width(words, size) / 2
        return min(max(middle, half), self.drawing.width - half)

    def _draw_y_axis(self) -> None:
        for value, label in self.y.ticks:
            self._add(svg.text((self.left - _LABEL_GAP, self.y_pixel(value)), label, MUTED, "end"))
        if self.y.title:
            x, y = self.left - label_room(self.y) + 7, (self.top + self.bottom) / 2
            title = svg.text((x, y), self.y.title, MUTED, "middle")
            self._add(svg.element("g", title, transform=f"rotate(-90 {x:g} {y:g})"))


def label_room(y: Axis) -> float:
    """The width that a y axis needs for its labels and title."""
    widest = max((svg.text_width(label) for _, label in y.ticks), default=0)
    return math.ceil(widest) + _LABEL_GAP + (_TITLE_ROOM if y.title else 0)


def usual_plot(drawing: Drawing, x: Axis, y: Axis) -> Plot:
    """A plot with room for a legend above it and for a labelled axis below."""
    return Plot(drawing, x, y, Margins(54, 42, RIGHT_MARGIN), drawing.height - 88, "y")
