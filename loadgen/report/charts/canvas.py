"""What all charts share: the palette, a drawing measured in pixels, and its way into a page."""

import hashlib
from typing import NamedTuple

from markupsafe import Markup

from loadgen.report.charts import svg
from loadgen.report.charts.svg import Fill, Marker, Pen
from loadgen.report.text import printable

# No meaning rests on hue alone: each use also differs in lightness, hatching, dashes or shape.
INK, MUTED, RULE = "#18212b", "#566270", "#dde2e8"
BLUE, SKY, RED, AMBER, SAND = "#1d5c9b", "#c3d8ec", "#a82a1c", "#e3a23b", "#fbeccb"
HALF, WIDE = 420, 880  # widths: two abreast or one on a phone, and the whole page
LEGEND_ROW = 17
_LEGEND_SIZE, _SAMPLE, _SAMPLE_GAP, _KEY_GAP = 11.5, 17, 5, 10
_ID_PREFIX = "\0"  # until the whole drawing is known; `printable` keeps it out of any text


class Chart(NamedTuple):
    title: str
    caption: str  # what to see in it
    svg: Markup
    wide: bool = False


class LegendKey(NamedTuple):
    label: str
    pen: Pen | None = None
    marker: Marker | None = None
    fill: Fill | None = None


class Drawing:
    """One image. Its legend has the first `legend_rows` rows, and adds more above if it must."""

    def __init__(self, width: float, height: float, legend_rows: int = 2) -> None:
        self.width, self.height = width, height
        self.background: list[str] = []  # elements that lie under the grid
        self.elements: list[str] = []
        self.keys: list[LegendKey] = []
        self._legend_rows = legend_rows
        self._hatched: list[Fill] = []

    def filled(self, path: str, fill: Fill, name: str | None = None) -> str:
        """The element for a filled path. The drawing keeps the pattern that it may need."""
        paint = fill.colour
        if fill.hatch:
            if fill not in self._hatched:
                self._hatched.append(fill)
            paint = f"url(#{_ID_PREFIX}{self._hatched.index(fill)})"
        return svg.filled(path, paint, fill.outline, name)

    def inline(self, label: str, legend_left: float = 2) -> Markup:
        """The drawing as an inline image. `label` stands in for it for those who cannot see it."""
        rows = self._legend_layout(legend_left)
        top = LEGEND_ROW * min(self._legend_rows - len(rows), 0)
        legend = [
            self._key(key, left, top + LEGEND_ROW * (row + 0.5))
            for row, keys in enumerate(rows)
            for left, key in keys
        ]
        patterns = [svg.pattern(fill, f"{_ID_PREFIX}{n}") for n, fill in enumerate(self._hatched)]
        body = "".join([*patterns, *self.background, *self.elements, *legend])
        label = printable(label)
        prefix = "c" + hashlib.sha256((label + body).encode()).hexdigest()[:8]
        box = f"0 {top:g} {self.width:g} {self.height - top:g}"
        body = body.replace(_ID_PREFIX, prefix)
        return Markup(svg.element("svg", body, viewBox=box, role="img", aria_label=label))

    def _legend_layout(self, left: float) -> list[list[tuple[float, LegendKey]]]:
        """Each row's keys, with where they start."""
        rows: list[list[tuple[float, LegendKey]]] = []
        at = self.width
        for key in dict.fromkeys(self.keys):
            width = _SAMPLE + _SAMPLE_GAP + svg.text_width(key.label, _LEGEND_SIZE)
            if at + width > self.width:
                rows.append([])
                at = left
            rows[-1].append((at, key))
            at += width + _KEY_GAP
        return rows

    def _key(self, key: LegendKey, left: float, y: float) -> str:
        right, parts = left + _SAMPLE, []
        if key.fill:
            parts.append(self.filled(svg.rectangle(left, y - 4.5, right, y + 4.5), key.fill))
        if key.pen:
            parts.append(svg.stroked(svg.polyline([(left, y), (right, y)]), key.pen))
        if key.marker:
            parts.append(svg.markers([((left + right) / 2, y)], key.marker))
        parts.append(svg.text((right + _SAMPLE_GAP, y), key.label, INK, size=_LEGEND_SIZE))
        return "".join(parts)
