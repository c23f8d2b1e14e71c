"""Rebuilds every report of a run folder from its records."""

from pathlib import Path

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.latency import hlog
from loadgen.analysis.run import read_run
from loadgen.analysis.summarise import summarise
from loadgen.analysis.summary import Summary
from loadgen.records import RunFolder


def write_reports(folder: RunFolder) -> tuple[Summary, list[str]]:
    """The summary, and a sentence for each file that could not be written."""
    evidence = Evidence(read_run(folder))
    summary = summarise(evidence)
    files = {
        folder.summary: summary.to_json(),
        folder.path / "latency.hlog": hlog(evidence.load.tasks, evidence.run.info.started).encode(),
    }
    return summary, [error for path, data in files.items() if (error := _replace(path, data))]


def _replace(path: Path, data: bytes) -> str | None:
    """All or nothing, so that a full disk never leaves half a report."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        return f"{path} could not be written ({error.strerror})."
    return None
