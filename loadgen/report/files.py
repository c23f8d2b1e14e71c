"""Rebuilds every report of a run folder from its records."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loadgen.analysis.data.columns import gc_paused
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import hlog
from loadgen.analysis.summary import Summary
from loadgen.records import RunFolder
from loadgen.report.html import report_html
from loadgen.report.junit import junit_xml
from loadgen.report.markdown import report_markdown
from loadgen.report.remedy.content import config_files
from loadgen.report.tables import stages_csv, tasks_csv


@gc_paused()
def write_reports(folder: RunFolder, evidence: Evidence, summary: Summary) -> list[str]:
    """Writes every report file. Returns an error message for each that could not be written."""
    errors = (write_whole(path, data) for path, data in _files(folder, evidence, summary))
    return [error for error in errors if error]


def _files(folder: RunFolder, evidence: Evidence, summary: Summary) -> Iterator[tuple[Path, bytes]]:
    """Each report's path and content, made one at a time.

    What CI reads comes first, so that a disk that fills up costs the least needed files.
    """
    yield folder.summary, summary.to_json()
    yield folder.path / "junit.xml", junit_xml(evidence, summary)
    yield folder.path / "report.md", report_markdown(evidence, summary).encode()
    yield folder.html, report_html(evidence, summary).encode()
    for path, text in config_files(summary):
        with suppress(OSError):  # the write then fails, and says why
            (folder.path / path).parent.mkdir(parents=True, exist_ok=True)
        yield folder.path / path, text.encode()
    yield folder.path / "stages.csv", stages_csv(summary)
    started = evidence.run.info.started
    yield folder.path / "latency.hlog", hlog(evidence.load.tasks, started).encode()
    yield folder.path / "tasks.csv", tasks_csv(evidence)


def write_whole(path: Path, data: bytes) -> str | None:
    """Writes a file whole or not at all. Returns the error message, if that failed."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        return f"{path} could not be written ({error.strerror})."
    return None
