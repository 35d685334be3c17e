"""Replace the raw content of observations with digests, in place.

Every entry point digests each observation exactly once, before its run is assembled. The processor and the service do
so as spans arrive, so the spans that wait for the end of a run are small and hold no content.
"""

__lazy_modules__ = ["otel_agent_diff.ingest.probes"]

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, cast

from msgspec.structs import replace

from otel_agent_diff.ingest.probes import digest_reading
from otel_agent_diff.ingest.trace import DigestedTrace, Trace
from otel_agent_diff.messages.argument_metadata import remove_argument_metadata
from otel_agent_diff.observations import (
    AgentInvocation,
    DigestedObservation,
    DigestedText,
    ErrorInfo,
    FileChanges,
    LoggedTurn,
    LogObservation,
    ModelTurn,
    Observation,
    ProbeReading,
    SessionEvent,
    ToolExecution,
    ToolRequest,
    ToolResult,
    Toolset,
)
from otel_agent_diff.values.answers import digest_structured_answer
from otel_agent_diff.values.classification import is_high_entropy
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.model import TextDigest, ValueDigest
from otel_agent_diff.values.parsing import escape_surrogates
from otel_agent_diff.values.redaction import redact_text
from otel_agent_diff.values.tokens import make_hashed_name
from otel_agent_diff.values.tool_definitions import redact_tool_definitions

_MAX_ERROR_TYPE_LENGTH = 120
_MAX_ERROR_TYPE_DIGITS = 5  # Enough for `Http404` and `ORA_00942`, too few for an id.
_MAX_ERROR_CODE_LENGTH = len("-32000")


def digest_traces(traces: list[Trace], digester: Digester) -> list[DigestedTrace]:
    """Digest the `traces` of one run after all its spans were read, since a worktree root may have arrived last."""
    worktree_roots = [changes.root for trace in traces for changes in trace.file_changes.values() if changes.root]
    for trace in traces:
        steps = sorted(trace.steps.values(), key=attrgetter("metadata.end_time"))
        TraceDigester(digester, worktree_roots).digest_observations([*steps, *trace.logs, *trace.probes.values()])
    return cast(list[DigestedTrace], traces)


