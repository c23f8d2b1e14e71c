"""An audit's verdict. A harm fails it, and nothing passes it, as it sends no load."""

from collections.abc import Iterator

from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.audit.experiments import Experiment, observe
from loadgen.analysis.audit.figures import audit_figures
from loadgen.analysis.audit.findings import Grade, all_findings
from loadgen.analysis.audit.healthy import Healthy
from loadgen.analysis.audit.model import DependencyAudit
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics import end_state, health
from loadgen.analysis.reason import Reason
from loadgen.analysis.replay import figures as replay
from loadgen.analysis.slo import harms
from loadgen.analysis.slo.verdict import EXIT_CODES, never_reached
from loadgen.analysis.summary import Summary, Verdict

SECTION = "audit"  # the id of the element in report.html that shows the findings
_NO_LOAD = "An audit sends no load, so it does not show how the agent does under load."


def as_audit(evidence: Evidence, summary: Summary) -> Summary:
    """The summary with the audit's figures and verdict, and with nothing that speaks of load."""
    audits = audit_figures(evidence)
    verdict, reasons = _decide(evidence, audits)
    reasons = [replace(each, section=SECTION) for each in reasons]
    return replace(
        summary,
        audit=audits,
        verdict=verdict,
        exit_code=EXIT_CODES.get(verdict, 0),
        reasons=[reason.sentence for reason in reasons],
        reason_parts=reasons,
        warnings=[*summary.warnings, *_lag(evidence)],
        not_tested=list(_not_tested(evidence, audits)),
        objectives=[],
        ladder=[],
        benchmark=None,
        storms=[],
        recoveries=[],
    )


def _decide(evidence: Evidence, audits: dict[str, DependencyAudit]) -> tuple[Verdict, list[Reason]]:
    if unreachable := never_reached(evidence.whole):
        return "inconclusive", [Reason("void", unreachable)]
    allow = evidence.slo.allow if evidence.slo else []
    failing = list(harms.failures(evidence, allow))
    unclear = [*_cut_short(evidence), *harms.voids(evidence)]
    if evidence.unloaded.counts.succeeded:  # or else the note that ended the audit says it all
        unclear += [*harms.doubts(evidence, allow), *_gaps(audits)]
    if failing:
        return "fail", [*failing, *unclear]
    if unclear:
        return "inconclusive", unclear
    tasks = words.counted(len(evidence.whole.tasks), "task")
    remarks = [f"No harm was seen in {tasks}."]
    if allowed := [reason.finding for reason in harms.failures(evidence, [])]:
        remarks = [f"{' '.join(allowed)} `slo.allow` allows that."]
    found = [each for own in all_findings(audits).values() for each in own]
    if risks := sum(each.grade is Grade.RISK for each in found):
        remarks.append(f"It found {words.counted(risks, 'risk')}. A risk does not fail an audit.")
    return "none", [Reason("remark", text) for text in [*remarks, _NO_LOAD]]


def _cut_short(evidence: Evidence) -> Iterator[Reason]:
    """The reasons why some of the audit's tasks were not run, or have no result."""
    run = evidence.run
    yield from (Reason("void", text) for text in run.problems)
    yield from (Reason("doubt", note.text) for note in run.notes if note.unsettles)
    for stage in run.stages:
        yield from end_state.shortfalls(run, stage, evidence.of(stage))
    counts = evidence.whole.judged.counts
    if lost := counts.interrupted + counts.dropped:
        yield Reason("void", f"{words.counted(lost, 'task')} did not get to finish.")
    if not evidence.unloaded.counts.succeeded and not run.problems:
        failed = evidence.unloaded.tasks["reason"].dropna()
        why = f" ({failed.iloc[0]})" if len(failed) else ""
        yield Reason(
            "doubt",
            f"No task succeeded even with nothing broken{why}, so nothing was audited.",
            "Find out why with `loadgen check`, and run the audit again.",
        )


def _gaps(audits: dict[str, DependencyAudit]) -> Iterator[Reason]:
    """What the audit should have broken, and did not."""
    if not audits:
        yield Reason("doubt", "No call to a model or a tool was seen, so nothing was broken.")
    for name, audit in audits.items():
        if not audit.reached:
            yield Reason(
                "doubt",
                f"{name} was not audited: no task got a good reply from it through the gateway.",
                f"Point the agent at the `listen` address of {name}, or add a task that uses it.",
            )
            continue
        if audit.faults_not_fired:
            faults = ", ".join(audit.faults_not_fired)
            yield Reason("doubt", f"No call to {name} met these faults: {faults}.")
        for tool, write in audit.writes.items():
            if not write.lost_replies and not write.writes_twice:
                yield Reason(
                    "doubt",
                    f"No reply to {tool} was lost, so a duplicate is not ruled out.",
                    f"Give the profile a task that calls {tool} with success every time. If it "
                    "uses up its data, give it a `setup` or `order: once`.",
                )


def _lag(evidence: Evidence) -> Iterator[str]:
    """Warns if loadgen's own processes lagged. That moves times, but no count."""
    run = evidence.run
    if any(health.shortfalls(run, stage, evidence.of(stage)) for stage in run.stages):
        yield "loadgen's machine was busy, so the waits and timeouts shown may be too long."


def _not_tested(evidence: Evidence, audits: dict[str, DependencyAudit]) -> Iterator[str]:
    if evidence.run.info.guards:
        yield "The profile's `guards` were off, so that the audit saw the agent as it is."
    run, healthy = evidence.run, Healthy(evidence)
    yield "Load was not tested, and none of the profile's objectives was judged."
    yield from replay.untested_keys(evidence)
    yield from (note.text for note in run.notes if not note.unsettles)
    names = [task["name"] for task in run.info.profile.get("tasks", ())]
    if unseen := [name for name in names if name not in set(healthy.tasks["name"])]:
        yield f"Tasks that were not run, or were never answered: {', '.join(unseen)}."
    gated = {tool for audit in audits.values() for tool in audit.writes}
    for tool in run.info.profile.get("target", {}).get("writes", ()):
        if tool not in gated:
            yield f"A lost reply to {tool}: put the tool behind the gateway, under `dependencies`."
    if not run.info.sees_writes:
        yield "Duplicate writes: no tool is declared with `writes: true`."
    for name, audit in audits.items():
        for tool, write in audit.writes.items():
            if write.repeated is False and not write.idempotency_key:
                yield (
                    f"A 502 or 504 after {tool} has run. It has no key, so a retry of that would "
                    "write twice."
                )
        spared = healthy.tools_beyond(name, observe(evidence, Experiment.OUTAGE, name).hit)
        if audit.multiplier and spared:
            yield (
                f"The retry multiplier of {', '.join(spared)}: no task got that far while {name} "
                "was down."
            )
