"""Generate agent runs as OTLP JSON lines, with the structure and size of real frameworks' traces."""

import json
import random
import uuid
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

SPANS_PER_BATCH = 512  # The SDK's default max_export_batch_size.
NANOSECONDS_PER_MILLISECOND = 10**6

_CALLS_PER_REFUND = 7


def write_trace(
    path: Path,
    step_count: int,
    seed: int,
    history_length: int = 5,
    serialize_result: Callable[[object], str] = json.dumps,
    drift_step: int | None = None,
    first_customer: int = 0,
    spans_per_line: int = SPANS_PER_BATCH,
) -> Path:
    """Write a run of `step_count` steps, each one model turn and one tool call, and return `path`.

    Each turn repeats the tool definitions and the last `history_length` calls. `seed` changes what a rerun would
    change: span ids, generated ids and timestamps. The refund that contains `drift_step` gets a different total.
    """
    generator = RunGenerator(seed, history_length, serialize_result)
    return write_spans(path, list(generator.generate_spans(step_count, drift_step, first_customer)), spans_per_line)


def write_spans(path: Path, spans: list[dict], spans_per_line: int = SPANS_PER_BATCH) -> Path:
    """Write `spans` as one export request per line, and return `path`."""
    with path.open("w") as file:
        for start in range(0, len(spans), spans_per_line):
            scope_spans = {"scope": {"name": "benchmark"}, "spans": spans[start : start + spans_per_line]}
            file.write(_encode_compact({"resourceSpans": [{"scopeSpans": [scope_spans]}]}) + "\n")
    return path


