"""Calls of built-in, custom and MCP tools, and finish reasons, in the providers' message formats."""

import json

import pytest
from trace_builder import NS_PER_MS, TraceBuilder

from otel_agent_diff.messages.history import normalize_finish_reason
from otel_agent_diff.messages.payloads import read_response

QUERY = {"q": "drop"}
QUERY_WITH_SERVER = QUERY | {"$server": "db"}
ACTION = {"action": {"command": ["ls"]}}
MCP_CALL = {"type": "mcp_call", "id": "c", "name": "sql", "server_label": "db", "arguments": json.dumps(QUERY)}
SERVER_TOOL_USE = {"type": "server_tool_use", "id": "c", "name": "bash", "input": QUERY}
ERROR_RESULT = {"type": "bash_code_execution_tool_result_error", "error_code": "unavailable"}

# The parts of a response, and the expected step as (name, ok, arguments).
CALLS = [
    ([MCP_CALL | {"output": "7"}], ("sql", True, QUERY_WITH_SERVER)),
    ([MCP_CALL | {"output": None, "error": "down"}], ("sql", False, QUERY_WITH_SERVER)),
    ([{"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "42"}], ("patch", None, "42")),
    ([{"type": "local_shell_call", "call_id": "c", "status": "completed"} | ACTION], ("local_shell", None, ACTION)),
    (
        [{"type": "web_search_call", "id": "c", "status": "completed", "action": QUERY | {"sources": ["a"]}}],
        ("web_search", True, {"action": QUERY}),
    ),
    (
        [{"type": "code_interpreter_call", "id": "c", "status": "failed", "code": "1/0", "container_id": "x"}],
        ("code_interpreter", False, {"code": "1/0"}),
    ),
    (
        [{"type": "mcp_approval_request", "id": "c", "name": "sql", "arguments": "{}"}],
        ("mcp_approval_request", None, {"name": "sql", "arguments": {}}),
    ),
    (
        [
            {"type": "mcp_tool_use", "id": "c", "name": "sql", "server_name": "db", "input": QUERY},
            {"type": "mcp_tool_result", "tool_use_id": "c", "is_error": False, "content": "7"},
        ],
        ("sql", True, QUERY_WITH_SERVER),
    ),
    (
        [
            SERVER_TOOL_USE,
            {"type": "bash_code_execution_tool_result", "tool_use_id": "c", "content": {"return_code": 1}},
        ],
        ("bash", False, QUERY),
    ),
    (
        [SERVER_TOOL_USE, {"type": "bash_code_execution_tool_result", "tool_use_id": "c", "content": ERROR_RESULT}],
        ("bash", False, QUERY),
    ),
    (
        [
            {"type": "server_tool_call", "id": "c", "name": "run", "server_tool_call": QUERY},
            {"type": "server_tool_call_response", "id": "c", "server_tool_call_response": {"n": 1}},
        ],
        ("run", True, QUERY),
    ),
    (
        [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}}],
        ("code_execution", True, {"code": "1"}),
    ),
    ([{"type": "not_invented_yet", "id": "c", "name": "sql", "input": QUERY}], ("sql", None, QUERY)),
]


def encode_as_genai_parts(parts):
    messages = [{"role": "assistant", "parts": [{"type": "text", "content": "Done"}, *parts]}]
    return {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(messages)}


def encode_generation(output):
    return {"langfuse.observation.type": "generation", "langfuse.observation.output": json.dumps(output)}


def encode_as_content_blocks(parts):
    return encode_generation({"role": "assistant", "content": [{"type": "text", "text": "Done"}, *parts]})


def encode_as_response_items(parts):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
    return encode_generation({"output": [*parts, message]})


def build_card_from_turns(*turns):
    builder = TraceBuilder()
    for attributes in turns:
        builder.add_span("chat", None, attributes)
        builder.now_ns += 10 * NS_PER_MS
    return builder.build_card()


@pytest.mark.parametrize(
    ("encode_parts", "parts", "expected_step"),
    [
        (encode_parts, parts, expected_step)
        for encode_parts in (encode_as_genai_parts, encode_as_content_blocks, encode_as_response_items)
        for parts, expected_step in CALLS
        if encode_parts is not encode_as_response_items or "type" in parts[0]
    ],
)
def test_server_tool_call_becomes_step(encode_parts, parts, expected_step):
    card = build_card_from_turns(encode_parts(parts))
    assert [(step.name, step.ok, step.content.arguments) for step in card.tools] == [expected_step]
    assert card.turns[0].text == "Done"


@pytest.mark.parametrize("call_type", ["custom_tool_call", "shell_call", "apply_patch_call", "computer_call"])
def test_client_executed_call_gets_result_from_next_input(call_type):
    request = {"type": call_type, "id": "item", "call_id": "c"} | ACTION
    history = [
        {"role": "user", "content": "Hi"},
        request,
        {"type": f"{call_type}_output", "call_id": "c", "output": "7"},
    ]
    card = build_card_from_turns(
        encode_as_response_items([request]),
        encode_as_response_items([]) | {"langfuse.observation.input": json.dumps(history)},
    )
    assert [(step.ok, step.content.result) for step in card.tools] == [(True, 7)]


def test_custom_call_counts_once_when_in_content_and_tool_calls():
    block = {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "x"}
    tool_call = {"type": "custom", "id": "c", "custom": {"name": "patch", "input": "x"}}
    card = build_card_from_turns(
        encode_generation({"role": "assistant", "content": [block], "tool_calls": [tool_call]})
    )
    assert [(step.name, step.content.arguments) for step in card.tools] == [("patch", "x")]


def test_server_tool_call_without_arguments_has_unrecorded_arguments():
    (step,) = build_card_from_turns(encode_as_response_items([MCP_CALL | {"arguments": None}])).tools
    assert step.name == "sql"
    assert step.arguments is None


def test_structured_output_is_not_a_call():
    assert build_card_from_turns(encode_generation({"type": "phone_call", "name": "Jane"})).tools == []


def test_non_call_parts_are_not_steps():
    parts = [
        {"type": "mcp_list_tools", "tools": []},
        {"type": "thinking", "content": "Hm"},
        {"type": "file", "name": "a"},
    ]
    assert (
        build_card_from_turns(encode_as_genai_parts(parts)).tools
        == build_card_from_turns(encode_as_response_items(parts)).tools
        == []
    )


@pytest.mark.parametrize(
    ("reason", "aliases"),
    [
        ("length", "MAX_TOKENS max_output_tokens model_context_window_exceeded incomplete"),
        ("content_filter", "SAFETY FinishReason.SAFETY refusal guardrail_intervened RECITATION content-filter"),
        ("content_filter", "PROHIBITED_CONTENT content_filtered"),
        ("error", "error ERROR failed MALFORMED_FUNCTION_CALL"),
        ("tool_call", "tool_calls tool-calls tool_use"),
        ("stop", "STOP"),
    ],
)
def test_normalize_finish_reason_maps_provider_aliases(reason, aliases):
    assert {normalize_finish_reason(alias) for alias in aliases.split()} == {reason}


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ({"candidates": [{"finishReason": "SAFETY"}]}, "content_filter"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "content_filter"),
        ({"role": "assistant", "content": [], "stop_reason": "refusal"}, "content_filter"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": []}, "length"),
        ({"status": "failed", "output": []}, "error"),
    ],
)
def test_read_response_keeps_finish_reason_without_content(response, reason):
    assert normalize_finish_reason(read_response(json.dumps(response)).finish_reason) == reason
