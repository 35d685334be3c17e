"""Build the card's `turns` list from the model turns of a run."""

__lazy_modules__ = ["otel_agent_diff.values.refinement"]

from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec

from otel_agent_diff.card.model import CardTurn
from otel_agent_diff.card.provenance import Provenance
from otel_agent_diff.card.steps import AgentPosition
from otel_agent_diff.observations import DigestedTurn, ModelTurn
from otel_agent_diff.runs.model import AgentNode, TurnNode
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.model import TextDigest
from otel_agent_diff.values.parsing import escape_surrogates
from otel_agent_diff.values.refinement import merge_refined_fields
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    RANDOM_CLASS,
    TEMP_CLASSES,
    TEXT_CLASS,
    get_token_class,
    join_tokens,
    make_token,
    split_tokens,
)

_IGNORED_IN_USER_MESSAGES = TEMP_CLASSES | {RANDOM_CLASS}
_decode_definitions = lru_cache(maxsize=16)(msgspec.json.Decoder(dict[str, Any]).decode)  # Cards share the result.


class TurnDraft(msgspec.Struct, gc=False):
    """A partially built turn. `TurnBuilder.finish_turn` completes it once the `Provenance` of the run is known."""

    turn: CardTurn
    node: TurnNode
    new_system_prompt: TextDigest | None = None  # Set only in the first turn that uses the prompt.
    user_message: TextDigest | None = None
    text: TextDigest | None = None


class TurnBuilder:
    """Build the turns of one run."""

    def __init__(self, run_start_time: int, digester: Digester) -> None:
        self._run_start_time = run_start_time
        self._hasher = digester.hasher
        self._empty_text = digester.digest_text("", 0, 0)
        # Normalized digests, by the SHA-256 of the text.
        self._prompt_digests: dict[str, str] = {}
        self._toolset_digests: dict[str, str] = {}
        # See the `RunCard` fields of these names.
        self.prompts: dict[str, str] = {}
        self.toolsets: dict[str, dict[str, Any]] = {}

    def draft_turns(self, agent: AgentNode, position: AgentPosition) -> list[TurnDraft]:
        # Some frameworks record the system prompt and the tools only on the agent's span.
        defaults: DigestedTurn = ModelTurn(agent.turns[0].observation.metadata)
        for summary in agent.summaries:
            defaults.system_prompt = summary.system_prompt or defaults.system_prompt
            defaults.toolset = summary.toolset or defaults.toolset
        drafts = [self._draft_turn(agent.turns[0], position, follows_calls=False)]
        drafts += [self._draft_turn(node, position, bool(previous.calls)) for previous, node in pairwise(agent.turns)]
        for draft in drafts:
            self._set_configuration(draft, defaults)
        for draft in reversed(drafts):  # Only an agent's last text can be the final answer.
            if draft.text and draft.text.length:
                draft.turn.facts = draft.text.facts
                break
        return drafts

    def finish_turn(self, draft: TurnDraft, provenance: Provenance) -> CardTurn:
        if draft.text and draft.text.dynamic_values:
            masked_field, run_specific = provenance.mask_run_specific(draft.text.tokens)
            if run_specific:
                draft.turn.wording = join_tokens(
                    [make_token(TEXT_CLASS, self._hasher.hash_short(masked_field)), run_specific]
                )
        if (output := draft.node.observation.output) and (answer := output.structured_answer):
            provenance.record_appearances(answer.dynamic_values, frozenset())
            fields, refined_fields = provenance.resolve_arguments(answer), provenance.resolve_refined_arguments(answer)
            draft.turn.answer = merge_refined_fields(fields, refined_fields)
            draft.turn.answer_cut_at = answer.truncation_path
        return draft.turn

    def _draft_turn(self, node: TurnNode, position: AgentPosition, follows_calls: bool) -> TurnDraft:
        observation = node.observation
        start_time, end_time = observation.metadata.start_time, observation.metadata.end_time
        turn = CardTurn(
            role="assistant",
            agent=position.path,
            parent=position.parent_index,
            calls_unseen=node.has_unrecorded_calls,
            model=observation.model and escape_surrogates(observation.model),
            start_us=(start_time - self._run_start_time) // 1000,
            duration_us=max(end_time - start_time, 0) // 1000 if end_time else None,
        )
        draft = TurnDraft(turn, node)
        if observation.error_info:
            turn.error = observation.error_info.error_type or observation.error_info.ending
            turn.error_message = observation.error_info.message
        if usage := observation.usage:
            turn.input_tokens, turn.output_tokens = usage.input_tokens, usage.output_tokens
            turn.cost, turn.cached_tokens = usage.cost, usage.cached_tokens
        if observation.output and observation.output.text is not None:
            text = draft.text = observation.output.text or self._empty_text
            turn.sha256, turn.length, turn.text = text.sha256, text.length, text.content or None
        # After a call, some frameworks send the call's result in a message with the user role.
        if observation.input and observation.input.user_message and not follows_calls:
            draft.user_message = observation.input.user_message
            turn.input = self._compute_normalized_digest(draft.user_message, _IGNORED_IN_USER_MESSAGES)
        if (model_input := observation.input) and model_input.user_message:
            is_from_user = not follows_calls or model_input.tool_results
            turn.user_message = model_input.user_message.content if is_from_user else None
        return draft

    def _set_configuration(self, draft: TurnDraft, defaults: DigestedTurn) -> None:
        """Set the digests of the turn's system prompt and tools, taken from `defaults` where it records none."""
        observation = draft.node.observation
        input_prompt = observation.input.system_prompt if observation.input else None
        if prompt := observation.system_prompt or input_prompt or defaults.system_prompt:
            if prompt.sha256 not in self._prompt_digests:
                draft.new_system_prompt = prompt
                self._prompt_digests[prompt.sha256] = self._compute_normalized_digest(prompt, TEMP_CLASSES)
            draft.turn.prompt = self._prompt_digests[prompt.sha256]
            if prompt.content:
                self.prompts.setdefault(draft.turn.prompt, prompt.content)
        if toolset := observation.toolset or defaults.toolset:
            definitions = toolset.definitions or self._empty_text
            if definitions.sha256 not in self._toolset_digests:
                self._toolset_digests[definitions.sha256] = self._compute_normalized_digest(definitions, TEMP_CLASSES)
            draft.turn.tools = self._toolset_digests[definitions.sha256]
            if definitions.content and draft.turn.tools not in self.toolsets:
                self.toolsets[draft.turn.tools] = _decode_definitions(definitions.content)

    def _compute_normalized_digest(self, text: TextDigest, ignored_classes: frozenset[str]) -> str:
        """Digest `text` without the current time and without the dynamic values in `ignored_classes`."""
        ignored_tokens = {
            token
            for _, token, evidence in text.dynamic_values
            if evidence in CURRENT_TIME_CLASSES or get_token_class(token) in ignored_classes
        }
        return self._hasher.hash_short(
            join_tokens([token for token in split_tokens(text.tokens) if token not in ignored_tokens])
        )
