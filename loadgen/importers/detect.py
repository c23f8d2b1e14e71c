"""Tells what kind of file is to be imported, and hands it to its importer."""

from pathlib import Path
from typing import Any

from loadgen.errors import BadInput
from loadgen.importers import bfcl, otel, sharegpt
from loadgen.importers.draft import Draft, NotImportable
from loadgen.importers.spans import holds_spans, spans_in
from loadgen.profile.files.tables import read_table
from loadgen.profile.files.text import Warn, read_text
from loadgen.profile.load import MAX_TABLE_BYTES, Source, load

MAX_BYTES = 2**30
_KINDS = "OTLP JSON, Tempo or Jaeger traces, ShareGPT conversations, or BFCL tasks"


def draft_from(path: Path, out: Path, answers: Path | None) -> Draft:
    if not out.name:
        raise BadInput(f"{out}: is a folder; give --out the profile's file, like profiles/own.yaml")
    draft = Draft(out)
    documents = _documents(path, draft.warnings.append)
    first = documents[0]
    try:
        if "conversations" in first:
            sharegpt.from_conversations(draft, documents)
        elif {"question", "function"} <= first.keys():
            expected = _documents(answers or _answers_beside(path), draft.warnings.append)
            bfcl.from_tasks(draft, documents, expected)
        elif holds_spans(first):
            otel.from_spans(draft, (span for each in documents for span in spans_in(each)))
        else:
            raise NotImportable(f"it is none of {_KINDS}; a table goes in a task's `data` as it is")
    except NotImportable as error:
        raise BadInput(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"lacks the field {error}" if isinstance(error, KeyError) else "has a wrong type"
        raise BadInput(f"{path}: an entry {cause}; export it again, unedited") from None
    if sum(map(len, draft.files.values())) > MAX_TABLE_BYTES:
        limit = f"{MAX_TABLE_BYTES // 2**20} MiB"
        raise BadInput(f"{path}: holds more than a profile's {limit} of data; import a part of it")
    try:
        load(Source(str(out), draft.text(), str(out.parent), dict(draft.files)))
    except BadInput as error:
        raise BadInput(f"{path}: would give a profile that cannot run:\n{error}") from None
    return draft


def _documents(path: Path, warn: Warn) -> list[dict[str, Any]]:
    text = read_text(path, MAX_BYTES, warn)
    rows = read_table(str(path), text).rows if text.lstrip().startswith(("{", "[")) else []
    if not rows:
        raise BadInput(f"{path}: holds no JSON objects; import takes {_KINDS}")
    return rows


def _answers_beside(path: Path) -> Path:
    usual = (path.with_stem(f"{path.stem}_answers"), path.parent / "possible_answer" / path.name)
    for place in usual:
        if place.is_file():
            return place
    raise BadInput(f"{path}: BFCL tasks need their answers; name that file with --answers")
