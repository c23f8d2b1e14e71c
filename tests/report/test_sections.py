"""A section takes one module and one row, and none is written and then never shown."""

import importlib
import pkgutil
from io import StringIO
from pathlib import Path

from jinja2 import Environment, meta
from rich.console import Console

from loadgen import report
from loadgen.report import sections
from loadgen.report.console import line
from loadgen.report.html import report_html
from loadgen.report.sections import method, table
from loadgen.report.sections.section import Link, Section
from loadgen.report.terminal import print_summary
from tests.report.folders import Page, analysed, steady

TEMPLATES = Path(report.__file__).parent / "templates"
PAGES = {"report.html", "compare.html", "drift.html"}


def printed(summary, brief=False):
    shown = StringIO()
    print_summary(Console(file=shown, width=80), summary, brief)
    return shown.getvalue()


def test_every_section_module_has_one_row():
    names = {found.name for found in pkgutil.iter_modules(sections.__path__)} - {"section", "table"}
    modules = {name: importlib.import_module(f"{sections.__name__}.{name}") for name in names}
    rows = {name: table.SECTIONS.count(module.SECTION) for name, module in modules.items()}
    assert rows == dict.fromkeys(names, 1)


def test_every_template_is_used_by_a_row_or_a_page():
    used = PAGES | {section.template for section in table.SECTIONS if section.template}
    unread = list(used)
    while unread:
        parsed = Environment().parse((TEMPLATES / unread.pop()).read_text(encoding="utf-8"))
        named = set(meta.find_referenced_templates(parsed)) - used
        used |= named
        unread += named
    assert {path.relative_to(TEMPLATES).as_posix() for path in TEMPLATES.rglob("*.html")} == used


def test_every_row_shows_something_and_links_to_its_own_template():
    for section in table.SECTIONS:
        assert section.template or section.terminal or section.terminal_detail
        if section.link:
            source = (TEMPLATES / section.template).read_text(encoding="utf-8")
            assert f'id="{section.link.anchor}"' in source


def test_a_new_row_reaches_the_page_and_the_terminal_where_it_applies(monkeypatch):
    added = Section(
        applies=lambda summary: summary.tasks.scheduled == 3,
        template="sections/method.html",
        page_values=method.SECTION.page_values,
        link=Link("method", "Once more"),
        terminal=(lambda console, summary: iter([line("the gist")]),),
        terminal_detail=(lambda console, summary: iter([line("the detail")]),),
    )
    monkeypatch.setattr(table, "SECTIONS", [*table.SECTIONS, added])

    evidence, summary = analysed(steady(3))
    text = Page(report_html(evidence, summary)).text
    assert "Method Once more" in text and text.count("Did loadgen keep up?") == 2
    assert printed(summary).endswith("  the gist\n  the detail\n")
    assert printed(summary, brief=True).endswith("  the gist\n")

    evidence, summary = analysed(steady(2))
    text = Page(report_html(evidence, summary)).text
    assert "Once more" not in text and text.count("Did loadgen keep up?") == 1
    assert "the gist" not in printed(summary)
