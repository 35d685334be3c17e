"""In OTLP/JSON, a null field is equivalent to an absent one."""

import json

import msgspec
import pytest
from google.protobuf.descriptor import FieldDescriptor
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from trace_builder import build_trace, make_call, read_records

from otel_agent_diff.formats.otlp_json import decode_json_request


def iter_request_pairs(descriptor, key_attribute, depth=0):
    """Yield a message with and without each field of the schema as null, at any depth."""
    keys = {field.name: getattr(field, key_attribute) for field in descriptor.fields}
    required = {keys["trace_id"]: "ab" * 16, keys["span_id"]: "cd" * 8} if descriptor.name == "Span" else {}
    for field in descriptor.fields:
        if (key := keys[field.name]) not in required:
            yield required | {key: None}, required
        if field.type == FieldDescriptor.TYPE_MESSAGE and depth < 8:
            for pair in iter_request_pairs(field.message_type, key_attribute, depth + 1):
                yield [required | {key: [value] if field.is_repeated else value} for value in pair]


def decode_request(request):
    records = list(decode_json_request(json.dumps(request).encode()) or ())
    return msgspec.to_builtins(records, enc_hook=list)  # Arrays are decoded lazily.


@pytest.mark.parametrize("key_attribute", ["name", "json_name"])
@pytest.mark.parametrize("request_class", [ExportTraceServiceRequest, ExportLogsServiceRequest])
def test_null_equals_absent_for_every_field(request_class, key_attribute):
    for with_null, without_field in iter_request_pairs(request_class.DESCRIPTOR, key_attribute):
        assert decode_request(with_null) == decode_request(without_field), with_null


@pytest.mark.parametrize("key", ["resourceSpans", "resourceLogs", "resource_spans"])
def test_file_accepts_null_request(key):
    spans = build_trace(make_call("get_order")).spans
    request = {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"flags": None} for span in spans]}]}]}
    lines = f"{json.dumps({key: None})}\n{json.dumps(request)}\n"
    assert len(list(read_records(lines.encode(), "trace.jsonl"))) == len(spans)
