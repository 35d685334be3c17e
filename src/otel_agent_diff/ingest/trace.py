"""Hold the observations of one trace, with each span counted once. Every entry point adds spans through `Trace`."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec

from otel_agent_diff.observations import (
    ANNOTATION_TYPES,
    STEP_TYPES,
    AgentInvocation,
    CaseMarker,
    DigestedText,
    Evaluation,
    FileChanges,
    KeptAttributes,
    LoggedTurn,
    LogObservation,
    ModelInput,
    ModelTurn,
    Observation,
    ProbeReading,
    SessionEvent,
    StepObservation,
    ToolExecution,
)
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS, SpanMetadata
from otel_agent_diff.values.model import ValueDigest


class Trace[Value = Any, Text = str](msgspec.Struct, eq=False):
    """The observations of one trace, raw or digested. Each dictionary is keyed by span id."""

    trace_id: str
    spans: dict[str, SpanMetadata] = {}  # Includes spans without observations.
    steps: dict[str, StepObservation[Value, Text]] = {}
    turn_details: list[LoggedTurn[Value, Text]] = []  # Empty after `merge_turn_details`.
    session_events: list[SessionEvent[Value, Text]] = []
    # By session id, the agent span of each session and the call that spawned it. Set by `ingest.sessions`.
    session_span_ids: dict[str, str] = {}
    spawn_span_ids: dict[str, str] = {}
    file_changes: dict[str, FileChanges] = {}
    probes: dict[str, ProbeReading] = {}
    cases: dict[str, CaseMarker] = {}
    logs: list[LogObservation[Text]] = []
    kept_attributes: list[KeptAttributes] = []
    evaluations: set[Evaluation] = set()
    conflicting_duplicate_count: int = 0
    dropped_attribute_count: int = 0
    lost_count: int = 0  # Spans and log records that are known to be missing.

    @property
    def has_agent_steps(self) -> bool:
        """Whether there is an agent invocation, a model turn or a tool call. A retrieval alone is not a run."""
        return any(not isinstance(step, ToolExecution) or step.kind == "tool" for step in self.steps.values())

    @property
    def has_only_tool_executions(self) -> bool:
        return all(type(step) is ToolExecution for step in self.steps.values())

    @property
    def has_run_boundary(self) -> bool:
        """Whether an agent span or a case span delimits the run. Otherwise only tool results show where it ends."""
        return bool(self.cases) or any(type(step) is AgentInvocation for step in reversed(self.steps.values()))

    def list_response_ids(self) -> list[str]:
        """List the ids of the model responses, by which an evaluation from outside the trace refers to it."""
        turns = (step.summary if isinstance(step, AgentInvocation) else step for step in self.steps.values())
        return [turn.response_id for turn in turns if isinstance(turn, ModelTurn) and turn.response_id]

    def add_span(
        self, metadata: SpanMetadata, observations: list[Observation[Value, Text]], dropped_attribute_count: int = 0
    ) -> None:
        """Add a span and its `observations`. `dropped_attribute_count` is ignored for a span without any."""
        if is_agent_span(observations):
            self.dropped_attribute_count += dropped_attribute_count
        if metadata.span_id not in self.spans or self._resolve_duplicate(metadata, observations):
            if metadata.span_id not in self.spans:
                self.lost_count += metadata.removed_span_count
            self.spans[metadata.span_id] = metadata
            self.add_observations(observations)

    def add_observations(self, observations: list[Observation[Value, Text]]) -> None:
        """Add `observations` without a span, such as those of a log record."""
        for observation in observations:
            if isinstance(observation, STEP_TYPES):
                self.steps[observation.metadata.span_id] = observation
            elif isinstance(observation, KeptAttributes):
                self.kept_attributes.append(observation)
            elif isinstance(observation, Evaluation):
                self.evaluations.add(observation)
            elif isinstance(observation, LoggedTurn):
                self.turn_details.append(observation)
            elif isinstance(observation, SessionEvent):
                self.session_events.append(observation)
            elif isinstance(observation, LogObservation):
                self.logs.append(observation)
            elif isinstance(observation, FileChanges):
                self.file_changes[observation.metadata.span_id] = observation
            elif isinstance(observation, ProbeReading):
                self.probes[observation.metadata.span_id] = observation
            else:
                self.cases[observation.metadata.span_id] = observation

    def merge_turn_details(self) -> None:
        """Merge each turn recorded in log records into the turn of its span, or add it if there is no such span."""
        if not self.turn_details:
            return
        span_turns = [step for step in self.steps.values() if isinstance(step, ModelTurn)]
        turns_by_response_id = {turn.response_id: turn for turn in span_turns if turn.response_id}
        complete_turns = [detail.turn for detail in self.turn_details if not detail.is_single_message]
        # Single messages have no response id, so a turn built from them may duplicate any other turn.
        assembled_turns = [
            turn
            for turn in _build_turns_from_messages(self.turn_details)
            if not (span_turns or complete_turns) or isinstance(self.steps.get(turn.metadata.span_id), ModelTurn)
        ]
        for logged_turn in (*complete_turns, *assembled_turns):
            metadata = logged_turn.metadata
            target = self.steps.get(metadata.span_id)
            if not isinstance(target, ModelTurn):
                target = turns_by_response_id.get(logged_turn.response_id or "")
            if target:
                merge_missing_fields(target, logged_turn)
            else:
                logged_turn.metadata = SpanMetadata(
                    trace_id=metadata.trace_id,
                    span_id=f"{metadata.span_id}@{metadata.start_time}",
                    parent_id=metadata.span_id,
                    start_time=metadata.start_time,
                    end_time=metadata.end_time,
                )
                self.add_span(logged_turn.metadata, [logged_turn])
        self.turn_details = []

    def _resolve_duplicate(self, metadata: SpanMetadata, observations: list[Observation[Value, Text]]) -> bool:
        """Count conflicts with the stored span of the same id, and return whether this one replaces it.

        The span that ended last is kept, so the result does not depend on the order of arrival.
        """
        stored_metadata, stored_step = self.spans[metadata.span_id], self.steps.get(metadata.span_id)
        step = next((observation for observation in observations if isinstance(observation, STEP_TYPES)), None)
        stored_rank = stored_metadata.end_time, stored_metadata.failed, repr(stored_step)
        rank = metadata.end_time, metadata.failed, repr(step)
        self.conflicting_duplicate_count += rank != stored_rank
        # A different call at a different time is an id collision: the SDK repeats ids if a program seeds `random`.
        has_other_start = abs(stored_metadata.start_time - metadata.start_time) >= CLOCK_TOLERANCE_NS
        self.lost_count += has_other_start and _get_call_identity(stored_step) != _get_call_identity(step)
        return rank > stored_rank


type DigestedTrace = Trace[ValueDigest, DigestedText]


def is_agent_span(observations: list[Observation[Any, Any]]) -> bool:
    """Return whether the `observations` of a span include one that not every span may have."""
    return bool(observations) and not isinstance(observations[0], ANNOTATION_TYPES)


def merge_missing_fields(
    target: ModelTurn[Any, Any] | ToolExecution, source: ModelTurn[Any, Any] | ToolExecution
) -> None:
    """Fill the None fields and a truncated output of `target` from `source`, which records the same step."""
    for name in target.__struct_fields__:
        if getattr(target, name) is None:
            setattr(target, name, getattr(source, name))
    if type(target) is ModelTurn and type(source) is ModelTurn and source.output and not source.output.is_truncated:
        target.output = source.output if target.output and target.output.is_truncated else target.output


def _get_call_identity(step: StepObservation[Any, Any] | None) -> object:
    if isinstance(step, ModelTurn):
        return step.output and list(step.output.tool_requests)
    return (step.name, step.arguments) if isinstance(step, ToolExecution) else None


def _build_turns_from_messages[Value, Text](details: list[LoggedTurn[Value, Text]]) -> Iterator[ModelTurn[Value, Text]]:
    """Yield the turns in those `details` that each hold one input message or one reply."""
    messages_by_span_id: dict[str, list[ModelTurn[Value, Text]]] = defaultdict(list)
    single_messages = (detail.turn for detail in details if detail.is_single_message)
    for message in sorted(single_messages, key=attrgetter("metadata.start_time")):
        messages_by_span_id[message.metadata.span_id].append(message)
    for messages in messages_by_span_id.values():
        history: list[ModelInput[Value, Text]] = []
        for message in messages:
            if message.input:
                history.append(message.input)
            elif history or message is messages[0]:  # A reply that follows a reply is an alternative choice.
                message.input, history = _merge_inputs(history), []
                yield message
        if history:
            yield ModelTurn(messages[-1].metadata, input=_merge_inputs(history))


def _merge_inputs[Value, Text](history: list[ModelInput[Value, Text]]) -> ModelInput[Value, Text] | None:
    """Merge the single messages of `history`, from the model's last message on, into one input."""
    if not history:
        return None
    last_reply_index = max((index for index, message in enumerate(history) if not message.is_first_turn), default=None)
    new_messages = history[last_reply_index:]
    return ModelInput(
        system_prompt=history[0].system_prompt,
        user_message=next((message.user_message for message in reversed(new_messages) if message.user_message), None),
        tool_results=[result for message in new_messages for result in message.tool_results],
        previous_requests=new_messages[0].previous_requests,
        is_first_turn=last_reply_index is None,
    )
