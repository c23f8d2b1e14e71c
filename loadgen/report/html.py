"""Renders HTML pages: each is one file that needs no network and can run no script."""

import base64
import hashlib
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.horizon_figures import has_findings
from loadgen.analysis.resilience.recovery import Recovery
from loadgen.analysis.summary import Summary
from loadgen.report import headline, horizon
from loadgen.report.charts.canvas import Chart
from loadgen.report.charts.depth import depth_chart
from loadgen.report.charts.horizon import horizon_charts
from loadgen.report.charts.ladder import ladder_chart
from loadgen.report.charts.load import load_charts
from loadgen.report.charts.percentiles import percentile_chart
from loadgen.report.charts.timeline import close_up_chart, stage_numbers, timeline_chart
from loadgen.report.charts.waterfall import waterfall_chart
from loadgen.report.facts import cost_facts, harm_facts
from loadgen.report.text import printable

_LONGEST_TEXT = 400  # with the limits on rows, this bounds the page whatever a target says
_WATERFALLS = 4
_SPELLINGS = ("percent", "interval", "points", "duration", "latency", "number", "counted")


def render(template: str, **values: Any) -> str:
    """A template that extends base.html. Its CSP allows no `style` attribute: use classes."""
    return _environment().get_template(template).render(values)


def report_html(evidence: Evidence, summary: Summary) -> str:
    numbers = stage_numbers(evidence.run.stages)
    long = has_findings(summary)
    return render(
        "report.html",
        summary=summary,
        run=evidence.run,
        standing=headline.standing_of(evidence, summary),
        key_figures=headline.key_figures(evidence, summary),
        objectives=headline.worst_first(summary.objectives),
        beyond_objectives=headline.beyond_objectives(summary),
        stages=[(number, summary.stages[index]) for index, number in numbers.items()],
        recoveries=_recoveries(summary),
        closed=headline.is_closed(summary),
        cost_facts=list(cost_facts(evidence, summary)),
        harm_facts=harm_facts(evidence, summary),
        failures_cover=headline.failures_cover(summary),
        rungs=headline.RUNGS,
        simulated_words=headline.SIMULATED,
        ladder_chart=ladder_chart(summary.ladder),
        load_charts=load_charts(evidence, summary),
        percentile_chart=percentile_chart(evidence, summary),
        depth_chart=depth_chart(summary.depth),
        horizon=horizon if long else None,
        horizon_charts=horizon_charts(evidence, summary) if long else [],
        timeline_chart=timeline_chart(evidence),
        close_up_chart=close_up_chart(evidence),
        waterfalls=_waterfalls(evidence, summary),
    )


def _recoveries(summary: Summary) -> list[Recovery]:
    """Those that the verdict would judge, the failed first: a search overloads on purpose."""
    exploring = {stage.name for stage in summary.stages if stage.role == "explore"}
    judged = [recovery for recovery in summary.recoveries if recovery.stage not in exploring]
    return sorted(judged, key=lambda recovery: recovery.recovery_s is not None)


def _waterfalls(evidence: Evidence, summary: Summary) -> dict[str, Chart]:
    """By task: the commonest failure of each outcome, then other failures, then faults' worst."""
    firsts = {failure.outcome: failure.example for failure in reversed(summary.failures)}
    examples = [failure.example for failure in summary.failures]
    examples += [m.example for m in summary.failure_modes if m.example and m.silently_wrong]
    charts: dict[str, Chart] = {}
    for task_id in sorted(
        dict.fromkeys(examples), key=lambda example: example not in firsts.values()
    ):
        if len(charts) < _WATERFALLS and (chart := waterfall_chart(evidence, task_id)):
            charts[task_id] = chart
    return charts


@cache
def _environment() -> Environment:
    loader = PackageLoader("loadgen.report")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(words, name) for name in _SPELLINGS}
    environment.filters["count"] = lambda count: None if count is None else f"{count:,.0f}"
    stylesheet = loader.get_source(environment, "style.css")[0]
    digest = base64.b64encode(hashlib.sha256(stylesheet.encode()).digest()).decode()
    environment.globals |= {"stylesheet": Markup(stylesheet), "stylesheet_hash": digest}
    return environment


def _shown(value: object) -> object:
    """Every value passes through here before it is escaped, so no template can forget to."""
    if isinstance(value, Markup):
        return value
    text = words.NOTHING if value is None else printable(value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