class TraceDigester:
    """Digest the observations of one trace, in order of end time.

    A tool call is recorded up to four times: as a request, as an execution, and twice in the next turn's history.
    The history's copies are dropped if the call is already known.
    """

    def __init__(self, digester: Digester, worktree_roots: Sequence[str] = ()) -> None:
        self.worktree_roots = list(worktree_roots)
        self._digester = digester
        self._repeated_texts: dict[int, TextDigest] = {}  # By hash, so that no content is retained.
        self._requested_ids: set[str] = set()
        # Some providers restart call ids in every turn, so an id in these two sets stands for one history entry only.
        self._ids_with_request: set[str | None] = set()
        self._ids_with_result: set[str] = set()

    def digest_observations(self, observations: Sequence[Observation[Any, Any]]) -> list[DigestedObservation]:
        """Digest the raw `observations` in place, and return them with their new type."""
        self._digester.set_worktree_roots(self.worktree_roots)
        for observation in observations:
            if type(observation) is ToolExecution:
                self._digest_execution(observation)
            elif type(observation) is ModelTurn:
                self._digest_turn(observation)
            elif type(observation) is AgentInvocation:
                self._digest_summary(observation.summary)
            elif type(observation) is LoggedTurn:
                self._digest_turn(observation.turn)
            elif type(observation) is SessionEvent:
                if observation.turn:
                    self._digest_turn(observation.turn)
                if observation.execution:
                    self._digest_execution(observation.execution)
            elif type(observation) is LogObservation:
                observation.error_type = self._digest_error_type(observation.error_type)
                if observation.message is not None:
                    observation.message = self._digester.digest_text(observation.message, 0, 0)
            elif type(observation) is ProbeReading:
                digest_reading(observation, self._digester)
            elif type(observation) is FileChanges and observation.root and observation.root not in self.worktree_roots:
                self.worktree_roots.append(observation.root)
                self._repeated_texts.clear()
        return list(observations)

    def _digest_execution(self, execution: ToolExecution) -> None:
        digester, start_time = self._digester, execution.metadata.start_time
        end_time = max(start_time, execution.metadata.end_time)
        execution.arguments = self._digest_arguments(execution.arguments, start_time, execution.name)
        result = execution.result = digester.digest_result(execution.result, start_time, end_time, execution.name)
        if execution.conversation_id:
            execution.conversation_id = digester.hasher.hash_short(execution.conversation_id)
        if execution.error_info:
            self._digest_error(execution.error_info, digester.keep_values)
        if execution.call_id and _is_complete(result):
            self._ids_with_result.add(execution.call_id)

    def _digest_summary(self, summary: ModelTurn[Any, Any]) -> None:
        """Digest an agent span's `summary`, of whose messages only the requests that no turn recorded are used."""
        summary.input = None
        if summary.output:
            summary.output.text = None
            if all(request.call_id in self._requested_ids for request in summary.output.tool_requests):
                summary.output = None
        self._digest_turn(summary)

    def _digest_turn(self, turn: ModelTurn[Any, Any]) -> None:
        digester, start_time = self._digester, turn.metadata.start_time
        if turn.system_prompt:
            turn.system_prompt = self._digest_repeated_text(turn.system_prompt, start_time)
        if turn.conversation_id:
            turn.conversation_id = digester.hasher.hash_short(turn.conversation_id)
        if toolset := turn.toolset:  # Dialects share one Toolset between turns, so it is not modified.
            turn.toolset = Toolset(self._digest_definitions(toolset.definitions, start_time), toolset.read_only)
        if turn.error_info:
            self._digest_error(turn.error_info, digester.keep_text)
        if model_input := turn.input:
            if model_input.system_prompt:
                model_input.system_prompt = self._digest_repeated_text(model_input.system_prompt, start_time)
            if model_input.user_message:
                model_input.user_message = digester.digest_text(model_input.user_message, start_time, start_time)
            self._digest_results(model_input.tool_results, start_time)
            call_ids = {request.call_id for request in model_input.previous_requests}
            if call_ids <= self._ids_with_request:
                self._ids_with_request -= call_ids
                model_input.previous_requests = ()
            else:
                self._digest_requests(model_input.previous_requests, start_time)
        if output := turn.output:
            end_time = max(start_time, turn.metadata.end_time)
            if output.text:
                text = digester.digest_text(output.text, start_time, end_time)
                if not output.tool_requests:
                    output.structured_answer = digest_structured_answer(output.text, digester, start_time, end_time)
                    text.facts = digester.digest_facts(output.text)  # It may be the final answer.
                output.text = text
            self._digest_requests(output.tool_requests, end_time)
            if not output.is_truncated:
                requested_ids = [request.call_id for request in output.tool_requests if request.call_id]
                self._requested_ids.update(requested_ids)
                self._ids_with_request.update(
                    request.call_id
                    for request in output.tool_requests
                    if request.call_id and _is_complete(request.arguments)
                )
            if output.tool_results:
                self._digest_results(output.tool_results, end_time)

    def _digest_arguments(self, raw: object, timestamp: int, tool_name: str) -> ValueDigest | None:
        digest = self._digester.digest_arguments(raw, timestamp, timestamp, tool_name)
        if digest and (arguments := remove_argument_metadata(raw, tool_name)):
            format_1_fields = digest.fields
            if digest := self._digester.digest_arguments(arguments, timestamp, timestamp, tool_name):
                digest.format_1_fields = format_1_fields
        return digest

    def _digest_requests(self, requests: Sequence[ToolRequest], timestamp: int) -> None:
        for request in requests:
            request.arguments = self._digest_arguments(request.arguments, timestamp, request.name)

    def _digest_results(self, tool_results: Sequence[ToolResult], timestamp: int) -> None:
        for tool_result in tool_results:
            if tool_result.call_id in self._ids_with_result:
                self._ids_with_result.remove(tool_result.call_id)
                tool_result.result = None
            else:
                tool_result.result = self._digester.digest_result(tool_result.result, timestamp, timestamp)

    def _digest_repeated_text(self, text: str, timestamp: int) -> DigestedText:
        """Digest a system prompt or tool definitions, judging their timestamps at their first use in the trace."""
        if not text:
            return ""
        key = hash(text)
        if key not in self._repeated_texts:
            self._repeated_texts[key] = self._digester.digest_repeated_text(text, timestamp)
        return self._repeated_texts[key]

    def _digest_definitions(self, text: str, timestamp: int) -> DigestedText:
        digest = self._digest_repeated_text(text, timestamp)
        return replace(digest, content=redact_tool_definitions(text)) if digest and digest.content else digest

    def _digest_error(self, error_info: ErrorInfo, keep_message: bool) -> None:
        error_type = self._digest_error_type(error_info.error_type)
        # A type that was digested is a message.
        message = error_info.message or (error_info.error_type if error_type != error_info.error_type else None)
        error_info.error_type = error_type
        error_info.message = redact_text(escape_surrogates(message)) if message and keep_message else None

    def _digest_error_type(self, error_type: str | None) -> str | None:
        """Keep a type name or an error code, and digest anything else: some instrumentations record the message."""
        if error_type is None or _is_type_name(error_type):
            return error_type
        is_code = len(error_type) <= _MAX_ERROR_CODE_LENGTH and error_type.lstrip("-").isdigit()
        return error_type if is_code else make_hashed_name(self._digester.hasher.hash_short(error_type))


def _is_complete(value: ValueDigest | None) -> bool:
    return value is not None and value.truncation_path is None and not value.missing_paths


def _is_type_name(text: str) -> bool:
    parts = text.replace("::", ".").replace("$", ".").split(".")
    return (
        len(text) <= _MAX_ERROR_TYPE_LENGTH
        and all(part.strip("<>").isidentifier() for part in parts)
        and sum(map(str.isdigit, text)) <= _MAX_ERROR_TYPE_DIGITS
        and not is_high_entropy(text)
    )
