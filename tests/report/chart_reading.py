"""Reads values off a chart as a person does: by where its marks lie among the axes' labels."""

import re
from xml.etree import ElementTree

import numpy as np

# For a browser: the labels that leave their chart, or lie on another label.
UNREADABLE = """charts => charts.flatMap(chart => {
    const frame = chart.getBoundingClientRect(), texts = [...chart.querySelectorAll("text")];
    const boxes = texts.map(text => text.getBoundingClientRect());
    const outside = box => box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
    const touch = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    return texts
        .filter((_, n) => outside(boxes[n]) || boxes.slice(n + 1).some(box => touch(box, boxes[n])))
        .map(text => text.textContent);
})"""
_TICK = re.compile(r"(-?[\d,.]+)\s?(%|ms|s|)")
_UNITS = {"%": 0.01, "ms": 0.001, "s": 1, "": 1}


class Reading:
    """Times are read in seconds. In a chart of several panels, heights are the first panel's."""

    def __init__(self, svg):
        self.root = ElementTree.fromstring(svg)

    def text(self, words):
        return next(text for text in self.root.iter("text") if text.text == words)

    def pixels(self, name):
        """The corners or points of a series. A line's markers repeat it, and are left out."""
        paths = [path.get("d") for path in self.root.iter("path") if path.get("data-name") == name]
        paths = [path for path in paths if "m" not in path] or paths
        found = re.findall(r"[ML](-?[\d.]+) (-?[\d.]+)", "".join(paths))
        return [(float(x), float(y)) for x, y in found]

    def xs(self, name):
        ticks = self._ticks("middle")
        lowest = max(y for _, y, _ in ticks)
        scale = _line_through([(x, value) for x, y, value in ticks if y == lowest])
        return [scale(x) for x, _ in self.pixels(name)]

    def ys(self, name):
        ticks = self._ticks("end")[:2]
        # Text stands on its baseline, a little under the height that it names.
        scale = _line_through([(y - 4.2, value) for _, y, value in ticks])
        return [scale(y) for _, y in self.pixels(name)]

    def _ticks(self, anchor):
        return [
            (float(text.get("x")), float(text.get("y")), _value(*found.groups()))
            for text in self.root.iter("text")
            if text.get("text-anchor") == anchor and (found := _TICK.fullmatch(text.text))
        ]


def _value(number, unit):
    return float(number.replace(",", "")) * _UNITS[unit]


def _line_through(points):
    return np.poly1d(np.polyfit(*zip(*points, strict=True), 1))
