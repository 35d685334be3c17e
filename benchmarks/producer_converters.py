"""Convert the OTLP JSON requests of a run to the formats that producers define.

These formats have their own attributes, so they preserve the run's calls but not every field of its card.
"""

import base64
import json

from converters import decode_attributes, encode_json_lines, format_timestamp, map_spans, to_flat_span

_MLFLOW_TYPES = {"chat": "CHAT_MODEL", "execute_tool": "TOOL", "invoke_agent": "AGENT"}
_MASTRA_TYPES = {"chat": "model_step", "execute_tool": "tool_call", "invoke_agent": "agent_run"}


def to_mlflow_span(span):
    attributes = decode_attributes(span)
    inputs, outputs = _parse_content(attributes)
    operation = attributes["gen_ai.operation.name"]
    if operation == "chat":
        inputs, outputs = {"messages": inputs}, outputs[0]
    values = {
        "mlflow.spanType": _MLFLOW_TYPES[operation],
        "mlflow.spanInputs": inputs,
        "mlflow.spanOutputs": outputs,
        "mlflow.chat.tools": json.loads(attributes.get("gen_ai.tool.definitions", "null")),
        "mlflow.llm.model": attributes.get("gen_ai.request.model"),
    }
    return {
        "trace_id": _encode_base64_id(span["traceId"]),
        "span_id": _encode_base64_id(span["spanId"]),
        "parent_span_id": _encode_base64_id(span["parentSpanId"]) or None,
        "name": span["name"].partition(" ")[2],
        "start_time_unix_nano": int(span["startTimeUnixNano"]),
        "end_time_unix_nano": int(span["endTimeUnixNano"]),
        "status": {"code": "STATUS_CODE_OK"},
        "attributes": {key: json.dumps(value) for key, value in values.items() if value is not None},
    }


def encode_mlflow_trace(requests):
    spans = map_spans(to_mlflow_span, requests)
    return encode_json_lines([{"info": {"trace_id": "tr-1", "state": "OK"}, "data": {"spans": spans}}])


def to_mastra_span(span):
    attributes = decode_attributes(span)
    inputs, outputs = _parse_content(attributes)
    operation = attributes["gen_ai.operation.name"]
    if operation == "chat":
        calls = [
            {"toolCallId": part["id"], "toolName": part["name"], "args": part["arguments"]}
            for part in _list_tool_requests(outputs)
        ]
        outputs = {"text": _extract_text(outputs), "toolCalls": calls}
    return {
        "traceId": span["traceId"],
        "spanId": span["spanId"],
        "parentSpanId": span["parentSpanId"] or None,
        "name": span["name"],
        "spanType": _MASTRA_TYPES[operation],
        "entityName": span["name"].partition(" ")[2],
        "startedAt": format_timestamp(span["startTimeUnixNano"]),
        "endedAt": format_timestamp(span["endTimeUnixNano"]),
        "attributes": {
            "model": attributes.get("gen_ai.request.model"),
            "toolCallId": attributes.get("gen_ai.tool.call.id"),
        },
        "input": inputs,
        "output": outputs,
    }


def encode_atif_trajectory(requests):
    """Build one step for each model span, which holds the calls of the tool spans that follow it."""
    steps = []
    for span in sorted(map_spans(to_flat_span, requests), key=lambda span: span["start_time"]):
        attributes = span["attributes"]
        if attributes["gen_ai.operation.name"] == "chat":
            step = {"step_id": len(steps) + 1, "source": "agent", "timestamp": format_timestamp(span["start_time"])}
            metrics = {"prompt_tokens": attributes["gen_ai.usage.input_tokens"]}
            step |= {"message": _extract_text(_parse_content(attributes)[1]), "metrics": metrics}
            steps.append(step | {"tool_calls": [], "observation": {"results": []}})
        elif call_id := attributes.get("gen_ai.tool.call.id"):
            arguments = json.loads(attributes["gen_ai.tool.call.arguments"])
            call = {"tool_call_id": call_id, "function_name": attributes["gen_ai.tool.name"], "arguments": arguments}
            steps[-1]["tool_calls"].append(call)
            result = {"source_call_id": call_id, "content": attributes["gen_ai.tool.call.result"]}
            steps[-1]["observation"]["results"].append(result)
    agent = {"name": "support", "version": "1"}
    return encode_json_lines([{"schema_version": "ATIF-v1.5", "session_id": "s", "agent": agent, "steps": steps}])


def to_agentcore_row(span):
    return {
        "timestamp": format_timestamp(span["startTimeUnixNano"]),
        "raw_otel_json": span | {"attributes": decode_attributes(span)},
    }


PRODUCER_ENCODERS = {
    "MLflow": encode_mlflow_trace,
    "Mastra": lambda requests: encode_json_lines([map_spans(to_mastra_span, requests)]),
    "AgentCore": lambda requests: encode_json_lines([map_spans(to_agentcore_row, requests)]),
    "ATIF": encode_atif_trajectory,
}


def _parse_content(attributes):
    """Return the input and the output of a model span or a tool span."""
    inputs = attributes.get("gen_ai.input.messages") or attributes.get("gen_ai.tool.call.arguments", "null")
    outputs = attributes.get("gen_ai.output.messages") or attributes.get("gen_ai.tool.call.result", "null")
    return json.loads(inputs), json.loads(outputs)


def _extract_text(messages):
    return "".join(part["content"] for part in messages[0]["parts"] if part["type"] == "text")


def _list_tool_requests(messages):
    return [part for part in messages[0]["parts"] if part["type"] == "tool_call"]


def _encode_base64_id(hex_id):
    return base64.b64encode(bytes.fromhex(hex_id)).decode()
