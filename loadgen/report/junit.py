"""The verdict as JUnit XML, which is red in CI exactly when the exit code is not 0."""

from xml.etree import ElementTree

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.headline import SIMULATED, recommendation_of
from loadgen.report.text import printable

# CI shows a skipped case as harmless, so what is inconclusive is an error.
_TAGS = {"fail": "failure", "inconclusive": "error", "none": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(evidence: Evidence, summary: Summary) -> bytes:
    recommendation = recommendation_of(summary)
    name, reasons = printable(summary.name), list(summary.reasons)
    reasons += [f"Next: {text}" for text in summary.advice if text not in " ".join(reasons)]
    if summary.guards_note:
        name += " (with guards)"
        reasons.append(summary.guards_note)
    if summary.simulated:
        name += " (simulated)"
        reasons.append(SIMULATED)
    root = ElementTree.Element("testsuites", name="loadgen")
    suite = ElementTree.SubElement(root, "testsuite", name=name)
    _case(suite, "verdict", recommendation.tone, reasons)
    for judgement in summary.objectives:
        where = f' in "{judgement.stage}"' if judgement.stage else ""
        lines = [judgement.sentence]
        if recommendation.void:
            lines.insert(0, "The run is not valid, so this is not proven.")
        _case(suite, judgement.subject + where, recommendation.result(judgement), lines)
    totals = {key: str(len(suite.findall(f"testcase/{tag}"))) for key, tag in _COUNTS.items()}
    totals |= {"tests": str(len(suite)), "time": f"{evidence.run.end_s:.3f}"}
    root.attrib |= totals
    suite.attrib |= totals | {"timestamp": printable(evidence.run.info.started[:19])}
    _make_names_unique(suite)
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml + b"\n"


def _case(suite: ElementTree.Element, name: str, result: str, lines: list[str]) -> None:
    case = ElementTree.SubElement(
        suite, "testcase", classname=f"loadgen.{suite.attrib['name']}", name=printable(name)
    )
    lines = [printable(line) for line in lines]
    if result == "pass":
        body = ElementTree.SubElement(case, "system-out")
    else:
        body = ElementTree.SubElement(case, _TAGS[result], message=lines[0])
    body.text = "\n".join(lines)


def _make_names_unique(suite: ElementTree.Element) -> None:
    """Numbers the cases that share a name.

    Some CI systems keep one case of each name, and a pass could then hide a failure.
    """
    seen: dict[str, int] = {}
    for case in suite:
        name = case.attrib["name"]
        seen[name] = seen.get(name, 0) + 1
        if seen[name] > 1:
            case.set("name", f"{name} ({seen[name]})")
