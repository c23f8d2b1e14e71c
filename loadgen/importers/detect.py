"""Tells what kind of file is to be imported, and hands it to its importer."""

import re
from pathlib import Path
from typing import Any

from loadgen.errors import BadInput
from loadgen.importers import bfcl, otel, phoenix, sharegpt
from loadgen.importers.documents import json_objects
from loadgen.importers.draft import Draft, NotImportable, refusing
from loadgen.importers.harnesses import harness_of
from loadgen.importers.spans import holds_spans, spans_in
from loadgen.profile.files.tables import read_table
from loadgen.profile.files.text import Warn, read_text, within_memory
from loadgen.profile.load import MAX_BYTES as MAX_PROFILE_BYTES
from loadgen.profile.load import MAX_TABLE_BYTES, Source, load
from loadgen.profile.models.files import TableKeys

MAX_BYTES = 2**30
_KINDS = "OTLP JSON, Tempo, Jaeger or Phoenix traces, ShareGPT conversations, or BFCL tasks"
_COLUMNS = (*phoenix.COLUMNS, "conversations", "question", "function", "ground_truth")


def draft_from(path: Path, out: Path, answers: Path | None) -> Draft:
    if not out.name:
        raise BadInput(f"{out}: is a folder; give --out the profile's file, like profiles/own.yaml")
    draft = Draft(out)
    with within_memory(str(path)), refusing(path):
        documents = _documents(path, draft.warnings.append)
        first = documents[0]
        if "conversations" in first:
            sharegpt.from_conversations(draft, documents)
        elif {"question", "function"} <= first.keys():
            expected = _documents(answers or _answers_beside(path), draft.warnings.append)
            bfcl.from_tasks(draft, documents, expected)
        elif holds_spans(first):
            otel.from_spans(draft, (span for each in documents for span in spans_in(each)))
        elif harness := harness_of(documents):
            raise NotImportable(f"holds results of {harness.name}; name it in `benchmark.results`")
        else:
            raise NotImportable(f"it is none of {_KINDS}; a table goes in a task's `data` as it is")
    _validate(draft, path)
    return draft


def _validate(draft: Draft, path: Path) -> None:
    """Load the profile as `loadgen check` would, before any of it is written."""
    if sum(map(len, draft.files.values())) > MAX_TABLE_BYTES:
        limit = f"{MAX_TABLE_BYTES // 2**20} MiB"
        raise BadInput(f"{path}: holds more than a profile's {limit} of data; import a part of it")
    text = draft.text()
    if len(text.encode()) > MAX_PROFILE_BYTES:
        limit = f"{MAX_PROFILE_BYTES // 2**20} MiB"
        raise BadInput(f"{path}: would give a profile of more than {limit}; import a part of it")
    try:
        load(Source(str(draft.path), text, str(draft.path.parent), dict(draft.files)), environ={})
    except BadInput as error:
        raise BadInput(f"{path}: would give a profile that cannot run:\n{error}") from None


def _documents(path: Path, warn: Warn) -> list[dict[str, Any]]:
    text = read_text(path, MAX_BYTES, warn)
    rows = json_objects(str(path), text, warn)
    if len(rows) == 1 and (keys := _table_keys(rows[0])):
        rows = read_table(str(path), text, _COLUMNS, keys, warn).rows
    elif not rows and phoenix.COLUMNS[0] in text:
        # Phoenix's data frames have the span's id as their index, and as a column too.
        text = re.sub(r"\Acontext\.span_id(?=,.*context\.span_id)", "", text)
        rows = read_table(str(path), text, _COLUMNS, warn=warn).rows
    if not rows:
        raise BadInput(f"{path}: holds no JSON objects; import takes {_KINDS}")
    return rows


def _table_keys(only: dict[str, Any]) -> TableKeys | None:
    """How to read a file's one object as a table, if it is in one of pandas' layouts."""
    if all(isinstance(part, dict) for part in only.values()) and "trace" not in only:
        return TableKeys(orient="columns") if only.keys() & _COLUMNS else TableKeys()
    return TableKeys() if only.keys() & {"columns", "schema"} else None


def _answers_beside(path: Path) -> Path:
    usual = (path.with_stem(f"{path.stem}_answers"), path.parent / "possible_answer" / path.name)
    for place in usual:
        if place.is_file():
            return place
    raise BadInput(f"{path}: BFCL tasks need their answers; name that file with --answers")
