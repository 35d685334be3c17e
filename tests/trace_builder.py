"""Build small agent traces as OTLP JSON, in the form that an instrumented framework emits.

    build_trace(make_call("get_order", {"id": 7}, {"total": 5}), [make_call("get_a"), make_call("get_b")])

Each argument is one model turn: a call, or a list of calls that the turn requested together.
"""

import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import BytesIO
from uuid import UUID

from otel_agent_diff.card import serialization
from otel_agent_diff.card.builder import build_card, create_digester
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.formats.detection import read_stream
from otel_agent_diff.formats.stream import open_stream
from otel_agent_diff.ingest.accumulator import TraceAccumulator
from otel_agent_diff.ingest.completeness import MISSING_ANCESTOR_ISSUES, describe_issues, find_completeness_issues
from otel_agent_diff.ingest.digesting import digest_traces
from otel_agent_diff.values.hashing import Hasher

START_SECONDS = 1_800_000_000  # Unix time.
NS_PER_MS = 1_000_000
UNRECORDED = object()  # Pass as `arguments` or `result` to omit that attribute.


@dataclass
class ToolCall:
    """One tool call: the request in a model turn, and the span that executes it."""

    name: str
    arguments: object = field(default_factory=dict)
    result: object = "ok"
    error: str | None = None
    turns: tuple = ()  # The turns of a sub-agent that the call starts.
    delay_seconds: float = 0  # Seconds that elapse before the call's turn.


make_call = ToolCall


def read_records(data, source):
    return read_stream(open_stream(BytesIO(data), source), set())


def encode_value(value):
    """Convert `value` to an OTLP JSON `AnyValue`."""
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": [encode_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": encode_attributes(value)}}
    return {"stringValue": value}


def encode_attributes(attributes):
    return [{"key": key, "value": encode_value(item)} for key, item in attributes.items() if item is not None]


def encode_json(data):
    """Serialize `data` for an attribute. A string is unchanged, and `UNRECORDED` gives None."""
    return None if data is UNRECORDED else data if isinstance(data, str) else json.dumps(data)


