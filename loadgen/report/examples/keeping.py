"""Decides whose words stay in the run folder, once analysis has shown which tasks matter."""

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.examples.selection import LISTED_HARMS, harm_groups, tasks_on_page
from loadgen.targets.transcript import with_citations


def keep_transcripts(evidence: Evidence, summary: Summary) -> None:
    """Keeps the words of every example, and of up to `transcripts` tasks with each harm.

    The rest of the spool is deleted.
    """
    store = evidence.run.transcripts
    if not store.has_spool:
        return
    wanted = [*tasks_on_page(evidence, summary), *(loop.task for loop in summary.loops)]
    wanted += [mode.example for mode in summary.failure_modes if mode.example]
    most = int(evidence.run.info.profile.get("transcripts", 0))
    for group in harm_groups(evidence)[:LISTED_HARMS]:
        wanted += [task for task in group.tasks if task in store][:most]
    found = filter(None, map(store.get, dict.fromkeys(wanted)))
    store.keep_only(map(with_citations, found))
