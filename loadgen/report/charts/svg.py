"""SVG elements as text, in pixels. Looks are attributes, as the pages' CSP forbids `style`."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from markupsafe import escape

from loadgen.report.text import printable

Position = tuple[float, float]
Anchor = Literal["start", "middle", "end"]

DASHED, DOTTED = "5 3", "1.2 2.2"
FONT_SIZE = 12
# Each shape is two units across, as steps from its centre.
_SHAPES: dict[str, list[Position]] = {
    "square": [(-1, -1), (2, 0), (0, 2), (-2, 0)],
    "diamond": [(0, -1), (1, 1), (-1, 1), (-1, -1)],
    "triangle": [(0, -1), (1, 2), (-2, 0)],
    "cross": [(0, -0.3), (0.7, -0.7), (0.3, 0.3), (-0.7, 0.7), (0.7, 0.7), (-0.3, 0.3),
              (-0.7, -0.7), (-0.7, 0.7), (-0.3, -0.3), (0.7, -0.7), (-0.7, -0.7), (0.3, -0.3)],
    "bar": [(0, -1), (0, 2)],
}  # fmt: skip
_HATCHES = {  # the side of a tile, and the strokes on it
    "stripes": (5, "M-1 1l2-2M0 5l5-5M4 6l2-2"),
    "wide stripes": (12, "M-1 1l2-2M0 12l12-12M11 13l2-2"),
    "mesh": (6, "M0 0l6 6M0 6l6-6"),
    "dots": (5, "M1.6 2a.4 .4 0 1 0 .8 0a.4 .4 0 1 0-.8 0"),
}
# Widths in em, rounded up from DejaVu Sans, which is wider than the fonts that a page asks for.
_LETTER_WIDTHS = {
    letter: width
    for letters, width in [
        ("0123456789abdeghknopquvxy$_", 0.64),
        ("csz?", 0.55),
        (" \N{NO-BREAK SPACE}ijlIJ.,:;'/\\|", 0.34),
        ("frt()[]-!", 0.42),
        ("mwMW%@…ÆŒæœЖФШЩЮжфшщю", 1.08),
    ]
    for letter in letters
}
_OTHER_WIDTH, _EAST_ASIAN_WIDTH, _BOLD_WIDTH = 0.84, 1.25, 1.13


class Pen(NamedTuple):
    colour: str
    width: float = 1
    dashes: str | None = None


class Fill(NamedTuple):
    colour: str
    hatch: Literal["stripes", "wide stripes", "mesh", "dots"] | None = None
    hatch_colour: str = "none"
    outline: Pen | None = None


class Marker(NamedTuple):
    shape: Literal["circle", "square", "diamond", "triangle", "cross", "bar"]
    colour: str
    size: float = 6
    inside: str | None = None  # where that differs from `colour`


def element(tag: str, content: str = "", /, **attributes: str | float | None) -> str:
    """An element around `content`, which is markup. Attributes are escaped; None omits one."""
    written = "".join(
        f' {name.replace("_", "-")}="{escape(value) if isinstance(value, str) else _short(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return f"<{tag}{written}>{content}</{tag}>" if content else f"<{tag}{written}/>"


def _short(pixels: float) -> str:
    return f"{round(pixels, 2):g}"


def polyline(points: Iterable[Position]) -> str:
    """The path through the points."""
    return "M" + "L".join(f"{_short(x)} {_short(y)}" for x, y in points)


def rectangle(left: float, top: float, right: float, bottom: float) -> str:
    return polyline([(left, top), (right, top), (right, bottom), (left, bottom)]) + "z"


def _stroke(pen: Pen | None) -> dict[str, str | float | None]:
    if pen is None:
        return {}
    return {"stroke": pen.colour, "stroke_width": pen.width, "stroke_dasharray": pen.dashes}


def stroked(path: str, pen: Pen, name: str | None = None) -> str:
    return element("path", d=path, fill="none", data_name=name, **_stroke(pen))


def filled(path: str, paint: str, outline: Pen | None, name: str | None = None) -> str:
    return element("path", d=path, fill=paint, data_name=name, **_stroke(outline))


def markers(points: Iterable[Position], marker: Marker, name: str | None = None) -> str:
    """One path that has the marker's shape around each point."""
    radius = marker.size / 2
    if marker.shape == "circle":
        arc = f"a{radius:g} {radius:g} 0 1 0"
        shape = f"m{-radius:g} 0{arc} {marker.size:g} 0{arc} {-marker.size:g} 0z"
    else:
        first, *rest = (f"{x * radius:g} {y * radius:g}" for x, y in _SHAPES[marker.shape])
        shape = f"m{first}l{' '.join(rest)}z"
    path = "".join(polyline([point]) + shape for point in points)
    return filled(path, marker.inside or marker.colour, Pen(marker.colour), name)


def pattern(fill: Fill, id: str) -> str:
    """The definition of a hatched fill."""
    side, strokes = _HATCHES[fill.hatch or "stripes"]
    tile = element("rect", width=side, height=side, fill=fill.colour)
    tile += stroked(strokes, Pen(fill.hatch_colour, 0.8))
    return element("pattern", tile, id=id, width=side, height=side, patternUnits="userSpaceOnUse")


def text(
    at: Position,
    words: str,
    colour: str,
    anchor: Anchor = "start",
    size: float = FONT_SIZE,
    bold: bool = False,
) -> str:
    """A line of text whose letters are centred on the height of `at`."""
    return element(
        "text",
        escape(printable(words)),
        x=at[0],
        y=at[1] + 0.35 * size,
        fill=colour,
        font_size=f"{size:g}px",
        font_weight="700" if bold else None,
        text_anchor=None if anchor == "start" else anchor,
    )


def text_width(words: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    """A generous estimate, as only the browser knows the font."""
    em = sum(
        _LETTER_WIDTHS.get(letter, _OTHER_WIDTH if letter < "\u1100" else _EAST_ASIAN_WIDTH)
        for letter in printable(words)
    )
    return em * size * (_BOLD_WIDTH if bold else 1)


def shortened(words: str, width: float, size: float = FONT_SIZE, bold: bool = False) -> str:
    """The text, cut with an ellipsis if it is wider than `width`."""
    words = printable(words)
    room = width - text_width("…", size, bold)
    used, fitting = 0.0, 0
    for letter in words:
        used += text_width(letter, size, bold)
        if used > width:
            return words[:fitting] + "…"
        if used <= room:
            fitting += 1
    return words
