"""Join the request, the execution and the reported result of each tool call into one `CallNode`.

A request without an execution span is still a call, recovered from the messages. Call ids may be missing, and may
restart in every turn.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from otel_agent_diff.observations import DigestedTurn, ToolRequest, ToolResult
from otel_agent_diff.runs.history import RequestResolver, build_arguments_key
from otel_agent_diff.runs.model import AgentNode, CallNode, TurnNode
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.tool_names import HANDOFF_PREFIX

_get_turn_start_time = attrgetter("observation.metadata.start_time")
_get_requesting_turn_start_time = attrgetter("turn.observation.metadata.start_time")


class _RequestIndex:
    """Index the tool requests of a run. Each list is in the order of the turns."""

    def __init__(self) -> None:
        self._by_agent_and_id: dict[tuple[AgentNode, str], list[CallNode]] = defaultdict(list)
        self._by_id: dict[str, CallNode | None] = {}  # None if the id is ambiguous.
        self._unrequested_calls: dict[tuple[AgentNode, str], list[CallNode]] = defaultdict(list)
        self._unmatched_by_turn: dict[TurnNode, dict[object, list[CallNode]]] = {}

    def add_requests(self, turn: TurnNode, requests: Sequence[ToolRequest[ValueDigest]]) -> None:
        end_time = _get_end_time(turn.observation)
        for index, request in enumerate(requests):
            call = CallNode(
                "tool",
                request.name,
                end_time,
                end_time,
                turn=turn,
                request_index=index,
                requested_arguments=request.arguments,
                is_inferred=request.is_inferred,
            )
            turn.calls.append(call)
            if request.call_id:
                self._by_agent_and_id[turn.agent, request.call_id].append(call)
                self._by_id[request.call_id] = None if request.call_id in self._by_id else call

    def add_unrequested_call(self, call: CallNode, agent: AgentNode) -> None:
        if call.execution and call.execution.call_id:
            self._unrequested_calls[agent, call.execution.call_id].append(call)

    def find_request(self, call: CallNode, agent: AgentNode) -> CallNode | None:
        """Return the request that `call` executed, by call id or else by name and arguments."""
        if call.execution and call.execution.call_id:
            requests = self._by_agent_and_id.get((agent, call.execution.call_id))
            if requests and len(requests) == 1:
                return requests[0]
            if not requests and (request := self._by_id.get(call.execution.call_id)) and not call.sub_agent:
                return request
        # A turn that starts in the same rounded millisecond as the call may be the turn after it.
        for turn in reversed(_get_last_two_turns(agent, call.start_time)):
            if request := self._find_request_in_turn(turn, call):
                return request
        return None

    def attach_results(
        self, results: Sequence[ToolResult[ValueDigest]], agent: AgentNode, timestamp: int, receiver: TurnNode | None
    ) -> None:
        """Attach `results`, which were reported at `timestamp`, to their calls. `receiver` has them in its input."""
        for result in results:
            call = self._find_call(result, agent, timestamp, receiver)
            if call and call.reported_at is None:
                call.reported_result, call.reported_at = result.result, timestamp
                if receiver:
                    receiver.previous_turn = call.turn
                if call.execution is None:
                    call.end_time = max(call.start_time, timestamp)

    def _find_call(
        self, result: ToolResult[ValueDigest], agent: AgentNode, timestamp: int, receiver: TurnNode | None
    ) -> CallNode | None:
        if not result.call_id:
            earlier_turns = [turn for turn in _get_last_two_turns(agent, timestamp) if turn is not receiver]
            calls = earlier_turns[-1].calls if earlier_turns else []
            return next((call for call in calls if call.reported_at is None and result.name in (None, call.name)), None)
        requests = self._by_agent_and_id.get((agent, result.call_id))
        if requests is None:
            calls = self._unrequested_calls.get((agent, result.call_id), [])
            end_index = bisect_right(calls, timestamp, key=attrgetter("start_time"))
            return calls[end_index - 1] if end_index else self._by_id.get(result.call_id)
        if len(requests) == 1:
            return requests[0] if requests[0].turn is not receiver else None
        end_index = bisect_right(requests, timestamp, key=_get_requesting_turn_start_time)
        while end_index and requests[end_index - 1].turn is receiver:
            end_index -= 1
        if not end_index:
            return None
        turn_start_time = _get_requesting_turn_start_time(requests[end_index - 1])
        start_index = bisect_left(requests, turn_start_time, key=_get_requesting_turn_start_time)
        return next((call for call in requests[start_index:end_index] if call.reported_at is None), None)

    def _find_request_in_turn(self, turn: TurnNode, call: CallNode) -> CallNode | None:
        """Return an unexecuted request of `turn` with the name of `call`, preferably one with equal arguments."""
        if len(turn.calls) == 1:
            request = turn.calls[0]
            return request if request.execution is None and call.name in _list_spellings(request.name) else None
        if turn not in self._unmatched_by_turn:
            unmatched = self._unmatched_by_turn[turn] = defaultdict(list)
            for request in reversed(turn.calls):
                for name in _list_spellings(request.name):
                    unmatched[name].append(request)
                    unmatched[name, build_arguments_key(request.requested_arguments)].append(request)
        arguments = call.execution.arguments if call.execution else None
        for key in ((call.name, build_arguments_key(arguments)), call.name):
            candidates = self._unmatched_by_turn[turn].get(key, [])
            while candidates:
                if (request := candidates.pop()).execution is None:
                    return request
        return None


def join_tool_calls(agents: list[AgentNode]) -> None:
    """Replace the calls of `agents`, whose turns must be sorted by time, with joined calls."""
    request_index, resolver = _RequestIndex(), RequestResolver(agents)
    for agent in agents:
        for turn, next_turn in zip(agent.turns, [*agent.turns[1:], None], strict=False):
            request_index.add_requests(turn, resolver.resolve_requests(turn, next_turn))
    executed_calls = [(agent, agent.calls) for agent in agents]
    for agent in agents:
        agent.calls = []
    for agent, calls in executed_calls:
        for call in sorted(calls, key=attrgetter("start_time", "end_time")):
            if call.kind == "guardrail":  # No model requests it.
                agent.calls.append(call)
            else:
                _join_execution(call, agent, request_index)
    for agent in agents:
        for turn in agent.turns:
            observation = turn.observation
            if observation.input:
                request_index.attach_results(
                    observation.input.tool_results, agent, observation.metadata.start_time, turn
                )
            if observation.output and observation.output.tool_results:
                request_index.attach_results(observation.output.tool_results, agent, _get_end_time(observation), None)
        _add_unexecuted_requests(agent)
        if not agent.turns and agent.summaries:
            _recover_calls_from_transcript(agent, agent.summaries[-1])


def _list_spellings(tool_name: str) -> tuple[str, str]:
    """List the names that the span of `tool_name` may have. Zipkin converts span names to lower case."""
    return tool_name, tool_name.lower()


def _get_end_time(turn: DigestedTurn) -> int:
    return max(turn.metadata.start_time, turn.metadata.end_time)


def _get_last_two_turns(agent: AgentNode, timestamp: int) -> list[TurnNode]:
    end_index = bisect_right(agent.turns, timestamp, key=_get_turn_start_time)
    return agent.turns[max(end_index - 2, 0) : end_index]


def _join_execution(call: CallNode, agent: AgentNode, request_index: _RequestIndex) -> None:
    request = request_index.find_request(call, agent) if call.execution else None
    if request is None or request.turn is None:
        turns = _get_last_two_turns(agent, call.start_time)
        omits_requests = bool(turns) and turns[-1].observation.omits_requests
        if omits_requests and turns[0].observation.finish_reason == "tool_call" != turns[-1].observation.finish_reason:
            turns.pop()  # The last turn is an auxiliary request, such as a permission check.
        if turns and call.execution and (omits_requests or turns[-1].is_output_unknown or call.kind != "tool"):
            call.turn = turns[-1]
            call.turn.calls.append(call)
        request_index.add_unrequested_call(call, agent)
        agent.calls.append(call)
    elif request.execution:  # The request was executed more than once.
        call.turn, call.request_index = request.turn, request.request_index
        call.requested_arguments = request.requested_arguments
        request.turn.calls.append(call)
        request.turn.agent.calls.append(call)
    else:
        request.kind, request.execution = call.kind, call.execution
        if call.name not in _list_spellings(request.name):
            request.name = call.name
        request.start_time, request.end_time = call.start_time, call.end_time
        request.error_info, request.sub_agent = call.error_info, call.sub_agent
        request.is_inferred = request.is_inferred and call.is_inferred
        request.turn.agent.calls.append(request)


def _add_unexecuted_requests(agent: AgentNode) -> None:
    """Add the requests without an execution to the calls of `agent`, merging a handoff request into its handoff."""
    handoffs_by_name: dict[str, list[CallNode]] = {}
    for call in reversed(agent.calls):
        if call.kind == "handoff":
            handoffs_by_name.setdefault(call.name.lower().replace(" ", "_"), []).append(call)
    for turn in agent.turns:
        for call in turn.calls:
            if call.execution is not None:
                continue
            if call.name.startswith(HANDOFF_PREFIX) and handoffs_by_name:
                call.kind, call.name = "handoff", call.name.removeprefix(HANDOFF_PREFIX)
                if (handoffs := handoffs_by_name.get(call.name.lower())) is not None:
                    if handoffs and call.requested_arguments is not None:
                        handoffs.pop().requested_arguments = call.requested_arguments
                    continue
            agent.calls.append(call)


def _recover_calls_from_transcript(agent: AgentNode, summary: DigestedTurn) -> None:
    """Read the calls of an `agent` without model spans from the output messages in its `summary`."""
    if summary.output is None:
        return
    call_by_id = {call.execution.call_id: call for call in agent.calls if call.execution and call.execution.call_id}
    has_executions = any(call.kind != "guardrail" for call in agent.calls)
    result_by_id = {result.call_id: result for result in summary.output.tool_results if result.call_id}
    for index, request in enumerate(summary.output.tool_requests):
        call = call_by_id.get(request.call_id or "")
        if call is None:
            if has_executions:
                continue
            start_time = summary.metadata.start_time + index  # Preserves the order of the transcript.
            agent.calls.append(call := CallNode("tool", request.name, start_time, start_time))
            call.is_inferred = request.is_inferred
        call.requested_arguments = request.arguments
        if result := result_by_id.get(request.call_id or ""):
            call.reported_result, call.reported_at = result.result, _get_end_time(summary)
