"""Define a run as a tree: an agent holds turns and calls, and a call may hold a sub-agent."""

from __future__ import annotations

from typing import Literal

import msgspec

from otel_agent_diff.observations import (
    DigestedExecution,
    DigestedText,
    DigestedTurn,
    ErrorInfo,
    FileChanges,
    LogObservation,
    ProbeReading,
    StepKind,
    Usage,
)
from otel_agent_diff.values.model import ValueDigest

Outcome = Literal["ok", "interrupted", "failed", "unknown"]


class AgentNode(msgspec.Struct, eq=False):
    name: str | None = None
    turns: list[TurnNode] = []
    calls: list[CallNode] = []
    summaries: list[DigestedTurn] = []  # One for each of the agent's own spans.

    def break_cycles(self) -> None:
        """Remove the reference cycles, so that the run's content is freed without a garbage collection."""
        for turn in self.turns:
            turn.calls.clear()
        self.turns.clear()
        self.calls.clear()


class TurnNode(msgspec.Struct, eq=False):
    observation: DigestedTurn
    agent: AgentNode
    calls: list[CallNode] = []
    previous_turn: TurnNode | None = None  # The turn whose tool results are in this turn's input.

    @property
    def is_output_unknown(self) -> bool:
        output = self.observation.output
        return output is None or (output.text is None and not output.tool_requests and not output.is_structured)

    @property
    def has_unrecorded_calls(self) -> bool:
        """Return whether the model requested tool calls that the trace does not fully record."""
        output, requests_calls = self.observation.output, self.observation.finish_reason == "tool_call"
        if output and output.is_truncated and (output.tool_requests or requests_calls):
            return not any(call.execution for call in self.calls)
        return requests_calls and not self.calls and not (output and output.is_structured)


class CallNode(msgspec.Struct, eq=False):
    """Join the request, the execution and the reported result of one call. Any of them may be missing."""

    kind: StepKind
    name: str
    start_time: int
    end_time: int
    execution: DigestedExecution | None = None
    turn: TurnNode | None = None
    request_index: int | None = None  # Among the turn's requests, if the request was recorded.
    requested_arguments: ValueDigest | None = None
    reported_result: ValueDigest | None = None  # The result in a later turn's input.
    reported_at: int | None = None
    error_info: ErrorInfo | None = None
    sub_agent: AgentNode | None = None
    is_inferred: bool = False  # See `Step.inferred`.
    is_implicit_handoff: bool = False  # Inferred from an agent span. It takes no arguments unless a request has some.


class Run(msgspec.Struct):
    span_id: str
    start_time: int
    end_time: int
    root: AgentNode
    outcome: Outcome
    error_type: str | None
    case: str | None
    agent_usage: list[Usage]  # From agent spans. Empty if any turn has its own usage.
    logs: list[LogObservation[DigestedText]]
    file_changes: list[FileChanges]
    probes: list[ProbeReading]
    orphan_count: int
    notes: list[str]
    instrumentations: list[str]
    has_content_references: bool