class RunGenerator:
    """Build the OTLP JSON spans of one run. Each span advances `current_time`."""

    def __init__(self, seed, history_length=0, serialize_result=json.dumps):
        self.rng = random.Random(seed)
        self.start_time = self.current_time = (1_800_000_000 + seed * 100_000) * 10**9
        self.trace_id, self.root_id = self._generate_hex_id(32), self._generate_hex_id(16)
        self._history = deque(maxlen=2 * history_length)
        self._serialize_result = serialize_result
        definitions = [_build_definition(name, list(arguments)) for name, arguments, _ in self._build_refund_calls(0)]
        self._tool_definitions = _encode_compact(definitions) if history_length else None

    def generate_spans(self, step_count, drift_step=None, first_customer=0):
        """Yield the spans of `step_count` steps, the final turn and the root span."""
        pending_calls = []
        for step in range(step_count):
            if not pending_calls:
                refund_index = step // _CALLS_PER_REFUND
                has_drift = drift_step is not None and refund_index == drift_step // _CALLS_PER_REFUND
                pending_calls = self._build_refund_calls(first_customer + refund_index, 25 if has_drift else 0)
            name, arguments, result = pending_calls.pop(0)
            call_id, result = "call_" + self._generate_hex_id(24), self._serialize_result(result)
            request = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
            yield self.build_model_span([request], "tool_call")
            yield self.build_tool_span(name, arguments, result, call_id)
            self._history.append({"role": "assistant", "parts": [request]})
            response = {"type": "tool_call_response", "id": call_id, "response": result}
            self._history.append({"role": "tool", "parts": [response]})
        yield self.build_model_span([{"type": "text", "content": "Every refund is issued."}], "stop")
        yield self.build_root_span()

    def build_root_span(self):
        return self.build_agent_span("support") | {"spanId": self.root_id, "parentSpanId": ""}

    def build_agent_span(self, name):
        """Build an agent span that starts with the run."""
        span = self._build_span("invoke_agent", name, {"gen_ai.agent.name": name})
        return span | {"startTimeUnixNano": str(self.start_time)}

    def build_tool_span(self, name, arguments, result, call_id=None):
        fields = {"name": name, "type": "function", "call.id": call_id}
        fields |= {"call.arguments": _encode_compact(arguments), "call.result": result}
        return self._build_span("execute_tool", name, {f"gen_ai.tool.{key}": value for key, value in fields.items()})

    def build_model_span(self, parts, finish_reason):
        prompt = [
            _build_text_message("system", "You are a support agent. Check the policy first."),
            _build_text_message("user", "Refund them."),
        ]
        output_message = {"role": "assistant", "parts": parts, "finish_reason": finish_reason}
        attributes = {
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "model-1",
            "server.address": "localhost",
            "server.port": 8000,
            "gen_ai.response.finish_reasons": [finish_reason],
            "gen_ai.response.model": "model-1",
            "gen_ai.response.id": "chatcmpl-" + self._generate_hex_id(28),
            "gen_ai.usage.input_tokens": 1200,
            "gen_ai.usage.output_tokens": 60,
            "gen_ai.input.messages": _encode_compact([*prompt, *self._history]),
            "gen_ai.output.messages": _encode_compact([output_message]),
            "gen_ai.tool.definitions": self._tool_definitions,
        }
        return self._build_span("chat", "model-1", attributes)

    def _build_span(self, operation, target, attributes):
        start_time = self.current_time + 2 * NANOSECONDS_PER_MILLISECOND
        duration = self.rng.randrange(5 * NANOSECONDS_PER_MILLISECOND, 50 * NANOSECONDS_PER_MILLISECOND)
        self.current_time = start_time + duration
        attributes = {"gen_ai.operation.name": operation} | attributes
        return {
            "traceId": self.trace_id,
            "spanId": self._generate_hex_id(16),
            "parentSpanId": self.root_id,
            "flags": 256,
            "name": f"{operation} {target}",
            "kind": 1,
            "startTimeUnixNano": str(start_time),
            "endTimeUnixNano": str(self.current_time),
            "attributes": [{"key": key, "value": _encode_value(value)} for key, value in attributes.items() if value],
            "status": {},
        }

    def _build_refund_calls(self, number, total_offset=0):
        """Return the (name, arguments, result) of each call that refunds the customer `number`."""
        customer_id, order_id, refund_id = f"c-{number}", f"ord-{number}", self._generate_uuid()
        card_id = str(uuid.uuid5(uuid.NAMESPACE_OID, customer_id))
        total = round(number * 0.37 + 9.9 + total_offset, 2)
        timestamp = datetime.fromtimestamp(self.current_time / 1e9, UTC).isoformat()
        orders = [{"id": order_id, "item": "kettle"}, {"id": f"old-{number}", "item": "toaster"}]
        cards = [{"id": card_id, "kind": "visa"}]
        customer = {"name": f"Zoë {number}", "email": f"zoe{number}@example.com", "cards": cards}
        payment = {"order_id": order_id, "amount": total, "card_id": card_id, "idempotency_key": self._generate_uuid()}
        search_result = {"orders": orders, "request_id": self._generate_uuid(), "as_of": timestamp}
        return [
            ("search_orders", {"customer_id": customer_id}, search_result),
            ("get_order", {"order_id": order_id}, {"id": order_id, "category": "appliance", "total": total}),
            ("get_customer", {"customer_id": customer_id}, customer),
            ("check_policy", {"category": "appliance"}, {"refundable": True, "window_days": 30}),
            ("issue_refund", payment, {"refund_id": refund_id, "status": "queued", "created_at": timestamp}),
            ("schedule_pickup", {"order_id": order_id, "at": "2031-03-02T10:00:00Z"}, {"ok": True}),
            ("send_email", {"customer_id": customer_id, "refund_id": refund_id}, {"ok": True}),
        ]

    def _generate_hex_id(self, digit_count):
        return self.rng.randbytes(digit_count // 2).hex()

    def _generate_uuid(self):
        return str(uuid.UUID(bytes=self.rng.randbytes(16), version=4))


def _build_definition(name, fields):
    properties = {field: {"title": field.replace("_", " ").title(), "type": "string"} for field in fields}
    parameters = {"properties": properties, "required": fields, "title": f"{name}_args", "type": "object"}
    parameters["additionalProperties"] = False
    return {"name": name, "description": name.replace("_", " "), "parameters": parameters, "type": "function"}


def _build_text_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _encode_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [_encode_value(item) for item in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def _encode_compact(data):
    return json.dumps(data, separators=(",", ":"))
