"""Why a sign-off ended before its last part."""

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.reason import Reason
from loadgen.records import Note

# The records hold only the sentence that the sign-off wrote as it gave up.
_ENDING = " The rest of the sign-off was not run."


def halting_note(evidence: Evidence) -> Note | None:
    """The note with which a sign-off gave up, if it did."""
    return next((note for note in evidence.run.notes if note.text.endswith(_ENDING)), None)


def early_end(evidence: Evidence) -> Reason | None:
    """The cause, with the figures of the last tasks that were run."""
    note = halting_note(evidence)
    if note is None:
        return None
    ran = [stage for stage in evidence.run.stages if len(evidence.of(stage).tasks)]
    if not ran or ran[-1].purpose != "settle":
        return Reason("doubt", note.text, section="failure-modes")
    seen, remedy = _still_unwell(evidence.of(ran[-1]), evidence.unloaded)
    finding = f"{note.text.removesuffix(_ENDING)} {seen}{_ENDING}"
    return Reason("doubt", finding, remedy, "reliability")


def _still_unwell(last: Scope, unloaded: Scope) -> tuple[str, str]:
    """How the last trial tasks differed from the unloaded ones, and what to do."""
    counts, again = last.counts, "and run the sign-off again"
    tasks = words.counted(counts.scheduled, "task")
    wait = "If it only needs more time, raise `signoff.settle`."
    if counts.succeeded < counts.scheduled:
        return (
            f"With the load off, {counts.scheduled - counts.succeeded:,} of its last {tasks} "
            "still failed.",
            f"Find in the agent's logs why it kept failing with the load off, {again}. {wait}",
        )
    now, before = (words.latency(each.figures.latency_ms.p50) for each in (last, unloaded))
    return (
        f"With the load off, its last {tasks} succeeded but were slow: a median of {now}, "
        f"against {before} at the start.",
        f"Find what kept tasks at {now} with the load off, such as a queue of old work, {again}. "
        + wait,
    )
