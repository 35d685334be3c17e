"""Sample runs for the tests of correlation and completeness."""

import json

from trace_builder import build_trace, make_call


def build_refund_run(seed=0):
    """Build one trace: an agent span, then model, tool, model, tool and model spans."""
    return build_trace(make_call("get_order", {"id": 7}), make_call("issue_refund", {"id": 7}), seed=seed)


def build_rootless_loop(seed=0, call_id=None):
    """Build a loop of three tool calls in which each span is a trace. `call_id` replaces the id of every call."""
    calls = [make_call(f"step_{index}", {"n": index}, f"result {index}") for index in range(3)]
    run = build_trace(*calls, seed=seed, start=10**9 + seed)
    spans = run.spans[1:]
    results = (call.result for call in calls)
    for span in spans:
        span |= {"traceId": span["spanId"] * 2, "parentSpanId": ""}
        for attribute in span["attributes"]:
            value = attribute["value"]
            if attribute["key"] == "gen_ai.input.messages" and "tool_call" in value["stringValue"]:
                messages = json.loads(value["stringValue"])
                result = {"type": "tool_call_response", "id": messages[0]["parts"][0]["id"], "response": next(results)}
                value["stringValue"] = json.dumps([*messages, {"role": "tool", "parts": [result]}])
    spans_json = json.dumps(spans)
    for tool_span in spans[1::2] if call_id else ():
        spans_json = spans_json.replace(tool_span["attributes"][2]["value"]["stringValue"], call_id)
    run.spans = json.loads(spans_json)
    return run
