"""Renders HTML pages: each is one file that needs no network and can run no script."""

import base64
import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report import headline
from loadgen.report.examples.page import BAR_RULES, with_links
from loadgen.report.examples.selection import tasks_on_page
from loadgen.report.sections.table import sections_of
from loadgen.report.text import CODE, printable

_LONGEST_TEXT = 400  # with the limits on rows, this bounds the page whatever a target says
_FORMAT_FILTERS = (
    "percent",
    "interval",
    "points",
    "points_interval",
    "duration",
    "latency",
    "number",
    "counted",
)


def render(template: str, **values: Any) -> str:
    """Renders a template. The pages' CSP allows no `style` attribute: use classes."""
    return _environment().get_template(template).render(values)


def report_html(evidence: Evidence, summary: Summary) -> str:
    """The page of one run. Each section is rendered on its own, so their values cannot clash."""
    sections = sections_of(summary)
    common = {
        "summary": summary,
        "run": evidence.run,
        "recommendation": headline.recommendation_of(summary),
    }
    bodies = [
        (section, render(section.template, **common, **section.page_values(evidence, summary)))
        for section in sections
        if section.template
    ]
    task_ids = set(tasks_on_page(evidence, summary))
    return render(
        "report.html",
        **common,
        simulated_words=headline.SIMULATED,
        links=[section.link for section, body in bodies if section.link and body.strip()],
        bodies=[with_links(body, task_ids) for _, body in bodies],
    )


class _TemplateCache(FileSystemBytecodeCache):
    """Compiled templates, in the user's own temporary folder. No fault in it may cost a report."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(Exception):  # a damaged pickle can raise anything
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _template_cache() -> _TemplateCache | None:
    """Compiling the templates takes longer than the rest of a short run's page."""
    try:
        # Jinja checks a template's source, but not its own version or this module's options.
        compiler = hashlib.sha256(jinja2.__version__.encode() + Path(__file__).read_bytes())
        return _TemplateCache(pattern=f"loadgen-{compiler.hexdigest()[:16]}-%s.cache")
    except (OSError, RuntimeError):  # there is no folder that only this user can write to
        return None


@cache
def _environment() -> Environment:
    loader = PackageLoader("loadgen.report")
    environment = Environment(
        loader=loader,
        bytecode_cache=_template_cache(),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(words, name) for name in _FORMAT_FILTERS}
    environment.filters["count"] = lambda count: None if count is None else f"{count:,.0f}"
    environment.filters["prose"] = _prose
    stylesheet = loader.get_source(environment, "style.css")[0] + BAR_RULES
    digest = base64.b64encode(hashlib.sha256(stylesheet.encode()).digest()).decode()
    environment.globals |= {"stylesheet": Markup(stylesheet), "stylesheet_hash": digest}
    return environment


def _prose(sentence: str) -> Markup:
    """One of loadgen's own sentences, with its `keys` set as code.

    If it is too long, its long names are shortened first, so that its end is not lost.
    """
    if sentence and len(sentence) > _LONGEST_TEXT:
        sentence = re.sub(r"\S+", lambda word: words.clipped(word[0]), sentence)
    return Markup(CODE.sub(r"<code>\1</code>", str(escape(_shown(sentence)))))


def _shown(value: object) -> object:
    """A value as the page shows it: printable and not too long.

    Every value passes through here before it is escaped, so no template can forget to.
    """
    if isinstance(value, Markup):
        return value
    text = words.NOTHING if value is None else printable(value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
