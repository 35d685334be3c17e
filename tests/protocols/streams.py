"""Build responses in the shapes that real providers send, independently of the renderers under test."""

import json

from otel_agent_diff.protocols.model import Response

PROTOCOLS = ("chat", "responses", "anthropic", "gemini")
SIGNATURE = "c2lnbmF0dXJl"


def split_evenly(text):
    return [text[index : index + 3] for index in range(0, len(text), 3)]


def build_chat_events(text, calls, reasoning, split):
    """Stream as Azure does, with interleaved calls, a second choice and a final usage chunk."""
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": part}]} for part in split(reasoning)
    ]
    deltas += [{"content": part} for part in split(text)]
    call_deltas = []
    for index, arguments in enumerate(calls):
        function = {"name": f"tool_{index}", "arguments": ""}
        deltas.append(
            {"tool_calls": [{"index": index, "id": f"call_{index}", "type": "function", "function": function}]}
        )
        call_deltas += [(position, index, part) for position, part in enumerate(split(json.dumps(arguments)))]
    deltas += [
        {"tool_calls": [{"index": index, "function": {"arguments": part}}]} for _, index, part in sorted(call_deltas)
    ]
    choices = []
    for delta in deltas:
        choices += [{"index": 0, "delta": delta}, {"index": 1, "delta": {"role": "assistant", "content": "x"}}]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"})
    header = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 17, "model": "m"}
    return [
        {"id": "", "object": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": []},
        *(header | {"choices": [choice]} for choice in choices),
        header | {"choices": [], "usage": {"prompt_tokens": 17, "completion_tokens": 5, "total_tokens": 22}},
    ]


def build_responses_events(text, calls, reasoning, split):
    summary = [{"type": "summary_text", "text": reasoning}]
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [
        (
            {"type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE},
            "reasoning_summary_text",
            reasoning,
        ),
        ({"type": "message", "role": "assistant", "content": [part]}, "output_text", text),
    ]
    for index, arguments in enumerate(map(json.dumps, calls)):
        call = {"type": "function_call", "call_id": f"call_{index}", "name": f"tool_{index}", "arguments": arguments}
        items.append((call, "function_call_arguments", arguments))
    response = {"id": "resp_1", "object": "response", "model": "m", "status": "in_progress", "output": []}
    events = [{"type": "response.created", "response": response}]
    for index, (item, name, value) in enumerate(items):
        item["id"] = f"item_{index}"
        position = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty_item = item | {key: type(item[key])() for key in ("summary", "content", "arguments") if key in item}
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty_item})
        if name == "output_text":
            events.append({"type": "response.content_part.added", **position, "part": part | {"text": ""}})
        events += [{"type": f"response.{name}.delta", **position, "delta": fragment} for fragment in split(value)]
        events.append({"type": f"response.{name}.done", **position, "arguments" if "name" in item else "text": value})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": 17, "output_tokens": 5}
    final_fields = {"status": "completed", "output": [item for item, _, _ in items], "usage": usage}
    return [*events, {"type": "response.completed", "response": response | final_fields}]


def build_anthropic_events(text, calls, reasoning, split):
    thinking_deltas = [{"type": "thinking_delta", "thinking": part} for part in split(reasoning)]
    blocks = [
        ({"type": "thinking", "thinking": ""}, [*thinking_deltas, {"type": "signature_delta", "signature": SIGNATURE}]),
        ({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}, []),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": part} for part in split(text)]),
    ]
    for index, arguments in enumerate(calls):
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in ["", *split(json.dumps(arguments))]]
        blocks.append(({"type": "tool_use", "id": f"call_{index}", "name": f"tool_{index}", "input": {}}, deltas))
    usage = {"input_tokens": 7, "cache_read_input_tokens": 10, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": "tool_use" if calls else "end_turn"}
    usage = {"input_tokens": None, "output_tokens": 5}
    return [*events, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


def build_gemini_events(text, calls, reasoning, split):
    parts = [{"text": part, "thought": True} for part in split(reasoning)] + [{"text": part} for part in split(text)]
    parts += [
        {"functionCall": {"id": f"call_{index}", "name": f"tool_{index}", "args": args}, "thoughtSignature": SIGNATURE}
        for index, args in enumerate(calls)
    ]
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": "m"} for part in parts]
    usage = {"promptTokenCount": 17, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}
    return [*events, {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}]


def build_events(protocol, text, calls=(), reasoning="Let me think.", split=split_evenly):
    builders = (build_chat_events, build_responses_events, build_anthropic_events, build_gemini_events)
    return builders[PROTOCOLS.index(protocol)](text, calls, reasoning, split)


def encode_stream(events, terminator="\n", ensure_ascii=True, has_comment=True):
    frames = [
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {json.dumps(event, ensure_ascii=ensure_ascii)}"
        for event in events
    ]
    frames += ["data: [DONE]"] if "choices" in events[0] else []
    text = "".join(f"{frame}\n\n" for frame in [": PROCESSING"] * has_comment + frames).replace("\n", terminator)
    return Response(content_type="text/event-stream; charset=utf-8", body=text.encode())


def encode_array_stream(events):
    return Response(body=("[" + "\n,\r\n".join(json.dumps(event, indent=2) for event in events) + "\n]").encode())


def encode_document(document):
    return Response(body=json.dumps(document).encode())
