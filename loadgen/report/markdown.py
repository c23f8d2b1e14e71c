"""The short report for a pull request: verdict, reasons, advice, key figures and objectives."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from loadgen.analysis.audit.findings import all_findings
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.summary import Summary
from loadgen.report import headline
from loadgen.report.headline import (
    SIMULATED,
    Recommendation,
    beyond_objectives,
    key_figures,
    ladder_sentences,
    recommendation_of,
    worst_first,
)
from loadgen.report.remedy import content as remedy
from loadgen.report.sections import guards, timing
from loadgen.report.text import CODE, printable

_MOST_ITEMS, _MOST_OBJECTIVES, _LONGEST_TEXT = 5, 20, 400  # a comment's length is limited
_SIGNS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "none": "⚪"}
_ENTITIES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"}
# Inline markup, what makes a bare address or an emoji of text, and what starts a nested block.
_MARKUP = re.compile(r"[\\`*_\[\]|~$#]|:(?=\S)|(?<=www)\.|^[-+=]", re.IGNORECASE)
_ESCAPED_CODE = re.compile(r"(?<![\\`])\\`[a-z](?:[a-z0-9.: -]|\\[_:.])+\\`(?!\\`)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def report_markdown(evidence: Evidence, summary: Summary) -> str:
    recommendation = recommendation_of(summary)
    blocks = [f"## {_SIGNS[recommendation.tone]} {recommendation.word}. {recommendation.advice}"]
    if summary.simulated:
        blocks.append(f"> **{SIMULATED}**")
    if summary.guards_note:
        blocks.append(f"> **{_escaped(summary.guards_note)}**")
    kind = {"signoff": "Sign-off", "audit": "Audit"}.get(evidence.run.info.command, "Load test")
    blocks += [f"{kind} of {_escaped(summary.name)}.", *_why(summary), *_next_steps(summary)]
    blocks += _remedy_blocks(summary)
    figures = [
        (figure.name, figure.value or "not measured", ". ".join(figure.notes))
        for figure in key_figures(evidence, summary)
    ]
    if summary.audit is None:
        blocks.append(_table(("Key figure", "Measured", "Notes"), figures))
    blocks += _audit_blocks(summary)
    if summary.objectives:
        shown = worst_first(summary.objectives)[:_MOST_OBJECTIVES]
        rows = [_objective_row(recommendation, judgement) for judgement in shown]
        header = ("Result", "Objective", "Stage", "Wanted", "Measured (95% interval)")
        blocks += filter(None, [beyond_objectives(summary), _table(header, rows)])
        if more := len(summary.objectives) - len(rows):
            blocks.append(f"And {more:,} more objectives, none with a worse result.")
    blocks += _guard_blocks(summary) + _time_blocks(summary)
    lists = {
        "Change in success": ladder_sentences(summary.ladder),
        "Warnings": summary.warnings,
        "Not tested": summary.not_tested,
    }
    for title, items in lists.items():
        if items:
            blocks += [f"**{title}**", _bullets(items)]
    blocks.append("The full evidence is in `report.html`.")
    return "\n\n".join(blocks) + "\n"


def _why(summary: Summary) -> list[str]:
    shown, folded = headline.why(summary)
    items = []
    for reason in shown:
        link = _link("Example", f"task-{reason.task}") if reason.task else ""
        items.append(f"- {_prose(reason.finding)}{link}")
    if folded:
        items.append(f"- and {len(folded):,} more, in `report.html`")
    return [f"**{headline.WHY}**", "\n".join(items)]


def _next_steps(summary: Summary) -> list[str]:
    shown, folded = headline.next_steps(summary)
    items = [
        f"{number}. {_prose(step.text)}{_link(step.label, step.anchor)}"
        for number, step in enumerate(shown, 1)
    ]
    text = "\n".join(items) or _prose(headline.without_advice(summary))
    if folded:
        text += f"\n\nAnd {len(folded):,} more, in `report.html`."
    return [f"**{headline.NEXT}**", text]


def _link(label: str, anchor: str) -> str:
    return f" [{label}](report.html#{quote(anchor)})"


def _audit_blocks(summary: Summary) -> list[str]:
    blocks = []
    for title, found in all_findings(summary.audit or {}).items():
        rows = [(each.grade, each.topic, each.text) for each in found]
        blocks += [f"**{_escaped(title)}**", _table(("Result", "Topic", "What it did"), rows)]
    return blocks


def _guard_blocks(summary: Summary) -> list[str]:
    if summary.guards is None:
        return []
    table = _table(["Attempts at", *guards.COLUMNS], guards.rows(summary)[:_MOST_OBJECTIVES])
    sentences = list(guards.sentences(summary))
    blocks = [f"**{guards.TITLE}**", table]
    return [*blocks, _bullets(sentences)] if sentences else blocks


def _remedy_blocks(summary: Summary) -> list[str]:
    if (search := summary.remedy_search) is None:
        return []
    blocks, lists = [f"**{remedy.TITLE}**", _prose(search.finding)], {}
    if found := remedy.confirmed_remedy(summary):
        rows = remedy.failure_rows(found)[:_MOST_OBJECTIVES]
        rows += [[*row, ""] for row in remedy.figure_rows(found)]
        blocks.append(f"```yaml\n{remedy.profile_yaml(found.guards)}\n```")
        blocks += [_table(remedy.FAILURE_HEADINGS, rows), _bullets(remedy.remedy_sentences(found))]
        lists["How to ship the guards"] = remedy.shipping_sentences(summary, found)
        lists[remedy.CHANGES_TITLE] = remedy.agent_changes(found)
    if obstacles := [*search.stopped, *search.beyond_guards]:
        blocks.append(_bullets(obstacles))
    lists["Tried and not confirmed"] = [". ".join(row) for row in remedy.other_rows(summary)]
    lists["The search"] = remedy.search_sentences(summary, search)
    for title, items in lists.items():
        if items:
            blocks += [f"**{title}**", _bullets(items)]
    return blocks


def _time_blocks(summary: Summary) -> list[str]:
    blocks = []
    if table := timing.time_table(summary):
        blocks.append(_table(["Part", *table.header[1:]], table.rows))
    for sentences in (timing.time_sentences(summary), timing.token_sentences(summary)):
        if sentences:
            blocks.append(" ".join(map(_prose, sentences)))
    return [f"**{timing.TITLE}**", *blocks] if blocks else []


def _objective_row(recommendation: Recommendation, judgement: Judgement) -> tuple[str, ...]:
    result = f"{_SIGNS[recommendation.result(judgement)]} {recommendation.result_words(judgement)}"
    return result, judgement.subject, judgement.stage or "", judgement.wanted, judgement.measured


def _escaped(text: str) -> str:
    text = printable(text).strip()
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    text = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text)).translate(_ENTITIES)
    # Forges find mentions and references after parsing, so no escape stops them; a joiner does.
    return re.sub(r"@|[#!](?=\d)", "\\g<0>\N{WORD JOINER}", text)


def _prose(sentence: str) -> str:
    """One of loadgen's own sentences, escaped but for its `keys`."""
    return _ESCAPED_CODE.sub(_as_code, _escaped(sentence))


def _as_code(found: re.Match[str]) -> str:
    plain = found[0].replace("\\", "")
    return plain if CODE.fullmatch(plain) else found[0]


def _bullets(items: Sequence[str]) -> str:
    lines = [f"- {_prose(item)}" for item in items[:_MOST_ITEMS]]
    if len(items) > _MOST_ITEMS:
        lines.append(f"- and {len(items) - _MOST_ITEMS:,} more, in `report.html`")
    return "\n".join(lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
