"""One agent's traces, with OpenInference attributes, in each way that they are exported."""

import json
from datetime import UTC, datetime

import pandas as pd

SAID = "Where is order 7? {{ 7 * 7 }} {% raw %} ${HOME} $${HOME}"
START_MS = 1_711_846_780_000


def span(trace, number, parent, at_ms, ms, kind, attributes, name="step", failed=False):
    return {
        "trace": f"{trace:032x}",
        "id": f"{trace:08x}{number:08x}",
        "parent": parent and f"{trace:08x}{parent:08x}",
        "name": name,
        "start": START_MS + at_ms,
        "end": START_MS + at_ms + ms,
        "failed": failed,
        "attributes": {"openinference.span.kind": kind} | attributes,
    }


def model_call(session):
    return session | {
        "llm.model_name": "m-2024",
        "llm.invocation_parameters": '{"model": "m"}',
        "llm.token_count.prompt": 16,
        "llm.token_count.completion": 5,
        "llm.input_messages": [
            {"message.role": "system", "message.content": "Be brief."},
            {"message.role": "user", "message.contents": [{"message_content.text": SAID}]},
        ],
    }


def sessions(count=12):
    """Sessions 2 s apart. Every third has a second turn after 4 s; a quarter of lookups fail."""
    for n in range(count):
        session, tokens = {"session.id": f"s{n}"}, {"llm.token_count.prompt": 16}
        for turn in range(2 if n % 3 == 0 else 1):
            trace, at = 2 * n + turn + 1, 2000 * n + 5000 * turn
            yield span(trace, 1, None, at, 1000, "AGENT", session | tokens, name="shop")
            yield span(trace, 2, 1, at, 100, "EMBEDDING", session | tokens)
            yield span(trace, 3, 1, at + 100, 400, "LLM", model_call(session))
            if turn == 0:
                tool = session | {"tool.name": "orders.find", "tool.description": SAID}
                yield span(trace, 4, 1, at + 500, 250, "TOOL", tool, failed=n % 4 == 0)


def flat(attributes, prefix=""):
    found = {}
    for name, value in attributes.items():
        if isinstance(value, list):
            for place, item in enumerate(value):
                found |= flat(item, f"{prefix}{name}.{place}.")
        else:
            found[prefix + name] = value
    return found


def otlp(spans):
    def typed(value):
        return {"intValue" if isinstance(value, int) else "stringValue": str(value)}

    written = [
        {
            "traceId": s["trace"], "spanId": s["id"], "parentSpanId": s["parent"] or "",
            "name": s["name"], "status": {"code": 2 if s["failed"] else 1},
            "startTimeUnixNano": str(s["start"] * 10**6), "endTimeUnixNano": str(s["end"] * 10**6),
            "attributes": [{"key": k, "value": typed(v)} for k, v in flat(s["attributes"]).items()],
        }
        for s in spans
    ]  # fmt: skip
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": written}]}]})


def phoenix_otlp_spans(spans):
    """Protobuf's field names, and null for each field that is not set."""

    def typed(value):
        unset = dict.fromkeys(("array_value", "bool_value", "int_value", "string_value"))
        return unset | {"int_value" if isinstance(value, int) else "string_value": value}

    return [
        {
            "trace_id": s["trace"], "span_id": s["id"], "parent_span_id": s["parent"],
            "name": s["name"], "status": {"code": 2} if s["failed"] else None,
            "start_time_unix_nano": s["start"] * 10**6, "end_time_unix_nano": s["end"] * 10**6,
            "attributes": [{"key": k, "value": typed(v)} for k, v in flat(s["attributes"]).items()],
        }
        for s in spans
    ]  # fmt: skip


def _time(ms):
    return datetime.fromtimestamp(ms / 1000, UTC)


def phoenix_spans(spans):
    for s in spans:
        attributes = flat(s["attributes"])
        yield {
            "name": s["name"], "context": {"trace_id": s["trace"], "span_id": s["id"]},
            "span_kind": attributes.pop("openinference.span.kind"), "parent_id": s["parent"],
            "start_time": _time(s["start"]).isoformat(), "end_time": _time(s["end"]).isoformat(),
            "status_code": "ERROR" if s["failed"] else "OK", "attributes": attributes,
        }  # fmt: skip


def frame(spans):
    """What Phoenix's `get_spans_dataframe` gives."""
    rows = [
        {
            "name": s["name"], "span_kind": s["attributes"]["openinference.span.kind"],
            "parent_id": s["parent"], "start_time": _time(s["start"]), "end_time": _time(s["end"]),
            "status_code": "ERROR" if s["failed"] else "OK",
            "context.span_id": s["id"], "context.trace_id": s["trace"],
        }
        | {f"attributes.{name}": value for name, value in s["attributes"].items()}
        for s in spans
    ]  # fmt: skip
    return pd.DataFrame(rows).set_index("context.span_id", drop=False)


def _epoch_ms(spans):
    spans = list(spans)
    times = {f"{key}_time": [each[key] for each in spans] for key in ("start", "end")}
    return frame(spans).assign(**times)


EXPORTS = {
    "OTLP": otlp,
    "Phoenix OTLP download": lambda spans: json.dumps(
        {"resource_spans": [{"scope_spans": [{"spans": phoenix_otlp_spans(spans)}]}]}
    ),
    "Phoenix JSONL download": lambda spans: "\n".join(map(json.dumps, phoenix_spans(spans))),
    "Phoenix API": lambda spans: json.dumps({"data": [*phoenix_spans(spans)], "next_cursor": None}),
    "Phoenix OTLP API": lambda spans: json.dumps({"data": phoenix_otlp_spans(spans)}),
    "frame as CSV": lambda spans: frame(spans).to_csv(),
    "frame as JSON": lambda spans: _epoch_ms(spans).to_json(),
    "frame as JSON Lines": lambda spans: frame(spans).to_json(
        orient="records", lines=True, date_format="iso"
    ),
}
