"""What all charts share: the palette, a figure measured in pixels, and its way into a page."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import StringIO
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

from markupsafe import Markup

from loadgen.analysis import words
from loadgen.report.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# No meaning rests on hue alone: each use also differs in lightness, hatching, dashes or shape.
INK, MUTED, RULE = "#18212b", "#566270", "#dde2e8"
BLUE, SKY, RED, AMBER, SAND = "#1d5c9b", "#c3d8ec", "#a82a1c", "#e3a23b", "#fbeccb"
HALF, WIDE = 420, 880  # widths: two abreast or one on a phone, and the whole page
RIGHT_MARGIN = 26  # half of a label like "600 ms", for a tick at the very end of the axis
_LEGEND_LETTERS, _KEY_LETTERS = 64, 6  # the room in one row, and what each key takes of it
_POINTS_AN_INCH = 72  # an SVG's unit is the point, which the page shows as about a pixel

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none", "svg.hashsalt": "loadgen", "text.parse_math": False,
    "font.size": 12, "text.color": INK, "axes.labelcolor": MUTED, "axes.edgecolor": "#9aa4b0",
    "axes.spines.top": False, "axes.spines.right": False, "axes.spines.left": False,
    "axes.axisbelow": True, "axes.labelpad": 6, "grid.color": RULE, "grid.linewidth": 0.8,
    "xtick.color": "#9aa4b0", "xtick.labelcolor": MUTED, "ytick.labelcolor": MUTED,
    "ytick.left": False, "ytick.major.pad": 2, "lines.linewidth": 1.8, "hatch.linewidth": 0.8,
    "legend.frameon": False, "legend.fontsize": 11.5, "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5, "legend.columnspacing": 1.0, "legend.borderpad": 0,
    "legend.borderaxespad": 0,
}  # fmt: skip
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


class Chart(NamedTuple):
    title: str
    caption: str  # what to see in it
    svg: Markup
    wide: bool = False


@contextmanager
def _styled() -> Iterator[None]:
    import matplotlib  # slow to load, and a run with nothing to draw has no need of it

    # Starting from the defaults keeps a user's matplotlibrc out of the report.
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        # The browser draws the text in its own fonts; matplotlib's only measure it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@contextmanager
def drawing(width: float, height: float) -> Iterator["Figure"]:
    """A figure in the pages' style, in which text is never read as mathtext."""
    with _styled():
        from matplotlib.figure import Figure

        size = (width / _POINTS_AN_INCH, height / _POINTS_AN_INCH)
        yield Figure(size, dpi=_POINTS_AN_INCH, frameon=False)


def panel(figure: "Figure", left: float, top: float, right: float, height: float) -> "Axes":
    """Axes within fixed margins, as automatic layout would draw every chart twice."""
    wide, high = figure.bbox.size
    box = (left / wide, 1 - (top + height) / high, 1 - (left + right) / wide, height / high)
    return figure.add_axes(box, frame_on=True, facecolor="none")


def plot_area(figure: "Figure", x_label: str) -> "Axes":
    """The usual panel: room for a legend above it and for a labelled axis below."""
    axes = panel(figure, 54, 40, RIGHT_MARGIN, figure.bbox.height - 86)
    axes.set_xlabel(x_label)
    axes.grid(axis="y")
    return axes


def legend(axes: "Axes", columns: int | None = None) -> None:
    """Adds a legend at the top left: in one row where that fits half a page, or else in two."""
    labels = axes.get_legend_handles_labels()[1]
    fits = sum(len(label) + _KEY_LETTERS for label in labels) <= _LEGEND_LETTERS
    columns = columns or (len(labels) if fits else (len(labels) + 1) // 2)
    axes.legend(loc="upper left", bbox_to_anchor=(0.005, 0.995), ncols=columns,
                bbox_transform=axes.figure.transSubfigure)  # fmt: skip


def ticks(
    axis: "Axis", formatter: Callable[[float], str], most: int = 5, whole: bool = False
) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter(lambda value, _: formatter(value))


def share_axis(axes: "Axes", lowest: float) -> None:
    """Scales the y axis from just under the lowest share to 100%, over ten points or more."""
    span = max(1 - lowest, 0.1)
    axes.set_ylim(max(1 - 1.1 * span, -0.03), 1 + 0.04 * span)
    ticks(axes.yaxis, words.limit_percent, 6)


def seconds(value_s: float) -> str:
    """A tick's label. It keeps its round number where `words.duration` would change unit."""
    return words.duration(value_s) if value_s < 120 else f"{value_s:,.0f} s"


def short(text: str, most: int) -> str:
    """A name cut to the room of `most` Latin letters."""
    text, room = printable(text), 0
    for place, letter in enumerate(text):
        room += 1 if letter < "\u1100" else 2  # East Asian letters and emoji are twice as wide
        if room > most:
            return text[: max(place - 1, 0)] + "…"
    return text


def svg(figure: "Figure", label: str = "Chart") -> Markup:
    """The figure as an inline image. `label` stands in for it for those who cannot see it."""
    drawn = StringIO()
    with _styled():
        figure.savefig(drawn, format="svg", metadata=_NO_METADATA)
    root = ElementTree.fromstring(drawn.getvalue())
    prefix = "c" + hashlib.sha256((printable(label) + drawn.getvalue()).encode()).hexdigest()[:8]
    for element in root.iter():
        element[:] = [child for child in element if not child.tag.endswith("}style")]
        _make_inline(element, prefix)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": printable(label)}
    return Markup(ElementTree.tostring(root, "unicode"))


def _make_inline(element: ElementTree.Element, prefix: str) -> None:
    """Gives ids a prefix of their own, and turns styles, which the CSP forbids, into attributes."""
    element.tag = element.tag.rpartition("}")[2]
    element.tail = None
    if element.tag != "text":
        element.text = None
    given = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    for rule in filter(str.strip, given.pop("style", "").split(";")):
        name, _, value = rule.partition(":")
        given[name.strip()] = value.strip()
    given.pop("font-family", None)  # the page's is inherited
    if "id" in given and element.tag == "g":
        del given["id"]
    element.attrib = {}
    for name, value in given.items():
        if name == "id":
            value = prefix + value
        elif name == "href" or value.startswith("url("):
            value = value.replace("#", f"#{prefix}")
        element.set(name, " ".join(value.split()))
