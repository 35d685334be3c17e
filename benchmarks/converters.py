"""Convert the OTLP JSON requests of a run to every other supported format, for benchmarks and tests."""

import base64
import gzip
import json
import re
import sys
from datetime import UTC, datetime, timedelta

from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LANGFUSE_TYPES = {"chat": "GENERATION", "execute_tool": "TOOL", "invoke_agent": "AGENT"}
_PHOENIX_KINDS = {"chat": "LLM", "execute_tool": "TOOL", "invoke_agent": "AGENT"}


def encode_json_lines(documents, **json_options):
    return "".join(json.dumps(document, **json_options) + "\n" for document in documents).encode()


def build_protobuf_request(request):
    """Convert the OTLP JSON `request` to a protobuf message. The protobuf JSON parser requires base64 ids."""
    text = re.sub(r'(?<=Id": ")(?:[0-9a-f]{16}){1,2}(?=")', _convert_hex_to_base64, json.dumps(request))
    return ParseDict(
        json.loads(text), ExportLogsServiceRequest() if "resourceLogs" in request else ExportTraceServiceRequest()
    )


def frame_records(records):
    return b"".join(len(record).to_bytes(4) + record for record in records)


def encode_protobuf_requests(requests):
    return [build_protobuf_request(request).SerializeToString() for request in requests]


def to_tempo_trace(requests):
    return {
        "batches": [
            batch for request in requests for batch in MessageToDict(build_protobuf_request(request))["resourceSpans"]
        ]
    }


def to_flat_span(span):
    return {
        "trace_id": span["traceId"],
        "span_id": span["spanId"],
        "parent_span_id": span["parentSpanId"] or None,
        "name": span["name"],
        "start_time": int(span["startTimeUnixNano"]),
        "end_time": int(span["endTimeUnixNano"]),
        "attributes": decode_attributes(span),
        "status": {"code": _get_status_code(span)},
    }


def to_console_span(span):
    return {
        "name": span["name"],
        "context": {"trace_id": "0x" + span["traceId"], "span_id": "0x" + span["spanId"], "trace_state": "[]"},
        "kind": "SpanKind.INTERNAL",
        "parent_id": "0x" + span["parentSpanId"] if span["parentSpanId"] else None,
        "start_time": format_timestamp(span["startTimeUnixNano"]),
        "end_time": format_timestamp(span["endTimeUnixNano"]),
        "status": {"status_code": _get_status_code(span)},
        "attributes": decode_attributes(span),
        "events": [],
        "links": [],
        "resource": {"attributes": {"service.name": "agent"}, "schema_url": ""},
    }


def to_jaeger_span(span):
    start, duration = _get_start_and_duration_us(span)
    tag_types = {str: "string", int: "int64", float: "float64", bool: "bool"}
    tags = {
        key: value if type(value) in tag_types else json.dumps(value) for key, value in decode_attributes(span).items()
    }
    tags |= {"error": True} if _get_status_code(span) == "ERROR" else {}
    parent = {"refType": "CHILD_OF", "traceID": span["traceId"], "spanID": span["parentSpanId"]}
    return {
        "traceID": span["traceId"],
        "spanID": span["spanId"],
        "operationName": span["name"],
        "references": [parent] if span["parentSpanId"] else [],
        "startTime": start,
        "duration": duration,
        "tags": [{"key": key, "type": tag_types[type(value)], "value": value} for key, value in tags.items()],
        "logs": [],
        "processID": "p1",
    }


def to_zipkin_span(span):
    start, duration = _get_start_and_duration_us(span)
    tags = {key: value if type(value) is str else json.dumps(value) for key, value in decode_attributes(span).items()}
    row = {"traceId": span["traceId"], "id": span["spanId"], "name": span["name"], "timestamp": start}
    row |= {"duration": duration, "tags": tags | ({"error": ""} if _get_status_code(span) == "ERROR" else {})}
    return row | ({"parentId": span["parentSpanId"]} if span["parentSpanId"] else {})


def to_phoenix_span(span):
    nested = {}
    for key, value in (attributes := decode_attributes(span)).items():
        *parent_keys, leaf_key = key.split(".")
        node = nested
        for parent_key in parent_keys:
            node = node.setdefault(parent_key, {})
        node[leaf_key] = value
    return {
        "id": "U3Bhbjox",
        "name": span["name"],
        "context": {"trace_id": span["traceId"], "span_id": span["spanId"]},
        "span_kind": _PHOENIX_KINDS.get(attributes.get("gen_ai.operation.name"), "UNKNOWN"),
        "parent_id": span["parentSpanId"] or None,
        "start_time": format_timestamp(span["startTimeUnixNano"]),
        "end_time": format_timestamp(span["endTimeUnixNano"]),
        "status_code": _get_status_code(span),
        "attributes": nested,
    }