class TraceBuilder:
    """Accumulates the spans and log records of one trace. `seed` determines its ids."""

    def __init__(self, seed=0, start=START_SECONDS):
        self.rng = random.Random(seed)
        self.trace_id = f"{self.rng.getrandbits(128):032x}"
        self.now_ns = start * 10**9
        self.spans = []
        self.logs = []

    def add_span(self, name, parent, attributes, duration_ns=5 * NS_PER_MS, error=None):
        span = {
            "traceId": self.trace_id,
            "spanId": f"{self.rng.getrandbits(64):016x}",
            "parentSpanId": parent["spanId"] if parent else "",
            "name": name,
            "startTimeUnixNano": str(self.now_ns),
            "endTimeUnixNano": str(self.now_ns + duration_ns),
            "attributes": encode_attributes(attributes | {"error.type": error}),
            "status": {"code": 2 if error else 0},
        }
        self.spans.append(span)
        return span

    def add_log(self, level, message):
        record = {"timeUnixNano": str(self.now_ns), "severityText": level, "body": encode_value(message)}
        self.logs.append(record | {"traceId": self.trace_id, "spanId": self.spans[0]["spanId"]})
        return self

    def add_file_changes(self, root="/srv/tree", **contents):
        changes = [{"path": path, "change": "mod", "sha256": digest, "size": 1} for path, digest in contents.items()]
        attributes = {"otel_agent_diff.files.root": root, "otel_agent_diff.files.changes": json.dumps(changes)}
        self.add_span("watch_files", self.spans[0], attributes)
        return self

    def set_tool_definitions(self, definitions):
        for span in self.spans:
            for attribute in span["attributes"]:
                if attribute["key"] == "gen_ai.tool.definitions":
                    attribute["value"] = encode_value(json.dumps(definitions))
        return self

    def add_agent(self, parent, turns, name="agent", user="Help me.", reply="Done.", error=None, **turn_options):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        agent_span = self.add_span(f"invoke_agent {name}", parent, attributes, error=error)
        input_messages = [{"role": "user", "parts": [{"type": "text", "content": user}]}]
        for turn in turns:
            calls = turn if isinstance(turn, list) else [turn]
            self.now_ns += int(calls[0].delay_seconds * 10**9)
            call_ids = [f"call_{self.rng.getrandbits(48):012x}" for _ in calls]
            requests = [
                {"type": "tool_call", "id": call_id, "name": call.name, "arguments": encode_json(call.arguments)}
                for call_id, call in zip(call_ids, calls, strict=True)
            ]
            self._add_turn(agent_span, input_messages, requests, "tool_call", **turn_options)
            input_messages = [{"role": "assistant", "parts": requests}]
            self._add_tool_spans(agent_span, calls, call_ids)
        self._add_turn(agent_span, input_messages, [{"type": "text", "content": reply}], "stop", **turn_options)
        agent_span["endTimeUnixNano"] = str(self.now_ns)

    def _add_turn(
        self, agent_span, input_messages, parts, finish_reason, model="model-1", prompt="Be brief.", tokens=100
    ):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": prompt}]),
            "gen_ai.tool.definitions": json.dumps([{"type": "function", "name": "any"}]),
            "gen_ai.input.messages": json.dumps(input_messages),
            "gen_ai.output.messages": json.dumps(
                [{"role": "assistant", "parts": parts, "finish_reason": finish_reason}]
            ),
            "gen_ai.usage.input_tokens": tokens,
            "gen_ai.usage.output_tokens": tokens and 10,
        }
        self.add_span(f"chat {model}", agent_span, attributes)
        self.now_ns += 10 * NS_PER_MS

    def _add_tool_spans(self, agent_span, calls, call_ids):
        """Add the spans of one turn's `calls`, which overlap in time."""
        start = end = self.now_ns
        for call_id, call in zip(call_ids, calls, strict=True):
            self.now_ns = start + self.rng.randrange(NS_PER_MS)
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": encode_json(call.arguments),
                "gen_ai.tool.call.result": None if call.error else encode_json(call.result),
            }
            span = self.add_span(f"execute_tool {call.name}", agent_span, attributes, error=call.error)
            if call.turns:
                self.now_ns += NS_PER_MS
                self.add_agent(span, call.turns, name=f"{call.name} agent")
                span["endTimeUnixNano"] = str(self.now_ns + NS_PER_MS)
            end = max(end, int(span["endTimeUnixNano"]))
        self.now_ns = end + 5 * NS_PER_MS

    def encode_otlp(self):
        requests = [{"resourceSpans": [{"scopeSpans": [{"scope": {"name": "kit"}, "spans": self.spans}]}]}]
        if self.logs:
            requests.append({"resourceLogs": [{"scopeLogs": [{"scope": {"name": "app"}, "logRecords": self.logs}]}]})
        return "".join(json.dumps(request) + "\n" for request in requests).encode()

    def write_otlp(self, path):
        path.write_bytes(self.encode_otlp())
        return path

    def build_card(self, content="all"):
        """Build the card that reading this trace from a file gives."""
        accumulator = TraceAccumulator()
        for record in read_records(self.encode_otlp(), "trace"):
            accumulator.add_record(record)
        (traces,) = accumulator.group_runs()
        digester = create_digester(content, Hasher())
        unfinished = describe_issues(find_completeness_issues(traces, tolerated=MISSING_ANCESTOR_ISSUES))
        return build_card(digest_traces(traces, digester), digester, unfinished)

    def build_stored_card(self):
        """Build a card without content, and round-trip it through its serialized form."""
        return serialization.decode_card(serialization.encode_card(seal_card(self.build_card("none"))), "card")


def build_trace(*turns, seed=0, start=START_SECONDS, **agent_options):
    """Return a `TraceBuilder` with one agent that runs `turns`."""
    builder = TraceBuilder(seed, start)
    builder.add_agent(None, turns, **agent_options)
    return builder


def make_uuid(seed):
    """Return a version 4 UUID that is determined by `seed`."""
    return str(UUID(int=random.Random(f"uuid {seed}").getrandbits(128), version=4))


def format_timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def summarize_differences(differences):
    """Return a tuple of the name and the classes of each difference."""
    return [(difference.name, *difference.classes) for difference in differences]
