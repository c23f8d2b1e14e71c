"""Reads spans from OTLP JSON, Tempo and Jaeger exports into one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")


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
    return bool({"resourceSpans", "batches", "trace", "data", "spans"} & document.keys())


def spans_in(document: dict[str, Any]) -> Iterator[Span]:
    if isinstance(document.get("trace"), dict):  # as Tempo's newer API wraps it
        yield from spans_in(document["trace"])
    for resource in document.get("resourceSpans") or document.get("batches") or ():
        for scope in (
            resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ()
        ):
            yield from map(_from_otlp, scope.get("spans") or ())
    for trace in document.get("data") or [document]:
        yield from map(_from_jaeger, trace.get("spans") or ())


def _from_otlp(span: dict[str, Any]) -> Span:
    attributes = {
        each["key"]: _value(each.get("value", {})) for each in span.get("attributes") or ()
    }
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


def _value(typed: dict[str, Any]) -> Any:
    if "arrayValue" in typed:
        return [_value(each) for each in typed["arrayValue"].get("values", ())]
    if "kvlistValue" in typed:
        return {
            each["key"]: _value(each["value"]) for each in typed["kvlistValue"].get("values", ())
        }
    return next(iter(typed.values()), None)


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
