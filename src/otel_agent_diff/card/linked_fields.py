"""Unpack those fields of large results that the rest of a run refers to. No other packed field can affect its card."""

from collections.abc import Iterator, Sequence

from otel_agent_diff.card.steps import StepDraft, collect_run_argument_digests
from otel_agent_diff.card.turns import TurnDraft
from otel_agent_diff.values.model import TextDigest, ValueDigest
from otel_agent_diff.values.tokens import get_token_digest


def unpack_linked_fields(step_drafts: Sequence[StepDraft], turn_drafts: Sequence[TurnDraft]) -> None:
    """Unpack each field whose value is also an argument, or an id or a timestamp outside the packed rows."""
    packed_drafts = [draft for draft in step_drafts if draft.packed_result]
    if not packed_drafts:
        return
    for draft in packed_drafts:
        if draft.may_create:
            draft.unpack_result()
    digests = collect_run_argument_digests(step_drafts)
    for value in filter(None, _iter_values(step_drafts, turn_drafts)):
        digests.update(get_token_digest(token) for _, token, _ in value.dynamic_values)
    for draft in packed_drafts:
        draft.unpack_result(digests)


def _iter_values(
    step_drafts: Sequence[StepDraft], turn_drafts: Sequence[TurnDraft]
) -> Iterator[ValueDigest | TextDigest | None]:
    for step_draft in step_drafts:
        yield from (step_draft.arguments, step_draft.call.requested_arguments, step_draft.result)
    for turn_draft in turn_drafts:
        output = turn_draft.node.observation.output
        yield from (turn_draft.new_system_prompt, turn_draft.user_message, turn_draft.text)
        yield output.structured_answer if output else None
