"""Test the behavior that is specific to one format."""

import json

import pytest
from converters import (
    FORMAT_ENCODERS,
    encode_json_lines,
    to_console_span,
    to_flat_span,
    to_jaeger_span,
    to_langfuse_observation,
    to_phoenix_span,
    to_zipkin_span,
)
from trace_builder import build_trace, make_call, read_records

from otel_agent_diff import InputError
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

TRACE = build_trace(make_call("pay", {"to": "zoe"}))
REQUEST = json.loads(TRACE.encode_otlp())
TOOL_SPAN = TRACE.spans[2]
PHOENIX_ROW = {
    "name": "ChatCompletion",
    "span_kind": "LLM",
    "start_time": 1800000000000,
    "end_time": 1800000000005,
    "status_code": "OK",
    "context.span_id": "a1",
    "context.trace_id": "b2",
    "parent_id": float("nan"),
    "attributes.tool.name": None,
    "attributes.llm.token_count.prompt": 12.0,
    "attributes.llm.output_messages": [
        {
            "message.role": "assistant",
            "message.tool_calls": [{"tool_call": {"function": {"name": "pay", "arguments": {"to": {"id": 1}}}}}],
        }
    ],
}


def decode_first_span(document):
    return next(read_records(encode_json_lines([document]), "trace.json"))


@pytest.mark.parametrize("resource_key", ["resource_spans", "resourceSpans"])
@pytest.mark.parametrize("scope_key", ["scope_spans", "scopeSpans", "instrumentationLibrarySpans"])
def test_otlp_json_decodes_base64_ids_and_numeric_times_in_either_key_style(resource_key, scope_key):
    row = {
        "trace_id": "Z6z8LqVvEI+kU1/Ci6mXBQ==",
        "span_id": "gMEgDJS+EXg=",
        "parent_span_id": "AAAAAAAAAAA=",
        "start_time_unix_nano": 1697982593201336001,
        "attributes": [{"key": "user_id", "value": {"string_value": '{"trace_id": 1}'}}],
    }
    span = decode_first_span({resource_key: [{scope_key: [{"spans": [row]}]}]})
    assert span.metadata.trace_id == "67acfc2ea56f108fa4535fc28ba99705"
    assert span.metadata.span_id == "80c1200c94be1178"
    assert span.metadata.parent_id == ""
    assert span.metadata.start_time == 1697982593201336001
    assert span.attributes == {"user_id": '{"trace_id": 1}'}


@pytest.mark.parametrize("format_name", FORMAT_ENCODERS)
def test_duplicate_span_counts_once(load_bytes, format_name):
    (card,) = load_bytes(FORMAT_ENCODERS[format_name]([REQUEST, REQUEST]))
    assert [step.name for step in card.tools] == ["pay"]


@pytest.mark.parametrize(
    "row",
    [
        to_flat_span(TOOL_SPAN) | {"end_time": None},
        to_console_span(TOOL_SPAN) | {"end_time": None},
        to_phoenix_span(TOOL_SPAN) | {"end_time": None},
        to_langfuse_observation(TOOL_SPAN) | {"endTime": None},
        to_zipkin_span(TOOL_SPAN) | {"duration": None},
        to_zipkin_span(TOOL_SPAN) | {"timestamp": None},
    ],
)
def test_run_is_incomplete_when_span_has_no_end_time(load_bytes, row):
    (card,) = load_bytes(encode_json_lines([row]))
    assert card.unfinished
    assert card.tools[0].duration_us is None


@pytest.mark.parametrize(
    "timestamp",
    [1800000000.25, 1800000000250, "1800000000250000", "2027-01-15 08:00:00.250", "2027-01-15T09:00:00.25+01:00"],
)
def test_timestamp_is_parsed_in_any_unit_or_zone(timestamp):
    span = decode_first_span(to_flat_span(TOOL_SPAN) | {"start_time": timestamp})
    assert span.metadata.start_time == 1_800_000_000_250_000_000


def test_jaeger_decodes_short_ids_references_tags_and_logs():
    """The parent is the CHILD_OF reference within the same trace."""
    references = [("FOLLOWS_FROM", "abc", "1"), ("CHILD_OF", "def", "2"), ("CHILD_OF", "0abc", "3")]
    row = to_jaeger_span(TOOL_SPAN) | {
        "traceID": "abc",
        "references": [dict(zip(("refType", "traceID", "spanID"), values, strict=True)) for values in references],
        "tags": [{"key": "n", "type": "int64", "value": str(2**60)}, {"key": "otel.scope.name", "value": "lib"}],
        "logs": [{"fields": [{"key": "event", "value": "exception"}, {"key": "exception.type", "value": "E"}]}],
    }
    span = decode_first_span({"spans": [row], "processes": {}})
    assert span.metadata.trace_id == "abc".zfill(32)
    assert span.metadata.parent_id == "3".zfill(16)
    assert span.attributes["n"] == 2**60
    assert span.scope == "lib"
    assert [(event.name, event.attributes) for event in span.events] == [("exception", {"exception.type": "E"})]


def test_jaeger_v3_envelope_is_unwrapped(load_bytes):
    assert load_bytes(encode_json_lines([{"result": REQUEST}])) == [TRACE.build_card()]


