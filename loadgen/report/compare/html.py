"""A comparison as one offline page, with a chart of each decisive figure against the margin."""

from loadgen.analysis.compare.comparison import Comparison, Contrast
from loadgen.report.charts import axis, canvas
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import BLUE, MUTED, RED, SAND, Chart, Drawing
from loadgen.report.charts.plot import Margins, Plot
from loadgen.report.charts.svg import DASHED, Fill, Marker, Pen
from loadgen.report.compare import tables
from loadgen.report.html import render

_ROW = 48
_GROUPS = 40  # of each breakdown, which bounds the page


def comparison_html(comparison: Comparison) -> str:
    return render(
        "compare.html", comparison=comparison, tables=tables, chart=_chart, most_groups=_GROUPS
    )


def _chart(contrast: Contrast) -> Chart | None:
    figures = [figure for figure in contrast.decisive if figure.change.by.rate is not None]
    if not figures or contrast.conclusion_kind == "void":
        return None
    margin, letter = contrast.margin, contrast.after.letter
    reach = 1.15 * max(2 * margin, *(abs(end) for figure in figures for end in figure.gains))
    drawing = Drawing(canvas.HALF, _ROW * len(figures) + 72)
    title = f"points by which {letter} is worse (left) or better (right)"
    x = axis.linear(-reach, reach, lambda share: f"{abs(round(share * 100, 6)):g}", 8, title=title)
    y = Axis(len(figures) - 0.6, -0.7)
    plot = Plot(drawing, x, y, Margins(12, 24, 12), _ROW * len(figures))
    plot.bands([(-reach, -margin)], Fill(SAND), behind=True)
    plot.vertical([-margin], Pen(MUTED, 1, DASHED))
    plot.vertical([0], Pen(MUTED))
    plot.text((-margin, -0.92), "margin", MUTED, "middle")
    for row, figure in enumerate(figures):
        colour = RED if figure.result == "fail" else BLUE
        plot.text((-0.98 * reach, row - 0.33), figure.name)
        plot.line(figure.gains, [row, row], Pen(colour, 1.8), Marker("bar", colour, 10))
        plot.points([figure.good * (figure.change.by.rate or 0)], [row], Marker("circle", colour))
    return Chart(
        "Against the margin",
        "Each line is a 95% interval. Wholly in the shade is a regression, wholly outside it "
        "rules one out, and across its edge needs more tasks.",
        drawing.inline(" ".join(figure.sentence for figure in figures)),
    )
