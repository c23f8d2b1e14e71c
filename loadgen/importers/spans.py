"""Reads spans from OTLP JSON and from Tempo, Jaeger and Phoenix exports into one shape."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from loadgen.importers import phoenix

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_HOLDERS = {"resourceSpans", "resource_spans", "batches", "trace", "data", "spans"}


@dataclass(frozen=True)
class Span:
    trace: str
    id: str
    parent: str | None
    name: str
    start_ns: int
    end_ns: int
    failed: bool
    attributes: dict[str, Any]

    @property
    def duration_s(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9

    def first(self, *names: str) -> Any:
        return next((self.attributes[name] for name in names if name in self.attributes), None)


def holds_spans(document: dict[str, Any]) -> bool:
    return bool(_HOLDERS & document.keys() or _is_otlp_span(document) or phoenix.is_span(document))


def spans_in(document: dict[str, Any]) -> Iterator[Span]:
    if phoenix.is_span(document):
        yield _from_phoenix(document)
        return
    document = _camel_cased(document)
    if _is_otlp_span(document):
        yield _from_otlp(document)
        return
    if isinstance(document.get("trace"), dict):  # as Tempo's newer API wraps it
        yield from spans_in(document["trace"])
    for resource in map(
        _camel_cased, document.get("resourceSpans") or document.get("batches") or ()
    ):
        for scope in (
            resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ()
        ):
            yield from (_from_otlp(_camel_cased(span)) for span in scope.get("spans") or ())
    for each in document.get("data") or ():  # Jaeger's traces, or Phoenix's spans
        yield from spans_in(each)
    for span in document.get("spans") or ():
        yield from spans_in(span) if holds_spans(span) else [_from_jaeger(span)]


def _is_otlp_span(document: dict[str, Any]) -> bool:
    return "startTimeUnixNano" in document or "start_time_unix_nano" in document


def _camel_cased(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that are set, under OTLP JSON's names. Phoenix writes protobuf's, like span_id."""
    return {_camel_case(name): value for name, value in fields.items() if value is not None}


@lru_cache(maxsize=256)
def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def _from_otlp(span: dict[str, Any]) -> Span:
    attributes = {each["key"]: _value(each.get("value")) for each in span.get("attributes") or ()}
    return Span(
        span["traceId"].lower(),
        span["spanId"].lower(),
        span.get("parentSpanId", "").lower() or None,
        span.get("name", ""),
        int(span["startTimeUnixNano"]),
        int(span["endTimeUnixNano"]),
        span.get("status", {}).get("code") in _ERROR_CODES or "error.type" in attributes,
        attributes,
    )


def _value(written: dict[str, Any] | None) -> Any:
    typed = _camel_cased(written or {})
    if "arrayValue" in typed:
        return [_value(each) for each in typed["arrayValue"].get("values") or ()]
    if "kvlistValue" in typed:
        return {
            each["key"]: _value(each["value"]) for each in typed["kvlistValue"].get("values", ())
        }
    return next(iter(typed.values()), None)


def _from_phoenix(row: dict[str, Any]) -> Span:
    fields = phoenix.fields_of(row)
    attributes = {
        name.removeprefix("attributes."): value
        for name, value in fields.items()
        if name.startswith("attributes.")
    }
    if "span_kind" in fields:
        attributes.setdefault("openinference.span.kind", fields["span_kind"])
    return Span(
        str(fields["context.trace_id"]),
        str(fields["context.span_id"]),
        str(fields.get("parent_id", "")) or None,
        str(fields.get("name", "")),
        phoenix.time_ns(fields, "start_time"),
        phoenix.time_ns(fields, "end_time"),
        "ERROR" in (fields.get("status_code"), fields.get("status.status_code")),
        attributes,
    )


def _from_jaeger(span: dict[str, Any]) -> Span:
    tags = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
    parents = [
        each["spanID"] for each in span.get("references") or () if each["refType"] == "CHILD_OF"
    ]
    start_ns = int(span["startTime"]) * 1000
    return Span(
        span["traceID"],
        span["spanID"],
        parents[0] if parents else None,
        span.get("operationName", ""),
        start_ns,
        start_ns + int(span["duration"]) * 1000,
        tags.get("error") in (True, "true")
        or tags.get("otel.status_code") == "ERROR"
        or "error.type" in tags,
        tags,
    )