@pytest.mark.parametrize("text", ['{"exception": {"a": "|"}}', 'exception|{"a":"|"}|0', '"exception":{"a":"|"}'])
def test_zipkin_annotation_becomes_event(text):
    (event,) = decode_first_span([[to_zipkin_span(TOOL_SPAN) | {"annotations": [{"value": text}]}]]).events
    assert event.name == "exception"
    assert event.attributes == {"a": "|"}


def test_zipkin_shared_span_becomes_child_of_client_span():
    row = to_zipkin_span(TOOL_SPAN)
    client, server = read_records(encode_json_lines([[row, row | {"shared": True}]]), "trace.json")
    assert server.metadata.parent_id == client.metadata.span_id
    assert server.metadata.span_id != client.metadata.span_id


def test_zipkin_run_is_incomplete_when_longest_tag_is_at_default_limit(load_bytes):
    row = to_zipkin_span(TOOL_SPAN)
    row["tags"]["gen_ai.tool.call.arguments"] = "x" * 128
    assert "max_tag_value_length" in load_bytes(encode_json_lines([[row]]))[0].unfinished[0]


@pytest.mark.parametrize("dataframe", [PHOENIX_ROW, {column: {"a1": cell} for column, cell in PHOENIX_ROW.items()}])
def test_phoenix_dataframe_is_decoded_by_row_or_column(load_bytes, dataframe):
    (card,) = load_bytes(encode_json_lines([dataframe]))
    assert [(step.name, step.content.arguments) for step in card.tools] == [("pay", {"to": {"id": 1}})]
    assert card.turns[0].input_tokens == 12
    assert card.totals.duration_us == 5000
    assert card.orphans == 0


def test_phoenix_page_of_otlp_spans_is_decoded(load_bytes):
    request = json.loads(FORMAT_ENCODERS["OTLP JSON, snake_case and base64"]([REQUEST]))
    page = {"data": request["resource_spans"][0]["scope_spans"][0]["spans"], "next_cursor": None}
    assert load_bytes(encode_json_lines([page]))[0].tools == TRACE.build_card().tools


def test_langfuse_rows_are_decoded_without_attributes_or_hex_ids(load_bytes):
    row = {"trace_id": "my trace", "start_time": "2027-01-15 08:00:00", "end_time": "2027-01-15 08:00:01"}
    turn = {"id": "g", "type": "GENERATION", "provided_model_name": "m", "usage_details": '{"input": 7, "output": 2}'}
    tool = {"id": "t", "type": "TOOL", "name": "pay", "input": '{"to": 1}', "level": "ERROR"}
    (card,) = load_bytes(encode_json_lines([row | turn, row | tool]))
    assert [(step.name, step.ok, step.content.arguments) for step in card.tools] == [("pay", False, {"to": 1})]
    assert card.turns[0].model == "m"
    assert card.totals.input_tokens == 7
    assert len(bytes.fromhex(card.run_id)) == 16


@pytest.mark.parametrize(
    ("convert", "first_envelope", "second_envelope"),
    [
        (to_phoenix_span, {"next_cursor": "x"}, {"next_cursor": None}),
        (to_langfuse_observation, {"meta": {"cursor": "x"}}, {"meta": {}}),
        (to_langfuse_observation, {"meta": {"page": 2, "totalPages": 2}}, {"meta": {"page": 1, "totalPages": 2}}),
    ],
)
def test_paginated_response_is_complete_only_with_all_pages(tmp_path, convert, first_envelope, second_envelope):
    rows = [convert(span) for span in TRACE.spans]
    (tmp_path / "1.json").write_bytes(encode_json_lines([{"data": rows[:3]} | first_envelope]))
    assert "one page" in load_cards([tmp_path], "all", Hasher())[0].unfinished[0]
    (tmp_path / "2.json").write_bytes(encode_json_lines([{"data": rows[3:]} | second_envelope]))
    assert not load_cards([tmp_path], "all", Hasher())[0].unfinished


def test_tempo_run_is_incomplete_when_status_is_partial(load_bytes):
    assert "partial" in load_bytes(encode_json_lines([{"trace": REQUEST, "status": "PARTIAL"}]))[0].unfinished[0]


@pytest.mark.parametrize(("convert", "key"), [(to_jaeger_span, "operationName"), (to_phoenix_span, "span_kind")])
def test_row_is_not_misdetected_when_key_is_missing(convert, key):
    row = {name: value for name, value in convert(TOOL_SPAN).items() if name != key}
    try:
        assert decode_first_span(row).attributes["gen_ai.tool.name"] == "pay"
    except InputError as error:
        assert f"`{key}`" in error.problem


@pytest.mark.parametrize("format_name", ["Jaeger", "Zipkin", "Phoenix", "Langfuse"])
def test_row_is_rejected_when_span_id_is_null(load_bytes, format_name):
    data = FORMAT_ENCODERS[format_name]([REQUEST]).replace(json.dumps(TOOL_SPAN["spanId"]).encode(), b"null")
    with pytest.raises(InputError, match=f"line 1, is not valid {format_name}"):
        load_bytes(data)
