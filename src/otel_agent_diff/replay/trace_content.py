"""Build the tree of a run as a card's is built, and keep the content that digesting removes from it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from otel_agent_diff.card.builder import create_digester
from otel_agent_diff.ingest.digesting import digest_traces
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.ingest.truncated_texts import find_length_limit
from otel_agent_diff.observations import AgentInvocation, ModelTurn, ToolExecution
from otel_agent_diff.runs.builder import build_run
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.parsing import parse_value, serialize_value
from otel_agent_diff.values.placeholders import contains_placeholder, is_placeholder

# The JSON around system instructions, which counts toward the length limit of their attribute.
_PROMPT_ENVELOPE_LENGTH = 64


class TraceContent:
    """The digested `run` of `traces`, which cannot be used again, and the raw content of each of its parts."""

    def __init__(self, traces: list[Trace]) -> None:
        self._length_limits = {limit for trace in traces if (limit := find_length_limit(trace))}
        # By the `id` of an observation or a digest. The originals are retained, so that no `id` is reused.
        self._raw_values: dict[int, Any] = {}
        deepcopy(traces, self._raw_values)
        digested_traces = digest_traces(traces, create_digester("none", Hasher()))
        pairs = [pair for trace in traces for step in trace.steps.values() for pair in self._pair_digests(step)]
        self._raw_values |= {id(digest): raw for digest, raw in pairs if digest}
        self._retained_pairs = pairs  # Keeps each digest alive, so that its `id` is not reused.
        self.run = build_run(digested_traces)

    def get_raw(self, digested: object) -> Any:
        """Return a turn's input, output or system prompt, or a call's arguments or result, as it was recorded."""
        return self._raw_values.get(id(digested)) if digested else None

    def is_incomplete(self, raw: Any) -> bool:
        """Return whether `raw` is truncated, or has a placeholder instead of some of its content."""
        data, is_truncated = parse_value(raw)
        return is_truncated or any(
            len(text) in self._length_limits or is_placeholder(text) or contains_placeholder(text)
            for text in _iterate_strings([data])
        )

    def is_prompt_incomplete(self, prompt: str) -> bool:
        """Return whether `prompt` may be truncated. The reader completes the JSON of truncated instructions."""
        length = len(serialize_value([prompt])) + _PROMPT_ENVELOPE_LENGTH
        return contains_placeholder(prompt) or any(length >= limit for limit in self._length_limits)

    def _pair_digests(self, step: Any) -> Iterator[tuple[object, Any]]:
        """Yield the digests in `step` that building a run may move to another object, each with its content."""
        raw = self._raw_values[id(step)]
        if type(step) is AgentInvocation:
            step, raw = step.summary, raw.summary
        if type(step) is ToolExecution:
            yield from ((step.arguments, raw.arguments), (step.result, raw.result))
        elif type(step) is ModelTurn:
            yield step.system_prompt, raw.system_prompt
            if step.input:
                for result, raw_result in zip(step.input.tool_results, raw.input.tool_results, strict=True):
                    yield result.result, raw_result.result
            if step.output:
                for request, raw_request in zip(step.output.tool_requests, raw.output.tool_requests, strict=True):
                    yield request.arguments, raw_request.arguments


def _iterate_strings(stack: list[Any]) -> Iterator[str]:
    while stack:
        if type(value := stack.pop()) is str:
            yield value
        elif type(value) in (dict, list):
            stack += value.values() if type(value) is dict else value
