"""The few shapes that all terminal output is made of."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from loadgen.report.text import printable

STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "none": "blue"}
SHOWN = 5  # of a list that the HTML report has in full
_WIDEST = 100
Cell = str | Text
Parts = Iterator[RenderableType]  # things to print, one after another


class _Indented:
    """Indents by two columns, without the trailing spaces that would litter a log."""

    def __init__(self, inner: RenderableType) -> None:
        self._inner = inner

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        narrower = options.update_width(options.max_width - 2)
        for segments in console.render_lines(self._inner, narrower, pad=False):
            while segments and not segments[-1].text.strip():
                segments.pop()
            if segments:
                segments[-1] = Segment(segments[-1].text.rstrip(), segments[-1].style)
            yield from (Segment("  "), *segments, Segment.line())


class Verbatim:
    """Indented lines that are never wrapped, so that they can be pasted. They must be printable."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for text in self._text.split("\n"):
            yield from (Segment(f"  {text}".rstrip()), Segment.line())


def new_console() -> Console:
    """A console that reads no markup, as it prints text from the target."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _WIDEST)
    return console


def glyph(console: Console, fancy: str, plain: str) -> str:
    return plain if console.options.ascii_only else fancy


def tick(console: Console, result: str) -> Text:
    marks = {"pass": glyph(console, "✓", "+"), "fail": glyph(console, "✗", "x")}
    return Text(marks.get(result, "?"), f"bold {STYLES[result]}")


def table(
    header: Sequence[str], rows: Iterable[Sequence[Cell]], left: int = 1, unbroken: int = -1
) -> RenderableType:
    """An indented table.

    The first `left` columns hold words, and the rest figures. An empty header is not shown.
    Words may wrap, except in the column at the place `unbroken`.
    """
    grid = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for place, title in enumerate(header):
        wordy = place < left
        justify = "left" if wordy else "right"
        whole = not wordy or place == unbroken
        grid.add_column(Text(printable(title)), justify=justify, no_wrap=whole, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return _Indented(grid)


def line(text: str, style: str = "") -> RenderableType:
    return _Indented(Text(printable(text), style))


def bullets(
    sentences: Sequence[str], most: int = SHOWN, rest_in: str | None = None
) -> RenderableType:
    """A list of at most `most` sentences, if `rest_in` says where to read the others."""
    shown = list(sentences)
    if rest_in and len(sentences) > most:
        shown = [*sentences[:most], f"and {len(sentences) - most:,} more, in {rest_in}"]
    return table(["", ""], [("-", text) for text in shown], left=2)


def heading(text: str) -> Text:
    return Text(f"\n{printable(text)}", "bold")