def to_langfuse_observation(span):
    """Convert `span`, moving its content from the attributes to `input` and `output`, as Langfuse does."""
    attributes = decode_attributes(span)
    return {
        "id": span["spanId"],
        "traceId": span["traceId"],
        "parentObservationId": span["parentSpanId"] or None,
        "type": _LANGFUSE_TYPES.get(attributes.get("gen_ai.operation.name"), "SPAN"),
        "name": span["name"],
        "startTime": format_timestamp(span["startTimeUnixNano"]),
        "endTime": format_timestamp(span["endTimeUnixNano"]),
        "level": "ERROR" if _get_status_code(span) == "ERROR" else "DEFAULT",
        "input": attributes.pop("gen_ai.input.messages", None) or attributes.pop("gen_ai.tool.call.arguments", None),
        "output": attributes.pop("gen_ai.output.messages", None) or attributes.pop("gen_ai.tool.call.result", None),
        "metadata": {"attributes": attributes},
    }


def map_spans(convert, requests):
    resources = (resource for request in requests for resource in request["resourceSpans"])
    return [convert(span) for resource in resources for group in resource["scopeSpans"] for span in group["spans"]]


FORMAT_ENCODERS = {
    "OTLP JSON lines": encode_json_lines,
    "OTLP JSON array, indented": lambda requests: encode_json_lines([requests], indent=2),
    "OTLP JSON, snake_case and base64": lambda requests: encode_json_lines(
        MessageToDict(build_protobuf_request(request), preserving_proto_field_name=True) for request in requests
    ),
    "OTLP JSON lines, gzip": lambda requests: gzip.compress(encode_json_lines(requests), 6, mtime=0),
    "OTLP JSON lines, zstd": lambda requests: zstd.compress(encode_json_lines(requests)),
    "OTLP protobuf, bare": lambda requests: b"".join(encode_protobuf_requests(requests)),
    "OTLP protobuf, framed": lambda requests: frame_records(encode_protobuf_requests(requests)),
    "OTLP protobuf, framed zstd": lambda requests: frame_records(
        map(zstd.compress, encode_protobuf_requests(requests))
    ),
    "Tempo v1": lambda requests: encode_json_lines([to_tempo_trace(requests)]),
    "Tempo v2": lambda requests: encode_json_lines([{"trace": {"resourceSpans": to_tempo_trace(requests)["batches"]}}]),
    "Jaeger": lambda requests: encode_json_lines(
        [{"data": [{"spans": map_spans(to_jaeger_span, requests), "processes": {}}]}]
    ),
    "Zipkin": lambda requests: encode_json_lines([map_spans(to_zipkin_span, requests)]),
    "Console exporter": lambda requests: encode_json_lines(map_spans(to_console_span, requests), indent=4),
    "Flat spans": lambda requests: encode_json_lines(map_spans(to_flat_span, requests)),
    "Phoenix": lambda requests: encode_json_lines(
        [{"data": map_spans(to_phoenix_span, requests), "next_cursor": None}]
    ),
    "Langfuse": lambda requests: encode_json_lines(
        [{"trace": {}, "observations": map_spans(to_langfuse_observation, requests)}]
    ),
}


def encode_tool_call_diff_log(requests):
    row = {"ts": 1.0, "session_id": "s", "kind": "tool_ok", "usd": 0.001, "latency_ms": 20}
    return encode_json_lines(
        row | {"tool": name, "args": arguments} for name, arguments in _extract_tool_calls(requests)
    )


def encode_agent_run_diff_log(requests):
    steps = [
        {"type": "tool_call", "tool_name": name, "tool_args": arguments}
        for name, arguments in _extract_tool_calls(requests)
    ]
    return encode_json_lines([{"run_id": "r", "status": "success", "steps": steps}])


# These formats contain only the tool calls.
LOG_ENCODERS = {"tool-call-diff log": encode_tool_call_diff_log, "agent-run-diff log": encode_agent_run_diff_log}


def _extract_tool_calls(requests):
    calls = (attributes for attributes in map_spans(decode_attributes, requests) if "gen_ai.tool.name" in attributes)
    return [(call["gen_ai.tool.name"], json.loads(call["gen_ai.tool.call.arguments"])) for call in calls]


def _convert_hex_to_base64(match):
    return base64.urlsafe_b64encode(bytes.fromhex(match[0])).decode()


def decode_attributes(span):
    """Return the attributes of the OTLP JSON `span` as a dict."""
    return {pair["key"]: _decode_value(pair["value"]) for pair in span["attributes"]}


def _decode_value(value):
    ((kind, content),) = value.items()
    if kind == "arrayValue":
        return [_decode_value(item) for item in content["values"]]
    return int(content) if kind == "intValue" else content


def _get_status_code(span):
    return "ERROR" if span["status"].get("code") == 2 else "UNSET"


def _get_start_and_duration_us(span):
    start, end = int(span["startTimeUnixNano"]) // 1000, int(span["endTimeUnixNano"]) // 1000
    return start, end - start


def format_timestamp(nanoseconds):
    timestamp = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(nanoseconds) // 1000)
    return timestamp.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
