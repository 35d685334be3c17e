"""Build the card's `tools` list from the calls of a run."""

from collections.abc import Iterable, Iterator, Set

import msgspec

from otel_agent_diff.card.call_values import select_arguments, select_result
from otel_agent_diff.card.model import Content, Step
from otel_agent_diff.card.outcomes import get_ending, is_rejected
from otel_agent_diff.runs.model import AgentNode, CallNode
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.failures import is_status_path
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import unpack_rows
from otel_agent_diff.values.parsing import escape_surrogates
from otel_agent_diff.values.results import strip_value_envelope
from otel_agent_diff.values.tokens import collect_tokens, get_token_digest
from otel_agent_diff.values.tool_names import is_creating_tool
from otel_agent_diff.values.yielding import iter_releasing_gil, release_gil_if_due

_MAX_AGENT_PATH_LENGTH = 200  # `parent` holds the complete chain; complete paths would be quadratic in the depth.


class StepDraft(msgspec.Struct, gc=False):
    """A partially built step. Its arguments and result are set once the `Provenance` of the run is known."""

    step: Step
    call: CallNode
    arguments: ValueDigest | None
    result: ValueDigest | None
    packed_result: ValueDigest | None = None  # Set while `result` lacks some of its packed fields.

    @property
    def may_create(self) -> bool:
        """Whether the call may have generated the ids in its result."""
        return not self.step.read_only and is_creating_tool(self.step.name)

    def unpack_result(self, digests: Set[str] | None = None) -> None:
        """Make `result` hold at least the packed fields that have one of `digests`, or by default all of them."""
        if self.packed_result:
            self.result = unpack_rows(self.packed_result, digests)
            if digests is None:
                self.packed_result = None


class AgentPosition(msgspec.Struct, gc=False):
    path: str
    parent_index: int | None  # The index of the step that started the agent.


def draft_steps(
    root: AgentNode, run_start_time: int, digester: Digester
) -> tuple[list[StepDraft], dict[AgentNode, AgentPosition]]:
    """List the steps under `root` depth first, so that concurrent agents do not interleave, and locate each agent."""
    drafts: list[StepDraft] = []
    positions = {root: AgentPosition("", None)}
    stack = [(_draft_agent_steps(root, run_start_time, digester), positions[root])]
    while stack:
        remaining_drafts, position = stack[-1]
        for draft in remaining_drafts:
            draft.step.agent, draft.step.parent = position.path, position.parent_index
            drafts.append(draft)
            if sub_agent := draft.call.sub_agent:
                path = f"{position.path}/{draft.step.name}" if position.path else draft.step.name
                if len(path) > _MAX_AGENT_PATH_LENGTH:
                    path = "…" + path[-_MAX_AGENT_PATH_LENGTH:]
                positions[sub_agent] = AgentPosition(path, len(drafts) - 1)
                stack.append((_draft_agent_steps(sub_agent, run_start_time, digester), positions[sub_agent]))
                break
        else:
            stack.pop()
    return drafts, positions


def collect_run_argument_digests(drafts: Iterable[StepDraft]) -> set[str]:
    """Return the digest of every token in the arguments of `drafts`."""
    fields = (field for draft in drafts if draft.arguments for field in draft.arguments.fields.values())
    return set(map(get_token_digest, collect_tokens(fields)))


def _draft_agent_steps(agent: AgentNode, run_start_time: int, digester: Digester) -> Iterator[StepDraft]:
    """Order the steps of `agent` by start time, but keep the calls of a turn together in request order."""
    first_start_by_turn: dict[object, int] = {}
    for call in agent.calls:
        if call.request_index is not None and call.start_time < first_start_by_turn.get(call.turn, call.start_time + 1):
            first_start_by_turn[call.turn] = call.start_time

    def get_sort_key(draft: StepDraft) -> tuple[int, int, int, int, str, str]:
        call = draft.call
        if call.turn and call.request_index is not None:
            turn_start_time = call.turn.observation.metadata.start_time
            return first_start_by_turn[call.turn], turn_start_time, call.request_index, call.start_time, "", ""
        # Content breaks ties, because span ids and file order differ between runs.
        return call.start_time, call.end_time, 0, 0, call.name, str(draft.arguments and draft.arguments.fields)

    return iter(sorted([_draft_step(call, run_start_time, digester) for call in agent.calls], key=get_sort_key))


def _draft_step(call: CallNode, run_start_time: int, digester: Digester) -> StepDraft:
    release_gil_if_due()
    execution, error_info = call.execution, call.error_info
    arguments = select_arguments(call, digester)
    result = select_result(call)
    has_ended = call.reported_at is not None or bool(execution and call.end_time)
    start_us = (call.start_time - run_start_time) // 1000
    end_us = (max(call.start_time, call.end_time) - run_start_time) // 1000
    step = Step(
        kind=call.kind,
        name=escape_surrogates(call.name),
        ok=None,
        error=error_info.error_type if error_info else None,
        requested=call.request_index is not None,
        only_requested=execution is None and call.kind == "tool",
        read_only=execution.read_only if execution else None,
        inferred=call.is_inferred,
        start_us=start_us,
        duration_us=end_us - start_us if call.end_time else None,
    )
    if step.read_only is None and call.turn and call.turn.observation.toolset:
        step.read_only = call.turn.observation.toolset.read_only.get(call.name)
    if arguments and arguments.effect:
        step.access = "read" if arguments.effect == "read" else "write"
    step.ending = get_ending(step, arguments, result, error_info)
    if step.ending != "interrupted" and (step.ending or has_ended):
        step.ok = step.ending is None
    step.rejected = is_rejected(step, arguments, result, error_info)
    if result:
        step.status_fields = {
            path: result.fields[path] for path in filter(is_status_path, iter_releasing_gil(result.fields))
        }
        if unwrapped_fields := strip_value_envelope(result.fields):
            step.unwrapped_result = digester.hasher.hash_fields(unwrapped_fields)
    if digester.keep_values:
        step.content = Content(
            arguments.content if arguments else msgspec.UNSET, result.content if result else msgspec.UNSET
        )
        if error_info and error_info.message and not _contains_text(step.content.result, error_info.message):
            step.content.error = error_info.message
    packed_result = result if result and result.packed_rows else None
    return StepDraft(step, call, arguments, result, packed_result)


def _contains_text(content: object, text: str) -> bool:
    """Return whether `content`, or one of its top-level fields, is a string that contains `text`."""
    values = content.values() if isinstance(content, dict) else [content]
    return any(isinstance(value, str) and text in value for value in values)
