"""A comparison as one offline page, with a chart of each decisive figure against the margin."""

from typing import Any

from loadgen.analysis.compare.comparison import Comparison, Contrast
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, SAND, Chart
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
    with canvas.drawing(canvas.HALF, _ROW * len(figures) + 72) as drawing:
        axes = canvas.panel(drawing, 12, 24, 12, _ROW * len(figures))
        axes.set(xlim=(-reach, reach), ylim=(len(figures) - 0.6, -0.7), yticks=[])
        axes.set_xlabel(f"points by which {letter} is worse (left) or better (right)")
        canvas.ticks(axes.xaxis, lambda share: f"{abs(round(share * 100, 6)):g}", 8)
        axes.axvspan(-reach, -margin, color=SAND, linewidth=0)
        axes.axvline(-margin, color=MUTED, linestyle="--", linewidth=1)
        axes.axvline(0, color=MUTED, linewidth=1)
        axes.text(-margin, -0.82, "margin", ha="center", color=MUTED)
        for row, figure in enumerate(figures):
            colour, ends = RED if figure.result == "fail" else BLUE, list[Any](figure.gains)
            axes.text(-0.98 * reach, row - 0.25, figure.name, color=INK)
            axes.plot(ends, [row, row], "|-", color=colour, markersize=10)
            axes.plot(figure.good * (figure.change.by.rate or 0), row, "o", color=colour)
        return Chart(
            "Against the margin",
            "Each line is a 95% interval. Wholly in the shade is a regression, wholly outside it "
            "rules one out, and across its edge needs more tasks.",
            canvas.svg(drawing, " ".join(figure.sentence for figure in figures)),
        )
